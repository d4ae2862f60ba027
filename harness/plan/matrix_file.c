#include "harness/plan/matrix_file.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/plan/topology_keys.h"
#include "harness/plan/topology_text.h"

enum {
    MOST_PRODUCTS = 10000,
    LONGEST_AXIS_VALUE = 100,
    MOST_COMBINATIONS = 1000000,
    MOST_EXCLUDED_TOPOLOGIES = 10000
};

#define PLATFORM_AND_CASE_KEYS "cases", "topologies", "axes", "variants", "backends", "devices"

static void *allocate(rk_matrix_file *file, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (memory && RK_PUSH(&file->owned, memory))
        return memory;
    free(memory);
    rk_error_no_memory(&file->yaml.error);
    return NULL;
}

// One value stands for a list of one.
static int length_of(rk_yaml *yaml, rk_yaml_field field) {
    if (!rk_yaml_is_list(field))
        return field.node != NULL;
    if (rk_yaml_length(yaml, field) == 0)
        rk_yaml_fail(yaml, field.node, "'%s' is an empty list; give it an item, or leave it out",
                     field.key);
    return rk_yaml_length(yaml, field);
}

static rk_yaml_field item_of(rk_yaml *yaml, rk_yaml_field field, int index) {
    return rk_yaml_is_list(field) ? rk_yaml_item(yaml, field, index) : field;
}

// Checks an item, and gives it as a selection spells it.
typedef const char *word_reader(rk_yaml *yaml, rk_yaml_field item);

static void check_patterns(rk_matrix_file *file, rk_yaml_field field) {
    rk_yaml *yaml = &file->yaml;
    for (int i = 0; i < length_of(yaml, field) && !rk_yaml_failed(yaml); i++) {
        rk_yaml_field item = item_of(yaml, field, i);
        rk_case_list cases;
        rk_error error;
        if (rk_select_cases(file->catalogue, (const char *[]){rk_yaml_text(yaml, item)}, 1, &cases,
                            &error) != RK_OK)
            rk_yaml_fail(yaml, item.node, "%s", error.message);
        free(cases.items);
    }
}

static void check_topology_text(rk_yaml *yaml, const yaml_node_t *node, const char *text) {
    rk_topology topology;
    rk_error error;
    if (rk_parse_topology(text, &topology, &error) != RK_OK)
        rk_yaml_fail(yaml, node, "%s", error.message);
}

static const char *read_topology(rk_yaml *yaml, rk_yaml_field item) {
    check_topology_text(yaml, item.node, rk_yaml_text(yaml, item));
    return rk_yaml_text(yaml, item);
}

static const char *read_topology_or_own(rk_yaml *yaml, rk_yaml_field item) {
    return strcasecmp(rk_yaml_text(yaml, item), RK_OWN_TOPOLOGIES) == 0 ? RK_OWN_TOPOLOGIES
                                                                        : read_topology(yaml, item);
}

static const char *read_variant(rk_yaml *yaml, rk_yaml_field item) {
    static const char *const names[] = {"faulty", "fixed", NULL};
    return names[rk_yaml_choice(yaml, (rk_yaml_field){item.node, "variant"}, names)];
}

static const char *read_backend(rk_yaml *yaml, rk_yaml_field item) {
    static const char *const names[] = {"sim", "mpi", "nccl", NULL};
    return names[rk_yaml_choice(yaml, (rk_yaml_field){item.node, "backend"}, names)];
}

static const char *read_device(rk_yaml *yaml, rk_yaml_field item) {
    static const char *const names[] = {"cpu", "cuda", NULL};
    return names[rk_yaml_choice(yaml, (rk_yaml_field){item.node, "device"}, names)];
}

