// Topologies as text: "dp=4,bn=2,accum=2".
#pragma once

#include "runtime/parallel/topology.h"

enum { RK_MAX_MICROBATCHES = 4096, RK_MAX_BATCH = 1 << 20 };

// Spaces and letter case don't matter. An error quotes the text and names the key.
rk_status rk_parse_topology(const char *text, rk_topology *topology, rk_error *error);

// Room for the members of a world's SyncBatchNorm groups, and every other key.
typedef struct {
    char text[5 * RK_MAX_LISTED_RANKS + 256];
} rk_topology_text;

// The one form in which a topology is printed and stored: keys in a fixed order, defaults left
// out, and "dp=1" if none remains.
rk_topology_text rk_format_topology(const rk_topology *topology);

// Whether it has the values that a text such as "dp=4,accum=1" gives, whatever its other keys.
bool rk_topology_agrees_with(const rk_topology *topology, const char *partial);
