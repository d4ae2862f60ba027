#include "runtime/comm/splits.h"

#include "runtime/base/random.h"

static int count_of(const rk_request *request) {
    return request->send_rows || request->receive_rows ? request->group->size : 1;
}

size_t rk_splits_size_for(const rk_request *request) {
    return request->op == RK_ALL_TO_ALL ? rk_splits_size(count_of(request)) : 0;
}

rk_split_sizes rk_rows_with(const rk_splits *splits, int peer) {
    return splits->rows[splits->count == 1 ? 0 : peer];
}

rk_split_sizes rk_elements_with(const rk_splits *splits, int peer) {
    rk_split_sizes rows = rk_rows_with(splits, peer);
    return (rk_split_sizes){.sent = rows.sent * splits->row_length.sent,
                            .expected = rows.expected * splits->row_length.expected};
}

static uint64_t hash_of_split(int sender, int receiver, int64_t elements) {
    return rk_random_bits(rk_random_bits(sender, receiver), elements);
}

// A split's sender adds its hash, and its receiver subtracts it.
static uint64_t checksum_of(const rk_splits *splits, int group_size) {
    uint64_t sum = 0;
    for (int peer = 0; peer < group_size; peer++) {
        rk_split_sizes elements = rk_elements_with(splits, peer);
        sum += hash_of_split(splits->member, peer, elements.sent) -
               hash_of_split(peer, splits->member, elements.expected);
    }
    return sum;
}

const rk_splits *rk_copy_splits(rk_splits *room, const rk_request *request) {
    rk_shape in = request->tensor->shape;
    rk_shape out = request->all->shape;
    int size = request->group->size;
    *room = (rk_splits){.member = request->group->index,
                        .count = count_of(request),
                        .row_length = {.sent = rk_shape_product(in, 1, in.axes),
                                       .expected = rk_shape_product(out, 1, out.axes)}};
    for (int peer = 0; peer < room->count; peer++)
        room->rows[peer] = (rk_split_sizes){
            .sent = request->send_rows ? request->send_rows[peer] : in.extent[0] / size,
            .expected = request->receive_rows ? request->receive_rows[peer] : out.extent[0] / size};
    room->checksum = checksum_of(room, size);
    return room;
}
