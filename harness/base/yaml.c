#include "harness/base/yaml.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "harness/base/parse_number.h"
#include "harness/base/spelling.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

void rk_yaml_fail(rk_yaml *yaml, const yaml_node_t *node, const char *format, ...) {
    if (rk_yaml_failed(yaml))
        return;
    va_list arguments;
    va_start(arguments, format);
    rk_error_vset(&yaml->error, RK_INVALID, format, arguments);
    va_end(arguments);
    rk_error_prefix(&yaml->error, "%s:%zu", yaml->path, node ? node->start_mark.line + 1 : 1);
}

static const yaml_node_t *node_at(rk_yaml *yaml, int id) {
    return yaml_document_get_node(&yaml->document, id);
}

#define FOR_EACH_PAIR(pair, node)                                                                  \
    for (const yaml_node_pair_t *pair = (node)->data.mapping.pairs.start;                          \
         pair < (node)->data.mapping.pairs.top; pair++)

// Loading

static void explain_problem(rk_yaml *yaml, const yaml_parser_t *parser) {
    if (parser->error == YAML_MEMORY_ERROR) {
        rk_error_no_memory(&yaml->error);
    } else if (parser->error == YAML_READER_ERROR) {
        size_t line = 1;
        for (size_t i = 0; i < parser->problem_offset && i < yaml->size; i++)
            line += yaml->text[i] == '\n';
        rk_error_set(&yaml->error, RK_INVALID,
                     "%s:%zu: byte %zu: not YAML text in UTF-8 or UTF-16: %s", yaml->path, line,
                     parser->problem_offset, parser->problem);
    } else {
        bool at_tab = parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t';
        rk_error_set(&yaml->error, RK_INVALID, "%s:%zu:%zu: not valid YAML: %s", yaml->path,
                     parser->problem_mark.line + 1, parser->problem_mark.column + 1,
                     at_tab ? "there is a tab; indent with spaces" : parser->problem);
        if (parser->context && !at_tab)
            rk_text_append(yaml->error.message, sizeof yaml->error.message, " (%s from line %zu)",
                           parser->context, parser->context_mark.line + 1);
    }
}

// libyaml's time grows with the square of the nesting and of the anchors, so they are counted
// first.
static void check_nesting(rk_yaml *yaml, yaml_parser_t *parser) {
    int depth = 0;
    int anchors = 0;
    for (yaml_event_t event;
         !rk_yaml_failed(yaml) && yaml_parser_parse(parser, &event) && event.type != YAML_NO_EVENT;
         yaml_event_delete(&event)) {
        const yaml_node_t place = {.start_mark = event.start_mark};
        yaml_event_type_t type = event.type;
        depth += (type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT) -
                 (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
        anchors += (type == YAML_SCALAR_EVENT && event.data.scalar.anchor) ||
                   (type == YAML_SEQUENCE_START_EVENT && event.data.sequence_start.anchor) ||
                   (type == YAML_MAPPING_START_EVENT && event.data.mapping_start.anchor);
        if (depth > RK_MAX_YAML_NESTING)
            rk_yaml_fail(yaml, &place, "the nesting is deeper than the limit of %d levels",
                         RK_MAX_YAML_NESTING);
        if (anchors > RK_MAX_YAML_ANCHORS)
            rk_yaml_fail(yaml, &place, "there are more anchors than the limit of %d",
                         RK_MAX_YAML_ANCHORS);
        if (type == YAML_SCALAR_EVENT &&
            memchr(event.data.scalar.value, 0, event.data.scalar.length))
            rk_yaml_fail(yaml, &place, "text may not hold a NUL");
    }
}

static void load(rk_yaml *yaml, yaml_parser_t *parser) {
    yaml_document_t second;
    if (!yaml_parser_load(parser, &yaml->document) || !yaml_parser_load(parser, &second))
        return;
    if (yaml_document_get_root_node(&second))
        rk_yaml_fail(yaml, yaml_document_get_root_node(&second),
                     "a second document begins here; the file must hold one");
    yaml_document_delete(&second);
}

static void make_pass(rk_yaml *yaml, void (*pass)(rk_yaml *yaml, yaml_parser_t *parser)) {
    yaml_parser_t parser;
    if (rk_yaml_failed(yaml))
        return;
    if (!yaml_parser_initialize(&parser)) {
        rk_error_no_memory(&yaml->error);
        return;
    }
    yaml_parser_set_input_string(&parser, (const unsigned char *)yaml->text, yaml->size);
    pass(yaml, &parser);
    if (parser.error != YAML_NO_ERROR)
        explain_problem(yaml, &parser);
    yaml_parser_delete(&parser);
}

// Takes from `room` the least that a node would fill with its aliases written out.
static void write_out(rk_yaml *yaml, const yaml_node_t *node, int depth, int64_t *room) {
    *room -= node->type == YAML_SCALAR_NODE && node->data.scalar.length
                 ? (int64_t)node->data.scalar.length
                 : 1;
    if (depth > RK_MAX_YAML_NESTING)
        rk_yaml_fail(yaml, node,
                     "through aliases, the nesting is deeper than the limit of %d levels",
                     RK_MAX_YAML_NESTING);
    if (*room < 0)
        rk_yaml_fail(yaml, node,
                     "with its aliases written out, the file is larger than the limit of %s",
                     rk_bytes_label(RK_MAX_YAML_BYTES).text);
    if (rk_yaml_failed(yaml))
        return;
    if (node->type == YAML_SEQUENCE_NODE)
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             item < node->data.sequence.items.top; item++)
            write_out(yaml, node_at(yaml, *item), depth + 1, room);
    if (node->type == YAML_MAPPING_NODE)
        FOR_EACH_PAIR(pair, node) {
            write_out(yaml, node_at(yaml, pair->key), depth + 1, room);
            write_out(yaml, node_at(yaml, pair->value), depth + 1, room);
        }
}

