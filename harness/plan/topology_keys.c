#include "harness/plan/topology_keys.h"

#include "harness/case/case.h"
#include "harness/plan/topology_text.h"

static const char *const schedules[] = {
    [RK_1F1B] = "1f1b", [RK_AFAB] = "afab", [RK_INTERLEAVED] = "interleaved"};
static const char *const dtypes[] = {[RK_F32] = "f32", [RK_BF16] = "bf16", [RK_F16] = "f16"};
static const char *const saves[] = {
    [RK_NO_SAVES] = "none", [RK_SYNC_SAVES] = "sync", [RK_ASYNC_SAVES] = "async"};
static const char *const faults[] = {
    [RK_NO_FAULT] = "none", [RK_KILL] = "kill", [RK_SIGNAL] = "signal", [RK_DELAY] = "delay"};

#define KEY(field, its_kind)                                                                       \
    .name = #field, .offset = offsetof(rk_topology, field),                                        \
    .size = sizeof((rk_topology){0}.field), .kind = RK_KIND_##its_kind
#define RANGE(from, to) .least = (from), .most = (to)
#define NAMES(array) .words = (array), .most = RK_LENGTH(array) - 1
#define NO_PREDICTION "the case makes no prediction "

// `bn` needs `dp` before it.
const rk_topology_key rk_topology_keys[] = {
    {KEY(dp, AXIS), RANGE(1, RK_MAX_RANKS)},
    {KEY(pp, AXIS), RANGE(1, RK_MAX_RANKS)},
    {KEY(tp, AXIS), RANGE(1, RK_MAX_RANKS),
     .coverage = {RK_KEY_TP, NO_PREDICTION "under tensor parallelism", .fixed_runs = true}},
    {KEY(dev, AXIS), RANGE(1, RK_MAX_DEVICES)},
    {KEY(bn, BN_GROUPS), RANGE(1, RK_MAX_RANKS),
     .expected = "a group size, or the groups' members as in 0+2/1+3"},
    {KEY(accum, COUNT), RANGE(1, RK_MAX_MICROBATCHES),
     .auto_offset = offsetof(rk_topology, auto_accum)},
    {KEY(schedule, ENUM), NAMES(schedules), .expected = "afab, 1f1b or interleaved"},
    {KEY(batch, COUNT), RANGE(1, RK_MAX_BATCH)},
    {KEY(mem, BYTES), .least = 1,
     .coverage = {RK_KEY_MEM, NO_PREDICTION "under a memory budget", .fixed_runs = false}},
    {KEY(eager, BYTES)},
    {KEY(sp, BOOLEAN)},
    {KEY(zero, COUNT), RANGE(0, 3), .expected = "0, 1, 2 or 3",
     .coverage = {RK_KEY_ZERO, NO_PREDICTION "under ZeRO", .fixed_runs = true}},
    {KEY(dtype, ENUM), NAMES(dtypes), .expected = "f32, bf16 or f16",
     .coverage = {RK_KEY_DTYPE, NO_PREDICTION "in low precision", .fixed_runs = true}},
    {KEY(ep, COUNT), RANGE(1, RK_MAX_RANKS),
     .coverage = {RK_KEY_EP, NO_PREDICTION "under expert parallelism", .fixed_runs = true}},
    {KEY(cp, AXIS), RANGE(1, RK_MAX_RANKS),
     .coverage = {RK_KEY_CP, NO_PREDICTION "under context parallelism", .fixed_runs = true}},
    {KEY(shard, COUNT), RANGE(1, RK_MAX_RANKS),
     .coverage = {RK_KEY_SHARD, NO_PREDICTION "under hybrid sharding", .fixed_runs = true}},
    {KEY(save, ENUM), NAMES(saves), .expected = "none, sync or async",
     .coverage = {RK_KEY_SAVE, NO_PREDICTION "for a job that saves", .fixed_runs = true}},
    {KEY(fault, ENUM), NAMES(faults), .expected = "none, kill, signal or delay",
     .coverage = {RK_KEY_FAULT, NO_PREDICTION "under this fault", .fixed_runs = true}},
    {KEY(victim, COUNT), RANGE(0, RK_MAX_RANKS - 1)},
    {KEY(at, COUNT), RANGE(1, 1 << 24)},
    {KEY(restart, COUNT), RANGE(1, RK_MAX_RANKS),
     .coverage = {RK_KEY_RESTART, NO_PREDICTION "for a restart on other ranks",
                  .fixed_runs = true}},
};
const int rk_topology_key_count = RK_LENGTH(rk_topology_keys);
_Static_assert(RK_LENGTH(rk_topology_keys) <= RK_MAX_TOPOLOGY_KEYS, "raise the limit");

// A field is a bool, an int64_t, or an int or an enum of its size.
int64_t rk_key_value(const rk_topology_key *key, const rk_topology *topology) {
    const void *field = (const char *)topology + key->offset;
    if (key->size == sizeof(bool))
        return *(const bool *)field;
    return key->size == sizeof(int) ? *(const int *)field : *(const int64_t *)field;
}

void rk_key_set(const rk_topology_key *key, rk_topology *topology, int64_t value) {
    void *field = (char *)topology + key->offset;
    if (key->size == sizeof(bool))
        *(bool *)field = value;
    else if (key->size == sizeof(int))
        *(int *)field = (int)value;
    else
        *(int64_t *)field = value;
}

int64_t rk_key_default(const rk_topology_key *key) {
    return rk_key_value(key, &RK_ONE_RANK);
}

bool rk_key_is_auto(const rk_topology_key *key, const rk_topology *topology) {
    return key->auto_offset && *(const bool *)((const char *)topology + key->auto_offset);
}

void rk_key_set_auto(const rk_topology_key *key, rk_topology *topology) {
    *(bool *)((char *)topology + key->auto_offset) = true;
}
