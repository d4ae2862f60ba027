// Headless Chromium, with one tab. Clicks and keys arrive as a user's do. A script error, a breach
// of the page's security policy, or a request for anything but the page fails the test.
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

// The set-up and teardown of a group of tests.
int rk_test_browser_open(void **state);
int rk_test_browser_close(void **state);

enum { PHONE = 390, DESKTOP = 1400 };

// Loads a file afresh, in a window of this width. The hash may be empty.
void rk_test_visit(const char *path, const char *hash, int width);

void rk_test_prefer_scheme(const char *light_or_dark);

// The expression's value as a string, which lasts until the next call into the browser.
const char *rk_test_evaluate(const char *format, ...) RK_PRINTF(1, 2);

// Selectors are CSS. This gives the text of the visible matches, a line each, with spaces folded.
const char *rk_test_text_of(const char *selector);
int rk_test_count_of(const char *selector);

#define assert_text(selector, text) assert_string_equal(rk_test_text_of(selector), text)
#define assert_count(selector, count) assert_int_equal(rk_test_count_of(selector), count)
#define assert_value(expression, text) assert_string_equal(rk_test_evaluate("%s", expression), text)

// Scrolls to the first match, and clicks on its middle, whatever lies on top there.
void rk_test_click(const char *selector);

// These two go to what has the focus. A key is "Enter", "Escape", "Tab" or "/".
void rk_test_type(const char *text);
void rk_test_press(const char *key);
