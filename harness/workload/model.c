// A workload's layers, from their YAML.
#include <math.h>

#include "harness/workload/workload.h"
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/parallel/expert/mixture.h"

typedef struct {
    rk_context *ctx;
    rk_yaml *yaml;
    const yaml_node_t *node;
} layer_source;

static rk_yaml_field option(layer_source layer, const char *key) {
    return rk_yaml_optional(layer.yaml, layer.node, key);
}

static int size(layer_source layer, const char *key) {
    return rk_yaml_integer(layer.yaml, rk_yaml_required(layer.yaml, layer.node, key), 1,
                           RK_MAX_LAYER_SIZE, 1);
}

static bool has_bias(layer_source layer) {
    return rk_yaml_boolean(layer.yaml, option(layer, "bias"), true);
}

static double epsilon(layer_source layer) {
    return rk_yaml_real(layer.yaml, option(layer, "eps"), 0, INFINITY, 1e-5);
}

// One number for both sides, or [height, width].
static void read_sides(rk_yaml *yaml, rk_yaml_field field, int least, int sides[2]) {
    bool pair = rk_yaml_is_list(field);
    if (pair && rk_yaml_length(yaml, field) != 2)
        rk_yaml_fail(yaml, field.node, "'%s' must be one number, or [height, width]", field.key);
    for (int side = 0; side < 2; side++)
        sides[side] = rk_yaml_integer(yaml, pair ? rk_yaml_item(yaml, field, side) : field, least,
                                      RK_MAX_LAYER_SIZE, least);
}

static rk_module *linear(layer_source layer) {
    return rk_linear(layer.ctx, size(layer, "in"), size(layer, "out"), has_bias(layer));
}

static rk_module *conv2d(layer_source layer) {
    rk_window window;
    read_sides(layer.yaml, rk_yaml_required(layer.yaml, layer.node, "kernel"), 1, window.kernel);
    read_sides(layer.yaml, option(layer, "stride"), 1, window.stride);
    read_sides(layer.yaml, option(layer, "padding"), 0, window.padding);
    return rk_conv2d(layer.ctx, size(layer, "in"), size(layer, "out"), window, has_bias(layer));
}

static rk_module *either_batchnorm(layer_source layer, bool synchronized) {
    rk_batchnorm_options options = RK_BATCHNORM_OPTIONS(size(layer, "features"), synchronized);
    options.epsilon = epsilon(layer);
    options.momentum = rk_yaml_real(layer.yaml, option(layer, "momentum"), 0, 1, options.momentum);
    return rk_batchnorm(layer.ctx, options);
}

static rk_module *batchnorm(layer_source layer) {
    return either_batchnorm(layer, false);
}

static rk_module *sync_batchnorm(layer_source layer) {
    return either_batchnorm(layer, true);
}

static rk_module *layernorm(layer_source layer) {
    return rk_layernorm(layer.ctx, size(layer, "dim"), epsilon(layer));
}

static rk_module *embedding(layer_source layer) {
    return rk_embedding(layer.ctx, size(layer, "count"), size(layer, "dim"));
}

static rk_module *axial_position(layer_source layer) {
    return rk_axial_position(layer.ctx, size(layer, "rows"), size(layer, "columns"),
                             size(layer, "dim"));
}

static rk_module *attention(layer_source layer) {
    return rk_attention(layer.ctx, size(layer, "dim"), size(layer, "heads"),
                        rk_yaml_boolean(layer.yaml, option(layer, "causal"), false));
}

static rk_module *gated_mlp(layer_source layer) {
    return rk_gated_mlp(layer.ctx, size(layer, "dim"), size(layer, "hidden"), has_bias(layer));
}

static double amount(layer_source layer, const char *key) {
    return rk_yaml_real(layer.yaml, option(layer, key), 0, INFINITY, 0);
}

static rk_module *mixture(layer_source layer) {
    rk_mixture_options options = {.dim = size(layer, "dim")};
    options.hidden = size(layer, "hidden");
    options.experts = size(layer, "experts");
    options.top_k = size(layer, "top_k");
    options.normalize = rk_yaml_boolean(layer.yaml, option(layer, "normalize"), false);
    options.capacity_factor = amount(layer, "capacity_factor");
    options.aux_loss_weight = amount(layer, "aux_loss_weight");
    options.bias_rate = amount(layer, "bias_rate");
    return rk_mixture(layer.ctx, options);
}

static rk_module *dropout(layer_source layer) {
    return rk_dropout(layer.ctx, rk_yaml_real(layer.yaml, option(layer, "p"), 0, 1, 0.5));
}