const yaml_node_t *rk_yaml_open(rk_yaml *yaml, const char *path) {
    *yaml = (rk_yaml){.path = path};
    if (rk_file_read(path, RK_MAX_YAML_BYTES, &yaml->text, &yaml->size, &yaml->error) != RK_OK)
        return NULL;
    return rk_yaml_parse(yaml, path, yaml->text, yaml->size);
}

const yaml_node_t *rk_yaml_parse(rk_yaml *yaml, const char *path, char *text, size_t size) {
    *yaml = (rk_yaml){.path = path, .text = text, .size = size};
    make_pass(yaml, check_nesting);
    make_pass(yaml, load);
    const yaml_node_t *root =
        rk_yaml_failed(yaml) ? NULL : yaml_document_get_root_node(&yaml->document);
    if (root)
        write_out(yaml, root, 0, &(int64_t){RK_MAX_YAML_BYTES});
    else
        rk_yaml_fail(yaml, NULL, "the file is empty");
    return rk_yaml_failed(yaml) ? NULL : root;
}

void rk_yaml_close(rk_yaml *yaml) {
    yaml_document_delete(&yaml->document);
    free(yaml->text);
}

// Reading

static const char *text_of(const yaml_node_t *node) {
    if (node->type == YAML_SCALAR_NODE)
        return (const char *)node->data.scalar.value;
    return node->type == YAML_SEQUENCE_NODE ? "[...]" : "{...}";
}

// The index of a node's text among the words. -1 after a failure, which offers what would do.
static int find_word(rk_yaml *yaml, const yaml_node_t *node, const char *const *words,
                     const char *what) {
    rk_nearest nearest = {.typed = text_of(node)};
    char choices[RK_MESSAGE_SIZE] = "";
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], nearest.typed) == 0)
            return i;
    for (int i = 0; words[i]; i++) {
        rk_nearest_offer(&nearest, words[i]);
        rk_text_append(choices, sizeof choices, "%s%s", i ? ", " : "", words[i]);
    }
    if (rk_nearest_slip(&nearest))
        rk_yaml_fail(yaml, node, "'%.60s' is no %s; did you mean '%s'?", nearest.typed, what,
                     nearest.best);
    else
        rk_yaml_fail(yaml, node, "'%.60s' is no %s; choose from: %s", nearest.typed, what, choices);
    return -1;
}

static const yaml_node_pair_t *find_pair(rk_yaml *yaml, const yaml_node_t *mapping,
                                         const char *key) {
    FOR_EACH_PAIR(pair, mapping)
        if (strcasecmp(text_of(node_at(yaml, pair->key)), key) == 0)
            return pair;
    return NULL;
}

bool rk_yaml_is_mapping(rk_yaml *yaml, const yaml_node_t *node, const char *what,
                        const char *const *keys) {
    if (!node || node->type != YAML_MAPPING_NODE) {
        rk_yaml_fail(yaml, node, "%s must be a mapping of keys to values", what);
        return false;
    }
    FOR_EACH_PAIR(pair, node) {
        const yaml_node_t *key = node_at(yaml, pair->key);
        if (!keys || rk_yaml_failed(yaml))
            break;
        if (find_word(yaml, key, keys, rk_label_of("key of %s", what).text) >= 0 &&
            find_pair(yaml, node, text_of(key)) != pair)
            rk_yaml_fail(yaml, key, "'%s' is given twice", text_of(key));
    }
    return !rk_yaml_failed(yaml);
}