// Leaves `*words` as it is if the key is absent.
static void read_words(rk_matrix_file *file, rk_yaml_field field, word_reader *read,
                       rk_words *words) {
    int count = length_of(&file->yaml, field);
    const char **items = count ? allocate(file, count, sizeof *items) : NULL;
    if (!items)
        return;
    *words = (rk_words){items, count, count};
    for (int i = 0; i < count; i++)
        items[i] = read(&file->yaml, item_of(&file->yaml, field, i));
}

// YAML reads [dp=2,pp=2] as two items, which is hardly ever what was meant.
static void refuse_split_topologies(rk_yaml *yaml, rk_yaml_field list) {
    for (int i = 1; rk_yaml_is_list(list) && i < rk_yaml_length(yaml, list); i++) {
        rk_yaml_field first = rk_yaml_item(yaml, list, i - 1);
        rk_yaml_field second = rk_yaml_item(yaml, list, i);
        bool are_bare = first.node->type == YAML_SCALAR_NODE &&
                        first.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                        second.node->type == YAML_SCALAR_NODE &&
                        second.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        const char *a = are_bare ? rk_yaml_text(yaml, first) : "";
        const char *b = are_bare ? rk_yaml_text(yaml, second) : "";
        if (strchr(a, '=') && strchr(b, '=') &&
            first.node->end_mark.index + 1 == second.node->start_mark.index &&
            strncmp(a, b, strcspn(a, "=") + 1) != 0)
            rk_yaml_fail(yaml, first.node,
                         "within [...] a comma ends an item, so %.40s,%.40s is two topologies; put "
                         "quotes around each",
                         a, b);
    }
}

// "dp=2", however the file spells the number.
static rk_label axis_pair(rk_yaml *yaml, rk_yaml_field value) {
    const char *text = rk_yaml_text(yaml, value);
    if (strlen(text) > LONGEST_AXIS_VALUE)
        rk_yaml_fail(yaml, value.node,
                     "a value of an axis has at most %d letters; list this one under 'topologies'",
                     LONGEST_AXIS_VALUE);
    return rk_yaml_is_number(value)
               ? rk_label_of("%s=%.17g", value.key, rk_yaml_real(yaml, value, 0, INFINITY, 0))
               : rk_label_of("%s=%s", value.key, text);
}

// Each of `before`, joined with each value of one more axis.
static rk_words extend(rk_matrix_file *file, rk_words before, rk_yaml_field axis) {
    rk_yaml *yaml = &file->yaml;
    int values = length_of(yaml, axis);
    if ((int64_t)before.count * values > MOST_PRODUCTS)
        rk_yaml_fail(yaml, axis.node, "the axes give over %d topologies", MOST_PRODUCTS);
    rk_words after = {
        rk_yaml_failed(yaml) ? NULL : allocate(file, (size_t)before.count * values, sizeof(char *)),
        0, 0};
    RK_EACH(start, before)
        for (int i = 0; i < values && after.items && !rk_yaml_failed(yaml); i++) {
            rk_label pair = axis_pair(yaml, item_of(yaml, axis, i));
            size_t size = strlen(*start) + strlen(pair.text) + sizeof ",";
            char *text = allocate(file, size, 1);
            if (text)
                rk_text_append(text, size, "%s%s%s", *start, **start ? "," : "", pair.text);
            after.items[after.count++] = text;
        }
    return rk_yaml_failed(yaml) ? (rk_words){0} : after;
}

// Members of SyncBatchNorm groups mean something only beside a `dp`, and so are checked later.
static void check_axis_value(rk_yaml *yaml, rk_yaml_field value) {
    const char *text = rk_yaml_text(yaml, value);
    if (strpbrk(text, ",="))
        rk_yaml_fail(yaml, value.node, "'%.60s' is not one value of %s; a list is written [1, 2]",
                     text, value.key);
    if (strcmp(value.key, "bn") != 0 || !strpbrk(text, "+/"))
        check_topology_text(yaml, value.node, axis_pair(yaml, value).text);
}

