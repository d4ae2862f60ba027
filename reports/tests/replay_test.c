#include "reports/replay.h"

#include "reports/tests/support.h"

static void assert_replay(const char *line, const char *topology, double timeout,
                          const char *expected) {
    char text[256] = "";
    FILE *stream = fmemopen(text, sizeof text - 1, "w");
    assert_non_null(stream);
    rk_invocation invocation = {
        .program = "my build/rankle", .timeout = timeout, .backend = "exec", .device = "own"};
    rk_write_replay(stream, invocation, "a", line, topology, 0);
    fclose(stream);
    assert_string_equal(text, expected);
}

static void a_commands_line_gets_the_world_and_the_timeout(void **state) {
    (void)state;
    assert_replay("rankle repro a --topology dp={world}", "dp=4", 0,
                  "'my build/rankle' repro a --topology dp=4");
    assert_replay("rankle repro a --topology dp={world}", "pp=2", 0,
                  "'my build/rankle' repro a --topology pp=2");
    assert_replay("rankle exec --world {world} -- echo dp={world}", "dp=2", 9,
                  "'my build/rankle' exec --world 2 --timeout 9 -- echo dp={world}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commands_line_gets_the_world_and_the_timeout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
