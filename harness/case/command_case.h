// What a case is in place of `setup` and `mistake`, if it is somebody's own program.
#pragma once

#include "harness/case/pins.h"
#include "harness/case/play_case.h"

// As a command's cells are stored.
#define RK_COMMAND_BACKEND "exec"
#define RK_COMMAND_DEVICE "own"

enum { RK_MAX_COMMAND_WORLD = 64, RK_MAX_VIRTUAL_GPUS = 64 };

// What a command sees in place of this machine's GPUs. Zeroed, it sees those.
typedef struct {
    int count;
    int mebibytes; // of each; 0 for the probe's default
} rk_virtual_gpus;

// The checks of a command, which can be switched off or demanded. docs/probe.md says how to add
// one.
typedef enum {
    RK_CHECK_COLLECTIVES = 1 << 0, // mismatches and deadlocks
    RK_CHECK_REPLICAS = 1 << 1,
    RK_CHECK_REFERENCE = 1 << 2,
    RK_CHECK_DATA = 1 << 3,
    RK_CHECK_UPDATES = 1 << 4,
} rk_command_check;

enum { RK_COMMAND_CHECKS = 5, RK_ALL_CHECKS = (1 << RK_COMMAND_CHECKS) - 1 };

// In the order of the bits, up to a NULL.
#define RK_COMMAND_CHECK_NAMES                                                                     \
    ((const char *const[]){"collectives", "replicas", "reference", "data", "updates", NULL})

// 0 if there is no such check.
unsigned rk_check_named(const char *name);

// "collectives,replicas".
rk_label rk_checks_list(unsigned checks);

// "collectives, replicas (in part) and reference".
rk_label rk_checks_label(unsigned checks, unsigned partial);

// What can be switched off: the checks in the order of their bits, and then the kinds of warning.
typedef struct {
    const char *names[RK_COMMAND_CHECKS + RK_WARNING_KINDS + 1]; // up to a NULL
} rk_switches;

rk_switches rk_switches_of_commands(void);

// One of the two commands of `rankle compare`.
typedef struct {
    const char *line;             // as it was given
    const char *const *variables; // its leading NAME=VALUE words, up to a NULL
    const char *const *words;     // the rest, up to a NULL
    int world_size;
} rk_compared_command;

typedef struct rk_case_command {
    // Whole command lines, each up to a NULL. A plain regression test has no faulty one.
    const char *const *faulty, *const *fixed;
    const char *folder; // to run in; NULL for the current one
    // Python modules, up to a NULL; or NULL. Unless the command's first word is a Python that has
    // them all, its cells are skipped.
    const char *const *modules;
    const char *const *variables; // NAME=VALUE, up to a NULL; or NULL
    rk_case_pins pins;
    bool is_on_installed; // only the faulty one runs, and on the user's packages in place of the
                          // pins
    unsigned checks_off, must_check; // sets of rk_command_check
    unsigned warnings_off;           // a set of rk_warning_bit
    rk_finding_kind warning;         // that the faulty one gets where its bug shows; or none
    bool is_strict;                  // any other warning counts as a finding
    bool is_launcher;      // it starts its own ranks, so it runs once, on whatever world it makes
    int launched_world;    // that a launcher must make; 0 for any
    bool asserts;          // the script asserts the right value, since no check can see its bug
    const char *model;     // the case on the runtime that models its bug, or NULL
    const char *stand_ins; // what the script replaces, or NULL
    int shows_from;        // the smallest world at which the faulty one's bug shows
    const char *file;      // that describes it, or NULL
    rk_virtual_gpus virtual_gpus;
    // A shell line that starts with "rankle", and whose first "{world}" stands for the world size.
    // A --timeout goes right after that. A launcher's has no such place.
    const char *replay;
    const rk_compared_command *compared; // [2], which are run in place of the above; or NULL
} rk_case_command;

static inline bool rk_is_on_installed(const rk_case *subject) {
    return subject->command && subject->command->is_on_installed;
}

// As a cell is stored: "faulty", "fixed" or "installed".
const char *rk_stored_variant(const rk_case *subject, rk_variant variant);

#define RK_NOTHING_FOR_INSTALLED "--installed takes cases that keep a bug and pin packages"

// RK_NO_FINDING unless it is a command that expects a warning.
rk_finding_kind rk_case_warning(const rk_case *subject);

// What shows the case's bug: its finding, or if it has none, its warning.
rk_finding_kind rk_case_alarm(const rk_case *subject);

// As its cells are stored.
const char *rk_device_of_command(const rk_case_command *command);
