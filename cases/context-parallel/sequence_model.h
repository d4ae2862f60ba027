// The model of the context-parallel cases: a class for each position of a sequence.
#pragma once

#include "harness/case/case.h"

enum { RK_SEQUENCE_LENGTH = 24, RK_SEQUENCE_WIDTH = 8, RK_SEQUENCE_HEADS = 4 };

// `first`, which gives [rows, length, width]; then causal attention "1", a norm, and as many logits
// as the width. The inputs are random features of that shape too.
rk_module *rk_sequence_model(rk_context *ctx, rk_module *first);
void rk_set_up_sequences(rk_context *ctx, rk_scenario *scenario, rk_module *first);

// A linear layer that keeps the width.
rk_module *rk_sequence_linear(rk_context *ctx);

// A length that does not divide stays whole.
bool rk_sequences_are_cut(const rk_topology *topology);

// The prediction where they are not cut. The string literal completes the reason.
#define RK_HIDES_ON_WHOLE_SEQUENCES(topology, consequence)                                         \
    rk_hides(                                                                                      \
        (topology)->cp == 1                                                                        \
            ? "without context parallelism a rank has whole sequences, " consequence               \
            : "cp does not divide the 24 positions and each rank keeps them all, " consequence)
