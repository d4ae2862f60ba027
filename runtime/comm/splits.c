#include "runtime/comm/splits.h"

#include <string.h>

#include "runtime/base/random.h"

static int64_t count_in_split(const rk_tensor *x, const int64_t *rows, const rk_group *group,
                              int member) {
    return rows ? rows[member] * rk_shape_product(x->shape, 1, x->shape.axes)
                : rk_count(x) / group->size;
}

int64_t rk_count_sent_to(const rk_request *request, int member) {
    return count_in_split(request->tensor, request->send_rows, request->group, member);
}

int64_t rk_count_expected_from(const rk_request *request, int member) {
    return count_in_split(request->all, request->receive_rows, request->group, member);
}

size_t rk_splits_size(const rk_request *request) {
    int lists = (request->receive_rows != NULL) + (request->send_rows != NULL);
    return sizeof(int64_t) * lists * request->group->size;
}

void rk_copy_splits(rk_request *request, int64_t *room) {
    int size = request->group->size;
    if (request->receive_rows) {
        request->receive_rows = memcpy(room, request->receive_rows, size * sizeof *room);
        room += size;
    }
    if (request->send_rows)
        request->send_rows = memcpy(room, request->send_rows, size * sizeof *room);
}

static uint64_t hash_of_split(int sender, int receiver, int64_t count) {
    return rk_random_bits(rk_random_bits(sender, receiver), count);
}

// A split's sender adds its hash, and its receiver subtracts it.
uint64_t rk_splits_checksum(const rk_request *request) {
    const rk_group *group = request->group;
    uint64_t sum = 0;
    for (int i = 0; request->op == RK_ALL_TO_ALL && i < group->size; i++)
        sum += hash_of_split(group->index, i, rk_count_sent_to(request, i)) -
               hash_of_split(i, group->index, rk_count_expected_from(request, i));
    return sum;
}
