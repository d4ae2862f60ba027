// The command line's options. One means the same in every command that takes it.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "harness/launch/platform.h"
#include "harness/plan/matrix.h"

typedef enum {
    RK_OPTION_TOPOLOGY = 1 << 0,
    RK_OPTION_TOPOLOGIES = 1 << 1, // the same, repeatable
    RK_OPTION_VARIANT = 1 << 2,
    RK_OPTION_OUT = 1 << 3,
    RK_OPTION_EPOCHS = 1 << 4,
    RK_OPTION_SEED = 1 << 5,
    RK_OPTION_SEEDS = 1 << 6,
    RK_OPTION_JOBS = 1 << 7,
    RK_OPTION_BACKEND = 1 << 8,
    RK_OPTION_DEVICE = 1 << 9,
    RK_OPTION_TIMEOUT = 1 << 10,
    RK_OPTION_DB = 1 << 11,
    RK_OPTION_JSON = 1 << 12,
    RK_OPTION_HELP = 1 << 13,
    RK_OPTION_HOSTFILE = 1 << 14,
    RK_OPTION_MPIRUN_ARG = 1 << 15,
    RK_OPTION_GPUS = 1 << 16,
    RK_OPTION_TRACE = 1 << 17,
    RK_OPTION_MATRIX = 1 << 18,
    RK_OPTION_SHARD = 1 << 19,
    RK_OPTION_REPEAT = 1 << 20,
    RK_OPTION_FAILED = 1 << 21,
    RK_OPTION_FAIL_ON_SKIP = 1 << 22,
    RK_OPTION_RUN = 1 << 23,
    RK_OPTION_BASELINE = 1 << 24,
    RK_OPTION_LIST = 1 << 25,
    RK_OPTION_FORMAT = 1 << 26,
    RK_OPTION_REPORT_OUT = 1 << 27,
    RK_OPTION_LABEL = 1 << 28,
} rk_option;

#define RK_PLACEMENT_OPTIONS (RK_OPTION_HOSTFILE | RK_OPTION_MPIRUN_ARG)

// What every command that runs a model takes.
#define RK_JOB_OPTIONS                                                                             \
    (RK_OPTION_SEED | RK_OPTION_BACKEND | RK_OPTION_DEVICE | RK_OPTION_GPUS |                      \
     RK_PLACEMENT_OPTIONS | RK_OPTION_TIMEOUT | RK_OPTION_TRACE | RK_OPTION_JSON)

// What was not given is zero or NULL. Strings point into `arguments`.
typedef struct {
    char **arguments; // the whole command line, up to a NULL
    rk_words operands, topologies, mpirun_arguments;
    const char *variant, *out, *backend, *device, *gpus, *db, *hostfile;
    const char *trace, *matrix, *shard, *label, *baseline, *format;
    int64_t epochs, seed, seeds, jobs, repeat, run;
    double timeout;
    unsigned given; // of rk_option
} rk_options;

// Reads what follows the command's name. Close the options whether or not this succeeds.
rk_status rk_parse_options(rk_options *options, char **arguments, unsigned allowed,
                           rk_error *error);
void rk_options_close(rk_options *options);

rk_platform_choice rk_platform_choice_of(const rk_options *options);

void rk_warn_of_stand_ins(void);

// Of the first of these options.
const char *rk_option_name(unsigned options);

void rk_print_options(FILE *stream, unsigned allowed);
