#include "harness/text/yaml.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "harness/text/number.h"
#include "harness/text/spelling.h"
#include "runtime/base/array.h"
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

static bool load_document(rk_yaml *yaml, yaml_parser_t *parser, yaml_document_t *document) {
    if (yaml_parser_load(parser, document))
        return true;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR)
        rk_error_set(&yaml->error, RK_INVALID, "%s: byte %zu: not YAML text: %s", yaml->path,
                     parser->problem_offset, problem);
    else
        rk_error_set(&yaml->error, RK_INVALID, "%s:%zu:%zu: not valid YAML: %s%s", yaml->path,
                     parser->problem_mark.line + 1, parser->problem_mark.column + 1, problem,
                     parser->context ? rk_label_of(" (%s from line %zu)", parser->context,
                                                   parser->context_mark.line + 1)
                                           .text
                                     : "");
    return false;
}

static void parse(rk_yaml *yaml, const char *text, size_t size) {
    yaml_parser_t parser;
    yaml_document_t second;
    if (!yaml_parser_initialize(&parser)) {
        rk_error_no_memory(&yaml->error);
        return;
    }
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
    if (load_document(yaml, &parser, &yaml->document) && load_document(yaml, &parser, &second)) {
        if (yaml_document_get_root_node(&second))
            rk_yaml_fail(yaml, yaml_document_get_root_node(&second),
                         "a second document begins here; the file must hold one");
        yaml_document_delete(&second);
    }
    yaml_parser_delete(&parser);
}

const yaml_node_t *rk_yaml_open(rk_yaml *yaml, const char *path) {
    *yaml = (rk_yaml){.path = path};
    if (rk_file_read(path, &yaml->text, &yaml->size, &yaml->error) != RK_OK)
        return NULL;
    return rk_yaml_parse(yaml, path, yaml->text, yaml->size);
}

const yaml_node_t *rk_yaml_parse(rk_yaml *yaml, const char *path, char *text, size_t size) {
    *yaml = (rk_yaml){.path = path, .text = text, .size = size};
    parse(yaml, text, size);
    const yaml_node_t *root =
        rk_yaml_failed(yaml) ? NULL : yaml_document_get_root_node(&yaml->document);
    if (!root)
        rk_yaml_fail(yaml, NULL, "the file is empty");
    return root;
}

void rk_yaml_close(rk_yaml *yaml) {
    yaml_document_delete(&yaml->document);
    free(yaml->text);
}

static const yaml_node_t *node_at(rk_yaml *yaml, int id) {
    return yaml_document_get_node(&yaml->document, id);
}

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
        if (strcmp(words[i], nearest.typed) == 0)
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

#define FOR_EACH_PAIR(pair, node)                                                                  \
    for (const yaml_node_pair_t *pair = (node)->data.mapping.pairs.start;                          \
         pair < (node)->data.mapping.pairs.top; pair++)

static const yaml_node_pair_t *find_pair(rk_yaml *yaml, const yaml_node_t *mapping,
                                         const char *key) {
    FOR_EACH_PAIR(pair, mapping)
        if (strcmp(text_of(node_at(yaml, pair->key)), key) == 0)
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

static bool is_any_of(const yaml_node_t *node, const char *const *words, int count) {
    for (int i = 0; i < count; i++)
        if (strcasecmp(text_of(node), words[i]) == 0)
            return true;
    return false;
}

static bool is_null(const yaml_node_t *node) {
    static const char *const spellings[] = {"", "~", "null"};
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           is_any_of(node, spellings, RK_LENGTH(spellings));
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
    static const char *const yes[] = {"true", "yes", "on", "1"};
    static const char *const no[] = {"false", "no", "off", "0"};
    if (!field.node)
        return fallback;
    if (is_any_of(field.node, yes, RK_LENGTH(yes)))
        return true;
    if (!is_any_of(field.node, no, RK_LENGTH(no)))
        reject(yaml, field, "true or false");
    return false;
}

int rk_yaml_integer(rk_yaml *yaml, rk_yaml_field field, int least, int fallback) {
    double value = 0;
    if (!field.node)
        return fallback;
    const char *text = text_of(field.node);
    bool looks_octal = text[0] == '0' && text[1] && !text[strspn(text, "01234567")] &&
                       strlen(text + strspn(text, "0")) > 1;
    if (looks_octal) // YAML 1.1 and 1.2 read it differently
        reject(yaml, field, "written without a leading zero");
    else if (rk_parse_real(text, &value) && value >= least && value <= INT_MAX &&
             value == floor(value))
        return (int)value;
    reject(yaml, field, rk_label_of("a whole number from %d to %d", least, INT_MAX).text);
    return fallback;
}

double rk_yaml_real(rk_yaml *yaml, rk_yaml_field field, double least, double most,
                    double fallback) {
    double value = 0;
    if (!field.node)
        return fallback;
    if (rk_parse_real(text_of(field.node), &value) && value >= least && value <= most)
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
