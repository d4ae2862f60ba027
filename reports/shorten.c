#include "reports/shorten.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

// With the space before it. Empty unless the text ends in a sentence that follows another.
static const char *last_sentence(const char *text) {
    const char *last = text + strlen(text);
    if (last == text || last[-1] != '.')
        return last;
    for (const char *stop = text; (stop = strstr(stop, ". ")); stop++)
        if (isupper((unsigned char)stop[2]))
            last = stop + 1;
    return last;
}

void rk_append_message(char *buffer, size_t size, const char *message) {
    size_t used = strlen(buffer);
    size_t room = size - used - 1;
    const char *ending = last_sentence(message);
    size_t kept = strlen("...") + strlen(ending);
    if (strlen(message) <= room || !ending[0] || kept >= room) {
        snprintf(buffer + used, size - used, "%s", message);
        return;
    }
    size_t start = room - kept;
    while (start > 0 && (message[start] & 0xc0) == 0x80) // within a character of UTF-8
        start--;
    snprintf(buffer + used, size - used, "%.*s...%s", (int)start, message, ending);
}
