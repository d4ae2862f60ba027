// What the ranks have told of tensors and settings that may be copies, and how those compare.
#pragma once

#include <jansson.h>

#include "runtime/base/array.h"
#include "runtime/base/intern.h"
#include "runtime/base/text.h"

typedef enum {
    RK_COPY_STEPPED, // a parameter, after its optimizer's step
    RK_COPY_FORWARD, // a weight, as forward sees it
    RK_COPY_TIED,    // a parameter of a pipeline's stage, known by its start and not its name
    RK_COPY_BUFFER,
    RK_COPY_SETTING, // of an optimizer
    RK_COPY_PASSES,  // forward passes since an optimizer's last step
    RK_COPY_INPUTS,  // of a tensor-parallel model
    RK_COPY_LOADING, // of the model that the first optimizer trains: an rk_loading
} rk_copy_kind;

typedef enum { RK_NOT_LOADED, RK_LOADED, RK_LOADED_AND_PASSED_ON } rk_loading;

// How it is known that the ranks should agree. From RK_BASIS_DDP on, the program has said so.
typedef enum {
    RK_BASIS_INFERRED, // only by name and shape
    RK_BASIS_BESIDE,   // it is in a model that these ranks compute together
    RK_BASIS_DDP,
    RK_BASIS_PLACEMENT,
    RK_BASIS_ALL_REDUCE,
} rk_copy_basis;

typedef enum {
    RK_NOTE_NONE,
    RK_NOTE_REDUCED, // this and the next four say what DDP did with the gradient
    RK_NOTE_BYPASSED,
    RK_NOTE_NO_SYNC,
    RK_NOTE_UNUSED,
    RK_NOTE_UNFROZEN,
    RK_NOTE_VARIED, // the gradient is not constant, so it is not equal by chance
    RK_NOTE_READ,   // training computes with the buffer
} rk_copy_note;

typedef struct {
    int64_t moment;                // values are compared at equal ones
    int64_t fingerprint, gradient; // the second is 0 if it is not known
    double number;                 // a tensor's norm, or a setting's first value
    int step;
    rk_copy_note note;
} rk_copy_value;

typedef struct {
    int compared;
    int last_equal;            // the last such step before they parted, or -1
    int times_apart;           // in a row, up to the latest comparison
    bool has_parted;           // `theirs` and `own` are then the first values that differ
    bool has_rejoined;         // since they parted
    int moves_together;        // before they parted, counted up to 2
    bool has_shared_gradients; // up to the step in which they parted
    int64_t last_fingerprint;
    rk_copy_value theirs, own;
} rk_copy_comparison;

// One rank's series of values.
typedef struct rk_copy {
    int rank;
    rk_label name;
    rk_copy_kind kind;
    rk_copy_basis basis;
    int64_t start;  // its first fingerprint, or 0
    bool is_varied; // it did not start as a constant
    bool is_trained, is_norm, is_lookup;
    bool has_split_data; // it is trained on this rank's share of one data set
    bool may_be_shard;   // of a setting: its optimizer holds shards
    bool has_moved, is_read;
    RK_ARRAY(rk_copy_value) values; // the first few and the latest, by moment

    struct rk_copy *next;          // with the same key, on a higher rank
    const struct rk_copy *partner; // the lower rank's that it is compared with, or NULL
    rk_copy_comparison comparison; // with that
} rk_copy;

enum { RK_EXCHANGES_MESSAGES = 1, RK_EXCHANGES_GATHERS = 2, RK_EXCHANGES_SUMS = 4 };

typedef struct {
    RK_ARRAY(rk_copy *) by_id; // of its present program; the ids start at 1
    int model;          // the lowest rank that it exchanges activations with, directly or not
    unsigned exchanges; // how it does
    rk_label unused;    // a parameter that DDP waited for in vain
} rk_copy_holder;

// Zeroed, nothing has been told.
typedef struct {
    rk_interned keys;
    RK_ARRAY(rk_copy *) lowest; // by the key's number; it owns the lists
    rk_copy_holder *ranks;      // [world_size]
    int world_size;
} rk_copies;

typedef struct {
    int rank, world_size;
    int program, step; // each from 0
} rk_copy_sender;

// Takes a message "replicas". False if it is damaged, or if memory ran out.
bool rk_copies_receive(rk_copies *copies, rk_copy_sender sender, const json_t *message);
void rk_copies_close(rk_copies *copies);

// Loops over every copy that has a partner.
#define RK_EACH_PAIR(copy, copies)                                                                 \
    for (int copy##_key = 0; copy##_key < (copies)->lowest.count; copy##_key++)                    \
        for (const rk_copy *copy = (copies)->lowest.items[copy##_key]->next; copy;                 \
             (copy) = (copy)->next)

// The step in which a pair was first seen to differ.
int rk_parting_step(const rk_copy *copy);
bool rk_started_equal(const rk_copy *copy);
bool rk_started_apart(const rk_copy *copy);
