// Real PyTorch jobs that `data` and `updates` must warn of, and near misses that they must not.
#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/exec/tests/jobs.h"

typedef struct {
    const char *way;      // the script's argument
    const char *mentions; // in "KIND STEP: MESSAGE" of its only alarm; NULL if it has none
    bool has_no_peers;    // so that `data` may not apply
} variant;

static void check_cell(const json_t *cell, const variant *expected) {
    const json_t *warnings = json_object_get(cell, "warnings");
    const json_t *finding = json_object_get(cell, "finding");
    const json_t *alarm = json_is_object(finding) ? finding : json_array_get(warnings, 0);
    rk_path told = rk_path_of("%s %d: %s", rk_text_in(alarm, "kind"),
                              (int)rk_integer_in(alarm, "step"), rk_text_in(alarm, "message"));
    const char *gaps = rk_text_in(cell, "not_checked");
    bool is_right = expected->mentions ? strstr(told.text, expected->mentions) != NULL
                                       : !alarm && strcmp(rk_text_in(cell, "verdict"), "pass") == 0;
    if (!is_right || json_array_size(warnings) > 1 || strstr(gaps, "updates:") ||
        strstr(gaps, expected->has_no_peers ? "data: the probe" : "data:"))
        fail_msg("%s: %s", expected->way, json_dumps(cell, 0));
}

static void assert_variants(void **state, const char *script, const variant *variants, int count,
                            int status) {
    for (int i = 0; i < count; i++) {
        rk_path text = rk_path_of("summary: x\ncommand: [python3, '%s', %s]\nworlds: [2]\n"
                                  "no_check: [replicas, reference]\n",
                                  rk_test_job_path(script).text, variants[i].way);
        rk_test_write_file(rk_test_path(state, rk_label_of("%d.yaml", i).text).text, text.text,
                           strlen(text.text));
    }
    rk_test_process process;
    rk_test_start(&process,
                  (rk_test_command){WORDS("run", "--cases=.", "--warm", "--json", "--timeout=100"),
                                    .folder = *state});
    rk_test_await_lines(&process, count);
    json_t *cells = rk_test_json_lines(process.out);
    assert_int_equal(json_array_size(cells), count);
    for (int i = 0; i < count; i++) {
        const json_t *cell = json_array_get(cells, i);
        check_cell(cell, &variants[strtol(rk_text_in(cell, "case"), NULL, 10)]);
    }
    json_decref(cells);
    rk_test_finish(&process, status);
}

static void samples_that_repeat_are_found(void **state) {
    static const variant variants[] = {
        {"stream", .mentions = "repeated-samples 0: ranks 0,1 train one model on the same batches"},
        {"no-sampler", .mentions = "the same batches, from the loader at"},
        {"noised", .mentions = "the same batches, from the loader at"},
        {"wrong-rank", .mentions = "their first 98 rows hold 49 distinct ones"},
        {"own-shuffles", .mentions = "overlapping samples, from the loader at"},
        {"one-seed", .mentions = "the same batches, which it is given at"},
        {"workers", .mentions = "the 2 workers of the loader at"},
        {"no-set-epoch", .mentions = "has one order in all its 2 epochs"},
        {"counts-padding", .mentions = "evaluation-padding 7: the evaluation at"},
        {"parallel-rows", .mentions = "replica-divergence 0: ranks 0 and 1 are tensor-parallel"},
        {.way = "split-workers"},
        {.way = "own-seeds"},
        {.way = "sliced"},
        {.way = "skips"},
        {.way = "already-cut"},
        {.way = "replacement"},
        {.way = "few-distinct"},
        {.way = "unshuffled"},
        {.way = "drops-padding"},
        {.way = "whole-validation"},
        {.way = "tensor-parallel"},
        {.way = "sharded-input"},
        {"splits-inside", .has_no_peers = true},
    };
    assert_variants(state, "samples.py", variants, RK_LENGTH(variants), 1);
}

static void steps_that_do_not_train_are_found(void **state) {
    static const variant variants[] = {
        {"copied", .mentions = "untrained-parameters 0: body.0.weight and 5 other parameters"},
        {"new-head", .mentions = "predates them"},
        {"unfrozen", .mentions = "untrained-parameters 2: body.0.weight and 3 other parameters"},
        {"plain-list", .mentions = "their module is not a submodule"},
        {"head-left-out", .mentions = "holds all that comes before them"},
        {"name-missed", .mentions = "untrained-parameters 0: the elements of body.3.bias"},
        {"ends-early", .mentions = "zero-learning-rate 6:"},
        {"input", .mentions = "5: NaN is first seen on rank 1, in the input of module body.0"},
        {"output", .mentions = "5: NaN is first seen on rank 1, in the output of module body.2"},
        {"wide-output", .mentions = "on rank 1, in the output of module body.2"},
        {"deep", .mentions = "9: NaN is first seen on rank 1, in the output of module body.2.0 "},
        {"gradient", .mentions = "on rank 1, in the gradient of the output of module body.1"},
        {.way = "backbone-left-out"},
        {.way = "teacher"},
        {.way = "by-hand"},
        {.way = "other-optimizer"},
        {.way = "warm-up-and-decay"},
        {.way = "restarts"},
        {.way = "mask"},
        {.way = "scaler"},
    };
    assert_variants(state, "steps.py", variants, RK_LENGTH(variants), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(samples_that_repeat_are_found),
        FOLDER_TEST(steps_that_do_not_train_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
