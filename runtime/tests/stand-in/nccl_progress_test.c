// When calls settle, and what hangs. Both ranks are in one process, so that a test sets the order.
#include "runtime/tests/stand-in/nccl_scenario.h"

typedef struct {
    endpoint ranks[2];
    int *values[2]; // two each, and all equal to the rank plus 1
} pair;

static pair join_pair(ncclUniqueId id) {
    pair p;
    for (int rank = 0; rank < 2; rank++) {
        p.ranks[rank] = start_joining(id, 2, rank, rank);
        p.values[rank] = UPLOAD(int, rank + 1, rank + 1);
    }
    OK(settle(p.ranks[0].comm) || settle(p.ranks[1].comm));
    return p;
}

static ncclResult_t sum(const pair *p, int rank) {
    endpoint e = p->ranks[rank];
    return ncclAllReduce(p->values[rank], p->values[rank], 1, ncclInt32, ncclSum, e.comm, e.stream);
}

static ncclResult_t send_from(const pair *p, int rank) {
    endpoint e = p->ranks[rank];
    return ncclSend(p->values[rank], 1, ncclInt32, !rank, e.comm, e.stream);
}

static ncclResult_t receive_at(const pair *p, int rank) {
    endpoint e = p->ranks[rank];
    return ncclRecv(p->values[rank] + 1, 1, ncclInt32, !rank, e.comm, e.stream);
}

static cudaEvent_t end_of(const pair *p, int rank) {
    OK(cudaSetDevice(rank));
    return recorded_on(p->ranks[rank].stream);
}

// Has run an all-reduce, which makes the first values 3, and an exchange in each direction.
static pair connected_pair(ncclUniqueId id) {
    pair p = join_pair(id);
    for (int rank = 0; rank < 2; rank++) {
        OK(ncclGroupStart() || send_from(&p, rank) || receive_at(&p, rank));
        CHECK(ncclGroupEnd() == ncclInProgress);
    }
    OK(settle(p.ranks[0].comm) || settle(p.ranks[1].comm));
    CHECK(sum(&p, 0) == ncclInProgress && sum(&p, 1) == ncclInProgress);
    OK(settle(p.ranks[0].comm) || settle(p.ranks[1].comm));
    OK(cudaEventSynchronize(end_of(&p, 0)) || cudaEventSynchronize(end_of(&p, 1)));
    return p;
}

SCENARIO(joining_settles_once_all_have_joined) {
    endpoint first = start_joining(self->ids[0], 2, 0, 0);
    CHECK(stays_in_progress(first.comm));
    endpoint second = start_joining(self->ids[0], 2, 1, 1);
    OK(settle(first.comm) || settle(second.comm));
}

SCENARIO(a_finished_call_must_be_collected_before_another_communicator_is_used,
         .violation = "collected") {
    endpoint first = start_joining(self->ids[0], 1, 0, 0);
    while (state_of(first.comm) == ncclInProgress)
        continue;
    start_joining(self->ids[1], 1, 0, 0);
}

SCENARIO(ranks_cannot_share_a_physical_gpu, .processes = 2) {
    setenv("CUDA_VISIBLE_DEVICES", self->rank ? "0,3" : "3", 1);
    endpoint e = start_joining(self->ids[0], 2, self->rank, self->rank);
    CHECK(settle(e.comm) == ncclInvalidUsage && strstr(ncclGetLastError(e.comm), "Duplicate GPU"));
    OK(ncclCommAbort(e.comm));
}

SCENARIO(blocking_communicators_are_refused) {
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    CHECK(ncclCommInitRankConfig(&comm, 1, self->ids[0], 0, &config) == ncclInvalidArgument);
    config = (ncclConfig_t){.blocking = 0};
    CHECK(ncclCommInitRankConfig(&comm, 1, self->ids[0], 0, &config) == ncclInvalidArgument);
}

SCENARIO(an_id_must_arrive_whole, .violation = "did not come whole") {
    ncclUniqueId id = {0};
    memcpy(&id, &self->ids[0], sizeof id / 2);
    start_joining(id, 1, 0, 0);
}

