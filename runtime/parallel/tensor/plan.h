// What tensor parallelism knows of each layer of a model. For this folder only.
#pragma once

#include "runtime/nn/sequential.h"
#include "runtime/nn/slot_index.h"
#include "runtime/parallel/tensor/tensor.h"

typedef enum {
    RK_OPAQUE,      // left as it is, with a whole input and output
    RK_REPLICATED,  // every rank does all the work too, but it is known to keep the positions
    RK_ELEMENTWISE, // takes any layout, and keeps it
    RK_MASKING,     // dropout: the same, with its part of the whole mask
    RK_SKIPPING,    // likewise keeps a layout, which the skip shares
    RK_NORMALIZING, // takes any positions, with all their features
    RK_COLUMNS,     // a linear layer, cut by outputs
    RK_ROWS,        // a linear layer, cut by inputs
    RK_PAIRED,      // columns, then work on cut features, then rows in its last child
    RK_VOCABULARY,  // an embedding, cut by tokens
} rk_division;

typedef struct {
    rk_tensor_parallel *parallel;
    rk_module *module;
    rk_forward forward; // the module's own
    rk_division division;
    bool adds_axis;     // as an embedding does
    int pushed_at;      // for a layer that pops a skip, the layer that pushed it; otherwise -1
    rk_layout *layouts; // [2]: the input's and the output's
} rk_divided_layer;

struct rk_tensor_parallel {
    rk_group *group;
    bool by_positions;
    rk_tensor_steps steps;
    rk_slot_list slots;
    const rk_slot_index *tie_sources;  // the slots that others are tied to
    const rk_slot_index *not_tables;   // the sources that some user could not cut along axis 0
    RK_ARRAY(rk_divided_layer) layers; // those of nested sequences too, in order
    rk_layout *layouts;                // [layers + 1]: each one's input, and the model's output
};

// The row-parallel layer that takes the features of column-parallel layer `index` as they are cut,
// or the layer that stands where it would: the next that is not element-wise. NULL at the end.
rk_divided_layer *rk_partner_of(const rk_tensor_parallel *parallel, int index);

// Gives the layer's module the forward that its division needs.
void rk_take_over(rk_divided_layer *layer);
