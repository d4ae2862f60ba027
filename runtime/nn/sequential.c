#include "runtime/nn/sequential.h"

#include <string.h>

static const char sequential_kind[] = "sequential";
static const char *const skip_kinds[] = {
    [RK_PUSH_SKIP] = "push_skip", [RK_ADD_SKIP] = "add_skip", [RK_CONCAT_SKIP] = "concat_skip"};

rk_module *rk_skip_layer(rk_context *ctx, rk_skip_role role) {
    if (!rk_require(ctx, role != RK_NO_SKIP, RK_INVALID, "a skip layer pushes, adds or joins"))
        return NULL;
    return rk_module_new(ctx, skip_kinds[role], NULL, NULL);
}

rk_skip_role rk_skip_role_of(const rk_module *layer) {
    for (rk_skip_role role = RK_PUSH_SKIP; !layer->forward && role <= RK_CONCAT_SKIP; role++)
        if (strcmp(layer->kind, skip_kinds[role]) == 0)
            return role;
    return RK_NO_SKIP;
}

rk_tensor *rk_join_skip(rk_context *ctx, rk_skip_role role, rk_tensor *skip, rk_tensor *x) {
    return role == RK_ADD_SKIP ? rk_add(ctx, skip, x)
                               : rk_concat(ctx, (rk_tensor *const[]){skip, x}, 2, 1);
}

// `held` retains x, and after it the stack, so that an activation dies as soon as neither the next
// layer nor the graph needs it.
static rk_tensor *sequential_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor **held = RK_NEW(ctx, rk_tensor *, self->children.count + 1);
    if (!held)
        return NULL;
    int depth = 0;
    rk_hold(&held[0], x);
    for (int i = 0; i < self->children.count && !rk_failed(ctx); i++) {
        rk_module *layer = self->children.items[i];
        rk_skip_role role = rk_skip_role_of(layer);
        rk_scope scope = rk_scope_open(ctx);
        if (role == RK_NO_SKIP) {
            rk_hold(&held[0], rk_call(ctx, layer, held[0]));
        } else if (role == RK_PUSH_SKIP) {
            rk_hold(&held[++depth], held[0]);
        } else {
            rk_hold(&held[0], rk_join_skip(ctx, role, held[depth], held[0]));
            rk_hold(&held[depth--], NULL);
            if (rk_failed(ctx))
                rk_error_prefix(&ctx->error, "in %s '%s'", layer->kind, layer->name);
        }
        rk_scope_close(ctx, scope);
    }
    rk_tensor *y = rk_keep(ctx, held[0]);
    for (int i = 0; i <= depth; i++)
        rk_release(held[i]);
    return y;
}

rk_module *rk_sequential(rk_context *ctx, rk_module *const *layers, int count) {
    rk_module *module = rk_module_new(ctx, sequential_kind, sequential_forward, NULL);
    int depth = 0;
    for (int i = 0; i < count && rk_add_child(ctx, module, rk_label_of("%d", i).text, layers[i]);
         i++) {
        rk_skip_role role = rk_skip_role_of(layers[i]);
        if (role != RK_NO_SKIP)
            depth += role == RK_PUSH_SKIP ? 1 : -1;
        if (depth < 0)
            rk_fail(ctx, RK_INVALID, "layer %d, %s, has no push_skip before it", i,
                    layers[i]->kind);
    }
    return rk_failed(ctx) ? NULL : module;
}

bool rk_is_sequential(const rk_module *module) {
    return module->forward == sequential_forward;
}
