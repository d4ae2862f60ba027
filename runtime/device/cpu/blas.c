#include "runtime/device/cpu/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/base/text.h"
#include "runtime/device/cpu/cpu.h"

#define LIBRARY "libopenblas.so.0"
#define THREADS "OPENBLAS_NUM_THREADS"

// Written once, like the dynamic linker's own table for a library that is linked in.
static rk_blas blas;
static rk_label why_not;

// It starts a thread a core as it loads, unless told otherwise. Commands that we run later must
// still find the user's own setting.
static void *open_without_threads(void) {
    const char *setting = getenv(THREADS);
    if (setting && strcmp(setting, "1") == 0)
        return dlopen(LIBRARY, RTLD_LAZY);
    rk_label before = rk_label_of("%s", setting ? setting : "");
    setenv(THREADS, "1", 1);
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    if (setting)
        setenv(THREADS, before.text, 1);
    else
        unsetenv(THREADS);
    return library;
}

// Its first product maps a buffer of 128 MiB, and if that fails it tries again for ever.
static bool has_room_for_its_buffer(void) {
    const size_t bytes = (size_t)129 << 20;
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

#define FIND(library, function) ((__typeof__(function) *)dlsym(library, #function))

static void load(void) {
    void *library = open_without_threads();
    __typeof__(openblas_set_num_threads) *set_threads =
        library ? FIND(library, openblas_set_num_threads) : NULL;
    if (!set_threads) {
        why_not = rk_label_of("%s", dlerror());
        return;
    }
    // The cores go to whole cells, and the bits of a product must not depend on how many there are.
    set_threads(1);
    blas = (rk_blas){FIND(library, cblas_sgemm), FIND(library, cblas_dgemm),
                     FIND(library, openblas_get_config)};
    if (!blas.sgemm || !blas.dgemm || !blas.get_config)
        why_not = rk_label_of(LIBRARY " lacks the C interface");
    else if (!has_room_for_its_buffer())
        why_not = rk_label_of("the cap on memory leaves no room for its buffer of 128 MiB");
}

const rk_blas *rk_load_blas(rk_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!why_not.text[0])
        return &blas;
    rk_error_set(error, RK_SYSTEM, "this matrix product needs OpenBLAS, which cannot be used: %s",
                 why_not.text);
    return NULL;
}

const char *rk_cpu_blas_version(void) {
    rk_error ignored;
    return rk_load_blas(&ignored) ? blas.get_config()
                                  : "without OpenBLAS, which some matrix products need";
}
