// The check `data`: which samples the ranks train and evaluate on, and in which order.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/checks/repeated_samples.h"
#include "harness/pytorch/exec/job_log.h"
#include "runtime/base/random.h"

enum { MOST_ITEMS = 32 }; // of each kind below, per rank
enum { MOST_INDICES = 16, ENOUGH_INDICES = 8, MOST_VALUES = 64 };

// Of the larger one's norm. Replicas that differ only by rounding stay far below it.
#define LARGE_DIFFERENCE 0.1

// The passes over a shuffling loader that one model has trained on.
typedef struct {
    rk_label key, at;
    int64_t indices[MOST_INDICES]; // with which the first pass began
    int count, passes;
    int step; // in which the second began
    bool is_distributed, has_first_ended, has_changed;
} order;

// A rank has evaluated on `drawn` samples, and has all-reduced that very number.
typedef struct {
    rk_label at, summed_at;
    int64_t length, drawn, batch_size, ranks;
    int step;
} counted_pass;

// The input of a tensor-parallel module, which its mesh declares the same on all of a group.
typedef struct {
    rk_label call, module, at;
    int leader;    // the group's first rank
    uint64_t rows; // a digest of the model's own input
    double values[MOST_VALUES];
    int count, step;
} replicated_input;

typedef struct {
    RK_ARRAY(order) orders;
    RK_ARRAY(counted_pass) counted;
    RK_ARRAY(replicated_input) inputs;
    bool has_summed;
} rank_data;

typedef struct {
    int world_size;          // 0 until the first message
    rank_data *ranks;        // [world_size]
    rk_row_sources *sources; // [world_size]
} data;

static bool are_equal(const rk_label *one, const rk_label *other) {
    return strcmp(one->text, other->text) == 0;
}

// The order of the samples

static bool receive_order(rank_data *own, int step, const json_t *message) {
    const json_t *indices = json_object_get(message, "indices");
    order told = {.key = rk_label_in(message, "loader"),
                  .at = rk_label_in(message, "at"),
                  .passes = 1,
                  .is_distributed = rk_flag_in(message, "is_distributed")};
    for (; told.count < MOST_INDICES && json_array_get(indices, told.count); told.count++)
        told.indices[told.count] = json_integer_value(json_array_get(indices, told.count));
    RK_EACH(known, own->orders) {
        if (!are_equal(&known->key, &told.key))
            continue;
        if (!indices) {
            known->has_first_ended |= known->passes == 1;
            return true;
        }
        known->step = known->passes == 1 ? step : known->step;
        known->passes += known->passes < INT32_MAX;
        known->count = told.count < known->count ? told.count : known->count;
        known->has_changed |=
            memcmp(known->indices, told.indices, known->count * sizeof *told.indices) != 0;
        return true;
    }
    return !indices || own->orders.count == MOST_ITEMS || RK_PUSH(&own->orders, told);
}

// A few steps of warm-up may begin as the first epoch does.
static bool repeats(const order *own) {
    bool is_shuffled = false;
    for (int i = 1; i < own->count; i++)
        is_shuffled = is_shuffled || own->indices[i] < own->indices[i - 1];
    return is_shuffled && own->count >= ENOUGH_INDICES && !own->has_changed &&
           own->passes >= (own->has_first_ended ? 2 : 3);
}

static void examine_order(const data *self, const order *own, rk_alarms *alarms) {
    rk_finding *warning = repeats(own) ? rk_warn(alarms, RK_REPEATED_ORDER, own->step) : NULL;
    if (!warning)
        return;
    for (int rank = 0; rank < self->world_size; rank++)
        RK_EACH(other, self->ranks[rank].orders)
            if (are_equal(&other->at, &own->at) && repeats(other)) {
                rk_finding_add_rank(warning, rank);
                break;
            }
    rk_finding_say(warning, "the loader at %s shuffles, but has one order in all its %d epochs",
                   own->at.text, own->passes);
    rk_finding_add_location(warning, own->at.text);
    warning->usual_cause =
        own->is_distributed
            ? "Usually the loop does not call the DistributedSampler's set_epoch(epoch) before "
              "each epoch."
            : "Usually the sampler's generator is seeded again with one seed in each epoch, or "
              "the sampler is never told the epoch.";
}

