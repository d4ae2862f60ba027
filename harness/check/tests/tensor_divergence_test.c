#include <math.h>

#include "harness/tests/cells.h"

// What one rank observes as "w" in step 1: rows of two columns, which count from 1 in the whole.
typedef struct {
    enum { NOTHING, ABSENT, WHOLE, ROWS } form;
    int first, rows;
    float last_off_by;
    bool zero;
} sight;

typedef struct {
    sight reference, ranks[3];
} sights;

static void observe(rk_context *ctx, sight seen) {
    float values[8] = {0};
    for (int i = 0; i < 2 * seen.rows && !seen.zero; i++)
        values[i] =
            (float)(2 * seen.first + i + 1) + (i == 2 * seen.rows - 1 ? seen.last_off_by : 0);
    rk_tensor *x = rk_tensor_from(ctx, ctx->device, RK_F32, RK_SHAPE(seen.rows, 2), values);
    rk_end_step(ctx);
    if (seen.form == ROWS)
        rk_observe_rows(ctx, "w", x, seen.first);
    else if (seen.form != NOTHING)
        rk_observe(ctx, "w", seen.form == WHOLE ? x : NULL);
}

static void observe_on_rank(rk_context *ctx, const void *settings) {
    observe(ctx, ((const sights *)settings)->ranks[ctx->rank]);
}

static void observe_in_reference(rk_context *ctx, const void *settings) {
    observe(ctx, ((const sights *)settings)->reference);
}

// FINDS(kind, the reference's sight, each rank's...). A rank left out observes nothing.
#define FINDS(kind, wanted, ...)                                                                   \
    rk_test_finds(kind, (rk_test_scripts){observe_on_rank, observe_in_reference,                   \
                                          &(sights){wanted, {__VA_ARGS__}}, .topology = "dp=3"})
#define ALL(...) ((sight){.form = WHOLE, .rows = 4, __VA_ARGS__})
#define PART(from, count, ...) ((sight){.form = ROWS, .first = from, .rows = count, __VA_ARGS__})
#define NO_GRADIENT ((sight){.form = ABSENT})
#define UNSEEN ((sight){.form = NOTHING})

#define ONE_UNIT_AT_8 0x1p-20F

static void equal_tensors_and_rounding_are_quiet(void **state) {
    (void)state;
    FINDS(RK_NO_FINDING, ALL(), ALL(), ALL(), ALL());
    FINDS(RK_NO_FINDING, ALL(), UNSEEN, ALL(.last_off_by = ONE_UNIT_AT_8));
    FINDS(RK_NO_FINDING, NO_GRADIENT, NO_GRADIENT, NO_GRADIENT);
}

static void copies_must_be_equal_to_the_bit(void **state) {
    (void)state;
    rk_finding found =
        FINDS(RK_REPLICA_DIVERGENCE, ALL(), ALL(), ALL(), ALL(.last_off_by = ONE_UNIT_AT_8));
    assert_string_equal(rk_test_ranks_of(&found).text, "0 2");
    assert_string_equal(found.tensor.text, "w");
    assert_true(found.step == 1 && found.error == ONE_UNIT_AT_8 && found.tolerance == 0);
    assert_mentions(FINDS(RK_REPLICA_DIVERGENCE, ALL(), ALL(), NO_GRADIENT).message,
                    "w is f32[4,2] on rank 0, but absent on rank 1");
    FINDS(RK_REPLICA_DIVERGENCE, ALL(), PART(0, 2), PART(2, 2),
          PART(2, 2, .last_off_by = ONE_UNIT_AT_8));
}

static void a_wrong_value_comes_with_its_error_and_tolerance(void **state) {
    (void)state;
    rk_finding found = FINDS(RK_REFERENCE_DIVERGENCE, ALL(), UNSEEN, ALL(.last_off_by = 0.5F));
    assert_string_equal(found.message,
                        "w on rank 1 has 8.5 at element 7, where the reference has 8");
    assert_true(found.step == 1 && found.error == 0.5);
    assert_true(found.tolerance > 0 && found.tolerance < 1e-4);
}

static void an_absent_gradient_is_not_a_zero_one(void **state) {
    (void)state;
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, NO_GRADIENT, ALL(.zero = true)).message,
                    "w is f32[4,2] on rank 0, but absent in the reference");
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, ALL(.zero = true), NO_GRADIENT).message,
                    "w is absent on rank 0, but f32[4,2] in the reference");
}

static void a_tensor_may_be_neither_missing_nor_stray_nor_reshaped(void **state) {
    (void)state;
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, ALL(), UNSEEN).message, "w ", "nothing of it");
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, UNSEEN, UNSEEN, ALL()).message,
                    "w is on rank 1, but not in the reference");
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, ALL(), {.form = WHOLE, .rows = 3}).message,
                    "f32[3,2]", "f32[4,2]");
}

static void rows_are_held_against_their_place_in_the_whole(void **state) {
    (void)state;
    FINDS(RK_NO_FINDING, ALL(), PART(3, 1), PART(0, 3), PART(4, 0));
    FINDS(RK_NO_FINDING, ALL(), PART(0, 0), PART(0, 4));
    assert_mentions(
        FINDS(RK_REFERENCE_DIVERGENCE, ALL(), PART(0, 1), PART(1, 2, .last_off_by = 1), PART(3, 1))
            .message,
        "on rank 1 has 7 at element 5, where the reference has 6");
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, ALL(), PART(0, 1), PART(2, 2)).message,
                    "only a part");
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, ALL(), PART(0, 3)).message, "only a part");
    assert_mentions(FINDS(RK_REFERENCE_DIVERGENCE, ALL(), PART(0, 3), PART(3, 2)).message,
                    "f32[2,2] from row 3 on rank 1");
}

static void what_is_not_a_number_is_within_no_tolerance(void **state) {
    (void)state;
    rk_finding found =
        FINDS(RK_REFERENCE_DIVERGENCE, ALL(), ALL(.last_off_by = NAN), ALL(.last_off_by = NAN));
    assert_mentions(found.message, "nan at element 7");
    assert_true(isinf(found.error));
    FINDS(RK_REFERENCE_DIVERGENCE, ALL(), ALL(.last_off_by = INFINITY));
    FINDS(RK_REPLICA_DIVERGENCE, ALL(), ALL(), ALL(.last_off_by = NAN));
}

static void observe_z_and_then_a(rk_context *ctx, const void *settings) {
    (void)settings;
    rk_tensor *x = rk_full(ctx, ctx->device, RK_I64, RK_SCALAR, ctx->world->size);
    rk_observe(ctx, "z", x);
    rk_observe(ctx, "a", x);
}

static void the_first_tensor_to_be_computed_is_named(void **state) {
    (void)state;
    rk_test_scripts scripts = {observe_z_and_then_a, observe_z_and_then_a, .topology = "dp=2"};
    assert_string_equal(rk_test_finds(RK_REFERENCE_DIVERGENCE, scripts).tensor.text, "z");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_tensors_and_rounding_are_quiet),
        cmocka_unit_test(copies_must_be_equal_to_the_bit),
        cmocka_unit_test(a_wrong_value_comes_with_its_error_and_tolerance),
        cmocka_unit_test(an_absent_gradient_is_not_a_zero_one),
        cmocka_unit_test(a_tensor_may_be_neither_missing_nor_stray_nor_reshaped),
        cmocka_unit_test(rows_are_held_against_their_place_in_the_whole),
        cmocka_unit_test(what_is_not_a_number_is_within_no_tolerance),
        cmocka_unit_test(the_first_tensor_to_be_computed_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
