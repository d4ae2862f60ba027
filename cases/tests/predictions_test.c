// Every case's prediction, on topologies that nobody chose. RANKLE_TEST_EFFORT=100 tries more, and
// RANKLE_TEST_CASES=GLOB only some cases.
#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"
#include "harness/tests/topologies.h"

// Often with the keys that the case covers, and now and then all, for its fixed variant.
static rk_topology random_topology(const rk_case *subject, rk_rng *rng) {
    return rk_test_random_topology(rng, rk_rng_below(rng, 3) ? subject->covers : ~0U);
}

// Budgets from too small for one row to enough for all, more of them small than large.
static rk_topology random_budget(const rk_case *subject, rk_rng *rng) {
    (void)subject;
    rk_topology topology = RK_ONE_RANK;
    topology.dp = 1 + rk_rng_below(rng, 3);
    topology.auto_accum = true;
    topology.batch = 1 + rk_rng_below(rng, 24);
    topology.mem = 8192 + rk_rng_below(rng, 1 + 6144 * (topology.batch / topology.dp));
    return topology;
}

static void narrow_to_one_rank(rk_topology *topology) {
    topology->dp = topology->pp = topology->tp = topology->dev = 1;
    topology->sp = false;
}

static void take_stage_and_dtype(rk_topology *topology, const char *text) {
    rk_topology listed;
    rk_error error;
    assert_int_equal(rk_parse_topology(text, &listed, &error), RK_OK);
    topology->zero = listed.zero;
    topology->dtype = listed.dtype;
    if (!listed.zero)
        topology->shard = 0;
}

// Goes on until the case has taken enough of them. Few random topologies have a given ZeRO stage
// and dtype, or a single rank. So a case that skips many is offered the stage and dtype of its
// first topology, and in the end only a single rank.
static void try_topologies(const rk_case *subject, rk_topology (*draw)(const rk_case *, rk_rng *),
                           int wanted) {
    rk_rng rng = rk_rng_for(0, subject->name);
    for (int seed = 0, taken = 0; taken < wanted; seed++) {
        if (seed == 20 * wanted)
            fail_msg("%s skips nearly every topology", subject->name);
        rk_topology topology = draw(subject, &rng);
        if (seed >= 4 * wanted && subject->topologies[0])
            take_stage_and_dtype(&topology, subject->topologies[0]);
        if (seed >= 10 * wanted)
            narrow_to_one_rank(&topology);
        rk_topology_text text = rk_format_topology(&topology);
        rk_test_cell cell = {subject, text.text, RK_FAULTY, .seed = seed};
        bool ran = rk_test_passes_unless_skipped(cell);
        cell.variant = RK_FIXED;
        assert_true(rk_test_passes_unless_skipped(cell) || !ran);
        taken += ran;
    }
}

static rk_case_list all_cases(void) {
    const char *pattern = getenv("RANKLE_TEST_CASES");
    return rk_test_bugs(pattern ? pattern : "*");
}

static void predictions_hold_on_random_topologies(void **state) {
    (void)state;
    rk_case_list cases = all_cases();
    RK_EACH(subject, cases)
        try_topologies(*subject, random_topology, rk_test_rounds(RK_TEST_IS_SANITIZED ? 3 : 8));
    free(cases.items);
}

static void predictions_hold_on_random_memory_budgets(void **state) {
    (void)state;
    rk_case_list cases = all_cases();
    RK_EACH(subject, cases)
        if ((*subject)->covers & RK_KEY_MEM)
            try_topologies(*subject, random_budget, rk_test_rounds(12));
    free(cases.items);
}

// `repro` prints "It stays hidden here because REASON."
static void require_a_reason_if_hidden(const rk_case *subject, rk_topology topology) {
    if (topology.batch == 0)
        topology.batch = subject->batch;
    rk_prediction prediction = subject->predict(&topology);
    if (prediction.shows || prediction.skip)
        return;
    const char *reason = prediction.why_hidden;
    if (!reason || !reason[0] || reason[strlen(reason) - 1] == '.')
        fail_msg("%s hides on %s, and must say why in a clause without a full stop", subject->name,
                 rk_format_topology(&topology).text);
}

