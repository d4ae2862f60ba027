#include "runtime/parallel/pipeline/wire.h"

#include <stdlib.h>

#include "runtime/parallel/pipeline/header.h"

static rk_request message(const rk_wire *wire, rk_comm_op op, const rk_parcel *parcel, int item,
                          rk_tensor *tensor) {
    return (rk_request){.op = op,
                        .group = wire->group,
                        .tensor = tensor,
                        .peer = parcel->items[item].peer,
                        .where = parcel->where};
}

static void empty_outbox(rk_wire *wire) {
    RK_EACH(request, wire->outbox)
        rk_release(request->tensor);
    wire->outbox.count = 0;
}

void rk_wire_close(rk_wire *wire) {
    empty_outbox(wire);
    free(wire->outbox.items);
}

static rk_tensor *header_for(rk_context *ctx, const rk_parcel_item *item) {
    rk_header header = rk_header_of(item->tensor);
    header.differentiable = item->differentiable;
    return rk_header_message(ctx, header);
}

static void queue_message(rk_context *ctx, rk_wire *wire, const rk_parcel *parcel, int item,
                          rk_tensor *tensor) {
    if (tensor && RK_APPEND(ctx, &wire->outbox, message(wire, RK_SEND, parcel, item, tensor)))
        rk_retain(tensor);
}

rk_status rk_wire_queue(rk_context *ctx, rk_wire *wire, const rk_parcel *parcel) {
    rk_scope scope = rk_scope_open(ctx);
    for (int i = 0; i < parcel->count; i++)
        queue_message(ctx, wire, parcel, i, header_for(ctx, &parcel->items[i]));
    for (int i = 0; i < parcel->count; i++)
        if (parcel->items[i].tensor)
            queue_message(ctx, wire, parcel, i,
                          rk_to(ctx, rk_detach(ctx, parcel->items[i].tensor), ctx->device));
    return rk_scope_close(ctx, scope);
}

rk_status rk_wire_drain(rk_context *ctx, rk_wire *wire) {
    if (wire->outbox.count > 0 && rk_wait(ctx, wire->last_batch) == RK_OK)
        wire->last_batch = rk_post_batch(ctx, wire->outbox.items, wire->outbox.count);
    empty_outbox(wire);
    return rk_status_of(ctx);
}

rk_status rk_wire_flush(rk_context *ctx, rk_wire *wire) {
    rk_wire_drain(ctx, wire);
    return rk_wait(ctx, wire->last_batch);
}

static void make_room(rk_context *ctx, const rk_tensor *received, rk_parcel_item *item) {
    rk_header header = rk_header_read(ctx, received, item->peer);
    item->differentiable = header.differentiable;
    item->tensor = rk_room_for(ctx, header);
}

rk_status rk_wire_receive(rk_context *ctx, rk_wire *wire, rk_parcel *parcel) {
    rk_request headers[RK_MAX_PORTS] = {0};
    for (int i = 0; i < parcel->count; i++)
        headers[i] = message(wire, RK_RECEIVE, parcel, i, rk_header_room(ctx));
    rk_wait(ctx, rk_post_batch(ctx, headers, parcel->count));

    rk_request data[RK_MAX_PORTS] = {0};
    int present = 0;
    for (int i = 0; i < parcel->count; i++) {
        make_room(ctx, headers[i].tensor, &parcel->items[i]);
        if (parcel->items[i].tensor)
            data[present++] = message(wire, RK_RECEIVE, parcel, i, parcel->items[i].tensor);
    }
    return rk_wait(ctx, rk_post_batch(ctx, data, present));
}
