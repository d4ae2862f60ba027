#include "harness/plan/topology_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "harness/base/number.h"

typedef enum { DP, PP, TP, DEV, BN, ACCUM, SCHEDULE, BATCH, MEM, EAGER, SP, ZERO, DTYPE, KEYS } key;

const char *const rk_topology_keys[KEYS + 1] = {
    [DP] = "dp",
    [PP] = "pp",
    [TP] = "tp",
    [DEV] = "dev",
    [BN] = "bn",
    [ACCUM] = "accum",
    [SCHEDULE] = "schedule",
    [BATCH] = "batch",
    [MEM] = "mem",
    [EAGER] = "eager",
    [SP] = "sp",
    [ZERO] = "zero",
    [DTYPE] = "dtype",
};

static const char *const schedule_names[] = {
    [RK_1F1B] = "1f1b", [RK_AFAB] = "afab", [RK_INTERLEAVED] = "interleaved"};

static int index_of(const char *word, const char *const *words, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    return -1;
}

static bool starts_a_pair(const char *text) {
    size_t length = 0;
    while (isalpha((unsigned char)text[length]))
        length++;
    return length > 0 && text[length + strspn(text + length, " \t")] == '=';
}

// Lower case and without spaces. One between two pairs stands for a comma, and one between two
// digits is kept, so that "dp=1 2" is no 12.
static bool normalize(const char *text, rk_topology_text *out) {
    size_t length = 0;
    for (bool gap = false; *text; text++) {
        unsigned char letter = *text;
        if (length + 2 >= sizeof out->text)
            return false;
        if (gap && length && out->text[length - 1] != ',' && starts_a_pair(text))
            out->text[length++] = ',';
        else if (gap && length && isdigit(letter) && isdigit((unsigned char)out->text[length - 1]))
            out->text[length++] = ' ';
        gap = isspace(letter);
        if (!gap)
            out->text[length++] = (char)tolower(letter);
    }
    out->text[length] = '\0';
    return true;
}

static rk_status split_pairs(char *text, char *values[KEYS], rk_error *error) {
    for (char *pair = NULL; (pair = strsep(&text, ","));) {
        char *value = pair;
        const char *name = strsep(&value, "=");
        int found = index_of(name, rk_topology_keys, KEYS);
        if (!value || !*value)
            return rk_error_set(error, RK_INVALID,
                                "'%s' is not of the form key=value, as in dp=2,accum=4", name);
        if (found < 0)
            return rk_error_set(
                error, RK_INVALID,
                "'%s' is no key; the keys are dp, pp, tp, dev, bn, accum, schedule, "
                "batch, mem, eager, sp, zero and dtype",
                name);
        if (values[found])
            return rk_error_set(error, RK_INVALID, "%s is given twice", name);
        values[found] = value;
    }
    return RK_OK;
}

static bool read_count(char *const values[KEYS], key which, int most, int *count, rk_error *error) {
    int64_t value = *count;
    if (values[which] && !rk_parse_integer(values[which], 1, most, &value)) {
        rk_error_set(error, RK_INVALID, "%s must be %sa whole number from 1 to %d, not '%s'",
                     rk_topology_keys[which], which == ACCUM ? "auto or " : "", most,
                     values[which]);
        return false;
    }
    *count = (int)value;
    return true;
}

static bool read_bytes(char *const values[KEYS], key which, int64_t *bytes, rk_error *error) {
    if (!values[which] || strcmp(values[which], "none") == 0)
        return true;
    if (rk_parse_bytes(values[which], bytes) && (*bytes > 0 || which == EAGER))
        return true;
    rk_error_set(error, RK_INVALID, "%s must be a size in bytes such as 4096, 64K or 2G, not '%s'",
                 rk_topology_keys[which], values[which]);
    return false;
}

