#include "harness/base/plugins.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *file, *table, *user;
    const char *if_absent, *if_broken;
    int visibility;
} plugins[] = {
    [RK_MPI_PLUGIN] = {"rankle-mpi.so", "rk_mpi_entry", "the mpi backend",
                       "mpicc is found: install Open MPI with its headers (" RK_MPI_INSTALL_HINT
                       ")",
                       "install Open MPI on that host", RTLD_GLOBAL}, // for Open MPI's own plugins
    [RK_CUDA_PLUGIN] = {"rankle-cuda.so", "rk_cuda_entry", "the cuda device",
                        "nvcc is found: put that of CUDA 12 or 13 on PATH",
                        "put the CUDA libraries on LD_LIBRARY_PATH", RTLD_LOCAL},
    [RK_NCCL_PLUGIN] = {"rankle-nccl.so", "rk_nccl_entry", "the nccl backend",
                        "nvcc and nccl.h are found: install NCCL with its header, or set NCCL_HOME",
                        "put NCCL and the CUDA libraries on LD_LIBRARY_PATH", RTLD_LOCAL},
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

const void *rk_load_plugin(const char *folder, rk_plugin plugin, rk_error *error) {
    void *library = dlopen(path_of(folder, plugin).text, RTLD_NOW | plugins[plugin].visibility);
    const void *table = library ? dlsym(library, plugins[plugin].table) : NULL;
    if (!table)
        rk_error_set(error, RK_SYSTEM, "%s; %s, or build Rankle again", dlerror(),
                     plugins[plugin].if_broken);
    return table;
}
