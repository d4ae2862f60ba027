// Running the graph backward.
#include <inttypes.h>

#include "runtime/tensor/access.h"
#include "runtime/tensor/autograd.h"
#include "runtime/tensor/compute.h"

typedef struct rk_hook {
    rk_tensor *leaf; // retained
    rk_gradient_hook notify;
    void *user;
    struct rk_hook *next;
} rk_hook;

static void remove_hook(void *object) {
    rk_hook *hook = object;
    if (!hook->leaf)
        return;
    rk_hook **link = &hook->leaf->hooks;
    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    rk_release(hook->leaf);
}

rk_status rk_on_gradient(rk_context *ctx, rk_tensor *leaf, rk_gradient_hook notify, void *user) {
    if (!rk_given(ctx, leaf, "on_gradient") ||
        !rk_require(ctx, leaf->requires_grad && !leaf->node, RK_INVALID,
                    "on_gradient: only a leaf that needs a gradient can have a hook"))
        return rk_status_of(ctx);
    rk_hook *hook = RK_NEW_OBJECT(ctx, rk_hook, remove_hook);
    if (!hook)
        return rk_status_of(ctx);
    *hook = (rk_hook){.leaf = rk_retain(leaf), .notify = notify, .user = user};
    rk_hook **last = &leaf->hooks;
    while (*last)
        last = &(*last)->next;
    *last = hook;
    return RK_OK;
}

// A new gradient that nothing else refers to is taken as it is.
static rk_tensor *own_copy(rk_context *ctx, rk_tensor *gradient, const rk_tensor *leaf,
                           bool is_shared) {
    if (gradient->dtype != leaf->grad_dtype)
        return rk_expand(ctx, gradient, leaf->grad_dtype, leaf->shape);
    bool is_free = !is_shared && gradient->references == 1 && gradient->device == leaf->device &&
                   rk_memory_has_one_owner(gradient->memory, rk_bytes(gradient));
    return is_free ? gradient : rk_copy_to(ctx, gradient, leaf->device);
}

// Passes a gradient along an edge. It runs after a failure too, to settle the leaves' counts.
static void deliver(rk_context *ctx, const rk_edge *edge, rk_tensor *gradient, bool is_shared) {
    if (gradient && !rk_shape_equal(gradient->shape, edge->shape))
        gradient = rk_reduce_to(ctx, RK_SUM, gradient, edge->shape);
    if (edge->node) {
        // Not in place: the first contribution may be shared with another node.
        rk_tensor *so_far = edge->node->gradient;
        if (gradient && so_far)
            gradient = rk_map(ctx, RK_ADD, (rk_operands){.a = so_far, .b = gradient});
        if (gradient)
            rk_hold(&edge->node->gradient, gradient);
        return;
    }
    rk_tensor *leaf = edge->leaf;
    if (!leaf->requires_grad) // frozen since forward
        gradient = NULL;
    if (gradient && leaf->grad)
        rk_add_in_place(ctx, leaf->grad, gradient);
    else if (gradient)
        rk_hold(&leaf->grad, own_copy(ctx, gradient, leaf, is_shared));
    rk_call_site call = ctx->call;
    if (--leaf->gradients_due == 0 && leaf->grad)
        for (rk_hook *hook = leaf->hooks; hook && !rk_failed(ctx); hook = hook->next)
            hook->notify(ctx, leaf, hook->user);
    ctx->call = call;
}

static void check_saved(rk_context *ctx, const rk_node *node) {
    if (node->spent)
        rk_fail(ctx, RK_INVALID, "backward: an earlier backward has already freed this %s",
                node->name);
    for (int i = 0; i < RK_MAX_SAVED; i++)
        if (node->saved[i] && rk_version(node->saved[i]) != node->versions[i])
            rk_fail_at(ctx, ctx->call.where, RK_INVALID,
                       "backward: the %s that %s saved has been modified in place: it is at "
                       "version %" PRId64 ", and was saved at %" PRId64,
                       rk_tensor_label(node->saved[i]).text, node->name, rk_version(node->saved[i]),
                       node->versions[i]);
}

static void withdraw_saved(rk_context *ctx, rk_node *node) {
    rk_call_site call = ctx->call;
    if (node->gradient && !rk_failed(ctx))
        node->depot->withdraw(ctx, node->depot, node->receipt, node->saved);
    ctx->call = call;
    rk_depot_release(node->depot);
    node->depot = NULL;
}

