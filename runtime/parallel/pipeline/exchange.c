#include "runtime/parallel/pipeline/exchange.h"

rk_ticket rk_post_lanes(rk_context *ctx, const rk_request lanes[RK_LANES]) {
    rk_request batch[RK_LANES] = {0};
    int count = 0;
    for (rk_lane lane = 0; lane < RK_LANES; lane++)
        if (lanes[lane].tensor)
            batch[count++] = lanes[lane];
    return rk_post_batch(ctx, batch, count);
}

rk_ticket rk_start_exchange(rk_context *ctx, rk_group *ring, rk_lane_history history[RK_LANES],
                            const rk_exchange_steps *steps, rk_exchange *exchange) {
    int next = (ring->index + 1) % ring->size;
    int previous = (ring->index + ring->size - 1) % ring->size;
    rk_request lanes[RK_LANES] = {
        [RK_SEND_NEXT] = rk_send_request(ring, NULL, next),
        [RK_RECEIVE_PREVIOUS] = rk_receive_request(ring, NULL, previous),
        [RK_SEND_PREVIOUS] = rk_send_request(ring, NULL, previous),
        [RK_RECEIVE_NEXT] = rk_receive_request(ring, NULL, next),
    };
    for (rk_lane lane = 0; lane < RK_LANES && !rk_failed(ctx); lane++)
        if (exchange->due[lane] && steps->needs_header(history[lane].transfers++))
            lanes[lane].tensor = lanes[lane].op == RK_SEND
                                     ? rk_header_message(ctx, rk_header_of(exchange->tensors[lane]))
                                     : rk_header_room(ctx);
    rk_wait(ctx, steps->post(ctx, lanes));

    for (rk_lane lane = 0; lane < RK_LANES; lane++) {
        if (exchange->due[lane] && lanes[lane].op == RK_RECEIVE) {
            if (lanes[lane].tensor)
                history[lane].header = rk_header_read(ctx, lanes[lane].tensor, lanes[lane].peer);
            exchange->tensors[lane] = rk_room_for(ctx, history[lane].header);
        }
        lanes[lane].tensor = exchange->tensors[lane];
    }
    return rk_failed(ctx) ? 0 : steps->post(ctx, lanes);
}
