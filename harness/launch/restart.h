// What a cluster's scheduler does once an injected fault has ended a job: it starts the job again,
// on the storage that the job has left.
#pragma once

#include "harness/launch/journal.h"

// Whether the journal's last pass, which had this many ranks, calls for a restart. It does after a
// kill, and after a signal if all ranks then ended well. The caller frees `storage` either way.
bool rk_prepare_restart(rk_journal *journal, int ranks, rk_storage_log *storage);
