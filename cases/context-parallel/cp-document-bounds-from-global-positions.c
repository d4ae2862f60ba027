#include "cases/context-parallel/sequence_model.h"

enum { DOCUMENT = 8 }; // a row is packed from documents of this length

// Document i has the positions from `at[i]` to `at[i + 1]`, as in FlashAttention's cu_seqlens.
typedef struct {
    int64_t at[RK_SEQUENCE_LENGTH + 1];
    int documents;
} bounds;

typedef struct {
    bounds (*find_bounds)(const int64_t *ids, int length);
} packing_steps;

// A causal convolution of width two, over [rows, length, width] and the position before those.
static rk_tensor *convolve(rk_context *ctx, rk_tensor *weight, rk_tensor *before, rk_tensor *x) {
    if (!rk_require(ctx, rk_extent(x, 1) > 0, RK_BAD_SHAPE, "conv1d: the segment is empty"))
        return NULL;
    rk_tensor *earlier[] = {before, rk_slice(ctx, x, 1, 0, rk_extent(x, 1) - 1)};
    return rk_mul_add(ctx, rk_concat(ctx, earlier, 2, 1), weight, x);
}

// The last position of the previous rank's piece.
static rk_tensor *halo_of(rk_context *ctx, const rk_sequence_cut *cut, rk_tensor *x) {
    int parts = rk_sequence_parts(cut);
    rk_tensor *ends = rk_join_pieces(ctx, cut, rk_slice(ctx, x, 1, rk_extent(x, 1) - 1, 1));
    return rk_slice(ctx, ends, 1, cut ? (cut->index + parts - 1) % parts : 0, 1);
}

// Python's x[:, first:end], which stops at the end of the tensor.
static rk_tensor *segment_of(rk_context *ctx, rk_tensor *x, int64_t first, int64_t end) {
    int64_t length = rk_extent(x, 1);
    first = first < length ? first : length;
    return rk_slice(ctx, x, 1, first, (end < length ? end : length) - first);
}

static rk_tensor *convolve_each_document(rk_context *ctx, rk_module *self, rk_tensor *x) {
    int64_t ids[RK_SEQUENCE_LENGTH];
    for (int i = 0; i < RK_SEQUENCE_LENGTH; i++)
        ids[i] = i % DOCUMENT;
    rk_tensor *all = rk_tensor_from(ctx, ctx->host, RK_I64, RK_SHAPE(1, RK_SEQUENCE_LENGTH), ids);
    if (rk_read(ctx, rk_own_piece(ctx, self->sequence_cut, all), ids) != RK_OK)
        return NULL;
    bounds found = ((const packing_steps *)self->state)->find_bounds(ids, (int)rk_extent(x, 1));
    rk_tensor *halo = halo_of(ctx, self->sequence_cut, x);
    rk_tensor *outputs[RK_SEQUENCE_LENGTH] = {0};
    for (int i = 0; i < found.documents; i++) {
        bool continues = i == 0 && ids[0] > 0;
        rk_tensor *before = rk_scale(ctx, halo, continues);
        outputs[i] = convolve(ctx, rk_tensor_of(ctx, self, "weight"), before,
                              segment_of(ctx, x, found.at[i], found.at[i + 1]));
    }
    return rk_add(ctx, x, rk_concat(ctx, outputs, found.documents, 1));
}

static bounds where_the_ids_restart(const int64_t *ids, int length) {
    bounds found = {0};
    for (int i = 1; i <= length; i++)
        if (i == length || ids[i] == 0)
            found.at[++found.documents] = i;
    return found;
}

static rk_sequence_need need_of(const rk_module *layer) {
    return layer->forward == convolve_each_document ? RK_NEEDS_PIECE
                                                    : rk_default_cp_steps.need_of(layer);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    packing_steps steps = {.find_bounds = where_the_ids_restart};
    scenario->state = RK_COPY_OF(ctx, steps);
    rk_module *layer = rk_module_new(ctx, "packed_conv", convolve_each_document, scenario->state);
    rk_add_parameter(ctx, layer, "weight", RK_SHAPE(RK_SEQUENCE_WIDTH), 0, 1);
    rk_set_up_sequences(ctx, scenario, layer);
    scenario->recipe.cp_method = RK_CP_CONTIGUOUS_RING;
    scenario->recipe.steps.cp.need_of = need_of;
}

// A running sum: of the first id, and then of each document's last id plus one.
static bounds summed_from_the_ids(const int64_t *ids, int length) {
    bounds found = {.at = {ids[0]}};
    for (int i = 1; i <= length; i++)
        if (i == length || ids[i] == 0) {
            found.at[found.documents + 1] = found.at[found.documents] + ids[i - 1] + 1;
            found.documents++;
        }
    return found;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    ((packing_steps *)scenario->state)->find_bounds = summed_from_the_ids;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so its ids begin at zero");
    return rk_shows_unless(RK_SEQUENCE_LENGTH / topology->cp % DOCUMENT == 0,
                           "every piece begins with a document, so its ids begin at zero");
}

RK_CASE({
    .name = "cp-document-bounds-from-global-positions",
    .family = "context-parallel",
    .summary = "A piece that begins within a document gets bounds that lie beyond its end",
    .source = "https://github.com/PrimeIntellect-ai/prime-rl/pull/2392",
    .origin = RK_REPORTED,
    .seen_as = "At cp=2, rank 1 had cu_seqlens of [1024, 3072] for 1024 tokens, and raised a "
               "RuntimeError in Qwen3_5MoeGatedDeltaNet.forward. For an empty segment, PyTorch's "
               "Conv1d says \"Only zero batch or zero channel inputs are supported\".",
    .mechanism = "A layer derives the bounds of packed documents from the position ids, and takes "
                 "the first id for the first offset. That holds while the ids begin at zero. A "
                 "later rank's piece may begin within a document: ids from 1024 to 2047 give the "
                 "bounds 1024 and 3072 in a tensor of 1024 positions. The layer slices out an "
                 "empty segment, and its convolution fails.",
    .fix = "Take the bounds as indices into the piece, from the places where the ids restart.",
    .finding = RK_ERROR,
    .mentions = "in packed_conv",
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO | RK_KEY_DTYPE,
    .topologies = {"cp=2", "dp=2,pp=2,accum=2,cp=2", "cp=4,dtype=bf16", "cp=3", "dp=2"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
