// `rankle train --backend mpi`.
#include "harness/tests/program.h"
#include "harness/workload/tests/pytorch.h"

#define MLP "workloads/mlp/workload.yaml"
#define UNET "workloads/unet/workload.yaml"
#define OUT rk_test_path(state, "out.safetensors").text
#define TRAIN(workload, ...) WORDS("train", workload, "--backend=mpi", "--out", OUT, __VA_ARGS__)

static void every_workload_matches_pytorch_on_every_topology(void **state) {
    assert_int_equal(rk_test_check_workloads(&(rk_platform){.backend = "mpi"}, 2, OUT),
                     RK_TEST_WORKLOAD_PAIRS);
}

static int peak_bytes(void **state, const char *workload, const char *backend,
                      const char *topology) {
    rk_test_process process;
    RANKLE(&process, 0, "train", workload, "--backend", backend, "--topology", topology, "--out",
           OUT, "--json");
    int bytes = 0;
    json_t *lines = rk_test_json_lines(process.out);
    assert_int_equal(json_unpack(lines, "[{s:i}!]", "peak_bytes", &bytes), 0);
    json_decref(lines);
    return bytes;
}

static void automatic_accumulation_fits_a_budget_that_a_whole_batch_does_not(void **state) {
    int budget = peak_bytes(state, UNET, "sim", "dp=2") * 2 / 3;
    rk_test_refuses(1, TRAIN(UNET, "--topology", rk_label_of("dp=2,mem=%d", budget).text),
                    WORDS(UNET, "step 0", "out of memory"));
    remove(OUT);
    rk_label automatic = rk_label_of("dp=2,accum=auto,mem=%d", budget);
    assert_in_range(peak_bytes(state, UNET, "mpi", automatic.text), 1, budget);
    assert_true(rk_test_worst_error("workloads/unet", "expected-0.safetensors", OUT) <=
                RK_TEST_TOLERANCE);
}

// Only the fullest stage lacks room. Training has no time limit to end the others' wait.
static void one_rank_out_of_memory_ends_the_training_as_under_sim(void **state) {
    rk_label topology = rk_label_of("pp=3,mem=%d", peak_bytes(state, MLP, "sim", "pp=3") - 1);
    rk_test_process simulated;
    RANKLE(&simulated, 1, "train", MLP, "--topology", topology.text, "--out", OUT);
    assert_int_equal(rk_test_occurrences(simulated.err, "failed too"), 0);
    remove(OUT);
    rk_test_refuses(1, TRAIN(MLP, "--topology", topology.text), WORDS(simulated.err));
    assert_int_equal(rk_test_files_in(state), 0);
}

static void a_refusal_or_a_timeout_gives_its_reason_and_writes_nothing(void **state) {
    rk_test_refuses(2, TRAIN(MLP, "--topology=pp=2,accum=auto"), WORDS("cannot retry a pipeline"));
    rk_test_refuses(1, TRAIN(MLP, "--topology=dp=2", "--epochs=1000000", "--timeout=0.3"),
                    WORDS("still busy"));
    assert_int_equal(rk_test_files_in(state), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(automatic_accumulation_fits_a_budget_that_a_whole_batch_does_not),
        FOLDER_TEST(one_rank_out_of_memory_ends_the_training_as_under_sim),
        FOLDER_TEST(a_refusal_or_a_timeout_gives_its_reason_and_writes_nothing),
        FOLDER_TEST(every_workload_matches_pytorch_on_every_topology),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