static void run_node(rk_context *ctx, rk_node *node) {
    check_saved(ctx, node);
    if (node->depot)
        withdraw_saved(ctx, node);
    for (int i = 0; i < node->input_count; i++) {
        const rk_edge *edge = &node->inputs[i];
        if (!edge->node && !edge->leaf)
            continue;
        rk_scope scope = rk_scope_open(ctx);
        bool flows = node->gradient && !rk_failed(ctx);
        rk_call_site call = ctx->call;
        rk_tensor *gradient = flows ? node->derivative(ctx, node, node->gradient, i) : NULL;
        ctx->call = call;
        deliver(ctx, edge, gradient, gradient == node->gradient);
        rk_scope_close(ctx, scope);
    }
    rk_hold(&node->gradient, NULL);
    for (int i = 0; i < RK_MAX_SAVED; i++)
        rk_hold(&node->saved[i], NULL);
    node->spent = true;
    node->scheduled = false;
}

// The nodes that a backward will run, linked through `next_to_run`.
typedef struct {
    rk_node *first, **end;
    int64_t count;
} node_list;

static void schedule(node_list *nodes, const rk_edge *edge) {
    if (edge->leaf) {
        edge->leaf->gradients_due++;
    } else if (edge->node && !edge->node->scheduled) {
        edge->node->scheduled = true;
        edge->node->next_to_run = NULL;
        *nodes->end = edge->node;
        nodes->end = &edge->node->next_to_run;
        nodes->count++;
    }
}

// Takes `count` nodes, at least one, off the front of a list, and sorts them by merging.
static rk_node *newest_first(rk_node **rest, int64_t count) {
    rk_node *sorted = *rest;
    if (count == 1) {
        *rest = sorted->next_to_run;
        sorted->next_to_run = NULL;
        return sorted;
    }
    rk_node *a = newest_first(rest, count / 2);
    rk_node *b = newest_first(rest, count - count / 2);
    rk_node **end = &sorted;
    while (a && b) {
        rk_node **newer = a->serial > b->serial ? &a : &b;
        *end = *newer;
        end = &(*newer)->next_to_run;
        *newer = *end;
    }
    *end = a ? a : b;
    return sorted;
}

static rk_edge root_edge(rk_tensor *root) {
    return (rk_edge){.node = root->node, .leaf = root->node ? NULL : root, .shape = root->shape};
}

static bool is_valid_root(rk_context *ctx, const rk_tensor *root, const rk_tensor *gradient) {
    return rk_together(ctx, root, gradient, "backward") &&
           rk_require(ctx, root->requires_grad, RK_INVALID,
                      "backward: the tensor depends on nothing that needs a gradient") &&
           rk_require(
               ctx, rk_shape_equal(root->shape, gradient->shape) && root->dtype == gradient->dtype,
               RK_BAD_SHAPE, "backward: %s was given the gradient %s", rk_tensor_label(root).text,
               rk_tensor_label(gradient).text);
}

rk_status rk_backward_from(rk_context *ctx, rk_tensor *const *roots, rk_tensor *const *gradients,
                           int count) {
    rk_scope scope = rk_scope_open(ctx);
    rk_edge *edges = RK_NEW(ctx, rk_edge, count);
    for (int i = 0; i < count; i++)
        if (roots[i] && gradients[i] && is_valid_root(ctx, roots[i], gradients[i])) {
            edges[i] = root_edge(roots[i]);
            rk_keep(ctx, roots[i]); // a hook may drop the caller's references
            rk_keep(ctx, gradients[i]);
        }
    if (rk_failed(ctx))
        return rk_scope_close(ctx, scope);

    node_list nodes = {.end = &nodes.first};
    for (int i = 0; i < count; i++)
        schedule(&nodes, &edges[i]);
    for (const rk_node *node = nodes.first; node; node = node->next_to_run)
        for (int i = 0; i < node->input_count; i++)
            schedule(&nodes, &node->inputs[i]);
    rk_node *next = nodes.first ? newest_first(&nodes.first, nodes.count) : NULL;

    bool recorded = ctx->records_gradients;
    ctx->records_gradients = false;
    for (int i = 0; i < count; i++)
        if (edges[i].node || edges[i].leaf)
            deliver(ctx, &edges[i], rk_failed(ctx) ? NULL : gradients[i], true);
    while (next) {
        rk_node *node = next;
        next = node->next_to_run;
        run_node(ctx, node);
    }
    ctx->records_gradients = recorded;
    return rk_scope_close(ctx, scope);
}

rk_status rk_backward(rk_context *ctx, rk_tensor *loss) {
    if (!rk_given(ctx, loss, "backward") ||
        !rk_require(ctx, rk_count(loss) == 1, RK_BAD_SHAPE,
                    "backward: the loss %s is not one number", rk_tensor_label(loss).text))
        return rk_status_of(ctx);
    rk_scope scope = rk_scope_open(ctx);
    rk_tensor *one = rk_full(ctx, loss->device, loss->dtype, loss->shape, 1);
    rk_backward_from(ctx, &loss, &one, 1);
    return rk_scope_close(ctx, scope);
}
