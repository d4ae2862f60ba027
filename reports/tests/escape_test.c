#include "reports/escape.h"

#include "reports/tests/support.h"

static void assert_written(rk_dialect dialect, const char *text, const char *wanted) {
    char written[128] = "";
    FILE *stream = fmemopen(written, sizeof written, "w");
    rk_write_text(stream, dialect, text);
    fclose(stream);
    assert_string_equal(written, wanted);
}

static void only_whole_harmless_characters_reach_a_terminal(void **state) {
    (void)state;
    assert_written(RK_FOR_TERMINAL, "\u00e9\u4e2d\U0001f600 <&>", "\u00e9\u4e2d\U0001f600 <&>");
    assert_written(RK_FOR_TERMINAL, "a\r\n\tb\033\x7f\xc2\x9b\xe2\x80\xae", "a   b????");
    assert_written(RK_FOR_TERMINAL, "\x9b|\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe4\xb8",
                   "?|??|???|????|??");
}

static void markup_stays_text(void **state) {
    (void)state;
    assert_written(RK_FOR_XML, "<a b=\"&'\">\x01\xef\xbf\xbf",
                   "&#60;a b=&#34;&#38;&#39;&#34;&#62;??");
    assert_written(RK_FOR_MARKDOWN, "@team [x](y)\n# z", "`@team [x](y) # z`");
    assert_written(RK_FOR_MARKDOWN, "`a``", "``` `a`` ```");
    assert_written(RK_FOR_MARKDOWN, "", "`  `");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_whole_harmless_characters_reach_a_terminal),
        cmocka_unit_test(markup_stays_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
