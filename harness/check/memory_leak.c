// Device memory that stays when it should have gone.
#include "harness/check/check.h"

static bool claim(rk_finding *finding, int rank, int step) {
    if (!rk_finding_claim(finding, RK_LEAK, step))
        return false;
    rk_finding_add_rank(finding, rank);
    rk_finding_say(finding, "rank %d: ", rank);
    return true;
}

static void check_activations(const rk_rank_record *record, int rank, int first_step,
                              rk_finding *finding) {
    for (int step = 0; step < record->step_ends.count; step++) {
        const rk_memory_event *memory = record->step_ends.items[step];
        if (memory->activations > 0 && claim(finding, rank, first_step + step))
            rk_finding_say(finding, "%s (%s) outlived the step; the oldest is %s",
                           rk_count_label(memory->activations, "activation").text,
                           rk_bytes_label(memory->activation_bytes).text,
                           memory->oldest_activation.text);
    }
}

// One rise may be state that is made on first use. It takes two or more, and no step without.
static void check_growth(const rk_rank_record *record, int rank, int first_step,
                         rk_finding *finding) {
    const rk_memory_event *const *ends = record->step_ends.items;
    int steps = record->step_ends.count;
    for (int step = 1; step < steps; step++)
        if (ends[step]->live_bytes <= ends[step - 1]->live_bytes)
            return;
    if (steps >= 3 && claim(finding, rank, first_step + 1))
        rk_finding_say(finding, "device memory grew with every step, by %s over %d steps",
                       rk_bytes_label(ends[steps - 1]->live_bytes - ends[0]->live_bytes).text,
                       steps - 1);
}

// A rank that was cut short in an earlier step is judged by what stopped it.
static void check_remains(const rk_rank_record *record, int rank, rk_finding *finding) {
    const rk_exit_event *exit = record->exit;
    if (exit && exit->status == RK_OK && exit->leaked_bytes > 0 &&
        claim(finding, rank, record->step))
        rk_finding_say(finding, "%s of device memory outlived the rank",
                       rk_bytes_label(exit->leaked_bytes).text);
}

void rk_check_leaks(const rk_job_record *job, rk_finding *finding) {
    for (int rank = 0; rank < job->world_size; rank++) {
        check_activations(&job->ranks[rank], rank, job->first_step, finding);
        check_growth(&job->ranks[rank], rank, job->first_step, finding);
        check_remains(&job->ranks[rank], rank, finding);
    }
}
