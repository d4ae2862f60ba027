#include "reports/installed.h"

#include <stdio.h>
#include <string.h>

#include "reports/packages.h"
#include "reports/result.h"
#include "reports/shorten.h"

bool rk_is_installed_run(const rk_run *run) {
    return run->cell_count > 0 && strcmp(run->cells[0].variant, RK_INSTALLED_VARIANT) == 0;
}

static rk_bug_answer answer_of(const rk_stored_cell *cell) {
    return cell->state == RK_CELL_FAILED    ? RK_BUG_PRESENT
           : cell->state == RK_CELL_PASSED  ? RK_BUG_ABSENT
           : cell->state == RK_CELL_SKIPPED ? RK_BUG_NOT_TRIED
                                            : RK_BUG_UNKNOWN;
}

int rk_count_answers(const rk_run *run, rk_bug_answer answer) {
    int count = 0;
    for (int i = 0; i < run->cell_count; i++)
        count += answer_of(&run->cells[i]) == answer;
    return count;
}

void rk_describe_answers(const rk_run *run, char *sentence, size_t size) {
    int present = rk_count_answers(run, RK_BUG_PRESENT);
    int unknown = rk_count_answers(run, RK_BUG_UNKNOWN);
    int told = present + rk_count_answers(run, RK_BUG_ABSENT);
    if (told == 0) {
        snprintf(sentence, size, "No known bug could be tested on the installed packages");
        return;
    }
    int length =
        snprintf(sentence, size, "The installed packages have %d of the %d known %s tested",
                 present, told, told == 1 ? "bug that was" : "bugs that were");
    if (unknown && length > 0 && (size_t)length < size)
        snprintf(sentence + length, size - length, ", and %d more %s could not tell", unknown,
                 unknown == 1 ? "test" : "tests");
}

static json_t *detail_of(const rk_stored_cell *cell) {
    char text[800] = "";
    if (cell->state == RK_CELL_PASSED)
        return json_null();
    if (cell->state == RK_CELL_FLAKY)
        return json_string("its samples disagree");
    const char *lead = cell->state == RK_CELL_FAILED ? cell->expected : cell->reason;
    snprintf(text, sizeof text, "%s%s", lead ? lead : "", cell->message ? ": " : "");
    rk_append_message(text, sizeof text, cell->message ? cell->message : "");
    return rk_json_text(text);
}

static json_t *bug_json(const rk_run *run, const rk_stored_cell *cell) {
    const rk_case_note *note = rk_run_case(run, cell->case_name);
    const char *packages =
        rk_run_fact(run, cell->shard, rk_name_packages_fact(cell->case_name, cell->variant).text);
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "case", rk_json_text(cell->case_name),
                     "topology", rk_json_text(cell->topology), "device", rk_json_text(cell->device),
                     "summary", rk_json_text(note ? note->summary : ""), "source",
                     rk_json_text(note ? note->source : ""), "packages", rk_packages_json(packages),
                     "detail", detail_of(cell));
}

json_t *rk_answers_json(const rk_run *run) {
    static const struct {
        const char *name, *title;
    } answers[RK_BUG_ANSWERS] = {
        [RK_BUG_PRESENT] = {"present", "Bugs that these versions have"},
        [RK_BUG_UNKNOWN] = {"unknown", "Could not tell"},
        [RK_BUG_ABSENT] = {"absent", "Bugs that these versions do not have"},
        [RK_BUG_NOT_TRIED] = {"not_tried", "Not tried"},
    };
    json_t *groups = json_array();
    for (rk_bug_answer answer = 0; answer < RK_BUG_ANSWERS; answer++) {
        if (!rk_is_installed_run(run) || rk_count_answers(run, answer) == 0)
            continue;
        json_t *bugs = json_array();
        for (int i = 0; i < run->cell_count; i++)
            if (answer_of(&run->cells[i]) == answer)
                json_array_append_new(bugs, bug_json(run, &run->cells[i]));
        json_array_append_new(groups, json_pack("{s:s, s:s, s:o}", "answer", answers[answer].name,
                                                "title", answers[answer].title, "bugs", bugs));
    }
    return groups;
}
