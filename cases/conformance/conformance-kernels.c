// The kernels, which the reference shares, at sizes that the models do not reach: over the edges of
// their tiles, blocks and pieces. The ranks observe what the device computes, and the reference
// what plain loops do. The operands are small integers, so no order of a sum changes it.
#include <math.h>

#include "cases/conformance/definitions.h"

// A tensor's values in plain memory.
typedef struct {
    rk_shape shape;
    float *values;
} array;

static array zeros(rk_context *ctx, rk_shape shape) {
    return (array){shape, RK_NEW(ctx, float, rk_shape_count(shape))};
}

static array integers(rk_context *ctx, rk_rng *rng, rk_shape shape, int lowest, int highest) {
    array x = zeros(ctx, shape);
    for (int64_t i = 0, count = rk_shape_count(shape); x.values && i < count; i++)
        x.values[i] = (float)(lowest + rk_rng_below(rng, highest - lowest + 1));
    return x;
}

static rk_tensor *on_device(rk_context *ctx, array x) {
    return rk_tensor_from(ctx, ctx->device, RK_F32, x.shape, x.values);
}

static rk_tensor *on_host(rk_context *ctx, array x) {
    return rk_tensor_from(ctx, ctx->host, RK_F32, x.shape, x.values);
}

// Products and convolutions. Each element of y is a sum of terms a b.

typedef struct {
    rk_label name;
    array a, b, dy;  // given
    array y, da, db; // which the plain loops add up
} bilinear;

static bilinear draw_operands(rk_context *ctx, rk_rng *rng, const char *kind, rk_shape a,
                              rk_shape b, rk_shape y) {
    bilinear self = {.name = rk_label_of("%s of %s and %s", kind, rk_shape_label(a).text,
                                         rk_shape_label(b).text),
                     .y = zeros(ctx, y),
                     .da = zeros(ctx, a),
                     .db = zeros(ctx, b)};
    self.a = integers(ctx, rng, a, -3, 3);
    self.b = integers(ctx, rng, b, -3, 3);
    self.dy = integers(ctx, rng, y, -3, 3);
    return self;
}

static void add_term(const bilinear *self, int y, int a, int b) {
    self->y.values[y] += self->a.values[a] * self->b.values[b];
    self->da.values[a] += self->dy.values[y] * self->b.values[b];
    self->db.values[b] += self->dy.values[y] * self->a.values[a];
}

static void observe_results(rk_context *ctx, const bilinear *self, const rk_tensor *y,
                            const rk_tensor *da, const rk_tensor *db) {
    rk_observe(ctx, self->name.text, y);
    rk_observe(ctx, rk_label_of("%s: the first's gradient", self->name.text).text, da);
    rk_observe(ctx, rk_label_of("%s: the second's gradient", self->name.text).text, db);
}

static void observe_sums(rk_context *ctx, const bilinear *self) {
    observe_results(ctx, self, on_host(ctx, self->y), on_host(ctx, self->da),
                    on_host(ctx, self->db));
}

static rk_tensor *leaf_of(rk_context *ctx, array x) {
    rk_tensor *leaf = on_device(ctx, x);
    if (leaf)
        leaf->requires_grad = true;
    return leaf;
}

static void differentiate(rk_context *ctx, const bilinear *self, rk_tensor *y, const rk_tensor *a,
                          const rk_tensor *b) {
    if (rk_backward_from(ctx, &y, (rk_tensor *[]){on_device(ctx, self->dy)}, 1) == RK_OK)
        observe_results(ctx, self, y, a->grad, b->grad);
}

static void multiply(rk_context *ctx, rk_rng *rng, int m, int n, int k, bool transposed,
                     bool plainly) {
    enum { BATCHES = 2 };
    bilinear self = draw_operands(
        ctx, rng, transposed ? "transposed product" : "product", RK_SHAPE(BATCHES, m, k),
        transposed ? RK_SHAPE(BATCHES, n, k) : RK_SHAPE(BATCHES, k, n), RK_SHAPE(BATCHES, m, n));
    if (!plainly) {
        rk_tensor *a = leaf_of(ctx, self.a);
        rk_tensor *b = leaf_of(ctx, self.b);
        differentiate(ctx, &self, (transposed ? rk_matmul_transposed : rk_matmul)(ctx, a, b), a, b);
        return;
    }
    for (int row = 0; row < BATCHES * m && !rk_failed(ctx); row++)
        for (int i = 0, first = row / m * n * k; i < k; i++)
            for (int j = 0; j < n; j++)
                add_term(&self, row * n + j, row * k + i,
                         first + (transposed ? j * k + i : i * n + j));
    observe_sums(ctx, &self);
}

