// A step's forward and backward passes: in turn, or under a pipeline engine.
#include "runtime/parallel/context/plan.h"
#include "runtime/parallel/pipeline/engine.h"
#include "runtime/train/trainer.h"

static rk_shape shape_of(const rk_tensor *x) {
    return x ? x->shape : RK_SCALAR;
}

// What goes straight to the loss may stay cut by classes. Context parallelism gathers whole pieces,
// so a model that needs that does without `sp`.
static void choose_layouts(const rk_trainer *trainer, rk_shape input, bool for_loss) {
    rk_choose_layouts(trainer->tensor_parallel,
                      rk_gathers_pieces(trainer->context_parallel) ? RK_SCALAR : input,
                      for_loss && trainer->recipe.loss == RK_CROSS_ENTROPY);
}

// The batch with this rank's piece of the inputs, which the model takes until the scope closes.
// The targets stay whole as far as the loss.
static rk_batch cut_inputs(rk_context *ctx, const rk_trainer *trainer, rk_batch batch) {
    const rk_sequence_cut *cut =
        rk_cut_sequences(ctx, trainer->context_parallel, shape_of(batch.x));
    batch.x = rk_own_piece(ctx, cut, batch.x);
    return batch;
}

static rk_value forward(rk_context *ctx, rk_trainer *trainer, rk_tensor *x, bool for_loss) {
    choose_layouts(trainer, shape_of(x), for_loss);
    if (trainer->recipe.graph)
        return rk_graph_forward(ctx, trainer->recipe.graph, x);
    return rk_tensor_value(rk_replicas_call(ctx, trainer->replicas, rk_to(ctx, x, ctx->device)));
}

rk_value rk_trainer_forward(rk_context *ctx, rk_trainer *trainer, rk_tensor *x) {
    return forward(ctx, trainer, x, false);
}

// Over the whole sequences, however the output is cut.
static rk_tensor *summed_loss(rk_context *ctx, const rk_trainer *trainer, rk_tensor *output,
                              rk_tensor *targets) {
    const rk_recipe *recipe = &trainer->recipe;
    const rk_sequence_cut *cut = rk_output_cut(trainer->context_parallel);
    targets = rk_to(ctx, recipe->steps.cp.cut_targets(ctx, cut, targets), ctx->device);
    rk_tensor *sum = rk_tensor_parallel_loss(ctx, trainer->tensor_parallel, recipe->loss,
                                             recipe->label_smoothing, output, targets);
    return cut ? recipe->steps.cp.join_loss(ctx, cut->group, sum) : sum;
}

static rk_tensor *weighted_loss(rk_context *ctx, const rk_passes *passes, rk_tensor *output,
                                rk_tensor *targets) {
    const rk_recipe *recipe = &passes->trainer->recipe;
    rk_tensor *sum = summed_loss(ctx, passes->trainer, output, targets);
    rk_tensor *loss = recipe->steps.weigh_loss(ctx, passes, sum, targets);
    rk_add_in_place(ctx, passes->trainer->loss, loss);
    return passes->trainer->scales_loss ? rk_scale(ctx, loss, passes->trainer->scaler.scale) : loss;
}

static void allow_reduction(void *user) {
    const rk_passes *passes = user;
    if (!passes->trainer->overlaps)
        return;
    rk_ddp_arm(passes->trainer->ddp);
    rk_zero_arm(passes->trainer->zero);
}

rk_status rk_reduce_now(rk_context *ctx, rk_passes *passes) {
    passes->no_sync = true;
    if (passes->trainer->zero)
        return rk_zero_finish(ctx, passes->trainer->zero);
    return passes->trainer->ddp ? rk_ddp_finish(ctx, passes->trainer->ddp) : rk_status_of(ctx);
}

rk_status rk_run_microbatch(rk_context *ctx, rk_passes *passes, int index, bool syncs) {
    rk_scope scope = rk_scope_open(ctx);
    rk_batch piece = rk_batch_piece(ctx, passes->shard, passes->microbatches, index);
    piece = cut_inputs(ctx, passes->trainer, piece);
    ctx->first_sample = piece.first_sample;
    rk_value output = forward(ctx, passes->trainer, piece.x, true);
    if (output.kind == RK_POINTER)
        return rk_scope_close(ctx, scope);
    rk_tensor *loss = weighted_loss(ctx, passes, output.tensor, piece.y);
    if (loss && syncs)
        allow_reduction(passes);
    rk_backward(ctx, loss);
    rk_scope_close(ctx, scope);
    return syncs && passes->trainer->overlaps ? rk_reduce_now(ctx, passes) : rk_status_of(ctx);
}

