// Injected faults, restarts and background saves. Under `mpi`, this program is its own ranks.
#include <stdlib.h>
#include <string.h>

#include "harness/plan/shrink_candidates.h"
#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"
#include "harness/tests/scenarios.h"

// A checkpoint must carry its moments, its schedule, and a sampler that ends an epoch on the way.
static void set_up_training(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 4, 4, false), rk_dropout(ctx, 0.25),
                                           rk_linear(ctx, 4, 2, false));
    scenario->recipe.optimizer = rk_adamw(0.01);
    scenario->recipe.rate = (rk_rate_schedule){.warm_up = 3};
    scenario->input = RK_SHAPE(4);
    scenario->target = RK_SHAPE(2);
    scenario->samples = 12;
}

static void set_up_with_buffers(rk_context *ctx, rk_scenario *scenario) {
    set_up_training(ctx, scenario);
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(4, true)),
                                           rk_linear(ctx, 4, 2, false));
}

static void set_up_with_experts(rk_context *ctx, rk_scenario *scenario) {
    rk_mixture_options options = {
        .dim = 4, .hidden = 2, .experts = 2, .top_k = 1, .bias_rate = 0.01};
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_mixture(ctx, options));
    scenario->input = scenario->target = RK_SHAPE(4, 4);
}

static void set_up_with_attention(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model = RK_SEQUENTIAL(ctx, rk_attention(ctx, 4, 2, true));
    scenario->input = scenario->target = RK_SHAPE(4, 4);
}

static const rk_case with_experts = {.batch = 2, .setup = set_up_with_experts};
static const rk_case with_attention = {.batch = 2, .setup = set_up_with_attention};
static const rk_case training = {
    .name = "training", .predict = rk_test_never_shows, .batch = 6, .setup = set_up_training};
static const rk_case with_buffers = {
    .name = "buffers", .predict = rk_test_never_shows, .batch = 6, .setup = set_up_with_buffers};

// Killing everywhere. These play the variant alone, since the reference is not what they need.

typedef struct {
    rk_platform *platform;
    rk_journal *journal;
    rk_job_record attempts[2]; // the second has no ranks unless the job restarted
} played_job;

static void play(played_job *job, const rk_case *subject, const rk_topology *topology, int seed) {
    rk_error error;
    rk_journal_clear(job->journal);
    rk_play_attempts((rk_play){subject, RK_FIXED, topology, .seed = seed}, job->platform,
                     job->journal, 0);
    int passes = rk_journal_pass(job->journal) + 1;
    for (int i = 0; i < passes; i++)
        assert_int_equal(rk_record_open(&job->attempts[i], rk_world_size(topology), &error), RK_OK);
    assert_int_equal(rk_journal_read(job->journal,
                                     (rk_job_record *[]){&job->attempts[0], &job->attempts[1]},
                                     passes, (rk_interruption){0}, &error),
                     RK_OK);
}

static played_job open_job(rk_platform *platform) {
    rk_error error;
    played_job job = {.platform = platform};
    assert_int_equal(rk_journal_open(&job.journal, RK_CELL_JOURNAL_BYTES, &error), RK_OK);
    return job;
}

static void forget(played_job *job) {
    rk_record_close(&job->attempts[0]);
    rk_record_close(&job->attempts[1]);
}

static void close_job(played_job *job) {
    forget(job);
    rk_journal_close(job->journal);
}

static bool has_the_bits_of(const rk_observation *seen, const rk_job_record *unbroken) {
    size_t bytes = rk_shape_count(seen->about->shape) * rk_dtype_size(seen->about->dtype);
    RK_EACH(wanted, unbroken->observations)
        if (wanted->rank == seen->rank && wanted->step == seen->step &&
            strcmp(wanted->about->name, seen->about->name) == 0)
            return memcmp(wanted->values, seen->values, bytes) == 0;
    return false;
}

