// `rankle train` on the workloads, against what PyTorch computes for them.
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/tests/program.h"
#include "harness/workload/tests/pytorch.h"

#define MLP "workloads/mlp/workload.yaml"
#define UNET "workloads/unet/workload.yaml"
#define SYNCBN "workloads/conv-syncbn/workload.yaml"
#define MIXTURE "workloads/mixture/workload.yaml"
#define OUT rk_test_path(state, "out.safetensors").text

static void every_workload_matches_pytorch_on_every_topology(void **state) {
    assert_int_equal(rk_test_check_workloads(&(rk_platform){.backend = "sim"}, 1, OUT),
                     RK_TEST_WORKLOAD_PAIRS);
}

static void the_measure_tells_other_batch_statistics_apart(void **state) {
    rk_test_process process;
    RANKLE(&process, 0, "train", SYNCBN, "--topology", "dp=4,bn=2", "--out", OUT);
    double error = rk_test_worst_error("workloads/conv-syncbn", "expected-0.safetensors", OUT);
    assert_true(error > RK_TEST_TOLERANCE && isfinite(error));
}

typedef struct {
    int ranks, steps, collectives, messages, peak_bytes;
    double step_seconds;
} figures;

static figures train(void **state, const char *workload, const char *topology, const char *epochs) {
    rk_test_process process;
    RANKLE(&process, 0, "train", workload, "--topology", topology, "--epochs", epochs, "--out", OUT,
           "--json");
    figures got = {0};
    json_t *lines = rk_test_json_lines(process.out);
    assert_int_equal(json_unpack(lines, "[{s:i, s:i, s:f, s:i, s:i, s:i}!]", "ranks", &got.ranks,
                                 "steps", &got.steps, "step_seconds", &got.step_seconds,
                                 "collectives", &got.collectives, "messages", &got.messages,
                                 "peak_bytes", &got.peak_bytes),
                     0);
    json_decref(lines);
    return got;
}

static void json_counts_the_work(void **state) {
    figures alone = train(state, MLP, "dp=1", "1");
    assert_true(alone.ranks == 1 && alone.steps == 4 && alone.peak_bytes > 0);
    assert_true(alone.collectives == 0 && alone.messages == 0);
    figures replicated = train(state, MLP, "dp=2", "1");
    assert_true(replicated.collectives > 0 && replicated.messages == 0);
    assert_int_equal(train(state, MLP, "dp=2,accum=4", "1").collectives, replicated.collectives);
    figures piped = train(state, MLP, "dp=2,pp=3", "1");
    assert_true(piped.ranks == 6 && piped.messages > 0 && piped.peak_bytes < alone.peak_bytes);
}

static void spread_experts_take_at_most_half_the_memory(void **state) {
    int half = train(state, MIXTURE, "dp=1", "1").peak_bytes / 2;
    assert_in_range(train(state, MIXTURE, "dp=4,ep=4", "1").peak_bytes, 1, half);
    assert_true(train(state, MIXTURE, "dp=4", "1").peak_bytes > half);
}

static void epochs_go_through_the_data_again(void **state) {
    assert_int_equal(train(state, MLP, "dp=2", "5").steps, 20);
    rk_safetensors expected = rk_test_read_tensors("workloads/mlp/expected-0.safetensors");
    rk_safetensors actual = rk_test_read_tensors(OUT);
    const rk_stored_tensor *losses = rk_safetensors_find(&actual, "loss");
    assert_true(rk_shape_equal(losses->shape, RK_SHAPE(20)));
    assert_true(rk_test_distance(rk_safetensors_find(&expected, "loss"), losses) < 1e-4);
    assert_true(rk_dtype_load(losses->dtype, losses->values, 16) <
                rk_dtype_load(losses->dtype, losses->values, 0));
    rk_safetensors_close(&expected);
    rk_safetensors_close(&actual);
}

static void steps_that_overflow_float16_are_counted(void **state) {
    rk_label path = rk_label_of("%s", rk_test_path(state, "steep.yaml").text);
    char tensors[PATH_MAX];
    FILE *file = fopen(path.text, "w");
    assert_true(file && realpath("workloads/mlp/tensors.safetensors", tensors));
    fprintf(
        file,
        "model: [{type: linear, in: 12, out: 32}, {type: relu}, {type: linear, in: 32, out: 32},"
        " {type: tanh}, {type: linear, in: 32, out: 16}, {type: gelu},"
        " {type: linear, in: 16, out: 5}]\n"
        "loss: cross_entropy\noptimizer: {type: sgd, lr: 1e9}\ntensors: %s\n",
        tensors);
    fclose(file);
    rk_test_process process;
    RANKLE(&process, 0, "train", path.text, "--topology=dtype=f16", "--out", OUT, "--json");
    assert_mentions(process.err, "steps overflowed f16");
    assert_null(strstr(process.out, "\"skipped_steps\": 0"));
}