static rk_status read_bn_members(char *text, rk_topology *topology, rk_error *error) {
    if (topology->dp > RK_MAX_LISTED_RANKS)
        return rk_error_set(error, RK_INVALID,
                            "bn can list the members of at most %d data-parallel ranks; give a "
                            "group size instead",
                            RK_MAX_LISTED_RANKS);
    bool listed[RK_MAX_LISTED_RANKS] = {false};
    for (char *group = NULL; (group = strsep(&text, "/"));) {
        int members[RK_MAX_LISTED_RANKS];
        int size = 0;
        int leader = RK_MAX_RANKS;
        for (const char *member = NULL; (member = strsep(&group, "+"));) {
            int64_t index = 0;
            if (!rk_parse_integer(member, 0, topology->dp - 1, &index))
                return rk_error_set(error, RK_INVALID,
                                    "bn lists '%s', but the data-parallel ranks are 0 to %d",
                                    member, topology->dp - 1);
            if (listed[index])
                return rk_error_set(error, RK_INVALID, "bn lists rank %s twice", member);
            listed[index] = true;
            members[size++] = (int)index;
            leader = index < leader ? (int)index : leader;
        }
        for (int i = 0; i < size; i++)
            rk_set_bn_leader(topology, members[i], leader);
    }
    for (int index = 0; index < topology->dp; index++)
        if (!listed[index])
            return rk_error_set(error, RK_INVALID, "bn leaves rank %d without a group", index);
    return RK_OK;
}

static rk_status read_bn(char *text, rk_topology *topology, rk_error *error) {
    int64_t size = 0;
    if (!text || strcmp(text, "all") == 0)
        return RK_OK;
    if (strpbrk(text, "+/"))
        return read_bn_members(text, topology, error);
    if (!rk_parse_integer(text, 1, RK_MAX_RANKS, &size))
        return rk_error_set(
            error, RK_INVALID,
            "bn must be a group size, or the groups' members as in 0+2/1+3, not '%s'", text);
    topology->bn = (int)size;
    return RK_OK;
}

static rk_status read_sharding(char *const values[KEYS], rk_topology *topology, rk_error *error) {
    int64_t zero = 0;
    if (values[SP] && !rk_parse_boolean(values[SP], &topology->sp))
        return rk_error_set(error, RK_INVALID, "sp must be 0 or 1, not '%s'", values[SP]);
    if (values[ZERO] && !rk_parse_integer(values[ZERO], 0, 3, &zero))
        return rk_error_set(error, RK_INVALID, "zero must be 0, 1, 2 or 3, not '%s'", values[ZERO]);
    topology->zero = (int)zero;
    return RK_OK;
}

static rk_status read_dtype(const char *text, rk_topology *topology, rk_error *error) {
    for (rk_dtype dtype = 0; text && dtype < RK_DTYPES; dtype++)
        if (rk_dtype_is_floating(dtype) && dtype != RK_F64 && !strcmp(text, rk_dtype_name(dtype))) {
            topology->dtype = dtype;
            return RK_OK;
        }
    return text ? rk_error_set(error, RK_INVALID, "dtype must be f32, bf16 or f16, not '%s'", text)
                : RK_OK;
}

static rk_status read_values(char *values[KEYS], rk_topology *topology, rk_error *error) {
    topology->auto_accum = values[ACCUM] && strcmp(values[ACCUM], "auto") == 0;
    if (!read_count(values, DP, RK_MAX_RANKS, &topology->dp, error) ||
        !read_count(values, PP, RK_MAX_RANKS, &topology->pp, error) ||
        !read_count(values, TP, RK_MAX_RANKS, &topology->tp, error) ||
        !read_count(values, DEV, RK_MAX_DEVICES, &topology->dev, error) ||
        (!topology->auto_accum &&
         !read_count(values, ACCUM, RK_MAX_MICROBATCHES, &topology->accum, error)) ||
        !read_count(values, BATCH, RK_MAX_BATCH, &topology->batch, error) ||
        !read_bytes(values, MEM, &topology->mem, error) ||
        !read_bytes(values, EAGER, &topology->eager, error))
        return error->status;
    int64_t ranks = (int64_t)topology->dp * topology->pp * topology->tp;
    if (ranks > RK_MAX_RANKS)
        return rk_error_set(error, RK_INVALID,
                            "dp times pp times tp is %" PRId64 " ranks, and the most is %d", ranks,
                            RK_MAX_RANKS);
    int schedule = values[SCHEDULE]
                       ? index_of(values[SCHEDULE], schedule_names, RK_LENGTH(schedule_names))
                       : RK_1F1B;
    if (schedule < 0)
        return rk_error_set(error, RK_INVALID,
                            "schedule must be afab, 1f1b or interleaved, not '%s'",
                            values[SCHEDULE]);
    topology->schedule = (rk_schedule)schedule;
    if (read_bn(values[BN], topology, error) != RK_OK ||
        read_sharding(values, topology, error) != RK_OK)
        return error->status;
    return read_dtype(values[DTYPE], topology, error);
}