rk_status rk_run_in_turn(rk_context *ctx, rk_passes *passes) {
    const rk_accumulation_steps *steps = &passes->trainer->recipe.steps.accumulation;
    for (int i = 0; i < passes->microbatches && !rk_failed(ctx); i++)
        rk_run_microbatch(ctx, passes, i, steps->is_final(i, passes->microbatches));
    return rk_status_of(ctx);
}

static rk_values compute_loss(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    rk_tensor *loss = weighted_loss(ctx, block->state, rk_tensor_named(ctx, inputs, "output"),
                                    rk_tensor_named(ctx, inputs, "targets"));
    return RK_VALUES({"loss", rk_tensor_value(loss)});
}

// The loss is one more block, on the rank that holds the output.
static rk_value describe_microbatch(rk_context *ctx, rk_pipeline *pipeline, int microbatch,
                                    void *user) {
    rk_passes *passes = user;
    rk_batch piece = rk_batch_piece(ctx, passes->shard, passes->microbatches, microbatch);
    piece = cut_inputs(ctx, passes->trainer, piece); // for as long as the engine runs
    ctx->first_sample = piece.first_sample;
    rk_value output = forward(ctx, passes->trainer, piece.x, true);
    rk_block loss = {
        .name = "loss",
        .owner = rk_holder_of(pipeline, output),
        .inputs = {"output", "targets"},
        .outputs = {"loss"},
        .compute = compute_loss,
        .state = passes,
    };
    rk_values inputs =
        RK_VALUES({"output", output}, {"targets", rk_held_by(pipeline, loss.owner, piece.y)});
    return rk_call_block(ctx, pipeline, &loss, inputs).items[0].value;
}

static void allow_reduction_unless_no_sync(void *user) {
    rk_passes *passes = user;
    if (!passes->no_sync)
        allow_reduction(passes);
}

rk_status rk_run_pipelined(rk_context *ctx, rk_passes *passes) {
    const rk_graph *graph = passes->trainer->recipe.graph;
    if (!rk_require(ctx, graph, RK_INVALID,
                    "only a graph of blocks can run under a pipeline engine"))
        return rk_status_of(ctx);
    rk_engine engine = {
        .schedule = passes->trainer->topology->schedule,
        .microbatches = passes->microbatches,
        .describe = describe_microbatch,
        .before_last_backward = allow_reduction_unless_no_sync,
        .user = passes,
    };
    return rk_run_engine(ctx, graph->pipeline, &engine);
}

static rk_tensor *loss_on_ring(rk_context *ctx, rk_tensor *output, rk_tensor *targets, void *user) {
    return weighted_loss(ctx, user, output, targets);
}

static void end_no_sync(void *user) {
    rk_passes *passes = user;
    passes->no_sync = false;
    allow_reduction(passes);
}

rk_status rk_run_on_ring(rk_context *ctx, rk_passes *passes) {
    const rk_recipe *recipe = &passes->trainer->recipe;
    if (!recipe->graph)
        return rk_run_in_turn(ctx, passes);
    rk_ring ring = {
        .schedule = passes->trainer->topology->schedule,
        .batch = passes->shard,
        .microbatches = passes->microbatches,
        .steps = recipe->steps.ring,
        .loss = loss_on_ring,
        .before_final_backward = end_no_sync,
        .user = passes,
    };
    rk_scope scope = rk_scope_open(ctx);
    bool has_one_shape = !ring.steps.collate;
    if (has_one_shape)
        ring.batch = cut_inputs(ctx, passes->trainer, ring.batch);
    choose_layouts(passes->trainer, has_one_shape ? shape_of(ring.batch.x) : RK_SCALAR, true);
    passes->no_sync = true;
    rk_run_ring(ctx, recipe->graph, &ring);
    return rk_scope_close(ctx, scope);
}
