#include "runtime/nn/layers.h"

static rk_tensor *gated_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *both = rk_call(ctx, rk_child(ctx, self, "gate_up"), x);
    int64_t hidden = rk_extent(both, -1) / 2;
    rk_tensor *gate = rk_gelu(ctx, rk_slice(ctx, both, -1, 0, hidden));
    rk_tensor *up = rk_slice(ctx, both, -1, hidden, hidden);
    return rk_call(ctx, rk_child(ctx, self, "down"), rk_mul(ctx, gate, up));
}

rk_module *rk_gated_mlp(rk_context *ctx, int64_t dim, int64_t hidden, bool bias) {
    rk_module *down = rk_linear(ctx, hidden, dim, bias);
    if (!down)
        return NULL;
    rk_module *module = rk_module_new(ctx, "gated_mlp", gated_forward, NULL);
    rk_add_child(ctx, module, "gate_up", rk_linear(ctx, dim, 2 * hidden, bias));
    rk_add_child(ctx, module, "down", down);
    return module;
}

bool rk_is_gated_mlp(const rk_module *module) {
    return module->forward == gated_forward;
}
