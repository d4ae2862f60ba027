#include "harness/diagnose/flight_recorder/rank_dump.h"

#include "harness/base/parse_number.h"

const rk_parsed *rk_dump_visit(rk_dump *dump, const rk_parsed *value) {
    dump->allowance -= value ? 1 + value->count : 0;
    return dump->allowance < 0 ? NULL : value;
}

int64_t rk_dump_integer(const rk_parsed *value, int64_t fallback) {
    if (value && value->kind == RK_PARSED_INTEGER)
        return value->integer;
    char digits[24];
    int64_t integer = 0;
    rk_parsed_copy_text(value, digits, sizeof digits);
    return rk_parse_integer(digits, 0, INT64_MAX, &integer) ? integer : fallback;
}
