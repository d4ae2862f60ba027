// One rank's parsed dump, while its fields are read.
#pragma once

#include "harness/diagnose/flight_recorder/parsed_value.h"
#include "harness/diagnose/snapshot.h"

enum { RK_KNOWN_FRAMES = 1021 };

typedef struct {
    const rk_parsed *frame;
    int owner;           // of its code: PyTorch, a library or the user
    const char *wrapper; // "DDP" or "FSDP" if it is in one, or NULL
} rk_known_frame;

typedef struct {
    rk_snapshot *snapshot;
    const rk_parsed *root;
    int rank;
    rk_interned names;    // of the groups that it has used
    RK_ARRAY(int) groups; // the number of each in the snapshot
    // A pickle can repeat a huge value at two bytes a time, so every walk is paid for from an
    // allowance that follows the file's size.
    int64_t allowance;
    rk_error *error;
    rk_known_frame frames[RK_KNOWN_FRAMES]; // a cache, by address
} rk_dump;

// Pays for a walk over the value. Gives NULL once the allowance is spent.
const rk_parsed *rk_dump_visit(rk_dump *dump, const rk_parsed *value);

// An integer, or its digits as text; otherwise `fallback`.
int64_t rk_dump_integer(const rk_parsed *value, int64_t fallback);
