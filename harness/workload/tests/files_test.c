// `rankle train` on files with one fault each.
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "harness/tests/program.h"
#include "harness/workload/workload.h"

#define YAML rk_test_path(state, "w.yaml").text
#define TENSORS rk_test_path(state, "t.safetensors").text
#define TRAIN(workload) WORDS("train", workload, "--out", rk_test_path(state, "out").text)

static const char *const sound_lines[] = {
    "model:",
    "- {type: linear, in: 2, out: 3, bias: false}",
    "- {type: tanh}",
    "loss: cross_entropy",
    "optimizer: {type: sgd, lr: 0.1}",
    "tensors: t.safetensors",
};

// With one line replaced, counting from 1.
static void write_yaml(void **state, int line, const char *replacement) {
    char text[1024] = "";
    for (int i = 0; i < RK_LENGTH(sound_lines); i++)
        rk_text_append(text, sizeof text, "%s\n", i + 1 == line ? replacement : sound_lines[i]);
    rk_test_write_file(YAML, text, strlen(text));
}

static const int64_t zeros[16];
enum { WEIGHT, X, Y, EXTRA };

// With one tensor replaced or added. One without a name is left out.
static void write_tensors(void **state, int which, rk_stored_tensor replacement) {
    rk_stored_tensor tensors[EXTRA + 1] = {
        [WEIGHT] = {"0.weight", RK_F32, RK_SHAPE(3, 2), zeros},
        [X] = {"x", RK_F32, RK_SHAPE(1, 2, 2), zeros},
        [Y] = {"y", RK_I64, RK_SHAPE(1, 2), zeros},
    };
    tensors[which] = replacement;
    int count = 0;
    for (int i = 0; i < RK_LENGTH(tensors); i++)
        if (tensors[i].name)
            tensors[count++] = tensors[i];
    rk_error error;
    assert_int_equal(rk_safetensors_write(TENSORS, tensors, count, &error), RK_OK);
}

static void write_sound_files(void **state) {
    write_yaml(state, 0, NULL);
    write_tensors(state, EXTRA, (rk_stored_tensor){0});
}

static void the_sound_files_train(void **state) {
    write_sound_files(state);
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("train", "w.yaml", "--out", "out"), .folder = *state});
    assert_mentions(process.out, "1 step on dp=1", "loss 1.099"); // the logarithm of 3
}

static void a_fault_in_the_yaml_gets_its_line(void **state) {
    const struct {
        int line;
        const char *text, *cause;
    } table[] = {
        {3, "- {type: tanh]", "not valid YAML"},
        {3, "- *nowhere", "undefined alias"},
        {3, "- tanh", "a layer must be a mapping"},
        {3, "- {type: tnah}", "did you mean 'tanh'?"},
        {3, "- {type: softmax}", "choose from: linear, conv2d"},
        {3, "- {type: add_skip}", "no push_skip before it"},
        {3, "- {type: dropout, p: 2}", "'p' must be a number from 0 to 1"},
        {3, "- {type: attention, dim: 3, heads: 2}", "heads"},
        {3, "- {type: conv2d, in: 1, out: 1, kernel: [1, 2, 3]}", "[height, width]"},
        {3, "- {type: linear, in: 3, out: 3, tie: 7}", "'tie' names layer 7"},
        {3, "- {type: linear, in: 3, out: 3, tie: 0}", "[3,2]"},
        {2, "- {type: linear, in: 2}", "'out' is missing"},
        {2, "- {type: linear, in: 2, out: }", "'out' has no value"},
        {2, "- {type: linear, in: 2, out: 2.5}", "'out' must be a whole number"},
        {2, "- {type: gated_mlp, dim: 2, hidden: 2147483647}", "from 1 to 16777216"},
        {2, "- {type: linear, in: 2, out: 010}", "leading zero"},
        {2, "- {type: linear, in: 2, out: 3, in: 2}", "'in' is given twice"},
        {2, "- {type: linear, in: 2, out: 3, bias: maybe}", "true or false"},
        {2, "- {type: relu}", "no parameters"},
        {4, "los: mse", "did you mean 'loss'?"},
        {4, "loss: [mse]", "no known loss"},
        {4, "clip_norm: 0\nloss: mse", "'clip_norm' must be above 0"},
        {4, "label_smoothing: 0.1\nloss: mse", "'label_smoothing' needs the loss cross_entropy"},
        {5, "optimizer: sgd", "must be a mapping"},
        {5, "optimizer: {type: sgd, lr: -1}", "'lr' must be a number, at least 0"},
        {5, "optimizer: {type: adamw, momentum: 0.9}", "'momentum' is no key of adamw"},
        {5, "optimizer: {type: adamw, betas: [0.9]}", "two numbers"},
        {5, "optimizer: {type: adamw, betas: [0.9, 1]}", "below 1"},
        {6, "--- {tensors: t.safetensors}", "a second document"},
    };
    write_sound_files(state);
    for (int i = 0; i < RK_LENGTH(table); i++) {
        write_yaml(state, table[i].line, table[i].text);
        rk_test_refuses(2, TRAIN(YAML),
                        WORDS(rk_label_of("%s:%d:", YAML, table[i].line).text, table[i].cause));
    }
    assert_int_equal(rk_test_files_in(state), 2);
}

