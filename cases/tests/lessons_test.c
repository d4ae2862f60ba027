// What `repro` takes from each built-in case itself: its model, and both sides of its mistake.
#include <stdlib.h>

#include "harness/case/catalogue.h"
#include "harness/lesson/mistake.h"
#include "harness/plan/topology_text.h"
#include "reports/tests/support.h"
#include "runtime/base/path.h"

static rk_model_summary summary_of(const rk_case *subject) {
    rk_topology topology;
    rk_model_summary summary;
    rk_error error;
    assert_int_equal(rk_parse_topology(subject->topologies[0], &topology, &error), RK_OK);
    topology.batch = topology.batch ? topology.batch : subject->batch;
    assert_int_equal(rk_summarize_model(subject, &topology, 0, 0, &summary, &error), RK_OK);
    if (!summary.text[0])
        fail_msg("%s has no model to show", subject->name);
    return summary;
}

static void check_mistake(const rk_source_tree *tree, const rk_case *subject,
                          const rk_model_summary *summary) {
    rk_mistake mistake;
    rk_error error;
    if (rk_read_mistake(tree, subject, summary, &mistake, &error) != RK_OK)
        fail_msg("%s: %s", subject->name, error.message);
    assert_true(summary->has_run_mistake);
    assert_true(mistake.swap_count > 0 || mistake.whole.count > 0);
    for (const rk_swap *swap = mistake.swaps; swap < mistake.swaps + mistake.swap_count; swap++) {
        if (swap->fixed_is == RK_FIXED_UNCLEAR)
            fail_msg("%s: the source does not make plain what %s is in the fixed variant; see "
                     "docs/writing-a-case.md",
                     subject->name, swap->field.text);
        assert_true(swap->faulty.count > 0);
        assert_int_equal(swap->fixed.count > 0, swap->fixed_is == RK_FIXED_FUNCTION);
    }
}

static void every_case_shows_its_model_and_both_sides(void **state) {
    (void)state;
    rk_source_tree tree = {0};
    rk_case_list cases;
    rk_error error;
    rk_path include = rk_path_of("%s/include", getenv("RANKLE_BUILD"));
    assert_int_equal(rk_add_shipped_sources(&tree, include.text, &error), RK_OK);
    assert_int_equal(rk_select_cases(&(rk_catalogue){0}, NULL, 0, &cases, &error), RK_OK);
    assert_true(cases.count > 100);
    RK_EACH(subject, cases) {
        rk_model_summary summary = summary_of(*subject);
        if (rk_has_faulty_variant(*subject))
            check_mistake(&tree, *subject, &summary);
    }
    free(cases.items);
    rk_source_tree_close(&tree);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_case_shows_its_model_and_both_sides)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
