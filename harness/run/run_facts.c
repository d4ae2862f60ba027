#include "harness/run/run_facts.h"

#include <jansson.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <yaml.h>

#include "harness/base/version.h"
#include "harness/launch/worker_pool.h"
#include "runtime/device/cpu/cpu.h"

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
           sscanf(line, "model name : %127[^\n]", model.text) != 1 &&
           sscanf(line, "CPU part : %127[^\n]", model.text) != 1) // on Arm
        continue;
    fclose(stream);
    return model;
}

// An empty value is of something that the run does not use. Of two with one name, the first stays.
static void add_fact(rk_environment *environment, const char *name, const char *value) {
    for (int i = 0; i < environment->fact_count; i++)
        if (strcmp(environment->facts[i].name, name) == 0)
            return;
    if (!value[0])
        return;
    int index = environment->fact_count++;
    environment->values[index] = rk_label_of("%s", value);
    environment->facts[index] = (rk_fact){.name = name, .value = environment->values[index].text};
}

static void add_platform(rk_environment *environment, const rk_platform *platform) {
    add_fact(environment, "mpi", platform->cluster.mpirun.version.text);

    const rk_gpu_inventory *inventory = &platform->inventory;
    add_fact(environment, "gpu", inventory->first.models.text);
    add_fact(environment, "gpu_count",
             inventory->gpus ? rk_label_of("%d", inventory->gpus).text : "");
    add_fact(environment, "driver", inventory->first.driver.text);
    add_fact(environment, "cuda", inventory->first.cuda.text);
    add_fact(environment, "nccl", inventory->first.nccl.text);
}

void rk_describe_environment(rk_environment *environment, const rk_platform *platforms, int count,
                             int jobs) {
    struct utsname names = {0};
    uname(&names);
    *environment =
        (rk_environment){.commit = rk_build_commit(), .host = rk_label_of("%s", names.nodename)};
    add_fact(environment, "system",
             rk_label_of("%s %s %s", names.sysname, names.release, names.machine).text);
    add_fact(environment, "processor", processor_model().text);
    add_fact(environment, "cores", rk_label_of("%d", rk_available_cores()).text);
    add_fact(environment, "compiler", COMPILER);
    add_fact(environment, "products", rk_cpu_has_own_products() ? "own AVX2 kernel" : "OpenBLAS");
    add_fact(environment, "blas", rk_cpu_blas_version());
    add_fact(environment, "sqlite", sqlite3_libversion());
    add_fact(environment, "jansson", jansson_version_str());
    add_fact(environment, "libyaml", yaml_get_version_string());
    add_fact(environment, "jobs", jobs ? rk_label_of("%d", jobs).text : "");
    for (int i = 0; i < count; i++)
        add_platform(environment, &platforms[i]);
}
