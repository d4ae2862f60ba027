// What operations compute between processes, and the buffers and terms that they accept.
#include "runtime/tests/stand-in/nccl_scenario.h"

SCENARIO(collectives_give_their_results, .processes = 3) {
    endpoint e = join(self);
    int r = self->rank;
    int *from = UPLOAD(int, r, 10 * r, -r), *to = on_device(9 * sizeof *to);
    SETTLED(e.comm, ncclAllReduce(from, to, 3, ncclInt32, ncclSum, e.comm, e.stream));
    CHECK(HOLDS(to, e.stream, int, 3, 30, -3));
    SETTLED(e.comm, ncclAllGather(from, to, 2, ncclInt32, e.comm, e.stream));
    CHECK(HOLDS(to, e.stream, int, 0, 0, 1, 10, 2, 20));
    SETTLED(e.comm, ncclReduceScatter(from, to, 1, ncclInt32, ncclMax, e.comm, e.stream));
    CHECK(HOLDS(to, e.stream, int, ((int[]){2, 20, 0})[r]));
    SETTLED(e.comm, ncclBroadcast(r == 1 ? from : NULL, to, 3, ncclInt32, 1, e.comm, e.stream));
    CHECK(HOLDS(to, e.stream, int, 1, 10, -1));
    SETTLED(e.comm, ncclReduce(from, to, 3, ncclInt32, ncclMin, 2, e.comm, e.stream));
    CHECK(r == 2 ? HOLDS(to, e.stream, int, 0, 0, -2) : HOLDS(to, e.stream, int, 1, 10, -1));
    CHECK(rk_stand_in_count().nccl_operations == 5);
    SETTLED(e.comm, ncclCommFinalize(e.comm));
    OK(ncclCommDestroy(e.comm));
}

SCENARIO(a_group_of_collectives_works_in_place, .processes = 2) {
    endpoint e = join(self);
    int r = self->rank;
    double *all = UPLOAD(double, r + 1), *gathered = UPLOAD(double, r, r);
    int64_t *scattered = UPLOAD(int64_t, INT64_C(1) << 40, r);
    OK(ncclGroupStart());
    OK(ncclAllReduce(all, all, 1, ncclFloat64, ncclSum, e.comm, e.stream));
    OK(ncclGroupStart());
    OK(ncclAllGather(gathered + r, gathered, 1, ncclFloat64, e.comm, e.stream));
    OK(ncclGroupEnd());
    OK(ncclReduceScatter(scattered, scattered + r, 1, ncclInt64, ncclSum, e.comm, e.stream));
    SETTLED(e.comm, ncclGroupEnd());
    CHECK(HOLDS(all, e.stream, double, 3) && HOLDS(gathered, e.stream, double, 0, 1));
    CHECK(HOLDS(scattered + r, e.stream, int64_t, r ? 1 : INT64_C(1) << 41));
}

// In rank order every sum would be 0, and in double precision 1.
SCENARIO(all_ranks_round_alike_but_not_in_rank_order, .processes = 3) {
    endpoint e = join(self);
    float value = ((float[]){1, 0x1p30F, -0x1p30F})[self->rank];
    float *x = UPLOAD(float, value, value, value);
    SETTLED(e.comm, ncclAllReduce(x, x, 3, ncclFloat32, ncclSum, e.comm, e.stream));
    CHECK(HOLDS(x, e.stream, float, 1, 0, 0));
}

SCENARIO(a_ring_of_groups_passes_messages_in_order, .processes = 4) {
    endpoint e = join(self);
    int next = (self->rank + 1) % 4, previous = (self->rank + 3) % 4;
    int *from = UPLOAD(int, self->rank, 10 + self->rank), *to = on_device(8);
    for (int round = 0; round < 100; round++) {
        OK(ncclGroupStart());
        for (int i = 0; i < 2; i++)
            OK(ncclSend(from + i, 1, ncclInt32, next, e.comm, e.stream) ||
               ncclRecv(to + i, 1, ncclInt32, previous, e.comm, e.stream));
        SETTLED(e.comm, ncclGroupEnd());
        OK(cudaMemcpyAsync(from, to, 8, cudaMemcpyDeviceToDevice, e.stream));
    }
    CHECK(HOLDS(to, e.stream, int, self->rank, 10 + self->rank));
}

SCENARIO(a_message_may_be_large, .processes = 2) {
    enum { BYTES = 32 << 20, COUNT = BYTES / 4 };
    endpoint e = join(self);
    int *x = on_device(BYTES);
    OK(cudaMemsetAsync(x, self->rank + 1, BYTES, e.stream));
    SETTLED(e.comm, ncclAllReduce(x, x, COUNT, ncclInt32, ncclSum, e.comm, e.stream));
    CHECK(HOLDS(x + COUNT - 1, e.stream, int, 0x03030303));
}

