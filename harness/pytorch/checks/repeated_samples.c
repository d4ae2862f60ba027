#include "harness/pytorch/checks/repeated_samples.h"

#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "runtime/base/random.h"

enum { MOST_SOURCES = 16, MOST_ROWS = 4096 + 256, MOST_WORKERS = 64, DIGITS = 16 };
enum { ENOUGH_TO_DIFFER = 16 }; // distinct rows

static uint64_t digest_in(const json_t *message, const char *key) {
    return rk_rng_for(0, rk_text_in(message, key)).key;
}

static rk_row_source *source_named(const rk_row_sources *sources, const char *key) {
    RK_EACH(source, *sources)
        if (strncmp(source->key.text, key, sizeof source->key.text - 1) == 0)
            return source;
    return NULL;
}

static bool add_batch(rk_row_source *source, const json_t *message) {
    const char *digits = rk_text_in(message, "rows");
    size_t length = strlen(digits);
    for (size_t at = 0; at < length && source->rows.count < MOST_ROWS; at += DIGITS) {
        rk_row row = {strtoull(rk_label_of("%.*s", DIGITS, digits + at).text, NULL, 16),
                      source->batches.count};
        if (!RK_PUSH(&source->rows, row))
            return false;
    }
    source->first_pass_batches += rk_flag_in(message, "is_first_pass");
    rk_model_digests digests = {digest_in(message, "weights"), digest_in(message, "inputs"),
                                digest_in(message, "work")};
    return length % DIGITS == 0 && RK_PUSH(&source->batches, digests);
}

bool rk_row_sources_add(rk_row_sources *sources, int step, const json_t *message) {
    const char *key = rk_text_in(message, "source");
    if (!source_named(sources, key) && sources->count < MOST_SOURCES) {
        rk_row_source first = {.key = rk_label_of("%s", key),
                               .at = rk_label_of("%s", rk_text_in(message, "at")),
                               .size = rk_label_of("%s", rk_text_in(message, "size")),
                               .loader = rk_label_of("%s", rk_text_in(message, "loader")),
                               .is_loader = rk_flag_in(message, "is_loader"),
                               .step = step,
                               .shard = (int)rk_integer_in(message, "shard"),
                               .workers = (int)rk_integer_in(message, "workers")};
        if (!RK_PUSH(sources, first))
            return false;
    }
    rk_row_source *source = source_named(sources, key);
    if (!source)
        return true;
    // A rank's next program numbers its batches afresh.
    source->is_closed = source->is_closed || source->batches.count == RK_MOST_BATCHES ||
                        rk_integer_in(message, "batch") != source->batches.count;
    return source->is_closed || add_batch(source, message);
}

void rk_row_sources_close(rk_row_sources *sources) {
    RK_EACH(source, *sources) {
        free(source->rows.items);
        free(source->batches.items);
    }
    free(sources->items);
}

// Ranks that average their gradients. Each array has room for the world.
typedef struct {
    const rk_row_sources *of_rank;
    int world_size, count;
    int *ranks;
    rk_rows *rows; // borrowed, of the source that was compared last
    bool *is_placed;
} peers;

static const rk_row_source *source_of(const peers *self, int peer, const char *key) {
    return source_named(&self->of_rank[self->ranks[peer]], key);
}

static const rk_row_source *loader_of(const peers *self, int peer, const char *key) {
    const rk_row_source *loader = source_of(self, peer, source_of(self, peer, key)->loader.text);
    return loader && loader->is_loader && loader->batches.count > 1 ? loader : NULL;
}

typedef enum { STRANGER, PEER, PARTNER } relation;

// Partners compute different things from the same weights and rows, as when the model itself
// splits each sequence.
static relation relation_of(const rk_row_source *one, const rk_row_source *other) {
    int count =
        one->batches.count < other->batches.count ? one->batches.count : other->batches.count;
    if (count == 0)
        return STRANGER;
    rk_model_digests own = one->batches.items[count - 1];
    rk_model_digests theirs = other->batches.items[count - 1];
    return own.weights != theirs.weights                            ? STRANGER
           : own.inputs == theirs.inputs && own.work != theirs.work ? PARTNER
                                                                    : PEER;
}

