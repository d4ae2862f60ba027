#include "harness/pytorch/checks/row_overlap.h"

#include <stdlib.h>

// Fewer distinct rows can be equal by chance, or by the design of a small data set.
enum { ENOUGH_ROWS = 16, ENOUGH_UNREPEATED_ROWS = 8, WEIGHT_OF_AN_OWN_REPEAT = 4 };

typedef struct {
    rk_row row;
    int reader;
} reading;

// Of each batch, over all the readers: the rows that nobody had read before, those that the same
// reader had, and those that only another had.
typedef struct {
    int fresh[RK_MOST_BATCHES], own[RK_MOST_BATCHES], foreign[RK_MOST_BATCHES];
    int rows, distinct, last_fresh_batch;
} tally;

static int by_digest_and_batch(const void *left, const void *right) {
    const rk_row *one = &((const reading *)left)->row;
    const rk_row *other = &((const reading *)right)->row;
    return one->digest != other->digest ? RK_COMPARE(one->digest, other->digest)
                                        : RK_COMPARE(one->batch, other->batch);
}

static void count_readings(const reading *sorted, int count, int *last_read, tally *counts) {
    for (int i = 0; i < count; i++) {
        int batch = sorted[i].row.batch;
        if (i == 0 || sorted[i].row.digest != sorted[i - 1].row.digest) {
            counts->distinct++;
            counts->fresh[batch]++;
            if (batch > counts->last_fresh_batch)
                counts->last_fresh_batch = batch;
        } else {
            (last_read[sorted[i].reader] == counts->distinct ? counts->own
                                                             : counts->foreign)[batch]++;
        }
        last_read[sorted[i].reader] = counts->distinct;
    }
    counts->rows = count;
}

static tally tally_of(const rk_rows *readers, int count) {
    size_t total = 0;
    for (int i = 0; i < count; i++)
        total += readers[i].count;
    tally counts = {0};
    reading *readings = calloc(total + 1, sizeof *readings);
    int *last_read = calloc(count + 1, sizeof *last_read);
    if (readings && last_read) {
        int filled = 0;
        for (int i = 0; i < count; i++)
            RK_EACH(row, readers[i])
                readings[filled++] = (reading){*row, i};
        qsort(readings, filled, sizeof *readings, by_digest_and_batch);
        count_readings(readings, filled, last_read, &counts);
    }
    free(readings);
    free(last_read);
    return counts;
}

static int shorter(const rk_rows *one, const rk_rows *other) {
    return one->count < other->count ? one->count : other->count;
}

bool rk_have_same_batches(const rk_rows *one, const rk_rows *other) {
    int count = shorter(one, other);
    for (int i = 0; i < count; i++)
        if (one->items[i].digest != other->items[i].digest)
            return false;
    return count > 0;
}

// One batch that never changes may be the coordinates or the graph that all ranks rightly share.
static bool is_varied(const tally *counts) {
    bool has_no_repeats = counts->distinct == counts->rows;
    return counts->last_fresh_batch > 0 &&
           counts->distinct >= (has_no_repeats ? ENOUGH_UNREPEATED_ROWS : ENOUGH_ROWS);
}

static rk_overlap same_batches_from(const rk_rows *readers, int count, int first) {
    rk_rows common = readers[first];
    int copies = 1;
    for (int i = first + 1; i < count; i++)
        if (rk_have_same_batches(&readers[first], &readers[i])) {
            common.count = shorter(&common, &readers[i]);
            copies++;
        }
    tally counts = tally_of(&common, copies > 1);
    if (!is_varied(&counts))
        return (rk_overlap){0};
    return (rk_overlap){RK_SAME_BATCHES, first, copies * counts.rows, counts.distinct};
}

// If a data set has duplicates, or is sampled with replacement, or is in its second epoch, then a
// repeat is as likely to come from each reader, the same one too. Readers that each go through all
// the data repeat only one another. Repeats count only while fresh rows are still to come, which
// leaves out a sampler's padding and the second lap of a cycle.
static bool has_foreign_repeats(const tally *counts, int readers) {
    int64_t own = 0;
    int64_t foreign = 0;
    for (int batch = 0; batch < counts->last_fresh_batch; batch++) {
        own += counts->own[batch];
        foreign += counts->foreign[batch];
        if (foreign >= (readers - 1) * (ENOUGH_ROWS + WEIGHT_OF_AN_OWN_REPEAT * own))
            return true;
    }
    return false;
}

rk_overlap rk_overlap_of(const rk_rows *readers, int count) {
    for (int first = 0; first < count - 1; first++) {
        rk_overlap overlap = same_batches_from(readers, count, first);
        if (overlap.kind != RK_NO_OVERLAP)
            return overlap;
    }
    tally counts = tally_of(readers, count);
    bool overlaps = count > 1 && has_foreign_repeats(&counts, count);
    return (rk_overlap){overlaps ? RK_SAME_ROWS : RK_NO_OVERLAP, 0, counts.rows, counts.distinct};
}