SCENARIO(an_abandoned_communicator_leaves_no_file) {
    OK(ncclCommAbort(start_joining(self->ids[0], 2, 0, 0).comm));
}

SCENARIO(an_event_recorded_before_settling_misses_the_operation) {
    endpoint e = join(self);
    int *to = UPLOAD(int, 0);
    CHECK(ncclAllGather(UPLOAD(int, 7), to, 1, ncclInt32, e.comm, e.stream) == ncclInProgress);
    CHECK(state_of(e.comm) == ncclInProgress && HOLDS(to, e.stream, int, 0));
    OK(settle(e.comm));
    CHECK(HOLDS(to, new_stream(), int, 0) && HOLDS(to, e.stream, int, 7));
}

SCENARIO(a_communicator_in_progress_takes_no_operation) {
    pair p = join_pair(self->ids[0]);
    CHECK(sum(&p, 0) == ncclInProgress);
    CHECK(sum(&p, 0) == ncclInvalidArgument && state_of(p.ranks[0].comm) == ncclInvalidArgument);
}

SCENARIO(a_bad_member_fails_its_group) {
    pair p = join_pair(self->ids[0]);
    OK(ncclGroupStart() || sum(&p, 0));
    p.ranks[1].stream = p.ranks[0].stream;
    CHECK(sum(&p, 1) == ncclUnhandledCudaError);
    CHECK(ncclGroupEnd() == ncclUnhandledCudaError);
    CHECK(state_of(p.ranks[0].comm) == ncclUnhandledCudaError);
    CHECK(ncclGroupEnd() == ncclInvalidUsage);
}

SCENARIO(each_first_operation_waits_for_its_peers) {
    pair p = join_pair(self->ids[0]);
    ncclComm_t early = p.ranks[0].comm, late = p.ranks[1].comm;
    CHECK(sum(&p, 0) == ncclInProgress && stays_in_progress(early));
    SETTLED(late, sum(&p, 1));
    OK(settle(early));
    CHECK(send_from(&p, 0) == ncclInProgress && stays_in_progress(early));
    SETTLED(late, receive_at(&p, 1));
    OK(settle(early));
    SETTLED(early, sum(&p, 0));
    SETTLED(early, send_from(&p, 0));
}

SCENARIO(an_empty_collective_is_dropped) {
    endpoint e = join_pair(self->ids[0]).ranks[0];
    OK(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, e.comm, e.stream) || state_of(e.comm));
}

SCENARIO(a_send_waits_for_its_receive_which_any_poll_serves) {
    pair p = connected_pair(self->ids[0]);
    SETTLED(p.ranks[0].comm, send_from(&p, 0));
    cudaEvent_t sent = end_of(&p, 0);
    CHECK(stays_pending(sent));
    SETTLED(p.ranks[1].comm, receive_at(&p, 1));
    CHECK(!stays_pending(sent));
    OK(cudaSetDevice(1));
    CHECK(HOLDS(p.values[1], new_stream(), int, 3, 3));
}

SCENARIO(an_ungrouped_exchange_hangs_even_on_two_streams) {
    pair p = connected_pair(self->ids[0]);
    for (int rank = 0; rank < 2; rank++) {
        SETTLED(p.ranks[rank].comm, send_from(&p, rank));
        OK(cudaSetDevice(rank));
        p.ranks[rank].stream = new_stream();
        SETTLED(p.ranks[rank].comm, receive_at(&p, rank));
    }
    CHECK(stays_pending(end_of(&p, 0)) && stays_pending(end_of(&p, 1)));
}

SCENARIO(communicators_crossed_on_one_stream_hang) {
    pair p[] = {connected_pair(self->ids[0]), connected_pair(self->ids[1])};
    for (int rank = 0; rank < 2; rank++) {
        p[1].ranks[rank].stream = p[0].ranks[rank].stream;
        SETTLED(p[rank].ranks[rank].comm, sum(&p[rank], rank));
        SETTLED(p[!rank].ranks[rank].comm, sum(&p[!rank], rank));
    }
    CHECK(stays_pending(end_of(&p[0], 0)) && stays_pending(end_of(&p[0], 1)));
}

