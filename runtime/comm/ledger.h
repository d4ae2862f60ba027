// The ledger: each rank's record of its communication. An entry is published before its call.
#pragma once

#include "runtime/comm/comm.h"

typedef struct {
    uint64_t id;
    char name[RK_GROUP_NAME_SIZE];
} rk_group_event;

// Another framework has more operations, dtypes and reductions than this runtime. A name that is
// given here stands in place of the signature's own field. Its `op` is then the nearest of ours.
typedef struct {
    char op[24], dtype[12], reduction[12];
    bool any_size; // the sides' sizes may differ by right
} rk_foreign_terms;

// What the two sides of an operation must agree on.
typedef struct {
    rk_comm_op op;
    rk_dtype dtype;
    rk_shape shape; // of one member's part; only its element count must agree
    rk_reduction reduction;
    int peer; // or root, as a rank of the world; -1 if there is none
    rk_roster roster;
    rk_foreign_terms foreign; // an external framework's own terms
} rk_signature;

typedef struct {
    uint64_t group;
    int64_t sequence; // among the group's collectives, or among messages between one pair
    rk_ticket batch;  // shared by the entries that progress together
    rk_signature signature;
    char location[96]; // "file:line"
} rk_ledger_entry;

rk_signature rk_signature_of(const rk_request *request);

// What two collectives, or a send and a receive, differ in: "size", say. NULL if they can meet.
const char *rk_signature_conflict(const rk_signature *a, const rk_signature *b);

const char *rk_signature_op(const rk_signature *signature);
const char *rk_signature_dtype(const rk_signature *signature);

// "all_reduce(sum) f32[4]", "send f32[2,8] to rank 1".
rk_label rk_signature_label(const rk_signature *signature);

void rk_ledger_add_group(rk_context *ctx, const rk_group *group);
void rk_ledger_add(rk_context *ctx, const rk_request *request, int64_t sequence, rk_ticket batch);
