// What the logs say of one attempt of a job, before it is known which global rank said it. Its size
// does not depend on the length of the logs. Nothing is judged here.
#pragma once

#include "harness/diagnose/logs/log_line.h"
#include "harness/diagnose/snapshot.h"

enum { RK_MAX_LOG_RECORDS = 1 << 17, RK_MAX_LOG_ERRORS = 1 << 16 };

// Lines about training that show a job to be running. Fewer can be the last of ranks that hang.
enum { RK_STEPS_TO_GO_ON = 3 };

// A line that shows which rank writes with these labels.
typedef struct {
    rk_log_origin origin;
    int64_t is_global; // otherwise `origin.rank` is within some group
} rk_sighting;

// All that one rank's watchdog has said of one operation, or of a group's counters.
typedef struct {
    rk_log_origin origin;
    rk_log_moment moment;
    rk_log_group group;
    int group_rank;    // of the first group that logged in its process; or -1
    char op[32];       // empty if it is not named
    int64_t sequence;  // of the first operation that has not finished; 0 if it is not given
    int64_t in, out;   // elements, or -1
    int64_t enqueued;  // the group's last operation, or -1
    int64_t completed; // its last that has finished, where `enqueued` is known
    int64_t waited;    // milliseconds, or 0
    int site;          // among the log's `sites`, or -1
    int folded;        // lines that Ray has left out in its favour
    bool has_timed_out;
    bool is_ambiguous; // two operations or processes fit it
} rk_watchdog_report;

typedef struct {
    int64_t count, op_count;
    int root;
    unsigned char name, datatype, reduction; // `name` is among the log's `nccl_names`
} rk_nccl_call;

// One process's handle of an NCCL communicator.
typedef struct {
    int process;    // among the log's `nccl_processes`
    int rank, size; // the rank is -1 if the line of its initialization is not in the log
    int device;     // within its host
    uint64_t id;    // shared by the handles of one communicator; or 0
    int color;      // of a split
    int split;      // its number among its parent's splits, where `id` is made from that; or 0
    int64_t total;  // of its collectives
    RK_ARRAY(rk_nccl_call) calls; // the last of them
    bool lacks_op_counts;         // they do not number its collectives
    bool lacks_lines;
} rk_nccl_handle;

typedef struct {
    uint64_t host;
    int64_t pid;
} rk_nccl_process;

// The ranks of a communicator that have launched equally many operations.
typedef struct {
    int64_t launched;
    int size;
    RK_ARRAY(int) ranks; // empty if ncclras found them too many to list
} rk_ras_tally;

// A communicator's MISMATCH in one kind of operation, as ncclras last reported it.
typedef struct {
    uint64_t communicator;
    char op[24];
    RK_ARRAY(rk_ras_tally) tallies;
    int report;                     // the number of the last one that had it
    uint64_t digest, former_digest; // of the tallies in that report, and in the one before
} rk_ras_counts;

// A process that did not answer ncclras.
typedef struct {
    uint64_t process; // a hash of its node and its pid, or else of a communicator and its rank
    int rank, size;   // in the largest communicator that lacks it; -1 and 0 if none is named
    int report;
    bool is_dead;
    rk_label name; // "process 4412 on node 192.0.2.15"
} rk_ras_absence;

typedef struct {
    int reports;
    int gpus; // of the whole job, or 0
    RK_ARRAY(rk_ras_counts) counts;
    RK_ARRAY(rk_ras_absence) absences;
    int unanswering; // processes in the last report, which lists them only if they are few
    // Where the reader is in a report.
    enum { RK_RAS_ELSEWHERE, RK_RAS_SUMMARY, RK_RAS_COUNTS, RK_RAS_MISSING, RK_RAS_DEAD } section;
    uint64_t communicator;
    int current;               // among `counts`
    RK_ARRAY(int) group_sizes; // ranks per communicator, in each row of the table
    int size;                  // of `communicator`, or 0
} rk_ras_reports;

typedef enum {
    RK_UNCAUGHT, // an exception that ended its process
    RK_PRINTED,  // an exception that may have been handled
    RK_EXITED,   // as a launcher saw it
} rk_error_kind;

