#include "harness/launch/environment.h"

#include <jansson.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <yaml.h>

#include "harness/launch/pool.h"
#include "runtime/device/cpu/cpu.h"

#ifndef RK_COMMIT
#define RK_COMMIT "unknown"
#endif

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif

static rk_label processor_model(void) {
    rk_label model = {"unknown"};
    FILE *stream = fopen("/proc/cpuinfo", "r");
    if (!stream)
        return model;
    char line[256];
    while (fgets(line, sizeof line, stream) &&
           sscanf(line, "model name : %127[^\n]", model.text) != 1)
        continue;
    fclose(stream);
    return model;
}

const char *rk_build_commit(void) {
    return RK_COMMIT;
}

void rk_describe_environment(rk_environment *environment, const char *mpi) {
    struct utsname names = {0};
    uname(&names);
    *environment = (rk_environment){
        .commit = RK_COMMIT,
        .host = rk_label_of("%s", names.nodename),
        .system = rk_label_of("%s %s %s", names.sysname, names.release, names.machine),
        .processor = processor_model(),
        .cores = rk_label_of("%d", rk_available_cores()),
        .facts =
            {
                {"system", environment->system.text},
                {"processor", environment->processor.text},
                {"cores", environment->cores.text},
                {"compiler", COMPILER},
                {"blas", rk_cpu_blas_version()},
                {"sqlite", sqlite3_libversion()},
                {"jansson", jansson_version_str()},
                {"libyaml", yaml_get_version_string()},
                {"mpi", mpi},
            },
        .fact_count = RK_ENVIRONMENT_FACTS - !mpi,
    };
}
