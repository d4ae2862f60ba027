// Ring attention. A rank keeps its queries, while the keys and values of every piece visit it in
// turn. It attends to one chunk of them at a time, and merges the results through the log-sum-exp
// of each query's scores. No scores are kept: backward goes round the ring again and recomputes
// them, as FlashAttention does, and the gradients of the keys and values travel along with those.
//
// Half precision is sent as it is, and computed in float32. The log-sum-exp is f64, since a
// probability takes its absolute error as a relative one.
#include <math.h>

#include "runtime/nn/chunks.h"
#include "runtime/parallel/context/attention.h"

typedef struct {
    rk_sequence_cut cut;
    const rk_cp_steps *steps;
    bool causal;
} ring_settings;

// One trip round the ring. Every tensor is [chunks, batch * heads, chunk length, head_dim], with an
// axis before those if its comment has one, or with 1 for head_dim if it is "per query".
typedef struct {
    ring_settings ring;
    rk_tensor *queries;
    rk_tensor *visitors; // [2, ...]: the keys and values of the piece that is here
    rk_tensor *output;
    rk_tensor *log_sum; // per query

    // In backward only.
    rk_tensor *output_gradient;
    rk_tensor *mean_gradient; // per query: that of its probabilities, weighed by them
    rk_tensor *query_gradient;
    rk_tensor *visitor_gradient; // [2, ...]
} trip;

// A chunk of the rank's queries against a chunk of the visiting keys.
typedef struct {
    int query_chunk, key_chunk;
    rk_tensor *queries, *keys, *values, *scores;
} block;

// x[index], sharing x's memory.
static rk_tensor *at(rk_context *ctx, const rk_tensor *x, int index) {
    if (!x)
        return NULL;
    rk_shape row = rk_shape_of_row(x->shape);
    return rk_alias(ctx, x, index * rk_shape_count(row), row);
}

static rk_shape per_query(const rk_tensor *x) {
    rk_shape shape = x->shape;
    shape.extent[shape.axes - 1] = 1;
    return shape;
}

// The ring

typedef struct {
    rk_tensor *arriving;
    rk_ticket ticket;
} hop;

// Starts to send x to the next rank, and to receive the previous rank's.
static hop start_hop(rk_context *ctx, rk_group *group, rk_tensor *x) {
    rk_tensor *arriving = rk_empty(ctx, ctx->device, x->dtype, x->shape);
    const rk_request requests[] = {
        rk_send_request(group, rk_to(ctx, x, ctx->device), (group->index + 1) % group->size),
        rk_receive_request(group, arriving, (group->index + group->size - 1) % group->size),
    };
    return (hop){arriving, rk_post_batch(ctx, requests, RK_LENGTH(requests))};
}

static void finish_hop(rk_context *ctx, hop started, rk_tensor *x) {
    rk_wait(ctx, started.ticket);
    rk_copy_into(ctx, x, started.arriving);
}

typedef void (*block_work)(rk_context *ctx, const trip *state, const block *pair);

// Under a causal mask, a block whose keys come later is left out, and only a diagonal one is
// masked.
static void meet_visitors(rk_context *ctx, const trip *state, int owner, block_work work) {
    const rk_sequence_cut *cut = &state->ring.cut;
    int chunks = rk_chunks_in_piece(cut);
    for (int i = 0; i < chunks * chunks && !rk_failed(ctx); i++) {
        block pair = {.query_chunk = i / chunks, .key_chunk = i % chunks};
        int lead = rk_chunk_place(cut, cut->index, pair.query_chunk) -
                   rk_chunk_place(cut, owner, pair.key_chunk);
        if (state->ring.causal && lead < 0)
            continue;
        rk_scope scope = rk_scope_open(ctx);
        pair.queries = rk_upcast(ctx, at(ctx, state->queries, pair.query_chunk));
        pair.keys = rk_upcast(ctx, at(ctx, at(ctx, state->visitors, 0), pair.key_chunk));
        pair.values = rk_upcast(ctx, at(ctx, at(ctx, state->visitors, 1), pair.key_chunk));
        rk_scope products = rk_scope_open(ctx);
        pair.scores = rk_scope_return(
            ctx, products,
            rk_attention_scores(ctx, pair.queries, pair.keys, state->ring.causal && lead == 0));
        if (pair.scores)
            work(ctx, state, &pair);
        rk_scope_close(ctx, scope);
    }
}

