#include "harness/run/result.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/check/usual_cause.h"
#include "harness/timeline/report_timeline.h"

// The sentence on its cause is joined on here, so that a long message cannot crowd it out.
static json_t *message_json(const rk_finding *finding) {
    json_t *message = rk_json_text(finding->message);
    const char *cause =
        rk_warning_bit(finding->kind) ? rk_usual_cause_of(finding) : finding->usual_cause;
    if (!message || !cause)
        return message;
    const char *text = json_string_value(message);
    size_t length = strlen(text);
    const char *between = length == 0 ? "" : text[length - 1] == '.' ? " " : ". ";
    json_t *whole = json_sprintf("%s%s%s", text, between, cause);
    json_decref(message);
    return whole;
}

json_t *rk_finding_json(const rk_finding *finding) {
    if (finding->kind == RK_NO_FINDING)
        return NULL;
    json_t *ranks = json_array();
    for (int i = 0; i < finding->rank_count; i++)
        json_array_append_new(ranks, json_integer(finding->ranks[i]));
    json_t *object =
        json_pack("{s:s, s:o, s:o, s:i}", "kind", rk_finding_kind_name(finding->kind), "message",
                  message_json(finding), "ranks", ranks, "step", finding->step);
    if (finding->tensor.text[0])
        json_object_set_new(object, "tensor", rk_json_text(finding->tensor.text));
    if (finding->error > 0) {
        json_object_set_new(object, "error",
                            isfinite(finding->error) ? json_real(finding->error) : json_null());
        json_object_set_new(object, "tolerance", json_real(finding->tolerance));
    }
    if (finding->group[0]) {
        json_object_set_new(object, "group", rk_json_text(finding->group));
        json_object_set_new(object, "sequence", json_integer(finding->sequence));
    }
    if (finding->location_count > 0)
        json_object_set_new(object, "locations", json_array());
    for (int i = 0; i < finding->location_count; i++)
        json_array_append_new(json_object_get(object, "locations"),
                              rk_json_text(finding->locations[i].text));
    return object;
}

static json_t *warnings_json(const rk_warnings *warnings) {
    json_t *list = warnings->count > 0 ? json_array() : NULL;
    for (int i = 0; i < warnings->count; i++)
        json_array_append_new(list, rk_finding_json(warnings->items[i]));
    return list;
}

bool rk_make_result(rk_result *result, const rk_cell_run *run, const char *backend,
                    const char *device, const rk_outcome *outcome) {
    rk_cell cell = run->cell;
    rk_finding_kind expected = rk_documented_finding(cell);
    if (expected == RK_NO_FINDING)
        expected = rk_documented_warning(cell);
    bool passed = outcome->verdict == RK_VERDICT_PASS;
    const rk_job_coverage *coverage = &outcome->command.coverage;
    *result = (rk_result){
        .case_name = cell.pairing->subject->name,
        .variant = rk_stored_variant(cell.pairing->subject, cell.variant),
        .topology = cell.pairing->topology_text,
        .backend = backend,
        .device = device,
        .shared_gpus = run->shared_gpus,
        .seed = cell.seed,
        .sample = cell.sample,
        .verdict = rk_verdict_name(outcome->verdict),
        .expected = expected == RK_NO_FINDING ? NULL : rk_finding_kind_name(expected),
        .finding = rk_finding_json(&outcome->examination.finding),
        .warnings = warnings_json(&outcome->warnings),
        .reason = passed ? NULL : strdup(outcome->reason),
        .timeline = rk_timeline_of(rk_examined_job(&run->evidence, &outcome->examination),
                                   &outcome->examination.finding),
        .comparison = outcome->command.comparison ? strdup(outcome->command.comparison) : NULL,
        .packages = json_incref(outcome->command.packages),
        .seconds = outcome->seconds,
        .has_costs = outcome->cost.known,
        .compute_seconds = outcome->cost.compute_seconds,
        .communication_seconds = outcome->cost.communication_seconds,
        .bytes_moved = outcome->cost.bytes,
        .unchecked = outcome->examination.unchecked,
        .checked = coverage->is_known ? strdup(rk_checks_list(coverage->applied).text) : NULL,
        .not_checked = coverage->gaps[0] ? strdup(coverage->gaps) : NULL,
    };
    return (passed || result->reason) && (!coverage->is_known || result->checked) &&
           (!coverage->gaps[0] || result->not_checked);
}

void rk_release_result(rk_result *result) {
    json_decref(result->finding);
    json_decref(result->warnings);
    json_decref(result->packages);
    free((char *)result->reason);
    free((char *)result->timeline);
    free((char *)result->comparison);
    free((char *)result->checked);
    free((char *)result->not_checked);
}
