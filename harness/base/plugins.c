#include "harness/base/plugins.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "harness/base/pip_libraries.h"
#include "runtime/base/text.h"

static const struct {
    const char *file, *table, *user;
    const char *if_absent, *if_broken;
    int visibility;
} plugins[] = {
    [RK_MPI_PLUGIN] = {"rankle-mpi.so", "rk_mpi_entry", "the mpi backend",
                       "mpicc is found: install Open MPI with its headers (" RK_MPI_INSTALL_HINT
                       ")",
                       "install Open MPI on that host", RTLD_GLOBAL}, // for Open MPI's own plugins
    [RK_CUDA_PLUGIN] =
        {"rankle-cuda.so", "rk_cuda_entry", "the cuda device",
         "nvcc is found: put that of CUDA 12 or 13 on PATH",
         "put the CUDA libraries on LD_LIBRARY_PATH, or a python3 that has them on PATH",
         RTLD_LOCAL},
    [RK_NCCL_PLUGIN] = {"rankle-nccl.so", "rk_nccl_entry", "the nccl backend",
                        "nvcc and nccl.h are found: install NCCL with its header, or set NCCL_HOME",
                        "put NCCL on LD_LIBRARY_PATH, or a python3 that has it on PATH",
                        RTLD_LOCAL},
};

rk_status rk_find_own_path(rk_path *program, rk_path *folder, rk_error *error) {
    *program = (rk_path){0};
    if (readlink("/proc/self/exe", program->text, sizeof program->text - 1) <= 0)
        return rk_error_set(error, RK_SYSTEM, "cannot find this program's own path: %s",
                            strerror(errno));
    *folder = *program;
    *strrchr(folder->text, '/') = '\0';
    return RK_OK;
}

static rk_path path_of(const char *folder, rk_plugin plugin) {
    return rk_path_of("%s/%s", folder, plugins[plugin].file);
}

rk_status rk_find_plugin(const char *folder, rk_plugin plugin, rk_error *error) {
    rk_path path = path_of(folder, plugin);
    if (access(path.text, R_OK) == 0)
        return RK_OK;
    return rk_error_set(error, RK_SYSTEM,
                        "%s needs %s, which is built only where %s, and build Rankle again",
                        plugins[plugin].user, path.text, plugins[plugin].if_absent);
}

// The loader's complaint starts with the name of a library that it lacks. Once that is loaded by
// its path, it serves whatever asks for the name.
static bool load_from_pip(const char *complaint) {
    rk_label name = rk_label_of("%.*s", (int)strcspn(complaint, ":"), complaint);
    if (strchr(name.text, '/') || dlopen(name.text, RTLD_NOW | RTLD_NOLOAD))
        return false;
    rk_path path = rk_find_pip_library(name.text);
    return path.text[0] && dlopen(path.text, RTLD_NOW) && dlopen(name.text, RTLD_NOW | RTLD_NOLOAD);
}

const void *rk_load_plugin(const char *folder, rk_plugin plugin, rk_error *error) {
    char complaint[RK_MESSAGE_SIZE];
    do {
        void *library = dlopen(path_of(folder, plugin).text, RTLD_NOW | plugins[plugin].visibility);
        const void *table = library ? dlsym(library, plugins[plugin].table) : NULL;
        if (table)
            return table;
        rk_text_copy(complaint, sizeof complaint, dlerror());
    } while (plugin != RK_MPI_PLUGIN && load_from_pip(complaint));
    rk_error_set(error, RK_SYSTEM, "%s; %s, or build Rankle again", complaint,
                 plugins[plugin].if_broken);
    return NULL;
}
