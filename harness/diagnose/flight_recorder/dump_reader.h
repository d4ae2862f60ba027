// PyTorch's Flight Recorder dumps, read into a snapshot. Nothing is judged here.
#pragma once

#include "harness/diagnose/flight_recorder/pg_status.h"

// Open, add each rank once, finish, and close in any case.
typedef struct {
    rk_snapshot *snapshot;
    rk_group_table groups;
    rk_pending_list counters;
    bool counts_op_ids; // pg_status does not hold the numbers of collectives, as from PyTorch 2.15
} rk_dump_reader;

rk_dump_reader rk_dump_reader_open(rk_snapshot *snapshot);
// Takes either format, and may change the bytes.
rk_status rk_dump_reader_add(rk_dump_reader *reader, int rank, char *bytes, size_t size,
                             rk_error *error);
rk_status rk_dump_reader_finish(rk_dump_reader *reader, rk_error *error);
void rk_dump_reader_close(rk_dump_reader *reader);
