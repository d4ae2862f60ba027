#include "harness/case/play_case.h"

#include "harness/case/autocast.h"
#include "harness/case/group_statistics.h"
#include "harness/case/random_data.h"
#include "runtime/nn/state.h"
#include "runtime/train/failures/keys.h"
#include "runtime/train/masters.h"

const char *rk_variant_name(rk_variant variant) {
    return variant == RK_FAULTY ? "faulty" : "fixed";
}

void rk_set_up_mlp(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.model =
        RK_SEQUENTIAL(ctx, rk_linear(ctx, 6, 8, true), rk_tanh_layer(ctx),
                      rk_linear(ctx, 8, 8, true), rk_tanh_layer(ctx), rk_linear(ctx, 8, 3, true));
    scenario->input = RK_SHAPE(6);
    scenario->target = RK_SHAPE(3);
}

static void evaluate(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer) {
    if (scenario->held_out > 0)
        rk_observe_score(ctx, rk_trainer_score(ctx, trainer, rk_held_out_set(ctx, scenario),
                                               scenario->topology->batch));
    if (!scenario->evaluates)
        return;
    int64_t first_row = 0;
    rk_batch shard = rk_rows_of_step(ctx, scenario, trainer->grid.dp, scenario->steps, &first_row);
    ctx->first_sample = shard.first_sample;
    rk_tensor *output = rk_trainer_evaluate(ctx, trainer, shard.x);
    if (output)
        rk_observe_rows(ctx, "output", output, first_row);
    if (scenario->conformance.observes_all_buffers)
        rk_observe_wholes(ctx, trainer, RK_BUFFER, true);
}

rk_scenario rk_set_up_scenario(rk_context *ctx, const rk_play *play) {
    rk_scenario scenario = {
        .topology = play->topology,
        .seed = play->seed,
        .recipe = rk_default_recipe(),
        .steps = 3,
        .make_batch = rk_random_batch,
        .run = rk_train_scenario,
        .reference = rk_train_plainly,
        .after_training = evaluate,
        .resume = {.load = rk_resume},
        .play = play,
        .saving = rk_saving_of(play->topology),
    };
    scenario.recipe.ddp.bucket_bytes = 128;
    play->subject->setup(ctx, &scenario);
    if (play->topology->fault != RK_NO_FAULT)
        scenario.fault = rk_fault_of(play->topology);
    return scenario;
}

// Otherwise the default loop neither saves nor votes on stopping.
static bool expects_failures(const rk_scenario *scenario) {
    return scenario->fault.kind != RK_NO_FAULT || scenario->saving.every > 0;
}

static void perform(rk_context *ctx, const rk_scenario *scenario,
                    rk_status (*part)(rk_context *, const rk_scenario *)) {
    if (!rk_require(ctx, part && scenario->make_batch, RK_INVALID,
                    "the scenario's run, reference and make_batch cannot be NULL") ||
        !rk_require(
            ctx, scenario->samples == 0 || scenario->make_batch == rk_random_batch, RK_INVALID,
            "the scenario has both samples and a make_batch, but a sampler draws its own batches"))
        return;
    rk_status status = part(ctx, scenario);
    if (status != RK_OK)
        rk_fail(ctx, status, "the case returned status %d without calling rk_fail", status);
}

static void set_up_variant(rk_context *ctx, const rk_play *play, rk_scenario *scenario) {
    *scenario = rk_set_up_scenario(ctx, play);
    if (play->variant == RK_FAULTY && !rk_failed(ctx))
        play->subject->mistake(ctx, scenario);
}

rk_module *rk_model_of(const rk_scenario *scenario) {
    return scenario->recipe.graph ? scenario->recipe.graph->root : scenario->recipe.model;
}

// The reference has one topology throughout, so nothing that it computes may depend on `dp`.
static void check_resizing(rk_context *ctx, const rk_scenario *scenario) {
    const rk_topology *topology = scenario->topology;
    if (!topology->restart || topology->restart == topology->dp ||
        scenario->play->subject->covers & RK_KEY_RESTART)
        return;
    const char *obstacle = NULL;
    if (scenario->run != rk_train_scenario || scenario->reference != rk_train_plainly ||
        scenario->make_batch != rk_random_batch || scenario->resume.topology)
        obstacle = "the case's own loop, batches or layout may";
    rk_module_list modules =
        obstacle ? (rk_module_list){0} : rk_modules(ctx, rk_model_of(scenario));
    RK_EACH(module, modules)
        if (rk_batchnorm_options_of(*module) || (*module)->generator)
            obstacle = "batch statistics, and generators of each rank's own,";
    if (obstacle)
        rk_fail(ctx, RK_UNSUPPORTED, "restart=%d cannot match the reference: %s depend on dp",
                topology->restart, obstacle);
}

