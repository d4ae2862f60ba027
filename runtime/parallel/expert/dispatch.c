// Taking tokens to their experts and back:
//
//     sort by expert, all-to-all, sort by local expert, the experts, and the same in reverse
//
// Without a capacity the ranks first tell each other their splits. With one, each expert gets a
// fixed number of rows from each rank, padded with zeros, so the splits are equal. A rank that
// sends or receives nothing runs the same operations on empty tensors, forward and backward.
#include "runtime/parallel/collectives.h"
#include "runtime/parallel/expert/parts.h"

// The rows that a rank sends, expert after expert.
typedef struct {
    int64_t rows;
    int64_t *rows_each; // [experts], which is [ep, local experts]
    int64_t *token_of;  // [rows]; the number of tokens stands for padding
    int64_t *row_of;    // [choices]; `rows` stands for a dropped one
} send_order;

// The rows that a rank receives. They arrive sender after sender.
typedef struct {
    int64_t rows;
    int64_t *rows_each;             // [local experts]
    int64_t *by_expert, *by_sender; // [rows]: each the inverse of the other
} receive_order;

static bool is_padded(const rk_mixture_call *call) {
    return call->options->capacity_factor > 0;
}

int64_t rk_largest_capacity(rk_context *ctx, rk_group *ep, int64_t rows) {
    rk_tensor *largest = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SCALAR, &rows);
    rk_all_reduce(ctx, ep, largest, RK_MAX);
    rk_read(ctx, largest, &rows);
    return rows;
}

static int64_t *count_rows(rk_context *ctx, const rk_mixture_call *call,
                           const rk_expert_steps *steps, const rk_routing *routing) {
    int64_t *rows_each = RK_NEW(ctx, int64_t, call->options->experts);
    if (!rows_each)
        return NULL;
    if (!is_padded(call)) {
        for (int64_t i = 0; i < rk_choice_count(call); i++)
            rows_each[routing->served[i]]++;
        return rows_each;
    }
    int64_t most = routing->capacity < call->positions ? routing->capacity : call->positions;
    int64_t needed = call->sequences * most;
    int64_t rows = call->ep->size > 1 ? steps->agree_on_capacity(ctx, call->ep, needed) : needed;
    for (int expert = 0; expert < call->options->experts; expert++)
        rows_each[expert] = rows;
    return rk_require(ctx, rows >= needed, RK_INVALID, "the agreed capacity is below this rank's")
               ? rows_each
               : NULL;
}

static send_order sort_by_expert(rk_context *ctx, const rk_mixture_call *call,
                                 const int64_t *served, int64_t *rows_each) {
    send_order order = {.rows_each = rows_each};
    int64_t *next_row = RK_NEW(ctx, int64_t, call->options->experts);
    for (int expert = 0; next_row && expert < call->options->experts; expert++) {
        next_row[expert] = order.rows;
        order.rows += rows_each[expert];
    }
    order.token_of = RK_NEW(ctx, int64_t, order.rows);
    order.row_of = RK_NEW(ctx, int64_t, rk_choice_count(call));
    if (rk_failed(ctx))
        return order;
    for (int64_t row = 0; row < order.rows; row++)
        order.token_of[row] = call->sequences * call->positions;
    for (int64_t i = 0; i < rk_choice_count(call); i++) {
        bool is_dropped = served[i] == RK_DROPPED;
        order.row_of[i] = is_dropped ? order.rows : next_row[served[i]]++;
        if (!is_dropped)
            order.token_of[order.row_of[i]] = i / call->options->top_k;
    }
    return order;
}

// From the rows [ep, local experts] that this rank sends, to those that it receives.
static const int64_t *exchange_counts(rk_context *ctx, const rk_mixture_call *call,
                                      const int64_t *sent) {
    if (is_padded(call))
        return sent;
    int64_t *received = RK_NEW(ctx, int64_t, call->options->experts);
    rk_tensor *counts =
        rk_tensor_from(ctx, ctx->device, RK_I64, RK_SHAPE(call->options->experts), sent);
    rk_read(ctx, rk_exchanged(ctx, call->ep, counts, NULL, NULL), received);
    return received;
}

