// Real jobs whose copies part, each with its cause, and jobs whose tensors differ by design.
#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/exec/tests/jobs.h"

#define FOUND(step) "replica-divergence in step " #step ": "
#define WARNED(step) "copy-divergence in step " #step ": "

// The cell's alarm, or else "quiet" and its first gap of this check, begins with `start`.
typedef struct {
    const char *script, *variant, *start, *mentions;
} sample;

static rk_path outcome_of(const json_t *cell) {
    const json_t *alarm = json_object_get(cell, "finding");
    const json_t *warning = NULL;
    size_t index = 0;
    json_array_foreach(json_object_get(cell, "warnings"), index, warning) {
        if (!json_is_object(alarm) && strcmp(rk_text_in(warning, "kind"), "copy-divergence") == 0)
            alarm = warning;
    }
    if (json_is_object(alarm))
        return rk_path_of("%s in step %d: %s", rk_text_in(alarm, "kind"),
                          (int)rk_integer_in(alarm, "step"), rk_text_in(alarm, "message"));
    const char *gap = strstr(rk_text_in(cell, "not_checked"), "replicas: ");
    return rk_path_of("quiet, %s", gap ? gap : "in full");
}

static void each_gets_its_alarm_and_cause(void **state) {
    static const sample samples[] = {
        {"copies", "bypass", FOUND(0), "bypassed DDP"},
        {"copies", "no-sync", FOUND(5), "under no_sync"},
        {"copies", "unused", FOUND(0), "the unused parameter spare.weight"},
        {"copies", "static-graph", FOUND(0), "not reduced"},
        {"copies", "unfrozen", FOUND(0) "up.bias", "it was frozen when DDP was built"},
        {"copies", "rate", FOUND(5), "learning rates differ from step 5 (0.1 on rank 0, and 0.05"},
        {"copies", "fsdp-rate", FOUND(5), "learning rates differ from step 5"},
        {"copies", "rescale", FOUND(5) "up.weight", "changed after the reduction"},
        {"copies", "sign", FOUND(5) "up.weight", "the weight or the optimizer's state"},
        {"copies", "skip", FOUND(5), "rank 1 skipped a step"},
        {"copies", "no-broadcast", FOUND(0), "started apart"},
        {"copies", "tp-rows", FOUND(0) "down.bias", "different rows"},
        {"copies", "no-reduction", WARNED(0), "not reduced"},
        {"copies", "no-ddp", WARNED(0), "started apart"},
        {"copies", "fsdp-loads", WARNED(0), "only rank 0 has loaded its weights"},
        {"copies", "head", WARNED(0) "bias", "not reduced"},
        {"copies", "teacher", WARNED(0), "frozen, and the copies started apart"},
        {"copies", "centre", WARNED(0) "centre", "buffer"},
        {"tied_stages", "apart", WARNED(0), "tied weight"},
        {"tied_stages", "summed", "quiet", "in full"},
        {"copies", "broadcast-centre", "quiet", "in full"},
        {"copies", "trial-step", "quiet", "in full"},
        {"copies", "metric", "quiet", "in full"},
        {"copies", "flat", "quiet", "in full"},
        {"copies", "fsdp", "quiet", "in full"},
        {"copies", "fsdp-broadcasts", "quiet", "in full"},
        {"copies", "experts", "quiet", "replicas: "},
        {"copies", "local-sgd", "quiet", "averages the parameters themselves"},
    };
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        rk_path text = rk_path_of(
            "summary: x\ncommand: [python3, '%s.py', %s]\nworlds: [2]\nno_check: [reference]\n",
            rk_test_job_path(samples[i].script).text, samples[i].variant);
        rk_test_write_file(rk_test_path(state, rk_label_of("%d.yaml", i).text).text, text.text,
                           strlen(text.text));
    }
    rk_test_process process;
    rk_test_start(&process,
                  (rk_test_command){WORDS("run", "--cases=.", "--warm", "--json", "--timeout=100"),
                                    .folder = *state});
    rk_test_await_lines(&process, RK_LENGTH(samples));
    json_t *cells = rk_test_json_lines(process.out);
    assert_int_equal(json_array_size(cells), RK_LENGTH(samples));
    for (int i = 0; i < RK_LENGTH(samples); i++) {
        const json_t *cell = json_array_get(cells, i);
        const sample *wanted = &samples[strtol(rk_text_in(cell, "case"), NULL, 10)];
        rk_path outcome = outcome_of(cell);
        if (strncmp(outcome.text, wanted->start, strlen(wanted->start)) != 0 ||
            !strstr(outcome.text, wanted->mentions))
            fail_msg("%s: %s", wanted->variant, outcome.text);
    }
    json_decref(cells);
    rk_test_finish(&process, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(each_gets_its_alarm_and_cause)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