SCENARIO(a_lone_rank_talks_to_itself) {
    endpoint e = join(self);
    int *from = UPLOAD(int, 7), *to = on_device(8);
    SETTLED(e.comm, ncclAllReduce(from, to, 1, ncclInt32, ncclSum, e.comm, e.stream));
    OK(ncclGroupStart() || ncclRecv(to + 1, 1, ncclInt32, 0, e.comm, e.stream) ||
       ncclSend(from, 1, ncclInt32, 0, e.comm, e.stream));
    SETTLED(e.comm, ncclGroupEnd());
    CHECK(HOLDS(to, e.stream, int, 7, 7));
    CHECK(ncclSend(from, 1, ncclInt32, 0, e.comm, e.stream) == ncclInvalidUsage);
}

static void reduce_with(const actor *self, size_t count, ncclDataType_t dtype, ncclRedOp_t op,
                        int root) {
    endpoint e = join(self);
    SETTLED(e.comm,
            ncclReduce(on_device(8), on_device(8), count, dtype, op, root, e.comm, e.stream));
    finish(e.stream);
}

SCENARIO(counts_must_agree, .processes = 2, .violation = "disagree on the count") {
    reduce_with(self, self->rank ? 1 : 2, ncclInt32, ncclSum, 0);
}

SCENARIO(dtypes_must_agree, .processes = 2, .violation = "disagree on the dtype") {
    reduce_with(self, 1, self->rank ? ncclInt32 : ncclFloat32, ncclSum, 0);
}

SCENARIO(reductions_must_agree, .processes = 2, .violation = "disagree on the reduction") {
    reduce_with(self, 1, ncclInt32, self->rank ? ncclSum : ncclMax, 0);
}

SCENARIO(roots_must_agree, .processes = 2, .violation = "disagree on the root") {
    reduce_with(self, 1, ncclInt32, ncclSum, self->rank);
}

SCENARIO(collectives_must_agree, .processes = 2, .violation = "disagree on the collective") {
    endpoint e = join(self);
    void *x = on_device(4);
    SETTLED(e.comm, self->rank ? ncclAllReduce(x, x, 1, ncclInt32, ncclSum, e.comm, e.stream)
                               : ncclBroadcast(x, x, 1, ncclInt32, 0, e.comm, e.stream));
    finish(e.stream);
}

SCENARIO(a_receive_must_match_its_send, .processes = 2, .violation = "disagree on the count") {
    endpoint e = join(self);
    SETTLED(e.comm, self->rank ? ncclRecv(on_device(8), 2, ncclInt32, 0, e.comm, e.stream)
                               : ncclSend(on_device(4), 1, ncclInt32, 1, e.comm, e.stream));
    finish(e.stream);
}

SCENARIO(a_buffer_must_fit_its_allocation, .processes = 2, .violation = "within an allocation") {
    endpoint e = join(self);
    ncclAllGather(on_device(4), on_device(4), 1, ncclInt32, e.comm, e.stream);
}

SCENARIO(a_buffer_must_be_on_the_communicators_gpu, .violation = "within an allocation") {
    endpoint e = join(self);
    OK(cudaSetDevice(1));
    ncclAllGather(on_device(4), on_device(4), 1, ncclInt32, e.comm, e.stream);
}

SCENARIO(a_buffer_must_outlive_its_call, .violation = "freed while the call is in progress") {
    endpoint e = join(self);
    void *x = on_device(4);
    CHECK(ncclAllGather(x, x, 1, ncclInt32, e.comm, e.stream) == ncclInProgress);
    OK(cudaFree(x));
    settle(e.comm);
}

SCENARIO(buffers_overlap_only_in_place, .processes = 2, .violation = "not in its in-place form") {
    endpoint e = join(self);
    void *x = on_device(8);
    ncclAllGather(x, x, 1, ncclInt32, e.comm, e.stream);
}

SCENARIO(a_groups_members_must_not_overlap, .processes = 2, .violation = "overlap in one group") {
    endpoint e = join(self);
    void *x = on_device(4);
    OK(ncclGroupStart() || ncclSend(x, 1, ncclInt32, !self->rank, e.comm, e.stream));
    ncclRecv(x, 1, ncclInt32, !self->rank, e.comm, e.stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(collectives_give_their_results),
        cmocka_unit_test(a_group_of_collectives_works_in_place),
        cmocka_unit_test(all_ranks_round_alike_but_not_in_rank_order),
        cmocka_unit_test(a_ring_of_groups_passes_messages_in_order),
        cmocka_unit_test(a_message_may_be_large),
        cmocka_unit_test(a_lone_rank_talks_to_itself),
        cmocka_unit_test(counts_must_agree),
        cmocka_unit_test(dtypes_must_agree),
        cmocka_unit_test(reductions_must_agree),
        cmocka_unit_test(roots_must_agree),
        cmocka_unit_test(collectives_must_agree),
        cmocka_unit_test(a_receive_must_match_its_send),
        cmocka_unit_test(a_buffer_must_fit_its_allocation),
        cmocka_unit_test(a_buffer_must_be_on_the_communicators_gpu),
        cmocka_unit_test(a_buffer_must_outlive_its_call),
        cmocka_unit_test(buffers_overlap_only_in_place),
        cmocka_unit_test(a_groups_members_must_not_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
