#include "runtime/parallel/collectives.h"

static void communicate(rk_context *ctx, const rk_passage *passage, rk_request request) {
    request.where = passage->where;
    rk_communicate(ctx, request);
}

// Takes x as [a, b, the rest], and gives [b, a, the rest] in the shape wanted.
static rk_tensor *transpose(rk_context *ctx, rk_tensor *x, int64_t a, int64_t b, rk_shape wanted) {
    if (a > 1 && b > 1)
        x = rk_permute(ctx, rk_reshape(ctx, x, RK_SHAPE(a, b, rk_count(x) / (a * b))),
                       (const int[]){1, 0, 2});
    return rk_reshape(ctx, x, wanted);
}

static rk_tensor *sum_all(rk_context *ctx, const rk_passage *passage, const rk_tensor *x) {
    rk_tensor *sum = rk_copy_to(ctx, x, x->device);
    communicate(ctx, passage, rk_all_reduce_request(passage->group, sum, RK_SUM));
    return sum;
}

static rk_tensor *gather(rk_context *ctx, const rk_passage *passage, rk_tensor *x) {
    int members = passage->group->size;
    rk_shape joined = x->shape;
    joined.extent[passage->axis] *= members;
    rk_tensor *parts = rk_empty(ctx, x->device, x->dtype, joined);
    communicate(ctx, passage, rk_all_gather_request(passage->group, parts, x));
    return transpose(ctx, parts, members, rk_shape_product(x->shape, 0, passage->axis), joined);
}

static rk_tensor *sum_scatter(rk_context *ctx, const rk_passage *passage, rk_tensor *x) {
    int members = passage->group->size;
    rk_shape shape = x->shape;
    shape.extent[passage->axis] /= members;
    rk_tensor *part = rk_empty(ctx, x->device, x->dtype, shape);
    rk_tensor *parts =
        transpose(ctx, x, rk_shape_product(x->shape, 0, passage->axis), members, x->shape);
    communicate(ctx, passage, rk_reduce_scatter_request(passage->group, part, parts, RK_SUM));
    return part;
}

static rk_tensor *split(rk_context *ctx, const rk_passage *passage, rk_tensor *x) {
    int64_t length = rk_extent(x, passage->axis) / passage->group->size;
    return rk_slice(ctx, x, passage->axis, passage->group->index * length, length);
}

static rk_tensor *make_move(rk_context *ctx, const rk_passage *passage, rk_move move,
                            const rk_tensor *source) {
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *x = rk_detach(ctx, source);
    if (x && move == RK_SUM_ALL)
        x = sum_all(ctx, passage, x);
    else if (x && move != RK_KEEP)
        x = (move == RK_GATHER ? gather : move == RK_SPLIT ? split : sum_scatter)(ctx, passage, x);
    return rk_scope_return(ctx, scope, x);
}

static rk_tensor *derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient, int input) {
    (void)input;
    const rk_passage *passage = node->settings;
    return make_move(ctx, passage, passage->backward, gradient);
}

static bool can_pass(rk_context *ctx, const rk_tensor *x, rk_passage *passage) {
    if (!rk_given(ctx, x, "collective") ||
        !rk_require(ctx, passage->group, RK_INVALID, "collective: there is no group"))
        return false;
    if (passage->forward == RK_KEEP || passage->forward == RK_SUM_ALL)
        return true;
    int axis = passage->axis;
    if (axis < 0)
        passage->axis += x->shape.axes;
    return rk_require(ctx, passage->axis >= 0 && passage->axis < x->shape.axes, RK_BAD_SHAPE,
                      "collective: %s has no axis %d", rk_tensor_label(x).text, axis) &&
           rk_require(
               ctx, passage->forward == RK_GATHER || rk_extent(x, axis) % passage->group->size == 0,
               RK_BAD_SHAPE, "collective: axis %d of %s does not divide among %d ranks", axis,
               rk_tensor_label(x).text, passage->group->size);
}

rk_tensor *rk_pass_through(rk_context *ctx, rk_tensor *x, rk_passage passage) {
    if (!can_pass(ctx, x, &passage))
        return NULL;
    if (passage.group->size == 1)
        return x;
    return rk_record(
        ctx, make_move(ctx, &passage, passage.forward, x),
        (rk_operation){
            .name = "collective", .derivative = derivative, RK_INPUTS(x), RK_SETTINGS(passage)});
}

// An all-to-all, as its node remembers it.
typedef struct {
    rk_group *group;
    rk_location where;
    int64_t rows[]; // [2, group->size]: received from each member, and sent to each
} exchange;

static rk_tensor *exchange_rows(rk_context *ctx, const exchange *plan, const rk_tensor *source,
                                const int64_t *receive_rows, const int64_t *send_rows) {
    rk_scope scope = rk_scope_open(ctx);
    rk_shape shape = source->shape;
    shape.extent[0] = 0;
    for (int i = 0; i < plan->group->size; i++)
        shape.extent[0] += receive_rows[i];
    rk_tensor *out = rk_empty(ctx, source->device, source->dtype, shape);
    rk_request request =
        rk_all_to_all_request(plan->group, out, rk_detach(ctx, source), receive_rows, send_rows);
    request.where = plan->where;
    rk_communicate(ctx, request);
    return rk_scope_return(ctx, scope, out);
}

static rk_tensor *reverse_exchange(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                   int input) {
    (void)input;
    const exchange *plan = node->settings;
    return exchange_rows(ctx, plan, gradient, plan->rows + plan->group->size, plan->rows);
}

rk_tensor *rk_exchanged_at(rk_context *ctx, rk_group *group, rk_tensor *x,
                           const int64_t *receive_rows, const int64_t *send_rows,
                           rk_location where) {
    if (!rk_given(ctx, x, "all_to_all") ||
        !rk_require(ctx, group, RK_INVALID, "all_to_all: there is no group") ||
        !rk_require(ctx, x->shape.axes > 0, RK_BAD_SHAPE, "all_to_all: a scalar has no rows") ||
        !rk_require(ctx, (receive_rows && send_rows) || rk_extent(x, 0) % group->size == 0,
                    RK_BAD_SHAPE, "all_to_all: the rows of %s do not divide among %d ranks",
                    rk_tensor_label(x).text, group->size))
        return NULL;
    rk_scope scope = rk_scope_open(ctx);
    size_t size = sizeof(exchange) + sizeof(int64_t) * 2 * group->size;
    exchange *plan = (exchange *)RK_NEW(ctx, char, size);
    if (!plan)
        return rk_scope_return(ctx, scope, NULL);
    *plan = (exchange){.group = group, .where = where};
    int64_t *received = plan->rows;
    int64_t *sent = plan->rows + group->size;
    for (int i = 0; i < group->size; i++) {
        received[i] = receive_rows ? receive_rows[i] : rk_extent(x, 0) / group->size;
        sent[i] = send_rows ? send_rows[i] : rk_extent(x, 0) / group->size;
    }
    if (group->size == 1 && sent[0] == rk_extent(x, 0) && received[0] == sent[0])
        return rk_scope_return(ctx, scope, x);
    rk_operation operation = {.name = "all_to_all",
                              .derivative = reverse_exchange,
                              RK_INPUTS(x),
                              .settings = plan,
                              .settings_size = size};
    rk_tensor *out = exchange_rows(ctx, plan, x, received, sent);
    return rk_scope_return(ctx, scope, rk_record(ctx, out, operation));
}
