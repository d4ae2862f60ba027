// A finding: what a check saw go wrong.
#pragma once

#include "runtime/base/text.h"
#include "runtime/comm/group.h"

// Within one step, the earlier kind is taken for the cause and the later for its consequence.
typedef enum {
    RK_NO_FINDING,
    RK_CRASH,
    RK_RACE,
    RK_COLLECTIVE_MISMATCH,
    RK_ERROR,
    RK_DEADLOCK,
    RK_TIMEOUT,
    RK_REPLICA_DIVERGENCE,
    RK_REFERENCE_DIVERGENCE,
    RK_LEAK,
    // The kinds of warning, which only a user's own job can have.
    RK_SHARED_GROUP,
    RK_NCCL_ORDER,
    RK_REPEATED_SAMPLES,
    RK_REPEATED_ORDER,
    RK_EVALUATION_PADDING,
    RK_COPY_DIVERGENCE,
    RK_UNTRAINED_PARAMETERS,
    RK_ZERO_LEARNING_RATE,
    RK_NOT_FINITE,
    RK_LOSS_SCALE,
    RK_DETACHED_GATHER,
} rk_finding_kind;

enum { RK_FIRST_WARNING = RK_SHARED_GROUP, RK_WARNING_KINDS = RK_DETACHED_GATHER - RK_LEAK };

enum { RK_MAX_LOCATIONS = 8, RK_MAX_FINDING_RANKS = 1024 };

typedef struct {
    rk_finding_kind kind;
    int step;
    char message[2 * RK_MESSAGE_SIZE];
    // A static sentence on what usually causes it, where the check knows more than the kind tells.
    const char *usual_cause;
    // In a deadlock, each waits for the next; otherwise ascending. Of more, it keeps some.
    int ranks[RK_MAX_FINDING_RANKS];
    int rank_count;
    rk_label locations[RK_MAX_LOCATIONS]; // distinct
    int location_count;

    // Where they apply: a name that is not empty says so.
    char group[RK_GROUP_NAME_SIZE];
    int64_t sequence;
    rk_label tensor;

    uint64_t meeting;        // of a mismatch: which matched collective or message it is
    bool is_cycle;           // a deadlock's last rank waits for its first; otherwise it has ended
    double error, tolerance; // of a divergence in values; both 0 for any other
} rk_finding;

// "collective-mismatch".
const char *rk_finding_kind_name(rk_finding_kind kind);

// Starts `*finding` afresh if one of this kind and step comes before it, and says whether it did.
// Of two equals, the first stays.
bool rk_finding_claim(rk_finding *finding, rk_finding_kind kind, int step);

#define rk_finding_say(finding, ...)                                                               \
    rk_text_append((finding)->message, sizeof(finding)->message, __VA_ARGS__)
void rk_finding_add_rank(rk_finding *finding, int rank);
void rk_finding_add_location(rk_finding *finding, const char *location);

void rk_sort_ranks(int *ranks, int count);

// "rank 3", "ranks 0-2,5".
rk_label rk_ranks_label(const int *ranks, int count);

// The same label for ranks that come one at a time. A zeroed one is empty.
typedef struct {
    rk_label runs;   // all but the open one
    int first, last; // of the open run
    int count, unnamed;
} rk_rank_list;

void rk_rank_list_add(rk_rank_list *list, int rank);
rk_label rk_rank_list_label(const rk_rank_list *list);
