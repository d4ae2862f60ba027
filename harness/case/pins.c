#include "harness/case/pins.h"

#include <ctype.h>
#include <string.h>

#define ALPHANUMERICS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool is_archive(const char *text) {
    static const char *const endings[] = {".whl", ".zip", ".tar", ".tgz", ".tbz",  ".txz", ".tlz",
                                          ".gz",  ".bz2", ".xz",  ".lz",  ".lzma", ".zst"};
    const char *ending = strrchr(text, '.');
    for (int i = 0; ending && i < RK_LENGTH(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0)
            return true;
    return false;
}

bool rk_is_pin(const char *text) {
    size_t length = strspn(text, ALPHANUMERICS "._-");
    if (!isalnum((unsigned char)text[0]) || !isalnum((unsigned char)text[length - 1]) ||
        strncmp(text + length, "==", 2) != 0 || strlen(text) >= sizeof(rk_label))
        return false;
    const char *version = text + length + 2;
    return isdigit((unsigned char)version[0]) && !version[strspn(version, ALPHANUMERICS ".+!")] &&
           isalnum((unsigned char)version[strlen(version) - 1]) && !is_archive(version) &&
           !is_archive(rk_label_of("%.*s", (int)length, text).text);
}

rk_label rk_pin_name(const char *pin) {
    rk_label name = {""};
    size_t length = 0;
    for (; *pin && *pin != '=' && length + 1 < sizeof name.text; pin++)
        if (isalnum((unsigned char)*pin))
            name.text[length++] = (char)tolower((unsigned char)*pin);
        else if (length > 0 && name.text[length - 1] != '-')
            name.text[length++] = '-';
    return name;
}

const char *rk_pin_version(const char *pin) {
    return strrchr(pin, '=') + 1;
}

const char *rk_find_pin(const char *const *list, const char *name) {
    for (; list && *list; list++)
        if (strcmp(rk_pin_name(*list).text, name) == 0)
            return *list;
    return NULL;
}

const char *rk_pin_at(const rk_case_pins *pins, rk_variant variant, int index) {
    const char *const *lists[] = {variant == RK_FAULTY ? pins->faulty : pins->fixed, pins->both};
    for (int i = 0; i < RK_LENGTH(lists); i++)
        for (const char *const *pin = lists[i]; pin && *pin; pin++)
            if (index-- == 0)
                return *pin;
    return NULL;
}

bool rk_has_own_pytorch(const rk_case_pins *pins, rk_variant variant) {
    return pins->python || rk_find_pin(pins->both, "torch") ||
           rk_find_pin(variant == RK_FAULTY ? pins->faulty : pins->fixed, "torch");
}

static bool is_within(const char *const *list, const char *const *other_list) {
    for (; list && *list; list++) {
        const char *other = rk_find_pin(other_list, rk_pin_name(*list).text);
        if (!other || strcmp(rk_pin_version(*list), rk_pin_version(other)) != 0)
            return false;
    }
    return true;
}

bool rk_has_fixed_release(const rk_case_pins *pins) {
    return !is_within(pins->faulty, pins->fixed) || !is_within(pins->fixed, pins->faulty);
}
