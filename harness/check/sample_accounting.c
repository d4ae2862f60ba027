// Samples that a job lost or repeated. Steps that a restart took again count only once, since the
// updates of the first time are gone.
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "harness/check/check.h"

typedef struct {
    int64_t sample;
    int step;
    int weight; // 1 for a use by the job, and -1 for one by the reference
} sample_use;

typedef RK_ARRAY(sample_use) use_list;

typedef struct {
    int count;
    int64_t first; // sample
} sample_tally;

static bool add_uses(use_list *uses, const rk_job_record *record, int before_step, int weight) {
    RK_EACH(draw, record->draws)
        for (int i = 0; i < draw->count && draw->step < before_step; i++)
            if (!RK_PUSH(uses, (sample_use){draw->samples[i], draw->step, weight}))
                return false;
    return true;
}

static int by_sample_and_step(const void *left, const void *right) {
    const sample_use *a = left;
    const sample_use *b = right;
    return a->sample != b->sample ? RK_COMPARE(a->sample, b->sample) : RK_COMPARE(a->step, b->step);
}

static void say_tally(rk_finding *finding, const char *verb, sample_tally tally) {
    rk_finding_say(finding, "%s %s", verb, rk_count_label(tally.count, "sample").text);
    if (tally.count > 0)
        rk_finding_say(finding, " (%snumber %" PRId64 ")", tally.count > 1 ? "such as " : "",
                       tally.first);
}

// The finding is of the first step whose samples are not the reference's.
static void settle_accounts(use_list uses, rk_finding *finding) {
    sample_tally repeated = {0};
    sample_tally lost = {0};
    int step = INT_MAX;
    int surplus = 0; // of the sample at hand, up to the step at hand
    RK_EACH(use, uses) {
        bool ends_sample = use + 1 == uses.items + uses.count || use[1].sample != use->sample;
        surplus += use->weight;
        if (surplus != 0 && (ends_sample || use[1].step != use->step) && use->step < step)
            step = use->step;
        if (!ends_sample || surplus == 0)
            continue;
        sample_tally *tally = surplus > 0 ? &repeated : &lost;
        if (tally->count++ == 0)
            tally->first = use->sample;
        surplus = 0;
    }
    if (repeated.count + lost.count == 0 ||
        !rk_finding_claim(finding, RK_REFERENCE_DIVERGENCE, step))
        return;
    say_tally(finding, "the job repeated", repeated);
    say_tally(finding, " and lost", lost);
    finding->usual_cause = "The usual cause is a position in the data that is not saved with the "
                           "weights, or that means something else on another number of ranks.";
}

rk_status rk_check_samples(const rk_evidence *evidence, rk_finding *finding, rk_error *error) {
    const rk_job_record *job = &evidence->job;
    const rk_job_record *interrupted = &evidence->interrupted;
    if (job->draws.count + interrupted->draws.count == 0 || evidence->reference.draws.count == 0 ||
        !rk_record_ended_well(job))
        return RK_OK;
    use_list uses = {0};
    bool has_memory = add_uses(&uses, interrupted, job->first_step, 1) &&
                      add_uses(&uses, job, INT_MAX, 1) &&
                      add_uses(&uses, &evidence->reference, INT_MAX, -1);
    if (has_memory && uses.count > 0) {
        qsort(uses.items, uses.count, sizeof *uses.items, by_sample_and_step);
        settle_accounts(uses, finding);
    }
    free(uses.items);
    return has_memory ? RK_OK : rk_error_no_memory(error);
}
