// Graphs of blocks on any placement, under sends that wait for their receivers: each must finish,
// with the result of one rank. RANKLE_GRAPH_SEEDS=N tries N random ones.
#include <stdlib.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

enum { MOST_BLOCKS = 8, MOST_INPUTS = 3, DEFAULT_SEEDS = 200 };

// A block's outputs: its result, a second differentiable one, and a mask that has no gradient.
typedef enum { RESULT, EXTRA, MASK, OUTPUTS } port;

typedef struct {
    int block; // counted from 1; 0 is the model's input
    port output;
} source;

typedef struct {
    int owner;
    int input_count;
    source inputs[MOST_INPUTS]; // named "a", "b" and "c"
    bool normalizes, frozen;
    int tied_to; // a block whose weight it shares, or 0
} block_plan;

typedef struct {
    block_plan blocks[MOST_BLOCKS]; // up to the first without inputs
    int result;                     // the block that gives the model's output; 0 for the last
    int64_t bucket_bytes;
    bool always_find_unused;
    double clip_norm;
    void (*order_inputs)(const rk_pipeline *pipeline, rk_values *inputs); // optional
} graph_plan;

static const char *const block_names[] = {"1", "2", "3", "4", "5", "6", "7", "8"};
static const char *const input_names[] = {"a", "b", "c"};
static const char *const output_names[] = {"result", "extra", "mask"};

static int block_count(const graph_plan *plan) {
    int count = 0;
    while (count < MOST_BLOCKS && plan->blocks[count].input_count > 0)
        count++;
    return count;
}

static int result_block(const graph_plan *plan) {
    return plan->result ? plan->result : block_count(plan);
}

// Each input has a weight of its own, so that a swap shows. The mask is a smooth function, so that
// rounding cannot flip it, and `extra` leads through the module too.
static void evaluate(rk_context *ctx, rk_module *module, rk_tensor *const *inputs, int count,
                     rk_tensor **outputs) {
    rk_tensor *x = inputs[0];
    for (int i = 1; i < count; i++)
        x = rk_add(ctx, x, rk_scale(ctx, inputs[i], i == 1 ? -0.7 : 0.4));
    outputs[RESULT] = rk_call(ctx, module, x);
    outputs[EXTRA] = rk_tanh(ctx, outputs[RESULT]);
    outputs[MASK] = rk_detach(ctx, rk_scale(ctx, x, 0.5));
}

static rk_tensor *plain_forward(rk_context *ctx, rk_module *root, rk_tensor *x, const void *user) {
    const graph_plan *plan = user;
    rk_tensor *values[MOST_BLOCKS + 1][OUTPUTS] = {{x, x, x}};
    for (int i = 0; i < block_count(plan); i++) {
        const block_plan *block = &plan->blocks[i];
        rk_tensor *inputs[MOST_INPUTS] = {0};
        for (int j = 0; j < block->input_count; j++)
            inputs[j] = values[block->inputs[j].block][block->inputs[j].output];
        evaluate(ctx, rk_child(ctx, root, block_names[i]), inputs, block->input_count,
                 values[i + 1]);
    }
    return values[result_block(plan)][RESULT];
}

static rk_values compute(rk_context *ctx, const rk_block *block, const rk_values *named) {
    rk_tensor *inputs[MOST_INPUTS] = {0};
    rk_tensor *outputs[OUTPUTS];
    int count = 0;
    for (; count < MOST_INPUTS && block->inputs[count]; count++)
        inputs[count] = rk_tensor_named(ctx, named, input_names[count]);
    evaluate(ctx, block->module, inputs, count, outputs);
    rk_values results = {0};
    for (int i = 0; i < OUTPUTS; i++)
        results.items[i] = (rk_named_value){output_names[i], rk_tensor_value(outputs[i])};
    return results;
}

// Each rank lists the inputs in an order of its own.
static rk_value program(rk_context *ctx, rk_graph *graph, rk_value x) {
    const graph_plan *plan = graph->blocks.items[0].state;
    rk_value values[MOST_BLOCKS + 1][OUTPUTS] = {{x, x, x}};
    for (int i = 0; i < block_count(plan); i++) {
        const block_plan *block = &plan->blocks[i];
        rk_values inputs = {0};
        for (int j = 0; j < block->input_count; j++)
            inputs.items[(j + graph->pipeline->group->index) % block->input_count] =
                (rk_named_value){input_names[j],
                                 values[block->inputs[j].block][block->inputs[j].output]};
        rk_values outputs = rk_call_block(ctx, graph->pipeline, &graph->blocks.items[i], inputs);
        for (int j = 0; j < OUTPUTS; j++)
            values[i + 1][j] = outputs.items[j].value;
    }
    return values[result_block(plan)][RESULT];
}

