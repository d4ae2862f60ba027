// The topologies below a given one.
#include "harness/plan/shrink_candidates.h"

#include "harness/plan/topology_text.h"
#include "reports/tests/support.h"

typedef struct {
    char text[2048];
} listing;

// The first ones, each with a space on either side.
static listing candidates_of(const char *start, int most) {
    rk_candidates candidates = {0};
    rk_error error = {0};
    rk_topology next;
    assert_int_equal(rk_parse_topology(start, &next, &error), RK_OK);
    rk_candidates_start(&candidates, &next);
    listing found = {" "};
    for (int i = 0; i < most && rk_next_candidate(&candidates, &next, &error); i++)
        rk_text_append(found.text, sizeof found.text, "%s ", rk_format_topology(&next).text);
    assert_int_equal(error.status, RK_OK);
    rk_candidates_close(&candidates);
    return found;
}

static void devices_count_first_and_no_key_is_added(void **state) {
    (void)state;
    assert_string_equal(candidates_of("dp=1", 99).text, " dp=1 ");
    assert_string_equal(candidates_of("dp=3,accum=2", 99).text,
                        " dp=1 accum=2 dp=2 dp=2,accum=2 dp=3 dp=3,accum=2 ");
    assert_string_equal(candidates_of("dp=2,pp=2,dev=2", 99).text,
                        " dp=1 dp=2 pp=2 dev=2 dp=2,pp=2 dp=2,dev=2 pp=2,dev=2 dp=2,pp=2,dev=2 ");
    assert_string_equal(candidates_of("accum=auto,mem=4K", 99).text,
                        " dp=1 accum=auto mem=4K accum=auto,mem=4K ");
}

static void groups_take_every_size_and_then_their_own_members(void **state) {
    (void)state;
    assert_string_equal(candidates_of("dp=4,bn=0+2/1+3", 99).text,
                        " dp=1 dp=2 dp=2,bn=1 dp=3 dp=3,bn=1 dp=3,bn=2 dp=3,bn=0+2/1"
                        " dp=4 dp=4,bn=1 dp=4,bn=2 dp=4,bn=3 dp=4,bn=0+2/1+3 ");
}

static void ep_and_shard_take_only_values_that_divide_dp(void **state) {
    (void)state;
    assert_string_equal(candidates_of("dp=4,ep=4", 99).text,
                        " dp=1 dp=2 dp=2,ep=2 dp=3 dp=3,ep=3 dp=4 dp=4,ep=2 dp=4,ep=4 ");
    assert_string_equal(candidates_of("dp=3,shard=3", 99).text,
                        " dp=1 shard=1 dp=2 dp=2,shard=1 dp=2,shard=2 dp=3 dp=3,shard=1"
                        " dp=3,shard=3 ");
}

static void large_counts_go_by_doubling_and_cost_nothing_until_reached(void **state) {
    (void)state;
    assert_mentions(candidates_of("accum=40", 99).text,
                    " accum=7 accum=8 accum=16 accum=32 accum=40 ");
    assert_string_equal(candidates_of("dp=32,pp=32,dev=64,bn=4,accum=4096,batch=65536", 3).text,
                        " dp=1 accum=2 batch=1 ");
}

static void the_start_is_among_them_with_every_key(void **state) {
    (void)state;
    const char *const starts[] = {"dp=2,pp=2,dev=2,bn=1", "accum=2,schedule=afab,batch=2",
                                  "accum=auto,mem=1K,eager=2K"};
    for (int i = 0; i < RK_LENGTH(starts); i++)
        assert_mentions(candidates_of(starts[i], 99).text, rk_label_of(" %s ", starts[i]).text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_count_first_and_no_key_is_added),
        cmocka_unit_test(groups_take_every_size_and_then_their_own_members),
        cmocka_unit_test(ep_and_shard_take_only_values_that_divide_dp),
        cmocka_unit_test(large_counts_go_by_doubling_and_cost_nothing_until_reached),
        cmocka_unit_test(the_start_is_among_them_with_every_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
