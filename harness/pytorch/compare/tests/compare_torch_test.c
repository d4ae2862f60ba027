// Pairs of real runs. They are the cells of one matrix, so that all share one import of torch.
#include <stdlib.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/cli/own_command.h"
#include "harness/pytorch/exec/tests/jobs.h"
#include "harness/run/run_matrix.h"

typedef struct {
    const char *options[2][4]; // of jobs/compared.py
    const char *mentions;      // in "step N: message"; NULL if the runs agree
    int first_world;           // 0 for 2, as the second always has
} pair;

static const pair pairs[] = {
    {{{NULL}, {"accumulate", "foreach", "evaluates"}}, NULL, 1},
    {{{"fsdp1"}, {"fsdp2"}}, NULL, 0},
    {{{NULL}, {"bf16"}}, NULL, 0},
    {{{"dropout"}, {"dropout", "resumes", "dcp"}}, NULL, 0},
    {{{NULL}, {"tanh"}}, "step 0: the output of mlp.1 differs", 0},
    {{{NULL}, {"omits"}}, "first run's optimizer gets a gradient for mlp.3.bias", 0},
    {{{NULL}, {"decays"}}, "step 3: the optimizer's setting lr is 0.01 in the first run", 0},
    {{{"accumulate"}, {"accumulate", "sums", "fsdp1"}}, "step 0: the gradient of mlp.3.bias", 0},
    {{{"dropout"}, {"dropout", "resumes", "loses-optimizer"}}, "step 4: the optimizer's state", 0},
    {{{"dropout", "resumes", "loses-generator"}, {"dropout"}}, "draw other random numbers", 0},
    {{{"dropout"}, {"dropout", "resumes", "loses-weights"}}, "step 4: the weights differ at", 0},
    {{{"dropout"}, {"dropout", "resumes", "restarts-epoch"}}, "step 4: the inputs differ", 0},
    {{{"numbers-unseeded"}, {"numbers-unseeded"}}, "does not even repeat itself", 0},
};

typedef struct {
    rk_label name;
    const char *words[2][6];
    rk_compared_command compared[2];
    rk_case_command command;
    rk_case subject;
} made_case;

static void make_case(made_case *made, int index, const char *script, const char *folder) {
    *made = (made_case){.name = rk_label_of("%d", index)};
    for (int side = 0; side < 2; side++) {
        made->words[side][0] = "python3";
        made->words[side][1] = script;
        memcpy(made->words[side] + 2, pairs[index].options[side], sizeof pairs->options[side]);
        int world = side == 0 && pairs[index].first_world ? pairs[index].first_world : 2;
        made->compared[side] =
            (rk_compared_command){"a line", .words = made->words[side], .world_size = world};
    }
    made->command =
        (rk_case_command){.fixed = made->words[1], .folder = folder, .compared = made->compared};
    made->subject = (rk_case){.name = made->name.text,
                              .family = "compare",
                              .summary = "",
                              .source = "",
                              .command = &made->command};
}

static void count_if_expected(void *user, rk_cell cell, const rk_evidence *evidence,
                              const rk_outcome *outcome) {
    (void)evidence;
    const char *mentions = pairs[strtol(cell.pairing->subject->name, NULL, 10)].mentions;
    const rk_finding *finding = &outcome->examination.finding;
    rk_path told = rk_path_of("step %d: %s", finding->step, finding->message);
    if (mentions ? finding->kind == RK_REFERENCE_DIVERGENCE && strstr(told.text, mentions)
                 : outcome->verdict == RK_VERDICT_PASS && !outcome->command.coverage.partial)
        ++*(int *)user;
    else
        print_error("pair %s: %s; %s; %s\n", cell.pairing->subject->name, told.text,
                    outcome->reason, outcome->command.coverage.gaps);
}

static void pairs_part_where_they_should(void **state) {
    rk_path script = rk_test_job_path("compared.py");
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("exec", "--no-check=reference", "--", "python3",
                                        script.text, "dropout", "saves"),
                                  .folder = *state});
    made_case cases[RK_LENGTH(pairs)];
    rk_matrix matrix = {0};
    rk_error error = {0};
    for (int i = 0; i < RK_LENGTH(pairs); i++) {
        make_case(&cases[i], i, script.text, *state);
        assert_int_equal(rk_add_world(&matrix, &cases[i].subject, 2, &error), RK_OK);
    }
    rk_matrix_seal(&matrix, RK_WHOLE, 1);
    int expected = 0;
    rk_recording recording = {.settings = {.runner = {.logs = *state, .warm = true}},
                              .matrix = &matrix,
                              .inspect = count_if_expected,
                              .user = &expected};
    if (rk_record_run(&recording, &error) != RK_OK)
        fail_msg("%s", error.message);
    rk_matrix_close(&matrix);
    assert_int_equal(expected, RK_LENGTH(pairs));
}

int main(void) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(pairs_part_where_they_should)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
