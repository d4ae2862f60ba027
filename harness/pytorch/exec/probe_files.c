#include "harness/pytorch/exec/probe_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The assembler reads in the files that the build names. Each is a path and a text, which both end
// in a NUL, and an empty path follows the last.
__asm__(".pushsection .rodata\n"
        "probe_files:\n"
        ".irp path, " RK_PROBE_FILES "\n"
        ".asciz \"\\path\"\n"
        ".incbin \"harness/pytorch/probe/\\path\"\n"
        ".byte 0\n"
        ".endr\n"
        ".byte 0\n"
        ".popsection");
extern const char probe_files[] __attribute__((visibility("hidden")));

static rk_status write_file(rk_path path, const char *text, rk_error *error) {
    int folder_length = (int)(strrchr(path.text, '/') - path.text);
    if (rk_make_folders(rk_path_of("%.*s", folder_length, path.text).text, error) != RK_OK)
        return error->status;
    FILE *stream = fopen(path.text, "we");
    bool is_written = stream && fputs(text, stream) >= 0;
    if (!stream || fclose(stream) != 0 || !is_written)
        return rk_error_set(error, RK_SYSTEM, "cannot write %s: %s", path.text, strerror(errno));
    return RK_OK;
}

rk_status rk_unpack_probe(const char *folder, rk_error *error) {
    for (const char *name = probe_files; name[0];) {
        const char *text = name + strlen(name) + 1;
        if (write_file(rk_path_of("%s/%s", folder, name), text, error) != RK_OK)
            return error->status;
        name = text + strlen(text) + 1;
    }
    return RK_OK;
}

void rk_put_probe_on_path(rk_variables *variables, const char *folder) {
    const char *path = getenv("PYTHONPATH");
    rk_set_variable(variables, "PYTHONPATH=%s%s%s", folder, path && path[0] ? ":" : "",
                    path ? path : "");
    rk_set_variable(variables, "PYTHONUNBUFFERED=1");
}

void rk_set_own_variables(rk_variables *variables, const char *const *settings,
                          const char *folder) {
    static const char path[] = "PYTHONPATH=";
    for (const char *const *setting = settings; setting && *setting; setting++)
        if (strncmp(*setting, path, strlen(path)) == 0 && (*setting)[strlen(path)])
            rk_set_variable(variables, "%s%s:%s", path, folder, *setting + strlen(path));
        else if (strcmp(*setting, path) == 0)
            rk_set_variable(variables, "%s%s", path, folder);
        else
            rk_set_variable(variables, "%s", *setting);
}

void rk_limit_threads(rk_variables *variables) {
    if (!getenv("OMP_NUM_THREADS"))
        rk_set_variable(variables, "OMP_NUM_THREADS=1");
}
