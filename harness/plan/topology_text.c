#include "harness/plan/topology_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "harness/base/parse_number.h"
#include "harness/plan/topology_keys.h"

#define APPEND(out, ...) rk_text_append((out)->text, sizeof(out)->text, __VA_ARGS__)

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

// packaging/completion.bash takes the keys from this message.
static rk_status refuse_key(const char *name, rk_error *error) {
    rk_topology_text keys = {""};
    for (int i = 0; i < rk_topology_key_count; i++) {
        const char *separator = i + 1 < rk_topology_key_count ? ", " : " and ";
        APPEND(&keys, "%s%s", i ? separator : "", rk_topology_keys[i].name);
    }
    return rk_error_set(error, RK_INVALID, "'%s' is no key; the keys are %s", name, keys.text);
}

// `values` gets a piece of the text for each key that is given, at the key's index.
static rk_status split_pairs(char *text, char *values[], rk_error *error) {
    for (char *pair = NULL; (pair = strsep(&text, ","));) {
        char *value = pair;
        const char *name = strsep(&value, "=");
        if (!value || !*value)
            return rk_error_set(error, RK_INVALID,
                                "'%s' is not of the form key=value, as in dp=2,accum=4", name);
        int found = 0;
        while (found < rk_topology_key_count && strcmp(name, rk_topology_keys[found].name) != 0)
            found++;
        if (found == rk_topology_key_count)
            return refuse_key(name, error);
        if (values[found])
            return rk_error_set(error, RK_INVALID, "%s is given twice", name);
        values[found] = value;
    }
    return RK_OK;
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

// `*value` starts as the key's default.
static bool parse_value(const rk_topology_key *key, const char *text, int64_t *value) {
    if (key->kind == RK_KIND_BYTES)
        return strcmp(text, "none") == 0 || (rk_parse_bytes(text, value) && *value >= key->least);
    if (key->kind == RK_KIND_BOOLEAN) {
        bool is_on = false;
        bool is_valid = rk_parse_boolean(text, &is_on);
        *value = is_on;
        return is_valid;
    }
    if (key->kind == RK_KIND_ENUM) {
        for (*value = 0; *value <= key->most; ++*value)
            if (key->words[*value] && strcmp(text, key->words[*value]) == 0)
                return true;
        return false;
    }
    return (key->kind == RK_KIND_BN_GROUPS && strcmp(text, "all") == 0) ||
           rk_parse_integer(text, key->least, key->most, value);
}

static rk_label expected_values(const rk_topology_key *key) {
    if (key->expected)
        return rk_label_of("%s", key->expected);
    if (key->kind == RK_KIND_BYTES)
        return rk_label_of("a size in bytes such as 4096, 64K or 2G");
    if (key->kind == RK_KIND_BOOLEAN)
        return rk_label_of("0 or 1");
    return rk_label_of("%sa whole number from %d to %d", key->auto_offset ? "auto or " : "",
                       key->least, key->most);
}

static rk_status read_value(const rk_topology_key *key, char *text, rk_topology *topology,
                            rk_error *error) {
    if (key->kind == RK_KIND_BN_GROUPS && strpbrk(text, "+/"))
        return read_bn_members(text, topology, error);
    int64_t value = rk_key_default(key);
    if (key->auto_offset && strcmp(text, "auto") == 0)
        rk_key_set_auto(key, topology);
    else if (!parse_value(key, text, &value))
        return rk_error_set(error, RK_INVALID, "%s must be %s, not '%s'", key->name,
                            expected_values(key).text, text);
    rk_key_set(key, topology, value);
    return RK_OK;
}

static rk_status read_values(char *values[], rk_topology *topology, rk_error *error) {
    for (int i = 0; i < rk_topology_key_count; i++)
        if (values[i] && read_value(&rk_topology_keys[i], values[i], topology, error) != RK_OK)
            return error->status;
    double ranks = (double)topology->dp * topology->pp * topology->tp * topology->cp; // up to 2^68
    if (ranks > RK_MAX_RANKS)
        return rk_error_set(error, RK_INVALID,
                            "dp times pp times tp%s is %.0f ranks, and the most is %d",
                            topology->cp > 1 ? " times cp" : "", ranks, RK_MAX_RANKS);
    if (ranks / topology->dp * topology->restart > RK_MAX_RANKS)
        return rk_error_set(error, RK_INVALID, "restart=%d makes more than %d ranks",
                            topology->restart, RK_MAX_RANKS);
    return RK_OK;
}

rk_status rk_parse_topology(const char *text, rk_topology *topology, rk_error *error) {
    *topology = RK_ONE_RANK;
    rk_topology_text copy;
    char *values[RK_MAX_TOPOLOGY_KEYS] = {0};
    if (!normalize(text, &copy))
        rk_error_set(error, RK_INVALID, "it is longer than %zu letters", sizeof copy.text - 2);
    else if (split_pairs(copy.text, values, error) == RK_OK &&
             read_values(values, topology, error) == RK_OK)
        return RK_OK;
    return rk_error_prefix(error, "topology '%.80s'", text);
}

static void begin_key(rk_topology_text *out, const rk_topology_key *key) {
    APPEND(out, "%s%s=", out->text[0] ? "," : "", key->name);
}

static void write_bytes(rk_topology_text *out, int64_t bytes) {
    static const char *const units[] = {"", "K", "M", "G", "T"};
    int unit = 0;
    for (; bytes % 1024 == 0 && unit + 1 < RK_LENGTH(units); unit++)
        bytes /= 1024;
    APPEND(out, "%" PRId64 "%s", bytes, units[unit]);
}

static void write_bn(rk_topology_text *out, const rk_topology_key *key,
                     const rk_topology *topology) {
    int size = rk_bn_size(topology, 0);
    bool by_size = true;
    for (int index = 0; topology->bn == RK_BN_LISTED && index < topology->dp; index++)
        by_size = by_size && rk_bn_leader(topology, index) == index - index % size;
    if (by_size && size == topology->dp)
        return;
    begin_key(out, key);
    if (by_size)
        APPEND(out, "%d", size);
    for (int leader = 0; !by_size && leader < topology->dp; leader++)
        for (int index = leader; index < topology->dp; index++)
            if (rk_bn_leader(topology, index) == leader)
                APPEND(out, "%s%d", index == 0 ? "" : index == leader ? "/" : "+", index);
}

static void write_value(rk_topology_text *out, const rk_topology_key *key,
                        const rk_topology *topology) {
    int64_t value = rk_key_value(key, topology);
    if (value == rk_key_default(key) && !rk_key_is_auto(key, topology))
        return;
    begin_key(out, key);
    if (rk_key_is_auto(key, topology))
        APPEND(out, "auto");
    else if (key->kind == RK_KIND_BYTES)
        write_bytes(out, value);
    else if (key->kind == RK_KIND_ENUM && value <= key->most && key->words[value])
        APPEND(out, "%s", key->words[value]);
    else
        APPEND(out, "%" PRId64, value);
}

rk_topology_text rk_format_topology(const rk_topology *topology) {
    rk_topology_text out = {""};
    for (int i = 0; i < rk_topology_key_count; i++)
        if (rk_topology_keys[i].kind == RK_KIND_BN_GROUPS)
            write_bn(&out, &rk_topology_keys[i], topology);
        else
            write_value(&out, &rk_topology_keys[i], topology);
    if (!out.text[0])
        APPEND(&out, "dp=1");
    return out;
}

// It does if those keys, put in place of its own, change nothing.
bool rk_topology_agrees_with(const rk_topology *topology, const char *partial) {
    const rk_topology_text before = rk_format_topology(topology);
    rk_topology_text own = before;
    rk_topology_text named;
    char *values[RK_MAX_TOPOLOGY_KEYS] = {0};
    char *replacements[RK_MAX_TOPOLOGY_KEYS] = {0};
    rk_error ignored;
    if (!normalize(partial, &named) || split_pairs(own.text, values, &ignored) != RK_OK ||
        split_pairs(named.text, replacements, &ignored) != RK_OK)
        return false;
    for (int i = 0; i < rk_topology_key_count; i++)
        values[i] = replacements[i] ? replacements[i] : values[i];
    rk_topology after = RK_ONE_RANK;
    return read_values(values, &after, &ignored) == RK_OK &&
           strcmp(rk_format_topology(&after).text, before.text) == 0;
}
