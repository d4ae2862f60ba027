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
    return subject->command ? subject->command->faulty != NULL : subject->mistake != NULL;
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
    default:
        break;
    }
    return 0;
}

rk_symptom rk_symptom_of(const rk_case *subject) {
    if (subject->finding == RK_NO_FINDING && rk_case_warning(subject) != RK_NO_FINDING)
        return RK_SYMPTOM_SILENT;
    return subject->symptom ? subject->symptom : usual_symptom(subject->finding);
}

const rk_case *rk_find_case(const char *name) {
    FOR_EACH_CASE(entry)
        if (strcmp((*entry)->subject.name, name) == 0)
            return &(*entry)->subject;
    return NULL;
}

const char *rk_case_file(const rk_case *subject) {
    if (subject->compiled)
        return subject->compiled->path;
    FOR_EACH_CASE(entry)
        if (&(*entry)->subject == subject)
            return (*entry)->file;
    return subject->command && subject->command->file ? subject->command->file : subject->name;
}

const char *rk_case_replay(const rk_case *subject) {
    if (subject->compiled)
        return subject->compiled->replay;
    return subject->command ? subject->command->replay : NULL;
}

const rk_case *rk_catalogue_find(const rk_catalogue *catalogue, const char *name) {
    RK_EACH(file, catalogue->files)
        if (strcmp((*file)->subject.name, name) == 0)
            return &(*file)->subject;
    RK_EACH(subject, catalogue->compiled)
        if (strcmp((*subject)->name, name) == 0)
            return *subject;
    return rk_find_case(name);
}

static rk_status refuse_model(rk_command_file *file, rk_error *error) {
    rk_nearest nearest = {.typed = file->command.model};
    FOR_EACH_CASE(entry)
        rk_nearest_offer(&nearest, (*entry)->subject.name);
    rk_yaml_fail(
        &file->yaml, file->model.node,
        "'model' must name a case on Rankle's runtime, and '%.60s' is none%s", nearest.typed,
        rk_nearest_slip(&nearest) ? rk_label_of("; did you mean '%s'?", nearest.best).text : "");
    *error = file->yaml.error;
    return error->status;
}

rk_status rk_require_model(const rk_catalogue *catalogue, const rk_case *subject, rk_error *error) {
    RK_EACH(file, catalogue->files) {
        if (&(*file)->subject != subject || !subject->command->model)
            continue;
        const rk_case *model = rk_catalogue_find(catalogue, subject->command->model);
        if (!model || model->command)
            return refuse_model(*file, error);
    }
    return RK_OK;
}

bool rk_is_model_of(const rk_case *model, const rk_case *subject) {
    return subject->command && subject->command->model &&
           strcmp(subject->command->model, model->name) == 0;
}

static rk_status require_free_name(const rk_catalogue *catalogue, const rk_case *subject,
                                   rk_error *error) {
    const rk_case *namesake = rk_catalogue_find(catalogue, subject->name);
    if (!namesake)
        return RK_OK;
    return rk_error_set(error, RK_INVALID, "%s: %s has a case named %s too", rk_case_file(subject),
                        rk_case_file(namesake), namesake->name);
}

// A command and its model have the same victims.
static void borrow_from_model(rk_case *subject) {
    const rk_case *model = subject->command->model ? rk_find_case(subject->command->model) : NULL;
    if (model && !subject->seen_as)
        subject->seen_as = model->seen_as;
}

static rk_status add_command_file(rk_catalogue *catalogue, const char *folder, const char *name,
                                  rk_provenance provenance, rk_error *error) {
    rk_command_file *file = NULL;
    rk_status status = rk_command_file_open(&file, folder, name, provenance, error);
    if (status == RK_OK)
        status = require_free_name(catalogue, &file->subject, error);
    if (status == RK_OK && !RK_PUSH(&catalogue->files, file))
        status = rk_error_no_memory(error);
    if (status == RK_OK)
        borrow_from_model(&file->subject);
    else
        rk_command_file_close(file);
    return status;
}

// A name must fit an rk_label, and must read as neither an option nor a glob.
static rk_status validate_name(const char *name, rk_error *error) {
    if (name[0] && name[0] != '-' && strlen(name) < sizeof(rk_label) &&
        fnmatch("*[!A-Za-z0-9._-]*", name, 0) != 0)
        return RK_OK;
    return rk_error_set(error, RK_INVALID,
                        "the case's .name must be of 1 to %zu letters, digits, '.', '_' and '-', "
                        "and not start with '-'",
                        sizeof(rk_label) - 1);
}

