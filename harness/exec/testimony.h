// What one rank's probe has told, and how the rank ended. Of a long run it keeps only the latest.
#pragma once

#include <jansson.h>

#include "harness/case/command.h"
#include "harness/check/record.h"

enum { RK_SAMPLED_STEPS = 16, RK_COMMAND_CHECKS = 3 };

typedef struct {
    rk_group_event about;
    int *members; // owned
    int size;
} rk_told_group;

typedef struct {
    rk_ledger_entry entry; // its batch is the probe's ticket
    int step;
    double start, end; // the second is 0 until it has ended
} rk_told_entry;

typedef struct {
    rk_tensor_event about;
    int step;
    void *values; // owned
} rk_told_tensor;

typedef RK_ARRAY(rk_told_tensor) rk_told_tensors;

// Zeroed, nothing has been told.
typedef struct {
    rk_label pytorch; // its version; empty until a probe speaks
    int step, worlds;
    RK_ARRAY(rk_told_group) groups;
    RK_ARRAY(rk_told_entry) ledger; // by ticket
    rk_ticket awaited;

    rk_told_tensors norms;      // of its replicas
    rk_told_tensors last_norms; // the same, told again as it exits
    rk_told_tensors samples;    // of its parameters, in the first steps
    // Under which each of those steps was taken: "inputs", "targets", "random", "settings",
    // "origins" and "values", as probe/rankle_samples.py describes.
    json_t *conditions[RK_SAMPLED_STEPS];
    rk_label inapplicable[RK_COMMAND_CHECKS]; // why; use rk_reason_against

    bool has_exited;
    rk_exit_event exit;   // its status is RK_OK unless it failed
    rk_ticket cut_off_in; // if it failed only for losing a peer

    char *unread; // a line that is not yet whole
    size_t unread_size;
} rk_testimony;

void rk_testimony_close(rk_testimony *testimony);

// Takes in the next bytes from the probe. Fails if they are not what a probe sends.
rk_status rk_testimony_hear(rk_testimony *testimony, const char *bytes, size_t size, double time,
                            rk_error *error);

// NULL if it has none.
const rk_told_entry *rk_testimony_entry(const rk_testimony *testimony, rk_ticket ticket);

// Why the probe holds that the check does not apply, or NULL.
const char *rk_reason_against(const rk_testimony *testimony, rk_command_check check);

// Once it is full, examine it, and then have it forget the older half.
bool rk_testimony_is_full(const rk_testimony *testimony);
void rk_testimony_forget(rk_testimony *testimony);
