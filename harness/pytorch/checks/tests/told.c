#include "harness/pytorch/checks/tests/told.h"

#include <stdio.h>
#include <string.h>

rk_job_log rk_test_job_log(int world_size) {
    rk_job_log log;
    rk_error error;
    assert_int_equal(rk_job_log_open(&log, world_size, &error), RK_OK);
    return log;
}

bool rk_test_tell(rk_job_log *log, int rank, const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *message = json_loads(line, 0, NULL);
    assert_non_null(message);
    bool is_taken = rk_job_log_add(log, rank, message, 1);
    json_decref(message);
    return is_taken;
}

rk_label rk_test_hex(double value) {
    unsigned char bytes[sizeof value];
    memcpy(bytes, &value, sizeof value);
    rk_label hex = {""};
    for (size_t i = 0; i < sizeof bytes; i++)
        rk_text_append(hex.text, sizeof hex.text, "%02x", bytes[i]);
    return hex;
}

const rk_finding *rk_test_warning(rk_job_log *log, rk_finding_kind kind) {
    rk_job_log_examine(log);
    const rk_finding *warning = &log->alarms->warnings[kind - RK_FIRST_WARNING];
    return warning->kind == kind ? warning : NULL;
}

const char *rk_test_lack(const rk_job_log *log, const rk_job_check *check) {
    const char *lack = NULL;
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if (rk_job_check_at(i) == check)
            lack = check->lacks(log->states[i], log);
    return lack ? lack : "";
}
