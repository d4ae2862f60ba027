#include "reports/checks.h"

#include <string.h>

bool rk_same_substring(rk_substring a, rk_substring b) {
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

bool rk_next_check(const char **list, rk_substring *check) {
    if (!*list)
        return false;
    *list += strspn(*list, ",");
    *check = (rk_substring){*list, (int)strcspn(*list, ",")};
    *list += check->length;
    return check->length > 0;
}

bool rk_lists_check(const char *list, rk_substring check) {
    for (rk_substring listed; rk_next_check(&list, &listed);)
        if (rk_same_substring(listed, check))
            return true;
    return false;
}

// Of the CHECK in "CHECK: ", or 0.
static int name_length(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    return strncmp(text + length, ": ", 2) == 0 ? (int)length : 0;
}

// The reasons of release 0.1.0 may have a "; " of their own, so a part ends only before a name.
bool rk_next_gap(const char **text, rk_gap *gap) {
    if (!*text || !**text)
        return false;
    gap->check = (rk_substring){*text, name_length(*text)};
    const char *reason = gap->check.length ? *text + gap->check.length + 2 : *text;
    const char *end = strstr(reason, "; ");
    while (end && !name_length(end + 2))
        end = strstr(end + 2, "; ");
    gap->reason = (rk_substring){reason, (int)(end ? (size_t)(end - reason) : strlen(reason))};
    *text = end ? end + 2 : reason + gap->reason.length;
    return true;
}

bool rk_has_gap_in(const char *text, rk_substring check) {
    for (rk_gap gap; rk_next_gap(&text, &gap);)
        if (rk_same_substring(gap.check, check))
            return true;
    return false;
}

bool rk_has_gap(const char *text, rk_gap gap) {
    for (rk_gap other; rk_next_gap(&text, &other);)
        if (rk_same_substring(other.check, gap.check) &&
            rk_same_substring(other.reason, gap.reason))
            return true;
    return false;
}
