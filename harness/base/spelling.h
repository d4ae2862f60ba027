// Finding the word that someone meant to type.
#pragma once

// Start with `typed` alone, and offer each candidate.
typedef struct {
    const char *typed;
    const char *best; // NULL before the first offer
    int distance;
} rk_nearest;

void rk_nearest_offer(rk_nearest *nearest, const char *candidate);

// The best, if it is near enough to be a slip of the hand; otherwise NULL.
const char *rk_nearest_slip(const rk_nearest *nearest);
