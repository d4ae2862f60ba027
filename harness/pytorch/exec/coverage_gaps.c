#include "harness/pytorch/exec/coverage_gaps.h"

#include <stdio.h>
#include <string.h>

#include "harness/pytorch/exec/output_excerpt.h"

enum { LONGEST_REASON = 560 };

#define EACH_REASON(reason, length, reasons)                                                       \
    for (const char *reason = (reasons)->text; ((length) = (int)strcspn(reason, "\n")) > 0;        \
         reason += (length) + 1)

static void add_reason(rk_reasons *reasons, const char *text) {
    int length = 0;
    EACH_REASON(reason, length, reasons)
        if (length == (int)strlen(text) && strncmp(reason, text, length) == 0)
            return;
    if (strlen(reasons->text) + strlen(text) + 1 < sizeof reasons->text)
        rk_text_append(reasons->text, sizeof reasons->text, "%s\n", text);
}

static void RK_PRINTF(3, 0)
    add_gap(rk_reasons *by_check, unsigned checks, const char *format, va_list arguments) {
    char whole[2 * RK_MESSAGE_SIZE];
    char reason[LONGEST_REASON];
    vsnprintf(whole, sizeof whole, format, arguments);
    rk_copy_keeping_end(reason, sizeof reason, whole[0] ? whole : "no reason was given");
    for (char *at = reason; (at = strpbrk(at, ";\n"));) // which both separate reasons
        *at = *at == ';' ? ',' : ' ';
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if (checks & 1U << i)
            add_reason(&by_check[i], reason);
}

void rk_rule_out(rk_gaps *gaps, unsigned checks, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_gap(gaps->whole, checks, format, arguments);
    va_end(arguments);
}

void rk_leave_out(rk_gaps *gaps, unsigned checks, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_gap(gaps->partial, checks, format, arguments);
    va_end(arguments);
}

void rk_add_gaps(rk_gaps *gaps, unsigned checks, const rk_gaps *more, const char *context) {
    int length = 0;
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        unsigned check = checks & 1U << i;
        EACH_REASON(reason, length, &more->whole[i])
            if (context)
                rk_leave_out(gaps, check, "%s, %.*s", context, length, reason);
            else
                rk_rule_out(gaps, check, "%.*s", length, reason);
        EACH_REASON(reason, length, &more->partial[i])
            rk_leave_out(gaps, check, "%.*s", length, reason);
    }
}

static unsigned checks_with(const rk_reasons *by_check) {
    unsigned checks = 0;
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        checks |= by_check[i].text[0] ? 1U << i : 0;
    return checks;
}

unsigned rk_applied_checks(const rk_gaps *gaps) {
    return RK_ALL_CHECKS & ~checks_with(gaps->whole);
}

unsigned rk_partial_checks(const rk_gaps *gaps) {
    return rk_applied_checks(gaps) & checks_with(gaps->partial);
}

static void describe(const rk_reasons *reasons, int check, char *text, size_t size) {
    int length = 0;
    EACH_REASON(reason, length, reasons)
        rk_text_append(text, size, "%s%s: %.*s", text[0] ? "; " : "", RK_COMMAND_CHECK_NAMES[check],
                       length, reason);
}

void rk_describe_gaps(const rk_gaps *gaps, char *text, size_t size) {
    text[0] = '\0';
    for (int i = 0; i < RK_COMMAND_CHECKS; i++) {
        describe(&gaps->whole[i], i, text, size);
        describe(&gaps->partial[i], i, text, size);
    }
}
