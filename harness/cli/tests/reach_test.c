// How far a divergence reaches, from evidence that each test lays out itself.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/cli/reach_output.h"
#include "reports/tests/support.h"

enum { ROWS = 4, COLUMNS = 2, COUNT = ROWS * COLUMNS };

typedef struct {
    rk_tensor_event about;
    float values[COUNT];
} tensor;

typedef struct {
    rk_evidence evidence;
    RK_ARRAY(tensor *) tensors;
} trial;

static trial *begin(int world_size) {
    trial *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->evidence.dtype = RK_F32;
    assert_int_equal(rk_record_open(&self->evidence.job, world_size, &(rk_error){0}), RK_OK);
    assert_int_equal(rk_record_open(&self->evidence.reference, 1, &(rk_error){0}), RK_OK);
    for (int rank = 0; rank < world_size; rank++)
        self->evidence.job.ranks[rank].step = 1;
    return self;
}

// The numbers from 1 to 8, times the factor. The caller may change it further.
static tensor *observe(trial *self, rk_job_record *record, int rank, const char *name,
                       float factor) {
    tensor *added = calloc(1, sizeof *added);
    assert_true(added && RK_PUSH(&self->tensors, added));
    added->about = (rk_tensor_event){
        .dtype = RK_F32, .shape = RK_SHAPE(ROWS, COLUMNS), .first_row = RK_WHOLE_TENSOR};
    rk_text_copy(added->about.name, sizeof added->about.name, name);
    for (int i = 0; i < COUNT; i++)
        added->values[i] = factor * (float)(i + 1);
    assert_true(RK_PUSH(&record->observations,
                        (rk_observation){&added->about, added->values, .rank = rank}));
    return added;
}

#define WANTED(name) observe(self, &self->evidence.reference, 0, name, 1)
#define SEEN(rank, name, factor) observe(self, &self->evidence.job, rank, name, factor)

static void on_every_rank(trial *self, const char *name, float factor) {
    WANTED(name);
    for (int rank = 0; rank < self->evidence.job.world_size; rank++)
        SEEN(rank, name, factor);
}

typedef struct {
    char text[4096];
} output;

// Examines the evidence, and ends the trial.
static output reach_of(trial *self) {
    output out = {""};
    rk_examination examination = {0};
    assert_int_equal(
        rk_check_tensors(&self->evidence, &self->evidence.job, &examination, &(rk_error){0}),
        RK_OK);
    FILE *stream = fmemopen(out.text, sizeof out.text - 1, "w");
    rk_terminal terminal = rk_terminal_for(stream);
    terminal.width = 1000;
    rk_print_reach(&terminal, &self->evidence, &examination);
    fclose(stream);
    rk_evidence_close(&self->evidence);
    RK_EACH(one, self->tensors)
        free(*one);
    free(self->tensors.items);
    free(self);
    return out;
}

static void a_common_factor_is_one_line_on_a_thousand_ranks(void **state) {
    (void)state;
    trial *self = begin(1000);
    on_every_rank(self, "loss", 1);
    for (int i = 0; i < 10; i++) {
        on_every_rank(self, rk_label_of("%d.grad", i).text, 1000);
        on_every_rank(self, rk_label_of("%d", i).text, 1);
    }
    assert_string_equal(reach_of(self).text,
                        "\n  In step 0, against the reference:\n"
                        "    differ     every gradient: 1000 times the reference's, on every rank\n"
                        "    match      every parameter, loss\n");
}

static void a_small_tensor_with_an_element_of_zero_has_its_factor(void **state) {
    (void)state;
    trial *self = begin(1);
    tensor *both[] = {WANTED("bias"), SEEN(0, "bias", 2)};
    for (int i = 0; i < 2; i++) {
        both[i]->about.shape = RK_SHAPE(3);
        both[i]->values[0] = 0;
    }
    assert_mentions(reach_of(self).text, "bias: 2 times the reference's\n");
}

static void each_way_to_differ_is_named(void **state) {
    (void)state;
    trial *self = begin(1);
    const char *const names[] = {"nan", "gone", "lost", "zero", "near", "bent"};
    for (int i = 0; i < RK_LENGTH(names); i++)
        WANTED(names[i]);
    SEEN(0, "nan", 1)->values[0] = NAN;
    SEEN(0, "gone", 1)->about.absent = true;
    SEEN(0, "zero", 0);
    SEEN(0, "near", 1.0005F);
    SEEN(0, "bent", 2)->values[0] = 1;
    assert_mentions(reach_of(self).text, "nan (row 0 of 4): not finite\n", "gone: absent\n",
                    "lost: never observed", "zero: zero\n", "near: 1.0005 times the reference's\n",
                    "bent: off by up to 100% of the largest element\n");
}

