#include "reports/result.h"

#include <stdlib.h>
#include <string.h>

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
    for (char *letter = plain; *letter; letter++)
        if ((unsigned char)*letter > 127)
            *letter = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

json_t *rk_result_json(const rk_result *result) {
    return json_pack(
        "{s:o, s:s, s:s, s:s, s:s, s:I, s:s, s:f, s:s?, s:O?, s:o, s:i, s:f, s:f, s:I}", "case",
        rk_json_text(result->case_name), "variant", result->variant, "topology", result->topology,
        "backend", result->backend, "device", result->device, "seed", (json_int_t)result->seed,
        "verdict", result->verdict, "seconds", result->seconds, "expected", result->expected,
        "finding", result->finding, "reason", rk_json_text(result->reason), "unchecked",
        result->unchecked, "compute_seconds", result->compute_seconds, "communication_seconds",
        result->communication_seconds, "bytes_moved", (json_int_t)result->bytes_moved);
}

void rk_print_json_line(FILE *stream, json_t *value) {
    json_dumpf(value, stream, JSON_REAL_PRECISION(6));
    fputc('\n', stream);
    json_decref(value);
}