// Every remainder of a tile, and then more than one block along each side in turn.
static void check_products(rk_context *ctx, rk_rng *rng, bool plainly) {
    enum { SIDES = 17 };
    static const int large[] = {261, 53, 7};
    for (int transposed = 0; transposed < 2; transposed++) {
        for (int i = 0; i < SIDES; i++)
            multiply(ctx, rng, 1 + i, SIDES - i, 1 + 5 * i % SIDES, transposed, plainly);
        for (int i = 0; i < 3; i++)
            multiply(ctx, rng, large[i], large[(i + 1) % 3], large[(i + 2) % 3], transposed,
                     plainly);
    }
}

typedef struct {
    int images, channels, filters, size[2];
    rk_window window;
} convolution;

// The terms of output `y`, which is at this place of the window.
static void add_patch(const bilinear *self, const convolution *plan, int y, const int place[2]) {
    const rk_window *window = &plan->window;
    int plane = y / (int)rk_shape_product(self->y.shape, 2, 4); // an image and a filter
    int top = place[0] * window->stride[0] - window->padding[0];
    int left = place[1] * window->stride[1] - window->padding[1];
    int weight = plane % plan->filters * plan->channels * window->kernel[0] * window->kernel[1];
    for (int channel = 0; channel < plan->channels; channel++) {
        int first_row = (plane / plan->filters * plan->channels + channel) * plan->size[0];
        for (int row = top; row < top + window->kernel[0]; row++)
            for (int column = left; column < left + window->kernel[1]; column++, weight++)
                if (row >= 0 && row < plan->size[0] && column >= 0 && column < plan->size[1])
                    add_term(self, y, (first_row + row) * plan->size[1] + column, weight);
    }
}

static void convolve(rk_context *ctx, rk_rng *rng, const convolution *plan, bool plainly) {
    const rk_window *window = &plan->window;
    int places[2];
    for (int i = 0; i < 2; i++)
        places[i] =
            (plan->size[i] + 2 * window->padding[i] - window->kernel[i]) / window->stride[i] + 1;
    bilinear self =
        draw_operands(ctx, rng, "convolution",
                      RK_SHAPE(plan->images, plan->channels, plan->size[0], plan->size[1]),
                      RK_SHAPE(plan->filters, plan->channels, window->kernel[0], window->kernel[1]),
                      RK_SHAPE(plan->images, plan->filters, places[0], places[1]));
    if (!plainly) {
        rk_tensor *a = leaf_of(ctx, self.a);
        rk_tensor *b = leaf_of(ctx, self.b);
        differentiate(ctx, &self, rk_convolve(ctx, a, b, NULL, *window), a, b);
        return;
    }
    for (int y = 0; y < rk_shape_count(self.y.shape) && !rk_failed(ctx); y++)
        add_patch(&self, plan, y, (const int[]){y / places[1] % places[0], y % places[1]});
    observe_sums(ctx, &self);
}

// Nothing is square. The last one's patches take over 2 MiB, so the CPU goes through it in pieces.
static void check_convolutions(rk_context *ctx, rk_rng *rng, bool plainly) {
    static const convolution plans[] = {
        {2, 3, 4, {7, 11}, {.kernel = {2, 3}, .stride = {2, 1}, .padding = {0, 1}}},
        {1, 2, 3, {9, 16}, {.kernel = {3, 4}, .stride = {1, 3}, .padding = {2, 0}}},
        {53, 3, 2, {10, 20}, {.kernel = {7, 5}, .stride = {1, 2}, .padding = {3, 2}}},
    };
    for (int i = 0; i < RK_LENGTH(plans); i++)
        convolve(ctx, rng, &plans[i], plainly);
}

