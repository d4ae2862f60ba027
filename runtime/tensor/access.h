// The gate that every use of a tensor's values passes. It keeps two things:
//
// Versions. A write advances the version of the tensor's memory, which its aliases share. Backward
// refuses a saved tensor whose version has moved.
//
// Loans. From its post to its wait, communication has its buffers on loan. A use that conflicts
// with a loan is a race, whenever the data really moves. It is reported, and then goes ahead.
#pragma once

#include "runtime/tensor/tensor.h"

typedef enum { RK_READS, RK_WRITES, RK_FREES, RK_ACCESSES } rk_access;

// For an operation to call before its kernel. False if anything has failed.
bool rk_use(rk_context *ctx, rk_access access, const rk_tensor *x);

int64_t rk_version(const rk_tensor *x);

// When the current scope closes, x has its present version again. For writes that backward may
// ignore, such as those to running statistics.
rk_status rk_preserve_version(rk_context *ctx, const rk_tensor *x);

// Gives the memory of x and its aliases back to the device. Their shapes and history stay, so
// backward can still start from x, but any use of the values is an error.
rk_status rk_free_storage(rk_context *ctx, rk_tensor *x);

// Undoes that for a tensor that covers all of its memory. The values are not initialised.
rk_status rk_restore_storage(rk_context *ctx, rk_tensor *x);

// For communication

typedef struct rk_loan {
    const rk_tensor *tensor; // the borrower keeps it alive
    rk_access access;
    int ledger_index;
    rk_call_site borrower;
} rk_loan;

// A rank reports its first race alone.
typedef struct {
    int ledger_index; // of the operation in flight
    rk_access access;
    rk_label operation, tensor;
    char location[96]; // "file:line"
} rk_race_event;

// Takes a NULL tensor. The entries of a rank's queue run in turn, so their loans don't conflict.
rk_status rk_lend(rk_context *ctx, rk_loan loan);

// Those of one batch can. Call it for the newest loans, once the ledger has their operations.
void rk_check_simultaneous_loans(rk_context *ctx, int count);

void rk_end_loans(rk_context *ctx, int up_to_ledger_index);

// rk_read and rk_write for the borrower itself.
rk_status rk_read_lent(rk_context *ctx, const rk_tensor *x, void *values);
rk_status rk_write_lent(rk_context *ctx, rk_tensor *x, const void *values);
