#include "runtime/parallel/tests/probes.h"

#include <stdlib.h>

rk_tensor *rk_test_seeded_input(rk_context *ctx, uint64_t seed, rk_shape shape) {
    rk_rng rng = rk_rng_for(seed, "input");
    return rk_uniform(ctx, ctx->device, RK_F32, shape, &rng, -1, 1);
}

rk_module *rk_test_materialized(rk_context *ctx, rk_module *module) {
    return rk_materialize(ctx, module, 1) == RK_OK ? module : NULL;
}

rk_status rk_test_backward_squares(rk_context *ctx, rk_tensor *y, double weight) {
    return rk_backward(ctx, rk_scale(ctx, rk_sum_to(ctx, rk_mul(ctx, y, y), RK_SCALAR), weight));
}

bool rk_test_same_model(rk_context *ctx, rk_module *actual, rk_module *expected, double tolerance,
                        rk_location where) {
    rk_slot_list slots = rk_slots(ctx, actual);
    rk_slot_list twins = rk_slots(ctx, expected);
    expect_true(ctx, slots.count == twins.count);
    for (int i = 0; i < slots.count && !rk_failed(ctx); i++) {
        const rk_tensor *got = slots.items[i]->tensor;
        const rk_tensor *wanted = twins.items[i]->tensor;
        if (!got)
            continue;
        if (!rk_test_close(ctx, got, wanted, tolerance, where))
            rk_error_prefix(&ctx->error, "%s", rk_slot_path(slots.items[i]).text);
        else if ((got->grad || wanted->grad) &&
                 !rk_test_close(ctx, got->grad, wanted->grad, tolerance, where))
            rk_error_prefix(&ctx->error, "the gradient of %s", rk_slot_path(slots.items[i]).text);
    }
    return !rk_failed(ctx);
}

static void note(void *self, const rk_event *event) {
    rk_test_tap *tap = self;
    if (event->kind == RK_EVENT_POSTED)
        (void)RK_APPEND(tap->ctx, &tap->ledger, *(const rk_ledger_entry *)event->body);
    tap->forwards += event->kind == RK_EVENT_ENTERED;
    tap->recoveries += event->kind == RK_EVENT_RECOVERED;
    if (tap->next.record)
        tap->next.record(tap->next.self, event);
}

static void remove_tap(void *object) {
    rk_test_tap *tap = object;
    if (tap->ctx)
        tap->ctx->recorder = tap->next;
    free(tap->ledger.items);
}

rk_test_tap *rk_test_tap_rank(rk_context *ctx) {
    rk_test_tap *tap = RK_NEW_OBJECT(ctx, rk_test_tap, remove_tap);
    if (tap) {
        *tap = (rk_test_tap){.ctx = ctx, .next = ctx->recorder};
        ctx->recorder = (rk_recorder){note, tap};
    }
    return tap;
}

int rk_test_count_posted(const rk_test_tap *tap, rk_comm_op op, rk_dtype dtype) {
    int count = 0;
    RK_EACH(entry, tap->ledger)
        count += entry->signature.op == op && entry->signature.dtype == dtype;
    return count;
}
