// A block: the unit of a pipeline. It has one owner, named inputs and named outputs. Every rank
// calls every block, and where a tensor is on another rank it passes a pointer instead.
#pragma once

#include "runtime/parallel/replicas.h"

enum { RK_MAX_PORTS = 8 }; // inputs, or outputs, of one block

typedef struct {
    enum { RK_NO_VALUE, RK_TENSOR, RK_POINTER, RK_PLAIN } kind;
    int holder;        // RK_POINTER: who has the tensor, as an index into the pipeline's group
    int call, output;  // RK_POINTER, under an engine: where it comes from; call 0 is outside
    rk_tensor *tensor; // RK_TENSOR
    const void *plain; // RK_PLAIN: never sent; the owner gets the one that it passed itself
} rk_value;

rk_value rk_tensor_value(rk_tensor *tensor);
rk_value rk_pointer_value(int holder);
rk_value rk_plain_value(const void *plain);

typedef struct {
    const char *name;
    rk_value value;
} rk_named_value;

typedef struct {
    rk_named_value items[RK_MAX_PORTS]; // up to the first without a name
} rk_values;

// RK_VALUES({"x", x}, {"mask", mask})
#define RK_VALUES(...) ((rk_values){{__VA_ARGS__}})

int rk_values_count(const rk_values *values);

// Both fail if there is no such value.
rk_value rk_value_named(rk_context *ctx, const rk_values *values, const char *name);
rk_tensor *rk_tensor_named(rk_context *ctx, const rk_values *values, const char *name);

typedef struct rk_block rk_block;

struct rk_block {
    const char *name;
    int owner;                        // an index into the pipeline's group
    const char *inputs[RK_MAX_PORTS]; // each list ends at its first NULL
    const char *outputs[RK_MAX_PORTS];
    rk_module *module; // optional; only the owner materializes it

    // Runs on the owner, with tensors for pointers, and returns a tensor for each output. Without
    // it the block calls its module on its only input, and names the result as its only output.
    rk_values (*compute)(rk_context *ctx, const rk_block *block, const rk_values *inputs);
    void *state; // borrowed, for `compute`

    rk_replicas *replicas; // if set, the module is called through them
};

int rk_block_output_count(const rk_block *block);

// Whether the values are exactly the block's inputs.
bool rk_block_accepts(rk_context *ctx, const rk_block *block, const rk_values *inputs);

// Computes the block here. The outputs are in the order that it declares them.
rk_values rk_block_compute(rk_context *ctx, const rk_block *block, const rk_values *inputs);
