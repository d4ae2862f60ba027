// The testimonies of a command's ranks, and how they become the record that the checks read.
#pragma once

#include "harness/exec/testimony.h"

typedef struct {
    int world_size;
    rk_testimony *ranks; // [world_size]
    unsigned checks_off; // of rk_command_check
    rk_interruption interruption;
    // A rank that failed for losing a peer counts as waiting for it. Once that has explained
    // nothing, this makes it a failure like any other.
    bool blames_the_cut_off;
    double seconds;
} rk_transcript;

// Close it whether or not this succeeds.
rk_status rk_transcript_open(rk_transcript *transcript, int world_size, rk_error *error);
void rk_transcript_close(rk_transcript *transcript);

// Why the check does not apply to this job, or NULL. For the reference, a run on one rank may yet
// show another reason.
const char *rk_why_not_checked(const rk_transcript *transcript, rk_command_check check);

// Opens `record`, with the samples of this many steps; or if that is 0, with the replicas' norms.
// It points into the transcript, until that next changes. Close it whether or not this succeeds.
rk_status rk_transcribe(const rk_transcript *transcript, int sampled_steps, rk_job_record *record,
                        rk_error *error);
