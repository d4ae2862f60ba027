// Differentiable collectives, against the same computation over whole tensors.
#include "runtime/parallel/collectives.h"
#include "runtime/tests/testing.h"

enum { RANKS = 3 };

static rk_tensor *drawn(rk_context *ctx, const char *purpose, int rank, rk_shape shape) {
    rk_rng rng = rk_rng_for(rank, purpose);
    rk_tensor *x = rk_uniform(ctx, ctx->device, RK_F64, shape, &rng, -1, 1);
    if (x)
        x->requires_grad = true;
    return x;
}

// Some loss of y, which differs from rank to rank.
static rk_tensor *loss_of(rk_context *ctx, rk_tensor *y, int rank) {
    return y ? rk_sum_to(ctx, rk_tanh(ctx, rk_mul(ctx, y, drawn(ctx, "w", rank, y->shape))),
                         RK_SCALAR)
             : NULL;
}

static rk_tensor *part_of(rk_context *ctx, rk_tensor *x, int axis, int rank) {
    int64_t length = rk_extent(x, axis) / RANKS;
    return rk_slice(ctx, x, axis, rank * length, length);
}

static rk_tensor *plainly(rk_context *ctx, rk_tensor **xs, rk_move move, int axis, int rank) {
    if (move == RK_GATHER)
        return rk_concat(ctx, xs, RANKS, axis);
    rk_tensor *sum = rk_add(ctx, rk_add(ctx, xs[0], xs[1]), xs[2]);
    return move == RK_SUM_ALL ? sum : part_of(ctx, sum, axis, rank);
}

RANK_TEST(gradients_are_those_of_the_sum_of_all_losses, .world_size = RANKS) {
    static const rk_move moves[] = {RK_SUM_ALL, RK_GATHER, RK_SUM_SCATTER};
    rk_shape shape = RK_SHAPE(3, 6, 3);
    for (int i = 0; i < RK_LENGTH(moves) * 3 && !rk_failed(ctx); i++) {
        rk_move move = moves[i / 3];
        int axis = i % 3 - 1;
        rk_tensor *xs[RANKS];
        for (int rank = 0; rank < RANKS; rank++)
            xs[rank] = drawn(ctx, "x", rank, shape);
        for (int rank = 0; rank < RANKS; rank++)
            rk_backward(ctx, loss_of(ctx, plainly(ctx, xs, move, axis, rank), rank));

        rk_tensor *x = drawn(ctx, "x", ctx->rank, shape);
        rk_tensor *y = move == RK_SUM_ALL  ? rk_summed(ctx, ctx->world, x)
                       : move == RK_GATHER ? rk_gathered(ctx, ctx->world, x, axis)
                                           : rk_sum_scattered(ctx, ctx->world, x, axis);
        expect_close(ctx, y, plainly(ctx, xs, move, axis, ctx->rank), 1e-12);
        if (rk_backward(ctx, loss_of(ctx, y, ctx->rank)) == RK_OK)
            expect_close(ctx, x->grad, xs[ctx->rank]->grad, 1e-12);
    }
}

RANK_TEST(divided_work_has_the_gradient_of_the_one_loss, .world_size = RANKS) {
    rk_shape shape = RK_SHAPE(2, 6);
    rk_tensor *plain = drawn(ctx, "x", 0, shape);
    rk_tensor *hidden = rk_tanh(ctx, plain);
    rk_backward(ctx, loss_of(ctx, rk_scale(ctx, hidden, 1 + 2 + 3), 0));

    rk_tensor *x = drawn(ctx, "x", 0, shape);
    hidden = rk_rejoin(ctx, ctx->world, rk_tanh(ctx, rk_split(ctx, ctx->world, x, 1)), 1);
    rk_tensor *share = rk_scale(ctx, rk_fan_out(ctx, ctx->world, hidden), ctx->rank + 1);
    if (rk_backward(ctx, loss_of(ctx, rk_fan_in(ctx, ctx->world, share), 0)) == RK_OK)
        expect_close(ctx, x->grad, plain->grad, 1e-12);
}

