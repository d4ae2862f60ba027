// What one run has computed, as the sketches of the probe's `compare` package, over all its ranks.
#pragma once

#include <jansson.h>

#include "harness/case/command_case.h"
#include "runtime/base/array.h"

enum { RK_PROJECTIONS = 8 };

// In the order in which a step comes to them.
typedef enum {
    RK_PLACE_WEIGHT, // as forward sees it
    RK_PLACE_INPUT,
    RK_PLACE_OUTPUT,
    RK_PLACE_BACKWARD, // a weight's gradient before any reduction, as a mean over the ranks
    RK_PLACE_GRADIENT, // the same as it reaches the optimizer, unless that holds flat shards
    RK_PLACE_NORM,     // of all that reaches the optimizer
    RK_PLACE_SETTING,
    RK_PLACE_STATE, // one entry of the optimizer's state, over all parameters, before the step
    RK_PLACE_COUNTER,
    RK_PLACE_UPDATED, // a weight after the step, unless the optimizer holds flat shards
    RK_PLACE_KINDS
} rk_place_kind;

typedef struct {
    rk_place_kind kind;
    rk_label name;
} rk_place;

// All the runs of a comparison share one numbering. Zeroed, it is empty.
typedef struct {
    RK_ARRAY(rk_place) list;
    json_t *numbers;
} rk_places;

void rk_places_close(rk_places *places);

// -1 if there is none.
int rk_place_number(const rk_places *places, rk_place_kind kind, const char *name);

// The ways to take the distance between two readings.
typedef enum { RK_BY_ORDERED, RK_BY_POOLED, RK_BY_NORM, RK_MEASURES } rk_measure;

typedef struct {
    double ordered[RK_PROJECTIONS]; // depends on where each element is
    double pooled[RK_PROJECTIONS];  // of inputs and outputs: the same for any order of the rows
    double squares, count;          // of its elements
    double unit;                    // of rounding, in its dtype
    // Inputs or outputs with the same layout have the same shapes in each call on each rank. That
    // of a state is 0 unless it has shards.
    uint64_t layout;
    uint64_t random;           // stands for the generators' states; 0 if no numbers had been drawn
    int ranks;                 // that told of it; 0 if there is no reading
    int order;                 // among the step's readings
    double drift[RK_MEASURES]; // the farthest that rounding noise has moved it
} rk_reading;

typedef struct {
    int place;
    double squares;
} rk_added_shard;

typedef struct {
    rk_reading *readings; // [count], by place
    int count;
    RK_ARRAY(rk_added_shard) shards; // that the totals have, so that replicas are added once
} rk_traced_step;

// The little that is kept of every step: sums over all its weights, and over all its inputs.
typedef struct {
    double weights[RK_PROJECTIONS], weight_squares;
    double inputs[RK_PROJECTIONS], input_count;
} rk_outline;

// Set the first three fields, and zero the rest.
typedef struct {
    rk_places *places;
    int world_size;
    int first; // the step from which readings are kept, for as long as there is room

    RK_ARRAY(rk_traced_step) window;
    int64_t bytes; // of its readings
    RK_ARRAY(rk_outline) outlines;
    int sent[RK_MAX_COMMAND_WORLD]; // steps, by rank
    bool is_unseeded;               // some rank took a step without a seed for torch
    bool is_cut;                    // there were too many places
    bool has_half;                  // something was computed in 16 bits
} rk_trace;

enum { RK_MOST_TRACED_STEPS = 100000, RK_LONGEST_WINDOW = 1000 };

void rk_trace_close(rk_trace *trace);

// An rk_observer's function, whose `user` is the trace.
bool rk_trace_receive(void *user, int rank, json_t *message);

// That all the ranks have taken which took any.
int rk_trace_steps(const rk_trace *trace);

// The first step after `first` that has no readings.
int rk_window_end(const rk_trace *trace);

// NULL if there is none.
rk_reading *rk_reading_at(const rk_trace *trace, int step, int place);
