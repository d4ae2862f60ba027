// Playing one cell, through a journal, as `run` does.
#pragma once

#include "harness/case/catalogue.h"
#include "harness/launch/runtime_runner.h"
#include "harness/run/verdict.h"
#include "reports/tests/support.h"
#include "runtime/tensor/traced.h"

typedef struct {
    const rk_case *subject;
    const char *topology;
    rk_variant variant;
    int64_t seed;
    const void *settings; // for the case's functions, through rk_test_settings
    double timeout;       // if above 0 the cell runs in a worker; otherwise in this process

    void (*inspect)(void *user, const rk_evidence *evidence); // optional
    void *user;
} rk_test_cell;

rk_outcome rk_test_play(rk_test_cell cell);
const void *rk_test_settings(const rk_scenario *scenario);

// The test fails, naming the cell, unless it passes. False if it was skipped.
bool rk_test_passes_unless_skipped(rk_test_cell cell);

// The linked cases that match, and have a faulty variant. There must be some. Free `items`.
rk_case_list rk_test_bugs(const char *pattern);

// Predictions.
rk_prediction rk_test_always_shows(const rk_topology *topology);
rk_prediction rk_test_never_shows(const rk_topology *topology);

// A job written from the runtime's primitives. The ranks and the reference first observe one tensor
// alike, so that a quiet job has been compared with something.
typedef void (*rk_test_script)(rk_context *ctx, const void *settings);
typedef struct {
    rk_test_script ranks, reference; // the second is optional
    const void *settings;
    const char *topology;
    double timeout;
} rk_test_scripts;

// The job's finding, which must be of this kind, and the same on several seeds.
rk_finding rk_test_finds(rk_finding_kind kind, rk_test_scripts scripts);

// "0 2 1".
rk_label rk_test_ranks_of(const rk_finding *finding);

// Ends the process by SIGABRT, without a core file.
_Noreturn void rk_test_crash(void);

// How many rounds a seeded test makes: `usual`, times RANKLE_TEST_EFFORT if that is set.
int rk_test_rounds(int usual);

#ifdef __SANITIZE_ADDRESS__
#define RK_TEST_IS_SANITIZED true
#else
#define RK_TEST_IS_SANITIZED false
#endif

// Which of `parts` equal shares of a long list a test takes. That follows from the commit, so that
// all of them get their turn, and the two builds of a commit take different ones. RANKLE_TEST_SHARD
// chooses the share instead, and with RANKLE_TEST_EFFORT set it is the whole list.
rk_shard rk_test_share(int parts);
rk_shard rk_test_share_at(const char *commit, int parts);
rk_label rk_test_share_option(int parts); // "--shard=1/3"
