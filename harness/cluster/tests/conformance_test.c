// The conformance suite on the `mpi` backend. This program is its own ranks.
#include <stdlib.h>
#include <string.h>

#include "harness/cluster/cluster.h"
#include "harness/cluster/member.h"
#include "reports/tests/support.h"
#include "runtime/comm/tests/conformance.h"

static void play_scenario(rk_context *ctx, void *user) {
    const int *index = ((const rk_portable_job *)user)->description;
    const rk_job *job = &rk_test_conformance[*index].job;
    job->main(ctx, job->user);
}

static const rk_rank_program scenario_program = {"scenario", play_scenario};

static void assert_ending(const rk_test_scenario *scenario, const rk_job_record *record) {
    if (record->interruption.how != RK_RAN_TO_THE_END)
        fail_msg("%s: rank %d cut it short, in way %d", scenario->name, record->interruption.rank,
                 record->interruption.how);
    rk_exit_event cause = {0};
    for (int rank = 0; rank < record->world_size; rank++) {
        const rk_exit_event *exit = record->ranks[rank].exit;
        assert_true(exit && exit->leaked_bytes == 0);
        if (exit && exit->status != RK_OK && (cause.status == RK_OK || cause.status == RK_ABORTED))
            cause = *exit;
    }
    if (cause.status != scenario->ending)
        fail_msg("%s: status %d at %s: %s", scenario->name, cause.status, cause.location,
                 cause.message);
}

static void check_scenario(rk_cluster *cluster, rk_journal *journal, int index) {
    const rk_test_scenario *scenario = &rk_test_conformance[index];
    rk_job job = scenario->job;
    job.portable = (rk_portable_job){scenario_program.name, &index, sizeof index};
    rk_journal_clear(journal);
    rk_cluster_run(cluster, &job, journal, 0, RK_ALL_EVENTS);

    rk_error error;
    rk_job_record record;
    if (rk_record_open(&record, job.world_size, &error) != RK_OK ||
        rk_journal_read(journal, (rk_job_record *[]){&record}, 1, (rk_interruption){0}, &error) !=
            RK_OK)
        fail_msg("%s: %s", scenario->name, error.message);
    assert_ending(scenario, &record);
    rk_record_close(&record);
}

// The second round meets whatever the first has left behind in MPI.
static void mpi_conforms_and_no_scenario_spoils_the_cluster(void **state) {
    (void)state;
    enum { JOURNAL_BYTES = 16 << 20 };
    rk_cluster cluster = {.size = 5, .timeout = 60};
    rk_journal *journal = NULL;
    rk_error error;
    if (rk_find_mpirun(&cluster.mpirun, (rk_placement){0}, getenv("RANKLE_BUILD"), &error) ||
        rk_journal_open(&journal, JOURNAL_BYTES, &error) ||
        rk_cluster_launch(&cluster, JOURNAL_BYTES, &error))
        fail_msg("%s", error.message);
    pid_t keeper = cluster.keeper.process;
    for (int round = 0; round < 2; round++)
        for (int i = 0; rk_test_conformance[i].name; i++) {
            check_scenario(&cluster, journal, i);
            if (!cluster.sockets || cluster.keeper.process != keeper)
                fail_msg("%s: the cluster did not outlast it", rk_test_conformance[i].name);
        }
    rk_cluster_close(&cluster);
    rk_journal_close(journal);
}

int main(int count, char **arguments) {
    rk_error error;
    if (count > 1 && strcmp(arguments[1], RK_RANK_ARGUMENT) == 0)
        return rk_serve_as_member(arguments, (const rk_rank_program *[]){&scenario_program, NULL},
                                  &error) != RK_OK;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mpi_conforms_and_no_scenario_spoils_the_cluster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
