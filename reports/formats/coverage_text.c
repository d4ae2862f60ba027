#include "reports/formats/coverage_text.h"

#include <stdlib.h>
#include <string.h>

#include "reports/result.h"

enum { NAMED_CELLS = 3, LONGEST_CHANGED_REASON = 300 };

// A JSON string that is being written.
typedef struct {
    FILE *out;
    char *bytes;
    size_t size;
} draft;

static bool begin(draft *text) {
    *text = (draft){0};
    text->out = open_memstream(&text->bytes, &text->size);
    return text->out;
}

static json_t *finish(draft *text) {
    fclose(text->out);
    json_t *string = text->bytes ? rk_json_text(text->bytes) : NULL;
    free(text->bytes);
    return string;
}

static json_t *checks_that_applied(const rk_coverage *coverage) {
    draft text;
    if (!coverage->checked || !begin(&text))
        return NULL;
    const char *list = coverage->ever_checked;
    const char *separator = "";
    for (rk_substring check; rk_next_check(&list, &check); separator = ", ")
        fprintf(text.out, "%s%.*s%s", separator, check.length, check.start,
                !rk_lists_check(coverage->checked, check)     ? " (in some samples)"
                : rk_has_gap_in(coverage->not_checked, check) ? " (in part)"
                                                              : "");
    return finish(&text);
}

// NULL unless `gap` is the first in the text with its reason.
static json_t *reason_with_its_checks(const char *not_checked, rk_gap gap) {
    const char *rest = not_checked;
    for (rk_gap other; rk_next_gap(&rest, &other) && other.reason.start < gap.reason.start;)
        if (rk_same_substring(other.reason, gap.reason))
            return NULL;
    draft text;
    if (!begin(&text))
        return NULL;
    fprintf(text.out, "%.*s", gap.check.length, gap.check.start);
    for (rk_gap other; rk_next_gap(&rest, &other);)
        if (rk_same_substring(other.reason, gap.reason))
            fprintf(text.out, ", %.*s", other.check.length, other.check.start);
    fprintf(text.out, "%s%.*s", gap.check.length ? ": " : "", gap.reason.length, gap.reason.start);
    return finish(&text);
}

json_t *rk_describe_coverage(const rk_coverage *coverage) {
    if (!coverage->checked && !coverage->not_checked)
        return NULL;
    json_t *reasons = json_array();
    const char *rest = coverage->not_checked;
    for (rk_gap gap; rk_next_gap(&rest, &gap);)
        json_array_append_new(reasons, reason_with_its_checks(coverage->not_checked, gap));
    return json_pack("{s:o*, s:o}", "checked", checks_that_applied(coverage), "reasons", reasons);
}

static json_t *title_of(const rk_run *run, const json_t *members) {
    draft text;
    if (!begin(&text))
        return NULL;
    size_t count = json_array_size(members);
    for (size_t i = 0; i < count && i < NAMED_CELLS; i++) {
        const rk_stored_cell *cell = &run->cells[json_integer_value(json_array_get(members, i))];
        fprintf(text.out, "%s%.80s %.10s %.80s", i ? ", " : "", cell->case_name, cell->variant,
                cell->topology);
    }
    if (count > NAMED_CELLS)
        fprintf(text.out, " and %zu more", count - NAMED_CELLS);
    return finish(&text);
}

// From each distinct description to the indices of its cells, in the order of first appearance.
static json_t *group_cells(const rk_run *run) {
    json_t *groups = json_object();
    for (int i = 0; i < run->cell_count; i++) {
        json_t *description = rk_describe_coverage(&run->cells[i].coverage);
        char *key = description ? json_dumps(description, JSON_COMPACT) : NULL;
        if (key && !json_object_get(groups, key))
            json_object_set_new(groups, key, json_array());
        if (key)
            json_array_append_new(json_object_get(groups, key), json_integer(i));
        free(key);
        json_decref(description);
    }
    return groups;
}

typedef enum { NOTHING_CHECKED, WITH_GAPS, ALL_CHECKED, EXTENTS } extent;

static extent extent_of(const rk_coverage *coverage) {
    return rk_no_check_applied(coverage->checked) ? NOTHING_CHECKED
           : coverage->not_checked                ? WITH_GAPS
                                                  : ALL_CHECKED;
}

json_t *rk_fold_coverage(const rk_report *report) {
    const rk_run *run = &report->run;
    json_t *groups = group_cells(run);
    json_t *folded = json_array();
    for (extent turn = NOTHING_CHECKED; turn < EXTENTS; turn++)
        for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
            const json_t *members = json_object_iter_value(at);
            const rk_coverage *coverage =
                &run->cells[json_integer_value(json_array_get(members, 0))].coverage;
            if (extent_of(coverage) != turn)
                continue;
            json_t *group = rk_describe_coverage(coverage);
            json_object_set_new(group, "cells", json_integer((json_int_t)json_array_size(members)));
            if (json_object_set_new(group, "title", title_of(run, members)) == 0)
                json_array_append(folded, group);
            json_decref(group);
        }
    json_decref(groups);
    return folded;
}

static void write_first_reason(FILE *out, const char *not_checked, rk_substring check) {
    for (rk_gap gap; rk_next_gap(&not_checked, &gap);)
        if (rk_same_substring(gap.check, check)) {
            bool is_long = gap.reason.length > LONGEST_CHANGED_REASON;
            fprintf(out, "%.*s%s", is_long ? LONGEST_CHANGED_REASON : gap.reason.length,
                    gap.reason.start, is_long ? "..." : "");
            return;
        }
    fputs("no reason was stored", out);
}

void rk_write_changed_checks(FILE *out, const rk_entry *entry) {
    const rk_coverage *now = &entry->now->coverage;
    const char *list = entry->before->coverage.ever_checked;
    const char *separator = "";
    for (rk_substring check; rk_next_changed_check(entry, &list, &check); separator = "; ") {
        bool wavers =
            !rk_lists_check(now->checked, check) && rk_lists_check(now->ever_checked, check);
        fprintf(out, "%s%.*s%s: ", separator, check.length, check.start,
                wavers ? ", in some samples" : "");
        write_first_reason(out, now->not_checked, check);
    }
}
