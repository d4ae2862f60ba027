#include "runtime/base/heap.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef struct rk_block {
    struct rk_block **list; // where it waits once it is given back; NULL to be freed
    struct rk_block *next;
    _Alignas(max_align_t) char memory[];
} rk_block;

#define LARGEST ((size_t)1 << 52)

enum { LARGEST_IN_SLAB = 16 << 10, SMALL_SLAB = 256 << 10, SMALL_SLABS = 32, HUGE_PAGE = 2 << 20 };

// Sizes go up in steps of 16 bytes, and from 256 on in eight steps to each doubling. Rounds
// `bytes` up to one, and returns its number.
static int round_to_size(size_t *bytes) {
    uint64_t last = *bytes ? *bytes - 1 : 0;
    int step_bits = 60 - __builtin_clzll(last | 128);
    *bytes = ((last >> step_bits) + 1) << step_bits;
    return (step_bits - 4) * 8 + (int)(last >> step_bits);
}

static void free_list(rk_block **list) {
    while (*list) {
        rk_block *block = *list;
        *list = block->next;
        free(block);
    }
}

static void free_large_spares(rk_heap *heap) {
    for (int size = round_to_size(&(size_t){LARGEST_IN_SLAB}) + 1; size < RK_HEAP_SIZES; size++)
        free_list(&heap->spare[size]);
}

// A large heap goes on in huge pages. The ranks of a large job take turns at random, and with small
// pages nearly every turn would miss the TLB.
static bool add_slab(rk_heap *heap) {
    bool is_huge = heap->slab_count >= SMALL_SLABS;
    rk_block *slab = is_huge ? aligned_alloc(HUGE_PAGE, HUGE_PAGE) : malloc(SMALL_SLAB);
    if (!slab)
        return false;
    if (is_huge)
        madvise(slab, HUGE_PAGE, MADV_HUGEPAGE);
    slab->next = heap->slabs;
    heap->slabs = slab;
    heap->slab_count++;
    heap->unused = slab->memory;
    heap->room = (is_huge ? HUGE_PAGE : SMALL_SLAB) - sizeof *slab;
    return true;
}

static rk_block *new_block(rk_heap *heap, size_t bytes) {
    size_t size = sizeof(rk_block) + bytes;
    if (bytes > LARGEST_IN_SLAB)
        return malloc(size);
    if (size > heap->room && !add_slab(heap))
        return NULL;
    heap->unused += size;
    heap->room -= size;
    return (rk_block *)(heap->unused - size);
}

// Apart, so that the common path saves no registers.
__attribute__((noinline)) static void *take_new(rk_heap *heap, rk_block **list, size_t bytes) {
    rk_block *block = list ? new_block(heap, bytes) : malloc(sizeof *block + bytes);
    if (!block && list) { // the spare blocks of other sizes may be what fills the memory
        free_large_spares(heap);
        block = new_block(heap, bytes);
    }
    if (!block)
        return NULL;
    block->list = list;
    return block->memory;
}

void *rk_heap_take(rk_heap *heap, size_t bytes) {
    if (bytes > LARGEST)
        return NULL;
    rk_block **list = RK_HEAP_KEEPS_BLOCKS && heap ? &heap->spare[round_to_size(&bytes)] : NULL;
    rk_block *block = list ? *list : NULL;
    if (!block)
        return take_new(heap, list, bytes);
    *list = block->next;
    __builtin_prefetch(block->next); // in a large job, it has long left the cache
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
    free_large_spares(heap);
    free_list(&heap->slabs);
    *heap = (rk_heap){0};
}
