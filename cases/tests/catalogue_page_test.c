// The program that writes docs/catalogue.md.
#include <stdlib.h>

#include "harness/tests/program.h"

static void it_counts_what_two_gpus_miss(void **state) {
    (void)state;
    char program[4096] = "";
    rk_text_append(program, sizeof program, "%s/write-catalogue", getenv("RANKLE_BUILD"));
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("cases/pytorch", "syncbn-gathers-on-default-group",
                                        "pipeline-backward-takes-newest", "subgroup-stat-*"),
                                  .program = program});
    assert_mentions(process.out, "still misses **1 of the 2** bugs", "miss 1 of the 1");
    assert_mentions(process.out, "## pipeline\n",
                    "| silent | `reference-divergence` | `pp=2,accum=2` | `pp=2`<br>",
                    "## pytorch\n", "| hang | `collective-mismatch` | **`dp=4`** | `dp=2` |",
                    "## sync-batchnorm\n", "| error | `error` | **`dp=3,bn=2`** | `dp=2`<br>",
                    "[reported](https://github.com/pytorch/pytorch/pull/43861)");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_counts_what_two_gpus_miss)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
