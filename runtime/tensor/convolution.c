// A convolution is the product of its filters with the images' patches. Those take several times
// the images' memory, so a processor goes through a large batch in small pieces.
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"
#include "runtime/tensor/im2col.h"
#include "runtime/tensor/ops.h"

enum {
    MOST_BYTES_AT_ONCE = 2 << 20, // of patches
    PLACES_PER_PIECE = 256, // of the window: enough columns for a product to run at full speed
};

typedef struct {
    rk_window window;
    int64_t piece; // images at a time
} convolution;

static const int first_two_swapped[] = {1, 0, 2, 3};

static rk_tensor *as_matrix(rk_context *ctx, rk_tensor *x) {
    return x ? rk_reshape(ctx, x, RK_SHAPE(rk_extent(x, 0), rk_shape_product(x->shape, 1, 4)))
             : NULL;
}

// [out channels, images, H', W']
static rk_tensor *filter_patches(rk_context *ctx, rk_tensor *images, rk_tensor *filters,
                                 rk_window window) {
    rk_tensor *patches = rk_unfold(ctx, images, window);
    if (!patches)
        return NULL;
    rk_tensor *weights = as_matrix(ctx, filters);
    rk_shape shape = patches->shape;
    shape.extent[0] = rk_extent(filters, 0);
    return rk_reshape(ctx, rk_matmul(ctx, weights, as_matrix(ctx, patches)), shape);
}

static rk_tensor *convolve_at_once(rk_context *ctx, rk_tensor *images, rk_tensor *filters,
                                   rk_tensor *bias, rk_window window) {
    rk_tensor *y = filter_patches(ctx, images, filters, window);
    if (bias)
        y = rk_add(ctx, y, rk_reshape(ctx, bias, RK_SHAPE(rk_extent(filters, 0), 1, 1, 1)));
    return rk_permute(ctx, y, first_two_swapped);
}

// The piece of x that starts at image `first`, without history.
static rk_tensor *piece_of(rk_context *ctx, const convolution *plan, const rk_tensor *x,
                           int64_t first) {
    int64_t left = rk_extent(x, 0) - first;
    return rk_slice(ctx, rk_detach(ctx, x), 0, first, left < plan->piece ? left : plan->piece);
}

// Between [images, channels, ...] and the product's [channels, images, ...]. One image needs no
// copy.
static rk_tensor *swap_first_two(rk_context *ctx, rk_tensor *x) {
    if (rk_extent(x, 0) != 1 && rk_extent(x, 1) != 1)
        return rk_permute(ctx, x, first_two_swapped);
    return rk_reshape(ctx, x,
                      RK_SHAPE(rk_extent(x, 1), rk_extent(x, 0), rk_extent(x, 2), rk_extent(x, 3)));
}

// [out channels, images x places]
static rk_tensor *piece_of_gradient(rk_context *ctx, const convolution *plan,
                                    const rk_tensor *gradient, int64_t first) {
    return as_matrix(ctx, swap_first_two(ctx, piece_of(ctx, plan, gradient, first)));
}

// It is added up transposed, because a product copies its right operand, and patches are large.
static rk_tensor *gradient_of_filters(rk_context *ctx, const convolution *plan,
                                      const rk_tensor *gradient, const rk_tensor *images,
                                      rk_shape shape) {
    rk_tensor *total = rk_full(ctx, gradient->device, gradient->dtype,
                               RK_SHAPE(rk_shape_product(shape, 1, 4), shape.extent[0]), 0);
    for (int64_t first = 0; first < rk_extent(images, 0) && !rk_failed(ctx); first += plan->piece) {
        rk_scope scope = rk_scope_open(ctx);
        rk_tensor *piece = piece_of_gradient(ctx, plan, gradient, first);
        rk_tensor *patches =
            as_matrix(ctx, rk_unfold(ctx, piece_of(ctx, plan, images, first), plan->window));
        rk_add_in_place(ctx, total, rk_matmul_transposed(ctx, patches, piece));
        rk_scope_close(ctx, scope);
    }
    return rk_reshape(ctx, rk_permute(ctx, total, first_two_swapped), shape);
}

