#include "runtime/train/sampler.h"

#include <inttypes.h>

static void set_epoch(rk_sampler *sampler) {
    sampler->state.epoch = sampler->state.passes;
}

static int64_t all_but_the_padding(const rk_draw *draw) {
    return rk_extent(draw->rows.x, 0) - draw->repeats;
}

const rk_sampler_steps rk_default_sampler_steps = {
    .begin_pass = set_epoch,
    .rows_to_score = all_but_the_padding,
};

// A keyed permutation of [0, count) that needs no table: a Feistel network over the next power of
// four, applied until the result is in range.
static int64_t shuffled(uint64_t key, int64_t count, int64_t place) {
    enum { ROUNDS = 6 };
    int half_bits = 2;
    while ((int64_t)1 << (2 * half_bits) < count)
        half_bits++;
    uint64_t mask = ((uint64_t)1 << half_bits) - 1;
    uint64_t value = place;
    do
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t low = value & mask;
            uint64_t mixed = (value >> half_bits) ^ rk_random_bits(key, low * ROUNDS + round);
            value = low << half_bits | (mixed & mask);
        }
    while (value >= (uint64_t)count);
    return (int64_t)value;
}

static void copy_row(rk_context *ctx, rk_tensor *out, int64_t to, rk_tensor *x, int64_t from) {
    rk_scope scope = rk_scope_open(ctx);
    rk_copy_into(ctx, rk_slice(ctx, out, 0, to, 1), rk_slice(ctx, x, 0, from, 1));
    rk_scope_close(ctx, scope);
}

static rk_tensor *room_for_rows(rk_context *ctx, const rk_tensor *x, int64_t rows) {
    return rk_empty(ctx, x->device, x->dtype, rk_shape_of_rows(rows, rk_shape_of_row(x->shape)));
}

static bool is_data_set(rk_context *ctx, rk_batch data) {
    return rk_require(ctx, rk_extent(data.x, 0) > 0 && rk_extent(data.x, 0) == rk_extent(data.y, 0),
                      RK_BAD_SHAPE,
                      "sampler: the data set has %" PRId64 " inputs and %" PRId64 " targets",
                      rk_extent(data.x, 0), rk_extent(data.y, 0));
}

int64_t rk_sample_at(const rk_sampling *sampling, int64_t samples, int64_t epoch, int64_t place) {
    uint64_t key = rk_random_bits(rk_rng_for(sampling->seed, "order").key, epoch);
    return sampling->shuffles ? shuffled(key, samples, place % samples) : place % samples;
}

// `order` is optional.
static rk_draw draw_places(rk_context *ctx, rk_batch data, const rk_sampling *sampling,
                           const int64_t *order, int64_t epoch, rk_range places) {
    int64_t *drawn = RK_NEW(ctx, int64_t, places.count);
    if (!is_data_set(ctx, data))
        return (rk_draw){0};
    int64_t samples = data.x->shape.extent[0];
    rk_batch batch = {.x = room_for_rows(ctx, data.x, places.count),
                      .y = room_for_rows(ctx, data.y, places.count)};
    for (int64_t row = 0; row < places.count; row++) {
        int64_t place = places.first + row;
        drawn[row] = order ? order[place % samples] : rk_sample_at(sampling, samples, epoch, place);
        copy_row(ctx, batch.x, row, data.x, drawn[row]);
        copy_row(ctx, batch.y, row, data.y, drawn[row]);
    }
    return (rk_draw){.rows = batch, .samples = drawn};
}

rk_batch rk_samples_at(rk_context *ctx, rk_batch data, const rk_sampling *sampling, int64_t epoch,
                       rk_range places) {
    return draw_places(ctx, data, sampling, NULL, epoch, places).rows;
}

void rk_note_samples(rk_context *ctx, const int64_t *samples, int64_t count) {
    if (!rk_failed(ctx))
        rk_emit(ctx, (rk_event){.kind = RK_EVENT_SAMPLES,
                                .tail = samples,
                                .tail_size = count * sizeof *samples});
}

static int64_t pass_length(const rk_sampler *sampler) {
    int64_t samples = rk_extent(sampler->data.x, 0);
    int ranks = sampler->group->size;
    if (sampler->sampling.tail == RK_DROP_TAIL)
        return samples - samples % sampler->sampling.batch;
    return sampler->sampling.tail == RK_PAD_TAIL ? (samples + ranks - 1) / ranks * ranks : samples;
}

int64_t rk_sampler_length(const rk_sampler *sampler) {
    return sampler ? (pass_length(sampler) + sampler->sampling.batch - 1) / sampler->sampling.batch
                   : 0;
}

rk_sampler *rk_sampler_new(rk_context *ctx, rk_batch data, rk_sampling sampling,
                           const rk_group *group, const rk_sampler_steps *steps) {
    rk_sampler sampler = {.data = data, .sampling = sampling, .group = group, .steps = *steps};
    if (!is_data_set(ctx, data) ||
        !rk_require(ctx, sampling.batch > 0 && pass_length(&sampler) > 0, RK_INVALID,
                    "sampler: %" PRId64 " samples make no batch of %d", rk_extent(data.x, 0),
                    sampling.batch))
        return NULL;
    return RK_COPY_OF(ctx, sampler);
}

rk_draw rk_sampler_next(rk_context *ctx, rk_sampler *sampler) {
    if (rk_failed(ctx))
        return (rk_draw){0};
    rk_sampler_state *state = &sampler->state;
    if (!sampler->has_begun)
        sampler->steps.begin_pass(sampler);
    int64_t left = pass_length(sampler) - state->position;
    rk_range all = {state->position,
                    left < sampler->sampling.batch ? left : sampler->sampling.batch};
    rk_range own = rk_cut(all, sampler->group->size, sampler->group->index);

    rk_draw draw =
        draw_places(ctx, sampler->data, &sampler->sampling, sampler->order, state->epoch, own);
    draw.rows.first_sample = state->drawn + own.first - all.first;
    int64_t beyond = own.first + own.count - rk_extent(sampler->data.x, 0);
    if (beyond > 0)
        draw.repeats = beyond < own.count ? beyond : own.count;

    state->drawn += all.count;
    sampler->has_begun = all.count < left;
    state->position = sampler->has_begun ? state->position + all.count : 0;
    state->passes += !sampler->has_begun;
    if (!sampler->has_begun)
        sampler->order = NULL;
    return draw;
}