// No cell runs, so this can try many more topologies.
static void a_prediction_that_hides_says_why(void **state) {
    (void)state;
    rk_case_list cases = all_cases();
    RK_EACH(entry, cases) {
        const rk_case *subject = *entry;
        rk_rng rng = rk_rng_for(0, subject->name);
        for (int i = 0; i < rk_test_rounds(1000); i++) {
            require_a_reason_if_hidden(subject, rk_test_random_topology(&rng, subject->covers));
            if (subject->covers & RK_KEY_MEM)
                require_a_reason_if_hidden(subject, random_budget(subject, &rng));
        }
    }
    free(cases.items);
}

// A signal makes a job save at a step that its case did not choose.
static void fixed_variants_survive_a_signal(void **state) {
    (void)state;
    rk_case_list cases = all_cases();
    RK_EACH(subject, cases)
        if (!(*subject)->command)
            rk_test_passes_unless_skipped(
                (rk_test_cell){*subject, "dp=2,fault=signal", RK_FIXED, .seed = 0});
    free(cases.items);
}

// Upstream runs other code there, so a clean cell would say nothing about the mistake.
static void a_mistake_is_skipped_where_its_code_is_not_used(void **state) {
    (void)state;
    static const struct {
        const char *name, *topology;
    } table[] = {
        {"overlap-grads-read-before-reduce-scatter-done", "dp=2,zero=3"},
        {"zero2-accumulator-reset-on-every-backward", "dp=2,accum=2,zero=3"},
        {"bf16-last-microbatch-added-after-allreduce", "dp=2,accum=2,zero=2,dtype=bf16"},
        {"bf16-last-microbatch-added-after-allreduce", "dp=2,accum=2,zero=1"},
        {"resume-broadcast-omits-optimizer-options", "dp=2,zero=1"},
        {"zero-resume-repartitions-with-different-padding", "dp=2"},
        {"muon-orthogonalises-partly-reduced-gradient", "dp=2"},
    };
    for (int i = 0; i < RK_LENGTH(table); i++) {
        rk_case_list cases = rk_test_bugs(table[i].name);
        rk_test_cell cell = {cases.items[0], table[i].topology, RK_FAULTY, .seed = 0};
        assert_false(rk_test_passes_unless_skipped(cell));
        cell.variant = RK_FIXED;
        assert_true(rk_test_passes_unless_skipped(cell));
        free(cases.items);
    }
}

// 10 layers on 10 ranks pass the weaker check, so that cannot be what hides the bug.
static void a_share_of_less_than_a_chunk_has_a_reason_of_its_own(void **state) {
    (void)state;
    rk_case_list cases = rk_test_bugs("pp-interleaved-floor-division-drops-layers");
    rk_topology topology = RK_ONE_RANK;
    topology.pp = 10;
    topology.schedule = RK_INTERLEAVED;
    assert_non_null(strstr(cases.items[0]->predict(&topology).why_hidden, "less than one chunk"));
    free(cases.items);
}

static rk_prediction only_on_one_rank(const rk_topology *topology) {
    return rk_world_size(topology) == 1 && topology->dev == 1 && topology->accum == 1
               ? rk_shows_if(false)
               : rk_skip("it takes one rank, one device and one microbatch");
}

static void change_nothing(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    (void)scenario;
}

static void a_case_may_take_only_one_rank(void **state) {
    (void)state;
    const rk_case subject = {.name = "one-rank",
                             .predict = only_on_one_rank,
                             .batch = 4,
                             .setup = rk_set_up_mlp,
                             .mistake = change_nothing};
    try_topologies(&subject, random_topology, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(predictions_hold_on_random_topologies),
        cmocka_unit_test(predictions_hold_on_random_memory_budgets),
        cmocka_unit_test(a_prediction_that_hides_says_why),
        cmocka_unit_test(fixed_variants_survive_a_signal),
        cmocka_unit_test(a_mistake_is_skipped_where_its_code_is_not_used),
        cmocka_unit_test(a_share_of_less_than_a_chunk_has_a_reason_of_its_own),
        cmocka_unit_test(a_case_may_take_only_one_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
