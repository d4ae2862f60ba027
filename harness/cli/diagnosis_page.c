// Makes the data that reports/html/diagnosis/model.js describes. Each function returns NULL if
// memory ran out, so that a page never lacks a part in silence.
#include "harness/cli/diagnosis_page.h"

#include <stdlib.h>
#include <string.h>

#include "reports/escape.h"
#include "reports/html/diagnosis/page.h"
#include "runtime/base/file.h"

enum { SHORTEST_STRIDED_RUN = 4, MOST_NAMED_INPUTS = 3 };

// Takes both, and returns the list.
static json_t *with_item(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

// As on a terminal: without controls, marks that reorder the text, or bytes that are not UTF-8.
static json_t *plain_start(const char *text, size_t length) {
    char *plain = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&plain, &size);
    if (!stream)
        return NULL;
    rk_write_plainly(stream, text, length);
    json_t *string = fclose(stream) == 0 ? json_string(plain) : NULL;
    free(plain);
    return string;
}

static json_t *plain_text(const char *text) {
    return plain_start(text, strlen(text));
}

// The ranks of a parallel job's groups are evenly spaced, so most groups take a single run.
static json_t *strided_runs(const int *numbers, int count) {
    json_t *runs = json_array();
    for (int start = 0, length; start < count; start += length) {
        const int *run = numbers + start;
        int stride = start + 1 < count ? run[1] - run[0] : 1;
        for (length = 1; start + length < count && run[length] - run[length - 1] == stride;)
            length++;
        if (stride != 1 && length < SHORTEST_STRIDED_RUN)
            length = 1;
        runs = with_item(runs, length == 1 ? json_integer(run[0])
                                           : json_pack("[i, i, i]", run[0], length, stride));
    }
    return runs;
}

#define RUNS(array) strided_runs((array).items, (array).count)

static json_t *classes_data(const rk_diagnosis *diagnosis) {
    static const char *const roles[] = {
        [RK_ROLE_SUSPECT] = "suspect", [RK_ROLE_WAITING] = "waiting", [RK_ROLE_OPEN] = "open",
        [RK_ROLE_IDLE] = "idle",       [RK_ROLE_UNKNOWN] = "unknown",
    };
    json_t *list = json_array();
    RK_EACH(alike, diagnosis->classes)
        list = with_item(list,
                         json_pack("{s:s, s:i, s:b, s:o, s:o, s:o, s:o}", "role",
                                   roles[alike->role], "distance", alike->distance,
                                   "waits_for_suspects", alike->waits_for_suspects, "ranks",
                                   RUNS(alike->ranks), "groups", RUNS(alike->groups), "awaits",
                                   RUNS(alike->awaits), "evidence", plain_text(alike->evidence)));
    return list;
}

static json_t *name_of(const rk_snapshot_group *group) {
    return strcmp(group->name, RK_UNNAMED_GROUP) == 0 ? json_null() : plain_text(group->name);
}

static json_t *groups_data(const rk_snapshot *snapshot) {
    json_t *list = json_array();
    RK_EACH(group, snapshot->groups)
        list = with_item(list, json_pack("[o, o, o, b]", name_of(group), plain_text(group->purpose),
                                         RUNS(group->members), group->is_inferred));
    return list;
}

static json_t *sentences_data(const rk_sentences *sentences) {
    json_t *list = json_array();
    RK_EACH(sentence, *sentences)
        list = with_item(list, plain_text(sentence->text));
    return list;
}

static json_t *verdict_data(const rk_diagnosis *diagnosis) {
    const rk_finding *finding = &diagnosis->finding;
    bool is_undecided =
        diagnosis->waiting.count > 0 || diagnosis->has_ranks_behind || diagnosis->has_only_logs;
    if (finding->kind == RK_NO_FINDING)
        return json_pack("{s:s, s:s}", "state", is_undecided ? "warning" : "good", "message",
                         rk_headline_without_finding(diagnosis));
    return json_pack("{s:s, s:s, s:b, s:o}", "state", "bad", "kind",
                     rk_finding_kind_name(finding->kind), "is_cycle", finding->is_cycle, "message",
                     plain_start(finding->message, diagnosis->summary_length));
}

static json_t *reading_data(const rk_words *inputs, const rk_snapshot *snapshot,
                            const rk_diagnosis *diagnosis) {
    json_t *named = json_array();
    for (int i = 0; i < inputs->count && i < MOST_NAMED_INPUTS; i++)
        named = with_item(named, plain_text(inputs->items[i]));
    json_int_t operations = 0;
    RK_EACH(rank, snapshot->ranks)
        operations += rank->entries.count;
    return json_pack("{s:o, s:i, s:i, s:I}", "inputs", named, "input_count", inputs->count, "ranks",
                     snapshot->ranks.count - diagnosis->missing.count, "operations", operations);
}

static json_t *page_data(const rk_words *inputs, const rk_snapshot *snapshot,
                         const rk_diagnosis *diagnosis) {
    // clang-format off
    return json_pack("{s:o, s:o, s:i, s:b, s:i, s:o, s:o, s:o, s:o}",
                     "verdict", verdict_data(diagnosis),
                     "read", reading_data(inputs, snapshot, diagnosis),
                     "world", snapshot->ranks.count,
                     "has_group_ranks", snapshot->has_group_ranks,
                     "farthest", RK_FAR,
                     "classes", classes_data(diagnosis),
                     "groups", groups_data(snapshot),
                     "unseen", sentences_data(&diagnosis->unseen),
                     "next_time", sentences_data(&diagnosis->next_time));
    // clang-format on
}

rk_status rk_save_diagnosis_page(const char *path, const rk_words *inputs,
                                 const rk_snapshot *snapshot, const rk_diagnosis *diagnosis,
                                 rk_error *error) {
    json_t *data = page_data(inputs, snapshot, diagnosis);
    if (!data)
        return rk_error_no_memory(error);
    rk_replacement file;
    rk_status status = rk_replacement_open(&file, path, error);
    if (status == RK_OK) {
        rk_write_diagnosis_page(file.stream, data);
        status = rk_replacement_commit(&file, error);
    }
    json_decref(data);
    return status;
}
