#include "harness/launch/cell.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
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

void rk_assess_cell(rk_cell cell, const rk_task_end *end, rk_evidence *evidence,
                    rk_outcome *outcome) {
    double start = rk_now();
    *evidence = (rk_evidence){.dtype = cell.pairing->topology.dtype};
    *outcome = (rk_outcome){0};
    rk_error error;
    if (read_evidence(cell, end, evidence, &error) == RK_OK)
        rk_judge(cell, evidence, outcome);
    else
        rk_set_verdict(outcome, RK_VERDICT_ERROR, "%s", error.message);
    outcome->cost = rk_record_cost(&evidence->job);
    outcome->seconds = end->seconds + rk_now() - start;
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
    rk_cell cell = rk_plan_cell(launch->plan, end->task);
    rk_evidence evidence;
    rk_outcome outcome;
    rk_assess_cell(cell, end, &evidence, &outcome);
    rk_status status = launch->on_cell(launch->user, cell, &evidence, &outcome, error);
    rk_evidence_close(&evidence);
    return status;
}

static rk_status tick(void *user, rk_error *error) {
    const rk_launch *launch = user;
    return launch->tick ? launch->tick(launch->user, error) : RK_OK;
}

rk_status rk_launch_plan(const rk_launch *launch, rk_error *error) {
    rk_launch copy = *launch;
    int ranks = rk_plan_demand_of(launch->plan).ranks;
    size_t for_ranks = (size_t)ranks * RK_RANK_JOURNAL_BYTES;
    rk_platform_prepare(&copy.platform, ranks, launch->timeout);
    rk_pool pool = {
        .tasks = rk_plan_size(launch->plan),
        .workers = launch->workers,
        .timeout = launch->timeout,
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
