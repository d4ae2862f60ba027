#include "harness/launch/runtime_runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/launch/restart.h"
#include "runtime/device/cpu/cpu.h"
#include "runtime/train/failures/keys.h"

enum {
    REFERENCE_PASS,
    FIRST_NOISY_PASS,
    JOB_PASS = FIRST_NOISY_PASS + RK_NOISY_RUNS,
    RESTART_PASS,
    PASSES
};

// On one rank of the CPU, with no limits, whatever the cell's own platform.
static bool play_references(rk_play play, rk_journal *journal) {
    rk_platform platform = rk_default_platform();
    rk_job job = {.main = rk_play_reference, .user = &play, .world_size = 1};
    if (!rk_run_pass(&platform, job, journal, REFERENCE_PASS, RK_ALL_EVENTS))
        return false;
    job.main = rk_play_reference_in_dtype;
    for (int i = 0; i < RK_NOISY_RUNS; i++) {
        rk_rounding_noise noise = {
            .rng = rk_rng_for(play.seed, rk_label_of("noise %d", i / 2).text),
            .mirrored = i % 2,
            .sums_naively = i < 2,
        };
        platform.driver = rk_noisy_cpu_driver(&noise);
        if (!rk_run_pass(&platform, job, journal, FIRST_NOISY_PASS + i, RK_ALL_EVENTS))
            return false;
    }
    return true;
}

// A play without pointers. Its storage follows it, and then, if its case is from a folder, the
// bytes of the library.
typedef struct {
    rk_label case_name, library_name;
    rk_variant variant;
    rk_topology topology;
    uint64_t seed;
    bool is_restart;
    size_t storage_size;
} portable_play;

static void play_described(rk_context *ctx, void *user) {
    const rk_portable_job *job = user;
    const portable_play *described = job->description;
    const char *name = described->case_name.text;
    rk_storage_log storage = {(char *)(described + 1), described->storage_size};
    rk_case_library library = {described->library_name, storage.bytes + storage.size,
                               job->size - sizeof *described - storage.size};
    rk_error error = {0};
    rk_play play = {
        .subject = library.size ? rk_case_in_library(&library, name, &error) : rk_find_case(name),
        .variant = described->variant,
        .topology = &described->topology,
        .seed = described->seed,
        .has_processes = true,
        .is_restart = described->is_restart,
        .storage = storage,
    };
    if (rk_require(ctx, play.subject, RK_SYSTEM, "this host's Rankle has no case %s%s%s", name,
                   error.message[0] ? ": " : "", error.message))
        rk_play_variant(ctx, &play);
}

const rk_rank_program rk_cell_program = {"cell", play_described};

// The caller frees the description, which is NULL if memory ran out.
static rk_portable_job describe(const rk_play *play) {
    const rk_case *subject = play->subject;
    rk_case_library library = subject->compiled ? subject->compiled->library : (rk_case_library){0};
    size_t size = sizeof(portable_play) + play->storage.size + library.size;
    portable_play *described = malloc(size);
    if (!described)
        return (rk_portable_job){0};
    *described = (portable_play){
        .case_name = rk_label_of("%s", subject->name ? subject->name : ""),
        .library_name = library.name,
        .variant = play->variant,
        .topology = *play->topology,
        .seed = play->seed,
        .is_restart = play->is_restart,
        .storage_size = play->storage.size,
    };
    char *rest = (char *)(described + 1);
    if (play->storage.size)
        memcpy(rest, play->storage.bytes, play->storage.size);
    if (library.size)
        memcpy(rest + play->storage.size, library.bytes, library.size);
    return (rk_portable_job){rk_cell_program.name, described, size};
}

static void play_attempt(rk_play play, rk_platform *platform, rk_journal *journal, int pass) {
    rk_job job = rk_job_for(play.topology);
    job.main = rk_play_variant;
    job.user = &play;
    job.seed = play.seed;
    job.portable = describe(&play);
    rk_error error;
    if (job.portable.description) {
        rk_run_pass(platform, job, journal, pass, RK_ALL_EVENTS);
    } else {
        rk_error_no_memory(&error);
        rk_journal_abandon(journal, &error, RK_ENDS_THE_TASK);
    }
    free((void *)job.portable.description);
}

void rk_play_attempts(rk_play play, rk_platform *platform, rk_journal *journal, int pass) {
    play_attempt(play, platform, journal, pass);
    if (rk_prepare_restart(journal, rk_world_size(play.topology), &play.storage)) {
        rk_topology restarted = rk_restarted_topology(play.topology);
        play.topology = &restarted;
        play.is_restart = true;
        play_attempt(play, platform, journal, pass + 1);
    }
    free(play.storage.bytes);
}

void rk_play_cell(rk_cell cell, rk_platform *platform, rk_journal *journal) {
    const rk_pairing *pairing = cell.pairing;
    rk_play play = {.subject = pairing->subject,
                    .variant = RK_FIXED,
                    .topology = &pairing->topology,
                    .seed = cell.seed};
    if (rk_reason_to_skip(cell) || pairing->unfit || !play_references(play, journal))
        return;
    play.variant = cell.variant;
    rk_play_attempts(play, platform, journal, JOB_PASS);
}