// Each has `read`, or `make` if it takes no options, or else a skip role.
static const struct {
    const char *name;
    const char *keys[11];
    rk_module *(*read)(layer_source layer);
    rk_module *(*make)(rk_context *ctx);
    rk_skip_role skip;
} layer_types[] = {
    {"linear", {"type", "in", "out", "bias", "tie"}, .read = linear},
    {"conv2d", {"type", "in", "out", "kernel", "stride", "padding", "bias", "tie"}, .read = conv2d},
    {"batchnorm", {"type", "features", "eps", "momentum"}, .read = batchnorm},
    {"sync_batchnorm", {"type", "features", "eps", "momentum"}, .read = sync_batchnorm},
    {"layernorm", {"type", "dim", "eps"}, .read = layernorm},
    {"embedding", {"type", "count", "dim"}, .read = embedding},
    {"axial_position", {"type", "rows", "columns", "dim"}, .read = axial_position},
    {"attention", {"type", "dim", "heads", "causal"}, .read = attention},
    {"gated_mlp", {"type", "dim", "hidden", "bias"}, .read = gated_mlp},
    {"mixture",
     {"type", "dim", "hidden", "experts", "top_k", "normalize", "capacity_factor",
      "aux_loss_weight", "bias_rate"},
     .read = mixture},
    {"dropout", {"type", "p"}, .read = dropout},
    {"relu", {"type"}, .make = rk_relu_layer},
    {"gelu", {"type"}, .make = rk_gelu_layer},
    {"tanh", {"type"}, .make = rk_tanh_layer},
    {"flatten", {"type"}, .make = rk_flatten},
    {"mean_pool", {"type"}, .make = rk_mean_pool},
    {"push_skip", {"type"}, .skip = RK_PUSH_SKIP},
    {"add_skip", {"type"}, .skip = RK_ADD_SKIP},
    {"concat_skip", {"type"}, .skip = RK_CONCAT_SKIP},
};

static rk_module *read_layer(layer_source layer) {
    const char *names[RK_LENGTH(layer_types) + 1] = {0};
    for (int i = 0; i < RK_LENGTH(layer_types); i++)
        names[i] = layer_types[i].name;
    rk_yaml_is_mapping(layer.yaml, layer.node, "a layer", NULL);
    int type = rk_yaml_choice(layer.yaml, rk_yaml_required(layer.yaml, layer.node, "type"), names);
    const char *keys[RK_LENGTH(layer_types->keys) + 1] = {0};
    int count = 0;
    for (; layer_types[type].keys[count]; count++)
        keys[count] = layer_types[type].keys[count];
    keys[count] = layer_types[type].read ? "recompute" : NULL;
    if (!rk_yaml_is_mapping(layer.yaml, layer.node, names[type], keys))
        return NULL;
    if (layer_types[type].read)
        return layer_types[type].read(layer);
    return layer_types[type].make ? layer_types[type].make(layer.ctx)
                                  : rk_skip_layer(layer.ctx, layer_types[type].skip);
}

static void read_tie(layer_source layer, rk_module *const *modules, int count, int index) {
    rk_yaml_field tie = option(layer, "tie");
    if (!tie.node)
        return;
    int source = rk_yaml_integer(layer.yaml, tie, 0, RK_MAX_LAYERS - 1, 0);
    rk_slot *weight = source < count ? rk_find_slot(modules[source], "weight") : NULL;
    if (weight)
        rk_tie(layer.ctx, rk_find_slot(modules[index], "weight"), weight);
    else
        rk_yaml_fail(layer.yaml, tie.node,
                     "'tie' names layer %d, but there is no such layer with a weight", source);
}

// The sequence checks this too, but cannot tell the line. Returns the stack's new depth.
static int follow_skips(layer_source layer, const rk_module *module, int depth) {
    rk_skip_role role = module ? rk_skip_role_of(module) : RK_NO_SKIP;
    if (role == RK_NO_SKIP || role == RK_PUSH_SKIP)
        return depth + (role == RK_PUSH_SKIP);
    if (depth == 0)
        rk_yaml_fail(layer.yaml, layer.node, "%s has no push_skip before it", module->kind);
    return depth - 1;
}

// Gives the runtime's complaint the line that caused it.
static bool all_is_well(rk_context *ctx, rk_yaml *yaml, const yaml_node_t *node) {
    if (rk_status_of(ctx) == RK_INVALID || rk_status_of(ctx) == RK_BAD_SHAPE)
        rk_yaml_fail(yaml, node, "%s", ctx->error.message);
    return !rk_failed(ctx) && !rk_yaml_failed(yaml);
}

rk_module *rk_workload_model(rk_context *ctx, rk_yaml *yaml, rk_yaml_field layers) {
    int count = rk_yaml_length(yaml, layers);
    if (count > RK_MAX_LAYERS)
        rk_yaml_fail(yaml, rk_yaml_item(yaml, layers, RK_MAX_LAYERS).node,
                     "there are more layers than the limit of %d", RK_MAX_LAYERS);
    rk_module **modules = RK_NEW(ctx, rk_module *, count);
    bool well = all_is_well(ctx, yaml, layers.node);
    for (int i = 0, depth = 0; well && i < count; i++) {
        layer_source layer = {ctx, yaml, rk_yaml_item(yaml, layers, i).node};
        modules[i] = read_layer(layer);
        if (rk_yaml_boolean(yaml, option(layer, "recompute"), false))
            rk_recomputed(modules[i]);
        depth = follow_skips(layer, modules[i], depth);
        well = all_is_well(ctx, yaml, layer.node);
    }
    rk_module *model = well ? rk_sequential(ctx, modules, count) : NULL;
    well = all_is_well(ctx, yaml, layers.node);
    for (int i = 0; well && i < count; i++) {
        layer_source layer = {ctx, yaml, rk_yaml_item(yaml, layers, i).node};
        read_tie(layer, modules, count, i);
        well = all_is_well(ctx, yaml, layer.node);
    }
    return well ? model : NULL;
}