static void gather_peers(peers *self, int first, const char *key) {
    self->ranks[0] = first;
    self->count = 1;
    for (int rank = first + 1; rank < self->world_size; rank++) {
        const rk_row_source *source = source_named(&self->of_rank[rank], key);
        relation found = source ? PEER : STRANGER;
        for (int peer = 0; found == PEER && peer < self->count; peer++)
            found = relation_of(source_of(self, peer, key), source);
        self->is_placed[rank] = self->is_placed[rank] || found != STRANGER;
        if (found == PEER)
            self->ranks[self->count++] = rank;
    }
}

static rk_overlap overlap_at_line(const peers *self, const char *key) {
    for (int peer = 0; peer < self->count; peer++) {
        const rk_row_source *source = source_of(self, peer, key);
        self->rows[peer] = source ? source->rows : (rk_rows){0};
    }
    return rk_overlap_of(self->rows, self->count);
}

// A GAN's ranks may share their noise, and have real rows of their own.
static bool differ_at_some_line(const peers *self) {
    RK_EACH(source, self->of_rank[self->ranks[0]]) {
        if (source->is_loader)
            continue;
        rk_overlap overlap = overlap_at_line(self, source->key.text);
        bool are_copies = rk_have_same_batches(&self->rows[0], &self->rows[1]);
        if (overlap.kind == RK_NO_OVERLAP && overlap.distinct >= ENOUGH_TO_DIFFER && !are_copies)
            return true;
    }
    return false;
}

static bool have_distinct_shards(const peers *self, const char *key) {
    for (int peer = 0; peer < self->count; peer++)
        for (int earlier = 0; earlier < peer; earlier++) {
            int shard = loader_of(self, earlier, key)->shard;
            if (shard < 0 || shard == loader_of(self, peer, key)->shard)
                return false;
        }
    return true;
}

// Then a rank has neither sliced its batches nor skipped any, however it has changed their values.
static bool takes_whole_batches(const rk_row_source *line, const rk_row_source *loader) {
    return strcmp(line->size.text, loader->size.text) == 0 &&
           4 * line->first_pass_batches >= 3 * loader->batches.count;
}

static const char *cause_of(const rk_row_source *source, rk_overlap_kind kind) {
    if (!source->is_loader)
        return "Usually every rank draws its batches with one seed, or from all of the data; add "
               "the rank to the seed, or give each rank its own slice.";
    if (source->shard < 0)
        return "Usually the loader has no DistributedSampler, or its stream is not split by rank.";
    return kind == RK_SAME_BATCHES
               ? "Usually the DistributedSampler was given another rank or number of replicas "
                 "than those of the data-parallel group."
               : "Usually the ranks give their DistributedSamplers different seeds or epochs, or "
                 "another number of replicas than the data-parallel group has.";
}

static void warn_of_ranks(const peers *self, const rk_row_source *source, rk_overlap overlap,
                          rk_alarms *alarms) {
    rk_finding *warning = rk_warn(alarms, RK_REPEATED_SAMPLES, source->step);
    if (!warning)
        return;
    bool is_lockstep = overlap.kind == RK_SAME_BATCHES;
    for (int peer = 0; peer < self->count; peer++)
        if (!is_lockstep || rk_have_same_batches(&self->rows[overlap.first], &self->rows[peer]))
            rk_finding_add_rank(warning, self->ranks[peer]);
    rk_finding_say(warning,
                   "%s train one model on %s, %s at %s: their first %d rows hold %d distinct ones",
                   rk_ranks_label(warning->ranks, warning->rank_count).text,
                   is_lockstep ? "the same batches" : "overlapping samples",
                   source->is_loader ? "from the loader" : "which it is given", source->at.text,
                   overlap.rows, overlap.distinct);
    rk_finding_add_location(warning, source->at.text);
    warning->usual_cause = cause_of(source, overlap.kind);
}

