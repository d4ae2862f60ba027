// Entries of which only the issue is known, as in NCCL's log and in batches from PyTorch 2.15.
#pragma once

#include "harness/diagnose/snapshot_index.h"

// Makes such an entry its channel's open one if another side of it never was issued. False if
// memory ran out.
bool rk_open_unanswered(rk_snapshot_index *index);
