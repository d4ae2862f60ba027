// The words of a text to search for, which may be a pasted log with any bytes in it.
#pragma once

#include <stdbool.h>

#include "runtime/base/text.h"

typedef struct {
    char text[48];        // letters and digits; a longer word is cut
    bool starts_sentence; // or a line
    bool follows;         // the word before it, with only spaces and punctuation between
} rk_search_word;

// Takes the next word from `*rest` in place of the last one, which is zeroed at first. False at the
// end. Numbers, paths, the frames of a traceback, colour codes and the likes of "[rank3]" are
// passed over, since they differ from job to job.
bool rk_next_search_word(const char **rest, rk_search_word *word);

// Whether it says nothing of a bug: "the", or "traceback".
bool rk_is_stop_word(const char *word);

// The word and its synonyms, each followed by a bar: "oom|out of memory|".
rk_label rk_synonyms_of(const char *word);

// The length of the first part of a word such as "DistributedSampler", or 0 if it has one part.
int rk_camel_case_head(const char *word);
