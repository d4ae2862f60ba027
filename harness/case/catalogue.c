#include "harness/case/catalogue.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "harness/base/spelling.h"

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

bool rk_has_faulty_variant(const rk_case *subject) {
    return !subject->command || subject->command->faulty;
}

const char *rk_symptom_name(rk_symptom symptom) {
    static const char *const names[] = {
        [RK_SYMPTOM_HANG] = "hang", [RK_SYMPTOM_ERROR] = "error", [RK_SYMPTOM_SILENT] = "silent"};
    return names[symptom];
}

static rk_symptom usual_symptom(rk_finding_kind kind) {
    switch (kind) {
    case RK_COLLECTIVE_MISMATCH:
    case RK_DEADLOCK:
    case RK_TIMEOUT:
        return RK_SYMPTOM_HANG;
    case RK_CRASH:
    case RK_ERROR:
        return RK_SYMPTOM_ERROR;
    case RK_RACE:
    case RK_REPLICA_DIVERGENCE:
    case RK_REFERENCE_DIVERGENCE:
    case RK_LEAK:
        return RK_SYMPTOM_SILENT;
    case RK_NO_FINDING:
        break;
    }
    return 0;
}

rk_symptom rk_symptom_of(const rk_case *subject) {
    return subject->symptom ? subject->symptom : usual_symptom(subject->finding);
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
    return subject->command && subject->command->file ? subject->command->file : subject->name;
}

const rk_case *rk_catalogue_find(const rk_catalogue *catalogue, const char *name) {
    RK_EACH(file, catalogue->files)
        if (strcmp((*file)->subject.name, name) == 0)
            return &(*file)->subject;
    return rk_find_case(name);
}

static rk_status add_file(rk_catalogue *catalogue, const char *folder, const char *name,
                          rk_provenance provenance, rk_error *error) {
    rk_command_file *file = NULL;
    rk_status status = rk_command_file_open(&file, folder, name, provenance, error);
    const rk_case *namesake =
        status == RK_OK ? rk_catalogue_find(catalogue, file->subject.name) : NULL;
    if (namesake)
        status = rk_error_set(error, RK_INVALID, "%s: %s has a case named %s too",
                              file->command.file, rk_case_file(namesake), namesake->name);
    if (status == RK_OK && !RK_PUSH(&catalogue->files, file))
        status = rk_error_no_memory(error);
    if (status != RK_OK)
        rk_command_file_close(file);
    return status;
}

static int is_case_file(const struct dirent *entry) {
    return fnmatch("*.yaml", entry->d_name, FNM_PERIOD | FNM_CASEFOLD) == 0 ||
           fnmatch("*.yml", entry->d_name, FNM_PERIOD | FNM_CASEFOLD) == 0;
}

rk_status rk_catalogue_add_folder(rk_catalogue *catalogue, const char *folder,
                                  rk_provenance provenance, rk_error *error) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_case_file, alphasort);
    if (count < 0)
        return rk_error_set(error, RK_INVALID, "cannot read the folder of cases %s: %s", folder,
                            strerror(errno));
    rk_status status =
        count ? RK_OK
              : rk_error_set(error, RK_INVALID,
                             "the folder %s has no case: each is a file NAME.yaml", folder);
    for (int i = 0; i < count; i++) {
        if (status == RK_OK)
            status = add_file(catalogue, folder, entries[i]->d_name, provenance, error);
        free(entries[i]);
    }
    free(entries);
    return status;
}

void rk_catalogue_close(rk_catalogue *catalogue) {
    RK_EACH(file, catalogue->files)
        rk_command_file_close(*file);
    free(catalogue->files.items);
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

rk_status rk_validate_case(const rk_case *subject, rk_error *error) {
    const char *missing = first_missing_field(subject);
    if (missing)
        return rk_error_set(error, RK_INVALID, "the case has no .%s", missing);
    // A library may notice a mismatch and raise an error, or may not and hang.
    rk_symptom symptom = rk_symptom_of(subject);
    if (symptom == usual_symptom(subject->finding) ||
        (symptom == RK_SYMPTOM_ERROR && subject->finding == RK_COLLECTIVE_MISMATCH))
        return RK_OK;
    return rk_error_set(error, RK_INVALID,
                        "the case's .symptom is %s, which cannot give the finding %s",
                        rk_symptom_name(symptom), rk_finding_kind_name(subject->finding));
}

static rk_status validate(const rk_linked_case *linked, rk_error *error) {
    if (rk_validate_case(&linked->subject, error) != RK_OK)
        return rk_error_prefix(error, "%s", linked->file);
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

static rk_status require_a_match(rk_case_list cases, const char *pattern, rk_error *error) {
    rk_nearest nearest = {.typed = pattern};
    RK_EACH(subject, cases) {
        if (rk_case_matches(*subject, pattern))
            return RK_OK;
        rk_nearest_offer(&nearest, (*subject)->name);
        rk_nearest_offer(&nearest, (*subject)->family);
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

// All of them, or those that need no pattern.
static rk_status gather(const rk_catalogue *catalogue, bool all, rk_case_list *cases,
                        rk_error *error) {
    RK_EACH(file, catalogue->files)
        if ((all || (*file)->provenance == RK_USERS_OWN) && !RK_PUSH(cases, &(*file)->subject))
            return rk_error_no_memory(error);
    if (!all && cases->count > 0)
        return RK_OK;
    FOR_EACH_CASE(entry) {
        if (validate(*entry, error) != RK_OK)
            return error->status;
        if (!RK_PUSH(cases, &(*entry)->subject))
            return rk_error_no_memory(error);
    }
    return RK_OK;
}

rk_status rk_select_cases(const rk_catalogue *catalogue, const char *const *patterns, int count,
                          rk_case_list *cases, rk_error *error) {
    *cases = (rk_case_list){0};
    if (gather(catalogue, count > 0, cases, error) != RK_OK)
        return error->status;
    for (int i = 0; i < count; i++)
        if (require_a_match(*cases, patterns[i], error) != RK_OK)
            return error->status;
    int kept = 0;
    RK_EACH(subject, *cases) {
        bool wanted = count == 0;
        for (int i = 0; i < count; i++)
            wanted = wanted || rk_case_matches(*subject, patterns[i]);
        if (wanted)
            cases->items[kept++] = *subject;
    }
    cases->count = kept;
    if (cases->count > 1)
        qsort(cases->items, cases->count, sizeof(const rk_case *), by_family_and_name);
    return RK_OK;
}
