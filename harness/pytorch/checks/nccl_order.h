// Whether a job's calls would hang under NCCL's ordering, although they got through.
#pragma once

#include "harness/pytorch/checks/job_check.h"
#include "harness/pytorch/checks/nccl_replay.h"

// A send and the receive that NCCL would pair it with.
typedef struct {
    bool is_known;
    rk_replayed_call send, receive;
} rk_message_sides;

// Zeroed, it has seen no call.
typedef struct {
    // What sticks under the loosest rules that NCCL may follow hangs for certain. What sticks only
    // under the strictest may hang.
    rk_replay *loosest, *strictest;
    rk_message_sides batched_on_one_side, paired_by_tags; // the first of each
    rk_label left_out; // the first group of virtual GPUs whose calls have no fixed order
} rk_nccl_order;

// Takes the message `post` that the rank's log has just taken. False if it is damaged, or if memory
// ran out.
bool rk_nccl_order_add(rk_nccl_order *order, const rk_job_log *log, int rank, const json_t *post);

// Only on virtual GPUs, where a job counts on the replay for a finding.
void rk_nccl_order_note_gaps(const rk_nccl_order *order, rk_gaps *gaps);

void rk_nccl_order_examine(const rk_nccl_order *order, const rk_job_log *log, rk_alarms *alarms);
void rk_nccl_order_close(rk_nccl_order *order);
