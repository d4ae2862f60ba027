// Help, `list`, and bad command lines.
#include <string.h>

#include "harness/tests/program.h"

static void help_has_every_command_with_options_and_examples(void **state) {
    (void)state;
    rk_test_process overview;
    rk_test_process process;
    RANKLE(&overview, 0, "--help");
    const char *const commands[][2] = {{"list", "--json"},
                                       {"repro", "--topology"},
                                       {"run", "--seeds"},
                                       {"train", "--epochs"},
                                       {"shrink", "--seeds"}};
    for (int i = 0; i < RK_LENGTH(commands); i++) {
        const char *name = commands[i][0];
        assert_mentions(overview.out, "Commands:", rk_label_of("\n  %s ", name).text, "Examples:");
        if (i % 2)
            RANKLE(&process, 0, "help", name);
        else
            RANKLE(&process, 0, name, i ? "-h" : "--help");
        assert_mentions(process.out, "Usage: rankle ", name, "Options:", commands[i][1],
                        "Examples:\n  rankle ", name);
    }
    rk_test_run(&process, 2, (rk_test_command){.arguments = (const char *[]){NULL}});
    assert_string_equal(process.err, overview.out);
}

static void the_version_is_that_of_the_file(void **state) {
    (void)state;
    char version[32];
    FILE *file = fopen("VERSION", "r");
    assert_non_null(file);
    assert_int_equal(fscanf(file, "%31s", version), 1);
    fclose(file);
    rk_test_process process;
    RANKLE(&process, 0, "--version");
    assert_mentions(process.out, rk_label_of("rankle %s (commit ", version).text);
}

static void list_takes_globs_on_names_and_families(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "list");
    assert_mentions(process.out, "gradient-accumulation\n",
                    "  oom-retry-stale-skip-stack  error, reported\n", "pipeline\n",
                    "  pipeline-receive-before-drain  deadlock, guard\n");

    RANKLE(&process, 0, "list", "sync-batchnorm", "*-before-drain", "*-drain", "--json");
    assert_int_equal(rk_test_occurrences(process.out, "\"pipeline-receive-before-drain\""), 1);
    assert_mentions(process.out, "syncbn-gathers-on-default-group");
    assert_null(strstr(process.out, "oom-retry"));
    json_t *lines = rk_test_json_lines(process.out);
    const char *fields[5];
    assert_int_equal(json_unpack(json_array_get(lines, 0), "{s:s, s:s, s:s, s:s, s:s}", "case",
                                 &fields[0], "family", &fields[1], "source", &fields[2], "origin",
                                 &fields[3], "summary", &fields[4]),
                     0);
    assert_string_equal(fields[1], "pipeline");
    assert_mentions(fields[2], "https://github.com/huggingface/nanotron");
    assert_string_equal(fields[3], "guard");
    json_decref(lines);
}

static void list_takes_filters_that_all_must_pass(void **state) {
    (void)state;
    rk_test_process process;
    RANKLE(&process, 0, "list", "--family", "pipeline", "--symptom", "hang", "--json");
    assert_mentions(process.out, "pipeline-receive-before-drain", "\"finding\": \"deadlock\"");
    int lines = rk_test_occurrences(process.out, "\n");
    assert_int_equal(rk_test_occurrences(process.out, "\"family\": \"pipeline\""), lines);
    assert_int_equal(rk_test_occurrences(process.out, "\"symptom\": \"hang\""), lines);

    RANKLE(&process, 0, "list", "oom-retry-*", "--finding", "leak");
    assert_mentions(process.out, "oom-retry-leaks-rebound-stack");
    assert_null(strstr(process.out, "oom-retry-stale-skip-stack"));

    RANKLE(&process, 0, "list", "--finding=leak", "--symptom=hang");
    assert_string_equal(process.out, "");
    assert_mentions(process.err, "no case passes");
}

#define A_CASE "pipeline-inputs-unsorted"