rk_status rk_parse_topology(const char *text, rk_topology *topology, rk_error *error) {
    *topology = RK_ONE_RANK;
    rk_topology_text copy;
    char *values[KEYS] = {0};
    if (!normalize(text, &copy))
        rk_error_set(error, RK_INVALID, "it is longer than %zu letters", sizeof copy.text - 2);
    else if (split_pairs(copy.text, values, error) == RK_OK &&
             read_values(values, topology, error) == RK_OK)
        return RK_OK;
    return rk_error_prefix(error, "topology '%.80s'", text);
}

#define APPEND(out, ...) rk_text_append((out)->text, sizeof(out)->text, __VA_ARGS__)

static void begin_key(rk_topology_text *out, key which) {
    APPEND(out, "%s%s=", out->text[0] ? "," : "", rk_topology_keys[which]);
}

static void write_count(rk_topology_text *out, key which, int count, int usual) {
    if (count == usual)
        return;
    begin_key(out, which);
    APPEND(out, "%d", count);
}

static void write_bytes(rk_topology_text *out, key which, int64_t bytes) {
    static const char *const units[] = {"", "K", "M", "G", "T"};
    if (bytes == 0)
        return;
    int unit = 0;
    for (; bytes % 1024 == 0 && unit + 1 < RK_LENGTH(units); unit++)
        bytes /= 1024;
    begin_key(out, which);
    APPEND(out, "%" PRId64 "%s", bytes, units[unit]);
}

static void write_bn(rk_topology_text *out, const rk_topology *topology) {
    int size = rk_bn_size(topology, 0);
    bool by_size = true;
    for (int index = 0; topology->bn == RK_BN_LISTED && index < topology->dp; index++)
        by_size = by_size && rk_bn_leader(topology, index) == index - index % size;
    if (by_size) {
        write_count(out, BN, size, topology->dp);
        return;
    }
    begin_key(out, BN);
    for (int leader = 0; leader < topology->dp; leader++)
        for (int index = leader; index < topology->dp; index++)
            if (rk_bn_leader(topology, index) == leader)
                APPEND(out, "%s%d", index == 0 ? "" : index == leader ? "/" : "+", index);
}

rk_topology_text rk_format_topology(const rk_topology *topology) {
    rk_topology_text out = {""};
    write_count(&out, DP, topology->dp, 1);
    write_count(&out, PP, topology->pp, 1);
    write_count(&out, TP, topology->tp, 1);
    write_count(&out, DEV, topology->dev, 1);
    write_bn(&out, topology);
    write_count(&out, ACCUM, topology->accum, 1);
    if (topology->auto_accum) {
        begin_key(&out, ACCUM);
        APPEND(&out, "auto");
    }
    if (topology->schedule != RK_1F1B) {
        begin_key(&out, SCHEDULE);
        APPEND(&out, "%s", schedule_names[topology->schedule]);
    }
    write_count(&out, BATCH, topology->batch, 0);
    write_bytes(&out, MEM, topology->mem);
    write_bytes(&out, EAGER, topology->eager);
    write_count(&out, SP, topology->sp, 0);
    write_count(&out, ZERO, topology->zero, 0);
    if (topology->dtype != RK_F32) {
        begin_key(&out, DTYPE);
        APPEND(&out, "%s", rk_dtype_name(topology->dtype));
    }
    if (!out.text[0])
        APPEND(&out, "dp=1");
    return out;
}

// It does if those keys, put in place of its own, change nothing.
bool rk_topology_agrees_with(const rk_topology *topology, const char *partial) {
    const rk_topology_text before = rk_format_topology(topology);
    rk_topology_text own = before;
    rk_topology_text named;
    char *values[KEYS] = {0};
    char *replacements[KEYS] = {0};
    rk_error ignored;
    if (!normalize(partial, &named) || split_pairs(own.text, values, &ignored) != RK_OK ||
        split_pairs(named.text, replacements, &ignored) != RK_OK)
        return false;
    for (key which = 0; which < KEYS; which++)
        values[which] = replacements[which] ? replacements[which] : values[which];
    rk_topology after = RK_ONE_RANK;
    return read_values(values, &after, &ignored) == RK_OK &&
           strcmp(rk_format_topology(&after).text, before.text) == 0;
}
