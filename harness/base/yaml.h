// Reading a YAML file, with errors that name the file and line.
//
// The first failure stays in `error`, and after it every call gives its fallback. So a reader
// takes all that it needs, and checks once. A NULL node stands for a key that was left out.
// Keys and choices may have any letter case.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <yaml.h>

#include "runtime/base/error.h"

// The bytes are limited in the file, and again with its aliases written out.
enum { RK_MAX_YAML_BYTES = 1 << 20, RK_MAX_YAML_NESTING = 32, RK_MAX_YAML_ANCHORS = 1000 };

typedef struct {
    const char *path; // borrowed
    char *text;
    size_t size;
    yaml_document_t document;
    rk_error error;
} rk_yaml;

// Returns the root. Close the file whether or not this succeeds.
const yaml_node_t *rk_yaml_open(rk_yaml *yaml, const char *path);
// The same from a file's bytes, which it takes over, and frees.
const yaml_node_t *rk_yaml_parse(rk_yaml *yaml, const char *path, char *text, size_t size);
void rk_yaml_close(rk_yaml *yaml);

static inline bool rk_yaml_failed(const rk_yaml *yaml) {
    return yaml->error.status != RK_OK;
}

void rk_yaml_fail(rk_yaml *yaml, const yaml_node_t *node, const char *format, ...) RK_PRINTF(3, 4);

// Checks that a node is a mapping, with no key twice and none but these. `keys` ends with NULL,
// and may itself be NULL to allow any.
bool rk_yaml_is_mapping(rk_yaml *yaml, const yaml_node_t *node, const char *what,
                        const char *const *keys);

// A mapping's value under a key, with the key for messages. A null value is an error.
typedef struct {
    const yaml_node_t *node;
    const char *key;
} rk_yaml_field;

rk_yaml_field rk_yaml_optional(rk_yaml *yaml, const yaml_node_t *mapping, const char *key);
rk_yaml_field rk_yaml_required(rk_yaml *yaml, const yaml_node_t *mapping, const char *key);

// The keys of a mapping that takes any, in order, each with its value. The node is NULL after the
// last.
rk_yaml_field rk_yaml_key(rk_yaml *yaml, rk_yaml_field mapping, int index, rk_yaml_field *value);

bool rk_yaml_is_list(rk_yaml_field field);
int rk_yaml_length(rk_yaml *yaml, rk_yaml_field list);
rk_yaml_field rk_yaml_item(rk_yaml *yaml, rk_yaml_field list, int index);

const char *rk_yaml_text(rk_yaml *yaml, rk_yaml_field field); // falls back to ""
bool rk_yaml_boolean(rk_yaml *yaml, rk_yaml_field field, bool fallback);
bool rk_yaml_is_number(rk_yaml_field field);
int rk_yaml_integer(rk_yaml *yaml, rk_yaml_field field, int least, int most, int fallback);
double rk_yaml_real(rk_yaml *yaml, rk_yaml_field field, double least, double most, double fallback);

// The index of the field's text among `words`, which ends with NULL. Falls back to 0.
int rk_yaml_choice(rk_yaml *yaml, rk_yaml_field field, const char *const *words);
