// A run with --installed: which known bugs the user's own packages have.
//
// Its cells have a variant of their own. One fails if its bug is there, passes if it is not, and is
// an error if the script could not tell.
#pragma once

#include <jansson.h>

#include "reports/run.h"

#define RK_INSTALLED_VARIANT "installed"

// In the order in which they are reported.
typedef enum {
    RK_BUG_PRESENT,
    RK_BUG_UNKNOWN,
    RK_BUG_ABSENT,
    RK_BUG_NOT_TRIED,
    RK_BUG_ANSWERS
} rk_bug_answer;

bool rk_is_installed_run(const rk_run *run);

// How many cells give this answer.
int rk_count_answers(const rk_run *run, rk_bug_answer answer);

// "The installed packages have 2 of 9 known bugs; 1 could not be told".
void rk_describe_answers(const rk_run *run, char *sentence, size_t size);

// [{answer, title, bugs: [{case, topology, summary, source, packages, detail}]}], without the
// answers that no cell gives. `packages` is {NAME: VERSION}. The caller owns it.
json_t *rk_answers_json(const rk_run *run);
