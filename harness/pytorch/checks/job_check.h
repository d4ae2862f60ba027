// A check of a PyTorch job that has messages of its own from the probe.
#pragma once

#include <jansson.h>

#include "harness/case/command_case.h"
#include "harness/check/alarms.h"
#include "harness/pytorch/exec/coverage_gaps.h"

typedef struct rk_job_log rk_job_log;

// Each job has one `state` for each check, of `state_size` bytes that start as zeros. It must stay
// bounded however long the job runs. Any function may be NULL.
typedef struct {
    const char *const *messages; // the kinds that it takes, up to a NULL
    size_t state_size;
    // The rank is in step `log->ranks[rank].step`. False if the message is damaged, or if memory
    // ran out.
    bool (*receive)(void *state, const rk_job_log *log, int rank, json_t *message);
    // Sees each `post` once it is the last entry of the rank's ledger. False as for `receive`.
    bool (*after_post)(void *state, const rk_job_log *log, int rank, const json_t *post);
    // Says all that it has found so far. It is called again and again, with fresh alarms.
    void (*examine)(const void *state, const rk_job_log *log, rk_alarms *alarms);
    // Of a job that has ended: why it gave the check nothing to look at, or NULL if it did.
    const char *(*lacks)(const void *state, const rk_job_log *log);
    // And what it has left out of that job.
    void (*note_gaps)(const void *state, rk_gaps *gaps);
    void (*close)(void *state); // frees what the state owns
} rk_job_check;

extern const rk_job_check rk_collectives_check, rk_replicas_check, rk_data_check, rk_updates_check;

// The check whose bit in a set of rk_command_check is `1 << index`.
const rk_job_check *rk_job_check_at(int index);
