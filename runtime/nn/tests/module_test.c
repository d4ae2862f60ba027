// Trees of modules: names, materializing, freezing, ties and stored state.
#include <string.h>

#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/nn/state.h"
#include "runtime/tests/testing.h"

static rk_module *two_layers(rk_context *ctx) {
    return RK_SEQUENTIAL(ctx, rk_linear(ctx, 2, 2, false), rk_linear(ctx, 2, 2, false));
}

static rk_slot *weight_of(rk_context *ctx, const rk_module *model, const char *layer) {
    return rk_find_slot(rk_child(ctx, model, layer), "weight");
}

static rk_module *two_tied_layers(rk_context *ctx) {
    rk_module *model = two_layers(ctx);
    rk_tie(ctx, weight_of(ctx, model, "1"), weight_of(ctx, model, "0"));
    return model;
}

static bool lists(rk_context *ctx, rk_slot_list slots, const char *paths) {
    char listed[256] = "";
    RK_EACH(slot, slots)
        rk_text_append(listed, sizeof listed, "%s%s", listed[0] ? " " : "",
                       rk_slot_path(*slot).text);
    return rk_require(ctx, strcmp(listed, paths) == 0, RK_ASSERTION, "expected '%s', got '%s'",
                      paths, listed);
}

RANK_TEST(tensors_have_pytorchs_names) {
    rk_module *model =
        RK_SEQUENTIAL(ctx, rk_axial_position(ctx, 1, 1, 2), rk_attention(ctx, 2, 1, false),
                      rk_batchnorm(ctx, RK_BATCHNORM_OPTIONS(2, false)));
    rk_materialize(ctx, model, 1);
    lists(ctx, rk_trainable_slots(ctx, model),
          "0.weights.0 0.weights.1 1.in_proj_weight 1.in_proj_bias 1.out_proj.weight "
          "1.out_proj.bias 2.weight 2.bias");
    lists(ctx, rk_held_slots(ctx, model, RK_BUFFER),
          "2.running_mean 2.running_var 2.num_batches_tracked");
}

RANK_TEST(a_part_has_the_same_values_alone_as_in_the_whole) {
    rk_module *whole = two_layers(ctx);
    rk_module *part = two_layers(ctx);
    rk_module *reseeded = two_layers(ctx);
    rk_materialize(ctx, whole, 1);
    rk_materialize(ctx, rk_child(ctx, part, "1"), 1);
    rk_materialize(ctx, reseeded, 2);
    lists(ctx, rk_trainable_slots(ctx, part), "1.weight");
    rk_tensor *weight = weight_of(ctx, whole, "1")->tensor;
    expect_close(ctx, weight_of(ctx, part, "1")->tensor, weight, 0);
    expect_close(ctx, weight_of(ctx, whole, "0")->tensor, weight, 0);
    expect_failure(ctx, RK_ASSERTION, "element 0");
    expect_close(ctx, weight_of(ctx, reseeded, "1")->tensor, weight, 0);
    expect_failure(ctx, RK_ASSERTION, "element 0");
    rk_call(ctx, part, weight);
    expect_failure(ctx, RK_INVALID, "0.weight has not been materialized on this rank");
}

RANK_TEST(a_tree_has_unique_names_single_parents_and_no_cycles) {
    rk_module *model = two_layers(ctx);
    rk_module *first = rk_child(ctx, model, "0");
    rk_add_child(ctx, first, "weight", rk_relu_layer(ctx));
    expect_failure(ctx, RK_INVALID, "already has something named 'weight'");
    rk_add_child(ctx, model, "again", first);
    expect_failure(ctx, RK_INVALID, "has no parent yet");
    rk_add_child(ctx, first, "loop", model);
    expect_failure(ctx, RK_INVALID, "cannot hold its own parent");
}

RANK_TEST(a_frozen_layer_passes_gradients_and_keeps_none) {
    enum { BEFORE_MATERIALIZING, BEFORE_FORWARD, BEFORE_BACKWARD, MOMENTS };
    for (int moment = 0; moment < MOMENTS && !rk_failed(ctx); moment++) {
        rk_module *model = two_layers(ctx);
        rk_module *last = rk_child(ctx, model, "1");
        if (moment == BEFORE_MATERIALIZING)
            rk_freeze(ctx, last);
        rk_materialize(ctx, model, 1);
        if (moment == BEFORE_FORWARD)
            rk_freeze(ctx, last);
        rk_tensor *y = rk_call(ctx, model, TENSOR(ctx, RK_F32, RK_SHAPE(1, 2), 1, 2));
        if (moment == BEFORE_BACKWARD)
            rk_freeze(ctx, last);
        rk_backward(ctx, rk_sum_to(ctx, y, RK_SCALAR));
        expect_true(ctx, weight_of(ctx, model, "0")->tensor->grad);
        expect_true(ctx, !weight_of(ctx, model, "1")->tensor->grad);
        lists(ctx, rk_trainable_slots(ctx, model), "0.weight");
    }
}

RANK_TEST(a_tied_tensor_is_listed_once_in_any_tree_that_uses_it) {
    rk_module *model = two_tied_layers(ctx);
    rk_module *last = rk_child(ctx, model, "1");
    rk_materialize(ctx, last, 1);
    expect_true(ctx, weight_of(ctx, model, "0")->tensor == rk_tensor_of(ctx, last, "weight"));
    lists(ctx, rk_trainable_slots(ctx, model), "0.weight");
    lists(ctx, rk_trainable_slots(ctx, last), "0.weight");
    rk_freeze(ctx, last);
    lists(ctx, rk_trainable_slots(ctx, model), "");
}