typedef struct {
    rk_log_origin origin;
    rk_log_moment moment;
    rk_error_kind kind;
    int code;          // of an exit; minus the signal
    bool is_first;     // of the exits that its launcher saw
    bool is_secondary; // by its words, it follows from something that happened elsewhere
    bool is_timeout;
    bool is_stuck; // its watchdog is, so it can report no operation
    bool is_outlived;
    bool reaches_top; // its traceback begins at the top of the program, so nothing caught it
    int64_t steps;    // the log's count of them at the time
    rk_snapshot_failure failure;
} rk_logged_error;

// The traceback that a writer is printing. Where ranks have no prefixes, they are one writer.
typedef struct {
    int open;   // tracebacks whose exception is still to come
    int column; // of its text, after a logger's prefix
    bool is_harmless, is_chained, reaches_top;
    bool is_repeated;   // its writer has ended with an earlier one, so its frames are not needed
    int location_owner; // an rk_code_owner
    rk_label location;
    int own, secondary; // its errors among the log's, or -1
    int steps;          // that it has logged since `own`
} rk_traceback;

typedef struct {
    rk_interned sightings;
    int64_t steps; // lines that show training going on
    rk_log_moment first_timeout;
    rk_torch_era era;
    bool has_timed_out;
    bool is_full; // records were left out
    bool is_out_of_memory;

    rk_interned report_keys, sites;
    RK_ARRAY(rk_watchdog_report) reports;
    bool has_failed_work; // by an error or a timeout
    int last_report;      // or -1
    struct {
        int report; // whose frames come next, or -1
        int owner;  // an rk_code_owner
        rk_snapshot_call_site site;
    } stack;

    rk_interned nccl_processes, nccl_names, handle_keys;
    RK_ARRAY(int) handle_numbers; // the latest handle at each of the keys
    RK_ARRAY(rk_nccl_handle) handles;
    rk_sentence nccl_warning; // the first
    bool lacks_calls;         // some were of no known process, or were cut from the middle

    rk_ras_reports ras;

    rk_interned writers;
    RK_ARRAY(rk_traceback) tracebacks; // of each of them
    RK_ARRAY(rk_logged_error) errors;
    struct {
        int writer;
        int64_t line; // of its last piece
        size_t width; // of that line; 0 if no more can follow
        char text[1024];
    } wrapped; // the last exception of PyTorch's, whose telling words may be on the next line
    struct {
        bool is_root_cause;
        int time, rank, local_rank;
    } summary;          // the entry of torchrun's that is being read
    bool was_cancelled; // so that kills are no longer faults
    int spawned_rank;   // the local rank whose traceback torch.multiprocessing prints next, or -1
    struct {
        bool is_pending; // torchrun has stopped its workers, and has not given up yet
        uint64_t node;
        int64_t steps;
    } stop;
} rk_log_evidence;

// Reads a message of a line, whose marker begins at `at`.
typedef void rk_message_reader(rk_log_evidence *log, rk_log_line *line, const char *at);

rk_log_evidence rk_empty_log_evidence(void);
void rk_log_evidence_close(rk_log_evidence *log);

// The key's number. -1 if the table has `most` others or memory ran out, and the log notes which.
int rk_log_intern(rk_log_evidence *log, rk_interned *table, const void *key, int most);

#define RK_LOG_PUSH(log, array, ...)                                                               \
    (RK_PUSH(array, __VA_ARGS__) || ((log)->is_out_of_memory = true, false))

void rk_log_sighting(rk_log_evidence *log, rk_log_origin origin, bool is_global);
void rk_log_timeout(rk_log_evidence *log, const rk_log_moment *moment);

// Adds an error at this line, and says what happened. NULL if there is no room.
rk_logged_error *rk_log_error(rk_log_evidence *log, const rk_log_line *line, rk_error_kind kind,
                              const char *format, ...) RK_PRINTF(4, 5);

// Secondary errors must leave room for their causes.
static inline bool rk_has_room_for_effects(const rk_log_evidence *log) {
    return log->errors.count < RK_MAX_LOG_ERRORS / 2;
}

// Adds a message that shows the effects of a fault, if there is room.
void rk_log_secondary(rk_log_evidence *log, const rk_log_line *line, const char *text,
                      bool is_timeout);

// Whether anything has timed out, exited or ended with an exception.
bool rk_log_has_trouble(const rk_log_evidence *log);
