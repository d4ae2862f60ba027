// The program that writes docs/catalogue.md.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/tests/program.h"

static void it_counts_what_two_gpus_miss(void **state) {
    (void)state;
    char program[4096] = "";
    rk_text_append(program, sizeof program, "%s/write-catalogue", getenv("RANKLE_BUILD"));
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("cases/pytorch", "--", "syncbn-gathers-on-default-group",
                                        "pipeline-backward-takes-newest", "subgroup-stat-*"),
                                  .program = program});
    assert_mentions(process.out, "still misses **1 of the 2** bugs", "miss 1 of the 1");
    assert_mentions(process.out, "## pipeline\n",
                    "| silent | `reference-divergence` | `pp=2,accum=2` | `pp=2`<br>",
                    "## pytorch\n", "| hang | `collective-mismatch` | **`dp=4`** | `dp=2` |",
                    "## sync-batchnorm\n", "| error | `error` | **`dp=3,bn=2`** | `dp=2`<br>",
                    "[reported](https://github.com/pytorch/pytorch/pull/43861)");
}

static void write_page(void **state, rk_test_process *process, int status, const char *keys) {
    char program[4096] = "";
    char text[512] =
        "summary: A bug.\ncommand: [python3]\nworlds: [2]\nfaulty: []\nfinding: error\n";
    rk_text_append(program, sizeof program, "%s/write-catalogue", getenv("RANKLE_BUILD"));
    rk_text_append(text, sizeof text, "%s", keys);
    rk_label folder = rk_test_path(state, "upstream");
    mkdir(folder.text, 0777);
    rk_test_write_file(rk_test_path(state, "upstream/real.yaml").text, text, strlen(text));
    rk_test_run(process, status,
                (rk_test_command){WORDS(folder.text, "--", "real", "pipeline-receive-before-drain"),
                                  .program = program});
}

static void it_tells_a_real_bugs_releases_and_model(void **state) {
    rk_test_process process;
    write_page(state, &process, 0,
               "packages: [numpy==1]\nfaulty_packages: [lib==1.0]\nfixed_packages: [lib==2.0]\n"
               "model: pipeline-receive-before-drain\nstand_ins: A kernel.\n");
    assert_mentions(process.out, "## pipeline\n", "On the real framework: [`real`]",
                    "## upstream\n",
                    "Stand-ins: A kernel.<br>Its model: [`pipeline-receive-before-drain`]",
                    "| lib 1.0 | lib 2.0 | the job's own failure |");
    write_page(state, &process, 0,
               "packages: [lib==1.0, numpy==1]\nasserts: true\nvirtual_gpus: 2\n");
    assert_mentions(process.out, "It runs on 2 virtual GPUs.",
                    "| lib 1.0 | none | the script's assertion |");
    write_page(state, &process, 1, "model: absent\n");
    assert_mentions(process.err, "real.yaml:6:", "'absent' is none");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_counts_what_two_gpus_miss),
                                       FOLDER_TEST(it_tells_a_real_bugs_releases_and_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
