// The text of the cases, in an SQLite full-text index in memory.
#pragma once

#include "harness/case/catalogue.h"
#include "reports/store/store.h"

// A word with its synonyms, or a phrase.
typedef struct {
    int cases;     // that have it
    double rarity; // its inverse document frequency
    // [the index's cases], or NULL if none has it. BM25's term frequency: 0 where it is absent, and
    // up to 2.2 where it stands often, in a short case, or in a field that counts for more.
    double *strengths;
    int last_sentence; // for the search, which counts a term once in each; starts as 0
} rk_term;

// As in a store, the first failure stays, and later calls find nothing.
typedef struct {
    rk_case_list cases; // borrowed
    rk_store store;
    struct sqlite3_stmt *matches;
    RK_ARRAY(rk_term) terms;
    struct json_t *place_of; // in `terms`, by their phrases
} rk_case_index;

void rk_case_index_open(rk_case_index *index, rk_case_list cases);
// Gives the first failure since the index was opened.
rk_status rk_case_index_close(rk_case_index *index, rk_error *error);

// Each phrase ends in '|', and has only words and spaces: "oom|out of memory|". The term lasts
// until the next call. NULL after a failure.
rk_term *rk_look_up(rk_case_index *index, const char *phrases);

// The part of a case's text that has most of the terms that were looked up, of which it must have
// one. It is from the name or the summary only if the longer fields have none.
void rk_find_excerpt(rk_case_index *index, int place, char *excerpt, size_t size);
