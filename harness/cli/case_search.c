// In a pasted log, one sentence is the message and the rest is noise. So each sentence is scored by
// itself, with BM25 over its words and its pairs of words. Its merit is that score times the share
// of its words that the case has, and a case is ranked mainly by its best sentence.
#include "harness/cli/case_search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/cli/case_index.h"
#include "harness/cli/search_words.h"
#include "reports/store/sql.h"

#define PAIR_WEIGHT 0.7    // of two words in a row, on top of their own
#define CONTEXT_WEIGHT 0.3 // of the whole text, on top of the best sentence
#define UNKNOWN_RARITY 3.0 // of a word that no case has
// A shorter sentence of a longer text counts as having this much rarity, or else a stray line such
// as "loss.backward()" would fit in full.
#define SHORT_SENTENCE 12.0
// A sentence fits closely by its share or by its merit, and loosely by a lower merit.
#define CLOSE_SHARE 0.7
#define CLOSE_MERIT 6.0
#define LOOSE_MERIT 3.0
#define LEAST_OF_BEST 0.5 // a case that scores less, against the first, is left out

typedef struct {
    double score;
    int words;
    double rarity, whole_rarity; // of the words that the case has, and of them all
} sentence_fit;

typedef struct {
    sentence_fit open, best;
    double context; // the score of the whole text
} case_tally;

typedef struct {
    rk_case_index index;
    case_tally *tallies;        // [the index's cases]
    int sentences;              // so far; the last is open
    double rarity, text_rarity; // of the words of the open sentence, and of the whole text
    int words;                  // the text's distinct ones
} search;

static void add_term(search *self, rk_term *term, bool is_pair) {
    if (!term || term->last_sentence == self->sentences)
        return;
    bool is_new = term->last_sentence == 0;
    term->last_sentence = self->sentences;
    double rarity = is_pair ? 0 : term->cases ? term->rarity : UNKNOWN_RARITY;
    self->rarity += rarity;
    self->text_rarity += is_new ? rarity : 0;
    self->words += is_new && !is_pair;
    for (int i = 0; term->strengths && i < self->index.cases.count; i++) {
        case_tally *tally = &self->tallies[i];
        double score = term->strengths[i] * term->rarity * (is_pair ? PAIR_WEIGHT : 1);
        tally->open.score += score;
        tally->open.words += score > 0 && !is_pair;
        tally->open.rarity += score > 0 ? rarity : 0;
        tally->context += is_new ? score : 0;
    }
}

// An identifier that no case has, such as "AllGatherBackward", is taken apart.
static void add_word(search *self, const char *word) {
    while (!rk_is_stop_word(word)) {
        rk_term *term = rk_look_up(&self->index, rk_synonyms_of(word).text);
        int head = term && term->cases == 0 ? rk_camel_case_head(word) : 0;
        if (head == 0) {
            add_term(self, term, false);
            return;
        }
        rk_label part = rk_label_of("%.*s", head, word);
        if (!rk_is_stop_word(part.text))
            add_term(self, rk_look_up(&self->index, rk_synonyms_of(part.text).text), false);
        word += head;
    }
}

static void add_pair(search *self, const char *first, const char *second) {
    if (!rk_is_stop_word(first) || !rk_is_stop_word(second))
        add_term(self, rk_look_up(&self->index, rk_label_of("%s %s|", first, second).text), true);
}

static double share_of(sentence_fit fit, double least_rarity) {
    return fit.rarity > 0 ? fit.rarity / fmax(fit.whole_rarity, least_rarity) : 0;
}

static double merit_of(sentence_fit fit, double least_rarity) {
    return fit.score * share_of(fit, least_rarity);
}

static void end_sentence(search *self) {
    for (int i = 0; self->rarity > 0 && i < self->index.cases.count; i++) {
        case_tally *tally = &self->tallies[i];
        tally->open.whole_rarity = self->rarity;
        if (merit_of(tally->open, SHORT_SENTENCE) > merit_of(tally->best, SHORT_SENTENCE))
            tally->best = tally->open;
        tally->open = (sentence_fit){0};
    }
    self->rarity = 0;
    self->sentences++;
}

static void read_text(search *self, const char *text) {
    rk_search_word before = {0};
    for (rk_search_word word = {0}; rk_next_search_word(&text, &word); before = word) {
        if (word.starts_sentence)
            end_sentence(self);
        add_word(self, word.text);
        if (word.follows)
            add_pair(self, before.text, word.text);
    }
    end_sentence(self);
}

static bool is_among(rk_case_list cases, const rk_case *subject) {
    RK_EACH(other, cases)
        if (*other == subject)
            return true;
    return false;
}

// The score is 0 if it does not fit. One word out of several is taken for chance.
static rk_fit fit_of(const search *self, int place) {
    const case_tally *tally = &self->tallies[place];
    double least_rarity = fmin(SHORT_SENTENCE, self->text_rarity);
    double merit = merit_of(tally->best, least_rarity);
    rk_fit fit = {.subject = self->index.cases.items[place],
                  .share = share_of(tally->best, least_rarity)};
    fit.is_close = fit.share >= CLOSE_SHARE || merit >= CLOSE_MERIT;
    if ((fit.is_close || merit >= LOOSE_MERIT) && (tally->best.words > 1 || self->words <= 2))
        fit.score = merit + CONTEXT_WEIGHT * tally->context;
    return fit;
}

static void choose(search *self, rk_case_list among, rk_fits *fits) {
    while (fits->count < RK_MOST_FITS) {
        rk_fit *next = &fits->items[fits->count];
        int chosen = -1;
        for (int i = 0; i < self->index.cases.count; i++) {
            rk_fit fit = fit_of(self, i);
            if (fit.score > next->score && is_among(among, fit.subject)) {
                *next = fit;
                chosen = i;
            }
        }
        if (chosen < 0 || next->score < LEAST_OF_BEST * fits->items[0].score)
            return;
        rk_find_excerpt(&self->index, chosen, next->excerpt, sizeof next->excerpt);
        self->tallies[chosen] = (case_tally){0};
        fits->count++;
    }
}

rk_status rk_search_cases(const rk_catalogue *catalogue, rk_case_list among, const char *text,
                          rk_fits *fits, rk_error *error) {
    *fits = (rk_fits){0};
    rk_case_list all;
    rk_status status = rk_select_cases(catalogue, (const char *[]){"*"}, 1, &all, error);
    if (status == RK_OK) {
        search self = {.tallies = calloc(all.count, sizeof *self.tallies)};
        rk_case_index_open(&self.index, all);
        if (rk_sql_allocated(&self.index.store, self.tallies))
            read_text(&self, text);
        if (rk_sql_is_sound(&self.index.store))
            choose(&self, among, fits);
        status = rk_case_index_close(&self.index, error);
        free(self.tallies);
    }
    free(all.items);
    return status;
}
