#include "harness/workload/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/comm/sim/sim.h"
#include "runtime/device/cpu/cpu.h"
#include "runtime/nn/state.h"

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void read_amount(rk_yaml *yaml, const yaml_node_t *mapping, const char *key, double *value) {
    *value = rk_yaml_real(yaml, rk_yaml_optional(yaml, mapping, key), 0, INFINITY, *value);
}

static void read_betas(rk_yaml *yaml, rk_yaml_field betas, double values[2]) {
    if (betas.node && rk_yaml_length(yaml, betas) != 2)
        rk_yaml_fail(yaml, betas.node, "'betas' must be two numbers, as in [0.9, 0.999]");
    for (int i = 0; i < 2; i++) {
        values[i] = rk_yaml_real(yaml, rk_yaml_item(yaml, betas, i), 0, 1, values[i]);
        if (values[i] == 1)
            rk_yaml_fail(yaml, betas.node, "'betas' must be below 1");
    }
}

static rk_optimizer_options read_optimizer(rk_yaml *yaml, const yaml_node_t *node) {
    const double usual_rate = 1e-3;
    rk_yaml_is_mapping(yaml, node, "the optimizer", NULL);
    bool is_sgd =
        rk_yaml_choice(yaml, rk_yaml_required(yaml, node, "type"), KEYS("sgd", "adamw")) == 0;
    rk_optimizer_options options = is_sgd ? rk_sgd(usual_rate, 0) : rk_adamw(usual_rate);
    rk_yaml_is_mapping(yaml, node, is_sgd ? "sgd" : "adamw",
                       is_sgd ? KEYS("type", "lr", "momentum", "weight_decay")
                              : KEYS("type", "lr", "betas", "eps", "weight_decay"));
    read_amount(yaml, node, "lr", &options.learning_rate);
    read_amount(yaml, node, "weight_decay", &options.weight_decay);
    read_amount(yaml, node, "momentum", &options.momentum);
    read_amount(yaml, node, "eps", &options.epsilon);
    read_betas(yaml, rk_yaml_optional(yaml, node, "betas"), options.betas);
    return options;
}

// Relative to the workload's own folder.
static void read_tensors_path(rk_workload *workload, rk_yaml_field field) {
    const char *name = rk_yaml_text(&workload->yaml, field);
    const char *slash = strrchr(workload->yaml.path, '/');
    int folder_length = slash && name[0] != '/' ? (int)(slash + 1 - workload->yaml.path) : 0;
    if (snprintf(workload->tensors_path, PATH_MAX, "%.*s%s", folder_length, workload->yaml.path,
                 name) >= PATH_MAX)
        rk_yaml_fail(&workload->yaml, field.node, "the path of 'tensors' is too long");
}

static void read_settings(rk_workload *workload, const yaml_node_t *root) {
    rk_yaml *yaml = &workload->yaml;
    rk_recipe *recipe = &workload->recipe;
    *recipe = rk_default_recipe();
    recipe->initial_state = &workload->tensors;
    rk_yaml_is_mapping(
        yaml, root, "a workload",
        KEYS("model", "loss", "label_smoothing", "optimizer", "clip_norm", "tensors"));
    workload->layers = rk_yaml_required(yaml, root, "model");
    recipe->loss = rk_yaml_choice(yaml, rk_yaml_required(yaml, root, "loss"),
                                  KEYS("mse", "cross_entropy")) == 0
                       ? RK_MSE
                       : RK_CROSS_ENTROPY;
    rk_yaml_field smoothing = rk_yaml_optional(yaml, root, "label_smoothing");
    recipe->label_smoothing = rk_yaml_real(yaml, smoothing, 0, 1, 0);
    if (smoothing.node && recipe->loss != RK_CROSS_ENTROPY)
        rk_yaml_fail(yaml, smoothing.node, "'label_smoothing' needs the loss cross_entropy");
    recipe->optimizer = read_optimizer(yaml, rk_yaml_required(yaml, root, "optimizer").node);
    rk_yaml_field clip = rk_yaml_optional(yaml, root, "clip_norm");
    recipe->clip_norm = rk_yaml_real(yaml, clip, 0, INFINITY, 0);
    if (clip.node && recipe->clip_norm == 0)
        rk_yaml_fail(yaml, clip.node, "'clip_norm' must be above 0; leave it out for no clipping");
    read_tensors_path(workload, rk_yaml_required(yaml, root, "tensors"));
}

