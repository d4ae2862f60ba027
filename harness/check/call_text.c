#include "harness/check/call_text.h"

#include <string.h>

bool rk_is_from_anyone(const rk_posted *posted) {
    return posted->notes && posted->notes->is_from_anyone;
}

// "all_reduce(sum) f32[4]", "receive f32[4] from any rank".
static rk_label call_label(const rk_posted *posted) {
    rk_signature signature = posted->entry->signature;
    if (!rk_is_from_anyone(posted))
        return rk_signature_label(&signature);
    signature.peer = -1;
    return rk_label_of("%s from any rank", rk_signature_label(&signature).text);
}

rk_call_remark rk_remark_on(const rk_posted *posted) {
    rk_call_remark remark = {""};
    const char *purpose = posted->notes ? posted->notes->purpose.text : "";
    const char *thread = posted->notes ? posted->notes->thread : "";
    if (purpose[0] || thread[0])
        rk_text_append(remark.text, sizeof remark.text, " (%s%s%s%s)", purpose,
                       purpose[0] && thread[0] ? ", " : "", thread[0] ? "in thread " : "", thread);
    return remark;
}

void rk_say_call(rk_finding *finding, const rk_posted *posted) {
    rk_finding_say(finding, "%s%s at %s", call_label(posted).text, rk_remark_on(posted).text,
                   posted->entry->location);
}

static const char *next_name(const char *name) {
    name += strcspn(name, " ");
    return name + strspn(name, " ");
}

static bool holds_name(const char *names, const char *name, size_t length) {
    for (; *names; names = next_name(names))
        if (strncmp(names, name, length) == 0 && (names[length] == ' ' || !names[length]))
            return true;
    return false;
}

void rk_say_lacking_parameters(rk_finding *finding, const rk_posted *has, const rk_posted *lacks) {
    enum { MOST_NAMED = 4 };
    if (!has->notes || !has->notes->parameters || !lacks->notes || !lacks->notes->parameters)
        return;
    int count = 0;
    for (const char *name = has->notes->parameters; *name; name = next_name(name)) {
        size_t length = strcspn(name, " ");
        if (holds_name(lacks->notes->parameters, name, length) || count++ >= MOST_NAMED)
            continue;
        if (count == 1)
            rk_finding_say(finding, "; rank %d has", has->rank);
        rk_finding_say(finding, "%s %.*s", count == 1 ? "" : ",", (int)length, name);
        if (!finding->tensor.text[0])
            finding->tensor = rk_label_of("%.*s", (int)length, name);
    }
    if (count > MOST_NAMED)
        rk_finding_say(finding, " and %d more", count - MOST_NAMED);
    if (count > 0)
        rk_finding_say(finding, ", which rank %d lacks", lacks->rank);
}
