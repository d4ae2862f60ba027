#include "harness/tests/scenarios.h"

#include <string.h>

#include "reports/tests/support.h"

enum { JOURNAL_BYTES = 16 << 20, PATIENCE_SECONDS = 120 };

bool rk_test_is_a_rank(int count, char **arguments) {
    return count > 1 && strcmp(arguments[1], RK_RANK_ARGUMENT) == 0;
}

int rk_test_serve_as_rank(char **arguments, const rk_rank_program *program) {
    rk_error error;
    return rk_serve_as_member(arguments, (const rk_rank_program *[]){program, NULL}, &error) !=
           RK_OK;
}

void rk_test_play_scenario(rk_context *ctx, const rk_test_scenario *table,
                           const rk_portable_job *job) {
    const rk_job *scenario = &table[*(const int *)job->description].job;
    scenario->main(ctx, scenario->user);
}

static rk_exit_event ending_of(const char *name, const rk_job_record *record) {
    if (record->interruption.how != RK_RAN_TO_THE_END)
        fail_msg("%s: rank %d cut it short, in way %d", name, record->interruption.rank,
                 record->interruption.how);
    rk_exit_event cause = {0};
    for (int rank = 0; rank < record->world_size; rank++) {
        const rk_exit_event *exit = record->ranks[rank].exit;
        assert_true(exit && exit->leaked_bytes == 0);
        if (exit && exit->status != RK_OK && (cause.status == RK_OK || cause.status == RK_ABORTED))
            cause = *exit;
    }
    return cause;
}

rk_exit_event rk_test_run_scenario(rk_platform *platform, const rk_rank_program *program,
                                   const rk_test_scenario *table, int index) {
    rk_job job = table[index].job;
    job.portable = (rk_portable_job){program->name, &index, sizeof index};
    platform->cluster.timeout = PATIENCE_SECONDS;
    rk_journal *journal = NULL;
    rk_job_record record;
    rk_error error;
    assert_int_equal(rk_journal_open(&journal, JOURNAL_BYTES, &error), RK_OK);
    rk_run_pass(platform, job, journal, 0, RK_ALL_EVENTS);
    if (rk_record_open(&record, job.world_size, &error) != RK_OK ||
        rk_journal_read(journal, (rk_job_record *[]){&record}, 1, (rk_interruption){0}, &error) !=
            RK_OK)
        fail_msg("%s: %s", table[index].name, error.message);
    rk_exit_event ending = ending_of(table[index].name, &record);
    rk_record_close(&record);
    rk_journal_close(journal);
    return ending;
}

static void play_conformance(rk_context *ctx, void *job) {
    rk_test_play_scenario(ctx, rk_test_conformance, job);
}

const rk_rank_program rk_test_conformance_program = {"conformance", play_conformance};

static void check_scenario(rk_platform *platform, int index) {
    const rk_test_scenario *scenario = &rk_test_conformance[index];
    pid_t reaper = platform->cluster.sockets ? platform->cluster.running.reaper.process : 0;
    rk_exit_event ending =
        rk_test_run_scenario(platform, &rk_test_conformance_program, rk_test_conformance, index);
    if (ending.status != scenario->ending)
        fail_msg("%s: status %d at %s: %s", scenario->name, ending.status, ending.location,
                 ending.message);
    bool may_restart = platform->cluster.has_exclusive_gpu;
    if (platform->has_cluster && !may_restart &&
        (!platform->cluster.sockets ||
         (reaper && reaper != platform->cluster.running.reaper.process)))
        fail_msg("%s: the cluster did not outlast it", scenario->name);
}

// The second round meets whatever the first has left behind.
void rk_test_platform_conforms(rk_platform *platform) {
    for (int round = 0; round < 2; round++)
        for (int i = 0; rk_test_conformance[i].name; i++)
            check_scenario(platform, i);
    rk_platform_close(platform);
}