static bool every_block_reaches_the_loss(const graph_plan *plan) {
    bool reaches[MOST_BLOCKS + 1] = {false};
    reaches[result_block(plan)] = true;
    for (int i = block_count(plan); i > 0; i--) {
        if (!reaches[i])
            return false;
        const block_plan *block = &plan->blocks[i - 1];
        for (int j = 0; j < block->input_count; j++)
            reaches[block->inputs[j].block] |= block->inputs[j].output != MASK;
    }
    return true;
}

static void describe(rk_context *ctx, rk_recipe *recipe, const void *user) {
    const graph_plan *plan = user;
    rk_batchnorm_options norm = RK_BATCHNORM_OPTIONS(3, true);
    norm.epsilon = 0.25; // a channel may have only three values, which may lie close together
    rk_slot *weights[MOST_BLOCKS + 1] = {0};
    recipe->graph = rk_graph_new(ctx, program);
    for (int i = 0; i < block_count(plan); i++) {
        const block_plan *planned = &plan->blocks[i];
        rk_module *linear = rk_linear(ctx, 3, 3, true);
        weights[i + 1] = rk_find_slot(linear, "weight");
        if (planned->frozen)
            rk_freeze(ctx, linear);
        if (planned->tied_to)
            rk_tie(ctx, weights[i + 1], weights[planned->tied_to]);
        rk_block block = {
            .name = block_names[i],
            .owner = planned->owner,
            .outputs = {output_names[RESULT], output_names[EXTRA], output_names[MASK]},
            .module =
                planned->normalizes ? RK_SEQUENTIAL(ctx, linear, rk_batchnorm(ctx, norm)) : linear,
            .compute = compute,
            .state = (void *)plan,
        };
        for (int j = 0; j < MOST_INPUTS; j++)
            block.inputs[j] = j < planned->input_count ? input_names[j] : NULL;
        rk_graph_add(ctx, recipe->graph, block);
    }
    recipe->clip_norm = plan->clip_norm;
    recipe->ddp = (rk_ddp_options){plan->bucket_bytes,
                                   plan->always_find_unused || !every_block_reaches_the_loss(plan)};
    if (plan->order_inputs)
        recipe->steps.pipeline.order_inputs = plan->order_inputs;
}

static rk_test_trial trial_of(const graph_plan *plan) {
    return (rk_test_trial){.describe = describe,
                           .data = rk_test_square_rows,
                           .plain_forward = plain_forward,
                           .user = plan};
}

// ON(2, OF(1), MASK_OF(3)): a block on rank 2 that takes block 1's result and block 3's mask.
// clang-format off
#define ON(rank, ...)                                                                              \
    {.owner = (rank),                                                                              \
     .input_count = sizeof((source[]){__VA_ARGS__}) / sizeof(source),                              \
     .inputs = {__VA_ARGS__}}
#define OF(block) {block, RESULT}
#define EXTRA_OF(block) {block, EXTRA}
#define MASK_OF(block) {block, MASK}
// clang-format on
#define GRAPH(...) ((graph_plan){.blocks = {__VA_ARGS__}})

static void always_completes(graph_plan plan) {
    rk_test_trial trial = trial_of(&plan);
    for (int i = 0; i < block_count(&plan); i++)
        if (plan.blocks[i].owner >= trial.topology.pp)
            trial.topology.pp = plan.blocks[i].owner + 1;
    trial.topology.batch = 5;
    for (rk_schedule schedule = RK_1F1B; schedule <= RK_INTERLEAVED; schedule++)
        for (int microbatches = 1; microbatches <= 3; microbatches++) {
            trial.topology.schedule = schedule;
            trial.topology.accum = microbatches;
            trial.seed++;
            rk_test_matches(trial);
        }
}

static void contiguous_placements_take_any_number_of_microbatches(void **state) {
    (void)state;
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1))));
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(2, OF(2))));
}

static void placements_may_turn_back(void **state) {
    (void)state;
    always_completes(GRAPH(ON(1, OF(0)), ON(0, OF(1))));
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(0, OF(2))));
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1), EXTRA_OF(1)), ON(0, OF(2))));
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(0, OF(2)), ON(1, OF(3))));
}

static void inputs_of_one_shape_are_not_swapped(void **state) {
    (void)state;
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1), EXTRA_OF(1))));
}

static void a_mask_may_sort_first_or_last(void **state) {
    (void)state;
    always_completes(GRAPH(ON(0, OF(0)), ON(1, MASK_OF(1), OF(1))));
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1), MASK_OF(1))));
}

static void an_edge_may_skip_a_rank(void **state) {
    (void)state;
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(2, OF(2), OF(1))));
}

