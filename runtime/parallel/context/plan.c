// The sequences are cut from the model's input on, as far as the first layer that needs them whole.
#include "runtime/parallel/context/plan.h"

#include <stdlib.h>

#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/context/attention.h"

typedef struct {
    rk_sequence_cut cut; // what the module sees; first, so that its pointer leads here
    const rk_context_parallel *parallel;
    rk_module *module;
    rk_sequence_need need;
    bool is_within_skip; // whether a skip that was pushed before it is popped after it
    rk_forward forward;  // the module's own, if it gathers
} planned_layer;

struct rk_context_parallel {
    rk_sequence_cut cut; // the input's
    rk_cp_method method;
    rk_cp_steps steps;
    // Those of nested sequences too, in order and without the skips. Only the last may need its
    // input whole, and those that would follow it are left out.
    RK_ARRAY(planned_layer) layers;
    bool takes_tokens; // whether an input of two axes is a sequence, and not a row of features
    bool ends_whole;
};

// Planning

// False once it has met a layer that ends the cut.
static bool list_layers(rk_context *ctx, rk_context_parallel *parallel, rk_module *module,
                        int *open_skips) {
    if (rk_is_sequential(module)) {
        RK_EACH(child, module->children)
            if (!list_layers(ctx, parallel, *child, open_skips))
                return false;
        return true;
    }
    rk_skip_role role = rk_skip_role_of(module);
    if (role != RK_NO_SKIP) {
        *open_skips += role == RK_PUSH_SKIP ? 1 : -1;
        return role != RK_CONCAT_SKIP; // which joins on axis 1
    }
    planned_layer layer = {.parallel = parallel,
                           .module = module,
                           .need = parallel->steps.need_of(module),
                           .is_within_skip = *open_skips > 0};
    return RK_APPEND(ctx, &parallel->layers, layer) && layer.need != RK_NEEDS_WHOLE;
}

// Both ends of a skip must be cut alike, so the cut ends at the last layer that no skip passes by.
// If that is the first, there is nothing to gain.
static void end_outside_skips(rk_context_parallel *parallel) {
    int count = parallel->layers.count;
    while (count > 0 && parallel->layers.items[count - 1].is_within_skip)
        count--;
    parallel->layers.count = count > 1 ? count : 0;
    if (count > 1)
        parallel->layers.items[count - 1].need = RK_NEEDS_WHOLE;
}

static rk_tensor *attend(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *packed,
                         bool causal) {
    const rk_context_parallel *parallel = ((const planned_layer *)cut)->parallel;
    if (parallel->method == RK_CP_ALL_TO_ALL && rk_extent(packed, 2) % cut->parts == 0)
        return rk_all_to_all_attention(ctx, cut, &parallel->steps, packed, causal);
    return rk_ring_attention(ctx, cut, &parallel->steps, packed, causal);
}

static void set_cut(rk_context_parallel *parallel, int parts, bool zigzag) {
    parallel->cut.parts = parts;
    parallel->cut.index = parts > 1 ? parallel->cut.group->index : 0;
    parallel->cut.zigzag = zigzag;
    RK_EACH(layer, parallel->layers)
        layer->cut = layer->need == RK_NEEDS_PIECE ? parallel->cut : (rk_sequence_cut){.parts = 1};
}

static void release_plan(void *object) {
    free(((rk_context_parallel *)object)->layers.items);
}

rk_context_parallel *rk_context_parallel_new(rk_context *ctx, rk_module *model, rk_group *group,
                                             rk_cp_method method, const rk_cp_steps *steps) {
    rk_context_parallel *parallel = RK_NEW_OBJECT(ctx, rk_context_parallel, release_plan);
    if (!parallel)
        return NULL;
    *parallel = (rk_context_parallel){
        .cut = {.group = group, .attend = attend}, .method = method, .steps = *steps};
    parallel->ends_whole =
        model && group->size > 1 && !list_layers(ctx, parallel, model, &(int){0});
    if (parallel->ends_whole)
        end_outside_skips(parallel);
    parallel->takes_tokens =
        parallel->layers.count > 0 && rk_is_embedding(parallel->layers.items[0].module);
    RK_EACH(layer, parallel->layers) {
        layer->module->sequence_cut = &layer->cut;
        layer->module->communicates |=
            layer->need != RK_NEEDS_PIECE || rk_attention_heads(layer->module) > 0;
    }
    set_cut(parallel, 1, false);
    return parallel;
}

// Running

static rk_tensor *gathering_forward(rk_context *ctx, rk_module *self, rk_tensor *x) {
    const planned_layer *layer = (const planned_layer *)self->sequence_cut;
    const rk_sequence_cut *cut = &layer->parallel->cut;
    x = rk_join_pieces(ctx, cut, x);
    rk_tensor *y = x ? layer->forward(ctx, self, x) : NULL;
    return y && layer->need == RK_NEEDS_GATHERED ? rk_own_piece(ctx, cut, y) : y;
}

void rk_context_parallel_attach(rk_context_parallel *parallel) {
    RK_EACH(layer, parallel->layers)
        if (layer->need != RK_NEEDS_PIECE && layer->module->forward) {
            layer->forward = layer->module->forward;
            layer->module->forward = gathering_forward;
        }
}

static void leave_whole(void *object) {
    rk_context_parallel **parallel = object;
    if (*parallel)
        set_cut(*parallel, 1, false);
}

const rk_sequence_cut *rk_cut_sequences(rk_context *ctx, rk_context_parallel *parallel,
                                        rk_shape input) {
    int ranks = parallel->cut.group->size;
    int64_t length = input.axes >= (parallel->takes_tokens ? 2 : 3) ? input.extent[1] : 0;
    if (parallel->layers.count == 0 || length == 0 || length % ranks != 0)
        return NULL;
    rk_context_parallel **until_closed = RK_NEW_OBJECT(ctx, rk_context_parallel *, leave_whole);
    if (!until_closed)
        return NULL;
    *until_closed = parallel;
    set_cut(parallel, ranks, parallel->method == RK_CP_ZIGZAG_RING && length / ranks % 2 == 0);
    return &parallel->cut;
}

const rk_sequence_cut *rk_output_cut(const rk_context_parallel *parallel) {
    return parallel->cut.parts > 1 && !parallel->ends_whole ? &parallel->cut : NULL;
}

bool rk_gathers_pieces(const rk_context_parallel *parallel) {
    RK_EACH(layer, parallel->layers)
        if (layer->need != RK_NEEDS_PIECE)
            return parallel->cut.parts > 1;
    return false;
}
