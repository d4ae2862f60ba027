#include "harness/case/command_case.h"

#include <string.h>

unsigned rk_check_named(const char *name) {
    for (int i = 0; name && i < RK_COMMAND_CHECKS; i++)
        if (strcmp(name, RK_COMMAND_CHECK_NAMES[i]) == 0)
            return 1U << i;
    return 0;
}

rk_label rk_checks_list(unsigned checks) {
    rk_label list = {""};
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if (checks & 1U << i)
            rk_text_append(list.text, sizeof list.text, "%s%s", list.text[0] ? "," : "",
                           RK_COMMAND_CHECK_NAMES[i]);
    return list;
}

static rk_label join(unsigned checks, unsigned partial, const char *last) {
    rk_label label = {""};
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        if (!(checks & 1U << i))
            continue;
        const char *before = !label.text[0] ? "" : checks >> (i + 1) ? ", " : last;
        rk_text_append(label.text, sizeof label.text, "%s%s%s", before, RK_COMMAND_CHECK_NAMES[i],
                       partial & 1U << i ? " (in part)" : "");
    }
    return label;
}

rk_label rk_checks_label(unsigned checks, unsigned partial) {
    return join(checks, partial, " and ");
}

rk_label rk_any_check_label(void) {
    return join(RK_ALL_CHECKS, 0, " or ");
}
