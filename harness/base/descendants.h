// The processes below one, and ending them, whatever session or process group they have moved to.
#pragma once

#include <sys/types.h>

#include "runtime/base/text.h"

typedef struct {
    int count;
    int64_t ticks; // of processor time that they have used
    rk_label name; // of the first
} rk_descendants;

// All but those in `spared`.
rk_descendants rk_descendants_of(pid_t ancestor, const pid_t *spared, int spared_count);

// As waitpid for any child, without waiting. It also removes the file by which the OpenMP runtime
// notes that it is loaded in a process, which only an orderly exit would.
pid_t rk_reap_child(int *wait_status);

// The caller must be a subreaper, so that orphans stay below it. All are stopped before any is
// killed, or the last would see the first die. Those in `spared` live on, but not their children.
//
// One that ignores SIGTERM gets a moment to end by itself. That is how Python's resource tracker
// outlives the processes whose semaphores and shared memory it removes.
void rk_end_descendants(const pid_t *spared, int spared_count);
