// Building the graph, and taking it down.
#include "runtime/tensor/autograd.h"

#include <string.h>

#include "runtime/tensor/access.h"

static bool needs_node(const rk_context *ctx, const rk_operation *operation) {
    for (int i = 0; i < operation->input_count; i++)
        if (operation->inputs[i]->requires_grad)
            return ctx->records_gradients;
    return false;
}

static rk_edge edge_to(rk_tensor *input) {
    rk_edge edge = {.node = input->node, .shape = input->shape, .device = input->device};
    if (edge.node)
        edge.node->references++;
    else if (input->requires_grad)
        edge.leaf = rk_retain(input);
    return edge;
}

static void save(rk_context *ctx, rk_node *node, const rk_operation *operation) {
    for (int i = 0; i < RK_MAX_SAVED; i++) {
        if (!operation->saved[i])
            continue;
        if (ctx->depot) {
            node->depot = ctx->depot;
            node->depot->references++;
            node->receipt = node->depot->deposit(ctx, node->depot, operation);
            return;
        }
        node->saved[i] = rk_retain(rk_detach(ctx, operation->saved[i]));
        node->versions[i] = rk_version(operation->saved[i]);
    }
}

rk_tensor *rk_record(rk_context *ctx, rk_tensor *result, rk_operation operation) {
    if (!rk_given(ctx, result, operation.name))
        return NULL;
    if (!needs_node(ctx, &operation))
        return result;
    size_t size = sizeof(rk_node) + operation.input_count * sizeof(rk_edge);
    rk_node *node = rk_allocated(ctx, rk_heap_take(ctx->heap, size + operation.settings_size));
    if (!node)
        return NULL;
    *node = (rk_node){.name = operation.name,
                      .derivative = operation.derivative,
                      .serial = ctx->nodes_created++,
                      .references = 1,
                      .owner = ctx,
                      .input_count = operation.input_count};
    ctx->live_nodes++;
    for (int i = 0; i < operation.input_count; i++)
        node->inputs[i] = edge_to(operation.inputs[i]);
    if (operation.settings)
        node->settings = memcpy((char *)node + size, operation.settings, operation.settings_size);
    result->node = node;
    result->requires_grad = true;

    rk_scope scope = rk_scope_open(ctx);
    save(ctx, node, &operation);
    return rk_scope_close(ctx, scope) == RK_OK ? result : NULL;
}

void rk_depot_release(rk_depot *depot) {
    if (depot && --depot->references == 0)
        depot->destroy(depot);
}

// A loop and not a recursion, because a graph can be deeper than the stack.
void rk_node_release(rk_node *node) {
    if (!node || --node->references > 0)
        return;
    while (node) {
        rk_node *next = node->next_to_free;
        for (int i = 0; i < node->input_count; i++) {
            rk_node *input = node->inputs[i].node;
            rk_release(node->inputs[i].leaf);
            if (input && --input->references == 0) {
                input->next_to_free = next;
                next = input;
            }
        }
        for (int i = 0; i < RK_MAX_SAVED; i++)
            rk_release(node->saved[i]);
        rk_depot_release(node->depot);
        node->owner->live_nodes--;
        rk_heap_give(node);
        node = next;
    }
}

typedef struct {
    rk_gradient_filter filter;
    void *user;
} filter_settings;

static rk_tensor *filter_derivative(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input) {
    (void)input;
    const filter_settings *settings = node->settings;
    return settings->filter(ctx, gradient, settings->user);
}

rk_tensor *rk_filter_gradient(rk_context *ctx, rk_tensor *x, rk_gradient_filter filter,
                              void *user) {
    filter_settings settings = {filter, user};
    return rk_record(ctx, rk_detach(ctx, x),
                     (rk_operation){.name = "filter_gradient",
                                    .derivative = filter_derivative,
                                    RK_INPUTS(x),
                                    RK_SETTINGS(settings)});
}
