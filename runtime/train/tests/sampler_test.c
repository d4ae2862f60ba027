#include "runtime/tests/testing.h"
#include "runtime/train/sampler.h"

enum { SAMPLES = 23, RANKS = 3 };

// Each sample is its own number.
static rk_sampler *numbers(rk_context *ctx, rk_sampling sampling, const rk_group *group) {
    int64_t values[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        values[i] = i;
    rk_tensor *x = rk_tensor_from(ctx, ctx->host, RK_I64, RK_SHAPE(SAMPLES), values);
    return rk_sampler_new(ctx, (rk_batch){x, x, 0}, sampling, group, &rk_default_sampler_steps);
}

typedef struct {
    int32_t times[SAMPLES]; // that each sample was drawn, padding aside
    int32_t repeats;
    int32_t order[SAMPLES + RANKS];
} tally;

// Over all of the sampler's ranks.
static tally one_pass(rk_context *ctx, rk_sampler *sampler, rk_group *group) {
    tally seen = {0};
    int64_t before = sampler ? sampler->state.drawn : 0;
    for (int64_t batch = 0; batch < rk_sampler_length(sampler); batch++) {
        rk_draw draw = rk_sampler_next(ctx, sampler);
        const double *samples = rk_test_values(ctx, draw.rows.x);
        expect_close(ctx, draw.rows.y, draw.rows.x, 0);
        for (int64_t row = 0; samples && row < rk_count(draw.rows.x); row++) {
            seen.times[(int)samples[row]] += row < rk_count(draw.rows.x) - draw.repeats;
            seen.order[draw.rows.first_sample + row - before] = (int32_t)samples[row];
        }
        seen.repeats += (int32_t)draw.repeats;
    }
    rk_tensor *sum =
        rk_tensor_from(ctx, ctx->device, RK_I32, RK_SHAPE(sizeof seen / sizeof(int32_t)), &seen);
    rk_all_reduce(ctx, group, sum, RK_SUM);
    rk_read(ctx, sum, &seen);
    return seen;
}

static int drawn_once(const tally *seen) {
    int count = 0;
    for (int i = 0; i < SAMPLES; i++)
        count += seen->times[i] == 1;
    return count;
}

static int places_alike(const tally *a, const tally *b) {
    int count = 0;
    for (int i = 0; i < SAMPLES; i++)
        count += a->order[i] == b->order[i];
    return count;
}

RANK_TEST(each_pass_has_every_sample_once_in_a_new_order, .world_size = RANKS) {
    rk_group *alone = rk_group_of(ctx, "alone", &ctx->rank, 1);
    for (uint64_t seed = 0; seed < 10; seed++) {
        rk_sampling sampling = {.batch = 5, .shuffles = true, .seed = seed};
        rk_sampler *shared = numbers(ctx, sampling, ctx->world);
        tally first = one_pass(ctx, shared, ctx->world);
        tally second = one_pass(ctx, shared, ctx->world);
        tally unsharded = one_pass(ctx, numbers(ctx, sampling, alone), alone);
        expect_true(ctx, drawn_once(&first) == SAMPLES && drawn_once(&second) == SAMPLES);
        expect_true(ctx, places_alike(&first, &second) < SAMPLES / 3);
        expect_true(ctx, places_alike(&first, &unsharded) == SAMPLES);
    }
}

RANK_TEST(a_tail_is_dropped_or_padded, .world_size = RANKS) {
    rk_sampling sampling = {.batch = 6, .tail = RK_DROP_TAIL};
    tally dropped = one_pass(ctx, numbers(ctx, sampling, ctx->world), ctx->world);
    expect_true(ctx, drawn_once(&dropped) == 18 && dropped.repeats == 0);
    sampling.tail = RK_PAD_TAIL;
    tally padded = one_pass(ctx, numbers(ctx, sampling, ctx->world), ctx->world);
    expect_true(ctx, drawn_once(&padded) == SAMPLES && padded.repeats == 1);
    expect_true(ctx, padded.order[SAMPLES - 1] == SAMPLES - 1 && padded.order[SAMPLES] == 0);
    numbers(ctx, (rk_sampling){.batch = 24, .tail = RK_DROP_TAIL}, ctx->world);
    expect_failure(ctx, RK_INVALID, "23 samples make no batch of 24");
}

RANK_TEST(its_state_is_all_that_it_needs_to_go_on, .world_size = 2) {
    rk_sampling sampling = {.batch = 8, .shuffles = true};
    rk_sampler *unbroken = numbers(ctx, sampling, ctx->world);
    for (int step = 0; step < 8 && !rk_failed(ctx); step++) {
        rk_sampler *resumed = numbers(ctx, sampling, ctx->world);
        if (resumed)
            resumed->state = unbroken->state;
        expect_close(ctx, rk_sampler_next(ctx, resumed).rows.x,
                     rk_sampler_next(ctx, unbroken).rows.x, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pass_has_every_sample_once_in_a_new_order),
        cmocka_unit_test(a_tail_is_dropped_or_padded),
        cmocka_unit_test(its_state_is_all_that_it_needs_to_go_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
