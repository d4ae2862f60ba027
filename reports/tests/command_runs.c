#include "reports/tests/command_runs.h"

#include <stdio.h>
#include <stdlib.h>

#include "reports/store/write.h"
#include "reports/tests/support.h"

rk_result rk_test_command_cell(const char *name, const char *checked, const char *not_checked) {
    return (rk_result){.case_name = name,
                       .variant = "fixed",
                       .topology = "dp=2",
                       .backend = "exec",
                       .device = "own",
                       .verdict = "pass",
                       .sample = 1,
                       .checked = checked,
                       .not_checked = not_checked};
}

void rk_test_store_run(const char *path, const rk_result *results, int count, const char *replay) {
    rk_case_note *cases = calloc(count, sizeof *cases);
    rk_run_header header = {.command = "rankle run",
                            .commit = "abc",
                            .host = "here",
                            .matrix = "one",
                            .shard = 1,
                            .shard_count = 1,
                            .cases = cases};
    for (int i = 0; cases && i < count; i++) {
        cases[header.case_count++] =
            (rk_case_note){results[i].case_name, "own", "", "A job", replay};
        header.planned_cells += results[i].sample == 1;
    }
    rk_store store;
    rk_run_key key;
    bool stored =
        rk_store_open(&store, path, RK_STORE_WRITE) && rk_store_begin_run(&store, &header, &key) &&
        rk_store_add_results(&store, key, results, count) && rk_store_finish_run(&store, key);
    rk_store_close(&store);
    free(cases);
    assert_true(stored);
}

void rk_test_add_warning(const char *path, int run, const char *name, const char *kind) {
    char sql[512];
    snprintf(sql, sizeof sql,
             "UPDATE cells SET warnings = json_insert(ifnull(warnings, '[]'), '$[#]', json_object("
             "'kind', '%s', 'message', '%s <seen>.', 'step', 4)) "
             "WHERE run_id = %d AND case_name = '%s'",
             kind, kind, run, name);
    rk_test_query(path, sql);
}
