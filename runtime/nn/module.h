// Modules: a forward function, named tensors, and children.
//
// Making a module only describes it. Its tensors come into being with rk_materialize, each from
// the seed and its own name. So every rank can describe a whole model and pay for its part alone,
// and the values don't depend on who holds what.
#pragma once

#include "runtime/base/random.h"
#include "runtime/nn/cut.h"
#include "runtime/nn/sequence_cut.h"
#include "runtime/tensor/traced.h"

typedef struct rk_module rk_module;

typedef enum {
    RK_PARAMETER, // registered, and trained unless frozen
    RK_BUFFER,    // registered state, such as a running mean
    RK_ATTRIBUTE, // not registered: a replica's copy of a parameter, found only by name
    RK_TALLY,     // a sum over one step, which like a non-persistent buffer is no part of the state
} rk_role;

enum { RK_NAME_SIZE = 32 };

typedef struct rk_slot {
    char name[RK_NAME_SIZE];
    rk_role role;
    rk_dtype dtype;
    rk_shape shape;        // of this rank's part, if the tensor is cut
    double center, spread; // initial values are uniform within `spread` of `center`
    bool frozen;

    rk_tensor_cut cut;     // among the tensor-parallel ranks
    bool partial_gradient; // whether each of them computes only a term of its gradient

    rk_module *module;
    struct rk_slot *tied_to; // the slot whose tensor this one shares, or NULL
    rk_tensor *tensor;       // retained; NULL until materialized

    // Among the expert-parallel ranks, and then those that hold the same part. DDP and ZeRO average
    // its gradient over them alone.
    rk_tensor_cut expert_cut;
    struct rk_group *replicas;
} rk_slot;

typedef RK_ARRAY(rk_slot *) rk_slot_list;
typedef RK_ARRAY(rk_module *) rk_module_list;

typedef rk_tensor *(*rk_forward)(rk_context *ctx, rk_module *self, rk_tensor *x);

// Stands in for a module's forward, and calls it through rk_run_forward.
typedef struct {
    rk_tensor *(*call)(rk_context *ctx, rk_module *module, rk_tensor *x, void *user);
    void *user;
} rk_around;

struct rk_module {
    const char *kind; // "linear"
    rk_forward forward;
    rk_around around; // optional
    void *state;      // the kind's own; borrowed, and shared with every replica
    void *division;   // tensor parallelism's own, if that has taken `forward` over
    bool training;
    bool communicates; // whether forward, in training, talks to other ranks
    uint64_t key;      // for random draws: made from the seed and the module's path
    rk_rng *generator; // borrowed and optional: a stream to draw from instead

    bool recomputed;                            // asks to drop its activations: see recompute.h
    const struct rk_recompute_steps *recompute; // borrowed; set once that has been granted

    char name[RK_NAME_SIZE]; // in its parent
    rk_module *parent;
    rk_slot_list slots;
    rk_module_list children;

    const rk_sequence_cut *sequence_cut; // of forward's input; borrowed from context parallelism

    int branches[2]; // the runtime's own: positions of later siblings, in a search tree of names
};

// Describing

rk_module *rk_module_new(rk_context *ctx, const char *kind, rk_forward forward, void *state);

// Frees the slots and lists of a module that no scope owns, but not its children.
void rk_module_clear(rk_module *module);

// These return what they added. A module has one parent, and names are unique within a module.
rk_module *rk_add_child(rk_context *ctx, rk_module *parent, const char *name, rk_module *child);
rk_slot *rk_add_slot(rk_context *ctx, rk_module *module, const char *name, rk_slot slot);
rk_slot *rk_add_parameter(rk_context *ctx, rk_module *module, const char *name, rk_shape shape,
                          double center, double spread);

// Makes `slot` share the tensor of `source`. Call it before materializing.
rk_status rk_tie(rk_context *ctx, rk_slot *slot, rk_slot *source);

// The slot that a tied tensor is named after: `slot` itself, unless it is tied.
rk_slot *rk_slot_source(rk_slot *slot);

// The shape of the slot's whole tensor, and this rank's part of such a tensor.
rk_shape rk_slot_whole_shape(const rk_slot *slot);
rk_tensor *rk_slot_part(rk_context *ctx, const rk_slot *slot, rk_tensor *whole);

// Stops the gradients of every parameter in the tree.
rk_status rk_freeze(rk_context *ctx, rk_module *module);

// Creates the tree's missing tensors on the rank's first device. A cut one is drawn whole on the
// host, and only its part goes to the device.
rk_status rk_materialize(rk_context *ctx, rk_module *module, uint64_t seed);

// Running

// Calls forward in a scope of its own. A failure inside names the module.
rk_tensor *rk_call(rk_context *ctx, rk_module *module, rk_tensor *x);

// Just the forward, recomputed if the module is.
rk_tensor *rk_run_forward(rk_context *ctx, rk_module *module, rk_tensor *x);

void rk_set_training(rk_module *module, bool training);

// Looking up. A missing name is a failure, except in rk_find_slot.

rk_module *rk_child(rk_context *ctx, const rk_module *module, const char *name);
rk_slot *rk_find_slot(const rk_module *module, const char *name);
rk_tensor *rk_tensor_of(rk_context *ctx, const rk_module *module, const char *name); // any role

// How many parameters the module itself has registered. A replica has none.
int rk_registered_parameters(const rk_module *module);

// "3.out_proj", "3.out_proj.weight".
rk_label rk_module_path(const rk_module *module);
rk_label rk_slot_path(const rk_slot *slot);

// Listing a tree, parents first. The lists belong to the scope, and are empty after a failure.

rk_module_list rk_modules(rk_context *ctx, rk_module *root);
rk_slot_list rk_slots(rk_context *ctx, rk_module *root); // all, materialized or not

// Those that this rank has materialized, a tied tensor once: by its source, even one outside
// the tree.
rk_slot_list rk_held_slots(rk_context *ctx, rk_module *root, rk_role role);
rk_slot_list rk_trainable_slots(rk_context *ctx, rk_module *root);

bool rk_communicates(const rk_module *root);

// Whether `module` is `root`, or lies anywhere below it.
bool rk_contains(const rk_module *root, const rk_module *module);
