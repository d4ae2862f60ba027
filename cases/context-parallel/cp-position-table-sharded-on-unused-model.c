#include <math.h>

#include "cases/context-parallel/sequence_model.h"

enum { HALF = RK_SEQUENCE_WIDTH / 2 };

typedef struct {
    double angles[RK_SEQUENCE_LENGTH][HALF];
    bool is_sharded; // whether it has been handed to context parallelism, to be cut like the tokens
} rotary_table;

// A function of the angles in as many leading rows of the table as x has positions.
static rk_tensor *look_up(rk_context *ctx, const rk_module *self, const rk_tensor *x,
                          double (*function)(double)) {
    const rotary_table *table = self->state;
    double values[RK_SEQUENCE_LENGTH][HALF];
    for (int position = 0; position < RK_SEQUENCE_LENGTH; position++)
        for (int i = 0; i < HALF; i++)
            values[position][i] = function(table->angles[position][i]);
    rk_shape shape = RK_SHAPE(1, RK_SEQUENCE_LENGTH, HALF);
    rk_tensor *rows = rk_cast(ctx, rk_tensor_from(ctx, x->device, RK_F64, shape, values), x->dtype);
    if (table->is_sharded)
        rows = rk_own_piece(ctx, self->sequence_cut, rows);
    return rk_slice(ctx, rows, 1, 0, rk_extent(x, 1));
}

static rk_tensor *rotate(rk_context *ctx, rk_module *self, rk_tensor *x) {
    rk_tensor *cosines = look_up(ctx, self, x, cos);
    rk_tensor *sines = look_up(ctx, self, x, sin);
    rk_tensor *a = rk_slice(ctx, x, 2, 0, HALF);
    rk_tensor *b = rk_slice(ctx, x, 2, HALF, HALF);
    rk_tensor *first = rk_mul_add(ctx, a, cosines, rk_scale(ctx, rk_mul(ctx, b, sines), -1));
    rk_tensor *second = rk_mul_add(ctx, a, sines, rk_mul(ctx, b, cosines));
    return rk_concat(ctx, (rk_tensor *[]){first, second}, 2, 2);
}

static rk_module *rotary_layer(rk_context *ctx) {
    rotary_table table = {0};
    for (int position = 0; position < RK_SEQUENCE_LENGTH; position++)
        for (int i = 0; i < HALF; i++)
            table.angles[position][i] = position / pow(3, i);
    return rk_module_new(ctx, "rotary", rotate, RK_COPY_OF(ctx, table));
}

static rk_sequence_need need_of(const rk_module *layer) {
    return layer->forward == rotate ? RK_NEEDS_PIECE : rk_default_cp_steps.need_of(layer);
}

// A pipeline's stages are cut from a deep copy of the model, with a table of its own.
static rk_scenario with_model_parts(rk_context *ctx, const rk_scenario *scenario) {
    rk_scenario parts = *scenario;
    if (scenario->topology->pp > 1)
        parts.recipe.model = rk_sequence_model(ctx, rotary_layer(ctx));
    return parts;
}

static void shard_table_of(rk_context *ctx, const rk_module *model) {
    const rk_module *layer = rk_child(ctx, model, "0");
    if (layer)
        ((rotary_table *)layer->state)->is_sharded = true;
}

static rk_status shard_what_runs(rk_context *ctx, const rk_scenario *scenario) {
    rk_scenario parts = with_model_parts(ctx, scenario);
    shard_table_of(ctx, parts.recipe.model);
    return rk_train_scenario(ctx, &parts);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_sequences(ctx, scenario, rotary_layer(ctx));
    scenario->recipe.steps.cp.need_of = need_of;
    scenario->run = shard_what_runs;
}

static rk_status shard_the_original(rk_context *ctx, const rk_scenario *scenario) {
    rk_scenario parts = with_model_parts(ctx, scenario);
    shard_table_of(ctx, scenario->recipe.model);
    return rk_train_scenario(ctx, &parts);
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = shard_the_original;
}

static rk_prediction predict(const rk_topology *topology) {
    if (!rk_sequences_are_cut(topology))
        return RK_HIDES_ON_WHOLE_SEQUENCES(topology, "so no table needs cutting");
    return rk_shows_unless(topology->pp == 1,
                           "without a pipeline, the original model is the one that runs");
}

RK_CASE({
    .name = "cp-position-table-sharded-on-unused-model",
    .family = "context-parallel",
    .summary = "The rotary table is cut on the original model, and the pipeline runs copies of it",
    .source = "https://github.com/pytorch/torchtitan/pull/792",
    .origin = RK_REPORTED,
    .seen_as = "Its authors noticed it in the code, while they wrote a test of pipeline and "
               "context parallelism together. With the freqs_cis buffer left whole, a user would "
               "get a wrong loss and no error.",
    .mechanism =
        "Context parallelism must cut the table of rotary positions as it cuts the "
        "tokens. The loop hands it the original model's table, but pipeline stages are "
        "deep copies with tables of their own. Those stay whole, and a layer takes as many "
        "leading rows as it has tokens. So every rank numbers its piece from zero.",
    .fix = "Hand over the table of every model part that runs.",
    .finding = RK_REFERENCE_DIVERGENCE,
    .predict = predict,
    .covers = RK_KEY_CP | RK_KEY_TP | RK_KEY_ZERO,
    .topologies = {"pp=2,cp=2", "dp=2,pp=3,accum=2,cp=2,zero=1", "cp=2", "pp=2", "pp=2,cp=5"},
    .batch = 4,
    .setup = setup,
    .mistake = mistake,
});
