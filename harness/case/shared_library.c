#include "harness/case/shared_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/path.h"

// The bounds are hidden, or a library without cases would get those of the program.
const char rk_case_library_entry[] =
    "extern const char __start_rk_cases[] __attribute__((weak, visibility(\"hidden\")));\n"
    "extern const char __stop_rk_cases[] __attribute__((weak, visibility(\"hidden\")));\n"
    "__attribute__((visibility(\"default\")))\n"
    "const void *const rk_library_section[] = {__start_rk_cases, __stop_rk_cases};\n";

// The file stays open, because the loader would take another library at the same path for this one.
// The path has the process's number in place of "self", so that a debugger can read it too.
static void *load(const rk_case_library *library, rk_error *error) {
    rk_path files;
    int file = memfd_create(library->name.text, MFD_CLOEXEC);
    void *handle = NULL;
    if (file < 0 || write(file, library->bytes, library->size) != (ssize_t)library->size ||
        !realpath("/proc/self/fd", files.text)) {
        rk_error_set(error, RK_SYSTEM, "cannot hold a compiled case in memory: %s",
                     strerror(errno));
    } else {
        rk_path path = rk_path_of("%s/%d", files.text, file);
        handle = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
        if (!handle) {
            const char *reason = dlerror();
            const char *symbol = strstr(reason, "undefined symbol: ");
            rk_error_set(error, symbol ? RK_INVALID : RK_SYSTEM, "%s", symbol ? symbol : reason);
        }
    }
    if (!handle && file >= 0)
        close(file);
    return handle;
}

rk_status rk_load_case_library(const rk_case_library *library, rk_case_section *section,
                               rk_error *error) {
    *section = (rk_case_section){0};
    void *handle = dlopen(library->name.text, RTLD_NOW | RTLD_NOLOAD);
    if (!handle && !(handle = load(library, error)))
        return error->status;
    const rk_case_section *exported = dlsym(handle, "rk_library_section");
    if (!exported)
        return rk_error_set(error, RK_SYSTEM, "%s", dlerror());
    *section = *exported;
    return RK_OK;
}

const rk_case *rk_case_in_library(const rk_case_library *library, const char *name,
                                  rk_error *error) {
    rk_case_section section;
    if (rk_load_case_library(library, &section, error) != RK_OK)
        return NULL;
    for (const rk_linked_case *const *entry = section.start; entry != section.stop; entry++)
        if (strcmp((*entry)->subject.name, name) == 0)
            return &(*entry)->subject;
    rk_error_set(error, RK_SYSTEM, "%s has no case %s", library->name.text, name);
    return NULL;
}
