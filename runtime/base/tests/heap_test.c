// Blocks of host memory that are used again.
#include <string.h>

#include "runtime/base/heap.h"
#include "runtime/tests/testing.h"

static void a_block_serves_again_and_has_room_for_its_request(void **state) {
    (void)state;
    rk_heap heap = {0};
    for (size_t bytes = 0; bytes < 100000; bytes += 1 + bytes / 50) {
        char *first = rk_heap_take(&heap, bytes);
        char *second = rk_heap_take(&heap, bytes);
        memset(first, 1, bytes);
        memset(second, 2, bytes);
        assert_null(memchr(first, 2, bytes));
        rk_heap_give(second);
        char *third = rk_heap_take(&heap, bytes);
        assert_true(!RK_HEAP_KEEPS_BLOCKS || third == second);
        rk_heap_give(third);
        rk_heap_give(first);
    }
    assert_null(rk_heap_take(&heap, SIZE_MAX));
    rk_heap_close(&heap);
}

static void blocks_of_many_slabs_are_aligned_and_apart(void **state) {
    (void)state;
    enum { BLOCKS = 3000, BYTES = 3000 };
    rk_heap heap = {0};
    unsigned char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = memset(rk_heap_take(&heap, BYTES + i), i, BYTES + i);
    for (int i = 0; i < BLOCKS; i++) {
        assert_int_equal((uintptr_t)blocks[i] % _Alignof(max_align_t), 0);
        assert_true(blocks[i][0] == i % 256 && blocks[i][BYTES + i - 1] == i % 256);
        rk_heap_give(blocks[i]);
    }
    rk_heap_close(&heap);
}

static void large_spare_blocks_are_freed_before_a_request_is_refused(void **state) {
    (void)state;
    rk_heap heap = {0};
    rk_heap_give(rk_heap_take(&heap, 100000));
    assert_null(rk_heap_take(&heap, RK_HEAP_KEEPS_BLOCKS ? (size_t)1 << 51 : SIZE_MAX));
    for (int size = 0; size < RK_HEAP_SIZES; size++)
        assert_null(heap.spare[size]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_serves_again_and_has_room_for_its_request),
        cmocka_unit_test(blocks_of_many_slabs_are_aligned_and_apart),
        cmocka_unit_test(large_spare_blocks_are_freed_before_a_request_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
