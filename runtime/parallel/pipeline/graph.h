// A model made of blocks: the blocks by name, and the program that calls them.
#pragma once

#include "runtime/base/intern.h"
#include "runtime/parallel/pipeline/pipeline.h"

typedef struct rk_graph rk_graph;

// Calls the blocks on the model's input, which pipeline rank 0 holds, and returns its output.
typedef rk_value (*rk_program)(rk_context *ctx, rk_graph *graph, rk_value x);

struct rk_graph {
    rk_module *root; // has the blocks' modules as children
    RK_ARRAY(rk_block) blocks;
    rk_program program;
    rk_pipeline *pipeline; // set by rk_graph_place

    rk_interned names; // the graph's own: hashes of the blocks' names, numbered as `blocks`
};

rk_graph *rk_graph_new(rk_context *ctx, rk_program program);

// The module becomes the root's child, under the block's name, unless it has a parent already.
// A block that names no inputs takes "x", and one that names no outputs gives "y".
rk_status rk_graph_add(rk_context *ctx, rk_graph *graph, rk_block block);

// A block for each layer, in `chunks` runs of equal length that are dealt to the ranks in turn.
// A skip goes straight from the rank that pushed it to the rank that pops it.
rk_graph *rk_graph_of_layers(rk_context *ctx, rk_module *sequential, int ranks, int chunks);

// Megatron's layout: the caller gives the length of a chunk, and the number of chunks follows.
// Fails with RK_REFUSED unless every rank gets as many. The sequence can have no skips.
rk_graph *rk_graph_of_equal_chunks(rk_context *ctx, rk_module *sequential, int ranks,
                                   int chunk_layers, const rk_pipeline_steps *steps);

// Whether one of the two functions above made the graph, from layers without skips. Its blocks
// then feed each other in order, and runs of them belong to the ranks in turn.
bool rk_graph_is_chain(const rk_graph *graph);

// Binds the graph to a pipeline, and materializes the blocks that this rank owns.
rk_status rk_graph_place(rk_context *ctx, rk_graph *graph, rk_pipeline *pipeline, uint64_t seed);

// Runs the program. `x` matters on pipeline rank 0 only.
rk_value rk_graph_forward(rk_context *ctx, rk_graph *graph, rk_tensor *x);

// For a program. Calls a block by name and gives its first output, or all of them:
//
//     rk_value y = rk_graph_call(ctx, graph, "mix", {"a", a}, {"b", b});
#define rk_graph_call(ctx, graph, name, ...)                                                       \
    (rk_graph_call_all(ctx, graph, name, __VA_ARGS__).items[0].value)
#define rk_graph_call_all(ctx, graph, name, ...)                                                   \
    rk_call_block(ctx, (graph)->pipeline, rk_graph_block(ctx, graph, name), RK_VALUES(__VA_ARGS__))

const rk_block *rk_graph_block(rk_context *ctx, const rk_graph *graph, const char *name);