// Whatever either attempt observed is the unbroken run's, and between them they observed it all.
static void expect_unbroken_bits(const played_job *job, const rk_job_record *unbroken,
                                 const rk_topology *topology) {
    const rk_job_record *restart = &job->attempts[1];
    int kept = 0;
    for (const rk_job_record *attempt = job->attempts; attempt <= restart; attempt++)
        RK_EACH(seen, attempt->observations) {
            if (!has_the_bits_of(seen, unbroken))
                fail_msg("%s: %s differs in step %d", rk_format_topology(topology).text,
                         seen->about->name, seen->step);
            kept += attempt == restart || seen->step < restart->first_step;
        }
    assert_int_equal(kept, unbroken->observations.count);
    assert_true(rk_record_ended_well(restart));

    rk_evidence evidence = {.interrupted = job->attempts[0], .job = *restart};
    rk_examination examination;
    rk_error error;
    assert_int_equal(rk_examine(&evidence, &examination, &error), RK_OK);
    if (examination.finding.kind != RK_NO_FINDING)
        fail_msg("%s: %s", rk_format_topology(topology).text, examination.finding.message);
}

enum { SEED = 3, STEPS = 3 };

// Returns the topology, and plays it without its saves.
static rk_topology play_unbroken(played_job *job, const rk_case *subject, const char *text) {
    rk_error error;
    rk_topology topology;
    assert_int_equal(rk_parse_topology(text, &topology, &error), RK_OK);
    topology.batch = subject->batch;
    rk_topology plain = topology;
    plain.save = RK_NO_SAVES;
    play(job, subject, &plain, SEED);
    assert_true(rk_record_ended_well(&job->attempts[0]));
    return topology;
}

static void strike_everywhere(const rk_case *subject, const char *text, rk_fault_kind kind) {
    rk_platform sim = rk_default_platform();
    played_job unbroken = open_job(&sim);
    played_job job = open_job(&sim);
    rk_topology topology = play_unbroken(&unbroken, subject, text);
    topology.fault = kind;
    unsigned restarted_at = 0;
    for (topology.victim = 0; topology.victim < rk_world_size(&topology); topology.victim++) {
        for (topology.at = 1;; topology.at++, forget(&job)) {
            play(&job, subject, &topology, SEED);
            if (job.attempts[0].fault.kind == RK_NO_FAULT)
                break;
            assert_int_equal(job.attempts[0].fault.point, topology.at);
            expect_unbroken_bits(&job, &unbroken.attempts[0], &topology);
            restarted_at |= 1U << job.attempts[1].first_step;
        }
        // Each entry of the rank's queue was a point, and so was each step.
        const rk_rank_record *victim = &job.attempts[0].ranks[topology.victim];
        int posts = victim->ledger.count;
        assert_true(topology.at >
                    STEPS + (posts ? victim->ledger.items[posts - 1].entry->batch : 0));
        forget(&job);
    }
    if (kind == RK_KILL)
        assert_int_equal(restarted_at, (1U << (STEPS + 1)) - 1);
    close_job(&unbroken);
    close_job(&job);
}

static void a_kill_at_any_point_gives_the_bits_of_the_unbroken_run(void **state) {
    (void)state;
    const char *const topologies[] = {
        "save=async",
        "dp=3,save=sync",
        "dp=2,accum=2,dtype=f16,save=async",
        "dp=2,zero=3,save=async",
        "dp=2,zero=1,shard=1,save=sync",
        "tp=2,save=sync",
        "pp=2,accum=2,eager=1K,save=async",
        "dp=2,pp=2,zero=1,save=sync",
    };
    for (int i = 0; i < RK_LENGTH(topologies); i += RK_TEST_IS_SANITIZED ? 3 : 1)
        strike_everywhere(&training, topologies[i], RK_KILL);
    strike_everywhere(&with_buffers, "dp=2,save=async", RK_KILL);
    strike_everywhere(&with_experts, "dp=2,ep=2,save=async", RK_KILL);
    strike_everywhere(&with_attention, "cp=2,save=sync", RK_KILL);
}

static void so_does_a_signal_at_any_point(void **state) {
    (void)state;
    strike_everywhere(&training, "dp=2", RK_SIGNAL);
    strike_everywhere(&training, "dp=2,zero=2,save=async", RK_SIGNAL);
}

// Ranks that are processes find the case by its name.
RK_CASE({.name = "training", .setup = set_up_training});

