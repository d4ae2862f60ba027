#include "harness/case/c_case_file.h"

#include <stdlib.h>
#include <string.h>

#include "harness/case/compiler.h"
#include "reports/escape.h"

static rk_status explain_load_failure(const rk_compiled_file *file, const rk_case_sources *sources,
                                      rk_error *error) {
    rk_label symbol;
    if (sscanf(error->message, "undefined symbol: %127[^, ]", symbol.text) != 1)
        return rk_error_prefix(error, "%s: cannot load the compiled case", file->path);
    return rk_error_set(error, RK_INVALID,
                        "%s: undefined symbol %s, which %s needs; shared code goes in NAME.c, "
                        "beside a NAME.h that the case includes",
                        rk_locate_identifier(sources, symbol.text).text, symbol.text, file->path);
}

static rk_status load(rk_compiled_file *file, const rk_case_sources *sources, rk_error *error) {
    rk_case_section section;
    if (rk_compile_case(sources, &file->library, error) != RK_OK)
        return rk_error_prefix(error, "%s", file->path);
    if (rk_load_case_library(&file->library, &section, error) != RK_OK)
        return explain_load_failure(file, sources, error);
    if (section.start == section.stop)
        return rk_error_set(error, RK_INVALID,
                            "%s: the file has no case: define one with RK_CASE, or if this is "
                            "shared code, declare it in a header of the same name",
                            file->path);
    for (const rk_linked_case *const *entry = section.start; entry != section.stop; entry++) {
        rk_case subject = (*entry)->subject;
        subject.compiled = file;
        if (!RK_PUSH(&file->cases, subject))
            return rk_error_no_memory(error);
    }
    return RK_OK;
}

rk_status rk_compiled_file_open(rk_compiled_file **opened, const char *folder, const char *name,
                                rk_error *error) {
    rk_compiled_file *file = *opened = calloc(1, sizeof *file);
    if (!file)
        return rk_error_no_memory(error);
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    file->path = strdup(rk_path_of("%s%s%s", folder, slash, name).text);
    file->replay = rk_shell_line((const char *const[]){"--cases", folder, NULL});
    if (!file->path || !file->replay)
        return rk_error_no_memory(error);
    rk_case_sources sources;
    rk_status status = rk_find_case_sources(&sources, folder, name, error);
    if (status == RK_OK && sources.is_case)
        status = load(file, &sources, error);
    free(sources.files.items);
    return status;
}

void rk_compiled_file_close(rk_compiled_file *file) {
    if (!file)
        return;
    free(file->cases.items);
    free(file->library.bytes);
    free(file->path);
    free(file->replay);
    free(file);
}
