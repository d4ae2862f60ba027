#include "runtime/tensor/access.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/tensor/compute.h"
#include "runtime/tensor/overlap.h"

static bool conflicts(const rk_loan *loan, rk_access access, const rk_tensor *x) {
    if (access == RK_FREES)
        return loan->tensor->memory == x->memory;
    return (access == RK_WRITES || loan->access == RK_WRITES) &&
           rk_tensors_overlap(loan->tensor, x);
}

static const rk_loan *conflicting_loan(const rk_context *ctx, rk_access access,
                                       const rk_tensor *x) {
    int lent_until = rk_memory_status_of(x->memory)->lent_until;
    for (int i = ctx->ended_loans;
         i < ctx->loans.count && ctx->loans.items[i].ledger_index < lent_until; i++)
        if (conflicts(&ctx->loans.items[i], access, x))
            return &ctx->loans.items[i];
    return NULL;
}

__attribute__((cold)) static void report_race(rk_context *ctx, const rk_loan *loan,
                                              rk_access access, const rk_tensor *x) {
    rk_race_event race = {.ledger_index = loan->ledger_index,
                          .access = access,
                          .operation = rk_label_of("%s", ctx->call.function),
                          .tensor = rk_tensor_label(x)};
    snprintf(race.location, sizeof race.location, "%s:%d", ctx->call.where.file,
             ctx->call.where.line);
    rk_emit(ctx, (rk_event){.kind = RK_EVENT_RACE, .body = &race, .body_size = sizeof race});
    ctx->has_raced = true;
}

__attribute__((cold)) static void refuse_freed(rk_context *ctx, const rk_tensor *x) {
    rk_fail_at(ctx, ctx->call.where, RK_INVALID, "%s: the storage of %s has been freed",
               ctx->call.function, rk_tensor_label(x).text);
}

static bool has_values(rk_context *ctx, const rk_tensor *x) {
    if (rk_memory_status_of(x->memory)->freed)
        refuse_freed(ctx, x);
    return !rk_failed(ctx);
}

bool rk_use(rk_context *ctx, rk_access access, const rk_tensor *x) {
    if (rk_failed(ctx) || !has_values(ctx, x))
        return false;
    const rk_loan *loan = ctx->has_raced ? NULL : conflicting_loan(ctx, access, x);
    if (loan)
        report_race(ctx, loan, access, x);
    rk_memory_status_of(x->memory)->version += access == RK_WRITES;
    return true;
}

int64_t rk_version(const rk_tensor *x) {
    return rk_memory_status_of(x->memory)->version;
}

typedef struct {
    rk_memory *memory; // retained
    int64_t version;
} kept_version;

static void restore_version(void *object) {
    kept_version *kept = object;
    if (kept->memory)
        rk_memory_status_of(kept->memory)->version = kept->version;
    rk_memory_release(kept->memory);
}

rk_status rk_preserve_version(rk_context *ctx, const rk_tensor *x) {
    kept_version *kept = rk_given(ctx, x, "preserve_version")
                             ? RK_NEW_OBJECT(ctx, kept_version, restore_version)
                             : NULL;
    if (kept)
        *kept = (kept_version){rk_memory_retain(x->memory), rk_version(x)};
    return rk_status_of(ctx);
}

rk_status rk_free_storage(rk_context *ctx, rk_tensor *x) {
    if (!rk_given(ctx, x, "free_storage") || !rk_use(ctx, RK_FREES, x))
        return rk_status_of(ctx);
    if (!conflicting_loan(ctx, RK_FREES, x)) {
        rk_memory_vacate(x->memory);
        return RK_OK;
    }
    // The borrower must find memory there. It holds what a next owner might have written.
    rk_fill(ctx, x, rk_dtype_is_floating(x->dtype) ? NAN : -1);
    rk_memory_status_of(x->memory)->freed = true;
    return rk_status_of(ctx);
}

rk_status rk_restore_storage(rk_context *ctx, rk_tensor *x) {
    return rk_given(ctx, x, "restore_storage")
               ? rk_kernel_done(ctx, x->device, rk_memory_occupy(x->memory, rk_bytes(x)))
               : rk_status_of(ctx);
}

rk_status rk_lend(rk_context *ctx, rk_loan loan) {
    ctx->call = loan.borrower;
    if (!loan.tensor || !has_values(ctx, loan.tensor) || !RK_APPEND(ctx, &ctx->loans, loan))
        return rk_status_of(ctx);
    rk_memory_status *status = rk_memory_status_of(loan.tensor->memory);
    status->version += loan.access == RK_WRITES;
    status->lent_until = loan.ledger_index + 1;
    return RK_OK;
}

void rk_check_simultaneous_loans(rk_context *ctx, int count) {
    const rk_loan *loans = ctx->loans.items + ctx->loans.count - count;
    for (int later = 1; later < count; later++)
        for (int i = 0; i < later && !ctx->has_raced; i++)
            if (conflicts(&loans[i], loans[later].access, loans[later].tensor)) {
                ctx->call = loans[later].borrower;
                report_race(ctx, &loans[i], loans[later].access, loans[later].tensor);
            }
}

// The ended ones are dropped once they are half of all, so each loan is moved once on average.
void rk_end_loans(rk_context *ctx, int up_to_ledger_index) {
    int ended = ctx->ended_loans;
    while (ended < ctx->loans.count && ctx->loans.items[ended].ledger_index <= up_to_ledger_index)
        ended++;
    if (ended > 0 && 2 * ended >= ctx->loans.count) {
        ctx->loans.count -= ended;
        memmove(ctx->loans.items, ctx->loans.items + ended, ctx->loans.count * sizeof(rk_loan));
        ended = 0;
    }
    ctx->ended_loans = ended;
}
