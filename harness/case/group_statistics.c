#include "harness/case/group_statistics.h"

int rk_statistics_leader(const rk_batchnorm_options *options, const rk_topology *topology,
                         int index) {
    return options->synchronized ? rk_bn_leader(topology, index) : index;
}

void rk_observe_group_statistics(rk_context *ctx, rk_module *layer, int leader) {
    rk_slot_list buffers = rk_held_slots(ctx, layer, RK_BUFFER);
    RK_EACH(slot, buffers) {
        rk_label name = rk_slot_path(*slot);
        if (leader > 0)
            rk_text_append(name.text, sizeof name.text, " of replica %d", leader);
        rk_observe(ctx, name.text, (*slot)->tensor);
    }
}

static void observe_groups(rk_context *ctx, const rk_trainer *trainer, bool first) {
    int index = trainer->grid.dp->index;
    rk_module_list modules =
        index > 0 ? rk_modules(ctx, trainer->recipe.model) : (rk_module_list){0};
    RK_EACH(module, modules) {
        const rk_batchnorm_options *options = rk_batchnorm_options_of(*module);
        if (!options)
            continue;
        int leader = rk_statistics_leader(options, trainer->topology, index);
        if ((leader == 0) == first)
            rk_observe_group_statistics(ctx, *module, leader);
    }
}

void rk_observe_first_group(rk_context *ctx, const rk_trainer *trainer) {
    observe_groups(ctx, trainer, true);
}

void rk_observe_other_groups(rk_context *ctx, const rk_trainer *trainer) {
    observe_groups(ctx, trainer, false);
}
