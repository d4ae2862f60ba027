#include "harness/text/spelling.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST = 127, EDIT = LONGEST + 1 }; // one edit outweighs any difference in length

static int least(int a, int b) {
    return a < b ? a : b;
}

// The fewest edits that turn `typed` into some part of `candidate`, so that a fragment finds the
// whole name. Among equals, the nearest in length wins.
static int distance_between(const char *typed, const char *candidate) {
    int typed_length = (int)strnlen(typed, LONGEST);
    int length = (int)strnlen(candidate, LONGEST);
    int edits[LONGEST + 1] = {0}; // for the part that ends at each letter
    for (int i = 0; i < typed_length; i++) {
        int diagonal = edits[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (tolower((unsigned char)typed[i]) != candidate[j - 1]);
            diagonal = edits[j];
            edits[j] = least(replaced, least(edits[j], edits[j - 1]) + 1);
        }
    }
    int fewest = edits[0];
    for (int j = 1; j <= length; j++)
        fewest = least(fewest, edits[j]);
    return fewest * EDIT + (length > typed_length ? length - typed_length : typed_length - length);
}

void rk_nearest_offer(rk_nearest *nearest, const char *candidate) {
    int distance = distance_between(nearest->typed, candidate);
    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

const char *rk_nearest_slip(const rk_nearest *nearest) {
    return nearest->distance / EDIT <= (int)(strlen(nearest->typed) + 1) / 3 ? nearest->best : NULL;
}
