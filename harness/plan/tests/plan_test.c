// Numbering cells, and dealing them out to shards.
#include "harness/plan/plan.h"

#include "harness/plan/topology_text.h"
#include "reports/tests/support.h"

enum { PLANS = 3, TOPOLOGIES = 4, SEEDS = 12, MOST_REPEATS = 3 };

typedef struct {
    int of[PLANS][TOPOLOGIES][2][SEEDS][MOST_REPEATS];
} inventory;

static rk_prediction always_shows(const rk_topology *topology) {
    return rk_shows_if(topology != NULL);
}

static const rk_case subject = {.name = "some-case", .batch = 8, .predict = always_shows};

// Seed ranges that overlap at random. `wanted` gets 1 for each sample that they make.
static void add_random_cells(rk_plan *plan, int index, int repeats, rk_rng *rng,
                             inventory *wanted) {
    for (int seed_ranges = rk_rng_below(rng, 12); seed_ranges > 0; seed_ranges--) {
        rk_topology topology = RK_ONE_RANK;
        topology.dp = 1 + rk_rng_below(rng, TOPOLOGIES);
        rk_variant variant = rk_rng_below(rng, 2);
        rk_seeds seeds = {rk_rng_below(rng, SEEDS / 2), 1 + rk_rng_below(rng, SEEDS / 2)};
        rk_error error;
        assert_int_equal(rk_plan_add(plan, &subject, &topology, variant, seeds, &error), RK_OK);
        for (int64_t i = 0; i < seeds.count * repeats; i++)
            wanted->of[index][topology.dp - 1][variant][seeds.first + i / repeats][i % repeats] = 1;
    }
}

// Returns the shard's size.
static int64_t count_shard(rk_rng rng, rk_shard shard, int repeats, inventory *wanted,
                           inventory *dealt) {
    int64_t size = 0;
    for (int64_t index = 0, position = 0; index < PLANS; index++) {
        rk_plan plan = {0};
        add_random_cells(&plan, (int)index, repeats, &rng, wanted);
        rk_plan_seal(&plan, position, shard, repeats);
        for (int64_t i = 0; i < rk_plan_size(&plan); i++) {
            rk_cell cell = rk_plan_cell(&plan, i);
            dealt->of[index][cell.pairing->topology.dp - 1][cell.variant][cell.seed]
                     [cell.sample - 1]++;
        }
        position += plan.cells;
        size += rk_plan_size(&plan) / repeats;
        rk_plan_close(&plan);
    }
    return size;
}

static void shards_are_exactly_the_matrix_and_differ_by_one_cell_at_most(void **state) {
    (void)state;
    rk_rng rng = rk_rng_for(0, "shards");
    for (int round = 0; round < 200; round++) {
        inventory wanted = {0};
        inventory dealt = {0};
        int count = 1 + rk_rng_below(&rng, round % 4 ? 8 : 100);
        int repeats = 1 + rk_rng_below(&rng, MOST_REPEATS);
        int64_t least = INT64_MAX;
        int64_t most = 0;
        for (int number = 1; number <= count; number++) {
            int64_t size = count_shard(rk_rng_for(round, "cells"), (rk_shard){number, count},
                                       repeats, &wanted, &dealt);
            least = size < least ? size : least;
            most = size > most ? size : most;
        }
        assert_memory_equal(&dealt, &wanted, sizeof wanted);
        assert_in_range(most - least, 0, 1);
    }
}

static void neither_of_two_shards_gets_every_other_cell(void **state) {
    (void)state;
    int even = 0;
    for (int i = 0; i < 100; i++)
        even += rk_shard_position((rk_shard){1, 2}, i) % 2 == 0;
    assert_in_range(even, 35, 65);
}

static void a_shard_is_read_strictly(void **state) {
    (void)state;
    static const char *const bad[] = {"",   "1",     "0/2",  "3/2", "1/0",   "/2",
                                      "1/", "1/2/3", "-1/2", "a/b", "1/4097"};
    rk_shard shard;
    rk_error error;
    for (int i = 0; i < RK_LENGTH(bad); i++)
        assert_int_equal(rk_parse_shard(bad[i], &shard, &error), RK_INVALID);
    assert_true(rk_parse_shard("2/3", &shard, &error) == RK_OK && shard.number == 2 &&
                shard.count == 3);
}

static void a_partial_topology_matches_on_its_own_keys_in_any_spelling(void **state) {
    (void)state;
    rk_topology topology;
    rk_error error;
    assert_int_equal(rk_parse_topology("dp=4,bn=2,mem=64K", &topology, &error), RK_OK);
    static const char *const agreeing[] = {"dp=4", "pp=1", "DP = 4, accum=1", "mem=65536",
                                           "bn=0+1/2+3"};
    static const char *const differing[] = {"dp=2",       "dp=4,pp=2", "mem=none",
                                            "bn=0+2/1+3", "bn=all",    "dp=x"};
    for (int i = 0; i < RK_LENGTH(agreeing); i++)
        assert_true(rk_topology_agrees_with(&topology, agreeing[i]));
    for (int i = 0; i < RK_LENGTH(differing); i++)
        assert_false(rk_topology_agrees_with(&topology, differing[i]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shards_are_exactly_the_matrix_and_differ_by_one_cell_at_most),
        cmocka_unit_test(neither_of_two_shards_gets_every_other_cell),
        cmocka_unit_test(a_shard_is_read_strictly),
        cmocka_unit_test(a_partial_topology_matches_on_its_own_keys_in_any_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
