#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

static const rk_topology mixed[] = {
    {.dp = 3, .batch = 7},
    {.dev = 3, .accum = 2, .batch = 7},
    {.dp = 3, .accum = 3, .batch = 2},
    {.dp = 2, .dev = 2, .accum = 3, .batch = 11},
    {.pp = 3, .accum = 4, .schedule = RK_AFAB, .batch = 3},
    {.dp = 2, .pp = 2, .dev = 2, .accum = 3, .batch = 13},
    {.dp = 2, .pp = 3, .accum = 4, .schedule = RK_INTERLEAVED, .batch = 9},
    {.pp = 12, .accum = 2, .batch = 4}, // more ranks than layers
};

static void matches_on_mixed_topologies(rk_test_trial trial) {
    trial.steps = 3;
    for (int i = 0; i < RK_LENGTH(mixed); i++) {
        trial.topology = mixed[i];
        trial.seed = i;
        trial.topology.bn = 1;
        rk_test_matches(trial);
    }
}

static void dropout_and_frozen(rk_context *ctx, rk_recipe *recipe, const void *lasting) {
    recipe->model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 4, true), rk_dropout(ctx, 0.3),
                      rk_linear(ctx, 4, 4, true), rk_tanh_layer(ctx), rk_linear(ctx, 4, 4, true),
                      rk_dropout(ctx, 0.5), rk_linear(ctx, 4, 3, true));
    rk_freeze(ctx, rk_child(ctx, recipe->model, "0"));
    rk_freeze(ctx, rk_child(ctx, recipe->model, "4"));
    recipe->optimizer.weight_decay = 0.1;
    recipe->ddp.bucket_bytes = 32;
    recipe->lasting_copies = lasting && *(const bool *)lasting;
}

static void dropout_and_frozen_parameters_do_not_depend_on_the_topology(void **state) {
    (void)state;
    for (int lasting = 0; lasting < 2; lasting++)
        matches_on_mixed_topologies((rk_test_trial){
            .describe = dropout_and_frozen, .data = rk_test_square_rows, .user = &(bool){lasting}});
}

static void tied_and_clipped(rk_context *ctx, rk_recipe *recipe, const void *user) {
    (void)user;
    rk_module *embedding = rk_embedding(ctx, 5, 4);
    rk_module *head = rk_linear(ctx, 4, 5, false);
    rk_tie(ctx, rk_find_slot(head, "weight"), rk_find_slot(embedding, "weight"));
    recipe->model = RK_SEQUENTIAL(ctx, embedding, rk_axial_position(ctx, 2, 2, 4),
                                  rk_attention(ctx, 4, 2, true), rk_layernorm(ctx, 4, 1e-5), head);
    recipe->loss = RK_CROSS_ENTROPY;
    recipe->clip_norm = 0.1;
}

static void a_tied_weight_counts_once_in_the_clipped_norm(void **state) {
    (void)state;
    matches_on_mixed_topologies(
        (rk_test_trial){.describe = tied_and_clipped, .data = rk_test_masked_tokens});
}

// `synchronized` is NULL for local statistics.
static void skips_and_batchnorm(rk_context *ctx, rk_recipe *recipe, const void *synchronized) {
    rk_batchnorm_options norm = RK_BATCHNORM_OPTIONS(3, synchronized != NULL);
    norm.epsilon = 0.25; // a channel may have only three values, which may lie close together
    recipe->model = RK_SEQUENTIAL(
        ctx, rk_skip_layer(ctx, RK_PUSH_SKIP), rk_linear(ctx, 3, 3, true), rk_batchnorm(ctx, norm),
        rk_skip_layer(ctx, RK_PUSH_SKIP), rk_dropout(ctx, synchronized ? 0 : 0.2),
        rk_linear(ctx, 3, 3, true), rk_batchnorm(ctx, norm), rk_skip_layer(ctx, RK_ADD_SKIP),
        rk_tanh_layer(ctx), rk_skip_layer(ctx, RK_ADD_SKIP));
    recipe->ddp.bucket_bytes = 16;
}

static void skips_cross_stages_and_local_statistics_follow_the_pieces(void **state) {
    (void)state;
    matches_on_mixed_topologies(
        (rk_test_trial){.describe = skips_and_batchnorm, .data = rk_test_square_rows});
}

