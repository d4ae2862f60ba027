// The collectives with every root and reduction, of which the trainer uses only some. Each rank
// observes what a call leaves it with, and the reference what the definition gives each rank. The
// values are small integers, so no order of a sum changes it.
#include <math.h>

#include "cases/conformance/plain_layout.h"

enum { PART = 3 };

static const char *const reductions[] = {
    [RK_SUM] = "sum", [RK_MAX] = "maximum", [RK_MIN] = "minimum"};

// One rank's view of one call. It gives PART values, or that many for each rank.
typedef struct {
    const rk_scenario *scenario;
    int rank, ranks;
    rk_comm_op op;
    rk_reduction how;
    int root;
} call;

static float given_by(const call *self, int rank, int place) {
    return (float)(rk_random_bits(rk_random_bits(self->scenario->seed, rank), place) % 199) - 99;
}

static float reduced(const call *self, int place) {
    float total = given_by(self, 0, place);
    for (int rank = 1; rank < self->ranks; rank++) {
        float next = given_by(self, rank, place);
        total = self->how == RK_SUM   ? total + next
                : self->how == RK_MAX ? fmaxf(total, next)
                                      : fminf(total, next);
    }
    return total;
}

static float defined_result(const call *self, int place) {
    switch (self->op) {
    case RK_ALL_GATHER:
        return given_by(self, place / PART, place % PART);
    case RK_ALL_TO_ALL:
        return given_by(self, place / PART, self->rank * PART + place % PART);
    case RK_BROADCAST:
        return given_by(self, self->root, place);
    case RK_REDUCE:
        return self->rank == self->root ? reduced(self, place) : given_by(self, self->rank, place);
    case RK_REDUCE_SCATTER:
        return reduced(self, self->rank * PART + place);
    default:
        return reduced(self, place);
    }
}

static int result_length(const call *self) {
    return self->op == RK_ALL_GATHER || self->op == RK_ALL_TO_ALL ? self->ranks * PART : PART;
}

static rk_tensor *by_definition(rk_context *ctx, const call *self) {
    float *values = RK_NEW(ctx, float, result_length(self));
    for (int i = 0; values && i < result_length(self); i++)
        values[i] = defined_result(self, i);
    return rk_tensor_from(ctx, ctx->host, RK_F32, RK_SHAPE(result_length(self)), values);
}

static rk_tensor *by_communicating(rk_context *ctx, const call *self) {
    int length =
        self->op == RK_REDUCE_SCATTER || self->op == RK_ALL_TO_ALL ? self->ranks * PART : PART;
    float *values = RK_NEW(ctx, float, length);
    for (int i = 0; values && i < length; i++)
        values[i] = given_by(self, self->rank, i);
    rk_tensor *in = rk_tensor_from(ctx, ctx->device, RK_F32, RK_SHAPE(length), values);
    rk_tensor *out = rk_empty(ctx, ctx->device, RK_F32, RK_SHAPE(result_length(self)));
    switch (self->op) {
    case RK_ALL_GATHER:
        rk_all_gather(ctx, ctx->world, out, in);
        return out;
    case RK_ALL_TO_ALL:
        rk_all_to_all(ctx, ctx->world, out, in, NULL, NULL);
        return out;
    case RK_BROADCAST:
        rk_broadcast(ctx, ctx->world, in, self->root);
        return in;
    case RK_REDUCE:
        rk_reduce(ctx, ctx->world, in, self->how, self->root);
        return in;
    case RK_REDUCE_SCATTER:
        rk_reduce_scatter(ctx, ctx->world, out, in, self->how);
        return out;
    default:
        rk_all_reduce(ctx, ctx->world, in, self->how);
        return in;
    }
}

typedef rk_tensor *(*method)(rk_context *ctx, const call *self);

static void observe_call(rk_context *ctx, const call *self, method result_of, rk_label details) {
    rk_scope scope = rk_scope_open(ctx);
    rk_label name =
        rk_label_of("%s%s on rank %d", rk_comm_op_name(self->op), details.text, self->rank);
    rk_observe(ctx, name.text, result_of(ctx, self));
    rk_scope_close(ctx, scope);
}

static void observe_all_calls(rk_context *ctx, const rk_scenario *scenario, int rank,
                              method result_of) {
    static const struct {
        rk_comm_op op;
        bool reduces, has_root;
    } kinds[] = {{RK_ALL_GATHER, false, false},    {RK_ALL_TO_ALL, false, false},
                 {RK_BROADCAST, false, true},      {RK_REDUCE, true, true},
                 {RK_REDUCE_SCATTER, true, false}, {RK_ALL_REDUCE, true, false}};
    int ranks = scenario->topology->dp;
    for (int i = 0; i < RK_LENGTH(kinds); i++)
        for (int how = 0; how < (kinds[i].reduces ? RK_LENGTH(reductions) : 1); how++)
            for (int root = 0; root < (kinds[i].has_root ? ranks : 1); root++) {
                rk_label details =
                    kinds[i].reduces ? rk_label_of(" (%s)", reductions[how]) : (rk_label){""};
                if (kinds[i].has_root)
                    rk_text_append(details.text, sizeof details.text, " with root %d,", root);
                observe_call(ctx, &(call){scenario, rank, ranks, kinds[i].op, how, root}, result_of,
                             details);
            }
}

static rk_status communicate(rk_context *ctx, const rk_scenario *scenario) {
    observe_all_calls(ctx, scenario, ctx->rank, by_communicating);
    return rk_status_of(ctx);
}

static rk_status define(rk_context *ctx, const rk_scenario *scenario) {
    for (int rank = 0; rank < scenario->topology->dp; rank++)
        observe_all_calls(ctx, scenario, rank, by_definition);
    return rk_status_of(ctx);
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    scenario->run = communicate;
    scenario->reference = define;
}

// The reference's work grows with the cube of the ranks.
static rk_prediction predict(const rk_topology *topology) {
    return topology->dp > 64 ? rk_skip("trying every root takes too long on more than 64 ranks")
                             : rk_predict_on_plain_layout(topology);
}

RK_CASE({
    .name = "conformance-collectives",
    .family = "conformance",
    .summary = "Each collective follows its definition, with every root and reduction",
    .source = "",
    .predict = predict,
    .topologies = {"dp=2", "dp=5"},
    .batch = 1,
    .setup = setup,
});
