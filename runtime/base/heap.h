// Host memory that is used again. A block that is given back waits for the next request of about
// its size, so a step that repeats the one before it never reaches malloc. Small blocks are cut
// from slabs.
#pragma once

#include <stddef.h>

// AddressSanitizer has to see every block come and go, so with it nothing is kept.
#ifdef __SANITIZE_ADDRESS__
#define RK_HEAP_KEEPS_BLOCKS 0
#elif defined(__has_feature)
#define RK_HEAP_KEEPS_BLOCKS (!__has_feature(address_sanitizer))
#else
#define RK_HEAP_KEEPS_BLOCKS 1
#endif

enum { RK_HEAP_SIZES = 400 };

// A zeroed one is empty. It must not move, and it serves one thread.
typedef struct {
    struct rk_block *spare[RK_HEAP_SIZES];
    struct rk_block *slabs; // the newest first
    int slab_count;
    char *unused; // the last `room` bytes of the newest
    size_t room;
} rk_heap;

// Uninitialised and aligned like malloc's, or NULL. Without a heap, the block is not used again.
void *rk_heap_take(rk_heap *heap, size_t bytes);

// To the heap that it came from. Takes NULL.
void rk_heap_give(void *memory);

// Frees the blocks, which must all have been given back, and leaves the heap empty.
void rk_heap_close(rk_heap *heap);