// The all-to-all's splits [ep] from rows [ep, local experts], or NULL if they are equal.
static const int64_t *splits_of(rk_context *ctx, const rk_mixture_call *call, const int64_t *rows) {
    int local = call->options->experts / call->ep->size;
    int64_t *splits = is_padded(call) ? NULL : RK_NEW(ctx, int64_t, call->ep->size);
    for (int i = 0; splits && i < call->options->experts; i++)
        splits[i / local] += rows[i];
    return splits;
}

static receive_order sort_by_local_expert(rk_context *ctx, const rk_mixture_call *call,
                                          const int64_t *received) {
    int experts = call->options->experts;
    int local = experts / call->ep->size;
    receive_order order = {.rows_each = RK_NEW(ctx, int64_t, local)};
    int64_t *first_row = RK_NEW(ctx, int64_t, experts);
    for (int i = 0; first_row && i < experts; i++) {
        first_row[i] = order.rows;
        order.rows += received[i];
        order.rows_each[i % local] += received[i];
    }
    order.by_expert = RK_NEW(ctx, int64_t, order.rows);
    order.by_sender = RK_NEW(ctx, int64_t, order.rows);
    int64_t sorted = 0;
    for (int expert = 0; expert < local && !rk_failed(ctx); expert++)
        for (int i = expert; i < experts; i += local)
            for (int64_t row = first_row[i]; row < first_row[i] + received[i]; row++) {
                order.by_sender[row] = sorted;
                order.by_expert[sorted++] = row;
            }
    return order;
}

static rk_tensor *take_rows(rk_context *ctx, rk_tensor *x, rk_shape shape, const int64_t *rows) {
    return x ? rk_take_rows(ctx, x, rk_tensor_from(ctx, x->device, RK_I64, shape, rows)) : NULL;
}

static rk_tensor *with_row_of_zeros(rk_context *ctx, rk_tensor *x) {
    rk_tensor *zeros = x ? rk_full(ctx, x->device, x->dtype, RK_SHAPE(1, rk_extent(x, 1)), 0) : x;
    return rk_concat(ctx, (rk_tensor *const[]){x, zeros}, 2, 0);
}

// Each row's output, from whichever rank holds its expert.
static rk_tensor *run_on_holders(rk_context *ctx, const rk_mixture_call *call,
                                 const rk_expert_steps *steps, rk_tensor *x, const int64_t *sent) {
    rk_module *experts = rk_child(ctx, call->layer, "experts");
    if (call->ep->size == 1)
        return rk_failed(ctx) ? NULL : steps->run_experts(ctx, experts, x, sent);
    const int64_t *received = exchange_counts(ctx, call, sent);
    const int64_t *send_splits = splits_of(ctx, call, sent);
    const int64_t *receive_splits = splits_of(ctx, call, received);
    receive_order order = sort_by_local_expert(ctx, call, received);

    x = rk_exchanged(ctx, call->ep, x, receive_splits, send_splits);
    x = take_rows(ctx, x, RK_SHAPE(order.rows), order.by_expert);
    rk_tensor *y = x ? steps->run_experts(ctx, experts, x, order.rows_each) : NULL;
    y = take_rows(ctx, y, RK_SHAPE(order.rows), order.by_sender);
    return rk_exchanged(ctx, call->ep, y, send_splits, receive_splits);
}

rk_tensor *rk_apply_experts(rk_context *ctx, const rk_mixture_call *call,
                            const rk_expert_steps *steps, const rk_routing *routing,
                            rk_tensor *tokens) {
    rk_scope scope = rk_scope_open(ctx);
    send_order order =
        sort_by_expert(ctx, call, routing->served, count_rows(ctx, call, steps, routing));
    rk_tensor *x =
        rk_reshape(ctx, tokens, RK_SHAPE(call->sequences * call->positions, call->options->dim));
    x = take_rows(ctx, is_padded(call) ? with_row_of_zeros(ctx, x) : x, RK_SHAPE(order.rows),
                  order.token_of);
    rk_tensor *y = run_on_holders(ctx, call, steps, x, order.rows_each);
    y = take_rows(ctx, is_padded(call) ? with_row_of_zeros(ctx, y) : y,
                  RK_SHAPE(call->sequences, call->positions, call->options->top_k), order.row_of);
    return rk_scope_return(ctx, scope, y);
}