static void branches_may_part_and_meet(void **state) {
    (void)state;
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(2, OF(1)), ON(3, OF(2), OF(3))));
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(2, OF(1)), ON(0, OF(3), OF(2))));
}

static int by_name(const void *a, const void *b) {
    return ((const rk_named_value *)a)->name[0] - ((const rk_named_value *)b)->name[0];
}

static void sort_by_name_alone(const rk_pipeline *pipeline, rk_values *inputs) {
    (void)pipeline;
    qsort(inputs->items, rk_values_count(inputs), sizeof *inputs->items, by_name);
}

// A call's transfers are posted as one batch, so the order of its peers cannot matter.
static void the_holder_is_not_needed_in_the_sort_key(void **state) {
    (void)state;
    graph_plan plan = GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(2, OF(1)), ON(0, OF(3), OF(2)));
    plan.order_inputs = sort_by_name_alone;
    always_completes(plan);
}

static void a_received_tensor_need_not_reach_the_loss(void **state) {
    (void)state;
    always_completes(GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(1, OF(0))));
    graph_plan dead_end = GRAPH(ON(0, OF(0)), ON(1, OF(1)), ON(2, OF(2)));
    dead_end.result = 2;
    always_completes(dead_end);
}

static bool one_in(rk_rng *rng, int chances) {
    return rk_rng_below(rng, chances) == 0;
}

// A chain has every block reach the loss, which lets DDP reduce during backward.
static graph_plan random_graph(rk_rng *rng, int ranks) {
    graph_plan plan = {0};
    int count = 1 + rk_rng_below(rng, MOST_BLOCKS);
    bool chained = one_in(rng, 2);
    plan.result = chained || one_in(rng, 2) ? count : 1 + rk_rng_below(rng, count);
    plan.bucket_bytes = rk_rng_below(rng, 80);
    plan.always_find_unused = one_in(rng, 6);
    plan.clip_norm = one_in(rng, 3) ? 0.2 : 0;
    for (int i = 0; i < count; i++) {
        block_plan *block = &plan.blocks[i];
        block->owner = rk_rng_below(rng, ranks);
        block->normalizes = one_in(rng, 3);
        block->frozen = i + 1 != plan.result && one_in(rng, 6);
        block->tied_to = one_in(rng, 4) ? rk_rng_below(rng, i + 1) : 0;
        block->input_count = 1 + rk_rng_below(rng, MOST_INPUTS);
        for (int j = 0; j < block->input_count; j++) {
            block->inputs[j].block = rk_rng_below(rng, i + 1);
            block->inputs[j].output = rk_rng_below(rng, OUTPUTS);
        }
        if (chained)
            block->inputs[rk_rng_below(rng, block->input_count)] = (source){i, RESULT};
    }
    return plan;
}

static rk_topology random_topology(rk_rng *rng) {
    rk_topology topology = RK_ONE_RANK;
    topology.dp = 1 + rk_rng_below(rng, 3);
    topology.pp = 1 + rk_rng_below(rng, 4);
    topology.accum = 1 + rk_rng_below(rng, 5);
    topology.schedule = rk_rng_below(rng, 3);
    topology.batch = 1 + rk_rng_below(rng, 2 * topology.dp * topology.accum);
    topology.eager = one_in(rng, 8) ? 100 : 0;
    for (int index = 1; index < topology.dp; index++)
        rk_set_bn_leader(&topology, index,
                         one_in(rng, 4) ? index
                                        : rk_bn_leader(&topology, rk_rng_below(rng, index)));
    return topology;
}

static void random_graphs_never_deadlock_and_match_one_rank(void **state) {
    (void)state;
    const char *setting = getenv("RANKLE_GRAPH_SEEDS");
    uint64_t seeds = setting ? strtoull(setting, NULL, 10) : DEFAULT_SEEDS;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        rk_rng rng = rk_rng_for(seed, "graph");
        rk_topology topology = random_topology(&rng);
        graph_plan plan = random_graph(&rng, topology.pp);
        rk_test_trial trial = trial_of(&plan);
        trial.topology = topology;
        trial.steps = one_in(&rng, 4) ? 2 : 1;
        trial.seed = seed;
        rk_test_matches(trial);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contiguous_placements_take_any_number_of_microbatches),
        cmocka_unit_test(placements_may_turn_back),
        cmocka_unit_test(inputs_of_one_shape_are_not_swapped),
        cmocka_unit_test(a_mask_may_sort_first_or_last),
        cmocka_unit_test(an_edge_may_skip_a_rank),
        cmocka_unit_test(branches_may_part_and_meet),
        cmocka_unit_test(the_holder_is_not_needed_in_the_sort_key),
        cmocka_unit_test(a_received_tensor_need_not_reach_the_loss),
        cmocka_unit_test(random_graphs_never_deadlock_and_match_one_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
