#include "harness/case/catalogue.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "harness/text/spelling.h"

// The bounds of RK_CASE's section, from the linker. They are null in a program without cases.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern const rk_linked_case *const __start_rk_cases[] __attribute__((weak));
extern const rk_linked_case *const __stop_rk_cases[] __attribute__((weak));
// NOLINTEND(bugprone-reserved-identifier)

#define FOR_EACH_CASE(entry)                                                                       \
    for (const rk_linked_case *const *entry = __start_rk_cases; entry != __stop_rk_cases; entry++)

const char *rk_origin_name(rk_origin origin) {
    return origin == RK_GUARD ? "guard" : "reported";
}

const rk_case *rk_find_case(const char *name) {
    FOR_EACH_CASE(entry)
        if (strcmp((*entry)->subject.name, name) == 0)
            return &(*entry)->subject;
    return NULL;
}

const char *rk_case_file(const rk_case *subject) {
    FOR_EACH_CASE(entry)
        if (&(*entry)->subject == subject)
            return (*entry)->file;
    return subject->name;
}

static const char *first_missing_field(const rk_case *subject) {
    const struct {
        const char *name;
        bool present;
    } fields[] = {
        {"name", subject->name},       {"family", subject->family},
        {"summary", subject->summary}, {"source", subject->source},
        {"origin", subject->origin},   {"mechanism", subject->mechanism},
        {"fix", subject->fix},         {"finding", subject->finding},
        {"predict", subject->predict}, {"topologies", subject->topologies[0]},
        {"batch", subject->batch > 0}, {"setup", subject->setup},
        {"mistake", subject->mistake},
    };
    for (int i = 0; i < RK_LENGTH(fields); i++)
        if (!fields[i].present)
            return fields[i].name;
    return NULL;
}

static rk_status validate(const rk_linked_case *linked, rk_error *error) {
    const char *missing = first_missing_field(&linked->subject);
    if (missing)
        return rk_error_set(error, RK_INVALID, "%s: the case has no .%s", linked->file, missing);
    FOR_EACH_CASE(earlier) {
        if (*earlier == linked)
            break;
        if (strcmp((*earlier)->subject.name, linked->subject.name) == 0)
            return rk_error_set(error, RK_INVALID, "%s: %s has a case named %s too", linked->file,
                                (*earlier)->file, linked->subject.name);
    }
    return RK_OK;
}

bool rk_case_matches(const rk_case *subject, const char *pattern) {
    return fnmatch(pattern, subject->name, 0) == 0 || fnmatch(pattern, subject->family, 0) == 0;
}

static rk_status require_a_match(const char *pattern, rk_error *error) {
    rk_nearest nearest = {.typed = pattern};
    FOR_EACH_CASE(entry) {
        if (rk_case_matches(&(*entry)->subject, pattern))
            return RK_OK;
        rk_nearest_offer(&nearest, (*entry)->subject.name);
        rk_nearest_offer(&nearest, (*entry)->subject.family);
    }
    return rk_error_set(
        error, RK_INVALID,
        "no case or family matches '%s'; the nearest is '%s', and `rankle list` shows them all",
        pattern, nearest.best ? nearest.best : "");
}

static int by_family_and_name(const void *left, const void *right) {
    const rk_case *a = *(const rk_case *const *)left;
    const rk_case *b = *(const rk_case *const *)right;
    int order = strcmp(a->family, b->family);
    return order ? order : strcmp(a->name, b->name);
}

rk_status rk_select_cases(const char *const *patterns, int count, rk_case_list *cases,
                          rk_error *error) {
    *cases = (rk_case_list){0};
    FOR_EACH_CASE(entry)
        if (validate(*entry, error) != RK_OK)
            return error->status;
    for (int i = 0; i < count; i++)
        if (require_a_match(patterns[i], error) != RK_OK)
            return error->status;
    FOR_EACH_CASE(entry) {
        bool wanted = count == 0;
        for (int i = 0; i < count; i++)
            wanted = wanted || rk_case_matches(&(*entry)->subject, patterns[i]);
        if (wanted && !RK_PUSH(cases, &(*entry)->subject))
            return rk_error_no_memory(error);
    }
    if (cases->count > 1)
        qsort(cases->items, cases->count, sizeof(const rk_case *), by_family_and_name);
    return RK_OK;
}
