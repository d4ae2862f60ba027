#include "harness/diagnose/diagnosis_result.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void rk_diagnosis_close(rk_diagnosis *diagnosis) {
    RK_EACH(alike, diagnosis->classes) {
        free(alike->ranks.items);
        free(alike->groups.items);
        free(alike->awaits.items);
    }
    free(diagnosis->classes.items);
    free(diagnosis->suspects.items);
    free(diagnosis->waiting.items);
    free(diagnosis->followers.items);
    free(diagnosis->missing.items);
    free(diagnosis->unseen.items);
    free(diagnosis->next_time.items);
}

const char *rk_headline_without_finding(const rk_diagnosis *diagnosis) {
    if (diagnosis->waiting.count > 0)
        return "Operations are open, and no culprit is to be seen.";
    if (diagnosis->has_ranks_behind)
        return "Some ranks are behind the others, and nothing shows whether the job has stopped.";
    if (diagnosis->missing.count > 0 && !diagnosis->has_only_logs)
        return "No fault found in the dumps that were read, and some are missing.";
    return diagnosis->has_only_logs
               ? "No fault found in the logs. A job can hang and log nothing until it times out."
               : "No fault found.";
}

rk_label rk_group_label(const rk_snapshot_group *group) {
    if (strcmp(group->name, RK_UNNAMED_GROUP) == 0)
        return (rk_label){"an unnamed group"};
    return group->purpose[0] ? rk_label_of("group %s (%s)", group->name, group->purpose)
                             : rk_label_of("group %s", group->name);
}

rk_label rk_numbered_label(const rk_snapshot *snapshot, const rk_snapshot_entry *entry) {
    const char *noun = rk_is_message(snapshot, entry) ? "message" : "collective";
    rk_label group = rk_group_label(&snapshot->groups.items[entry->group]);
    if (entry->sequence == 0 && !snapshot->has_dumps)
        return rk_label_of("a %s of %s", noun, group.text);
    return rk_label_of("%s %" PRId64 " of %s", noun, entry->sequence, group.text);
}

rk_sentence rk_call_text(const rk_snapshot *snapshot, const rk_snapshot_entry *entry) {
    const rk_snapshot_call_site *site = rk_call_site_of(snapshot, entry);
    rk_signature signature = rk_call_of(snapshot, entry)->signature;
    signature.peer = entry->peer >= 0 ? entry->peer : signature.peer;
    rk_sentence call = {""};
    if (site->through[0])
        rk_text_append(call.text, sizeof call.text, "%s's ", site->through);
    rk_text_append(call.text, sizeof call.text, "%s",
                   signature.foreign.dtype[0] ? rk_signature_label(&signature).text
                                              : rk_signature_op(&signature));
    if (!signature.foreign.dtype[0] && rk_call_of(snapshot, entry)->has_only_count)
        rk_text_append(call.text, sizeof call.text, " of %s",
                       rk_count_label(rk_shape_count(signature.shape), "element").text);
    if (site->line.text[0])
        rk_text_append(call.text, sizeof call.text, " at %s", site->line.text);
    if (site->caller.text[0])
        rk_text_append(call.text, sizeof call.text, " (called from %s)", site->caller.text);
    return call;
}

rk_label rk_failed_process(const rk_snapshot_failure *failure) {
    if (failure->rank >= 0)
        return rk_ranks_label(&failure->rank, 1);
    return failure->process.text[0] ? failure->process : (rk_label){"a process that is not named"};
}

rk_sentence rk_failure_text(const rk_snapshot_failure *failure) {
    rk_sentence words = {""};
    rk_text_append(words.text, sizeof words.text, "%s%s%s", failure->what,
                   failure->location.text[0] ? ", at " : "", failure->location.text);
    return words;
}

void rk_say_entry(rk_finding *finding, const rk_snapshot *snapshot,
                  const rk_snapshot_entry *entry) {
    rk_finding_say(finding, "%s", rk_call_text(snapshot, entry).text);
    rk_finding_add_location(finding, rk_call_site_of(snapshot, entry)->line.text);
}

void rk_claim_at(rk_finding *finding, const rk_snapshot *snapshot, rk_finding_kind kind,
                 const rk_snapshot_entry *entry) {
    *finding = (rk_finding){.kind = kind, .sequence = entry->sequence};
    rk_text_copy(finding->group, sizeof finding->group, snapshot->groups.items[entry->group].name);
}