static rk_words read_axes(rk_matrix_file *file, rk_yaml_field axes, bool excludes) {
    rk_yaml *yaml = &file->yaml;
    const char *keys[RK_MAX_TOPOLOGY_KEYS + 1] = {NULL};
    for (int i = 0; i < rk_topology_key_count; i++)
        keys[i] = rk_topology_keys[i].name;
    if (!axes.node || !rk_yaml_is_mapping(yaml, axes.node, "axes", keys))
        return (rk_words){0};
    static const char *const nothing[] = {""};
    rk_words product = {(const char **)nothing, 1, 0};
    for (const char *const *key = keys; *key; key++) {
        rk_yaml_field axis = rk_yaml_optional(yaml, axes.node, *key);
        for (int i = 0; i < length_of(yaml, axis); i++)
            check_axis_value(yaml, item_of(yaml, axis, i));
        if (axis.node)
            product = extend(file, product, axis);
    }
    if (product.items == nothing) {
        rk_yaml_fail(yaml, axes.node, "'axes' is empty; give it a key, or leave it out");
        return (rk_words){0};
    }
    for (int i = 0; i < product.count && !excludes; i++)
        check_topology_text(yaml, axes.node, product.items[i]);
    return product;
}

static void read_seeds(rk_matrix_file *file, rk_yaml_field field, rk_selection *selection) {
    rk_yaml *yaml = &file->yaml;
    int count = length_of(yaml, field);
    rk_seeds *items = count ? allocate(file, count, sizeof *items) : NULL;
    if (!items)
        return;
    selection->seeds.items = items;
    selection->seeds.count = count;
    for (int i = 0; i < count; i++)
        items[i] =
            rk_yaml_is_list(field)
                ? (rk_seeds){rk_yaml_integer(yaml, rk_yaml_item(yaml, field, i), 0, INT_MAX, 0), 1}
                : (rk_seeds){0, rk_yaml_integer(yaml, field, 1, RK_MAX_SEEDS, 1)};
}

// A selection is walked through in full, and each step of it is held against every exclusion.
static void limit_the_work(rk_matrix_file *file, const yaml_node_t *mapping,
                           const rk_selection *selection, bool excludes) {
    rk_case_list cases = {0};
    rk_error ignored; // the patterns have been checked
    if (!excludes && !rk_yaml_failed(&file->yaml))
        rk_select_cases(file->catalogue, selection->patterns.items, selection->patterns.count,
                        &cases, &ignored);
    free(cases.items);
    double topologies = fmax(selection->topologies.count + selection->partial_topologies.count, 1);
    file->excluded_topologies += excludes ? topologies : 0;
    file->combinations += cases.count * topologies * fmax(selection->backends.count, 1) *
                          fmax(selection->devices.count, 1) * fmax(selection->seeds.count, 1);
    if (file->combinations > MOST_COMBINATIONS)
        rk_yaml_fail(&file->yaml, mapping,
                     "cases, topologies, backends, devices and listed seeds give more combinations "
                     "than the limit of %d",
                     MOST_COMBINATIONS);
    if (file->excluded_topologies > MOST_EXCLUDED_TOPOLOGIES)
        rk_yaml_fail(&file->yaml, mapping, "more topologies are excluded than the limit of %d",
                     MOST_EXCLUDED_TOPOLOGIES);
}