static void check_data(rk_context *ctx, rk_workload *workload) {
    const rk_stored_tensor *x = workload->x = rk_safetensors_find(&workload->tensors, "x");
    const rk_stored_tensor *y = workload->y = rk_safetensors_find(&workload->tensors, "y");
    if (!rk_require(ctx, x && y, RK_INVALID, "there is no tensor '%s'; the data is 'x' and 'y'",
                    x ? "y" : "x"))
        return;
    bool aligned = x->shape.axes >= 2 && y->shape.axes >= 2 &&
                   x->shape.extent[0] == y->shape.extent[0] &&
                   x->shape.extent[1] == y->shape.extent[1];
    if (!aligned || rk_shape_count(x->shape) == 0)
        rk_fail(ctx, RK_INVALID,
                "'x' is %s and 'y' is %s, but both must be [steps, batch, ...], alike in those two "
                "and not empty",
                rk_shape_label(x->shape).text, rk_shape_label(y->shape).text);
}

static void check_for_strays(rk_context *ctx, const rk_workload *workload, rk_module *model) {
    const rk_safetensors *file = &workload->tensors;
    bool *wanted = RK_NEW(ctx, bool, file->tensors.count);
    rk_slot_list slots = rk_slots(ctx, model);
    if (rk_failed(ctx))
        return;
    RK_EACH(slot, slots) {
        const rk_stored_tensor *stored = rk_safetensors_find(file, rk_slot_path(*slot).text);
        if (stored)
            wanted[stored - file->tensors.items] = true;
    }
    RK_EACH(stored, file->tensors)
        if (!wanted[stored - file->tensors.items] && stored != workload->x && stored != workload->y)
            rk_fail(ctx, RK_INVALID, "the stored tensor '%s' belongs to no layer of the model",
                    stored->name);
}

typedef struct {
    rk_workload *workload;
    rk_error *error;
} inspection;

// Describing a model takes a rank, but none of the model's memory.
static void inspect(rk_context *ctx, void *user) {
    rk_workload *workload = ((inspection *)user)->workload;
    rk_error *error = ((inspection *)user)->error;
    rk_module *model = rk_workload_model(ctx, &workload->yaml, workload->layers);
    if (model && rk_slots(ctx, model).count == 0)
        rk_yaml_fail(&workload->yaml, workload->layers.node,
                     "the model has no parameters to train");
    *error = workload->yaml.error;
    if (error->status != RK_OK ||
        rk_safetensors_read(&workload->tensors, workload->tensors_path, error) != RK_OK)
        return;
    check_data(ctx, workload);
    rk_load_state(ctx, model, &workload->tensors);
    check_for_strays(ctx, workload, model);
    *error = ctx->error;
    if (rk_failed(ctx))
        rk_error_prefix(error, "%s", workload->tensors_path);
}

rk_status rk_workload_open(rk_workload *workload, const char *path, rk_error *error) {
    *workload = (rk_workload){0};
    read_settings(workload, rk_yaml_open(&workload->yaml, path));
    *error = workload->yaml.error;
    if (error->status != RK_OK)
        return error->status;

    rk_job job = {.main = inspect,
                  .user = &(inspection){workload, error},
                  .world_size = 1,
                  .driver = rk_cpu_driver()};
    rk_error job_error;
    if (rk_sim_run(&job, &job_error) != RK_OK && error->status == RK_OK)
        *error = job_error;
    return error->status;
}

void rk_workload_close(rk_workload *workload) {
    rk_yaml_close(&workload->yaml);
    rk_safetensors_close(&workload->tensors);
}

void *rk_workload_pack(const rk_workload *workload, size_t room, size_t *size) {
    const size_t sizes[] = {workload->yaml.size, workload->tensors.size};
    *size = room + sizeof sizes + sizes[0] + sizes[1];
    char *packed = malloc(*size);
    if (packed) {
        char *next = mempcpy(packed + room, sizes, sizeof sizes);
        next = mempcpy(next, workload->yaml.text, sizes[0]);
        memcpy(next, workload->tensors.bytes, sizes[1]);
    }
    return packed;
}

static void release_workload(void *workload) {
    rk_workload_close(workload);
}

static char *copy_of(rk_context *ctx, const char *bytes, size_t size) {
    char *copy = rk_allocated(ctx, malloc(size));
    return copy ? memcpy(copy, bytes, size) : NULL;
}

rk_workload *rk_workload_unpack(rk_context *ctx, const void *packed) {
    size_t sizes[2];
    memcpy(sizes, packed, sizeof sizes);
    const char *files = (const char *)packed + sizeof sizes;
    rk_workload *workload = RK_NEW_OBJECT(ctx, rk_workload, release_workload);
    char *text = workload ? copy_of(ctx, files, sizes[0]) : NULL;
    if (!text)
        return NULL;
    read_settings(workload, rk_yaml_parse(&workload->yaml, "the workload", text, sizes[0]));
    char *tensors = copy_of(ctx, files + sizes[0], sizes[1]);
    rk_error error = workload->yaml.error;
    if (tensors)
        rk_safetensors_parse(&workload->tensors, tensors, sizes[1], &error);
    if (error.status != RK_OK)
        rk_fail(ctx, error.status, "%s", error.message);
    check_data(ctx, workload);
    return rk_failed(ctx) ? NULL : workload;
}
