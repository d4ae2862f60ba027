#include "harness/diagnose/flight_recorder/parsed_value.h"

#include <stdlib.h>
#include <string.h>

struct rk_arena_block {
    struct rk_arena_block *previous;
    char bytes[];
};

// `size` is a multiple of a pointer's, which keeps everything aligned.
static void *allocate(rk_arena *arena, size_t size) {
    enum { USUAL_BLOCK = 1 << 16 };
    if (size > arena->free) {
        size_t room = size > USUAL_BLOCK ? size : USUAL_BLOCK;
        struct rk_arena_block *block =
            arena->total + room <= RK_MAX_ARENA_BYTES ? malloc(sizeof *block + room) : NULL;
        if (!block)
            return NULL;
        block->previous = arena->last;
        *arena = (rk_arena){.last = block, .free = room, .total = arena->total + room};
    }
    arena->free -= size;
    return arena->last->bytes + arena->free;
}

void rk_arena_close(rk_arena *arena) {
    while (arena->last) {
        struct rk_arena_block *block = arena->last;
        arena->last = block->previous;
        free(block);
    }
    *arena = (rk_arena){0};
}

rk_parsed *rk_parsed_new(rk_arena *arena, rk_parsed value) {
    rk_parsed *copy = allocate(arena, sizeof value);
    if (copy)
        *copy = value;
    return copy;
}

bool rk_parsed_extend(rk_arena *arena, rk_parsed *container, rk_parsed *const *items, int count) {
    if (count == 0)
        return true;
    if (container->count + count > container->capacity) {
        int capacity = 2 * container->count + count;
        rk_parsed **grown = allocate(arena, capacity * sizeof *grown);
        if (!grown)
            return false;
        if (container->count)
            memcpy(grown, container->items, container->count * sizeof *grown);
        container->items = grown;
        container->capacity = capacity;
    }
    memcpy(container->items + container->count, items, count * sizeof *items);
    container->count += count;
    return true;
}

int rk_parsed_length(const rk_parsed *list) {
    return list && list->kind == RK_PARSED_LIST ? list->count : 0;
}

const rk_parsed *rk_parsed_at(const rk_parsed *list, int index) {
    return index < rk_parsed_length(list) ? list->items[index] : NULL;
}

static bool has_text(const rk_parsed *value, const char *text, size_t length) {
    return value && value->kind == RK_PARSED_TEXT && (size_t)value->count == length &&
           memcmp(value->text, text, length) == 0;
}

const rk_parsed *rk_parsed_field(const rk_parsed *dict, const char *key) {
    size_t length = strlen(key);
    for (int i = 0; dict && dict->kind == RK_PARSED_DICT && i + 1 < dict->count; i += 2)
        if (has_text(dict->items[i], key, length))
            return dict->items[i + 1];
    return NULL;
}

bool rk_parsed_says(const rk_parsed *value, const char *text) {
    return has_text(value, text, strlen(text));
}

void rk_parsed_copy_text(const rk_parsed *value, char *buffer, size_t size) {
    buffer[0] = '\0';
    if (!value || value->kind != RK_PARSED_TEXT)
        return;
    size_t length = value->count;
    size_t kept = length < size ? length : size - 1;
    memcpy(buffer, value->text + length - kept, kept);
    if (kept < length)
        memset(buffer, '.', strlen("..."));
    buffer[kept] = '\0';
}
