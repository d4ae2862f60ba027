// Jobs hang on random topologies through random ranks, and their dumps and logs give those ranks
// back.
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/inputs.h"
#include "harness/diagnose/snapshot_checks.h"
#include "harness/diagnose/tests/hung_jobs.h"
#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"
#include "runtime/base/random.h"
#include "runtime/train/tests/trials.h"

typedef uint32_t rank_set;

typedef enum { WHOLE_DUMPS, ACTIVE_DUMPS, LOG, LOG_AND_DUMPS, FORMS } form;

static rk_topology random_topology(rk_rng *rng) {
    rk_topology topology = {0};
    while (topology.dp * topology.tp * topology.pp < 3 ||
           topology.dp * topology.tp * topology.pp > RK_TEST_MOST_RANKS)
        topology = (rk_topology){.dp = 1 + rk_rng_below(rng, 5),
                                 .tp = 1 + rk_rng_below(rng, 4),
                                 .pp = 1 + rk_rng_below(rng, 4),
                                 .accum = 1 << rk_rng_below(rng, 3),
                                 .schedule = rk_rng_below(rng, 2),
                                 .zero = rk_rng_below(rng, 4)};
    return rk_test_topology(topology);
}

// One rank strays, or up to two die, from the second step on.
static void draw_faults(rk_test_hung_job *job, rk_rng *rng) {
    rk_test_hung_job healthy = {.topology = job->topology, .seed = job->seed};
    rk_error error = rk_test_run_hung_job(&healthy);
    if (error.status != RK_OK)
        fail_msg("%s: %s", rk_format_topology(&job->topology).text, error.message);
    bool strays = rk_rng_below(rng, 3) == 0;
    for (int left = strays ? 1 : 1 + rk_rng_below(rng, 2); left > 0; left--) {
        int rank = rk_rng_below(rng, healthy.record.world_size);
        const rk_rank_record *own = &healthy.record.ranks[rank];
        int calls = (int)own->ledger.items[own->ledger.count - 1].entry->batch;
        job->ranks[rank].fault = strays ? RK_TEST_STRAYS : RK_TEST_STALLS + rk_rng_below(rng, 3);
        job->ranks[rank].at = strays ? 1 + rk_rng_below(rng, RK_TEST_STEPS - 1)
                                     : calls / 2 + rk_rng_below(rng, calls / 3);
    }
    rk_test_hung_job_close(&healthy);
}

// Frees the text. Without one, it removes the file.
static void put_file(void **state, const char *name, char *text) {
    if (text)
        rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
    else
        remove(rk_test_path(state, name).text);
    free(text);
}

static void write_files(void **state, const rk_test_hung_job *job, form how) {
    put_file(state, "job.log", how >= LOG ? rk_test_log_of(job) : NULL);
    for (int rank = 0; rank < RK_TEST_MOST_RANKS; rank++) {
        bool has_exited = job->ranks[rank].happened && job->ranks[rank].fault == RK_TEST_RAISES;
        bool has_dump =
            rank < job->record.world_size && (how < LOG || (how == LOG_AND_DUMPS && !has_exited));
        put_file(state, rk_label_of("rank_%d.json", rank).text,
                 has_dump ? rk_test_dump_of(job, rank, how == ACTIVE_DUMPS) : NULL);
    }
}

static rank_set suspects_in(const char *folder, rk_path *told) {
    rk_snapshot snapshot;
    rk_diagnosis diagnosis = {0};
    rk_error error;
    if (rk_read_inputs(&folder, 1, &snapshot, &error) != RK_OK ||
        rk_diagnose(&snapshot, &diagnosis, &error) != RK_OK)
        fail_msg("%s", error.message);
    rank_set suspects = 0;
    RK_EACH(rank, diagnosis.suspects)
        suspects |= 1U << *rank;
    *told = rk_path_of("%s", diagnosis.finding.message);
    assert_true(diagnosis.finding.kind != RK_NO_FINDING || diagnosis.waiting.count > 0);
    rk_diagnosis_close(&diagnosis);
    rk_snapshot_close(&snapshot);
    return suspects;
}

static rank_set ranks_with(const rk_test_hung_job *job, rk_test_fault fault) {
    rank_set ranks = 0;
    for (int rank = 0; rank < job->record.world_size; rank++)
        ranks |= (rank_set)(job->ranks[rank].happened && job->ranks[rank].fault == fault) << rank;
    return ranks;
}

// A rank that dies where nobody has yet come to need it leaves no trace.
static rank_set awaited_ranks(const rk_job_record *record) {
    rank_set ranks = 0;
    for (int rank = 0; rank < record->world_size; rank++) {
        const rk_posted *pending = rk_record_pending(record, rank);
        if (!pending)
            continue;
        const rk_group_record *group = rk_record_group(record, pending->entry->group);
        bool is_collective = rk_is_collective(pending->entry->signature.op);
        for (int i = 0; i < group->size; i++)
            if (is_collective || group->members[i] == pending->entry->signature.peer)
                ranks |= 1U << group->members[i];
    }
    return ranks;
}

static void the_culprits_come_back_and_no_innocent_rank(void **state) {
    int rounds = rk_test_rounds(100);
    int exact[FORMS] = {0};
    for (int seed = 0; seed < rounds; seed++) {
        rk_rng rng = rk_rng_for(seed, "hung jobs");
        rk_test_hung_job job = {.topology = random_topology(&rng), .seed = seed};
        draw_faults(&job, &rng);
        assert_int_equal(rk_test_run_hung_job(&job).status, RK_ABORTED);
        rank_set raised = ranks_with(&job, RK_TEST_RAISES);
        rank_set absent = raised | ranks_with(&job, RK_TEST_STALLS);
        rank_set strays = ranks_with(&job, RK_TEST_STRAYS);
        rank_set guilty = absent | strays | ranks_with(&job, RK_TEST_LOSES_GPU);
        for (form how = 0; how < FORMS; how++) {
            rk_path told;
            write_files(state, &job, how);
            rank_set suspects = suspects_in(*state, &told);
            exact[how] += suspects == guilty;
            // A log alone names no members of subgroups, so it often cannot tell.
            rank_set due = how == LOG ? raised : (absent & awaited_ranks(&job.record)) | strays;
            if (suspects & ~guilty || due & ~suspects)
                fail_msg("seed %d on %s, form %d: ranks %#x and not %#x: %s", seed,
                         rk_format_topology(&job.topology).text, how, suspects, guilty, told.text);
        }
        rk_test_hung_job_close(&job);
    }
    print_message("Exact of %d: %d, %d, %d and %d.\n", rounds, exact[WHOLE_DUMPS],
                  exact[ACTIVE_DUMPS], exact[LOG], exact[LOG_AND_DUMPS]);
    // A lost GPU that lags by one collective in a pair may as well have made another call.
    for (form how = 0; how < FORMS; how++)
        assert_in_range(exact[how], rounds * (how == LOG ? 25 : 95) / 100, rounds);
}

int main(void) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(the_culprits_come_back_and_no_innocent_rank)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
