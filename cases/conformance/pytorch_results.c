#include "cases/conformance/pytorch_results.h"

#include <stdlib.h>
#include <string.h>

#include "harness/workload/workload.h"

typedef struct {
    rk_embedded_workload files;
    rk_tensor *x, *y; // [steps, batch, ...]
} workload_state;

static rk_tensor *step_of(rk_context *ctx, rk_tensor *all, int step) {
    return all ? rk_reshape(ctx, rk_slice(ctx, all, 0, step, 1), rk_shape_of_row(all->shape))
               : NULL;
}

static rk_batch stored_batch(rk_context *ctx, const rk_scenario *scenario, int step) {
    const workload_state *state = scenario->state;
    return (rk_batch){.x = step_of(ctx, state->x, step), .y = step_of(ctx, state->y, step)};
}

static void observe_result(rk_context *ctx, const char *name, const rk_tensor *value) {
    rk_observe(ctx, rk_label_of("PyTorch's %s", name).text, value);
}

static void close_file(void *file) {
    rk_safetensors_close(file);
}

static void observe_pytorchs_results(rk_context *ctx, const rk_scenario *scenario,
                                     rk_trainer *trainer) {
    const workload_state *state = scenario->state;
    size_t size = state->files.expected_end - state->files.expected;
    rk_safetensors *file = RK_NEW_OBJECT(ctx, rk_safetensors, close_file);
    char *bytes = file ? rk_allocated(ctx, malloc(size)) : NULL;
    if (!bytes)
        return;
    rk_error error;
    if (rk_safetensors_parse(file, memcpy(bytes, state->files.expected, size), size, &error) !=
        RK_OK)
        rk_fail(ctx, error.status, "%s", error.message);
    RK_EACH(stored, file->tensors)
        if (strcmp(stored->name, "loss") != 0)
            observe_result(ctx, stored->name, rk_load_tensor(ctx, stored));
}

static rk_status train_plainly_and_observe(rk_context *ctx, const rk_scenario *scenario) {
    rk_train_plainly(ctx, scenario);
    rk_slot_list slots = rk_slots(ctx, scenario->recipe.model);
    RK_EACH(slot, slots)
        observe_result(ctx, rk_slot_path(*slot).text, (*slot)->tensor);
    return rk_status_of(ctx);
}

void rk_set_up_workload(rk_context *ctx, rk_scenario *scenario, rk_embedded_workload files) {
    rk_workload *workload = rk_workload_unpack(ctx, files.packed);
    if (!workload)
        return;
    workload_state state = {files, rk_load_tensor(ctx, workload->x),
                            rk_load_tensor(ctx, workload->y)};
    scenario->state = RK_COPY_OF(ctx, state);
    scenario->recipe = workload->recipe;
    scenario->recipe.model = rk_workload_model(ctx, &workload->yaml, workload->layers);
    scenario->steps = (int)workload->x->shape.extent[0];
    scenario->make_batch = stored_batch;
    scenario->after_training = observe_pytorchs_results;
    scenario->reference = train_plainly_and_observe;
}

rk_prediction rk_predict_workload(const rk_topology *topology, int batch) {
    bool splits_batch =
        topology->dp > 1 || topology->dev > 1 || topology->accum > 1 || topology->restart > 1;
    if (splits_batch || topology->batch != batch || topology->dtype != RK_F32)
        return rk_skip(
            "PyTorch's results are for the workload's own batches, whole and in full precision");
    return rk_shows_if(false);
}
