// PyTorch's Flight Recorder dumps, read into a snapshot. Nothing is judged here.
#pragma once

#include "harness/diagnose/snapshot.h"

// Reads each rank's dump in a folder. An error names the file and the place in it. Close the
// snapshot whether or not this succeeds.
rk_status rk_read_dumps(const char *folder, rk_snapshot *snapshot, rk_error *error);

// The same from memory: open, add each rank once, finish, and close in any case.
typedef struct {
    rk_snapshot *snapshot;
    rk_interned group_keys; // numbered as the snapshot's groups
    rk_interned seats;      // of a group and a rank within it, as messages name them
    RK_ARRAY(int) seated;   // the rank of the world in each
} rk_dump_reader;

rk_dump_reader rk_dump_reader_open(rk_snapshot *snapshot);
// Takes either format, and may change the bytes.
rk_status rk_dump_reader_add(rk_dump_reader *reader, int rank, char *bytes, size_t size,
                             rk_error *error);
rk_status rk_dump_reader_finish(rk_dump_reader *reader, rk_error *error);
void rk_dump_reader_close(rk_dump_reader *reader);
