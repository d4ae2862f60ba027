#include "harness/launch/gpu/gpu_list.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/parallel/topology.h"

// Moves past a number and the spaces around it. -1 if there is none, or it is too large.
static int read_ordinal(const char **at) {
    *at += strspn(*at, " \t");
    char *end = NULL;
    long ordinal = isdigit((unsigned char)**at) ? strtol(*at, &end, 10) : -1;
    if (end)
        *at = end + strspn(end, " \t");
    return ordinal < RK_MAX_GPUS ? (int)ordinal : -1;
}

rk_status rk_parse_gpu_list(const char *text, rk_gpu_list *list, rk_error *error) {
    *list = (rk_gpu_list){0};
    bool listed[RK_MAX_GPUS] = {false};
    const char *at = text;
    do {
        int first = read_ordinal(&at);
        int last = first;
        if (*at == '-') {
            at++;
            last = read_ordinal(&at);
        }
        if (first < 0 || last < first || (*at && *at != ','))
            return rk_error_set(
                error, RK_INVALID,
                "--gpus must list GPUs by numbers from 0 to %d, such as 0,2 or 0-3, not '%s'",
                RK_MAX_GPUS - 1, text);
        for (int ordinal = first; ordinal <= last; ordinal++) {
            if (listed[ordinal])
                return rk_error_set(error, RK_INVALID, "--gpus lists GPU %d twice", ordinal);
            listed[ordinal] = true;
            list->ordinals[list->count++] = ordinal;
        }
    } while (*at++ == ',');
    return RK_OK;
}

rk_gpu_list_text rk_format_gpu_list(const rk_gpu_list *list) {
    rk_gpu_list_text result = {""};
    for (int i = 0; i < list->count; i++)
        rk_text_append(result.text, sizeof result.text, "%s%d", i ? "," : "", list->ordinals[i]);
    return result;
}

rk_gpu_list rk_gpu_share(const rk_gpu_list *list, int shares, int index) {
    rk_range run = rk_cut((rk_range){.count = list->count}, shares, index);
    rk_gpu_list share = {.count = (int)run.count};
    memcpy(share.ordinals, list->ordinals + run.first, run.count * sizeof(int));
    return share;
}
