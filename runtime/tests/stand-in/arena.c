#include "runtime/tests/stand-in/arena.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/tests/stand-in/process.h"
#include "runtime/tests/stand-in/report.h"

// NOLINTBEGIN(bugprone-reserved-identifier): AddressSanitizer's names, which are null without it
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t bytes);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);
// NOLINTEND(bugprone-reserved-identifier)

enum { REDZONE = 256, SIZE_CLASSES = 48, NONE = -1, MAPPING_STEP = 2 << 20 };
#define PINNED_BYTES ((size_t)4 << 30)

// A power of two of bytes: a redzone, an allocation, and at least another redzone.
typedef struct {
    char *start;  // of the allocation
    size_t bytes; // 0 while the slot is free
    int size_class, users;
    int next_free, next_unfilled;
    bool unfilled;
} slot;

typedef struct {
    char *base;
    size_t reserved, mapped, carved; // bytes of address space, each a prefix of the one before
    int key;                         // the protection key of the mapped part, or NONE
    size_t room;                     // bytes that may still be allocated
    slot *slots;                     // in order of address
    int slot_count, slot_capacity;
    int first_free[SIZE_CLASSES];
    int first_unfilled; // garbage is written at the next opening, which saves opening for it
} arena;

static struct {
    arena places[RK_PINNED + 1];
    uint64_t open; // a bit for each GPU
} memory;

static size_t whole_steps(size_t bytes) {
    return (bytes + MAPPING_STEP - 1) / MAPPING_STEP * MAPPING_STEP;
}

// Slots are never merged, so an arena has far more address space than room.
static void reserve(int place) {
    arena *a = &memory.places[place];
    a->room = place == RK_PINNED ? PINNED_BYTES : (size_t)rk_process_settings()->memory_bytes;
    a->reserved = whole_steps(16 * a->room + ((size_t)1 << 30));
    a->key = place == RK_PINNED ? NONE : pkey_alloc(0, PKEY_DISABLE_ACCESS);
    a->base =
        mmap(NULL, a->reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (a->base == MAP_FAILED)
        rk_violation("cannot reserve %zu bytes of address space", a->reserved);
    a->first_unfilled = NONE;
    for (int i = 0; i < SIZE_CLASSES; i++)
        a->first_free[i] = NONE;
}

// A protection key opens and closes memory at once, whereas mprotect takes time for every page in
// use. But not every processor has keys, and none has more than a few.
static void set_access(const arena *a, bool open) {
    if (a->key != NONE ? pkey_set(a->key, open ? 0 : PKEY_DISABLE_ACCESS)
                       : mprotect(a->base, a->mapped, open ? PROT_READ | PROT_WRITE : PROT_NONE))
        rk_violation("cannot change the protection of an arena");
}

static void map_carved_part(int place) {
    arena *a = &memory.places[place];
    if (a->carved <= a->mapped)
        return;
    a->mapped = whole_steps(a->carved);
    if (a->key != NONE && pkey_mprotect(a->base, a->mapped, PROT_READ | PROT_WRITE, a->key) != 0)
        rk_violation("cannot give an arena its protection key");
    set_access(a, place == RK_PINNED);
}

static void poison(const void *start, size_t bytes) {
    if (__asan_poison_memory_region)
        __asan_poison_memory_region(start, bytes);
}

static int carve(arena *a, int size_class) {
    size_t span = (size_t)1 << size_class;
    if (span > a->reserved - a->carved)
        return NONE;
    if (a->slot_count == a->slot_capacity) {
        a->slot_capacity = 2 * a->slot_capacity + 64;
        slot *grown = realloc(a->slots, (size_t)a->slot_capacity * sizeof *grown);
        if (!grown)
            rk_violation("the host is out of memory");
        a->slots = grown;
    }
    char *start = a->base + a->carved;
    a->carved += span;
    poison(start, span);
    a->slots[a->slot_count] = (slot){.start = start + REDZONE, .size_class = size_class};
    return a->slot_count++;
}

static int take_slot(int place, size_t bytes) {
    arena *a = &memory.places[place];
    int size_class = 0;
    while ((size_t)1 << size_class < REDZONE + bytes + REDZONE)
        size_class++;
    int index = a->first_free[size_class];
    if (index != NONE) {
        a->first_free[size_class] = a->slots[index].next_free;
        return index;
    }
    index = carve(a, size_class);
    map_carved_part(place);
    return index;
}

void *rk_arena_allocate(int place, size_t bytes) {
    arena *a = &memory.places[place];
    if (!a->base)
        reserve(place);
    int index = bytes <= a->room ? take_slot(place, bytes) : NONE;
    if (index == NONE)
        return NULL;
    slot *s = &a->slots[index];
    s->bytes = bytes;
    a->room -= bytes;
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(s->start, bytes);
    if (place == RK_PINNED) {
        memset(s->start, RK_GARBAGE, bytes);
    } else if (!s->unfilled) {
        s->unfilled = true;
        s->next_unfilled = a->first_unfilled;
        a->first_unfilled = index;
    }
    return s->start;
}

static bool contains(int place, const void *address) {
    const arena *a = &memory.places[place];
    return (uintptr_t)address - (uintptr_t)a->base < a->reserved;
}

int rk_arena_place(const void *address) {
    if (contains(RK_PINNED, address))
        return RK_PINNED;
    for (int gpu = 0; gpu < RK_MAX_GPUS; gpu++)
        if (contains(gpu, address))
            return gpu;
    return RK_PAGEABLE;
}

// The live allocation that has this byte, or NULL.
static slot *find(int place, const void *address) {
    if (place == RK_PAGEABLE || !contains(place, address))
        return NULL;
    arena *a = &memory.places[place];
    int low = 0, high = a->slot_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (a->slots[middle].start <= (const char *)address)
            low = middle + 1;
        else
            high = middle;
    }
    slot *s = low ? &a->slots[low - 1] : NULL;
    return s && (const char *)address < s->start + s->bytes ? s : NULL;
}