// A rank's exit event is the last thing that it does, even after a failure.
static void under_mpi_the_process_dies_and_the_job_restarts_as_under_sim(void **state) {
    (void)state;
    const struct { int victim, at; } points[] = {{2, 30}, {0, 56}};
    rk_platform sim = rk_default_platform();
    rk_platform mpi;
    rk_error error;
    rk_platform_choice choice = {.backend = "mpi", .plugin_folder = getenv("RANKLE_BUILD")};
    if (rk_find_platform(choice, 3, &mpi, &error) != RK_OK)
        fail_msg("%s", error.message);
    rk_platform_prepare(&mpi, 3, 60);
    played_job unbroken = open_job(&mpi);
    played_job job = open_job(&mpi);
    played_job simulated = open_job(&sim);
    rk_topology topology = play_unbroken(&unbroken, &training, "dp=3,zero=1,save=async");
    topology.fault = RK_KILL;
    for (int i = 0; i < RK_LENGTH(points); i++, forget(&job), forget(&simulated)) {
        topology.victim = points[i].victim;
        topology.at = points[i].at;
        play(&job, &training, &topology, SEED);
        play(&simulated, &training, &topology, SEED);
        assert_true(rk_was_killed(&job.attempts[0], topology.victim));
        assert_null(job.attempts[0].ranks[topology.victim].exit);
        assert_int_equal(job.attempts[1].first_step, simulated.attempts[1].first_step);
        expect_unbroken_bits(&job, &unbroken.attempts[0], &topology);
    }
    rk_platform_close(&mpi);
    close_job(&unbroken);
    close_job(&job);
    close_job(&simulated);
}

// Whole cells

static void keep_fault(void *user, const rk_evidence *evidence) {
    *(rk_label *)user = rk_fault_label(evidence);
}

static rk_label fault_of(const char *topology, int seed) {
    rk_label fault;
    assert_true(rk_test_passes_unless_skipped((rk_test_cell){
        &training, topology, RK_FIXED, seed, .inspect = keep_fault, .user = &fault}));
    return fault;
}

static void the_seed_chooses_the_rank_and_the_point(void **state) {
    (void)state;
    rk_label first = fault_of("dp=3,save=sync,fault=kill", 0);
    assert_string_equal(fault_of("dp=3,save=sync,fault=kill", 0).text, first.text);
    unsigned victims = 0;
    for (int seed = 0; seed < 12; seed++)
        victims |= 1U << (fault_of("dp=3,save=sync,fault=kill", seed).text[strlen("rank ")] - '0');
    assert_int_equal(victims, 7);
}

static void a_job_may_restart_on_another_world(void **state) {
    (void)state;
    for (int seed = 0; seed < 4; seed++) {
        assert_non_null(strstr(fault_of("dp=3,zero=2,save=async,fault=kill,restart=2", seed).text,
                               "on 2 ranks"));
        assert_non_null(strstr(fault_of("pp=2,fault=signal,restart=3", seed).text, "on 6 ranks"));
    }
}

// Leaves out the vote on stopping, which comes before the step begins.
static double first_post_of_step_1(const rk_job_record *job, int rank) {
    RK_EACH(posted, job->ranks[rank].ledger)
        if (posted->step == 1 &&
            strcmp(rk_record_group(job, posted->entry->group)->about->name, "dp") == 0)
            return posted->start;
    return 0;
}

static void expect_rank_0_last(void *user, const rk_evidence *evidence) {
    (void)user;
    assert_int_equal(evidence->interrupted.world_size, 0);
    for (int rank = 1; rank < evidence->job.world_size; rank++)
        assert_true(first_post_of_step_1(&evidence->job, rank) <
                    first_post_of_step_1(&evidence->job, 0));
}

static void set_up_delay(rk_context *ctx, rk_scenario *scenario) {
    set_up_training(ctx, scenario);
    scenario->fault = (rk_fault){RK_DELAY, .rank = 0, .site = RK_AT_STEP, .count = 2};
}

static void a_delayed_rank_moves_last(void **state) {
    (void)state;
    const rk_case subject = {
        .name = "delay", .predict = rk_test_never_shows, .batch = 6, .setup = set_up_delay};
    for (int seed = 0; seed < 8; seed++) {
        assert_true(rk_test_passes_unless_skipped(
            (rk_test_cell){&subject, "dp=3", RK_FIXED, seed, .inspect = expect_rank_0_last}));
        assert_non_null(strstr(fault_of("dp=2,pp=2,save=async,fault=delay", seed).text, "delayed"));
    }
}

