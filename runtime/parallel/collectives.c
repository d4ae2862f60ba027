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
