// What a case is written against; docs/writing-a-case.md is the guide.
//
// `setup` describes correct training. The fixed variant runs just that, the faulty variant runs
// `mistake` on top of it, and the reference never sees the mistake at all.
//
// This header and those that it includes are Rankle's public interface, which public_headers.txt
// lists. What they declare keeps its name and meaning in later releases, except for the fields that
// are marked as the harness's own. The promise is to source code: a case is compiled for each
// build.
#pragma once

#include "harness/check/finding.h"
#include "runtime/comm/bytes.h"
#include "runtime/nn/batchnorm.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/nn/spectral.h"
#include "runtime/nn/state.h"
#include "runtime/parallel/join.h"
#include "runtime/tensor/traced.h"
#include "runtime/train/masters.h"

typedef struct rk_scenario rk_scenario;

struct rk_scenario {
    // Given. The topology's `batch` is always set.
    const rk_topology *topology;
    uint64_t seed;

    // For `setup` to fill in.
    rk_recipe recipe;       // starts as the default one, with buckets small enough to be several
    rk_shape input, target; // of one row of the random data, which lies between -1 and 1
    int classes;            // if above 0, the targets are indices below it
    int steps;              // starts as 3
    // If above 0, the batches come from a data set of this size, through the sampler: in a new
    // order each epoch, and without its short last batch.
    int samples;
    int held_out;   // if above 0, the size of a data set to observe the "score" on after training
    bool evaluates; // whether to observe the output in evaluation mode after training
    void *state;    // the case's own, in the scope: what its loop and its mistake share

    // These start as the defaults: the global batch of a step, on the host; what every rank does;
    // and what the reference does, on one rank.
    rk_batch (*make_batch)(rk_context *ctx, const rk_scenario *scenario, int step);
    rk_status (*run)(rk_context *ctx, const rk_scenario *scenario);
    rk_status (*reference)(rk_context *ctx, const rk_scenario *scenario);

    // Optional, for the default `run` and `reference`: more to do in each step, after its update.
    // The reference has the whole batch, and no trainer.
    void (*after_step)(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer,
                       rk_batch shard);
    // What the default `run` ends with. It starts as the evaluation that is asked for above.
    void (*after_training)(rk_context *ctx, const rk_scenario *scenario, rk_trainer *trainer);

    // Optional, for the default `run`: save a checkpoint, set the case up anew, and go on from it
    // in a new trainer. The reference runs unbroken.
    struct {
        int after;                   // this many steps; 0 for never
        const rk_topology *topology; // another layout of the same ranks and devices, or NULL
        bool weights_only;           // as for fine-tuning: into a model from another seed
        // Of all else. It starts as rk_resume.
        rk_status (*load)(rk_context *ctx, rk_trainer *trainer, rk_sampler *sampler,
                          const rk_checkpoint *checkpoint);
    } resume;

    const struct rk_play *play; // the harness's own

    // With `samples`: whether an epoch's short last batch is trained on too. Its microbatches keep
    // their usual size, so there may be fewer than `accum`.
    bool keeps_tail;

    // Failures: see docs/failures.md. The reference runs unbroken.
    rk_fault fault;   // optional; a topology's `fault` takes its place
    rk_saving saving; // for the default `run`; it starts as the topology's `save` says
    // Given to `run`. They are NULL before it, and in the reference.
    rk_injector *injector;
    rk_storage *storage;

    // The harness's own, for the family `conformance`.
    struct {
        int tokens;                // if above 0, the random inputs are indices below it
        bool ignores_targets;      // whether the first class is drawn as RK_IGNORED_INDEX
        bool observes_all_buffers; // every group's running statistics, and all buffers after
                                   // evaluation
    } conformance;
};

// Where the bug shows.
typedef struct {
    bool shows;
    const char *skip;       // if set, why the case cannot take the topology
    bool fixed_runs;        // whether the skip is for the faulty variant alone
    const char *why_hidden; // optional, for `repro`: why the mistake does no harm on the topology
} rk_prediction;

#define rk_shows_if(condition) ((rk_prediction){.shows = (condition)})
#define rk_shows_unless(condition, reason)                                                         \
    ((rk_prediction){.shows = !(condition), .why_hidden = (reason)})
