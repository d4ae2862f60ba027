// A job's logs, read line by line and added to a snapshot.
#pragma once

#include <stdio.h>

#include "harness/diagnose/logs/log_evidence.h"

enum { RK_MARKER_SLOTS = 1 << 13 };

// How often the launcher of a node has started its workers again.
typedef struct {
    int attempt;
    bool has_lines; // of that attempt
} rk_node_restarts;

// Open, add each file, finish, and close in any case.
typedef struct {
    rk_log_evidence *attempts; // a ring of the last few
    int last_attempt;
    rk_interned nodes; // those that have restarted
    RK_ARRAY(rk_node_restarts) restarts;
    int64_t lines;
    bool has_long_lines;
    unsigned char markers[RK_MARKER_SLOTS]; // by a hash of their first bytes; a number plus one
    unsigned char next_marker[UINT8_MAX];   // with the same hash
} rk_log_reader;

rk_status rk_log_reader_open(rk_log_reader *reader, rk_error *error);

// `*is_relevant` tells whether any line came from PyTorch's distributed package or from NCCL. The
// path may show whose log it is. The stream stays the caller's.
rk_status rk_log_reader_add(rk_log_reader *reader, FILE *stream, const char *path,
                            bool *is_relevant, rk_error *error);

// The snapshot is empty, or has the job's dumps.
rk_status rk_log_reader_finish(rk_log_reader *reader, rk_snapshot *snapshot, rk_error *error);

void rk_log_reader_close(rk_log_reader *reader);