// Padding in evaluation

static bool receive_evaluation(rank_data *own, int step, const json_t *message) {
    counted_pass told = {rk_label_in(message, "at"),
                         rk_label_in(message, "summed_at"),
                         rk_integer_in(message, "length"),
                         rk_integer_in(message, "drawn"),
                         rk_integer_in(message, "batch_size"),
                         rk_integer_in(message, "ranks"),
                         step};
    const json_t *sums = json_object_get(message, "sums");
    bool is_counted = false;
    for (int i = 0; i < rk_hex_count(sums); i++)
        is_counted = is_counted || rk_hex_at(sums, i) == (double)told.drawn;
    own->has_summed = true;
    RK_EACH(known, own->counted)
        if (are_equal(&known->summed_at, &told.summed_at) && known->length == told.length)
            return true;
    return !is_counted || own->counted.count == MOST_ITEMS || RK_PUSH(&own->counted, told);
}

// Whether equal shares of the data set, each with less than a batch of padding, were drawn.
static bool is_padded(const counted_pass *own) {
    double total = (double)own->ranks * (double)own->drawn;
    double padding = total - (double)own->length;
    return own->drawn > 1 && padding > 0 && padding < (double)own->length &&
           padding < (double)own->ranks * (double)own->batch_size;
}

static bool has_counted(const rank_data *rank, const counted_pass *like) {
    RK_EACH(own, rank->counted)
        if (are_equal(&own->summed_at, &like->summed_at) && own->length == like->length &&
            own->drawn == like->drawn)
            return true;
    return false;
}

// A program that drops the padding sums a smaller count on some rank.
static void examine_padding(const data *self, const counted_pass *own, rk_alarms *alarms) {
    for (int rank = 0; rank < self->world_size; rank++)
        if (!has_counted(&self->ranks[rank], own))
            return;
    rk_finding *warning = is_padded(own) ? rk_warn(alarms, RK_EVALUATION_PADDING, own->step) : NULL;
    if (!warning)
        return;
    for (int rank = 0; rank < self->world_size; rank++)
        rk_finding_add_rank(warning, rank);
    rk_finding_say(warning,
                   "the evaluation at %s pads its %lld samples to %.0f by repeating some, and the "
                   "all-reduce at %s counts them all",
                   own->at.text, (long long)own->length, (double)own->ranks * (double)own->drawn,
                   own->summed_at.text);
    rk_finding_add_location(warning, own->at.text);
    rk_finding_add_location(warning, own->summed_at.text);
    warning->usual_cause =
        "Usually the evaluation uses a DistributedSampler, which gives all ranks equally many "
        "samples; split the data without padding, or drop the repeats before summing.";
}

// Tensor parallelism

static const replicated_input *input_like(const rank_data *rank, const replicated_input *like) {
    RK_EACH(own, rank->inputs)
        if (are_equal(&own->call, &like->call) && are_equal(&own->module, &like->module) &&
            own->leader == like->leader)
            return own;
    return NULL;
}

static bool receive_input(rank_data *own, int step, int world_size, const json_t *message) {
    const json_t *values = json_object_get(message, "values");
    int64_t leader = rk_integer_in(message, "leader");
    if (leader < 0 || leader >= world_size)
        return false;
    replicated_input told = {.call = rk_label_in(message, "call"),
                             .module = rk_label_in(message, "module"),
                             .at = rk_label_in(message, "at"),
                             .leader = (int)leader,
                             .rows = rk_rng_for(0, rk_text_in(message, "rows")).key,
                             .step = step};
    for (; told.count < MOST_VALUES && told.count < rk_hex_count(values); told.count++)
        told.values[told.count] = rk_hex_at(values, told.count);
    return input_like(own, &told) || own->inputs.count == MOST_ITEMS || RK_PUSH(&own->inputs, told);
}