static void examine_peers(const peers *self, const rk_row_source *line, rk_alarms *alarms) {
    const char *key = line->key.text;
    const rk_row_source *loader = loader_of(self, 0, key);
    bool have_loaders = loader;
    for (int peer = 1; peer < self->count; peer++)
        have_loaders = have_loaders && loader_of(self, peer, key);
    bool is_repeated = overlap_at_line(self, key).kind != RK_NO_OVERLAP;
    for (int peer = 0; have_loaders && peer < self->count; peer++)
        self->rows[peer] = loader_of(self, peer, key)->rows;
    rk_overlap loaded = rk_overlap_of(self->rows, have_loaders ? self->count : 0);
    // A loader with few distinct rows tells nothing: its only tensors may be the labels of texts.
    if (!loader || loaded.kind == RK_NO_OVERLAP) {
        if (is_repeated && loaded.distinct < ENOUGH_TO_DIFFER && !differ_at_some_line(self))
            warn_of_ranks(self, line, overlap_at_line(self, key), alarms);
        return;
    }
    bool is_the_data = loaded.kind == RK_SAME_BATCHES && have_distinct_shards(self, key);
    if (!is_the_data && (is_repeated || takes_whole_batches(line, loader)))
        warn_of_ranks(self, loader, loaded, alarms);
}

static bool examine_line(peers *self, int first, const char *key, rk_alarms *alarms) {
    for (int rank = 0; rank < first; rank++)
        if (source_named(&self->of_rank[rank], key))
            return false; // it has been examined
    bool has_compared = false;
    memset(self->is_placed, 0, self->world_size * sizeof *self->is_placed);
    for (int rank = first; rank < self->world_size; rank++) {
        const rk_row_source *line = source_named(&self->of_rank[rank], key);
        if (!line || self->is_placed[rank])
            continue;
        gather_peers(self, rank, key);
        if (self->count > 1)
            examine_peers(self, line, alarms);
        has_compared = has_compared || self->count > 1;
    }
    return has_compared;
}

// A loader takes its batches from each of its workers in turn.
static bool examine_workers(const rk_row_source *loader, int rank, rk_alarms *alarms) {
    int count = loader->workers;
    if (count < 2 || count > MOST_WORKERS)
        return false;
    rk_rows workers[MOST_WORKERS] = {0};
    bool has_room = true;
    RK_EACH(row, loader->rows)
        has_room = has_room &&
                   RK_PUSH(&workers[row->batch % count], (rk_row){row->digest, row->batch / count});
    rk_overlap overlap = rk_overlap_of(workers, has_room ? count : 0);
    for (int worker = 0; worker < count; worker++)
        free(workers[worker].items);
    rk_finding *warning =
        overlap.kind == RK_NO_OVERLAP ? NULL : rk_warn(alarms, RK_REPEATED_SAMPLES, loader->step);
    if (warning) {
        rk_finding_say(warning,
                       "on rank %d, the %d workers of the loader at %s yield the same samples: "
                       "their first %d rows hold %d distinct ones",
                       rank, count, loader->at.text, overlap.rows, overlap.distinct);
        rk_finding_add_rank(warning, rank);
        rk_finding_add_location(warning, loader->at.text);
        warning->usual_cause = "Usually the IterableDataset does not split its stream by "
                               "get_worker_info(), so each worker yields all of it.";
    }
    return true;
}

bool rk_examine_samples(const rk_row_sources *ranks, int world_size, rk_alarms *alarms) {
    peers self = {.of_rank = ranks,
                  .world_size = world_size,
                  .ranks = calloc(world_size, sizeof(int)),
                  .rows = calloc(world_size, sizeof(rk_rows)),
                  .is_placed = calloc(world_size, sizeof(bool))};
    bool has_compared = false;
    for (int rank = 0; self.ranks && self.rows && self.is_placed && rank < world_size; rank++)
        RK_EACH(source, ranks[rank])
            has_compared |= source->is_loader ? examine_workers(source, rank, alarms)
                                              : examine_line(&self, rank, source->key.text, alarms);
    free(self.ranks);
    free(self.rows);
    free(self.is_placed);
    return has_compared;
}
