// The two rules of a context, ownership and failure, and the text that messages are made of.
#include <stdlib.h>
#include <string.h>

#include "runtime/base/context.h"
#include "runtime/base/text.h"
#include "runtime/tests/testing.h"

typedef struct {
    rk_label *log;
    int number;
} witness;

static void note_release(void *object) {
    const witness *self = object;
    rk_text_append(self->log->text, sizeof self->log->text, "%d", self->number);
}

static void a_scope_releases_its_own_objects_last_first(void **state) {
    (void)state;
    rk_context ctx = {0};
    rk_label log = {""};
    witness objects[] = {{&log, 0}, {&log, 1}, {&log, 2}};
    rk_scope outer = rk_scope_open(&ctx);
    rk_own(&ctx, &objects[0], note_release);
    rk_scope inner = rk_scope_open(&ctx);
    rk_own(&ctx, &objects[1], note_release);
    rk_own(&ctx, &objects[2], note_release);
    assert_int_equal(rk_scope_close(&ctx, inner), RK_OK);
    assert_string_equal(log.text, "21");
    rk_fail(&ctx, RK_INVALID, "a failure does not stop the release");
    assert_int_equal(rk_scope_close(&ctx, outer), RK_INVALID);
    assert_string_equal(log.text, "210");
    free(ctx.cleanups.items);
}

static void the_first_failure_stays_until_it_is_recovered_from(void **state) {
    (void)state;
    rk_context ctx = {0};
    int line = __LINE__ + 1;
    rk_fail(&ctx, RK_OUT_OF_MEMORY, "first of %d", 2);
    assert_int_equal(rk_fail(&ctx, RK_INVALID, "second"), RK_OUT_OF_MEMORY);
    assert_null(RK_NEW(&ctx, int, 1));
    rk_error_prefix(&ctx.error, "in layer %d", 3);
    assert_string_equal(ctx.error.message, "in layer 3: first of 2");
    assert_int_equal(ctx.error.where.line, line);
    assert_false(rk_recover(&ctx, RK_INVALID));
    assert_true(rk_recover(&ctx, RK_OUT_OF_MEMORY));
    assert_false(rk_failed(&ctx));
}

static void text_is_labelled_and_cut_to_fit(void **state) {
    (void)state;
    char buffer[6];
    rk_text_copy(buffer, sizeof buffer, "abcdefgh");
    assert_string_equal(buffer, "abcde");
    rk_text_copy(buffer, sizeof buffer, "ab");
    rk_text_append(buffer, sizeof buffer, "%d", 12345);
    assert_string_equal(buffer, "ab123");
    assert_string_equal(rk_bytes_label(1023).text, "1023 B");
    assert_string_equal(rk_bytes_label(3 << 19).text, "1.5 MiB");
    assert_string_equal(rk_count_label(1, "row").text, "1 row");
    assert_string_equal(rk_count_label(2, "microbatch").text, "2 microbatches");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scope_releases_its_own_objects_last_first),
        cmocka_unit_test(the_first_failure_stays_until_it_is_recovered_from),
        cmocka_unit_test(text_is_labelled_and_cut_to_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
