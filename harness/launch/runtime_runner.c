#include "harness/launch/runtime_runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cpu/cpu.h"

enum { REFERENCE_PASS, FIRST_NOISY_PASS, JOB_PASS = FIRST_NOISY_PASS + RK_NOISY_RUNS, PASSES };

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

// A play without pointers. If its case is from a folder, the bytes of the library follow it.
typedef struct {
    rk_label case_name, library_name;
    rk_variant variant;
    rk_topology topology;
    uint64_t seed;
} portable_play;

static void play_described(rk_context *ctx, void *user) {
    const rk_portable_job *job = user;
    const portable_play *described = job->description;
    const char *name = described->case_name.text;
    rk_case_library library = {described->library_name, (char *)(described + 1),
                               job->size - sizeof *described};
    rk_error error = {0};
    rk_play play = {library.size ? rk_case_in_library(&library, name, &error) : rk_find_case(name),
                    described->variant, &described->topology, described->seed};
    if (rk_require(ctx, play.subject, RK_SYSTEM, "this host's Rankle has no case %s%s%s", name,
                   error.message[0] ? ": " : "", error.message))
        rk_play_variant(ctx, &play);
}

const rk_rank_program rk_cell_program = {"cell", play_described};

void rk_play_cell(rk_cell cell, rk_platform *platform, rk_journal *journal) {
    const rk_pairing *pairing = cell.pairing;
    rk_play play = {.subject = pairing->subject,
                    .variant = RK_FIXED,
                    .topology = &pairing->topology,
                    .seed = cell.seed};
    if (rk_reason_to_skip(cell) || pairing->unfit || !play_references(play, journal))
        return;
    play.variant = cell.variant;
    rk_job job = rk_job_for(&pairing->topology);
    job.main = rk_play_variant;
    job.user = &play;
    job.seed = cell.seed;
    portable_play described = {
        .variant = cell.variant, .topology = pairing->topology, .seed = cell.seed};
    if (pairing->subject->name)
        described.case_name = rk_label_of("%s", pairing->subject->name);
    job.portable = (rk_portable_job){rk_cell_program.name, &described, sizeof described};
    const rk_compiled_file *file = pairing->subject->compiled;
    portable_play *with_library = file ? malloc(sizeof described + file->library.size) : NULL;
    if (with_library) { // without it, only ranks in other processes fail
        *with_library = described;
        with_library->library_name = file->library.name;
        memcpy(with_library + 1, file->library.bytes, file->library.size);
        job.portable.description = with_library;
        job.portable.size += file->library.size;
    }
    rk_run_pass(platform, job, journal, JOB_PASS, RK_ALL_EVENTS);
    free(with_library);
}

static rk_status read_evidence(rk_cell cell, const rk_task_end *end, rk_evidence *evidence,
                               rk_error *error) {
    rk_job_record *records[PASSES] = {
        [REFERENCE_PASS] = &evidence->reference, [JOB_PASS] = &evidence->job};
    for (int i = 0; i < RK_NOISY_RUNS; i++)
        records[FIRST_NOISY_PASS + i] = &evidence->noisy[i];
    for (int pass = 0; pass < PASSES; pass++)
        if (rk_record_open(records[pass],
                           pass == JOB_PASS ? rk_world_size(&cell.pairing->topology) : 1,
                           error) != RK_OK)
            return error->status;
    return rk_journal_read(end->journal, records, PASSES, end->interruption, error);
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
                      rk_platform_lacks_gpus(&launch->platform, rk_world_size(&pairing->topology),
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
            rk_platform_refusal(platform, rk_world_size(&pairing->topology), pairing->topology.dev);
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

static rk_status run_plan(void *state, const rk_launch *launch, rk_error *error) {
    enum { DEFAULT_TIMEOUT = 30 };
    (void)state;
    rk_launch copy = *launch;
    double timeout = launch->settings.timeout > 0 ? launch->settings.timeout : DEFAULT_TIMEOUT;
    int ranks = rk_plan_demand_of(launch->plan).ranks;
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
