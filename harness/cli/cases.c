#include "harness/cli/cases.h"

#include <unistd.h>

#include "harness/launch/plugins.h"

// A program that was copied without the folder lacks the family.
static rk_status add_shipped(rk_catalogue *catalogue, rk_error *error) {
    rk_path program;
    rk_path folder;
    rk_error ignored;
    if (rk_find_own_path(&program, &folder, &ignored) != RK_OK)
        return RK_OK;
    rk_text_append(folder.text, sizeof folder.text, "/command-cases/pytorch");
    if (access(folder.text, F_OK) != 0)
        return RK_OK;
    return rk_catalogue_add_folder(catalogue, folder.text, RK_SHIPPED, error);
}

rk_status rk_open_catalogue(rk_catalogue *catalogue, const rk_options *options, rk_error *error) {
    *catalogue = (rk_catalogue){0};
    rk_status status = add_shipped(catalogue, error);
    RK_EACH(folder, options->case_folders)
        if (status == RK_OK)
            status = rk_catalogue_add_folder(catalogue, *folder, RK_USERS_OWN, error);
    return status;
}
