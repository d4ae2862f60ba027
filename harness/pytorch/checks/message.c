#include "harness/pytorch/checks/message.h"

#include <string.h>

enum { DIGITS = 2 * sizeof(double) };

const char *rk_text_in(const json_t *message, const char *key) {
    const char *text = json_string_value(json_object_get(message, key));
    return text ? text : "";
}

rk_label rk_label_in(const json_t *message, const char *key) {
    return rk_label_of("%s", rk_text_in(message, key));
}

int64_t rk_integer_in(const json_t *message, const char *key) {
    return json_integer_value(json_object_get(message, key));
}

double rk_number_in(const json_t *message, const char *key) {
    return json_number_value(json_object_get(message, key));
}

bool rk_flag_in(const json_t *message, const char *key) {
    return json_is_true(json_object_get(message, key));
}

int rk_hex_count(const json_t *hex) {
    return (int)(json_string_length(hex) / DIGITS);
}

static unsigned digit_of(char character) {
    return (character <= '9' ? character - '0' : character - 'a' + 10) & 15U;
}

double rk_hex_at(const json_t *hex, int index) {
    const char *digits = json_string_value(hex) + (size_t)index * DIGITS;
    unsigned char bytes[sizeof(double)];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = digit_of(digits[2 * i]) << 4 | digit_of(digits[2 * i + 1]);
    double value = 0;
    memcpy(&value, bytes, sizeof value);
    return value;
}
