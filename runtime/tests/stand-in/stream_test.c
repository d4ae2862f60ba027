#include "runtime/tests/stand-in/scenario.h"

// Queues work whose running the host can see: it makes the returned value 0.
static const int *probe(cudaStream_t stream) {
    int *host = pinned(4), *device = on_device(4);
    OK(cudaMemsetAsync(device, 0, 4, stream));
    OK(cudaMemcpyAsync(host, device, 4, cudaMemcpyDeviceToHost, stream));
    return host;
}

SCENARIO(only_the_work_that_is_waited_for_runs) {
    cudaStream_t stream = new_stream();
    const int *before = probe(stream), *beside = probe(new_stream());
    cudaEvent_t event = recorded_on(stream);
    const int *after = probe(stream);
    CHECK(*before != 0);
    OK(cudaEventSynchronize(event));
    CHECK(*before == 0 && *after != 0 && *beside != 0);
}

SCENARIO(the_first_query_of_each_record_is_not_ready) {
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event();
    OK(cudaEventQuery(event) || cudaEventSynchronize(event));
    for (int round = 0; round < 2; round++) {
        const int *work = probe(stream);
        OK(cudaEventRecord(event, stream));
        CHECK(cudaEventQuery(event) == cudaErrorNotReady && *work != 0);
        CHECK(cudaEventQuery(event) == cudaSuccess && *work == 0);
    }
    OK(cudaEventQuery(event) || cudaGetLastError());
    CHECK(rk_stand_in_count().host_waits == 4);
}

SCENARIO(a_wait_captures_the_latest_record) {
    cudaStream_t producer = new_stream();
    const int *before = probe(producer);
    cudaEvent_t event = recorded_on(producer);
    const int *after = probe(producer);
    OK(cudaSetDevice(1));
    cudaStream_t consumer = new_stream();
    OK(cudaStreamWaitEvent(consumer, event, 0) || cudaStreamWaitEvent(consumer, new_event(), 0));
    OK(cudaSetDevice(0) || cudaEventRecord(event, producer) || cudaEventDestroy(event));
    OK(cudaStreamDestroy(producer) || cudaSetDevice(1));
    CHECK(*before != 0);
    finish(consumer);
    CHECK(*before == 0 && *after != 0 && rk_stand_in_count().stream_waits == 2);
}

SCENARIO(one_wait_can_be_skipped, .controls = {{"RANKLE_STAND_IN_SKIP_WAIT", "2"}}) {
    cudaStream_t consumer = new_stream();
    for (int wait = 1; wait <= 3; wait++) {
        cudaStream_t producer = new_stream();
        const int *work = probe(producer);
        OK(cudaStreamWaitEvent(consumer, recorded_on(producer), 0));
        finish(consumer);
        CHECK((*work == 0) == (wait != 2));
    }
}

SCENARIO(the_default_stream_is_refused) {
    cudaStream_t blocking;
    CHECK(cudaMemsetAsync(on_device(4), 0, 4, NULL) == cudaErrorInvalidResourceHandle);
    CHECK(cudaEventRecord(new_event(), NULL) == cudaErrorInvalidResourceHandle);
    CHECK(cudaStreamWaitEvent(NULL, new_event(), 0) == cudaErrorInvalidResourceHandle);
    CHECK(cudaStreamCreateWithFlags(&blocking, 0) == cudaErrorInvalidValue);
}

SCENARIO(a_record_needs_one_gpu_throughout) {
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event();
    OK(cudaSetDevice(1));
    CHECK(cudaEventRecord(event, new_stream()) == cudaErrorInvalidResourceHandle);
    CHECK(cudaEventRecord(event, stream) == cudaErrorInvalidResourceHandle);
}

SCENARIO(a_destroyed_stream_cannot_be_used, .violation = "a stream that was destroyed") {
    cudaStream_t stream = new_stream();
    OK(cudaStreamDestroy(stream));
    cudaEventRecord(new_event(), stream);
}

SCENARIO(a_destroyed_event_cannot_be_used, .violation = "an event that was destroyed") {
    cudaEvent_t event = new_event();
    OK(cudaEventDestroy(event));
    cudaEventQuery(event);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_work_that_is_waited_for_runs),
        cmocka_unit_test(the_first_query_of_each_record_is_not_ready),
        cmocka_unit_test(a_wait_captures_the_latest_record),
        cmocka_unit_test(one_wait_can_be_skipped),
        cmocka_unit_test(the_default_stream_is_refused),
        cmocka_unit_test(a_record_needs_one_gpu_throughout),
        cmocka_unit_test(a_destroyed_stream_cannot_be_used),
        cmocka_unit_test(a_destroyed_event_cannot_be_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