static bool differ(const replicated_input *one, const replicated_input *other) {
    double distance = 0;
    double norms[2] = {0};
    for (int i = 0; i < one->count && i < other->count; i++) {
        distance = hypot(distance, one->values[i] - other->values[i]);
        norms[0] = hypot(norms[0], one->values[i]);
        norms[1] = hypot(norms[1], other->values[i]);
    }
    return one->rows != other->rows && distance > LARGE_DIFFERENCE * fmax(norms[0], norms[1]);
}

// True if there was another rank's to compare it with.
static bool examine_input(const data *self, int rank, const replicated_input *own,
                          rk_alarms *alarms) {
    const replicated_input *first =
        own->leader == rank ? NULL : input_like(&self->ranks[own->leader], own);
    rk_finding *finding =
        first && differ(own, first) ? rk_find(alarms, RK_REPLICA_DIVERGENCE, own->step) : NULL;
    if (finding) {
        rk_finding_say(finding,
                       "ranks %d and %d are tensor-parallel, but give the model different rows at "
                       "%s: the input of module %s is placed as Replicate(), and differs",
                       own->leader, rank, own->at.text, own->module.text);
        rk_finding_add_rank(finding, own->leader);
        rk_finding_add_rank(finding, rank);
        rk_finding_add_location(finding, own->at.text);
        finding->usual_cause = "Usually the data is split or seeded by the global rank, where the "
                               "ranks of a tensor-parallel group must all read one batch.";
    }
    return first;
}

// The check

static bool receive(void *state, const rk_job_log *log, int rank, json_t *message) {
    data *self = state;
    if (!self->ranks)
        self->ranks = calloc(log->world_size, sizeof *self->ranks);
    if (!self->sources)
        self->sources = calloc(log->world_size, sizeof *self->sources);
    if (!self->ranks || !self->sources)
        return false;
    self->world_size = log->world_size;
    const char *kind = rk_text_in(message, "is");
    int step = log->ranks[rank].step;
    if (strcmp(kind, "rows") == 0)
        return rk_row_sources_add(&self->sources[rank], step, message);
    if (strcmp(kind, "order") == 0)
        return receive_order(&self->ranks[rank], step, message);
    if (strcmp(kind, "evaluation") == 0)
        return receive_evaluation(&self->ranks[rank], step, message);
    return receive_input(&self->ranks[rank], step, log->world_size, message);
}

// True if there was anything to look at.
static bool examine_all(const data *self, rk_alarms *alarms) {
    if (self->world_size == 0)
        return false;
    bool has_looked = rk_examine_samples(self->sources, self->world_size, alarms);
    for (int rank = 0; rank < self->world_size; rank++) {
        const rank_data *own = &self->ranks[rank];
        has_looked |= own->has_summed;
        RK_EACH(passes, own->orders) {
            examine_order(self, passes, alarms);
            has_looked |= passes->passes > 1;
        }
        RK_EACH(input, own->inputs)
            has_looked |= examine_input(self, rank, input, alarms);
    }
    RK_EACH(counted, self->ranks[0].counted)
        examine_padding(self, counted, alarms);
    return has_looked;
}

static void examine(const void *state, const rk_job_log *log, rk_alarms *alarms) {
    (void)log;
    examine_all(state, alarms);
}

static const char *lacks(const void *state, const rk_job_log *log) {
    const data *self = state;
    if (self->world_size == 0)
        return "no module was seen to train on any rows";
    bool has_looked = examine_all(self, &(rk_alarms){0});
    return has_looked || log->world_size == 1
               ? NULL
               : "no two ranks were seen to give rows to the same weights";
}

static void close_data(void *state) {
    data *self = state;
    for (int rank = 0; rank < self->world_size; rank++) {
        free(self->ranks[rank].orders.items);
        free(self->ranks[rank].counted.items);
        free(self->ranks[rank].inputs.items);
        rk_row_sources_close(&self->sources[rank]);
    }
    free(self->ranks);
    free(self->sources);
}

static const char *const messages[] = {"rows", "order", "evaluation", "replicated_input", NULL};

const rk_job_check rk_data_check = {.messages = messages,
                                    .state_size = sizeof(data),
                                    .receive = receive,
                                    .examine = examine,
                                    .lacks = lacks,
                                    .close = close_data};