static rk_status read_evidence(rk_cell cell, const rk_task_end *end, rk_evidence *evidence,
                               rk_error *error) {
    const rk_topology *topology = &cell.pairing->topology;
    rk_topology restarted = rk_restarted_topology(topology);
    bool has_restarted = rk_journal_pass(end->journal) == RESTART_PASS;
    int passes = has_restarted ? PASSES : RESTART_PASS;
    int ranks[PASSES] = {
        [JOB_PASS] = rk_world_size(topology), [RESTART_PASS] = rk_world_size(&restarted)};
    rk_job_record *records[PASSES] = {[REFERENCE_PASS] = &evidence->reference,
                                      [JOB_PASS] =
                                          has_restarted ? &evidence->interrupted : &evidence->job,
                                      [RESTART_PASS] = &evidence->job};
    for (int i = 0; i < RK_NOISY_RUNS; i++)
        records[FIRST_NOISY_PASS + i] = &evidence->noisy[i];
    for (int pass = 0; pass < passes; pass++)
        if (rk_record_open(records[pass], pass < JOB_PASS ? 1 : ranks[pass], error) != RK_OK)
            return error->status;
    return rk_journal_read(end->journal, records, passes, end->interruption, error);
}

void rk_read_cell(rk_cell cell, const rk_task_end *end, rk_cell_run *run) {
    *run = (rk_cell_run){
        .cell = cell, .evidence = {.dtype = cell.pairing->topology.dtype}, .seconds = end->seconds};
    if (read_evidence(cell, end, &run->evidence, &run->obstacle) != RK_OK)
        run->obstacle.status = RK_SYSTEM;
    run->cost = rk_record_cost(&run->evidence.job);
}

static void work(void *user, int64_t task, rk_journal *journal) {
    rk_launch *launch = user;
    rk_play_cell(rk_plan_cell(launch->plan, task), &launch->platform, journal);
}

static void enlist(void *user, int workers, int index) {
    rk_platform_divide(&((rk_launch *)user)->platform, workers, index);
}

static void retire(void *user) {
    rk_platform_close(&((rk_launch *)user)->platform);
}

static rk_status collect(void *user, const rk_task_end *end, rk_error *error) {
    const rk_launch *launch = user;
    rk_cell_run run;
    rk_read_cell(rk_plan_cell(launch->plan, end->task), end, &run);
    const rk_pairing *pairing = run.cell.pairing;
    run.shared_gpus = !rk_reason_to_skip(run.cell) && !pairing->unfit &&
                      rk_platform_lacks_gpus(&launch->platform, rk_most_ranks(&pairing->topology),
                                             pairing->topology.dev);
    rk_status status = launch->on_cell(launch->user, &run, error);
    rk_evidence_close(&run.evidence);
    return status;
}

static rk_status tick(void *user, rk_error *error) {
    const rk_launch *launch = user;
    return launch->tick ? launch->tick(launch->user, false, error) : RK_OK;
}

static rk_status prepare(void **state, const rk_runner_settings *settings, rk_plan *plan,
                         rk_platform *platform, rk_error *error) {
    (void)state;
    rk_status status =
        rk_find_platform(settings->platform, rk_plan_demand_of(plan).ranks, platform, error);
    bool is_lacking = status == RK_SYSTEM && settings->may_lack;
    if (status != RK_OK && !is_lacking)
        return status;
    if (is_lacking)
        *platform = (rk_platform){.backend = plan->backend, .device = plan->device};
    RK_EACH(pairing, plan->pairings) {
        rk_label refusal =
            rk_platform_refusal(platform, rk_most_ranks(&pairing->topology), pairing->topology.dev);
        const char *reason = is_lacking ? error->message : refusal.text;
        if (reason[0] && !(pairing->unfit = strdup(reason)))
            return rk_error_no_memory(error);
    }
    return RK_OK;
}

static int choose_workers(const rk_launch *launch) {
    rk_plan_demand demand = rk_plan_demand_of(launch->plan);
    int wanted = launch->settings.workers;
    int workers = rk_platform_workers(&launch->platform, wanted, demand.ranks, demand.devices);
    if (workers < wanted)
        fprintf(stderr, "rankle: warning: running %s at once, not %d, so that no two share a GPU\n",
                rk_count_label(workers, "cell").text, wanted);
    return workers;
}

// In seconds, for a plan whose largest cell has this many ranks.
static int default_timeout(int ranks) {
    enum { SECONDS = 30, RANKS_IN_THAT_TIME = 8192 };
    return SECONDS * (1 + (ranks - 1) / RANKS_IN_THAT_TIME);
}

static rk_status run_plan(void *state, const rk_launch *launch, rk_error *error) {
    (void)state;
    rk_launch copy = *launch;
    int ranks = rk_plan_demand_of(launch->plan).ranks;
    double timeout =
        launch->settings.timeout > 0 ? launch->settings.timeout : default_timeout(ranks);
    size_t for_ranks = (size_t)ranks * RK_RANK_JOURNAL_BYTES;
    rk_platform_prepare(&copy.platform, ranks, timeout);
    rk_pool pool = {
        .tasks = rk_plan_size(launch->plan),
        .workers = choose_workers(launch),
        .timeout = timeout,
        .journal_bytes = for_ranks > RK_CELL_JOURNAL_BYTES ? for_ranks : RK_CELL_JOURNAL_BYTES,
        .work = work,
        .enlist = enlist,
        .retire = retire,
        .collect = collect,
        .tick = tick,
        .user = &copy,
    };
    return rk_pool_run(&pool, error);
}

const rk_runner rk_runtime_runner = {.prepare = prepare, .run = run_plan};
