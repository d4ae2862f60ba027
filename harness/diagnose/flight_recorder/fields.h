// What the fields of a dump mean.
#pragma once

#include "harness/diagnose/flight_recorder/dumps.h"
#include "harness/diagnose/flight_recorder/value.h"

enum { RK_KNOWN_FRAMES = 1021 };

typedef struct {
    const rk_value *frame;
    int owner;           // of its code: PyTorch, a library or the user
    const char *wrapper; // "DDP" or "FSDP" if it is in one, or NULL
} rk_known_frame;

// One rank's dump, while it is read.
typedef struct {
    rk_dump_reader *reader;
    const rk_value *root;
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
const rk_value *rk_dump_visit(rk_dump *dump, const rk_value *value);

// An integer, or its digits as text; otherwise `fallback`.
int64_t rk_dump_integer(const rk_value *value, int64_t fallback);

// An entry's profiling_name, such as "nccl:send 0->1", with its sizes and dtypes.
typedef struct {
    char backend[16];
    bool closes_batch; // it is no operation, but carries the state of those before it
    int own, peer;     // a message's ends, as ranks within the group; -1 if not given
    int gathered_from; // the size of the group, where the output's shape shows it; or 0
    rk_snapshot_call call;
} rk_dumped_operation;

rk_status rk_read_operation(rk_dump *dump, const rk_value *entry, rk_dumped_operation *operation);
void rk_read_place(rk_dump *dump, const rk_value *frames, rk_place *place);

// Gives the number of the entry's group in the snapshot, and counts the rank among its members.
rk_status rk_read_group(rk_dump *dump, const rk_value *entry, const rk_dumped_operation *operation,
                        int *number);
// Makes the world as large as this rank and its pg_config show it to be.
rk_status rk_read_world(rk_dump *dump);
