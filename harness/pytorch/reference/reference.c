#include "harness/pytorch/reference/reference.h"

void rk_references_close(rk_references *references) {
    *references = (rk_references){0};
}

rk_status rk_add_references(const rk_comparison_request *request, rk_evidence *evidence,
                            rk_gaps *gaps, int *steps, rk_error *error) {
    (void)request, (void)evidence, (void)error;
    *steps = 0;
    rk_rule_out(gaps, RK_CHECK_REFERENCE, "no extra run was made");
    return RK_OK;
}
