#include "harness/base/parse_number.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/array.h"

static bool parse_digits(const char *text, int64_t *value, char **rest) {
    if (!isdigit((unsigned char)text[text[0] == '+' || text[0] == '-']))
        return false;
    errno = 0;
    *value = strtoll(text, rest, 10);
    return errno == 0;
}

bool rk_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value) {
    char *rest = NULL;
    return parse_digits(text, value, &rest) && !*rest && *value >= least && *value <= most;
}

bool rk_parse_real(const char *text, double *value) {
    char *rest = NULL;
    *value = strtod(text, &rest);
    return rest != text && !*rest && !text[strspn(text, "0123456789+-.eE")] && isfinite(*value);
}

bool rk_parse_boolean(const char *text, bool *value) {
    static const char *const spellings[][2] = {
        {"false", "true"}, {"no", "yes"}, {"n", "y"}, {"off", "on"}, {"0", "1"}};
    for (int i = 0; i < RK_LENGTH(spellings); i++) {
        *value = strcasecmp(text, spellings[i][true]) == 0;
        if (*value || strcasecmp(text, spellings[i][false]) == 0)
            return true;
    }
    return false;
}

bool rk_parse_bytes(const char *text, int64_t *value) {
    static const char units[] = "kmgt";
    char *rest = NULL;
    if (!parse_digits(text, value, &rest) || *value < 0)
        return false;
    const char *unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
    int64_t factor = unit ? (int64_t)1 << (10 * (unit - units + 1)) : 1;
    if (unit)
        rest++;
    bool ends_well = !*rest || strcasecmp(rest, "b") == 0 || (unit && strcasecmp(rest, "ib") == 0);
    return ends_well && !__builtin_mul_overflow(*value, factor, value);
}