static void expect_skip(const rk_case *subject, const char *topology, const char *reason) {
    rk_outcome outcome = rk_test_play((rk_test_cell){subject, topology, RK_FIXED, .seed = 0});
    assert_int_equal(outcome.verdict, RK_VERDICT_SKIP);
    assert_non_null(strstr(outcome.reason, reason));
}

static void what_cannot_work_is_skipped_with_its_reason(void **state) {
    (void)state;
    expect_skip(&training, "dp=2,fault=kill,victim=2", "the world has 2 ranks");
    expect_skip(&training, "dp=2,fault=kill,at=9999", "never struck");
    expect_skip(&training, "dp=4,zero=1,shard=2,fault=kill,restart=3", "shard=2 must divide dp=3");
    expect_skip(&with_buffers, "dp=2,fault=kill,restart=3", "batch statistics");
}

static void shrinking_lowers_every_key(void **state) {
    (void)state;
    const char *const wanted[] = {"dp=2,save=async,restart=3",
                                  "dp=2,fault=kill,victim=0,at=1,restart=1",
                                  "save=async,fault=kill,at=16"};
    rk_topology topology;
    rk_error error;
    rk_candidates candidates = {0};
    assert_int_equal(
        rk_parse_topology("dp=2,save=async,fault=kill,victim=1,at=20,restart=3", &topology, &error),
        RK_OK);
    rk_candidates_start(&candidates, &topology);
    int found = 0;
    while (rk_next_candidate(&candidates, &topology, &error)) {
        assert_true(topology.fault == RK_KILL || (topology.at == 0 && topology.victim < 0));
        for (int i = 0; i < RK_LENGTH(wanted); i++)
            found += strcmp(rk_format_topology(&topology).text, wanted[i]) == 0;
    }
    assert_int_equal(found, RK_LENGTH(wanted));
    rk_candidates_close(&candidates);
}

// What the job makes of a fault

static void skip_a_batch(rk_sampler *sampler, rk_sampler_state saved) {
    sampler->state = saved;
    sampler->state.position += sampler->sampling.batch;
}

static void rewind_the_data(rk_sampler *sampler, rk_sampler_state saved) {
    (void)sampler;
    (void)saved;
}

static void set_up_mistake(rk_context *ctx, rk_scenario *scenario) {
    set_up_training(ctx, scenario);
    scenario->samples = 24;
    scenario->recipe.steps.checkpoint.place_sampler =
        *(const bool *)rk_test_settings(scenario) ? skip_a_batch : rewind_the_data;
    scenario->fault = (rk_fault){RK_KILL, .rank = 1, .site = RK_AT_STEP, .count = 2};
}

static void lost_and_repeated_samples_are_found(void **state) {
    (void)state;
    const rk_case subject = {.predict = rk_test_never_shows, .batch = 6, .setup = set_up_mistake};
    for (int skips = 0; skips < 2; skips++) {
        rk_outcome outcome = rk_test_play(
            (rk_test_cell){&subject, "dp=2,pp=2,save=sync", RK_FIXED, .settings = &(bool){skips}});
        const rk_finding *finding = &outcome.examination.finding;
        assert_int_equal(finding->kind, RK_REFERENCE_DIVERGENCE);
        assert_int_equal(finding->step, 1);
        assert_non_null(strstr(finding->message, "repeated 6 samples"));
        assert_non_null(strstr(finding->message, "lost 6 samples"));
        assert_non_null(strstr(finding->message, "rank 1 was killed in step 1"));
    }
}

static void spoil_the_first_attempt(rk_context *ctx, const rk_scenario *scenario,
                                    rk_trainer *trainer, rk_batch shard) {
    (void)shard;
    bool is_wrong = trainer && !scenario->play->is_restart;
    rk_observe(ctx, "extra", rk_full(ctx, ctx->host, RK_I64, RK_SCALAR, is_wrong));
}

static void set_up_early_mistake(rk_context *ctx, rk_scenario *scenario) {
    set_up_training(ctx, scenario);
    scenario->after_step = spoil_the_first_attempt;
    scenario->fault = (rk_fault){RK_KILL, .site = RK_AT_STEP, .count = 2};
}

