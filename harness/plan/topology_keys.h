// The keys of a topology, in one table. Parsing, printing, matrix files, shrinking, skipping and
// the shell's completion all follow it, so a new key is a field of rk_topology and a row here.
#pragma once

#include "runtime/parallel/topology.h"

// How a key is written, and the values that `rankle shrink` tries between its default and the
// value that it starts from.
typedef enum {
    RK_KIND_AXIS,      // a number that multiplies the devices; every value is tried
    RK_KIND_COUNT,     // any other number; small values are tried one by one, and then doubled
    RK_KIND_BN_GROUPS, // a group size, tried as a count is, or a list of each group's members
    // Of these, only the default and the starting value are tried.
    RK_KIND_BOOLEAN,
    RK_KIND_BYTES, // a size such as 64K, or "none"
    RK_KIND_ENUM,
} rk_key_kind;

// A key's default is its value in RK_ONE_RANK.
typedef struct {
    const char *name;
    size_t offset, size; // of its field in rk_topology
    rk_key_kind kind;
    int least, most;          // a size has only a least value
    const char *const *words; // an enum's names by value, up to `most`; NULL for a value it refuses
    const char *expected;     // optional: how an error describes its values
    size_t auto_offset;       // optional: of the bool that the value "auto" sets

    // Optional: away from the default, a case whose `covers` lacks the bit gets this skip.
    struct {
        unsigned bit;
        const char *skip;
        bool fixed_runs;
    } coverage;
} rk_topology_key;

enum { RK_MAX_TOPOLOGY_KEYS = 24 };

// In the order in which they are read and printed, and in which shrinking raises them.
extern const rk_topology_key rk_topology_keys[];
extern const int rk_topology_key_count;

int64_t rk_key_value(const rk_topology_key *key, const rk_topology *topology);
void rk_key_set(const rk_topology_key *key, rk_topology *topology, int64_t value);
int64_t rk_key_default(const rk_topology_key *key);

bool rk_key_is_auto(const rk_topology_key *key, const rk_topology *topology);
void rk_key_set_auto(const rk_topology_key *key, rk_topology *topology);
