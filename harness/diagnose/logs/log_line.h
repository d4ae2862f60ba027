// One line of a log: who wrote it and when, as far as the prefixes of launchers tell.
#pragma once

#include "runtime/comm/group.h"

// A number that the line does not give is -1. There is no padding, so it can be a key.
typedef struct {
    uint64_t node;  // a hash of the file and of the labels that can stand for a whole host
    int task;       // of srun or mpirun, which can be a rank or a host's launcher
    int local_rank; // within its host
    int pid;
    int rank; // global
} rk_log_origin;

// Times are seconds since midnight, or -1. The two clocks can be in different time zones.
typedef struct {
    uint64_t stream; // its file or pod, within which lines are in the order of their arrival
    uint64_t node;
    int64_t line;
    int collected; // by whatever gathered the log
    int written;   // by PyTorch
} rk_log_moment;

// A process group as PyTorch's messages name it.
typedef struct {
    char name[RK_GROUP_NAME_SIZE]; // empty if the line has none
    char purpose[RK_GROUP_NAME_SIZE];
    int rank;      // of the writer, within it
    bool is_local; // the name is a count of the writer's own groups, as in PyTorch 2.3
} rk_log_group;

typedef struct {
    const char *text, *body; // the whole line, and what follows its prefixes
    rk_log_origin origin;
    rk_log_moment moment;

    // What the readers of its messages have found so far, from left to right.
    rk_log_group group;
    int group_rank;  // from "[Rank 3]"
    bool is_read;    // it has a message that is known
    bool has_record; // of an operation or a communicator, and whole
    bool is_cut;     // it ends within a message, so a terminal may have wrapped it
    bool shows_training;
} rk_log_line;

// `origin` and `moment` have what is known from the line's file, and its place there.
rk_log_line rk_read_prefixes(const char *text, rk_log_origin origin, rk_log_moment moment);

// How many more lines Ray has folded into this one.
int rk_folded_lines(const rk_log_line *line);

// False also if nothing tells their order, as for the lines of two files without times.
bool rk_is_before(const rk_log_moment *a, const rk_log_moment *b);