static void prepare_for_failures(rk_context *ctx, rk_scenario *scenario) {
    const rk_play *play = scenario->play;
    rk_injection injection = {play->is_restart ? (rk_fault){0} : scenario->fault, play->seed,
                              scenario->steps, play->has_processes};
    scenario->injector = rk_injector_new(ctx, injection);
    scenario->storage = rk_storage_new(ctx, play->storage, scenario->injector);
}

void rk_play_variant(rk_context *ctx, void *play) {
    rk_scenario scenario;
    set_up_variant(ctx, play, &scenario);
    check_resizing(ctx, &scenario);
    prepare_for_failures(ctx, &scenario);
    perform(ctx, &scenario, scenario.run);
    rk_fault_point(ctx, scenario.injector, RK_AT_END);
}

void rk_play_reference(rk_context *ctx, void *play) {
    rk_scenario scenario = rk_set_up_scenario(ctx, play);
    if (expects_failures(&scenario))
        rk_note_unbroken_samples(ctx, &scenario);
    perform(ctx, &scenario, scenario.reference);
}

void rk_play_reference_in_dtype(rk_context *ctx, void *play) {
    rk_scenario scenario = rk_set_up_scenario(ctx, play);
    rk_module *model = rk_model_of(&scenario);
    if (model && rk_dtype_is_half(scenario.topology->dtype))
        rk_autocast(ctx, model, scenario.topology->dtype);
    perform(ctx, &scenario, scenario.reference);
}

static void observe_loss(rk_context *ctx, const rk_tensor *loss) {
    rk_observe(ctx, "loss", rk_expand(ctx, rk_copy_to(ctx, loss, ctx->host), RK_F32, RK_SCALAR));
}

static void observe_gradient(rk_context *ctx, const rk_slot *slot, const rk_tensor *gradient) {
    rk_observe(ctx, rk_label_of("%s.grad", rk_slot_path(slot).text).text, gradient);
}

rk_status rk_observe_step(rk_context *ctx, rk_module *model, const rk_tensor *loss,
                          bool with_buffers) {
    observe_loss(ctx, loss);
    rk_slot_list parameters = rk_held_slots(ctx, model, RK_PARAMETER);
    RK_EACH(slot, parameters)
        observe_gradient(ctx, *slot, (*slot)->tensor->grad);
    rk_observe_state(ctx, model, RK_PARAMETER);
    return with_buffers ? rk_observe_state(ctx, model, RK_BUFFER) : rk_status_of(ctx);
}

rk_status rk_observe_trainer(rk_context *ctx, const rk_trainer *trainer) {
    rk_scope scope = rk_scope_open(ctx);
    observe_loss(ctx, trainer->loss);
    rk_slot_list parameters = rk_held_slots(ctx, trainer->recipe.model, RK_PARAMETER);
    RK_EACH(slot, parameters)
        observe_gradient(
            ctx, *slot,
            rk_whole_of(ctx, trainer, *slot, rk_master_of(trainer, *slot)->tensor->grad));
    rk_observe_wholes(ctx, trainer, RK_PARAMETER, true);
    // Other replicas' buffers differ by right, and the next step overwrites them.
    rk_observe_wholes(ctx, trainer, RK_BUFFER, trainer->grid.dp->index == 0);
    rk_observe_first_group(ctx, trainer);
    return rk_scope_close(ctx, scope);
}

typedef struct {
    const rk_scenario *scenario;
    rk_trainer *trainer;
    rk_sampler *sampler; // NULL without `samples`
} training;

static training begin(rk_context *ctx, const rk_scenario *scenario, uint64_t seed) {
    training run = {scenario, rk_trainer_new(ctx, &scenario->recipe, scenario->topology, seed),
                    NULL};
    if (run.trainer && scenario->samples > 0)
        run.sampler = rk_sampler_new(ctx, rk_training_set(ctx, scenario), rk_sampling_of(scenario),
                                     run.trainer->grid.dp, &run.trainer->recipe.steps.sampler);
    return run;
}

// The run that follows the scenario's `resume`, set up anew and with nothing loaded.
static training begin_again(rk_context *ctx, const rk_scenario *before) {
    rk_play *play = RK_COPY_OF(ctx, *before->play);
    rk_scenario *scenario = RK_NEW(ctx, rk_scenario, 1);
    if (rk_failed(ctx))
        return (training){.scenario = before};
    if (before->resume.topology)
        play->topology = before->resume.topology;
    set_up_variant(ctx, play, scenario);
    scenario->fault = before->fault;
    scenario->injector = before->injector;
    scenario->storage = before->storage;
    return begin(ctx, scenario, scenario->seed + scenario->resume.weights_only);
}

