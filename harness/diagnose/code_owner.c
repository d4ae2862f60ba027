#include "harness/diagnose/code_owner.h"

#include <string.h>

#include "runtime/base/array.h"

// Dumps that are passed on often have their paths cut to base names.
static bool is_bare_torch_file(const char *file, const char *function) {
    static const char *const files[] = {"distributed_c10d.py", "c10d_logger.py", "module.py",
                                        "_tensor.py",          "_functions.py",  "function.py",
                                        "_contextlib.py",      "_ops.py"};
    static const char *const common_files[] = {"distributed.py", "utils.py", "graph.py",
                                               "__init__.py", "batchnorm.py"};
    for (int i = 0; i < RK_LENGTH(files); i++)
        if (strcmp(file, files[i]) == 0)
            return true;
    bool is_inner =
        function[0] == '_' || strcmp(function, "forward") == 0 || strcmp(function, "backward") == 0;
    for (int i = 0; is_inner && i < RK_LENGTH(common_files); i++)
        if (strcmp(file, common_files[i]) == 0)
            return true;
    return false;
}

// With C++ stacks switched on, the frames of PyTorch and of the interpreter come before Python's.
static bool is_native(const char *file) {
    static const char *const endings[] = {".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".so", "??"};
    size_t size = strlen(file);
    for (int i = 0; i < RK_LENGTH(endings); i++) {
        size_t length = strlen(endings[i]);
        if (size >= length && strcmp(file + size - length, endings[i]) == 0)
            return true;
    }
    return false;
}

rk_code_owner rk_owner_of(const char *file, const char *function) {
    if (is_native(file))
        return RK_FRAMEWORK_CODE;
    if (strstr(file, "-packages/"))
        return strstr(file, "-packages/torch/") ? RK_FRAMEWORK_CODE : RK_LIBRARY_CODE;
    // A build from source, and Python's own files.
    static const char *const marks[] = {
        "/torch/distributed/", "/torch/nn/", "/torch/autograd/", "/torch/utils/", "/torch/_",
        "/lib/python3",        "<frozen "};
    for (int i = 0; i < RK_LENGTH(marks); i++)
        if (strstr(file, marks[i]))
            return RK_FRAMEWORK_CODE;
    return is_bare_torch_file(file, function) ? RK_FRAMEWORK_CODE : RK_USER_CODE;
}

const char *rk_wrapper_of(const char *file) {
    if (strstr(file, "/parallel/distributed.py") || strcmp(file, "distributed.py") == 0)
        return "DDP";
    return strstr(file, "/fsdp/") ? "FSDP" : NULL;
}
