#include "harness/pytorch/exec/tests/jobs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rk_path rk_test_job_path(const char *name) {
    rk_path folder;
    assert_non_null(realpath("harness/pytorch/exec/tests/jobs", folder.text));
    return rk_path_of("%s/%s", folder.text, name);
}

static void write_case(void **state, int index, const rk_test_job *job, const char *worlds) {
    rk_path text =
        rk_path_of("summary: x\ncommand: [python3, '%s.py', %s]\nworlds: [%s]\n",
                   rk_test_job_path(job->script).text, job->argument ? job->argument : "", worlds);
    rk_test_write_file(rk_test_path(state, rk_label_of("%d.yaml", index).text).text, text.text,
                       strlen(text.text));
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void check_cell(const json_t *cell, const rk_test_job *job) {
    const json_t *finding = json_object_get(cell, "finding"); // under --strict, a warning too
    rk_path told = job->kind ? rk_path_of("step %d: %s",
                                          (int)json_integer_value(json_object_get(finding, "step")),
                                          text_at(finding, "message"))
                             : rk_path_of("%s", text_at(cell, "not_checked"));
    if (strcmp(text_at(finding, "kind"), job->kind ? job->kind : "") != 0 ||
        strcmp(text_at(cell, "verdict"), job->kind ? "fail" : "pass") != 0 ||
        (job->mentions ? !strstr(told.text, job->mentions) : told.text[0]))
        fail_msg("%s %s: %s", job->script, job->argument ? job->argument : "", json_dumps(cell, 0));
}

void rk_test_jobs_give(void **state, const rk_test_job *jobs, int count, const char *worlds) {
    bool has_findings = false;
    for (int i = 0; i < count; i++) {
        write_case(state, i, &jobs[i], worlds);
        has_findings = has_findings || jobs[i].kind;
    }
    rk_test_process process;
    rk_test_start(
        &process,
        (rk_test_command){WORDS("run", "--cases=.", "--warm", "--strict", "--json", "--timeout=100",
                                getenv("RANKLE_ON_GPUS") ? "--share-gpus" : NULL),
                          .folder = *state});
    int cell_count = count * (1 + rk_test_occurrences(worlds, ","));
    rk_test_await_lines(&process, cell_count);
    json_t *cells = rk_test_json_lines(process.out);
    assert_int_equal(json_array_size(cells), cell_count);
    for (int i = 0; i < cell_count; i++) {
        const json_t *cell = json_array_get(cells, i);
        check_cell(cell, &jobs[strtol(text_at(cell, "case"), NULL, 10)]);
    }
    json_decref(cells);
    rk_test_finish(&process, has_findings);
}