// What the mapping leaves out stays as it is in `selection`.
static rk_selection read_entry(rk_matrix_file *file, const yaml_node_t *mapping,
                               rk_selection selection, bool excludes) {
    rk_yaml *yaml = &file->yaml;
    rk_yaml_field topologies = rk_yaml_optional(yaml, mapping, "topologies");
    rk_yaml_field axes = rk_yaml_optional(yaml, mapping, "axes");
    if (topologies.node || axes.node) {
        selection.topologies = (rk_words){0};
        refuse_split_topologies(yaml, topologies);
        read_words(file, topologies, excludes ? read_topology : read_topology_or_own,
                   &selection.topologies);
        selection.partial_topologies = read_axes(file, axes, excludes);
    }
    rk_yaml_field cases = rk_yaml_optional(yaml, mapping, "cases");
    read_words(file, cases, rk_yaml_text, &selection.patterns);
    check_patterns(file, cases);
    read_words(file, rk_yaml_optional(yaml, mapping, "variants"), read_variant,
               &selection.variants);
    read_words(file, rk_yaml_optional(yaml, mapping, "backends"), read_backend,
               &selection.backends);
    read_words(file, rk_yaml_optional(yaml, mapping, "devices"), read_device, &selection.devices);
    read_seeds(file, rk_yaml_optional(yaml, mapping, "seeds"), &selection);
    selection.gpus_over =
        rk_yaml_integer(yaml, rk_yaml_optional(yaml, mapping, "gpus_over"), 1, INT_MAX, 0);
    RK_EACH(backend, selection.backends)
        if (strcmp(*backend, "nccl") == 0 && selection.devices.count == 1 &&
            strcmp(selection.devices.items[0], "cpu") == 0)
            rk_yaml_fail(yaml, mapping, "the backend nccl needs the device cuda");
    limit_the_work(file, mapping, &selection, excludes);
    return selection;
}

static void read_entries(rk_matrix_file *file, rk_yaml_field list, rk_selection inherited,
                         bool excludes) {
    static const char *const include_keys[] = {PLATFORM_AND_CASE_KEYS, "seeds", NULL};
    static const char *const exclude_keys[] = {PLATFORM_AND_CASE_KEYS, "gpus_over", NULL};
    rk_yaml *yaml = &file->yaml;
    for (int i = 0; i < (rk_yaml_is_list(list) ? rk_yaml_length(yaml, list) : list.node != NULL);
         i++) {
        const yaml_node_t *entry = item_of(yaml, list, i).node;
        if (!rk_yaml_is_mapping(yaml, entry, excludes ? "an exclude" : "an include",
                                excludes ? exclude_keys : include_keys))
            return;
        if (entry->data.mapping.pairs.start == entry->data.mapping.pairs.top)
            rk_yaml_fail(yaml, entry, "this entry of '%s' is empty", list.key);
        rk_selection selection = read_entry(file, entry, inherited, excludes);
        if (!(excludes ? RK_PUSH(&file->exclusions, selection)
                       : RK_PUSH(&file->selections, selection)))
            rk_error_no_memory(&yaml->error);
    }
}

rk_status rk_matrix_file_open(rk_matrix_file *file, const char *path, const rk_catalogue *catalogue,
                              rk_error *error) {
    static const char *const keys[] = {
        PLATFORM_AND_CASE_KEYS, "seeds", "repeat", "include", "exclude", NULL};
    *file = (rk_matrix_file){.catalogue = catalogue};
    rk_yaml *yaml = &file->yaml;
    const yaml_node_t *root = rk_yaml_open(yaml, path);
    if (root && rk_yaml_is_mapping(yaml, root, "a matrix", keys)) {
        rk_selection top = read_entry(file, root, (rk_selection){0}, false);
        if (!RK_PUSH(&file->selections, top))
            rk_error_no_memory(&yaml->error);
        read_entries(file, rk_yaml_optional(yaml, root, "include"), top, false);
        read_entries(file, rk_yaml_optional(yaml, root, "exclude"), (rk_selection){0}, true);
        file->repeats =
            rk_yaml_integer(yaml, rk_yaml_optional(yaml, root, "repeat"), 1, RK_MAX_REPEATS, 1);
    }
    *error = yaml->error;
    return error->status;
}

void rk_matrix_file_close(rk_matrix_file *file) {
    RK_EACH(memory, file->owned)
        free(*memory);
    free(file->owned.items);
    free(file->selections.items);
    free(file->exclusions.items);
    rk_yaml_close(&file->yaml);
}
