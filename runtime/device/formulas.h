// The element-wise mathematics, once for every device. In an expression, `a`, `b` and `c` are
// elements of the operands, and `p` and `q` are the call's constants.
#pragma once

#define RK_SQRT_HALF 0.70710678118654752440
#define RK_NORMAL_PEAK 0.39894228040143267794 // 1 / sqrt(2 pi)

// X(name, label, operands, expression)
// clang-format off
#define RK_FORMULAS(X)                                                                             \
    X(FILL,       "fill",       0, p)                                                              \
    X(COPY,       "copy",       1, a)                                                              \
    X(AFFINE,     "affine",     1, p * a + q)                                                      \
    X(EXP,        "exp",        1, exp(a))                                                         \
    X(LOG,        "log",        1, log(a))                                                         \
    X(SQRT,       "sqrt",       1, sqrt(a))                                                        \
    X(RSQRT,      "rsqrt",      1, 1 / sqrt(a + p))                                                \
    X(RELU,       "relu",       1, a < 0 ? 0 : a)                                                  \
    X(TANH,       "tanh",       1, tanh(a))                                                        \
    X(GELU,       "gelu",       1, a * erfc(-(a * RK_SQRT_HALF)) / 2)                              \
    X(AT_LEAST,   "at_least",   1, a >= p ? q : 0)                                                 \
    X(DIFFERS,    "differs",    1, a != p)                                                         \
    X(RATIO,      "ratio",      1, p / (a < q ? q : a))                                            \
    X(CLIP_SCALE, "clip_scale", 1, p > a + q ? 1 : p / (a + q))                                    \
    X(ADD,        "add",        2, a + b)                                                          \
    X(SUB,        "sub",        2, a - b)                                                          \
    X(MUL,        "mul",        2, a * b)                                                          \
    X(DIV,        "div",        2, a / b)                                                          \
    X(MAXIMUM,    "maximum",    2, a > b || isnan(a) ? a : b)                                      \
    X(MINIMUM,    "minimum",    2, a < b || isnan(a) ? a : b)                                      \
    X(MIX,        "mix",        2, p * a + q * b)                                                  \
    X(MIX_SQUARE, "mix_square", 2, p * a + q * b * b)                                              \
    /* a gradient `a`, taken back through a function of which `b` is the output (GELU: input) */   \
    X(RSQRT_GRAD, "rsqrt_grad", 2, -a * b * b * b / 2)                                             \
    X(RELU_GRAD,  "relu_grad",  2, b > 0 ? a : 0)                                                  \
    X(TANH_GRAD,  "tanh_grad",  2, a * (1 - b * b))                                                \
    X(GELU_GRAD,  "gelu_grad",  2, a * (erfc(-(b * RK_SQRT_HALF)) / 2 + b * RK_NORMAL_PEAK *       \
                                        exp(-((b * RK_SQRT_HALF) * (b * RK_SQRT_HALF)))))          \
    X(SUB_PRODUCT, "sub_product", 3, a - b * c)                                                    \
    X(MUL_ADD,    "mul_add",    3, a * b + c)                                                      \
    X(SUB_SCALE,  "sub_scale",  3, (a - b) * c)                                                    \
    X(ADAM,       "adam",       3, a - p * b / (sqrt(c) + q))
// clang-format on

typedef enum {
#define RK_FORMULA_NAME(name, label, operands, expression) RK_##name,
    RK_FORMULAS(RK_FORMULA_NAME)
#undef RK_FORMULA_NAME
} rk_formula;

int rk_formula_operands(rk_formula formula);
const char *rk_formula_label(rk_formula formula);