static void sync_batchnorm_shares_each_microbatch_under_a_pipeline(void **state) {
    (void)state;
    for (rk_schedule schedule = RK_1F1B; schedule <= RK_INTERLEAVED; schedule++) {
        rk_test_trial trial = {
            .topology = {.dp = 4, .pp = 2, .accum = 3, .schedule = schedule, .batch = 10},
            .steps = 2,
            .describe = skips_and_batchnorm,
            .data = rk_test_square_rows,
            .user = "synchronized",
        };
        rk_test_matches(trial);
        rk_set_bn_leader(&trial.topology, 1, 1);
        rk_set_bn_leader(&trial.topology, 3, 1);
        rk_test_matches(trial);
    }
}

static rk_tensor *on_rank_zero_only(rk_context *ctx, rk_module *self, rk_tensor *x) {
    return ctx->rank == 0 ? rk_call(ctx, rk_child(ctx, self, "layer"), x) : x;
}

// Rank 0 fills its first bucket before SyncBatchNorm's backward, and rank 1 never does.
RANK_TEST(unused_parameters_and_sync_batchnorm_keep_collectives_in_order, .world_size = 2) {
    rk_module *branch = rk_module_new(ctx, "branch", on_rank_zero_only, NULL);
    rk_module *layer = rk_add_child(ctx, branch, "layer", rk_linear(ctx, 3, 3, false));
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 3, true),
                                 rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(3, true)), branch);
    recipe.ddp = (rk_ddp_options){.find_unused = true};
    rk_topology topology = rk_test_topology((rk_topology){.dp = 2});
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &topology, 0);
    rk_rng rng = rk_rng_for(ctx->rank, "data");
    rk_trainer_step(ctx, trainer, rk_test_square_rows(ctx, 2, &rng));
    const rk_tensor *weight = rk_tensor_of(ctx, layer, "weight");
    expect_true(ctx, weight && weight->grad);
}

static rk_trainer *local_trainer(rk_context *ctx, const rk_topology *topology, bool lasting) {
    rk_recipe recipe = rk_default_recipe();
    skips_and_batchnorm(ctx, &recipe, NULL);
    recipe.lasting_copies = lasting;
    return rk_trainer_new(ctx, &recipe, topology, 1);
}

// Every rank gets all of the first replica's model: the stages add up what they hold.
static rk_module *whole_model(rk_context *ctx, const rk_trainer *trainer) {
    rk_recipe recipe = rk_default_recipe();
    skips_and_batchnorm(ctx, &recipe, NULL);
    rk_slot_list slots = rk_slots(ctx, rk_test_materialized(ctx, recipe.model));
    rk_slot_list trained = rk_slots(ctx, trainer->recipe.model);
    for (int i = 0; i < trained.count; i++) {
        rk_tensor *tensor = slots.items[i]->tensor;
        if (trained.items[i]->tensor && trainer->grid.dp->index == 0)
            rk_copy_into(ctx, tensor, trained.items[i]->tensor);
        else
            rk_fill(ctx, tensor, 0);
        rk_all_reduce(ctx, ctx->world, tensor, RK_SUM);
    }
    return recipe.model;
}

static void train_and_evaluate(rk_context *ctx, void *topology) {
    rk_rng rng = rk_rng_for(0, "data");
    rk_trainer *trainer = local_trainer(ctx, topology, true);
    for (int step = 0; trainer && step < 2; step++) {
        rk_batch shard = rk_trainer_shard(ctx, trainer, rk_test_square_rows(ctx, 9, &rng));
        rk_trainer_step(ctx, trainer, shard);
        rk_module *whole = whole_model(ctx, trainer);
        rk_set_training(whole, false);
        rk_tensor *y = rk_trainer_evaluate(ctx, trainer, shard.x);
        if (trainer->grid.pp->index < trainer->grid.pp->size - 1)
            expect_true(ctx, !y);
        else if (expect_close(ctx, y, rk_call(ctx, whole, rk_to(ctx, shard.x, ctx->device)),
                              ROUNDING))
            expect_true(ctx, !y->requires_grad && ctx->records_gradients);
    }
}

static void evaluation_is_the_first_replicas_model_without_dropout(void **state) {
    (void)state;
    for (int i = 0; i < RK_LENGTH(mixed) - 1; i++) {
        rk_topology topology = rk_test_topology(mixed[i]);
        rk_job job = rk_job_for(&topology);
        job.main = train_and_evaluate;
        job.user = &topology;
        rk_test_passes(job);
    }
}

