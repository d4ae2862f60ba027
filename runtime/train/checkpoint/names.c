#include "runtime/train/checkpoint/names.h"

rk_settings rk_settings_of(const rk_recipe *recipe) {
    const rk_optimizer_options *options = &recipe->optimizer;
    return (rk_settings){{
        {"optimizer/is_adamw", options->kind == RK_ADAMW},
        {"optimizer/lr", options->learning_rate},
        {"optimizer/weight_decay", options->weight_decay},
        {"optimizer/momentum", options->momentum},
        {"optimizer/beta1", options->betas[0]},
        {"optimizer/beta2", options->betas[1]},
        {"optimizer/eps", options->epsilon},
        {"rate/decay", recipe->rate.kind},
        {"rate/warm_up", recipe->rate.warm_up},
        {"rate/updates", recipe->rate.updates},
    }};
}

rk_label rk_state_name(const char *kind, const rk_slot *slot) {
    return rk_label_of("optimizer/%s/%s", kind, rk_slot_path(slot).text);
}

rk_label rk_generator_name(const rk_module *module) {
    return rk_label_of("random/generator/%s", rk_module_path(module).text);
}

static bool runs_here(const rk_trainer *trainer, const rk_module *module) {
    if (trainer->recipe.graph)
        RK_EACH(block, trainer->recipe.graph->blocks)
            if (block->module && rk_contains(block->module, module))
                return block->owner == trainer->grid.pp->index;
    return true;
}

rk_module_list rk_drawing_modules(rk_context *ctx, const rk_trainer *trainer) {
    rk_module_list all = rk_modules(ctx, trainer->recipe.model);
    rk_module_list drawing = {.items = all.items};
    RK_EACH(module, all)
        if ((*module)->generator && runs_here(trainer, *module))
            drawing.items[drawing.count++] = *module;
    return drawing;
}
