#include "harness/case/command_case.h"

#include <string.h>

#include "reports/installed.h"
#include "reports/result.h"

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

rk_label rk_checks_label(unsigned checks, unsigned partial) {
    rk_label label = {""};
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        if (!(checks & 1U << i))
            continue;
        const char *before = !label.text[0] ? "" : checks >> (i + 1) ? ", " : " and ";
        rk_text_append(label.text, sizeof label.text, "%s%s%s", before, RK_COMMAND_CHECK_NAMES[i],
                       partial & 1U << i ? " (in part)" : "");
    }
    return label;
}

rk_switches rk_switches_of_commands(void) {
    rk_switches switches = {0};
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        switches.names[i] = RK_COMMAND_CHECK_NAMES[i];
    for (int i = 0; i < RK_WARNING_KINDS; i++)
        switches.names[RK_COMMAND_CHECKS + i] = rk_finding_kind_name(RK_FIRST_WARNING + i);
    return switches;
}

const char *rk_stored_variant(const rk_case *subject, rk_variant variant) {
    return rk_is_on_installed(subject) ? RK_INSTALLED_VARIANT : rk_variant_name(variant);
}

rk_finding_kind rk_case_warning(const rk_case *subject) {
    return subject->command ? subject->command->warning : RK_NO_FINDING;
}

rk_finding_kind rk_case_alarm(const rk_case *subject) {
    return subject->finding != RK_NO_FINDING ? subject->finding : rk_case_warning(subject);
}

const char *rk_device_of_command(const rk_case_command *command) {
    return command->virtual_gpus.count ? RK_VIRTUAL_DEVICE : RK_COMMAND_DEVICE;
}
