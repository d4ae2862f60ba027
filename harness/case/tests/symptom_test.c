// A case's symptom, and the findings that go with it.
#include <string.h>

#include "harness/case/catalogue.h"
#include "harness/tests/cells.h"

static rk_case case_with(rk_finding_kind finding, rk_symptom symptom) {
    return (rk_case){.name = "a",
                     .family = "b",
                     .summary = "c",
                     .source = "d",
                     .origin = RK_GUARD,
                     .mechanism = "e",
                     .fix = "f",
                     .finding = finding,
                     .symptom = symptom,
                     .predict = rk_test_always_shows,
                     .topologies = {"dp=1"},
                     .batch = 1,
                     .setup = rk_set_up_mlp,
                     .mistake = rk_set_up_mlp};
}

static void only_a_mismatch_and_an_error_have_a_choice_of_symptom(void **state) {
    (void)state;
    // The one that follows from the finding is first.
    static const char *const allowed[] = {
        [RK_CRASH] = "error",
        [RK_RACE] = "silent",
        [RK_COLLECTIVE_MISMATCH] = "hang error",
        [RK_ERROR] = "error hang",
        [RK_DEADLOCK] = "hang",
        [RK_TIMEOUT] = "hang",
        [RK_REPLICA_DIVERGENCE] = "silent",
        [RK_REFERENCE_DIVERGENCE] = "silent",
        [RK_LEAK] = "silent",
    };
    for (rk_finding_kind kind = RK_CRASH; kind <= RK_LEAK; kind++) {
        rk_case plain = case_with(kind, 0);
        assert_ptr_equal(strstr(allowed[kind], rk_symptom_name(rk_symptom_of(&plain))),
                         allowed[kind]);
        for (rk_symptom symptom = RK_SYMPTOM_HANG; symptom <= RK_SYMPTOM_SILENT; symptom++) {
            rk_case subject = case_with(kind, symptom);
            rk_error error;
            assert_int_equal(rk_symptom_of(&subject), symptom);
            assert_int_equal(rk_validate_case(&subject, &error),
                             strstr(allowed[kind], rk_symptom_name(symptom)) ? RK_OK : RK_INVALID);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_mismatch_and_an_error_have_a_choice_of_symptom)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
