// Training under `sim` that hangs because of some of its ranks, and what PyTorch would leave of it.
#pragma once

#include "harness/check/job_record.h"
#include "harness/tests/program.h"
#include "runtime/parallel/topology.h"

typedef enum {
    RK_TEST_INNOCENT,
    RK_TEST_STALLS,    // on the host, between two calls
    RK_TEST_RAISES,    // likewise, with a traceback
    RK_TEST_LOSES_GPU, // and with it the news that its last collectives have finished
    RK_TEST_STRAYS,    // into a broadcast over the world, between two steps
} rk_test_fault;

enum { RK_TEST_MOST_RANKS = 32, RK_TEST_STEPS = 3 };

typedef struct {
    rk_topology topology;
    uint64_t seed;
    struct {
        rk_test_fault fault;
        int at;        // the step before which it strays, or else the calls that it makes first
        bool happened; // it may be left waiting for another's fault before it comes to its own
    } ranks[RK_TEST_MOST_RANKS];
    rk_job_record record;
    RK_ARRAY(void *) events; // which the record points into
} rk_test_hung_job;

// Fills the record. The job's status is RK_OK only if nothing has hung or failed.
rk_error rk_test_run_hung_job(rk_test_hung_job *job);
void rk_test_hung_job_close(rk_test_hung_job *job);

// The first entry of the rank's ledger that its watchdog has not seen finish, or the count.
int rk_test_first_open(const rk_test_hung_job *job, int rank);

// A rank's JSON dump, and the whole job's log under PyTorch 2.6. The caller frees them.
char *rk_test_dump_of(const rk_test_hung_job *job, int rank, bool is_only_active);
char *rk_test_log_of(const rk_test_hung_job *job);
