// What a snapshot could not show: the notes that `rankle diagnose` prints under "Not seen".
#pragma once

#include "harness/diagnose/snapshot_index.h"

// Comes after the checks, since a finding makes some of the notes needless.
void rk_note_missing_evidence(rk_snapshot_index *index);