// The next visitors travel while the rank works on the present ones. Their gradients follow once it
// has added to them, and make one more hop, which takes them home.
static void go_round(rk_context *ctx, const trip *state, block_work work) {
    rk_group *group = state->ring.cut.group;
    for (int turn = 0; turn < group->size && !rk_failed(ctx); turn++) {
        rk_scope scope = rk_scope_open(ctx);
        bool is_last = turn == group->size - 1;
        hop next = is_last ? (hop){0} : start_hop(ctx, group, state->visitors);
        meet_visitors(ctx, state, (group->index + group->size - turn) % group->size, work);
        if (!is_last)
            finish_hop(ctx, next, state->visitors);
        if (state->visitor_gradient)
            finish_hop(ctx, start_hop(ctx, group, state->visitor_gradient),
                       state->visitor_gradient);
        rk_scope_close(ctx, scope);
    }
}

static trip start_trip(rk_context *ctx, ring_settings ring, const rk_tensor *packed) {
    rk_tensor *own = rk_slice(ctx, rk_detach(ctx, packed), 0, 1, 2);
    return (trip){
        .ring = ring,
        .queries = at(ctx, packed, 0),
        .visitors = rk_copy_to(ctx, own, packed->device),
    };
}

// Forward

// exp(a - b), written over a.
static rk_tensor *exp_of_difference(rk_context *ctx, rk_tensor *a, const rk_tensor *b) {
    rk_map_into(ctx, a, RK_SUB, (rk_operands){.a = a, .b = b});
    rk_map_into(ctx, a, RK_EXP, (rk_operands){.a = a});
    return a;
}

// The block's own softmax gives an output of its own. That and the output so far are then each
// weighed by their share of the merged sum of exponentials.
static void attend_to_block(rk_context *ctx, const trip *state, const block *pair) {
    rk_shape column = per_query(pair->scores);
    rk_tensor *largest = rk_reduce_to(ctx, RK_MAX, pair->scores, column);
    rk_tensor *weights = exp_of_difference(ctx, pair->scores, largest);
    rk_tensor *total = rk_expand(ctx, rk_reduce_to(ctx, RK_SUM, weights, column), RK_F64, column);
    rk_tensor *own_output = rk_matmul(ctx, weights, pair->values);
    rk_map_into(ctx, own_output, RK_DIV, (rk_operands){.a = own_output, .b = total});
    rk_tensor *own_log_sum = rk_map(ctx, RK_LOG, (rk_operands){.a = total});
    rk_add_in_place(ctx, own_log_sum, largest);

    rk_tensor *output = at(ctx, state->output, pair->query_chunk);
    rk_tensor *log_sum = at(ctx, state->log_sum, pair->query_chunk);
    rk_tensor *merged = state->ring.steps->merge(ctx, log_sum, own_log_sum);
    rk_tensor *earlier_share = exp_of_difference(ctx, log_sum, merged);
    rk_tensor *own_share = exp_of_difference(ctx, own_log_sum, merged);
    rk_map_into(ctx, output, RK_MUL, (rk_operands){.a = output, .b = earlier_share});
    rk_map_into(ctx, output, RK_MUL_ADD,
                (rk_operands){.a = own_output, .b = own_share, .c = output});
    rk_copy_into(ctx, log_sum, merged);
}

// Backward

// Adds the transpose of `weights` times x to a chunk of the keys' (0) or the values' (1) gradient.
static void add_to_visitors(rk_context *ctx, const trip *state, int which, int chunk,
                            rk_tensor *weights, rk_tensor *x) {
    rk_scope scope = rk_scope_open(ctx);
    rk_add_in_place(ctx, at(ctx, at(ctx, state->visitor_gradient, which), chunk),
                    rk_matmul(ctx, rk_permute(ctx, weights, (const int[]){0, 2, 1}), x));
    rk_scope_close(ctx, scope);
}

