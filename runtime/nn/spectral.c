#include "runtime/nn/spectral.h"

#include "runtime/nn/layers.h"

static rk_tensor *inverse_length(rk_context *ctx, rk_tensor *x) {
    const double epsilon = 1e-24; // so that a zero weight stays zero
    return rk_rsqrt(ctx, rk_sum_to(ctx, rk_mul(ctx, x, x), RK_SCALAR), epsilon);
}

static rk_tensor *unit_vector(rk_context *ctx, rk_tensor *x) {
    return rk_mul(ctx, rk_reshape(ctx, x, RK_SHAPE(rk_count(x))), inverse_length(ctx, x));
}

rk_singular_vectors rk_power_iteration(rk_context *ctx, const rk_module *layer) {
    rk_tensor *weight =
        rk_upcast(ctx, rk_detach(ctx, rk_tensor_of(ctx, layer, "weight"))); // [out, in]
    rk_tensor *u = rk_tensor_of(ctx, layer, "weight_u");
    rk_tensor *v =
        unit_vector(ctx, rk_matmul(ctx, rk_reshape(ctx, u, RK_SHAPE(1, rk_count(u))), weight));
    return (rk_singular_vectors){unit_vector(ctx, rk_apply_linear(ctx, v, weight, NULL)), v};
}

rk_tensor *rk_apply_spectral(rk_context *ctx, const rk_module *layer, rk_singular_vectors vectors,
                             rk_tensor *x) {
    if (!rk_given(ctx, x, "spectral_linear"))
        return NULL;
    rk_tensor *weight = rk_upcast(ctx, rk_tensor_of(ctx, layer, "weight"));
    rk_tensor *image = rk_apply_linear(ctx, vectors.v, weight, NULL);
    rk_tensor *singular_value = rk_sum_to(ctx, rk_mul(ctx, vectors.u, image), RK_SCALAR);
    rk_tensor *normal = rk_mul(ctx, weight, inverse_length(ctx, singular_value));
    return rk_apply_linear(ctx, x, rk_cast(ctx, normal, x->dtype),
                           rk_tensor_of(ctx, layer, "bias"));
}

// The buffer is written in place, since the first replica shares only its memory with the original.
// Backward keeps the new vectors and not the buffer, so a second forward may come before it.
static rk_tensor *spectral_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_singular_vectors vectors = rk_power_iteration(ctx, self);
    if (self->training)
        rk_copy_into(ctx, rk_tensor_of(ctx, self, "weight_u"), vectors.u);
    return rk_apply_spectral(ctx, self, vectors, x);
}

rk_module *rk_spectral_linear(rk_context *ctx, int64_t in, int64_t out) {
    rk_module *layer = rk_linear(ctx, in, out, true);
    if (!rk_add_slot(ctx, layer, "weight_u",
                     (rk_slot){.role = RK_BUFFER, .shape = RK_SHAPE(out), .spread = 1}))
        return NULL;
    layer->kind = "spectral_linear";
    layer->forward = spectral_forward;
    return layer;
}