static bool is_null(const yaml_node_t *node) {
    const char *text = text_of(node);
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!text[0] || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

rk_yaml_field rk_yaml_optional(rk_yaml *yaml, const yaml_node_t *mapping, const char *key) {
    const yaml_node_pair_t *pair = rk_yaml_failed(yaml) ? NULL : find_pair(yaml, mapping, key);
    const yaml_node_t *value = pair ? node_at(yaml, pair->value) : NULL;
    if (value && is_null(value))
        rk_yaml_fail(yaml, node_at(yaml, pair->key),
                     "'%s' has no value; give it one, or leave it out", key);
    return (rk_yaml_field){rk_yaml_failed(yaml) ? NULL : value, key};
}

rk_yaml_field rk_yaml_required(rk_yaml *yaml, const yaml_node_t *mapping, const char *key) {
    rk_yaml_field field = rk_yaml_optional(yaml, mapping, key);
    if (!field.node)
        rk_yaml_fail(yaml, mapping, "'%s' is missing", key);
    return field;
}

rk_yaml_field rk_yaml_key(rk_yaml *yaml, rk_yaml_field mapping, int index, rk_yaml_field *value) {
    if (mapping.node &&
        rk_yaml_is_mapping(yaml, mapping.node, rk_label_of("'%s'", mapping.key).text, NULL))
        FOR_EACH_PAIR(pair, mapping.node)
            if (index-- == 0) {
                *value =
                    (rk_yaml_field){node_at(yaml, pair->value), text_of(node_at(yaml, pair->key))};
                if (is_null(value->node))
                    rk_yaml_fail(yaml, node_at(yaml, pair->key),
                                 "'%.60s' has no value; give it one, if only \"\"", value->key);
                return (rk_yaml_field){node_at(yaml, pair->key), mapping.key};
            }
    return (rk_yaml_field){NULL, mapping.key};
}

static void reject(rk_yaml *yaml, rk_yaml_field field, const char *wanted) {
    rk_yaml_fail(yaml, field.node, "'%s' must be %s, not '%.60s'", field.key, wanted,
                 text_of(field.node));
}

bool rk_yaml_is_list(rk_yaml_field field) {
    return field.node && field.node->type == YAML_SEQUENCE_NODE;
}

int rk_yaml_length(rk_yaml *yaml, rk_yaml_field list) {
    if (rk_yaml_is_list(list))
        return (int)(list.node->data.sequence.items.top - list.node->data.sequence.items.start);
    if (list.node)
        reject(yaml, list, "a list");
    return 0;
}

rk_yaml_field rk_yaml_item(rk_yaml *yaml, rk_yaml_field list, int index) {
    bool present = index < rk_yaml_length(yaml, list) && list.node;
    return (rk_yaml_field){
        present ? node_at(yaml, list.node->data.sequence.items.start[index]) : NULL, list.key};
}

const char *rk_yaml_text(rk_yaml *yaml, rk_yaml_field field) {
    if (field.node && field.node->type != YAML_SCALAR_NODE)
        reject(yaml, field, "text");
    return field.node && !rk_yaml_failed(yaml) ? text_of(field.node) : "";
}

bool rk_yaml_boolean(rk_yaml *yaml, rk_yaml_field field, bool fallback) {
    bool value = fallback;
    if (field.node && !rk_parse_boolean(text_of(field.node), &value))
        reject(yaml, field, "true or false");
    return value;
}

// Without the underscores that YAML 1.1 and Python allow between digits. Empty if it is too long.
static rk_label numeral_of(const yaml_node_t *node) {
    rk_label numeral = {""};
    const char *text = text_of(node);
    if (strlen(text) < sizeof numeral.text)
        for (int i = 0, length = 0; text[i]; i++)
            if (text[i] != '_' || i == 0 || !isdigit((unsigned char)text[i - 1]) ||
                !isdigit((unsigned char)text[i + 1]))
                numeral.text[length++] = text[i];
    return numeral;
}

// YAML 1.1 reads 010 as eight, and YAML 1.2 as ten.
static bool looks_octal(const char *numeral) {
    numeral += numeral[0] == '+';
    return numeral[0] == '0' && !numeral[strspn(numeral, "01234567")] &&
           strlen(numeral + strspn(numeral, "0")) > 1;
}

static bool read_number(rk_yaml *yaml, rk_yaml_field field, double least, double most,
                        double *value) {
    rk_label numeral = numeral_of(field.node);
    if (looks_octal(numeral.text))
        reject(yaml, field, "written without a leading zero");
    return !rk_yaml_failed(yaml) && rk_parse_real(numeral.text, value) && *value >= least &&
           *value <= most;
}

bool rk_yaml_is_number(rk_yaml_field field) {
    return field.node && rk_parse_real(numeral_of(field.node).text, &(double){0});
}

int rk_yaml_integer(rk_yaml *yaml, rk_yaml_field field, int least, int most, int fallback) {
    double value = 0;
    if (!field.node)
        return fallback;
    if (read_number(yaml, field, least, most, &value) && value == floor(value))
        return (int)value;
    reject(yaml, field, rk_label_of("a whole number from %d to %d", least, most).text);
    return fallback;
}

double rk_yaml_real(rk_yaml *yaml, rk_yaml_field field, double least, double most,
                    double fallback) {
    double value = 0;
    if (!field.node)
        return fallback;
    if (read_number(yaml, field, least, most, &value))
        return value;
    reject(yaml, field,
           isinf(most) ? rk_label_of("a number, at least %g", least).text
                       : rk_label_of("a number from %g to %g", least, most).text);
    return fallback;
}

int rk_yaml_choice(rk_yaml *yaml, rk_yaml_field field, const char *const *words) {
    int index = field.node
                    ? find_word(yaml, field.node, words, rk_label_of("known %s", field.key).text)
                    : 0;
    return index < 0 ? 0 : index;
}