// Only the checkpoint passes from one run to the other. So it moves to `kept`, which is older than
// the first run's scope, and that run gives all its device memory back.
static training resume(rk_context *ctx, training before, rk_scope first_run, rk_checkpoint *kept) {
    rk_checkpoint *saved = rk_save(ctx, before.trainer, before.sampler);
    rk_slot_list slots = rk_slots(ctx, rk_model_of(before.scenario));
    if (rk_failed(ctx) || !kept)
        return before;
    *kept = *saved;
    *saved = (rk_checkpoint){0};
    RK_EACH(slot, slots)
        rk_hold(&(*slot)->tensor, NULL);
    rk_scope_close(ctx, first_run);

    training after = begin_again(ctx, before.scenario);
    if (rk_failed(ctx))
        return after;
    if (after.scenario->resume.weights_only)
        rk_load_weights(ctx, after.trainer, kept);
    else
        after.scenario->resume.load(ctx, after.trainer, after.sampler, kept);
    return after;
}

static rk_batch draw_rows(rk_context *ctx, training run, int step) {
    const rk_grid *grid = &run.trainer->grid;
    if (!run.sampler)
        return rk_rows_of_step(ctx, run.scenario, grid->dp, step, NULL);
    rk_draw draw = rk_sampler_next(ctx, run.sampler);
    if (!rk_failed(ctx) && expects_failures(run.scenario) && grid->dp->members[0] == 0)
        rk_note_samples(ctx, draw.samples, rk_extent(draw.rows.x, 0));
    return draw.rows;
}

static void take_step(rk_context *ctx, training run, int step) {
    const rk_scenario *scenario = run.scenario;
    rk_scope scope = rk_scope_open(ctx);
    rk_fault_point(ctx, scenario->injector, RK_AT_STEP);
    int64_t drawn = run.sampler ? run.sampler->state.drawn : 0;
    rk_batch shard = draw_rows(ctx, run, step);
    int64_t rows = run.sampler ? run.sampler->state.drawn - drawn : scenario->topology->batch;
    rk_trainer_step_window(ctx, run.trainer, shard, rk_window_length(scenario->topology, rows));
    rk_observe_trainer(ctx, run.trainer);
    if (scenario->conformance.observes_all_buffers)
        rk_observe_other_groups(ctx, run.trainer);
    if (scenario->after_step && !rk_failed(ctx))
        scenario->after_step(ctx, scenario, run.trainer, shard);
    rk_scope_close(ctx, scope);
    rk_end_step(ctx);
}

// NULL if the job expects no failures.
static rk_recovery *recovery_of(rk_context *ctx, training run) {
    const rk_scenario *scenario = run.scenario;
    if (!expects_failures(scenario))
        return NULL;
    return rk_recovery_new(ctx, (rk_recovery){.trainer = run.trainer,
                                              .sampler = run.sampler,
                                              .storage = scenario->storage,
                                              .injector = scenario->injector,
                                              .saving = scenario->saving});
}

rk_status rk_train_scenario(rk_context *ctx, const rk_scenario *scenario) {
    bool is_past_resume = scenario->resume.after > 0 && scenario->storage &&
                          rk_latest_step(scenario->storage) >= scenario->resume.after;
    rk_checkpoint *checkpoint = scenario->resume.after > 0 ? rk_checkpoint_new(ctx) : NULL;
    rk_scope first_run = rk_scope_open(ctx);
    training run =
        is_past_resume ? begin_again(ctx, scenario) : begin(ctx, scenario, scenario->seed);
    rk_recovery *recovery = recovery_of(ctx, run);
    int step = recovery ? rk_restore(ctx, recovery) : 0;
    for (; step < scenario->steps && !rk_failed(ctx); step++) {
        take_step(ctx, run, step);
        if (step + 1 == scenario->resume.after) {
            rk_finish_save(ctx, recovery);
            run = resume(ctx, run, first_run, checkpoint);
            recovery = recovery_of(ctx, run);
        }
        if (recovery && !rk_between_steps(ctx, recovery))
            return rk_finish_save(ctx, recovery);
    }
    rk_finish_save(ctx, recovery);
    if (scenario->after_training && !rk_failed(ctx))
        run.scenario->after_training(ctx, run.scenario, run.trainer);
    return rk_status_of(ctx);
}