// Reductions, of axis 1 of [outer, run, inner]. No extreme is 0, which a kernel might pad with.

static void reduce(rk_context *ctx, rk_rng *rng, rk_reduction how, rk_shape shape, bool plainly) {
    static const char *const names[] = {[RK_SUM] = "sum",
                                        [RK_MAX] = "maximum",
                                        [RK_MIN] = "minimum",
                                        [RK_SUM_OF_SQUARES] = "sum of squares"};
    rk_label name = rk_label_of("%s over axis 1 of %s", names[how], rk_shape_label(shape).text);
    int64_t run = shape.extent[1];
    int64_t inner = shape.extent[2];
    array x = how == RK_MAX ? integers(ctx, rng, shape, -10000, -1)
                            : integers(ctx, rng, shape, 1, how == RK_MIN ? 10000 : 100);
    array y = zeros(ctx, RK_SHAPE(shape.extent[0], 1, inner));
    if (!plainly) {
        rk_observe(ctx, name.text, rk_reduce_to(ctx, how, on_device(ctx, x), y.shape));
        return;
    }
    for (int64_t out = 0; out < rk_shape_count(y.shape) && !rk_failed(ctx); out++)
        for (int64_t i = 0; i < run; i++) {
            float value = x.values[(out / inner * run + i) * inner + out % inner];
            if (how == RK_SUM || how == RK_SUM_OF_SQUARES)
                y.values[out] += how == RK_SUM ? value : value * value;
            else if (i == 0 || (how == RK_MAX) == (value > y.values[out]))
                y.values[out] = value;
        }
    rk_observe(ctx, name.text, on_host(ctx, y));
}

static void check_reductions(rk_context *ctx, rk_rng *rng, bool plainly) {
    const rk_shape shapes[] = {RK_SHAPE(90, 7, 1),   RK_SHAPE(9, 63, 1),  RK_SHAPE(9, 64, 1),
                               RK_SHAPE(5, 1031, 1), RK_SHAPE(1, 5, 531), RK_SHAPE(3, 300, 5)};
    for (rk_reduction how = RK_SUM; how <= RK_SUM_OF_SQUARES; how++)
        for (int i = 0; i < RK_LENGTH(shapes); i++)
            reduce(ctx, rng, how, shapes[i], plainly);
}

// To the nearest, and from a tie to the even one. Many of these integers are ties.
static void check_rounding(rk_context *ctx, rk_rng *rng, rk_dtype half, bool plainly) {
    int digits = half == RK_F16 ? 11 : 8;
    array x = integers(ctx, rng, RK_SHAPE(203), -(4 << digits), 4 << digits);
    for (int i = 0; plainly && x.values && i < rk_shape_count(x.shape); i++) {
        int exponent = 0;
        float fraction = frexpf(x.values[i], &exponent);
        x.values[i] = ldexpf(nearbyintf(ldexpf(fraction, digits)), exponent - digits);
    }
    rk_observe(ctx, rk_label_of("rounded to %s", rk_dtype_name(half)).text,
               plainly ? on_host(ctx, x) : rk_upcast(ctx, rk_cast(ctx, on_device(ctx, x), half)));
}

static rk_status check_all(rk_context *ctx, uint64_t seed, bool plainly) {
    rk_scope scope = rk_scope_open(ctx);
    rk_rng rng = rk_rng_for(seed, "operands");
    check_products(ctx, &rng, plainly);
    check_convolutions(ctx, &rng, plainly);
    check_reductions(ctx, &rng, plainly);
    check_rounding(ctx, &rng, RK_BF16, plainly);
    check_rounding(ctx, &rng, RK_F16, plainly);
    return rk_scope_close(ctx, scope);
}

static rk_status compute(rk_context *ctx, const rk_scenario *scenario) {
    return check_all(ctx, scenario->seed, false);
}

static rk_status define(rk_context *ctx, const rk_scenario *scenario) {
    return check_all(ctx, scenario->seed, true);
}

RK_DEFINITIONS_CASE(
    compute, define, .name = "conformance-kernels",
    .summary = "Products, convolutions and reductions of odd sizes match plain loops");