static void a_file_that_is_no_workload_is_named(void **state) {
    rk_test_refuses(2, TRAIN(YAML), WORDS(YAML, "No such file"));
    rk_test_refuses(2, TRAIN(*state), WORDS(*state, "folder"));
    rk_test_write_file(YAML, "", 0);
    rk_test_refuses(2, TRAIN(YAML), WORDS(YAML, "empty"));
    write_yaml(state, 1, "model:\xff");
    rk_test_refuses(2, TRAIN(YAML), WORDS(YAML, "byte 6", "not YAML text"));
}

static void a_broken_tensors_file_is_named(void **state) {
    write_sound_files(state);
    for (int size = 200; size >= 0; size -= 100) {
        assert_int_equal(truncate(TENSORS, size), 0);
        rk_test_refuses(2, TRAIN(YAML), WORDS(TENSORS, "byte"));
    }
    remove(TENSORS);
    rk_test_refuses(2, TRAIN(YAML), WORDS(TENSORS, "No such file"));
}

static void tensors_that_do_not_fit_the_model_are_named(void **state) {
    const struct {
        int which;
        rk_stored_tensor tensor;
        const char *parts[4];
    } table[] = {
        {WEIGHT, {0}, {"t.safetensors", "no stored tensor '0.weight'"}},
        {WEIGHT, {"0.weight", RK_F32, RK_SHAPE(2, 3), zeros}, {"t.safetensors", "[2,3]", "[3,2]"}},
        {EXTRA,
         {"0.bias", RK_F32, RK_SHAPE(3), zeros},
         {"t.safetensors", "'0.bias' belongs to no"}},
        {Y, {0}, {"t.safetensors", "no tensor 'y'"}},
        {Y, {"y", RK_I64, RK_SHAPE(1, 3), zeros}, {"t.safetensors", "[steps, batch, ...]"}},
        {X, {"x", RK_F32, RK_SHAPE(1, 2, 5), zeros}, {"w.yaml", "step 0", "[2,5]"}},
        {Y, {"y", RK_I64, RK_SHAPE(1, 2), (int64_t[]){0, 3}}, {"w.yaml", "step 0", "3"}},
    };
    write_sound_files(state);
    for (int i = 0; i < RK_LENGTH(table); i++) {
        write_tensors(state, table[i].which, table[i].tensor);
        rk_test_refuses(2, TRAIN(YAML), table[i].parts);
    }
}

static void the_layers_are_limited(void **state) {
    FILE *stream = fopen(YAML, "w");
    assert_non_null(stream);
    fputs("{loss: mse, optimizer: {type: sgd}, tensors: t.safetensors, model: [", stream);
    for (int i = 0; i <= RK_MAX_LAYERS; i++)
        fputs("{type: relu},\n", stream);
    fputs("]}", stream);
    fclose(stream);
    rk_test_refuses(2, TRAIN(YAML), WORDS("w.yaml:4097:", "limit of 4096"));
}

static void a_token_or_class_out_of_range_is_an_error_on_every_path(void **state) {
    static const char yaml[] =
        "{model: [{type: embedding, count: 4, dim: 2}, {type: linear, in: 2, out: 4, bias: false, "
        "tie: 0}], loss: cross_entropy, optimizer: {type: sgd}, tensors: t.safetensors}";
    static const char *const topologies[] = {"dp=2,zero=3", "pp=2", "tp=2", "dev=2,dtype=bf16"};
    static const int64_t faults[][2] = {{4, 0}, {-100, 0}, {0, 4}, {0, -1}, {0, (int64_t)1 << 32}};
    rk_test_write_file(YAML, yaml, strlen(yaml));
    for (int i = 0; i < RK_LENGTH(faults); i++) {
        const rk_stored_tensor tensors[] = {
            {"0.weight", RK_F32, RK_SHAPE(4, 2), zeros},
            {"x", RK_I64, RK_SHAPE(1, 2), (int64_t[]){0, faults[i][0]}},
            {"y", RK_I64, RK_SHAPE(1, 2), (int64_t[]){0, faults[i][1]}}};
        rk_error error;
        assert_int_equal(rk_safetensors_write(TENSORS, tensors, RK_LENGTH(tensors), &error), RK_OK);
        for (int j = 0; j < RK_LENGTH(topologies); j++)
            rk_test_refuses(
                2, WORDS("train", YAML, "--out=/dev/null", "--topology", topologies[j]),
                WORDS("step 0", rk_label_of("index %" PRId64, faults[i][0] + faults[i][1]).text));
    }
}

static void the_output_may_not_replace_an_input(void **state) {
    write_sound_files(state);
    const char *const inputs[] = {"./w.yaml", "./t.safetensors"};
    for (int i = 0; i < RK_LENGTH(inputs); i++) {
        rk_label out = rk_test_path(state, inputs[i]);
        uint64_t before = rk_test_file_digest(out.text);
        rk_test_refuses(2, WORDS("train", YAML, "--out", out.text), WORDS(out.text, "workload"));
        assert_int_equal(rk_test_file_digest(out.text), before);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_sound_files_train),
        FOLDER_TEST(a_fault_in_the_yaml_gets_its_line),
        FOLDER_TEST(a_file_that_is_no_workload_is_named),
        FOLDER_TEST(a_broken_tensors_file_is_named),
        FOLDER_TEST(tensors_that_do_not_fit_the_model_are_named),
        FOLDER_TEST(the_layers_are_limited),
        FOLDER_TEST(a_token_or_class_out_of_range_is_an_error_on_every_path),
        FOLDER_TEST(the_output_may_not_replace_an_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