// With probabilities P: dV = P' dO, dP = dO V', dS = P (dP - mean dP), dQ = dS K and dK = dS' Q.
static void differentiate_block(rk_context *ctx, const trip *state, const block *pair) {
    int chunk = pair->query_chunk;
    rk_tensor *probabilities = exp_of_difference(ctx, pair->scores, at(ctx, state->log_sum, chunk));
    rk_tensor *output_gradient = at(ctx, state->output_gradient, chunk);
    add_to_visitors(ctx, state, 1, pair->key_chunk, probabilities, output_gradient);

    rk_tensor *gradient = rk_matmul_transposed(ctx, output_gradient, pair->values);
    rk_tensor *mean = at(ctx, state->mean_gradient, chunk);
    rk_map_into(ctx, gradient, RK_SUB_SCALE,
                (rk_operands){.a = gradient, .b = mean, .c = probabilities});
    rk_scale_in_place(ctx, gradient, 1 / sqrt((double)rk_extent(pair->keys, -1)));
    rk_add_in_place(ctx, at(ctx, state->query_gradient, chunk),
                    rk_matmul(ctx, gradient, pair->keys));
    add_to_visitors(ctx, state, 0, pair->key_chunk, gradient, pair->queries);
}

static rk_tensor *derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient, int input) {
    (void)input;
    const rk_tensor *packed = node->saved[0];
    rk_tensor *output = node->saved[1];
    trip state = start_trip(ctx, *(const ring_settings *)node->settings, packed);
    state.log_sum = node->saved[2];
    state.output_gradient = gradient;
    rk_scope scope = rk_scope_open(ctx);
    state.mean_gradient = rk_scope_return(
        ctx, scope, rk_reduce_to(ctx, RK_SUM, rk_mul(ctx, gradient, output), per_query(output)));
    rk_tensor *all = rk_full(ctx, packed->device, output->dtype, packed->shape, 0);
    state.query_gradient = at(ctx, all, 0);
    state.visitor_gradient = rk_slice(ctx, all, 0, 1, 2);
    go_round(ctx, &state, differentiate_block);
    return rk_cast(ctx, all, packed->dtype);
}

// From [3, ...] to the output, which is not in half precision.
static rk_tensor *attend_by_chunks(rk_context *ctx, ring_settings ring, rk_tensor *packed) {
    if (!packed)
        return NULL;
    rk_dtype wide = rk_dtype_is_half(packed->dtype) ? RK_F32 : packed->dtype;
    trip state = start_trip(ctx, ring, packed);
    state.output = rk_full(ctx, packed->device, wide, rk_shape_of_row(packed->shape), 0);
    if (!state.output)
        return NULL;
    state.log_sum = rk_full(ctx, packed->device, RK_F64, per_query(state.output), -INFINITY);
    go_round(ctx, &state, attend_to_block);
    return rk_record(ctx, state.output,
                     (rk_operation){.name = "ring_attention",
                                    .derivative = derivative,
                                    .saved = {packed, state.output, state.log_sum},
                                    RK_INPUTS(packed),
                                    RK_SETTINGS(ring)});
}

rk_tensor *rk_ring_attention(rk_context *ctx, const rk_sequence_cut *cut, const rk_cp_steps *steps,
                             rk_tensor *packed, bool causal) {
    rk_shape shape = packed->shape;
    int64_t chunks = rk_chunks_in_piece(cut);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *x = rk_reshape(ctx, packed,
                              RK_SHAPE(3, shape.extent[1] * shape.extent[2], chunks,
                                       shape.extent[3] / chunks, shape.extent[4]));
    x = rk_permute(ctx, x, (const int[]){0, 2, 1, 3, 4});
    rk_tensor *y = attend_by_chunks(ctx, (ring_settings){*cut, steps, causal}, x);
    y = rk_permute(ctx, rk_cast(ctx, y, packed->dtype), (const int[]){1, 0, 2, 3});
    shape.extent[0] = 1;
    return rk_scope_return(ctx, scope, rk_reshape(ctx, y, shape));
}
