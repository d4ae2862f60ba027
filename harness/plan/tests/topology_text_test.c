#include "harness/plan/topology_text.h"

#include <string.h>

#include "reports/tests/support.h"
#include "runtime/base/random.h"

static rk_topology parse(const char *text) {
    rk_topology topology;
    rk_error error;
    if (rk_parse_topology(text, &topology, &error) != RK_OK)
        fail_msg("%s", error.message);
    return topology;
}

static void a_topology_has_one_form(void **state) {
    (void)state;
    const char *const forms[][2] = {
        {"pp=1,tp=1,dev=1,bn=all,accum=1,schedule=1f1b,mem=none,eager=0,sp=0,zero=0,dtype=f32",
         "dp=1"},
        {"eager=1024,mem=65536,batch=9,schedule=afab,accum=2,bn=2,dev=3,pp=2,dp=4",
         "dp=4,pp=2,dev=3,bn=2,accum=2,schedule=afab,batch=9,mem=64K,eager=1K"},
        {" DP = 02 , Accum=AUTO, mem = 2048 KiB ", "dp=2,accum=auto,mem=2M"},
        {"Dp=2 TP = 2\tsp=True mem=64 K", "dp=2,tp=2,mem=64K,sp=1"},
        {"mem=1025", "mem=1025"},
        {"dp=4,bn=4", "dp=4"},
        {"dp=4,bn=9", "dp=4"},
        {"dp=3,bn=2+1+0", "dp=3"},
        {"dp=3,bn=2/1+0", "dp=3,bn=2"},
        {"dp=3,bn=2/0/1", "dp=3,bn=1"},
        {"dp=3,bn=0/1+2", "dp=3,bn=0/1+2"},
        {"dp=4,bn=3+1/2+0", "dp=4,bn=0+2/1+3"},
    };
    for (int i = 0; i < RK_LENGTH(forms); i++) {
        rk_topology topology = parse(forms[i][0]);
        assert_string_equal(rk_format_topology(&topology).text, forms[i][1]);
    }
}

static int64_t random_size(rk_rng *rng) {
    int64_t digits = rk_rng_below(rng, 2) ? rk_rng_below(rng, 2000) : 0;
    return digits << rk_rng_below(rng, 52);
}

static rk_topology random_topology(rk_rng *rng, int dp) {
    rk_topology topology = RK_ONE_RANK;
    topology.dp = dp;
    topology.pp = 1 + rk_rng_below(rng, RK_MAX_RANKS / dp);
    topology.dev = 1 + rk_rng_below(rng, RK_MAX_DEVICES);
    topology.auto_accum = rk_rng_below(rng, 4) == 0;
    topology.accum = topology.auto_accum ? 1 : 1 + rk_rng_below(rng, 3);
    topology.schedule = (rk_schedule)rk_rng_below(rng, 3);
    topology.batch = rk_rng_below(rng, 3);
    topology.mem = random_size(rng);
    topology.eager = random_size(rng);
    for (int index = 0; index < dp; index++) {
        int companion = rk_rng_below(rng, index + 1);
        rk_set_bn_leader(&topology, index,
                         companion == index ? index : rk_bn_leader(&topology, companion));
    }
    return topology;
}

static void any_topology_survives_being_printed_and_read(void **state) {
    (void)state;
    rk_rng rng = rk_rng_for(0, "topologies");
    for (int round = 0; round < 2000; round++) {
        rk_topology a = random_topology(&rng, round < 3 ? RK_MAX_LISTED_RANKS : 1 + round % 8);
        rk_topology b = parse(rk_format_topology(&a).text);
        assert_true(a.dp == b.dp && a.pp == b.pp && a.dev == b.dev && a.accum == b.accum);
        assert_true(a.auto_accum == b.auto_accum && a.schedule == b.schedule);
        assert_true(a.batch == b.batch && a.mem == b.mem && a.eager == b.eager);
        for (int index = 0; index < a.dp; index++)
            assert_int_equal(rk_bn_leader(&a, index), rk_bn_leader(&b, index));
    }
}

static void assert_refused(const char *text, rk_status status, const char *cause) {
    rk_topology topology;
    rk_error error = {0};
    rk_parse_topology(text, &topology, &error);
    assert_mentions(error.message, rk_label_of("topology '%.80s'", text).text, cause);
    assert_int_equal(error.status, status);
}

static void each_error_quotes_the_text_and_gives_the_cause(void **state) {
    (void)state;
    const char *const errors[][2] = {
        {"", "key=value"},
        {"dp", "'dp' is not of the form key=value"},
        {"dp=", "key=value"},
        {"dp=2,", "key=value"},
        {"ranks=2", "'ranks' is no key"},
        {"dp=2,dp=2", "dp is given twice"},
        {"dp=16384,pp=16384,tp=16384", "is 4398046511104 ranks"},
        {"dp=0", "dp must be a whole number from 1 to 131072, not '0'"},
        {"dp=2000,bn=0+1/2", "bn can list the members of at most 1024 data-parallel ranks"},
        {"dp=1 2", "not '1 2'"},
        {"dp=4294967298", "dp must be"},
        {"pp=-1", "pp must be"},
        {"dp=8192,pp=32", "262144 ranks"},
        {"dp=65536,pp=65536,tp=65536,cp=65536", "is 18446744073709551616 ranks"},
        {"dev=65", "dev must be"},
        {"accum=many", "accum must be auto or"},
        {"batch=1.5", "batch must be"},
        {"schedule=gpipe", "afab, 1f1b or interleaved, not 'gpipe'"},
        {"mem=0", "mem must be a size"},
        {"eager=lots", "eager must be a size"},
        {"dp=2,bn=0", "bn must be a group size"},
        {"dp=2,bn=0+2", "bn lists '2', but the data-parallel ranks are 0 to 1"},
        {"dp=2,bn=0//1", "bn lists ''"},
        {"dp=2,bn=0+1/1", "rank 1 twice"},
        {"dp=3,bn=0+2", "rank 1 without a group"},
    };
    for (int i = 0; i < RK_LENGTH(errors); i++)
        assert_refused(errors[i][0], RK_INVALID, errors[i][1]);
    char endless[2 * sizeof(rk_topology_text)] = "";
    memset(endless, 'x', sizeof endless - 1);
    assert_refused(endless, RK_INVALID, "longer than");
}

static void sharding_and_precision_have_their_ranges(void **state) {
    (void)state;
    assert_refused("dp=4096,tp=64", RK_INVALID, "262144 ranks");
    assert_refused("sp=2", RK_INVALID, "sp must be 0 or 1");
    assert_refused("dp=2,zero=4", RK_INVALID, "zero must be 0, 1, 2 or 3");
    assert_refused("dtype=f64", RK_INVALID, "dtype must be f32, bf16 or f16");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_topology_has_one_form),
        cmocka_unit_test(any_topology_survives_being_printed_and_read),
        cmocka_unit_test(each_error_quotes_the_text_and_gives_the_cause),
        cmocka_unit_test(sharding_and_precision_have_their_ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