static rk_status add_c_file(rk_catalogue *catalogue, const char *folder, const char *name,
                            rk_error *error) {
    rk_compiled_file *file = NULL;
    rk_status status = rk_compiled_file_open(&file, folder, name, error);
    if (status == RK_OK && !RK_PUSH(&catalogue->compiled_files, file))
        status = rk_error_no_memory(error);
    if (status != RK_OK) {
        rk_compiled_file_close(file);
        return status;
    }
    RK_EACH(subject, file->cases) {
        if (rk_validate_case(subject, error) != RK_OK ||
            validate_name(subject->name, error) != RK_OK)
            return rk_error_prefix(error, "%s", file->path);
        if (require_free_name(catalogue, subject, error) != RK_OK)
            return error->status;
        if (!RK_PUSH(&catalogue->compiled, subject))
            return rk_error_no_memory(error);
    }
    return RK_OK;
}

static bool is_yaml_file(const char *name) {
    return fnmatch("*.yaml", name, FNM_PERIOD | FNM_CASEFOLD) == 0 ||
           fnmatch("*.yml", name, FNM_PERIOD | FNM_CASEFOLD) == 0;
}

static int may_be_case_file(const struct dirent *entry) {
    return is_yaml_file(entry->d_name) || fnmatch("*.c", entry->d_name, FNM_PERIOD) == 0;
}

rk_status rk_catalogue_add_folder(rk_catalogue *catalogue, const char *folder,
                                  rk_provenance provenance, rk_error *error) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, may_be_case_file, alphasort);
    if (count < 0)
        return rk_error_set(error, RK_INVALID, "cannot read the folder of cases %s: %s", folder,
                            strerror(errno));
    int known = catalogue->files.count + catalogue->compiled.count;
    rk_status status = RK_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == RK_OK)
            status = is_yaml_file(name)
                         ? add_command_file(catalogue, folder, name, provenance, error)
                         : add_c_file(catalogue, folder, name, error);
        free(entries[i]);
    }
    free(entries);
    if (status != RK_OK || catalogue->files.count + catalogue->compiled.count > known)
        return status;
    return rk_error_set(error, RK_INVALID,
                        "the folder %s has no case: each is a file NAME.yaml, or a file NAME.c "
                        "with an RK_CASE, and subfolders are not read",
                        folder);
}

void rk_catalogue_close(rk_catalogue *catalogue) {
    RK_EACH(file, catalogue->files)
        rk_command_file_close(*file);
    RK_EACH(file, catalogue->compiled_files)
        rk_compiled_file_close(*file);
    free(catalogue->files.items);
    free(catalogue->compiled_files.items);
    free(catalogue->compiled.items);
}

// A case of Rankle's family `conformance` tells of no bug, and needs no field that describes one.
static const char *first_missing_field(const rk_case *subject) {
    bool has_no_bug =
        !subject->compiled && subject->family && strcmp(subject->family, "conformance") == 0;
    const struct {
        const char *name;
        bool present;
    } fields[] = {
        {"name", subject->name},
        {"family", subject->family},
        {"summary", subject->summary},
        {"source", subject->source},
        {"origin", subject->origin || has_no_bug},
        {"mechanism", subject->mechanism || has_no_bug},
        {"fix", subject->fix || has_no_bug},
        {"finding", subject->finding || has_no_bug},
        {"predict", subject->predict},
        {"topologies", subject->topologies[0]},
        {"batch", subject->batch > 0},
        {"setup", subject->setup},
        {"mistake", subject->mistake || has_no_bug},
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
    if (subject->topologies[RK_MAX_CASE_TOPOLOGIES])
        return rk_error_set(error, RK_INVALID, "the case lists more than %d .topologies",
                            RK_MAX_CASE_TOPOLOGIES);
    // A library may notice a mismatch and raise an error, or may not and hang. An error on one
    // rank may leave the others hanging.
    rk_symptom symptom = rk_symptom_of(subject);
    if (symptom == usual_symptom(subject->finding) ||
        (symptom == RK_SYMPTOM_ERROR && subject->finding == RK_COLLECTIVE_MISMATCH) ||
        (symptom == RK_SYMPTOM_HANG && subject->finding == RK_ERROR))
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
    RK_EACH(subject, catalogue->compiled)
        if (!RK_PUSH(cases, *subject))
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
