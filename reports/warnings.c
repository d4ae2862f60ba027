#include "reports/warnings.h"

#include <string.h>

const char *rk_warning_kind(const json_t *warning) {
    return json_string_value(json_object_get(warning, "kind"));
}

const char *rk_warning_message(const json_t *warning) {
    return json_string_value(json_object_get(warning, "message"));
}

static bool has_kind(const json_t *warnings, const char *kind) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (strcmp(rk_warning_kind(json_array_get(warnings, i)), kind) == 0)
            return true;
    return false;
}

// The warnings in `text` whose kind is not among `known`, which may be NULL.
static json_t *read_others(const char *text, const json_t *known) {
    json_t *stored = text ? json_loads(text, 0, NULL) : NULL;
    json_t *warnings = json_array();
    for (size_t i = 0; i < json_array_size(stored); i++) {
        json_t *warning = json_array_get(stored, i);
        const char *kind = rk_warning_kind(warning);
        if (kind && rk_warning_message(warning) && !has_kind(known, kind))
            json_array_append(warnings, warning);
    }
    json_decref(stored);
    return warnings;
}

json_t *rk_cell_warnings(const rk_stored_cell *cell) {
    return read_others(cell ? cell->warnings : NULL, NULL);
}

json_t *rk_warnings_only_in(const rk_stored_cell *cell, const rk_stored_cell *other) {
    json_t *known = rk_cell_warnings(other);
    json_t *warnings = read_others(cell ? cell->warnings : NULL, known);
    json_decref(known);
    return warnings;
}

void rk_write_warning_kinds(FILE *out, const rk_stored_cell *cell, const rk_stored_cell *other) {
    json_t *warnings = rk_warnings_only_in(cell, other);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(out, "%s%s", i ? ", " : "", rk_warning_kind(json_array_get(warnings, i)));
    json_decref(warnings);
}

void rk_name_warning(const json_t *warning, char *name, size_t size) {
    snprintf(name, size, "%.40s in step %" JSON_INTEGER_FORMAT, rk_warning_kind(warning),
             json_integer_value(json_object_get(warning, "step")));
}

static const char *keep(rk_run *run, const json_t *warnings) {
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(6);
    size_t size = json_dumpb(warnings, NULL, 0, flags);
    char *text = size ? rk_run_allocate(run, (int64_t)size + 1) : NULL;
    if (!text || json_dumpb(warnings, text, size, flags) != size)
        return NULL;
    text[size] = '\0';
    return text;
}

bool rk_join_warnings(rk_run *run, const char **cell, const char *sample) {
    if (!*cell || !sample || *cell == sample) {
        *cell = *cell ? *cell : sample;
        return true;
    }
    json_t *warnings = read_others(*cell, NULL);
    json_t *more = read_others(sample, warnings);
    if (json_array_size(more) > 0)
        *cell = json_array_extend(warnings, more) == 0 ? keep(run, warnings) : NULL;
    json_decref(more);
    json_decref(warnings);
    return *cell;
}
