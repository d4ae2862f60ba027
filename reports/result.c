#include "reports/result.h"

#include <stdlib.h>
#include <string.h>

#include "reports/checks.h"
#include "reports/escape.h"

const char *rk_result_finding_kind(const rk_result *result) {
    return json_string_value(json_object_get(result->finding, "kind"));
}

const char *rk_result_finding_message(const rk_result *result) {
    return json_string_value(json_object_get(result->finding, "message"));
}

json_t *rk_json_text(const char *text) {
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    char *plain = string ? NULL : strdup(text);
    if (!plain)
        return string;
    rk_mend_utf8(plain);
    string = json_string(plain);
    free(plain);
    return string;
}

json_t *rk_checks_json(const char *checked) {
    json_t *names = json_array();
    for (rk_substring check; rk_next_check(&checked, &check);)
        json_array_append_new(names, json_stringn(check.start, check.length));
    return names;
}

json_t *rk_result_json(const rk_result *result) {
    bool costed = result->has_costs;
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"case", rk_json_text(result->case_name)},
        {"variant", rk_json_text(result->variant)},
        {"topology", rk_json_text(result->topology)},
        {"backend", rk_json_text(result->backend)},
        {"device", rk_json_text(result->device)},
        {"seed", json_integer(result->seed)},
        {"verdict", rk_json_text(result->verdict)},
        {"seconds", json_real(result->seconds)},
        {"expected", rk_json_text(result->expected)},
        {"finding", result->finding ? json_incref(result->finding) : json_null()},
        {"warnings", result->warnings ? json_incref(result->warnings) : json_array()},
        {"reason", rk_json_text(result->reason)},
        {"sample", json_integer(result->sample)},
        {"unchecked", json_integer(result->unchecked)},
        {"compute_seconds", costed ? json_real(result->compute_seconds) : json_null()},
        {"communication_seconds", costed ? json_real(result->communication_seconds) : json_null()},
        {"bytes_moved", costed ? json_integer(result->bytes_moved) : json_null()},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < sizeof fields / sizeof fields[0]; i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    if (result->shared_gpus)
        json_object_set_new(object, "shared_gpus", json_true());
    if (result->packages)
        json_object_set(object, "packages", result->packages);
    if (result->checked)
        json_object_set_new(object, "checked", rk_checks_json(result->checked));
    if (result->not_checked)
        json_object_set_new(object, "not_checked", rk_json_text(result->not_checked));
    return object;
}

void rk_print_json_line(FILE *stream, json_t *value) {
    json_dumpf(value, stream, JSON_REAL_PRECISION(6));
    fputc('\n', stream);
    json_decref(value);
}
