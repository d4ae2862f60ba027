#include "runtime/parallel/pipeline/block.h"

#include <string.h>

rk_value rk_tensor_value(rk_tensor *tensor) {
    return (rk_value){.kind = tensor ? RK_TENSOR : RK_NO_VALUE, .tensor = tensor};
}

rk_value rk_pointer_value(int holder) {
    return (rk_value){.kind = RK_POINTER, .holder = holder};
}

rk_value rk_plain_value(const void *plain) {
    return (rk_value){.kind = RK_PLAIN, .plain = plain};
}

int rk_values_count(const rk_values *values) {
    int count = 0;
    while (count < RK_MAX_PORTS && values->items[count].name)
        count++;
    return count;
}

static int count_names(const char *const names[RK_MAX_PORTS]) {
    int count = 0;
    while (count < RK_MAX_PORTS && names[count])
        count++;
    return count;
}

int rk_block_output_count(const rk_block *block) {
    return count_names(block->outputs);
}

static const rk_value *find(const rk_values *values, const char *name) {
    for (int i = 0; i < rk_values_count(values); i++)
        if (strcmp(values->items[i].name, name) == 0)
            return &values->items[i].value;
    return NULL;
}

rk_value rk_value_named(rk_context *ctx, const rk_values *values, const char *name) {
    const rk_value *value = find(values, name);
    return rk_require(ctx, value, RK_INVALID, "there is no value named '%s'", name) ? *value
                                                                                    : (rk_value){0};
}

rk_tensor *rk_tensor_named(rk_context *ctx, const rk_values *values, const char *name) {
    rk_value value = rk_value_named(ctx, values, name);
    return rk_require(ctx, value.kind == RK_TENSOR, RK_INVALID, "'%s' is not a tensor on this rank",
                      name)
               ? value.tensor
               : NULL;
}

static void append_to_list(rk_label *list, const char *name) {
    rk_text_append(list->text, sizeof list->text, "%s%s", list->text[0] ? ", " : "", name);
}

static bool names_agree(rk_context *ctx, const char *what, const char *const declared[RK_MAX_PORTS],
                        const rk_values *values) {
    bool agree = count_names(declared) == rk_values_count(values);
    for (int i = 0; i < count_names(declared); i++)
        agree = agree && find(values, declared[i]);
    if (agree || rk_failed(ctx))
        return !rk_failed(ctx);
    rk_label expected = {""};
    rk_label given = {""};
    for (int i = 0; i < count_names(declared); i++)
        append_to_list(&expected, declared[i]);
    for (int i = 0; i < rk_values_count(values); i++)
        append_to_list(&given, values->items[i].name);
    rk_fail(ctx, RK_INVALID, "it declares the %s {%s}, but got {%s}", what, expected.text,
            given.text);
    return false;
}

bool rk_block_accepts(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    for (int i = 0; i < rk_values_count(inputs); i++)
        if (inputs->items[i].value.kind == RK_NO_VALUE)
            rk_fail(ctx, RK_INVALID, "the input '%s' has no value", inputs->items[i].name);
    return names_agree(ctx, "inputs", block->inputs, inputs);
}

static rk_values call_module(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    if (!rk_require(
            ctx,
            block->module && count_names(block->inputs) == 1 && count_names(block->outputs) == 1,
            RK_INVALID,
            "a module takes and gives one bare tensor; any other block needs a compute function"))
        return (rk_values){0};
    rk_tensor *x = rk_tensor_named(ctx, inputs, block->inputs[0]);
    rk_tensor *y = block->replicas ? rk_replicas_call(ctx, block->replicas, x)
                                   : rk_call(ctx, block->module, x);
    return RK_VALUES({block->outputs[0], rk_tensor_value(y)});
}

rk_values rk_block_compute(rk_context *ctx, const rk_block *block, const rk_values *inputs) {
    rk_values outputs = {0};
    if (rk_failed(ctx))
        return outputs;
    rk_values results = (block->compute ? block->compute : call_module)(ctx, block, inputs);
    if (names_agree(ctx, "outputs", block->outputs, &results))
        for (int i = 0; i < rk_block_output_count(block); i++)
            outputs.items[i] = (rk_named_value){
                block->outputs[i],
                rk_tensor_value(rk_tensor_named(ctx, &results, block->outputs[i]))};
    if (rk_failed(ctx))
        rk_error_prefix(&ctx->error, "in block '%s'", block->name);
    return rk_failed(ctx) ? (rk_values){0} : outputs;
}
