// What a snapshot could not show: the notes that `rankle diagnose` prints under "Not seen".
#pragma once

#include "harness/diagnose/snapshot_index.h"

void rk_note_missing_entries(rk_snapshot_index *index);
// Comes after the checks, since a finding makes some of these notes needless.
void rk_note_missing_group_facts(rk_snapshot_index *index);
void rk_note_missing_fields(rk_snapshot_index *index);
