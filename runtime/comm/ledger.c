#include "runtime/comm/ledger.h"

#include <string.h>

#include "runtime/comm/splits.h"

static const struct {
    const char *name;
    const char *peer_word; // NULL if the operation has no peer or root
    bool reduces;
} ops[RK_COMM_OPS] = {
    [RK_ALL_REDUCE] = {.name = "all_reduce", .reduces = true},
    [RK_ALL_GATHER] = {.name = "all_gather"},
    [RK_REDUCE_SCATTER] = {.name = "reduce_scatter", .reduces = true},
    [RK_BROADCAST] = {.name = "broadcast", .peer_word = "from"},
    [RK_REDUCE] = {.name = "reduce", .peer_word = "to", .reduces = true},
    [RK_BARRIER] = {.name = "barrier"},
    [RK_SEND] = {.name = "send", .peer_word = "to"},
    [RK_RECEIVE] = {.name = "receive", .peer_word = "from"},
    [RK_ALL_TO_ALL] = {.name = "all_to_all"},
};

const char *rk_comm_op_name(rk_comm_op op) {
    return ops[op].name;
}

rk_signature rk_signature_of(const rk_request *request) {
    rk_signature signature = {.op = request->op, .peer = -1, .roster = request->roster};
    if (request->tensor) {
        signature.dtype = request->tensor->dtype;
        signature.shape = request->tensor->shape;
    }
    if (ops[request->op].reduces)
        signature.reduction = request->reduction;
    if (ops[request->op].peer_word)
        signature.peer = request->group->members[request->peer];
    return signature;
}

const char *rk_signature_op(const rk_signature *signature) {
    if (signature->roster.size > 0)
        return "new_group";
    return signature->foreign.op[0] ? signature->foreign.op : ops[signature->op].name;
}

const char *rk_signature_dtype(const rk_signature *signature) {
    return signature->foreign.dtype[0] ? signature->foreign.dtype : rk_dtype_name(signature->dtype);
}

// Empty if it has none, or another framework did not say which.
static const char *reduction_of(const rk_signature *signature) {
    static const char *const names[] = {[RK_SUM] = "sum", [RK_MAX] = "max", [RK_MIN] = "min"};
    if (signature->foreign.op[0])
        return signature->foreign.reduction;
    return ops[signature->op].reduces ? names[signature->reduction] : "";
}

// Our own names are the same pointer when they are the same.
static bool differ(const char *a, const char *b) {
    return a != b && strcmp(a, b) != 0;
}

// The splits of our own all-to-all are compared apart from its signature.
static bool may_differ_in_size(const rk_signature *signature) {
    return signature->foreign.any_size ||
           (signature->op == RK_ALL_TO_ALL && !signature->foreign.op[0]);
}

const char *rk_signature_conflict(const rk_signature *a, const rk_signature *b) {
    bool collective = rk_is_collective(a->op);
    // Another framework may not tell its reduction.
    bool are_reductions_known = reduction_of(a)[0] && reduction_of(b)[0];
    if (collective && (differ(rk_signature_op(a), rk_signature_op(b)) ||
                       (are_reductions_known && differ(reduction_of(a), reduction_of(b)))))
        return "operation";
    if (a->roster.digest != b->roster.digest)
        return "members";
    if (differ(rk_signature_dtype(a), rk_signature_dtype(b)))
        return "dtype";
    if (rk_shape_count(a->shape) != rk_shape_count(b->shape) && !may_differ_in_size(a) &&
        !may_differ_in_size(b))
        return "size";
    return collective && a->peer != b->peer ? "root" : NULL;
}

rk_label rk_roster_label(const rk_roster *roster) {
    rk_label label = {"["};
    int shown = 0;
    for (; shown < roster->size && shown < RK_LENGTH(roster->first); shown++)
        rk_text_append(label.text, sizeof label.text, "%s%d", shown ? "," : "",
                       roster->first[shown]);
    if (shown < roster->size)
        rk_text_append(label.text, sizeof label.text, " and %d more", roster->size - shown);
    rk_text_append(label.text, sizeof label.text, "]");
    return label;
}

rk_label rk_signature_label(const rk_signature *signature) {
    rk_label label = rk_label_of("%s", rk_signature_op(signature));
    if (reduction_of(signature)[0])
        rk_text_append(label.text, sizeof label.text, "(%s)", reduction_of(signature));
    if (signature->roster.size > 0)
        rk_text_append(label.text, sizeof label.text, " %s",
                       rk_roster_label(&signature->roster).text);
    if (signature->op != RK_BARRIER)
        rk_text_append(label.text, sizeof label.text, " %s%s", rk_signature_dtype(signature),
                       rk_shape_label(signature->shape).text);
    if (ops[signature->op].peer_word && signature->peer >= 0)
        rk_text_append(label.text, sizeof label.text, " %s rank %d", ops[signature->op].peer_word,
                       signature->peer);
    return label;
}

void rk_ledger_add_group(rk_context *ctx, const rk_group *group) {
    rk_group_event event = {.id = group->id};
    rk_text_copy(event.name, sizeof event.name, group->name);
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_GROUP,
                            .body = &event,
                            .body_size = sizeof event,
                            .tail = group->members,
                            .tail_size = group->size * sizeof(int)});
}

void rk_ledger_add(rk_context *ctx, const rk_request *request, int64_t sequence, rk_ticket batch) {
    rk_ledger_entry entry = {
        .group = request->group->id,
        .sequence = sequence,
        .batch = batch,
        .signature = rk_signature_of(request),
    };
    if (request->where.file)
        rk_text_append(entry.location, sizeof entry.location, "%s:%d", request->where.file,
                       request->where.line);
    rk_emit(ctx,
            (rk_event){.kind = RK_EVENT_POSTED,
                       .body = &entry,
                       .body_size = sizeof entry,
                       .tail = request->splits,
                       .tail_size = request->splits ? rk_splits_size(request->splits->count) : 0});
}
