// The views are walked together, and their two innermost axes are the rows and columns of a loop.
#include "runtime/device/cpu/map_f32.h"

#include "runtime/device/cpu/approximate.h"
#include "runtime/device/memory.h"

// A float32 result has no use for the C library's last digits.
#define exp rk_approximate_exp
#define tanh rk_approximate_tanh
#define erfc rk_approximate_erfc

enum { OUT, A, B, C, VIEWS };

typedef struct {
    int64_t extent, stride[VIEWS];
} axis;

// Whether, along a row, the output and the operands up to `last` lie side by side, and any later
// operands stay the same, as a channel's mean does.
RK_INLINED bool varies_up_to(int last, const axis *columns, int operands) {
    bool fits = true;
    RK_FOR_UNROLLED(view, VIEWS, 1)
        fits &= view > operands || columns->stride[view] == (view <= last);
    return fits;
}

#define AT(view, column) first[view][row * rows.stride[view] + (column)]
#define OPERAND __attribute__((unused)) const double

#define IN_LANES(last, operands, expression)                                                       \
    for (int64_t row = 0; row < rows.extent; row++) {                                              \
        OPERAND same_b = (operands) < B ? 0 : AT(B, 0);                                            \
        OPERAND same_c = (operands) < C ? 0 : AT(C, 0);                                            \
        RK_FOR_LANES(i, columns.extent) {                                                          \
            OPERAND a = (operands) < A ? 0 : AT(A, i);                                             \
            OPERAND b = (last) < B ? same_b : AT(B, i);                                            \
            OPERAND c = (last) < C ? same_c : AT(C, i);                                            \
            AT(OUT, i) = (float)(expression);                                                      \
        }                                                                                          \
    }

#define ONE_BY_ONE(operands, expression)                                                           \
    for (int64_t row = 0; row < rows.extent; row++)                                                \
        for (int64_t i = 0; i < columns.extent; i++) {                                             \
            OPERAND a = (operands) < A ? 0 : AT(A, i * columns.stride[A]);                         \
            OPERAND b = (operands) < B ? 0 : AT(B, i * columns.stride[B]);                         \
            OPERAND c = (operands) < C ? 0 : AT(C, i * columns.stride[C]);                         \
            AT(OUT, i *columns.stride[OUT]) = (float)(expression);                                 \
        }

// A function for each formula, with vectorised loops for the common strides.
#define DEFINE(name, label, operands, expression)                                                  \
    RK_VECTORIZED static void apply_##name(float *const *starts, const axis *axes, double p,       \
                                           double q) {                                             \
        (void)p, (void)q;                                                                          \
        float *const first[] = {starts[OUT], starts[A], starts[B], starts[C]};                     \
        const axis columns = axes[0];                                                              \
        const axis rows = axes[1];                                                                 \
        if (varies_up_to(operands, &columns, operands))                                            \
            IN_LANES(operands, operands, expression)                                               \
        else if ((operands) > B && varies_up_to(B, &columns, operands))                            \
            IN_LANES(B, operands, expression)                                                      \
        else if ((operands) > A && varies_up_to(A, &columns, operands))                            \
            IN_LANES(A, operands, expression)                                                      \
        else                                                                                       \
            ONE_BY_ONE(operands, expression)                                                       \
    }
RK_FORMULAS(DEFINE)

#define ENTRY(name, label, operands, expression) [RK_##name] = apply_##name,
static void (*const apply[])(float *const *starts, const axis *axes, double p,
                             double q) = {RK_FORMULAS(ENTRY)};

// As rk_walk_of, but of all the views at once, and with at least two axes. Returns their number.
RK_INLINED int merge_axes(axis *axes, const rk_view *const *views, int operands) {
    const rk_shape *shape = &views[OUT]->shape;
    axes[0] = axes[1] = (axis){1, {1, 1, 1, 1}};
    axis *inner = axes;
    for (int i = shape->axes - 1; i >= 0; i--) {
        if (shape->extent[i] == 1)
            continue;
        bool continues = true;
        for (int view = 0; view <= operands; view++)
            continues &= views[view]->stride[i] == inner->stride[view] * inner->extent;
        if (continues) {
            inner->extent *= shape->extent[i];
            continue;
        }
        if (inner->extent > 1)
            inner++;
        *inner = (axis){.extent = shape->extent[i]};
        for (int view = 0; view <= operands; view++)
            inner->stride[view] = views[view]->stride[i];
    }
    return inner == axes ? 2 : (int)(inner - axes) + 1;
}

static void walk(const rk_map_call *call, int operands, float *const *starts, const axis *axes,
                 int count) {
    if (count == 2) {
        apply[call->formula](starts, axes, call->p, call->q);
        return;
    }
    const axis *outer = &axes[count - 1];
    for (int64_t i = 0; i < outer->extent; i++) {
        float *part[VIEWS] = {0};
        for (int view = 0; view <= operands; view++)
            part[view] = starts[view] + i * outer->stride[view];
        walk(call, operands, part, axes, count - 1);
    }
}

void rk_map_f32(const rk_map_call *call, int operands) {
    const rk_view *views[] = {&call->out, &call->in[0], &call->in[1], &call->in[2]};
    float *starts[VIEWS] = {0};
    for (int view = 0; view <= operands; view++)
        starts[view] = (float *)views[view]->memory->data + views[view]->offset;
    axis axes[RK_MAX_AXES];
    walk(call, operands, starts, axes, merge_axes(axes, views, operands));
}
