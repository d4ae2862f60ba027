// The cases that best fit an error message or a few words.
#pragma once

#include "harness/case/catalogue.h"

enum { RK_MOST_FITS = 5 };

typedef struct {
    const rk_case *subject;
    double score;  // about 10 for each rare word that the case has, and more for words in a row
    double share;  // of the best sentence's words that the case has, weighted by their rarity
    bool is_close; // or else it has only a few of them
    char excerpt[RK_MESSAGE_SIZE]; // of the case's text, where it has them
} rk_fit;

typedef struct {
    rk_fit items[RK_MOST_FITS]; // the best first
    int count;
} rk_fits;

// Chooses among some of the catalogue's cases. How rare a word is follows from all of them, so a
// case's score does not depend on the others that are on offer. The text may have any bytes.
rk_status rk_search_cases(const rk_catalogue *catalogue, rk_case_list among, const char *text,
                          rk_fits *fits, rk_error *error);