RANK_TEST(a_tie_needs_another_tensor_of_the_same_kind) {
    rk_module *model = two_tied_layers(ctx);
    rk_slot *source = weight_of(ctx, model, "0");
    rk_tie(ctx, source, weight_of(ctx, model, "1"));
    expect_failure(ctx, RK_INVALID, "0.weight must be another tensor");
    rk_tie(ctx, rk_find_slot(rk_linear(ctx, 2, 3, false), "weight"), source);
    expect_failure(ctx, RK_BAD_SHAPE, "weight is f32[3,2], but 0.weight is f32[2,2]");
    rk_tie(ctx,
           rk_add_slot(ctx, model, "wide", (rk_slot){.dtype = RK_F64, .shape = RK_SHAPE(2, 2)}),
           source);
    expect_failure(ctx, RK_BAD_SHAPE, "wide is f64[2,2], but 0.weight is f32[2,2]");
}

static void load(rk_context *ctx, rk_module *model, rk_stored_tensor *tensors, int count) {
    rk_safetensors file = {0};
    for (int i = 0; i < count; i++)
        (void)expect_true(ctx,
                          RK_PUSH(&file.tensors, tensors[i]) && rk_safetensors_index(&file, i));
    rk_load_state(ctx, model, &file);
    rk_safetensors_close(&file);
}

RANK_TEST(stored_state_is_converted_and_must_be_whole) {
    rk_stored_tensor stored[] = {
        {"1.weight", RK_F64, RK_SHAPE(2, 2), (double[]){5, 6, 7, 8}},
        {"0.weight", RK_F32, RK_SHAPE(2, 2), (float[]){1, 2, 3, 4}},
    };
    rk_tensor *second = TENSOR(ctx, RK_F32, RK_SHAPE(2, 2), 5, 6, 7, 8);
    rk_module *model = two_layers(ctx);
    rk_materialize(ctx, rk_child(ctx, model, "1"), 1);
    load(ctx, model, stored, 2);
    expect_close(ctx, weight_of(ctx, model, "1")->tensor, second, 0);
    expect_true(ctx, !weight_of(ctx, model, "0")->tensor);
    load(ctx, model, stored, 1);
    expect_failure(ctx, RK_INVALID, "no stored tensor '0.weight'");

    for (int count = 1; count <= 2; count++) { // one name is enough, and the model's last wins
        rk_module *tied = two_tied_layers(ctx);
        rk_materialize(ctx, tied, 1);
        load(ctx, tied, stored, count);
        expect_close(ctx, weight_of(ctx, tied, "0")->tensor, second, 0);
    }
    stored[1].shape = RK_SHAPE(4);
    load(ctx, model, stored, 2);
    expect_failure(ctx, RK_BAD_SHAPE, "'0.weight' is [4], but the model's is [2,2]");
}

RANK_TEST(each_of_many_children_is_found_by_its_name) {
    enum { CHILDREN = 500 };
    rk_module *parent = rk_module_new(ctx, "list", NULL, NULL);
    for (int i = 0; i < CHILDREN; i++)
        rk_add_child(ctx, parent, rk_label_of("h%d", i).text, rk_tanh_layer(ctx));
    for (int i = 0; i < CHILDREN; i++) {
        rk_label name = rk_label_of("h%d", i);
        expect_true(ctx, rk_child(ctx, parent, name.text) == parent->children.items[i]);
        rk_add_child(ctx, parent, name.text, rk_tanh_layer(ctx));
        expect_failure(ctx, RK_INVALID, "already has");
    }
    rk_child(ctx, parent, "h500");
    expect_failure(ctx, RK_INVALID, "no child");
}

RANK_TEST(children_are_found_after_their_list_was_edited) {
    enum { CHILDREN = 20 };
    rk_module *parent = rk_module_new(ctx, "list", NULL, NULL);
    for (int i = 0; i < CHILDREN; i++)
        rk_add_child(ctx, parent, rk_label_of("h%d", i).text, rk_tanh_layer(ctx));
    for (int swapped = CHILDREN - 1; swapped >= 0 && !rk_failed(ctx); swapped--) {
        rk_module *other = rk_tanh_layer(ctx);
        rk_text_copy(other->name, sizeof other->name, parent->children.items[swapped]->name);
        other->parent = parent;
        parent->children.items[swapped] = other;
        RK_EACH(child, parent->children)
            expect_true(ctx, rk_child(ctx, parent, (*child)->name) == *child);
    }
    parent->children.count--;
    rk_module *last = rk_add_child(ctx, parent, "h19", rk_tanh_layer(ctx));
    expect_true(ctx, rk_child(ctx, parent, "h19") == last);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_have_pytorchs_names),
        cmocka_unit_test(each_of_many_children_is_found_by_its_name),
        cmocka_unit_test(children_are_found_after_their_list_was_edited),
        cmocka_unit_test(a_part_has_the_same_values_alone_as_in_the_whole),
        cmocka_unit_test(a_tree_has_unique_names_single_parents_and_no_cycles),
        cmocka_unit_test(a_frozen_layer_passes_gradients_and_keeps_none),
        cmocka_unit_test(a_tied_tensor_is_listed_once_in_any_tree_that_uses_it),
        cmocka_unit_test(a_tie_needs_another_tensor_of_the_same_kind),
        cmocka_unit_test(stored_state_is_converted_and_must_be_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
