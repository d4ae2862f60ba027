// The confinement of an extra run: it reads the user's files, changes none, and reaches no service.
//
// The kernel enforces it, by an overlay where namespaces can be had and otherwise by Landlock.
// docs/confinement.md compares the two.
#pragma once

#include <sys/types.h>

#include "runtime/base/path.h"
#include "runtime/base/text.h"

typedef enum { RK_UNCONFINED, RK_OVERLAY, RK_LANDLOCK } rk_confinement_kind;

// "overlay".
const char *rk_confinement_name(rk_confinement_kind kind);

enum { RK_MOST_NAMESPACES = 4 };

// All that a process needs in order to enter. It holds no pointer, so it can be sent to another.
typedef struct {
    rk_confinement_kind kind;
    rk_label namespaces[RK_MOST_NAMESPACES]; // of an overlay: paths, in the order to enter them
    int namespace_count;
    rk_path scratch;
} rk_confinement_entry;

typedef struct {
    const char *scratch;      // an absolute path without links; it is made, and later removed
    const char *channel;      // likewise, of a socket that stays reachable; or NULL
    const char *folder;       // that the run starts in; NULL for ours
    const char *const *words; // its command, up to a NULL, which hints at where it will write
} rk_confinement_request;

typedef struct {
    rk_confinement_entry entry;
    int namespaces[RK_MOST_NAMESPACES]; // which last as long as these descriptors
    struct rk_supervisor *supervisor;   // under Landlock
    char why_no_overlay[RK_MESSAGE_SIZE];
} rk_confinement;

// Takes the best kind that works here. RK_UNSUPPORTED if none does, with the reason for each; the
// entry then confines nothing. Close it either way, once its processes have ended.
rk_status rk_confinement_open(rk_confinement *confinement, const rk_confinement_request *request,
                              rk_error *error);
void rk_confinement_close(rk_confinement *confinement);

// For a new process, just before its exec, with its streams and its working folder in place. Its
// other descriptors will be closed. After a failure it must not run the program.
rk_status rk_enter_confinement(const void *confinement_entry, rk_error *error);
