// The command line's options. One means the same in every command that takes it.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "harness/launch/platform.h"
#include "harness/plan/matrix.h"

// One option, or a set of them. There are more than an enumeration has bits for.
typedef uint64_t rk_option;

#define RK_OPTION_TOPOLOGY ((rk_option)1 << 0)
#define RK_OPTION_TOPOLOGIES ((rk_option)1 << 1) // the same, repeatable
#define RK_OPTION_VARIANT ((rk_option)1 << 2)
#define RK_OPTION_OUT ((rk_option)1 << 3)
#define RK_OPTION_EPOCHS ((rk_option)1 << 4)
#define RK_OPTION_SEED ((rk_option)1 << 5)
#define RK_OPTION_SEEDS ((rk_option)1 << 6)
#define RK_OPTION_JOBS ((rk_option)1 << 7)
#define RK_OPTION_BACKEND ((rk_option)1 << 8)
#define RK_OPTION_DEVICE ((rk_option)1 << 9)
#define RK_OPTION_TIMEOUT ((rk_option)1 << 10)
#define RK_OPTION_DB ((rk_option)1 << 11)
#define RK_OPTION_JSON ((rk_option)1 << 12)
#define RK_OPTION_HELP ((rk_option)1 << 13)
#define RK_OPTION_HOSTFILE ((rk_option)1 << 14)
#define RK_OPTION_MPIRUN_ARG ((rk_option)1 << 15)
#define RK_OPTION_GPUS ((rk_option)1 << 16)
#define RK_OPTION_TRACE ((rk_option)1 << 17)
#define RK_OPTION_MATRIX ((rk_option)1 << 18)
#define RK_OPTION_SHARD ((rk_option)1 << 19)
#define RK_OPTION_REPEAT ((rk_option)1 << 20)
#define RK_OPTION_FAILED ((rk_option)1 << 21)
#define RK_OPTION_FAIL_ON_SKIP ((rk_option)1 << 22)
#define RK_OPTION_RUN ((rk_option)1 << 23)
#define RK_OPTION_BASELINE ((rk_option)1 << 24)
#define RK_OPTION_LIST ((rk_option)1 << 25)
#define RK_OPTION_FORMAT ((rk_option)1 << 26)
#define RK_OPTION_REPORT_OUT ((rk_option)1 << 27)
#define RK_OPTION_LABEL ((rk_option)1 << 28)
#define RK_OPTION_CASES ((rk_option)1 << 29)
#define RK_OPTION_WARM ((rk_option)1 << 30)
#define RK_OPTION_LOGS ((rk_option)1 << 31)
#define RK_OPTION_WORLD ((rk_option)1 << 32)
#define RK_OPTION_NO_CHECK ((rk_option)1 << 33)
#define RK_OPTION_FAMILY ((rk_option)1 << 34)
#define RK_OPTION_SYMPTOM ((rk_option)1 << 35)
#define RK_OPTION_FINDING ((rk_option)1 << 36)
#define RK_OPTION_STOP_AFTER ((rk_option)1 << 37)
#define RK_OPTION_CHECKPOINT ((rk_option)1 << 38)
#define RK_OPTION_SAVE_EVERY ((rk_option)1 << 39)
#define RK_OPTION_RESUME ((rk_option)1 << 40)
#define RK_OPTION_LAUNCHER ((rk_option)1 << 41)
#define RK_OPTION_MUST_CHECK ((rk_option)1 << 42)
#define RK_OPTION_ALLOW_UNCONFINED ((rk_option)1 << 43)
#define RK_OPTION_STRICT ((rk_option)1 << 44)
#define RK_OPTION_SHARE_GPUS ((rk_option)1 << 45)
#define RK_OPTION_INSTALL ((rk_option)1 << 47)
#define RK_OPTION_INSTALLED ((rk_option)1 << 48)
#define RK_OPTION_VIRTUAL_GPUS ((rk_option)1 << 50)
#define RK_OPTION_GPU_MEMORY ((rk_option)1 << 51)
#define RK_OPTION_PAGE_OUT ((rk_option)1 << 52)
#define RK_OPTION_SEARCH ((rk_option)1 << 53)

#define RK_VIRTUAL_OPTIONS (RK_OPTION_VIRTUAL_GPUS | RK_OPTION_GPU_MEMORY)
#define RK_GPU_OPTIONS (RK_OPTION_GPUS | RK_OPTION_SHARE_GPUS)
#define RK_PLACEMENT_OPTIONS (RK_OPTION_HOSTFILE | RK_OPTION_MPIRUN_ARG)

// What every command that can run a user's own program takes.
#define RK_PROGRAM_OPTIONS (RK_OPTION_WARM | RK_OPTION_LOGS | RK_OPTION_ALLOW_UNCONFINED)

// What every command that runs a model takes.
#define RK_JOB_OPTIONS                                                                             \
    (RK_OPTION_SEED | RK_OPTION_BACKEND | RK_OPTION_DEVICE | RK_GPU_OPTIONS |                      \
     RK_PLACEMENT_OPTIONS | RK_OPTION_TIMEOUT | RK_OPTION_TRACE | RK_OPTION_JSON)

// What was not given is zero or NULL. Strings point into `arguments`.
typedef struct {
    char **arguments; // the whole command line, up to a NULL
    rk_words operands, topologies, mpirun_arguments, case_folders;
    const char *variant, *out, *backend, *device, *gpus, *db, *hostfile;
    const char *trace, *matrix, *shard, *label, *baseline, *format, *logs, *world;
    const char *family, *symptom, *finding, *search, *checkpoint, *resume;
    int64_t epochs, seed, seeds, jobs, repeat, run, stop_after, save_every;
    int64_t virtual_gpus, gpu_memory;
    double timeout;
    unsigned checks_off, must_check; // sets of rk_command_check
    unsigned warnings_off;           // a set of rk_warning_bit
    rk_option given;
} rk_options;

// Reads what follows the command's name. Close the options whether or not this succeeds.
rk_status rk_parse_options(rk_options *options, char **arguments, rk_option allowed,
                           rk_error *error);
void rk_options_close(rk_options *options);

const char *rk_database_of(const rk_options *options);

rk_platform_choice rk_platform_choice_of(const rk_options *options);

// Of the first of these options.
const char *rk_option_name(rk_option options);

void rk_print_options(FILE *stream, rk_option allowed);