RANK_TEST(evaluation_leaves_each_module_in_its_mode, .devices = 2) {
    rk_topology topology = rk_test_topology((rk_topology){.dev = 2});
    rk_trainer *trainer = local_trainer(ctx, &topology, true);
    if (!trainer)
        return;
    rk_module *const models[] = {trainer->recipe.model, trainer->replicas->copies[0]};
    for (int i = 0; i < RK_LENGTH(models); i++)
        rk_set_training(rk_child(ctx, models[i], "2"), false);
    rk_trainer_evaluate(ctx, trainer, rk_test_seeded_input(ctx, 0, RK_SHAPE(4, 3, 3)));
    for (int i = 0; i < RK_LENGTH(models); i++)
        expect_true(ctx, !rk_child(ctx, models[i], "2")->training &&
                             rk_child(ctx, models[i], "6")->training);
}

static void expect_refusal(rk_context *ctx, rk_recipe recipe, rk_topology topology,
                           const char *reason) {
    topology = rk_test_topology(topology);
    rk_trainer_new(ctx, &recipe, &topology, 0);
    expect_failure(ctx, RK_UNSUPPORTED, reason);
}

static rk_values pass_on(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    return RK_VALUES({block->outputs[0], rk_value_named(ctx, inputs, "x")});
}

RANK_TEST(every_rank_refuses_what_cannot_run_and_says_why, .world_size = 2, .devices = 2) {
    rk_test_tap *tap = rk_test_tap_rank(ctx);
    rk_recipe recipe = rk_default_recipe();
    skips_and_batchnorm(ctx, &recipe, "synchronized");
    expect_refusal(ctx, recipe, (rk_topology){.dp = 2, .dev = 2}, "use dp instead of dev");
    expect_refusal(ctx, recipe, (rk_topology){.dp = 2, .auto_accum = true},
                   "cannot retry SyncBatchNorm across ranks");
    expect_refusal(ctx, recipe, (rk_topology){.pp = 2, .auto_accum = true},
                   "cannot retry a pipeline");

    recipe.model = rk_linear(ctx, 3, 3, true);
    expect_refusal(ctx, recipe, (rk_topology){.pp = 2}, "only a sequence of layers");
    if (recipe.model)
        recipe.model->communicates = true;
    expect_refusal(ctx, recipe, (rk_topology){.dp = 2, .auto_accum = true},
                   "cannot retry a model that communicates");

    recipe.graph = rk_graph_new(ctx, NULL);
    rk_graph_add(ctx, recipe.graph, (rk_block){"own", .module = recipe.model, .compute = pass_on});
    expect_refusal(ctx, recipe, (rk_topology){.dp = 2, .dev = 2}, "calls its module itself");
    expect_true(ctx, tap->ledger.count == 0);
}

RANK_TEST(a_trainer_needs_a_model_and_the_topologys_ranks, .world_size = 2) {
    rk_recipe empty = rk_default_recipe();
    rk_trainer_new(ctx, &empty, &RK_ONE_RANK, 0);
    expect_failure(ctx, RK_INVALID, "the recipe has no model");

    rk_trainer *trainer = local_trainer(ctx, &RK_ONE_RANK, false);
    rk_trainer_step(ctx, trainer, rk_trainer_shard(ctx, trainer, (rk_batch){0}));
    rk_trainer_evaluate(ctx, trainer, NULL);
    expect_failure(ctx, RK_INVALID, "the topology has world=1 and dev=1, but the job has 2 and 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dropout_and_frozen_parameters_do_not_depend_on_the_topology),
        cmocka_unit_test(a_tied_weight_counts_once_in_the_clipped_norm),
        cmocka_unit_test(skips_cross_stages_and_local_statistics_follow_the_pieces),
        cmocka_unit_test(sync_batchnorm_shares_each_microbatch_under_a_pipeline),
        cmocka_unit_test(unused_parameters_and_sync_batchnorm_keep_collectives_in_order),
        cmocka_unit_test(evaluation_is_the_first_replicas_model_without_dropout),
        cmocka_unit_test(evaluation_leaves_each_module_in_its_mode),
        cmocka_unit_test(every_rank_refuses_what_cannot_run_and_says_why),
        cmocka_unit_test(a_trainer_needs_a_model_and_the_topologys_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
