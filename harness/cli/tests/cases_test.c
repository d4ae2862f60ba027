// --cases, with commands that need no Python.
#include <string.h>
#include <sys/stat.h>

#include "harness/tests/program.h"

#define IN_FOLDER(status, ...)                                                                     \
    rk_test_run(&process, status, (rk_test_command){WORDS(__VA_ARGS__), .folder = *state})

#define RUNS(program) "summary: It runs " program ".\ncommand: [env, '" program "']\nworlds: [2]\n"

static const char with_a_bug[] =
    "summary: It fails.\nsource: our tracker\ncommand: [env]\n"
    "faulty: ['false']\nfixed: ['true']\nworlds: [2]\nfinding: error\n";

static void write_text(void **state, const char *name, const char *text) {
    mkdir(rk_test_path(state, "team").text, 0777);
    rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
}

static void the_shipped_family_is_listed_beside_a_folders(void **state) {
    rk_test_process process;
    IN_FOLDER(0, "list", "pytorch", "--json");
    assert_int_equal(rk_test_occurrences(process.out, "\"runs_on\": \"command\""), 24);
    write_text(state, "team/plain.yaml", RUNS("true"));
    IN_FOLDER(0, "list", "--cases", "team");
    assert_mentions(process.out, "pipeline\n", "pytorch\n",
                    "  pipeline-both-recv-first  deadlock, command\n", "team\n",
                    "  plain  no faulty variant, command\n");

    write_text(state, "team/pipeline-inputs-unsorted.yaml", RUNS("true"));
    IN_FOLDER(2, "list", "--cases", "team");
    assert_mentions(process.err, "team/pipeline-inputs-unsorted.yaml: cases/pipeline/", "too");
}

static void a_folder_runs_alone_unless_patterns_say_more(void **state) {
    rk_test_process process;
    write_text(state, "team/bug.yaml", with_a_bug);
    write_text(state, "team/plain.yaml", RUNS("true"));
    IN_FOLDER(0, "run", "--cases", "team", "--seeds", "3");
    assert_mentions(process.out, "bug\n", "shown: error", "plain\n", "3 cells: 3 pass");
    assert_rows(FOLDERS_DATABASE, "SELECT DISTINCT backend, device, seed FROM results",
                "exec|own|0");

    IN_FOLDER(0, "run", "--cases", "team", "plain", "pipeline-inputs-unsorted", "--topology=dp=1");
    assert_mentions(process.out, "== sim on cpu", "== exec on own");
    write_text(state, "matrix.yaml", "cases: team\nexclude: {variants: faulty}\n");
    IN_FOLDER(0, "run", "--cases", "team", "--matrix", "matrix.yaml");
    assert_mentions(process.out, "2 cells: 2 pass");
    IN_FOLDER(3, "run", "--cases", "team", "plain", "--variant", "faulty");
    assert_mentions(process.err, "none of the cases has a faulty variant");
}

static void a_failure_can_be_replayed_and_run_again(void **state) {
    const char *replay = "rankle repro team --topology dp=2 --timeout 50 --cases team\n";
    rk_test_process process;
    write_text(state, "team/team.yaml", RUNS("false")); // named like its family
    write_text(state, "team/plain.yaml", RUNS("true"));
    IN_FOLDER(1, "run", "--cases", "team", "--timeout", "50");
    assert_mentions(process.out, "FAILED team on dp=2", replay);
    IN_FOLDER(0, "merge", "rankle.db", "--db", "copy.db");
    IN_FOLDER(1, "report", "--db", "copy.db");
    assert_mentions(process.out, replay);
    IN_FOLDER(1, "repro", "team", "--topology", "dp=2", "--timeout", "50", "--cases", "team");
    assert_mentions(process.out, "Command", "env false", "The command on dp=2", replay);

    IN_FOLDER(2, "run", "--failed");
    assert_mentions(process.err, "no case 'team'", "--cases DIR");
    IN_FOLDER(1, "run", "--failed", "--cases", "team");
    assert_mentions(process.out, "1 cell: 0 pass, 1 fail");
}

static void repro_takes_the_first_world_that_shows_the_bug(void **state) {
    rk_test_process process;
    write_text(state, "team/late.yaml",
               "summary: It fails.\nsource: our tracker\ncommand: [env]\nfaulty: ['false']\n"
               "fixed: ['true']\nworlds: [1, 3, 4]\nshows_from: 3\nfinding: error\n");
    IN_FOLDER(0, "repro", "late", "--cases", "team");
    assert_mentions(process.out, "our tracker", "env false", "env true", "team/late.yaml",
                    "faulty variant on dp=3: error",
                    "fixed variant on dp=3: it ran, but no check applied");
    assert_null(strstr(process.out, "Mechanism"));
    IN_FOLDER(3, "repro", "late", "--cases", "team", "--topology", "pp=2");
    assert_mentions(process.out, "skipped", "world size",
                    "repro late --topology pp=2 --cases team");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_shipped_family_is_listed_beside_a_folders),
        FOLDER_TEST(a_folder_runs_alone_unless_patterns_say_more),
        FOLDER_TEST(a_failure_can_be_replayed_and_run_again),
        FOLDER_TEST(repro_takes_the_first_world_that_shows_the_bug),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