// splits[i][j] rows go from rank i to rank j.
static void check_exchange(rk_context *ctx, const int64_t splits[RANKS][RANKS], bool passes_them) {
    rk_tensor *xs[RANKS];
    rk_tensor *pieces[RANKS][RANKS]; // by receiver
    int64_t received[RANKS];
    for (int from = 0; from < RANKS; from++) {
        const int64_t *sent = splits[from];
        xs[from] = drawn(ctx, "x", from, RK_SHAPE(sent[0] + sent[1] + sent[2], 2));
        for (int64_t to = 0, first = 0; to < RANKS; first += sent[to++])
            pieces[to][from] = rk_slice(ctx, xs[from], 0, first, sent[to]);
        received[from] = sent[ctx->rank];
    }
    for (int to = 0; to < RANKS; to++)
        rk_backward(ctx, loss_of(ctx, rk_concat(ctx, pieces[to], RANKS, 0), to));
    if (rk_failed(ctx))
        return;

    rk_tensor *x = drawn(ctx, "x", ctx->rank, xs[ctx->rank]->shape);
    rk_tensor *y = passes_them ? rk_exchanged(ctx, ctx->world, x, received, splits[ctx->rank])
                               : rk_exchanged(ctx, ctx->world, x, NULL, NULL);
    received[0] = -1; // backward has its own copy
    expect_close(ctx, y, rk_concat(ctx, pieces[ctx->rank], RANKS, 0), 0);
    if (rk_backward(ctx, loss_of(ctx, y, ctx->rank)) == RK_OK)
        expect_close(ctx, x->grad, xs[ctx->rank]->grad, 0);
}

RANK_TEST(gradients_take_the_reverse_exchange, .world_size = RANKS) {
    check_exchange(ctx, (const int64_t[][RANKS]){{2, 2, 2}, {2, 2, 2}, {2, 2, 2}}, false);
    check_exchange(ctx, (const int64_t[][RANKS]){{1, 0, 3}, {2, 4, 1}, {0, 5, 0}}, true);
    check_exchange(ctx, (const int64_t[][RANKS]){{0, 0, 0}, {2, 0, 1}, {3, 0, 0}}, true);
    check_exchange(ctx, (const int64_t[][RANKS]){{0}, {0}, {0}}, true);
}

RANK_TEST(a_group_of_one_exchanges_nothing, .world_size = 1) {
    rk_tensor *x = drawn(ctx, "x", 0, RK_SHAPE(2, 3));
    expect_true(ctx, rk_exchanged(ctx, ctx->world, x, NULL, (int64_t[]){2}) == x);
    rk_exchanged(ctx, ctx->world, x, NULL, (int64_t[]){1});
    expect_failure(ctx, RK_BAD_SHAPE, "add up to fewer rows");
}

RANK_TEST(an_axis_must_exist_and_divide, .world_size = RANKS) {
    rk_tensor *x = drawn(ctx, "x", 0, RK_SHAPE(2, 3));
    rk_sum_scattered(ctx, ctx->world, x, 0);
    expect_failure(ctx, RK_BAD_SHAPE, "axis 0 of f64[2,3] does not divide among 3 ranks");
    rk_gathered(ctx, ctx->world, x, -3);
    expect_failure(ctx, RK_BAD_SHAPE, "has no axis -3");
    rk_exchanged(ctx, ctx->world, x, NULL, NULL);
    expect_failure(ctx, RK_BAD_SHAPE, "the rows of f64[2,3] do not divide among 3 ranks");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_are_those_of_the_sum_of_all_losses),
        cmocka_unit_test(divided_work_has_the_gradient_of_the_one_loss),
        cmocka_unit_test(gradients_take_the_reverse_exchange),
        cmocka_unit_test(a_group_of_one_exchanges_nothing),
        cmocka_unit_test(an_axis_must_exist_and_divide),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