SCENARIO(an_abort_frees_the_stream_and_fails_the_peers) {
    pair p = connected_pair(self->ids[0]);
    SETTLED(p.ranks[0].comm, sum(&p, 0));
    cudaEvent_t stuck = end_of(&p, 0);
    CHECK(stays_pending(stuck) && sum(&p, 0) == ncclInProgress);
    OK(ncclCommAbort(p.ranks[0].comm) || cudaEventSynchronize(stuck));
    CHECK(HOLDS(p.values[0], p.ranks[0].stream, int, 3));
    CHECK(state_of(p.ranks[1].comm) == ncclRemoteError);
}

SCENARIO(a_faulty_operation_never_ends, .controls = {{"RANKLE_STAND_IN_FAULT", "nccl:2"}}) {
    endpoint e = join(self);
    void *x = on_device(4);
    for (int i = 0; i < 2; i++) {
        finish(e.stream);
        OK(state_of(e.comm));
        SETTLED(e.comm, ncclAllGather(x, x, 1, ncclInt32, e.comm, e.stream));
    }
    cudaEvent_t stuck = recorded_on(e.stream);
    CHECK(stays_pending(stuck) && state_of(e.comm) == ncclSystemError);
    OK(ncclCommAbort(e.comm) || cudaEventSynchronize(stuck));
}

SCENARIO(finalizing_flushes_work_and_waits_for_every_rank) {
    pair p = connected_pair(self->ids[0]);
    for (int rank = 0; rank < 2; rank++)
        SETTLED(p.ranks[rank].comm, sum(&p, rank));
    CHECK(ncclCommFinalize(p.ranks[0].comm) == ncclInProgress);
    CHECK(stays_in_progress(p.ranks[0].comm));
    SETTLED(p.ranks[1].comm, ncclCommFinalize(p.ranks[1].comm));
    OK(ncclCommDestroy(p.ranks[1].comm));
    OK(settle(p.ranks[0].comm) || ncclCommDestroy(p.ranks[0].comm) || cudaSetDevice(0));
    CHECK(HOLDS(p.values[0], new_stream(), int, 6));
}

SCENARIO(work_must_end_before_its_communicator, .violation = "work outstanding") {
    pair p = connected_pair(self->ids[0]);
    SETTLED(p.ranks[0].comm, sum(&p, 0));
    ncclCommDestroy(p.ranks[0].comm);
}

SCENARIO(an_aborted_communicator_cannot_be_used, .violation = "communicator that was destroyed") {
    endpoint e = join(self);
    OK(ncclCommAbort(e.comm));
    state_of(e.comm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(joining_settles_once_all_have_joined),
        cmocka_unit_test(a_finished_call_must_be_collected_before_another_communicator_is_used),
        cmocka_unit_test(ranks_cannot_share_a_physical_gpu),
        cmocka_unit_test(blocking_communicators_are_refused),
        cmocka_unit_test(an_id_must_arrive_whole),
        cmocka_unit_test(an_abandoned_communicator_leaves_no_file),
        cmocka_unit_test(an_event_recorded_before_settling_misses_the_operation),
        cmocka_unit_test(a_communicator_in_progress_takes_no_operation),
        cmocka_unit_test(a_bad_member_fails_its_group),
        cmocka_unit_test(each_first_operation_waits_for_its_peers),
        cmocka_unit_test(an_empty_collective_is_dropped),
        cmocka_unit_test(a_send_waits_for_its_receive_which_any_poll_serves),
        cmocka_unit_test(an_ungrouped_exchange_hangs_even_on_two_streams),
        cmocka_unit_test(communicators_crossed_on_one_stream_hang),
        cmocka_unit_test(an_abort_frees_the_stream_and_fails_the_peers),
        cmocka_unit_test(a_faulty_operation_never_ends),
        cmocka_unit_test(finalizing_flushes_work_and_waits_for_every_rank),
        cmocka_unit_test(work_must_end_before_its_communicator),
        cmocka_unit_test(an_aborted_communicator_cannot_be_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