// Without dropout the seed moves only the schedule.
static void the_bits_are_the_same_on_any_schedule(void **state) {
    uint64_t digests[3];
    for (int i = 0; i < RK_LENGTH(digests); i++) {
        rk_test_process process;
        RANKLE(&process, 0, "train", SYNCBN, "--topology", "dp=3,pp=2,accum=2", "--seed",
               i < 2 ? "1" : "2", "--out", OUT);
        assert_mentions(process.out, "on dp=3,pp=2,accum=2 (6 ranks): loss ", "Wrote ", OUT);
        digests[i] = rk_test_file_digest(OUT);
        assert_int_equal(digests[i], digests[0]);
    }
}

static void automatic_accumulation_fits_a_budget_that_a_whole_batch_does_not(void **state) {
    int budget = train(state, UNET, "dp=2", "1").peak_bytes * 2 / 3;
    rk_test_refuses(
        1,
        WORDS("train", UNET, "--out", OUT, "--topology", rk_label_of("dp=2,mem=%d", budget).text),
        WORDS(UNET, "step 0", "out of memory"));
    remove(OUT);
    rk_label automatic = rk_label_of("dp=2,accum=auto,mem=%d", budget);
    assert_in_range(train(state, UNET, automatic.text, "1").peak_bytes, 1, budget);
    assert_true(rk_test_worst_error("workloads/unet", "expected-0.safetensors", OUT) <=
                RK_TEST_TOLERANCE);
}

static void a_refusal_gives_its_reason_and_keeps_the_old_output(void **state) {
    const struct {
        int status;
        const char *workload, *option, *cause;
    } table[] = {
        {2, MLP, "--topology=pp=2,accum=auto", "cannot retry a pipeline"},
        {2, SYNCBN, "--topology=dp=2,accum=auto", "cannot retry SyncBatchNorm"},
        {2, SYNCBN, "--topology=dev=2", "one device a rank"},
        {2, MLP, "--topology=dtype=f8", "f32, bf16 or f16"},
        {2, MLP, "--topology=batch=5", "has batches of 24"},
        {2, MLP, "--epochs=0", "--epochs must be"},
        {2, MLP, "--epochs=9999999", "more than the limit"},
        {2, MLP, "--gpus=0", "--gpus needs --device cuda"},
        {1, MLP, "--topology=accum=auto,mem=1K", "out of memory"},
    };
    rk_test_write_file(OUT, "old", 3);
    uint64_t before = rk_test_file_digest(OUT);
    for (int i = 0; i < RK_LENGTH(table); i++)
        rk_test_refuses(table[i].status,
                        WORDS("train", table[i].workload, table[i].option, "--out", OUT),
                        WORDS(table[i].cause));
    rk_test_refuses(1, WORDS("train", MLP, "--epochs=1000000", "--timeout=0.1", "--out", OUT),
                    WORDS("still busy"));
    assert_int_equal(rk_test_file_digest(OUT), before);
    assert_int_equal(rk_test_files_in(state), 1);
}

// The training would outlast the test.
static void a_bad_output_path_is_refused_before_training(void **state) {
    rk_label out = rk_test_path(state, "absent/out.safetensors");
    rk_test_refuses(2, WORDS("train", UNET, "--epochs=1000000", "--out", out.text),
                    WORDS(out.text, "No such file"));
    rk_test_refuses(2, WORDS("train", UNET, "--epochs=1000000", "--out", *state),
                    WORDS(*state, "folder"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_workload_matches_pytorch_on_every_topology),
        FOLDER_TEST(the_measure_tells_other_batch_statistics_apart),
        FOLDER_TEST(json_counts_the_work),
        FOLDER_TEST(spread_experts_take_at_most_half_the_memory),
        FOLDER_TEST(epochs_go_through_the_data_again),
        FOLDER_TEST(steps_that_overflow_float16_are_counted),
        FOLDER_TEST(the_bits_are_the_same_on_any_schedule),
        FOLDER_TEST(automatic_accumulation_fits_a_budget_that_a_whole_batch_does_not),
        FOLDER_TEST(a_refusal_gives_its_reason_and_keeps_the_old_output),
        FOLDER_TEST(a_bad_output_path_is_refused_before_training),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
