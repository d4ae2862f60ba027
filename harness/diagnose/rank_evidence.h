// What is known of one rank, in words.
#pragma once

#include "harness/diagnose/waits.h"

rk_rank_role rk_role_of(const rk_snapshot_index *index, int rank);

// The entry that the words are about, which may be another rank's; or NULL.
const rk_snapshot_entry *rk_subject_of(const rk_rank_facts *facts);

// It follows "rank 3 " as well as "ranks 3,5 ".
rk_sentence rk_evidence_of(const rk_waits *waits, int rank);
