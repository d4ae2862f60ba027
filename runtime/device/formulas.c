#include "runtime/device/formulas.h"

static const struct {
    const char *label;
    int operands;
} formulas[] = {
#define DESCRIBE(name, label, operands, expression) [RK_##name] = {label, operands},
    RK_FORMULAS(DESCRIBE)
#undef DESCRIBE
};

int rk_formula_operands(rk_formula formula) {
    return formulas[formula].operands;
}

const char *rk_formula_label(rk_formula formula) {
    return formulas[formula].label;
}
