// Plain data, as a pickle or a JSON text holds it. Jansson's trees would serve, but take several
// times as long to build, and a large job's dumps come to a gigabyte.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/base/error.h"

typedef enum {
    RK_PARSED_NONE,
    RK_PARSED_INTEGER, // or a truth value
    RK_PARSED_REAL,    // or an integer beyond 64 bits; no field needs its value
    RK_PARSED_TEXT,
    RK_PARSED_LIST, // or a tuple
    RK_PARSED_DICT, // its items are keys and values in turn
} rk_parsed_kind;

// A pickle's values may share their items or hold themselves, so never walk one to its depths.
typedef struct rk_parsed {
    rk_parsed_kind kind;
    int count, capacity; // of the items, or of the text's bytes
    union {
        int64_t integer;
        const char *text; // within the parsed bytes, and without a NUL
        struct rk_parsed **items;
    };
} rk_parsed;

enum { RK_MAX_NESTING = 64, RK_MAX_DUMP_BYTES = 1 << 28, RK_MAX_ARENA_BYTES = 1 << 30 };

// Owns values. A zeroed one is empty.
typedef struct {
    struct rk_arena_block *last;
    size_t free, total;
} rk_arena;

void rk_arena_close(rk_arena *arena);

// NULL and false if the arena is full, or memory ran out.
rk_parsed *rk_parsed_new(rk_arena *arena, rk_parsed value);
bool rk_parsed_extend(rk_arena *arena, rk_parsed *container, rk_parsed *const *items, int count);

// These take NULL, or a value of another kind, for one that has nothing.
int rk_parsed_length(const rk_parsed *list);
const rk_parsed *rk_parsed_at(const rk_parsed *list, int index);
const rk_parsed *rk_parsed_field(const rk_parsed *dict, const char *key);
bool rk_parsed_says(const rk_parsed *value, const char *text);
// Copies as much of a text's end as fits, since that is the telling part of a path.
void rk_parsed_copy_text(const rk_parsed *value, char *buffer, size_t size);

// Both take up to RK_MAX_DUMP_BYTES, which must outlive the values. An error names the byte.

// Protocols 2 to 5. An opcode that would import, call or build an object is an error.
rk_status rk_parse_pickle(rk_arena *arena, const char *bytes, size_t size, const rk_parsed **root,
                          rk_error *error);
// Undoes escapes in place.
rk_status rk_parse_json(rk_arena *arena, char *bytes, size_t size, const rk_parsed **root,
                        rk_error *error);
