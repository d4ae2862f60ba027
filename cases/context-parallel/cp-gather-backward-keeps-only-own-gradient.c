#include "cases/context-parallel/sequence_model.h"

// A sequence begins with the patches of its images, and text follows.
enum { IMAGES = 3, PATCHES = 4, TEXT = IMAGES * PATCHES };

typedef struct {
    rk_tensor *(*gather)(rk_context *ctx, rk_group *group, rk_tensor *embeddings);
} vision_steps;

static int64_t at_most(int64_t count, int64_t limit) {
    return count < limit ? count : limit;
}

// Each rank encodes its share of the images, padded to the largest share. One that has no image
// runs the encoder too, so that it takes part in the gather's backward.
static rk_tensor *encode_in_shares(rk_context *ctx, rk_module *self, rk_tensor *whole) {
    const rk_sequence_cut *cut = self->sequence_cut;
    int64_t room = (int64_t)(IMAGES + cut->parts - 1) / cut->parts * PATCHES;
    int64_t first = at_most(cut->index * room, TEXT);
    int64_t count = at_most(room, TEXT - first);
    rk_tensor *parts[] = {
        rk_call(ctx, rk_child(ctx, self, "encoder"), rk_slice(ctx, whole, 1, first, count)),
        rk_full(ctx, whole->device, whole->dtype,
                RK_SHAPE(rk_extent(whole, 0), room - count, RK_SEQUENCE_WIDTH), 0),
    };
    const vision_steps *steps = self->state;
    rk_tensor *own = rk_to(ctx, rk_concat(ctx, parts, 2, 1), ctx->device);
    rk_tensor *all = steps->gather(ctx, cut->group, own);
    return rk_to(ctx, rk_slice(ctx, all, 1, 0, TEXT), whole->device);
}

// Every rank merges the whole sequence, and keeps its piece of that.
static rk_tensor *merge_images_and_text(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *whole = rk_join_pieces(ctx, self->sequence_cut, x);
    if (!whole)
        return NULL;
    rk_tensor *images =
        rk_sequence_parts(self->sequence_cut) > 1
            ? encode_in_shares(ctx, self, whole)
            : rk_call(ctx, rk_child(ctx, self, "encoder"), rk_slice(ctx, whole, 1, 0, TEXT));
    rk_tensor *text = rk_slice(ctx, whole, 1, TEXT, RK_SEQUENCE_LENGTH - TEXT);
    return rk_own_piece(ctx, self->sequence_cut,
                        rk_concat(ctx, (rk_tensor *[]){images, text}, 2, 1));
}

static rk_sequence_need need_of(const rk_module *layer) {
    return layer->forward == merge_images_and_text ? RK_NEEDS_PIECE
                                                   : rk_default_cp_steps.need_of(layer);
}

static rk_tensor *sum_then_slice_in_backward(rk_context *ctx, rk_group *group,
                                             rk_tensor *embeddings) {
    return RK_PASS(ctx, group, embeddings, 1, RK_GATHER, RK_SUM_SCATTER);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    vision_steps steps = {.gather = sum_then_slice_in_backward};
    scenario->state = RK_COPY_OF(ctx, steps);
    rk_module *vision = rk_module_new(ctx, "vision", merge_images_and_text, scenario->state);
    rk_add_child(ctx, vision, "encoder", rk_sequence_linear(ctx));
    rk_set_up_sequences(ctx, scenario, vision);
    scenario->recipe.steps.cp.need_of = need_of;
}

static rk_tensor *only_slice_in_backward(rk_context *ctx, rk_group *group, rk_tensor *embeddings) {
    return RK_PASS(ctx, group, embeddings, 1, RK_GATHER, RK_SPLIT);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    ((vision_steps *)scenario->state)->gather = only_slice_in_backward;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so it encodes every image itself");
    return rk_shows_unless(topology->cp == IMAGES,
                           "three ranks have chunks of one image's length, so each uses just the "
                           "image that it has encoded");
}

RK_CASE({
    .name = "cp-gather-backward-keeps-only-own-gradient",
    .family = "context-parallel",
    .summary = "An image encoder gets no gradient for the embeddings that another rank has used",
    .source = "https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/4784",
    .origin = RK_REPORTED,
    .seen_as =
        "Qwen3-VL's vision encoder silently got only a part of its gradient under context "
        "parallelism with vision_dp_when_cp. Evaluation scores improved once that was fixed.",
    .mechanism = "The context-parallel ranks share out the images to encode and all-gather the "
                 "embeddings. Each then keeps its piece of the merged sequence. The gather's "
                 "backward just slices the rank's own embeddings out of its own gradient. So where "
                 "one rank has encoded a patch and another has used it, its gradient is thrown "
                 "away. The first loss is right, and so are the later layers' first gradients.",
    .fix = "Sum the gradient over the group before slicing it. A rank without an image must run "
           "that backward too.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .mentions = "encoder",
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"cp=2", "cp=4,zero=3", "dp=2,pp=2,accum=2,cp=2", "cp=3", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
