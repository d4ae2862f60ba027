// The CUDA form of real jobs, on virtual GPUs and under every check.
#include <stdlib.h>

#include "harness/pytorch/exec/tests/jobs.h"

#define EXEC(status, variant)                                                                      \
    rk_test_run(&process, status,                                                                  \
                (rk_test_command){WORDS("exec", "--virtual-gpus=2", "--warm", "--strict", "--",    \
                                        "python3", rk_test_job_path("on_nccl.py").text, variant),  \
                                  .folder = *state})

static void every_check_applies_and_finds_a_silent_bug(void **state) {
    rk_test_process process;
    EXEC(0, "correct");
    assert_mentions(process.out, "clean under collectives, replicas, reference, data and updates");
    EXEC(1, "summed");
    assert_mentions(process.out, "reference-divergence", "2.0 times");
}

static void a_cuda_graph_is_an_error_and_no_finding(void **state) {
    rk_test_process process;
    EXEC(1, "captures");
    assert_mentions(process.out, "more than virtual GPUs can do", "BeyondVirtualGpus");
    assert_rows(FOLDERS_DATABASE, "SELECT verdict, finding_kind IS NULL FROM cells", "error|1");
}

static void what_gloo_finishes_and_nccl_would_not_is_a_deadlock(void **state) {
    static const char script[] =
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('nccl')\n"
        "rank = dist.get_rank()\n"
        "mine, theirs = torch.ones(2, 4, device=rank)\n"
        "for work in dist.irecv(theirs, 1 - rank), dist.isend(mine, 1 - rank): work.wait()\n";
    rk_test_write_file(rk_test_path(state, "pair.py").text, script, sizeof script - 1);
    rk_test_process process;
    rk_test_run(
        &process, 1,
        (rk_test_command){WORDS("exec", "--virtual-gpus=2", "--json", "--", "python3", "pair.py"),
                          .folder = *state});
    assert_mentions(process.out, "gloo got through, but NCCL would deadlock", "pair.py:5");
}

int main(void) {
    setenv("RANKLE_ON_GPUS", "1", true);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_check_applies_and_finds_a_silent_bug),
        FOLDER_TEST(a_cuda_graph_is_an_error_and_no_finding),
        FOLDER_TEST(what_gloo_finishes_and_nccl_would_not_is_a_deadlock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