static rk_tensor *gradient_of_images(rk_context *ctx, const convolution *plan,
                                     const rk_tensor *gradient, rk_tensor *filters,
                                     rk_shape shape) {
    rk_tensor *transposed = rk_permute(ctx, as_matrix(ctx, filters), first_two_swapped);
    rk_tensor *images = rk_empty(ctx, gradient->device, gradient->dtype, shape);
    for (int64_t first = 0; first < rk_extent(images, 0) && !rk_failed(ctx); first += plan->piece) {
        rk_scope scope = rk_scope_open(ctx);
        rk_tensor *piece = piece_of(ctx, plan, images, first);
        rk_tensor *patches =
            rk_matmul(ctx, transposed, piece_of_gradient(ctx, plan, gradient, first));
        patches = rk_reshape(ctx, patches,
                             RK_SHAPE(rk_extent(patches, 0), rk_extent(piece, 0),
                                      rk_extent(gradient, 2), rk_extent(gradient, 3)));
        rk_fold_into(ctx, piece, patches, &plan->window);
        rk_scope_close(ctx, scope);
    }
    return images;
}

enum { FILTERS, IMAGES, BIAS }; // the inputs

static rk_tensor *convolution_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                         int input) {
    const rk_shape shape = node->inputs[input].shape;
    if (input == FILTERS)
        return gradient_of_filters(ctx, node->settings, gradient, node->saved[IMAGES], shape);
    if (input == IMAGES)
        return gradient_of_images(ctx, node->settings, gradient, node->saved[FILTERS], shape);
    return rk_reshape(ctx, rk_sum_to(ctx, gradient, RK_SHAPE(rk_extent(gradient, 1), 1, 1)), shape);
}

// Saves the images, and makes their patches again in backward.
static rk_tensor *convolve_in_pieces(rk_context *ctx, rk_tensor *images, rk_tensor *filters,
                                     rk_tensor *bias, convolution plan, rk_shape shape) {
    rk_tensor *y = rk_empty(ctx, images->device, images->dtype, shape);
    rk_tensor *weights = rk_detach(ctx, filters);
    const rk_tensor *offsets =
        bias ? rk_reshape(ctx, rk_detach(ctx, bias), RK_SHAPE(shape.extent[1], 1, 1)) : NULL;
    for (int64_t first = 0; first < rk_extent(images, 0) && !rk_failed(ctx); first += plan.piece) {
        rk_scope scope = rk_scope_open(ctx);
        rk_tensor *piece = swap_first_two(
            ctx, filter_patches(ctx, piece_of(ctx, &plan, images, first), weights, plan.window));
        rk_map_into(ctx, piece_of(ctx, &plan, y, first), bias ? RK_ADD : RK_COPY,
                    (rk_operands){.a = piece, .b = offsets});
        rk_scope_close(ctx, scope);
    }
    return rk_record(
        ctx, y,
        (rk_operation){
            .name = "convolution",
            .derivative = convolution_derivative,
            .saved = {[FILTERS] = images->requires_grad ? filters : NULL,
                      [IMAGES] = filters->requires_grad ? images : NULL},
            .inputs = (rk_tensor *const[]){[FILTERS] = filters, [IMAGES] = images, [BIAS] = bias},
            .input_count = bias ? 3 : 2,
            RK_SETTINGS(plan),
        });
}

rk_tensor *rk_convolve(rk_context *ctx, rk_tensor *images, rk_tensor *filters, rk_tensor *bias,
                       rk_window window) {
    rk_shape patches;
    if (!rk_together(ctx, images, filters, "convolve") ||
        !rk_find_im2col_shape(ctx, images, &window, &patches) ||
        !rk_require(
            ctx,
            rk_shape_equal(filters->shape, RK_SHAPE(rk_extent(filters, 0), rk_extent(images, 1),
                                                    window.kernel[0], window.kernel[1])),
            RK_BAD_SHAPE, "convolve: the filters %s do not fit a %dx%d window over %s",
            rk_tensor_label(filters).text, window.kernel[0], window.kernel[1],
            rk_tensor_label(images).text) ||
        !rk_require(ctx, !bias || bias->dtype == images->dtype, RK_BAD_SHAPE,
                    "convolve: %s and %s differ in dtype", rk_tensor_label(images).text,
                    rk_tensor_label(bias).text))
        return NULL;
    // In half precision, each piece would round the filters' gradient once more.
    const bool may_cut = images->device->in_host_memory && !rk_dtype_is_half(images->dtype) &&
                         rk_shape_is_valid(patches);
    const int64_t bytes =
        may_cut ? rk_shape_count(patches) * (int64_t)rk_dtype_size(images->dtype) : 0;
    if (bytes <= MOST_BYTES_AT_ONCE)
        return convolve_at_once(ctx, images, filters, bias, window);
    const int64_t places = rk_shape_product(patches, 2, 4);
    return convolve_in_pieces(ctx, images, filters, bias,
                              (convolution){window, (PLACES_PER_PIECE + places - 1) / places},
                              RK_SHAPE(rk_extent(images, 0), rk_extent(filters, 0),
                                       patches.extent[2], patches.extent[3]));
}