#define rk_hides(reason) ((rk_prediction){.why_hidden = (reason)})
#define rk_skip(reason) ((rk_prediction){.skip = (reason)})
#define rk_cannot_tell(reason) ((rk_prediction){.skip = (reason), .fixed_runs = true})

typedef enum {
    RK_REPORTED = 1, // it happened upstream
    RK_GUARD,        // a rule of working code, which the faulty variant removes
} rk_origin;

// What the bug's victims saw.
typedef enum { RK_SYMPTOM_HANG = 1, RK_SYMPTOM_ERROR, RK_SYMPTOM_SILENT } rk_symptom;

// Topology keys that a case need not consider. Under `mem` it is then skipped, and under the others
// only its fixed variant runs.
enum {
    RK_KEY_MEM = 1,
    RK_KEY_TP = 2,
    RK_KEY_ZERO = 4,
    RK_KEY_DTYPE = 8,
    RK_KEY_EP = 16,
    RK_KEY_CP = 32,
    RK_KEY_SHARD = 64,
    RK_KEY_SAVE = 128,
    RK_KEY_FAULT = 256, // with `victim` and `at`
    RK_KEY_RESTART = 512,
};

enum { RK_MAX_CASE_TOPOLOGIES = 12 };

typedef struct {
    const char *name, *family; // as in FAMILY/NAME.c
    const char *summary;       // one line
    const char *source;        // a URL
    rk_origin origin;
    const char *mechanism, *fix; // a short paragraph each

    rk_finding_kind finding; // what the checks see where the bug shows
    rk_symptom symptom;      // optional: it follows from the finding, and a mismatch is a hang
    const char *mentions;    // optional: text that the finding's message must have
    rk_prediction (*predict)(const rk_topology *topology);
    unsigned covers; // the optional keys that `predict` takes into account
    // Some that show the bug and some that hide it. `repro` takes the first.
    const char *topologies[RK_MAX_CASE_TOPOLOGIES + 1]; // and one to notice too many
    int batch;                                          // where the topology gives none

    void (*setup)(rk_context *ctx, rk_scenario *scenario);
    void (*mistake)(rk_context *ctx, rk_scenario *scenario);

    // The harness's own.
    const struct rk_case_command *command;   // only in a case that is a command
    const struct rk_compiled_file *compiled; // only in a case in C from --cases

    // Optional: what the bug's victims saw upstream, such as their error message. For a guard, what
    // they would see.
    const char *seen_as;
} rk_case;

typedef struct {
    const char *file;
    rk_case subject;
} rk_linked_case;

// RK_CASE({.name = ...}); defines a case. The linker gathers them, so there is no list to join.
#define RK_CASE(...) RK_CASE_NUMBERED(__COUNTER__, __VA_ARGS__)
#define RK_CASE_NUMBERED(number, ...) RK_LINK_CASE(number, __VA_ARGS__)
#define RK_LINK_CASE(number, ...)                                                                  \
    static const rk_linked_case case_##number = {__FILE__, __VA_ARGS__};                           \
    static const rk_linked_case *const entry_##number __attribute__((used, section("rk_cases"))) = \
        &case_##number

// A `setup` for bugs that any model shows: linear layers "0", "2" and "4" with tanh between them,
// from rows of 6 numbers to rows of 3.
void rk_set_up_mlp(rk_context *ctx, rk_scenario *scenario);

// The default `make_batch`: random rows, or with `samples`, those that the step should draw.
rk_batch rk_random_batch(rk_context *ctx, const rk_scenario *scenario, int step);

// The default `run`: the trainer on the topology. After each step it observes "loss", each
// parameter's "NAME.grad", and the parameters and buffers; after the last, perhaps "output".
rk_status rk_train_scenario(rk_context *ctx, const rk_scenario *scenario);

// The default `reference`: the plain loop over whole batches, observing the same.
rk_status rk_train_plainly(rk_context *ctx, const rk_scenario *scenario);

// What the default `run` and `reference` both observe after a step: of a trainer, on every rank,
// and of a model that a case's own loop trains.
rk_status rk_observe_trainer(rk_context *ctx, const rk_trainer *trainer);
rk_status rk_observe_step(rk_context *ctx, rk_module *model, const rk_tensor *loss,
                          bool with_buffers);
