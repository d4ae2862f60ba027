#include "cases/gradient-accumulation/shared_stack_unet.h"

#include <stdlib.h>

enum { POSITIONS = 16, NARROW = 2, WIDE = 32 };

void rk_skip_stack_clear(rk_skip_stack *stack) {
    while (stack->count > 0)
        rk_release(stack->items[--stack->count]);
}

static void release_stack(void *object) {
    rk_skip_stack *stack = object;
    rk_skip_stack_clear(stack);
    free(stack->items);
}

rk_skip_stack *rk_skip_stack_new(rk_context *ctx) {
    return RK_NEW_OBJECT(ctx, rk_skip_stack, release_stack);
}

static rk_tensor *push(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_skip_stack *stack = self->state;
    return RK_APPEND(ctx, stack, x) ? rk_retain(x) : NULL;
}

static rk_tensor *pop_and_add(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_skip_stack *stack = self->state;
    rk_tensor *skip = stack->items[--stack->count];
    rk_tensor *sum = rk_add(ctx, skip, x);
    rk_release(skip);
    return sum;
}

void rk_unet_setup(rk_context *ctx, rk_scenario *scenario, rk_forward forward) {
    rk_unet unet = {rk_skip_stack_new(ctx)};
    rk_module *layers[] = {
        rk_linear(ctx, NARROW, NARROW, false), rk_module_new(ctx, "push", push, unet.skips),
        rk_linear(ctx, NARROW, WIDE, false),   rk_relu_layer(ctx),
        rk_linear(ctx, WIDE, NARROW, false),   rk_module_new(ctx, "pop", pop_and_add, unet.skips),
    };
    scenario->recipe.model = rk_module_new(ctx, "unet", forward, RK_COPY_OF(ctx, unet));
    rk_add_child(ctx, scenario->recipe.model, "layers",
                 rk_sequential(ctx, layers, RK_LENGTH(layers)));
    scenario->input = RK_SHAPE(POSITIONS, NARROW);
    scenario->target = RK_SHAPE(POSITIONS, NARROW);
}

rk_tensor *rk_unet_run_layers(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const rk_unet *unet = self->state;
    rk_tensor *y = rk_call(ctx, rk_child(ctx, self, "layers"), x);
    return rk_require(ctx, unet->skips->count == 0, RK_ASSERTION,
                      "the skip stack is not empty on exit")
               ? y
               : NULL;
}

// Bytes a row. Forward peaks at the activation function, with its input and output alive, and
// backward has a gradient more. The parameters and all that goes with them lie between the bounds.
enum {
    NARROW_BYTES = POSITIONS * NARROW * 4,
    WIDE_BYTES = POSITIONS * WIDE * 4,
    FORWARD_BYTES = 2 * WIDE_BYTES + 2 * NARROW_BYTES,
    BACKWARD_BYTES = 3 * WIDE_BYTES + 8 * NARROW_BYTES,
    LEAST_RESIDENT_BYTES = 1024,
    MOST_RESIDENT_BYTES = 2560,
};

rk_prediction rk_unet_predict(const rk_topology *topology) {
    int64_t rows = rk_largest_microbatch(topology);
    int64_t budget = topology->mem;
    if (budget && topology->dev > 1)
        return rk_skip("the case predicts memory for one device a rank");
    if (!budget || budget >= MOST_RESIDENT_BYTES + rows * BACKWARD_BYTES)
        return rk_hides(
            "memory never runs out, so no forward is cut short with skips on the stack");
    if (!topology->auto_accum)
        return rk_skip("the batch may not fit the budget, and only accum=auto retries");

    int64_t left_on_the_stack = 4 * rows * NARROW_BYTES; // by attempts that halve each time
    if (budget < MOST_RESIDENT_BYTES + BACKWARD_BYTES + left_on_the_stack)
        return rk_skip("the budget may be too small for even one row at a time");
    if (budget < LEAST_RESIDENT_BYTES + rows * FORWARD_BYTES)
        return rk_shows_if(true);
    if (budget < MOST_RESIDENT_BYTES + rows * FORWARD_BYTES)
        return rk_cannot_tell(
            "the budget is too near forward's peak to say on which side it falls");
    return rk_hides(
        "forward fits, so memory can run out only in backward, when the stack is empty again");
}
