// What `rankle diagnose` reports, and the phrases that its checks share.
#pragma once

#include "harness/check/finding.h"
#include "harness/diagnose/snapshot.h"

typedef enum {
    RK_ROLE_SUSPECT,
    RK_ROLE_WAITING, // for ranks that are absent from its operation, or that disagree in it
    RK_ROLE_OPEN,    // in an operation from which nobody is seen to be absent
    RK_ROLE_IDLE,
    RK_ROLE_UNKNOWN,
} rk_rank_role;

// Ranks that are alike: in the same state at the same kind of call.
typedef struct {
    rk_rank_role role;
    int distance; // waits from the end of their chain, up to RK_FAR; 0 if they wait for nobody
    bool waits_for_suspects;        // directly or through others
    RK_ARRAY(int) ranks;            // ascending
    RK_ARRAY(int) groups;           // the snapshot's, in which they wait or are at fault
    RK_ARRAY(int) awaits;           // the classes of the ranks that they wait for
    char evidence[RK_MESSAGE_SIZE]; // follows "rank 3 " or "ranks 3,5 ": "never called ..."
} rk_rank_class;

enum { RK_FAR = 5 };

typedef struct {
    rk_finding finding; // of more than RK_MAX_FINDING_RANKS ranks, it lists some of each side
    int summary_length; // of its message; the rest repeats the evidence of the first suspects
    RK_ARRAY(rk_rank_class) classes;      // each rank is in one; by role, and then by distance
    RK_ARRAY(int) suspects;               // ascending; empty unless the ranks are global
    RK_ARRAY(int) waiting;                // the other ranks that are in unfinished operations
    RK_ARRAY(int) followers;              // those of them that only wait for the suspects
    RK_ARRAY(int) missing;                // the ranks that are in no dump and no log
    rk_sentences unseen;                  // what the snapshot could not show
    rk_sentences next_time;               // the settings that would, if it has not decided
    bool has_only_logs, has_ranks_behind; // as the snapshot says
} rk_diagnosis;

void rk_diagnosis_close(rk_diagnosis *diagnosis);

// What stands in the place of a finding.
const char *rk_headline_without_finding(const rk_diagnosis *diagnosis);

// "group 0 (default)".
rk_label rk_group_label(const rk_snapshot_group *group);
// "collective 5 of group 0 (default)".
rk_label rk_numbered_label(const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
// "all_reduce f32[4] at train.py:22 (called from train.py:35)".
rk_sentence rk_call_text(const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
// "rank 2", "process 833".
rk_label rk_failed_process(const rk_snapshot_failure *failure);
// "raised ValueError: no rows, at data.py:27".
rk_sentence rk_failure_text(const rk_snapshot_failure *failure);
// Says the call, and adds the location.
void rk_say_entry(rk_finding *finding, const rk_snapshot *snapshot, const rk_snapshot_entry *entry);
// Starts the finding, at this entry's group and number.
void rk_claim_at(rk_finding *finding, const rk_snapshot *snapshot, rk_finding_kind kind,
                 const rk_snapshot_entry *entry);