static void a_claim_about_some_rows_names_them(void **state) {
    (void)state;
    trial *self = begin(2);
    WANTED("a.grad");
    WANTED("b.grad");
    WANTED("output");
    for (int rank = 0; rank < 2; rank++) {
        SEEN(rank, "a.grad", 2);
        tensor *half = SEEN(rank, "b.grad", 1);
        tensor *rows = SEEN(rank, "output", 1);
        rows->about.shape = RK_SHAPE(2, COLUMNS);
        rows->about.first_row = rank ? 2 : 0;
        for (int i = COUNT / 2; i < COUNT; i++) {
            half->values[i] *= 2;
            rows->values[i - COUNT / 2] *= rank ? 0 : 1;
        }
    }
    assert_mentions(reach_of(self).text, "output (rows 2,3 of 4): zero, on rank 1\n",
                    "a.grad, b.grad (rows 2,3 of 4): 2 times the reference's, on every rank\n",
                    "match      output, on rank 0\n");
}

static void stages_that_differ_alike_share_a_line(void **state) {
    (void)state;
    const char *const endings[] = {"on every rank that holds them\n",
                                   "wherever they are held among ranks 0,1\n"};
    for (int idle = 0; idle < 2; idle++) {
        trial *self = begin(2 + idle);
        WANTED("a");
        WANTED("b");
        SEEN(0, "a", 2);
        SEEN(1, "b", 2);
        assert_mentions(reach_of(self).text, "a, b: 2 times the reference's, ", endings[idle]);
    }
}

static void copies_that_differ_only_by_rounding_still_match_the_reference(void **state) {
    (void)state;
    trial *self = begin(3);
    on_every_rank(self, "loss", 1);
    on_every_rank(self, "w", 1);
    self->tensors.items[self->tensors.count - 1]->values[COUNT - 1] += 0x1p-20F;
    assert_mentions(
        reach_of(self).text, "the copies against rank 0's:\n",
        "differ     w (row 3 of 4): off by up to 1.2e-05% of the largest element, on rank 2\n",
        "equal      loss\n", "against the reference:\n    match      loss, w\n");
}

static void a_wide_tolerance_is_neither_a_match_nor_a_factor(void **state) {
    (void)state;
    trial *self = begin(1);
    assert_int_equal(rk_record_open(&self->evidence.noisy[0], 1, &(rk_error){0}), RK_OK);
    on_every_rank(self, "quiet", 1.01F);
    on_every_rank(self, "loud", 3);
    observe(self, &self->evidence.noisy[0], 0, "quiet", 1.01F);
    observe(self, &self->evidence.noisy[0], 0, "loud", 1.01F);
    output out = reach_of(self);
    assert_mentions(out.text, "differ     loud: off by up to 200%", "unchecked  quiet\n");
    assert_null(strstr(out.text, "match"));
}

static void factors_without_a_pattern_stay_short(void **state) {
    (void)state;
    trial *self = begin(100);
    WANTED("w");
    for (int rank = 0; rank < 100; rank++)
        SEEN(rank, "w", (float)rank + 2);
    for (int i = 0; i < 50; i++)
        on_every_rank(self, rk_label_of("%d", i).text, (float)i + 2);
    output out = reach_of(self);
    assert_mentions(out.text, "w: off by up to", "on ranks 1-99\n", "and 45 more, in other ways");
    assert_true(rk_test_occurrences(out.text, "\n") < 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_common_factor_is_one_line_on_a_thousand_ranks),
        cmocka_unit_test(a_small_tensor_with_an_element_of_zero_has_its_factor),
        cmocka_unit_test(each_way_to_differ_is_named),
        cmocka_unit_test(a_claim_about_some_rows_names_them),
        cmocka_unit_test(stages_that_differ_alike_share_a_line),
        cmocka_unit_test(copies_that_differ_only_by_rounding_still_match_the_reference),
        cmocka_unit_test(a_wide_tolerance_is_neither_a_match_nor_a_factor),
        cmocka_unit_test(factors_without_a_pattern_stay_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
