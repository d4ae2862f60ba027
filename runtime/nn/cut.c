#include "runtime/nn/cut.h"

rk_shape rk_whole_shape(rk_tensor_cut cut, rk_shape part) {
    if (rk_is_cut(cut))
        part.extent[cut.axis] *= cut.parts;
    return part;
}

// A part is this many runs of consecutive elements of the whole.
static int64_t runs_of(rk_tensor_cut cut, rk_shape shape) {
    return rk_shape_product(shape, 0, cut.axis) * cut.blocks;
}

rk_tensor *rk_cut_part(rk_context *ctx, rk_tensor_cut cut, rk_tensor *whole) {
    if (!rk_is_cut(cut))
        return whole;
    if (!rk_given(ctx, whole, "cut_part") ||
        !rk_require(ctx,
                    rk_count(whole) > 0 && cut.axis < whole->shape.axes &&
                        rk_extent(whole, cut.axis) % ((int64_t)cut.blocks * cut.parts) == 0,
                    RK_BAD_SHAPE, "cut_part: axis %d of %s is not %s of %d equal parts", cut.axis,
                    rk_tensor_label(whole).text, rk_count_label(cut.blocks, "block").text,
                    cut.parts))
        return NULL;
    rk_shape shape = whole->shape;
    shape.extent[cut.axis] /= cut.parts;
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *runs = rk_reshape_rest(ctx, whole, RK_SHAPE(runs_of(cut, shape), cut.parts));
    return rk_scope_return(ctx, scope,
                           rk_reshape(ctx, rk_slice(ctx, runs, 1, cut.index, 1), shape));
}

rk_tensor *rk_join_parts(rk_context *ctx, rk_tensor_cut cut, rk_tensor *parts) {
    if (!rk_given(ctx, parts, "join_parts"))
        return NULL;
    rk_shape part = rk_shape_of_row(parts->shape);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *runs = rk_reshape_rest(ctx, parts, RK_SHAPE(cut.parts, runs_of(cut, part)));
    runs = rk_permute(ctx, runs, (const int[]){1, 0, 2});
    return rk_scope_return(ctx, scope, rk_reshape(ctx, runs, rk_whole_shape(cut, part)));
}
