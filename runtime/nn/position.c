// Axial positions, and the parameter list that holds their tables.
#include "runtime/nn/layers.h"

rk_module *rk_parameter_list(rk_context *ctx, const rk_shape *shapes, int count) {
    rk_module *list = rk_module_new(ctx, "parameter_list", NULL, RK_COPY_OF(ctx, count));
    for (int i = 0; i < count; i++)
        rk_add_parameter(ctx, list, rk_label_of("%d", i).text, shapes[i], 0, 1);
    return list;
}

int rk_parameter_list_length(const rk_module *list) {
    return list ? *(const int *)list->state : 0;
}

rk_tensor *rk_parameter_list_at(rk_context *ctx, const rk_module *list, int index) {
    return rk_tensor_of(ctx, list, rk_label_of("%d", index).text);
}

// x is the rank's piece, and gets the places that its positions have in the whole sequence.
static rk_tensor *add_to_piece(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *x,
                               rk_tensor *grid) {
    if (!rk_require(ctx, grid, RK_INVALID, "there is no table of positions to slice") ||
        !rk_given(ctx, x, "add_positions") ||
        !rk_require(ctx, x->shape.axes == 3 && rk_extent(x, 2) == rk_extent(grid, 2), RK_BAD_SHAPE,
                    "needs [batch, length, %lld], but the input is %s",
                    (long long)rk_extent(grid, 2), rk_tensor_label(x).text))
        return NULL;
    int64_t places = rk_extent(grid, 0) * rk_extent(grid, 1);
    rk_shape whole = x->shape;
    whole.extent[1] *= rk_sequence_parts(cut);
    if (!rk_require(ctx, whole.extent[1] <= places, RK_BAD_SHAPE,
                    "has %s, too few for the input %s%s", rk_count_label(places, "position").text,
                    rk_dtype_name(x->dtype), rk_shape_label(whole).text))
        return NULL;
    rk_tensor *positions = rk_reshape(ctx, grid, RK_SHAPE(places, rk_extent(grid, 2)));
    positions = rk_slice(ctx, positions, 0, 0, whole.extent[1]);
    whole.extent[0] = 1;
    return rk_add(ctx, x, rk_own_piece(ctx, cut, rk_reshape(ctx, positions, whole)));
}

rk_tensor *rk_add_positions(rk_context *ctx, rk_tensor *x, rk_tensor *grid) {
    return add_to_piece(ctx, NULL, x, grid);
}

static rk_tensor *axial_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_module *tables = rk_child(ctx, self, "weights");
    rk_tensor *grid = NULL;
    for (int i = 0; i < rk_parameter_list_length(tables); i++) {
        rk_tensor *table = rk_parameter_list_at(ctx, tables, i);
        grid = grid ? rk_add(ctx, grid, table) : table;
    }
    return add_to_piece(ctx, self->sequence_cut, x, grid);
}

rk_module *rk_axial_position(rk_context *ctx, int64_t rows, int64_t columns, int64_t dim) {
    const rk_shape tables[] = {RK_SHAPE(rows, 1, dim), RK_SHAPE(1, columns, dim)};
    rk_module *module = rk_module_new(ctx, "axial_position", axial_forward, NULL);
    rk_add_child(ctx, module, "weights", rk_parameter_list(ctx, tables, RK_LENGTH(tables)));
    return module;
}

bool rk_is_axial_position(const rk_module *module) {
    return module->forward == axial_forward;
}
