#include "harness/cli/case_index.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reports/store/sql.h"

// The weights are those of the columns, in order.
#define COLUMNS "summary, name, seen_as, mechanism, fix, mentions, family, symptom"
#define WEIGHTS "2.0, 2.0, 2.0, 0.7, 0.4, 0.7, 1.0, 1.0"

// "leak, silent". Under NCCL, any hang ends in the watchdog's message.
static rk_label symptoms_of(const rk_case *subject) {
    rk_symptom symptom = rk_symptom_of(subject);
    if (!symptom)
        return (rk_label){""};
    const char *message =
        symptom == RK_SYMPTOM_HANG ? ": Watchdog caught collective operation timeout" : "";
    return rk_label_of("%s, %s%s", rk_finding_kind_name(rk_case_alarm(subject)),
                       rk_symptom_name(symptom), message);
}

void rk_case_index_open(rk_case_index *index, rk_case_list cases) {
    *index = (rk_case_index){.cases = cases, .store.path = "of cases", .place_of = json_object()};
    rk_store *store = &index->store;
    rk_sql_allocated(store, index->place_of);
    rk_sql_check(store, sqlite3_open(":memory:", &store->database));
    rk_sql_execute(store, "BEGIN; CREATE VIRTUAL TABLE cases USING fts5(" COLUMNS
                          ", tokenize = 'porter unicode61')");
    sqlite3_stmt *insert = rk_sql_prepare(store, "INSERT INTO cases (rowid, " COLUMNS
                                                 ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)");
    for (int i = 0; i < cases.count; i++) {
        const rk_case *subject = cases.items[i];
        rk_label symptoms = symptoms_of(subject);
        rk_sql_bind(store, insert, RK_INTEGER(i), RK_TEXT(subject->summary), RK_TEXT(subject->name),
                    RK_TEXT(subject->seen_as), RK_TEXT(subject->mechanism), RK_TEXT(subject->fix),
                    RK_TEXT(subject->mentions), RK_TEXT(subject->family), RK_TEXT(symptoms.text));
        rk_sql_step(store, insert);
    }
    sqlite3_finalize(insert);
    rk_sql_execute(store, "COMMIT");
    index->matches = rk_sql_prepare(store, "SELECT rowid, -bm25(cases, " WEIGHTS
                                           ") FROM cases WHERE cases MATCH ?");
}

rk_status rk_case_index_close(rk_case_index *index, rk_error *error) {
    RK_EACH(term, index->terms)
        free(term->strengths);
    free(index->terms.items);
    json_decref(index->place_of);
    sqlite3_finalize(index->matches);
    sqlite3_close(index->store.database);
    if (rk_sql_is_sound(&index->store))
        return RK_OK;
    return rk_error_set(error, RK_SYSTEM, "%s", index->store.problem);
}

// FTS5's bm25() multiplies by this. A phrase's own rarity is divided out again, so that a rare
// synonym of a common word counts as that word.
static double fts5_rarity(int matches, int cases) {
    return fmax(log((cases - matches + 0.5) / (matches + 0.5)), 1e-6);
}

static void add_phrase(rk_case_index *index, rk_term *term, const char *phrase, int length) {
    rk_store *store = &index->store;
    rk_label query = rk_label_of("\"%.*s\"", length, phrase);
    int matches = 0;
    rk_sql_bind(store, index->matches, RK_TEXT(query.text));
    while (rk_sql_step(store, index->matches))
        matches++;
    if (matches > 0 && !term->strengths)
        term->strengths = rk_sql_allocated(store, calloc(index->cases.count, sizeof(double)));
    sqlite3_reset(index->matches);
    while (term->strengths && rk_sql_step(store, index->matches)) {
        double *strength = &term->strengths[sqlite3_column_int(index->matches, 0)];
        term->cases += *strength == 0;
        *strength = fmax(*strength, sqlite3_column_double(index->matches, 1) /
                                        fts5_rarity(matches, index->cases.count));
    }
}

rk_term *rk_look_up(rk_case_index *index, const char *phrases) {
    if (!rk_sql_is_sound(&index->store))
        return NULL;
    json_t *known = json_object_get(index->place_of, phrases);
    if (known)
        return &index->terms.items[json_integer_value(known)];
    json_t *place = json_integer(index->terms.count);
    if (json_object_set_new_nocheck(index->place_of, phrases, place) != 0 ||
        !RK_PUSH(&index->terms, (rk_term){0}))
        return rk_sql_allocated(&index->store, NULL);
    rk_term *term = &index->terms.items[index->terms.count - 1];
    for (const char *end = NULL; (end = strchr(phrases, '|')); phrases = end + 1)
        add_phrase(index, term, phrases, (int)(end - phrases));
    term->rarity = log((index->cases.count + 1) / (term->cases + 0.5));
    return term;
}

// "oom|out of memory|retry|", of the terms that the case has. The caller frees it with
// sqlite3_free.
static char *phrases_in(rk_case_index *index, int place) {
    sqlite3_str *list = sqlite3_str_new(NULL);
    const char *phrases = NULL;
    json_t *known = NULL;
    json_object_foreach(index->place_of, phrases, known) {
        const rk_term *term = &index->terms.items[json_integer_value(known)];
        if (term->strengths && term->strengths[place] > 0)
            sqlite3_str_appendall(list, phrases);
    }
    return sqlite3_str_finish(list);
}

void rk_find_excerpt(rk_case_index *index, int place, char *excerpt, size_t size) {
    static const char *const fields[] = {"{seen_as mechanism fix}",
                                         "{summary name mentions family symptom}"};
    char *phrases = rk_sql_allocated(&index->store, phrases_in(index, place));
    sqlite3_stmt *snippet = rk_sql_prepare(
        &index->store,
        "SELECT snippet(cases, -1, '', '', '...', 28) FROM cases WHERE rowid = ?1 AND "
        "cases MATCH ?2 || ': (\"' || replace(rtrim(?3, '|'), '|', '\" OR \"') || '\")'");
    excerpt[0] = '\0';
    for (int i = 0; i < RK_LENGTH(fields) && !excerpt[0]; i++) {
        rk_sql_bind(&index->store, snippet, RK_INTEGER(place), RK_TEXT(fields[i]),
                    RK_TEXT(phrases));
        if (rk_sql_step(&index->store, snippet))
            rk_text_copy(excerpt, size, rk_sql_text(snippet, 0));
    }
    sqlite3_finalize(snippet);
    sqlite3_free(phrases);
}