static void a_restart_hides_nothing_that_came_before_it(void **state) {
    (void)state;
    const rk_case subject = {
        .predict = rk_test_never_shows, .batch = 6, .setup = set_up_early_mistake};
    rk_outcome outcome = rk_test_play((rk_test_cell){&subject, "dp=2", RK_FIXED, .seed = 0});
    assert_string_equal(outcome.examination.finding.tensor.text, "extra");
    assert_true(outcome.examination.is_before_restart);
    assert_non_null(strstr(outcome.examination.finding.message, "rank 0 was killed in step 1"));
}

static void set_up_late_fault(rk_context *ctx, rk_scenario *scenario) {
    set_up_training(ctx, scenario);
    scenario->fault = (rk_fault){RK_KILL, .rank = 1, .site = RK_AT_STEP, .count = STEPS + 1};
}

static void change_nothing(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    (void)scenario;
}

static rk_prediction always_shows(const rk_topology *topology) {
    (void)topology;
    return rk_shows_if(true);
}

static void a_case_learns_that_its_fault_never_struck(void **state) {
    (void)state;
    const rk_case subject = {.finding = RK_ERROR,
                             .predict = always_shows,
                             .batch = 6,
                             .setup = set_up_late_fault,
                             .mistake = change_nothing};
    rk_outcome outcome = rk_test_play((rk_test_cell){&subject, "dp=2", RK_FAULTY, .seed = 0});
    assert_int_equal(outcome.verdict, RK_VERDICT_FAIL);
    assert_string_equal(
        outcome.reason,
        "expected error, but the fault never struck: rank 1 has only 3 such points");
}

// The ranks take turns at writing the number of steps taken, the last rank first.
static rk_status count_steps(rk_context *ctx, const rk_scenario *scenario) {
    const int64_t *saved =
        scenario->storage ? rk_storage_read(scenario->storage, "steps", NULL) : NULL;
    if (saved)
        rk_restart_at(ctx, (int)*saved);
    while (ctx->step < scenario->steps && !rk_failed(ctx)) {
        rk_scope scope = rk_scope_open(ctx);
        rk_fault_point(ctx, scenario->injector, RK_AT_STEP);
        rk_observe(ctx, "step", rk_full(ctx, ctx->host, RK_I64, RK_SCALAR, ctx->step));
        rk_barrier(ctx, ctx->world);
        rk_scope_close(ctx, scope);
        rk_end_step(ctx);
        int64_t taken = ctx->step;
        if (scenario->storage && ctx->rank == taken % ctx->world->size)
            rk_storage_write(ctx, scenario->storage, "steps", &taken, sizeof taken);
    }
    return rk_status_of(ctx);
}

static void set_up_own_checkpoints(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->run = scenario->reference = count_steps;
    scenario->fault = (rk_fault){RK_KILL, .rank = 1, .site = RK_AT_STEP, .count = 3};
}

static void a_loop_restarts_from_the_last_file_that_any_rank_wrote(void **state) {
    (void)state;
    const rk_case subject = {
        .predict = rk_test_never_shows, .batch = 6, .setup = set_up_own_checkpoints};
    rk_label fault;
    assert_true(rk_test_passes_unless_skipped(
        (rk_test_cell){&subject, "dp=2", RK_FIXED, .inspect = keep_fault, .user = &fault}));
    assert_non_null(strstr(fault.text, "restarted at step 2"));
}

int main(int count, char **arguments) {
    if (rk_test_is_a_rank(count, arguments))
        return rk_test_serve_as_rank(arguments, &rk_cell_program);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_at_any_point_gives_the_bits_of_the_unbroken_run),
        cmocka_unit_test(so_does_a_signal_at_any_point),
        cmocka_unit_test(under_mpi_the_process_dies_and_the_job_restarts_as_under_sim),
        cmocka_unit_test(the_seed_chooses_the_rank_and_the_point),
        cmocka_unit_test(a_job_may_restart_on_another_world),
        cmocka_unit_test(a_delayed_rank_moves_last),
        cmocka_unit_test(what_cannot_work_is_skipped_with_its_reason),
        cmocka_unit_test(shrinking_lowers_every_key),
        cmocka_unit_test(lost_and_repeated_samples_are_found),
        cmocka_unit_test(a_restart_hides_nothing_that_came_before_it),
        cmocka_unit_test(a_case_learns_that_its_fault_never_struck),
        cmocka_unit_test(a_loop_restarts_from_the_last_file_that_any_rank_wrote),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
