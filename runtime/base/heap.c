#include "runtime/base/heap.h"

#include <stdint.h>
#include <stdlib.h>

typedef struct rk_block {
    struct rk_block **list; // where it waits once it is given back; NULL to be freed
    struct rk_block *next;
    _Alignas(max_align_t) char memory[];
} rk_block;

#define LARGEST ((size_t)1 << 52)

// Sizes go up in steps of 16 bytes, and from 256 on in eight steps to each doubling. Rounds
// `bytes` up to one, and returns its number.
static int round_to_size(size_t *bytes) {
    uint64_t last = *bytes ? *bytes - 1 : 0;
    int step_bits = 60 - __builtin_clzll(last | 128);
    *bytes = ((last >> step_bits) + 1) << step_bits;
    return (step_bits - 4) * 8 + (int)(last >> step_bits);
}

void *rk_heap_take(rk_heap *heap, size_t bytes) {
    if (bytes > LARGEST)
        return NULL;
    rk_block **list = RK_HEAP_KEEPS_BLOCKS && heap ? &heap->spare[round_to_size(&bytes)] : NULL;
    rk_block *block = list ? *list : NULL;
    if (block) {
        *list = block->next;
        return block->memory;
    }
    block = malloc(sizeof *block + bytes);
    if (!block && list) { // the spare blocks of other sizes may be what fills the memory
        rk_heap_close(heap);
        block = malloc(sizeof *block + bytes);
    }
    if (!block)
        return NULL;
    block->list = list;
    return block->memory;
}

void rk_heap_give(void *memory) {
    rk_block *block = memory ? (rk_block *)memory - 1 : NULL;
    if (!block || !block->list) {
        free(block);
        return;
    }
    block->next = *block->list;
    *block->list = block;
}

void rk_heap_close(rk_heap *heap) {
    for (int size = 0; size < RK_HEAP_SIZES; size++)
        while (heap->spare[size]) {
            rk_block *block = heap->spare[size];
            heap->spare[size] = block->next;
            free(block);
        }
}
