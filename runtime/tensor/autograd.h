// Reverse-mode differentiation. An operation leaves a node on its result; backward visits the
// nodes in reverse order of creation, and frees what each had saved.
#pragma once

#include "runtime/tensor/tensor.h"

// Adds d(loss)/d(leaf) to the gradient of every leaf that the one-element `loss` depends on.
// Other leaves keep the gradient that they had, or its absence.
rk_status rk_backward(rk_context *ctx, rk_tensor *loss);

// The same from several tensors, each given its own gradient. A pair with a NULL is passed over.
rk_status rk_backward_from(rk_context *ctx, rk_tensor *const *roots, rk_tensor *const *gradients,
                           int count);

// Until the current scope closes, calls `notify` once in each backward that reaches the leaf, as
// soon as its gradient is complete. The hook may change the gradient, or fail the context.
typedef void (*rk_gradient_hook)(rk_context *ctx, rk_tensor *leaf, void *user);
rk_status rk_on_gradient(rk_context *ctx, rk_tensor *leaf, rk_gradient_hook notify, void *user);

// Returns x, with `filter` in the way of the gradient that flows back through the result.
typedef rk_tensor *(*rk_gradient_filter)(rk_context *ctx, rk_tensor *gradient, void *user);
rk_tensor *rk_filter_gradient(rk_context *ctx, rk_tensor *x, rk_gradient_filter filter, void *user);

// For writing operations

typedef struct rk_node rk_node;

// Given the gradient of the result, which it must not change, returns that of input `input`, or
// NULL for none. The engine sums it over the axes that the input was broadcast along.
typedef rk_tensor *(*rk_derivative)(rk_context *ctx, const rk_node *node, rk_tensor *gradient,
                                    int input);

enum { RK_MAX_SAVED = 3 };

typedef struct {
    const char *name;
    rk_derivative derivative;
    rk_tensor *const *inputs;
    int input_count;
    const rk_tensor *saved[RK_MAX_SAVED]; // kept alive until backward, and not to be written
    const void *settings;                 // copied
    size_t settings_size;
} rk_operation;

#define RK_INPUTS(...)                                                                             \
    .inputs = (rk_tensor *const[]){__VA_ARGS__},                                                   \
    .input_count = sizeof((rk_tensor *const[]){__VA_ARGS__}) / sizeof(rk_tensor *)
#define RK_SETTINGS(value) .settings = &(value), .settings_size = sizeof(value)

// Returns `result`, a new tensor, with a node on it if any input needs a gradient.
rk_tensor *rk_record(rk_context *ctx, rk_tensor *result, rk_operation operation);

// Saved-tensor hooks, as in torch.autograd.graph.saved_tensors_hooks. While they are the context's,
// `deposit` (the pack hook) is given what each operation would save, and the node holds only the
// receipt that it returns. Backward gives that to `withdraw` (unpack) just before it runs the node.
typedef struct rk_depot rk_depot;

struct rk_depot {
    int (*deposit)(rk_context *ctx, rk_depot *depot, const rk_operation *operation);
    // Moves references into `saved`, or fails.
    void (*withdraw)(rk_context *ctx, rk_depot *depot, int receipt, rk_tensor **saved);
    void (*destroy)(rk_depot *depot);
    int references; // its maker's, and one for each node with a receipt
};

void rk_depot_release(rk_depot *depot);

// Where an input's gradient goes: to the node that made it, to the leaf itself, or nowhere.
typedef struct {
    rk_node *node;
    rk_tensor *leaf;
    rk_shape shape;
    rk_device *device;
} rk_edge;

struct rk_node {
    const char *name;
    rk_derivative derivative;
    rk_tensor *saved[RK_MAX_SAVED]; // detached, so that a result may be saved by its own node
    const void *settings;

    // The engine's own.
    int64_t versions[RK_MAX_SAVED];
    rk_depot *depot; // retained
    int receipt;
    uint64_t serial;
    int references;
    bool scheduled, spent;
    rk_tensor *gradient; // the sum so far, during backward
    rk_node *next_to_run, *next_to_free;
    rk_context *owner;

    int input_count;
    rk_edge inputs[];
};

void rk_node_release(rk_node *node);
