#include "harness/cli/case_lookup.h"

#include <stdlib.h>

#include "harness/base/plugins.h"

// `path` is from the program's folder. False if nothing is there.
static bool find_shipped(const char *path, rk_path *found) {
    rk_path program;
    rk_path folder;
    rk_error ignored;
    return rk_find_own_path(&program, &folder, &ignored) == RK_OK &&
           realpath(rk_path_of("%s/%s", folder.text, path).text, found->text);
}

// A program that was copied without a folder lacks that family.
static rk_status add_shipped(rk_catalogue *catalogue, rk_error *error) {
    static const char *const families[] = {"command-cases/pytorch", "command-cases/upstream"};
    rk_path folder;
    for (int i = 0; i < RK_LENGTH(families); i++)
        if (find_shipped(families[i], &folder) &&
            rk_catalogue_add_folder(catalogue, folder.text, RK_SHIPPED, error) != RK_OK)
            return error->status;
    return RK_OK;
}

// Under --installed a failure means that the bug is there, and must mean nothing else.
static rk_status take_installed(rk_catalogue *catalogue, rk_option given, rk_error *error) {
    rk_option others = given & (RK_OPTION_INSTALL | RK_OPTION_VARIANT | RK_OPTION_FAILED |
                                RK_OPTION_FAIL_ON_SKIP | RK_OPTION_STRICT | RK_OPTION_MATRIX);
    if (others)
        return rk_error_set(
            error, RK_INVALID,
            "--installed tries each bug on your own packages, and cannot go with %s",
            rk_option_name(others));
    RK_EACH(file, catalogue->files)
        if (rk_command_file_take_installed(*file, error) != RK_OK)
            return error->status;
    return RK_OK;
}

rk_status rk_open_catalogue(rk_catalogue *catalogue, const rk_options *options, rk_error *error) {
    *catalogue = (rk_catalogue){0};
    rk_status status = add_shipped(catalogue, error);
    RK_EACH(folder, options->case_folders)
        if (status == RK_OK)
            status = rk_catalogue_add_folder(catalogue, *folder, RK_USERS_OWN, error);
    // A program that is linked with other cases lacks the models of the shipped ones.
    RK_EACH(file, catalogue->files)
        if (status == RK_OK && (*file)->provenance == RK_USERS_OWN)
            status = rk_require_model(catalogue, &(*file)->subject, error);
    RK_EACH(file, catalogue->files)
        if (status == RK_OK && (options->given & RK_OPTION_STRICT))
            status = rk_command_file_make_strict(*file, error);
    if (status == RK_OK && (options->given & RK_OPTION_INSTALLED))
        status = take_installed(catalogue, options->given, error);
    return status;
}

rk_path rk_locate_case(const rk_case *subject) {
    const char *file = rk_case_file(subject);
    rk_path installed;
    if (!subject->command && !subject->compiled &&
        find_shipped(rk_path_of("sources/%s", file).text, &installed))
        return installed;
    return rk_path_of("%s", file);
}

const rk_case *rk_chosen_case(const rk_options *options, const rk_catalogue *catalogue,
                              rk_error *error) {
    const char *command = options->arguments[1];
    rk_words operands = options->operands;
    if (operands.count != 1) {
        rk_error_set(error, RK_INVALID,
                     "%s takes one case: rankle %s CASE; `rankle list` shows them", command,
                     command);
        return NULL;
    }
    const rk_case *chosen = NULL;
    rk_case_list cases;
    if (rk_select_cases(catalogue, operands.items, 1, &cases, error) == RK_OK) {
        chosen =
            cases.count == 1 ? cases.items[0] : rk_catalogue_find(catalogue, operands.items[0]);
        if (!chosen && cases.count > 1)
            rk_error_set(error, RK_INVALID, "'%s' matches %d cases, such as %s, and %s takes one",
                         operands.items[0], cases.count, cases.items[0]->name, command);
    }
    free(cases.items);
    return chosen && rk_require_model(catalogue, chosen, error) == RK_OK ? chosen : NULL;
}

const char *rk_chosen_topology(const rk_options *options, const rk_case *subject) {
    return options->topologies.count > 0 ? options->topologies.items[0]
                                         : rk_showing_topology(subject);
}
