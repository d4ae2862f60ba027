// What is stored of a command alone, through a merge and into a report.
#include "harness/tests/program.h"
#include "reports/store/write.h"

static void store_a_run(void **state, const char *pytorch) {
    rk_run_header header = {.command = "rankle run",
                            .commit = "abc",
                            .host = "here",
                            .matrix = "one",
                            .planned_cells = 1,
                            .shard = 1,
                            .shard_count = 1};
    rk_result result = {.case_name = "a",
                        .variant = "fixed",
                        .topology = "dp=2",
                        .backend = "exec",
                        .device = "own",
                        .verdict = "pass",
                        .sample = 1,
                        .not_checked = "replicas: no optimizer"};
    json_t *printed = rk_result_json(&result);
    assert_string_equal(json_string_value(json_object_get(printed, "not_checked")),
                        result.not_checked);
    json_decref(printed);
    rk_label path = rk_test_path(state, "rankle.db");
    rk_store store;
    rk_run_key key;
    assert_true(rk_store_open(&store, path.text, RK_STORE_WRITE));
    assert_true(rk_store_begin_run(&store, &header, &key));
    assert_true(rk_store_add_fact(&store, key, "pytorch", pytorch));
    assert_true(rk_store_add_fact(&store, key, "pytorch", "another"));
    assert_true(rk_store_add_results(&store, key, &result, 1));
    assert_true(rk_store_finish_run(&store, key));
    rk_store_close(&store);
}

static void a_report_shows_an_upgrade_of_pytorch(void **state) {
    store_a_run(state, "2.12.0");
    store_a_run(state, "2.13.0");
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "--db=copy.db");
    assert_rows(rk_test_path(state, "copy.db").text, "SELECT DISTINCT not_checked FROM cells",
                "replicas: no optimizer");
    TROUBLES_IN_FOLDER(0, "report", "--db=copy.db", "--run=2", "--baseline=1");
    assert_mentions(process.out, "pytorch", "2.12.0");
    assert_mentions(process.out, "pytorch", "2.13.0");
}

int main(void) {
    const struct CMUnitTest tests[] = {FOLDER_TEST(a_report_shows_an_upgrade_of_pytorch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
