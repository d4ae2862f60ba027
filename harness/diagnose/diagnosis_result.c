#include "harness/diagnose/diagnosis_result.h"

#include <stdio.h>
#include <stdlib.h>

void rk_diagnosis_close(rk_diagnosis *diagnosis) {
    free(diagnosis->missing.items);
}

void rk_diagnosis_note(rk_diagnosis *diagnosis, const char *format, ...) {
    if (diagnosis->unseen_count == RK_MAX_NOTES)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(diagnosis->unseen[diagnosis->unseen_count++], RK_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
}

rk_label rk_group_label(const rk_snapshot_group *group) {
    return group->purpose[0] ? rk_label_of("group %s (%s)", group->name, group->purpose)
                             : rk_label_of("group %s", group->name);
}

void rk_say_entry(rk_finding *finding, const rk_snapshot *snapshot,
                  const rk_snapshot_entry *entry) {
    const rk_snapshot_call_site *site = rk_call_site_of(snapshot, entry);
    rk_signature signature = rk_call_of(snapshot, entry)->signature;
    signature.peer = entry->peer;
    if (site->through[0])
        rk_finding_say(finding, "%s's ", site->through);
    rk_finding_say(finding, "%s",
                   signature.foreign.dtype[0] ? rk_signature_label(&signature).text
                                              : rk_signature_op(&signature));
    if (site->line.text[0])
        rk_finding_say(finding, " at %s", site->line.text);
    if (site->caller.text[0])
        rk_finding_say(finding, " (called from %s)", site->caller.text);
    rk_finding_add_location(finding, site->line.text);
}

void rk_claim_at(rk_finding *finding, const rk_snapshot *snapshot, rk_finding_kind kind,
                 const rk_snapshot_entry *entry) {
    *finding = (rk_finding){.kind = kind, .sequence = entry->sequence};
    rk_text_copy(finding->group, sizeof finding->group, snapshot->groups.items[entry->group].name);
}