bool rk_arena_is_allocation(int place, const void *address) {
    const slot *s = find(place, address);
    return s && s->start == address;
}

bool rk_arena_holds(int place, const void *address, size_t bytes) {
    const slot *s = find(place, address);
    return s && bytes <= (size_t)(s->start + s->bytes - (const char *)address);
}

void rk_arena_count_users(const void *address, int change) {
    find(rk_arena_place(address), address)->users += change;
}

void rk_arena_release(void *address) {
    int place = rk_arena_place(address);
    arena *a = &memory.places[place];
    slot *s = find(place, address);
    if (s->users)
        rk_violation("memory is freed while a queued copy uses it");
    poison(s->start - REDZONE, (size_t)1 << s->size_class);
    a->room += s->bytes;
    s->bytes = 0;
    s->next_free = a->first_free[s->size_class];
    a->first_free[s->size_class] = (int)(s - a->slots);
}

void rk_arena_open(int place) {
    arena *a = &memory.places[place];
    if (place == RK_PINNED || !a->base || memory.open >> place & 1)
        return;
    memory.open |= UINT64_C(1) << place;
    set_access(a, true);
    while (a->first_unfilled != NONE) {
        slot *s = &a->slots[a->first_unfilled];
        memset(s->start, RK_GARBAGE, s->bytes);
        s->unfilled = false;
        a->first_unfilled = s->next_unfilled;
    }
}

void rk_arena_close_all_but(int place) {
    uint64_t kept = place < RK_MAX_GPUS ? UINT64_C(1) << place : 0;
    for (uint64_t rest = memory.open & ~kept; rest; rest &= rest - 1)
        set_access(&memory.places[__builtin_ctzll(rest)], false);
    memory.open &= kept;
}