static void a_bad_command_line_gets_its_cause(void **state) {
    (void)state;
    const struct {
        const char *arguments[7], *parts[3];
    } table[] = {
        {{"rnu"}, {"no command 'rnu'", "did you mean 'run'"}},
        {{"frobnicate"}, {"rankle --help"}},
        {{"repro", "pipeline-input-unsorted"}, {"'pipeline-input-unsorted'", "'" A_CASE "'"}},
        {{"list", "pipline"}, {"the nearest is 'pipeline'"}},
        {{"list", "--family", "pipline"}, {"no family 'pipline'", "did you mean 'pipeline'?"}},
        {{"list", "--symptom", "slow"}, {"no symptom 'slow'", "hang, error, silent"}},
        {{"list", "--finding", "dedlock"}, {"did you mean 'deadlock'?"}},
        {{"repro"}, {"one case"}},
        {{"repro", "pipeline"}, {"'pipeline' matches", "takes one"}},
        {{"repro", A_CASE, "--topology", "pp=two"}, {"topology 'pp=two'", "pp must be"}},
        {{"repro", A_CASE, "--topology=zero=4"}, {"topology 'zero=4'", "0, 1, 2 or 3"}},
        {{"repro", A_CASE, "--topology", "pp=2", "--topology", "pp=3"}, {"given twice"}},
        {{"repro", A_CASE, "--topolgy", "pp=2"}, {"did you mean --topology?"}},
        {{"repro", A_CASE, "--topolgy=dp=2,pp=2"}, {"did you mean --topology?"}},
        {{"repro", A_CASE, "--seed"}, {"--seed needs a value"}},
        {{"repro", A_CASE, "--db", "--json"}, {"--db needs a value"}},
        {{"repro", A_CASE, "--seed", "-1"}, {"--seed must be", "'-1'"}},
        {{"repro", A_CASE, "--timeout", "0"}, {"--timeout must be", "'0'"}},
        {{"repro", A_CASE, "--backend", "gloo"}, {"'gloo' is no backend"}},
        {{"repro", A_CASE, "--device", "tpu"}, {"'tpu' is no device"}},
        {{"list", "--seeds", "2"}, {"list: ", "does not take --seeds"}},
        {{"list", "--json=yes"}, {"--json takes no value"}},
        {{"list", "--", "--json"}, {"matches '--json'"}},
        {{"train", "--out", "unused"}, {"one workload"}},
        {{"train", "workloads/mlp/workload.yaml"}, {"--out FILE"}},
    };
    for (int i = 0; i < RK_LENGTH(table); i++)
        rk_test_refuses(2, table[i].arguments, table[i].parts);
}

static void a_run_that_is_refused_leaves_no_database(void **state) {
    rk_label db = rk_test_path(state, "a.db");
    const struct {
        int status;
        const char *option, *value, *cause;
    } table[] = {
        {2, "pipeline", "no-such-case", "matches 'no-such-case'"},
        {2, "--topology", "dp=2,bn=0+3", "bn lists '3'"},
        {2, "--variant", "both", "faulty or fixed, not 'both'"},
        {2, "--seeds", "0", "--seeds must be"},
        {2, "-j", "many", "-j must be"},
        {2, "-json", "pipeline", "did you mean --json?"},
        {2, "--seed=9007199254740991", "--seeds=2", "beyond the largest seed"},
        {2, "--backend=nccl", "--device=cpu", "cannot take --device cpu"},
        {2, "--hostfile", "hosts", "need --backend mpi"},
        {2, "--device=cuda", "--gpus=first", "such as 0,2 or 0-3, not 'first'"},
    };
    for (int i = 0; i < RK_LENGTH(table); i++)
        rk_test_refuses(table[i].status,
                        WORDS("run", table[i].option, table[i].value, "--db", db.text),
                        WORDS(table[i].cause));
    assert_int_equal(rk_test_files_in(state), 0);
}

static void a_bad_database_is_named(void **state) {
    rk_label db = rk_test_path(state, "absent/a.db");
    rk_test_refuses(2, WORDS("run", "--db", db.text), WORDS(db.text, "No such file"));
    db = rk_test_path(state, "notes.txt");
    rk_test_write_file(db.text, "notes", strlen("notes"));
    rk_test_refuses(2, WORDS("repro", A_CASE, "--db", db.text), WORDS(db.text, "not a database"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_has_every_command_with_options_and_examples),
        cmocka_unit_test(the_version_is_that_of_the_file),
        cmocka_unit_test(list_takes_globs_on_names_and_families),
        cmocka_unit_test(list_takes_filters_that_all_must_pass),
        cmocka_unit_test(a_bad_command_line_gets_its_cause),
        FOLDER_TEST(a_run_that_is_refused_leaves_no_database),
        FOLDER_TEST(a_bad_database_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
