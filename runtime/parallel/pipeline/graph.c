#include "runtime/parallel/pipeline/graph.h"

#include <stdlib.h>

#include "runtime/nn/sequential.h"

static void release_graph(void *object) {
    rk_graph *graph = object;
    free(graph->blocks.items);
    rk_interned_close(&graph->names);
}

rk_graph *rk_graph_new(rk_context *ctx, rk_program program) {
    rk_module *root = rk_module_new(ctx, "graph", NULL, NULL);
    rk_graph *graph = RK_NEW_OBJECT(ctx, rk_graph, release_graph);
    if (graph)
        *graph = (rk_graph){.root = root, .program = program, .names.key_size = sizeof(uint64_t)};
    return graph;
}

static uint64_t hash_of(const char *name) {
    return rk_rng_for(0, name).key;
}

static const rk_block *find_block(const rk_graph *graph, const char *name) {
    int number = rk_interned_find(&graph->names, &(uint64_t){hash_of(name)});
    return number < 0 ? NULL : &graph->blocks.items[number];
}

const rk_block *rk_graph_block(rk_context *ctx, const rk_graph *graph, const char *name) {
    const rk_block *block = graph ? find_block(graph, name) : NULL;
    return rk_require(ctx, block, RK_INVALID, "there is no block named '%s'", name) ? block : NULL;
}

rk_status rk_graph_add(rk_context *ctx, rk_graph *graph, rk_block block) {
    if (!rk_require(ctx, block.name && !find_block(graph, block.name), RK_INVALID,
                    "a block needs a name of its own, which '%s' is not",
                    block.name ? block.name : ""))
        return rk_status_of(ctx);
    if (!block.inputs[0])
        block.inputs[0] = "x";
    if (!block.outputs[0])
        block.outputs[0] = "y";
    if (block.module && !block.module->parent)
        rk_add_child(ctx, graph->root, block.name, block.module);
    if (RK_APPEND(ctx, &graph->blocks, block) &&
        rk_intern(&graph->names, &(uint64_t){hash_of(block.name)}) < 0) {
        graph->blocks.count--;
        rk_allocated(ctx, NULL);
    }
    return rk_status_of(ctx);
}

static rk_values join_skip(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    rk_tensor *y =
        rk_join_skip(ctx, rk_skip_role_of(block->state), rk_tensor_named(ctx, inputs, "skip"),
                     rk_tensor_named(ctx, inputs, "x"));
    return RK_VALUES({"y", rk_tensor_value(y)});
}

static rk_value call_layers(rk_context *ctx, rk_graph *graph, rk_value x) {
    rk_value *skips = RK_NEW(ctx, rk_value, graph->root->children.count);
    int depth = 0;
    for (int i = 0; i < graph->root->children.count && !rk_failed(ctx); i++) {
        const rk_module *layer = graph->root->children.items[i];
        rk_skip_role role = rk_skip_role_of(layer);
        if (role == RK_NO_SKIP)
            x = rk_graph_call(ctx, graph, layer->name, {"x", x});
        else if (role == RK_PUSH_SKIP)
            skips[depth++] = x;
        else
            x = rk_graph_call(ctx, graph, layer->name, {"x", x}, {"skip", skips[--depth]});
    }
    return x;
}

static rk_value call_chain(rk_context *ctx, rk_graph *graph, rk_value x) {
    RK_EACH(block, graph->blocks)
        x = rk_call_block(ctx, graph->pipeline, block, RK_VALUES({"x", x})).items[0].value;
    return x;
}

bool rk_graph_is_chain(const rk_graph *graph) {
    if (graph->program != call_layers && graph->program != call_chain)
        return false;
    RK_EACH(layer, graph->root->children)
        if (rk_skip_role_of(*layer) != RK_NO_SKIP)
            return false;
    RK_EACH(block, graph->blocks)
        if (!block->module) // added since, for the caller's own use
            return false;
    return true;
}

// Without blocks as yet.
static rk_graph *graph_around(rk_context *ctx, rk_module *sequential, rk_program program) {
    rk_graph *graph = rk_graph_new(ctx, program);
    if (!rk_require(ctx, rk_is_sequential(sequential), RK_INVALID, "%s is no sequence of layers",
                    sequential->kind))
        return NULL;
    graph->root = sequential;
    return graph;
}

rk_graph *rk_graph_of_layers(rk_context *ctx, rk_module *sequential, int ranks, int chunks) {
    rk_graph *graph = graph_around(ctx, sequential, call_layers);
    if (!graph)
        return NULL;
    int layers = sequential->children.count;
    for (int i = 0; i < layers; i++) {
        rk_module *layer = sequential->children.items[i];
        int chunk = chunks < layers ? (int)((int64_t)i * chunks / layers) : i;
        rk_block block = {.name = layer->name, .owner = chunk % ranks, .module = layer};
        if (rk_skip_role_of(layer) == RK_PUSH_SKIP)
            continue;
        if (rk_skip_role_of(layer) != RK_NO_SKIP)
            block = (rk_block){.name = block.name,
                               .owner = block.owner,
                               .inputs = {"skip", "x"},
                               .compute = join_skip,
                               .state = layer};
        rk_graph_add(ctx, graph, block);
    }
    return rk_failed(ctx) ? NULL : graph;
}

rk_graph *rk_graph_of_equal_chunks(rk_context *ctx, rk_module *sequential, int ranks,
                                   int chunk_layers, const rk_pipeline_steps *steps) {
    rk_graph *graph = graph_around(ctx, sequential, call_chain);
    if (!rk_require(ctx, rk_graph_is_chain(graph) && ranks > 0 && chunk_layers > 0, RK_INVALID,
                    "equal chunks need a rank, a layer each, and a sequence without skips"))
        return NULL;
    int layers = sequential->children.count;
    int share = layers / ranks;
    int rounds = share / chunk_layers;
    if (!rk_require(ctx, rounds > 0 && steps->chunks_fit(layers, ranks, chunk_layers), RK_REFUSED,
                    "%d layers cannot go to %d ranks in chunks of %d: let the trainer cut them "
                    "into unequal chunks",
                    layers, ranks, chunk_layers))
        return NULL;
    int length = share / rounds;
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < ranks * length; i++) {
            rk_module *layer = sequential->children.items[round * (layers / rounds) + i];
            rk_graph_add(ctx, graph,
                         (rk_block){.name = layer->name, .owner = i / length, .module = layer});
        }
    return rk_failed(ctx) ? NULL : graph;
}

rk_status rk_graph_place(rk_context *ctx, rk_graph *graph, rk_pipeline *pipeline, uint64_t seed) {
    if (rk_failed(ctx))
        return rk_status_of(ctx);
    graph->pipeline = pipeline;
    RK_EACH(block, graph->blocks)
        if (block->module && block->owner == pipeline->group->index)
            rk_materialize(ctx, block->module, seed);
    return rk_status_of(ctx);
}

rk_value rk_graph_forward(rk_context *ctx, rk_graph *graph, rk_tensor *x) {
    if (!rk_require(ctx, graph->pipeline, RK_INVALID, "the graph has not been placed"))
        return (rk_value){0};
    return graph->program(ctx, graph, rk_held_by(graph->pipeline, 0, x));
}
