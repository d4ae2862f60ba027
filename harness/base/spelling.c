#include "harness/base/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum { LONGEST = 127, EDIT = LONGEST + 1 }; // one edit outweighs any difference in length

static int least(int a, int b) {
    return a < b ? a : b;
}

static bool is_letter(char typed, char wanted) {
    return tolower((unsigned char)typed) == wanted;
}

// The fewest edits that turn `typed` into some part of `candidate`, so that a fragment finds the
// whole name. Swapping two neighbours is one edit. Among equals, the nearest in length wins.
static int distance_between(const char *typed, const char *candidate) {
    int typed_length = (int)strnlen(typed, LONGEST);
    int length = (int)strnlen(candidate, LONGEST);
    int rows[3][LONGEST + 1] = {0}; // the last three, each for the part that ends at each letter
    for (int i = 1; i <= typed_length; i++) {
        int *edits = rows[i % 3];
        const int *above = rows[(i + 2) % 3];
        const int *two_above = rows[(i + 1) % 3];
        edits[0] = i;
        for (int j = 1; j <= length; j++) {
            int replaced = above[j - 1] + !is_letter(typed[i - 1], candidate[j - 1]);
            edits[j] = least(replaced, least(above[j], edits[j - 1]) + 1);
            if (i > 1 && j > 1 && is_letter(typed[i - 1], candidate[j - 2]) &&
                is_letter(typed[i - 2], candidate[j - 1]))
                edits[j] = least(edits[j], two_above[j - 2] + 1);
        }
    }
    int fewest = typed_length;
    for (int j = 1; j <= length; j++)
        fewest = least(fewest, rows[typed_length % 3][j]);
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
    int length = (int)strnlen(nearest->typed, LONGEST);
    return length > 0 && nearest->distance / EDIT <= (length + 1) / 3 ? nearest->best : NULL;
}
