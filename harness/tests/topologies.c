#include "harness/tests/topologies.h"

// 1 half of the time, and otherwise from 2 to `most`.
static int one_or_up_to(rk_rng *rng, int most) {
    return rk_rng_below(rng, 2) ? 1 : 2 + rk_rng_below(rng, most - 1);
}

static int divisor_of(int number, rk_rng *rng) {
    int divisor = 1 + rk_rng_below(rng, number);
    while (number % divisor)
        divisor--;
    return divisor;
}

static void add_optional_keys(rk_topology *topology, unsigned keys, rk_rng *rng) {
    if (keys & RK_KEY_TP && rk_rng_below(rng, 3) && rk_world_size(topology) <= 8) {
        topology->tp = 2 + rk_rng_below(rng, 3);
        topology->sp = rk_rng_below(rng, 2);
    }
    if (keys & RK_KEY_ZERO)
        topology->zero = rk_rng_below(rng, 4);
    if (keys & RK_KEY_SHARD && topology->zero && rk_rng_below(rng, 2))
        topology->shard = divisor_of(topology->dp, rng);
    if (keys & RK_KEY_DTYPE)
        topology->dtype = (rk_dtype[]){RK_F32, RK_BF16, RK_F16}[rk_rng_below(rng, 3)];
}

static void add_experts_and_contexts(rk_topology *topology, unsigned keys, rk_rng *rng) {
    if (keys & RK_KEY_EP && rk_rng_below(rng, 4))
        topology->ep = divisor_of(topology->dp, rng);
    if (keys & RK_KEY_CP && rk_rng_below(rng, 2) && rk_world_size(topology) <= 8)
        topology->cp = 2 + rk_rng_below(rng, 3);
}

// The seed chooses the victim and the point.
static void add_failures(rk_topology *topology, unsigned keys, rk_rng *rng) {
    if (keys & RK_KEY_SAVE)
        topology->save = (rk_save_mode)rk_rng_below(rng, 3);
    if (keys & RK_KEY_FAULT && rk_rng_below(rng, 2))
        topology->fault = (rk_fault_kind)(1 + rk_rng_below(rng, 3));
    if (keys & RK_KEY_RESTART && topology->fault && topology->ep == 1 && !topology->shard &&
        rk_rng_below(rng, 3) == 0)
        topology->restart = 1 + rk_rng_below(rng, 4);
}

rk_topology rk_test_random_topology(rk_rng *rng, unsigned keys) {
    rk_topology topology = RK_ONE_RANK;
    topology.dp = one_or_up_to(rng, 5);
    topology.pp = one_or_up_to(rng, 4);
    topology.dev = one_or_up_to(rng, 3);
    topology.accum = one_or_up_to(rng, 5);
    topology.auto_accum = topology.accum == 1 && rk_rng_below(rng, 6) == 0;
    topology.schedule = (rk_schedule)rk_rng_below(rng, 3);
    topology.batch = rk_rng_below(rng, 3) ? 1 + rk_rng_below(rng, 16) : 0;
    topology.eager = rk_rng_below(rng, 3) ? 0 : (int64_t)16 << rk_rng_below(rng, 8);
    for (int index = 0; index < topology.dp; index++) {
        int companion = rk_rng_below(rng, index + 1);
        rk_set_bn_leader(&topology, index,
                         companion == index ? index : rk_bn_leader(&topology, companion));
    }
    add_optional_keys(&topology, keys, rng);
    add_experts_and_contexts(&topology, keys, rng);
    add_failures(&topology, keys, rng);
    return topology;
}
