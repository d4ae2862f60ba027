#include "harness/pytorch/compare/trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"

enum { MOST_PLACES = 16384, MOST_BYTES = 96 << 20 };

static const char *const kind_names[RK_PLACE_KINDS] = {
    [RK_PLACE_WEIGHT] = "weight",     [RK_PLACE_INPUT] = "input",
    [RK_PLACE_OUTPUT] = "output",     [RK_PLACE_BACKWARD] = "backward",
    [RK_PLACE_GRADIENT] = "gradient", [RK_PLACE_NORM] = "norm",
    [RK_PLACE_SETTING] = "setting",   [RK_PLACE_STATE] = "state",
    [RK_PLACE_COUNTER] = "counter",   [RK_PLACE_UPDATED] = "updated"};

void rk_places_close(rk_places *places) {
    free(places->list.items);
    json_decref(places->numbers);
    *places = (rk_places){0};
}

static rk_label key_of(rk_place_kind kind, const char *name) {
    return rk_label_of("%d %s", kind, name);
}

int rk_place_number(const rk_places *places, rk_place_kind kind, const char *name) {
    const json_t *number = json_object_get(places->numbers, key_of(kind, name).text);
    return number ? (int)json_integer_value(number) : -1;
}

static bool add_place(rk_places *places, rk_place_kind kind, const char *name) {
    if (!places->numbers)
        places->numbers = json_object();
    return json_object_set_new_nocheck(places->numbers, key_of(kind, name).text,
                                       json_integer(places->list.count)) == 0 &&
           RK_PUSH(&places->list, (rk_place){kind, rk_label_of("%s", name)});
}

void rk_trace_close(rk_trace *trace) {
    RK_EACH(step, trace->window) {
        free(step->readings);
        free(step->shards.items);
    }
    free(trace->window.items);
    free(trace->outlines.items);
    *trace = (rk_trace){0};
}

static bool parse(const json_t *fields, rk_place_kind *kind, rk_reading *reading) {
    *kind = 0;
    while (*kind < RK_PLACE_KINDS && strcmp(kind_names[*kind], rk_text_in(fields, "kind")) != 0)
        (*kind)++;
    const json_t *values = json_object_get(fields, "values");
    if (*kind == RK_PLACE_KINDS || rk_hex_count(values) != 1 + 2 * RK_PROJECTIONS)
        return false;
    *reading = (rk_reading){.squares = rk_hex_at(values, 0),
                            .count = rk_number_in(fields, "count"),
                            .unit = rk_number_in(fields, "unit"),
                            .layout = rk_integer_in(fields, "layout"),
                            .random = rk_integer_in(fields, "random")};
    for (int i = 0; i < RK_PROJECTIONS; i++) {
        reading->ordered[i] = rk_hex_at(values, 1 + i);
        reading->pooled[i] = rk_hex_at(values, 1 + RK_PROJECTIONS + i);
    }
    return reading->count > 0;
}

static void outline(rk_outline *self, int world_size, rk_place_kind kind, const rk_reading *part) {
    if (kind == RK_PLACE_WEIGHT) {
        for (int i = 0; i < RK_PROJECTIONS; i++)
            self->weights[i] += part->ordered[i] / world_size;
        self->weight_squares += part->squares / world_size;
    } else if (kind == RK_PLACE_INPUT) {
        for (int i = 0; i < RK_PROJECTIONS; i++)
            self->inputs[i] += part->pooled[i];
        self->input_count += part->count;
    }
}

static bool is_total(rk_place_kind kind) {
    return kind == RK_PLACE_NORM || kind == RK_PLACE_STATE;
}

// The ranks' rows and shards are added up. What each of them has whole is averaged.
static void combine(rk_reading *all, const rk_reading *part, rk_place_kind kind) {
    bool is_sum = kind == RK_PLACE_INPUT || kind == RK_PLACE_OUTPUT || is_total(kind);
    all->order = all->ranks == 0 || part->order < all->order ? part->order : all->order;
    all->ranks++;
    double share = is_sum ? 1 : 1.0 / all->ranks;
    double kept = is_sum ? 1 : 1 - share;
    for (int i = 0; i < RK_PROJECTIONS; i++) {
        all->ordered[i] = kept * all->ordered[i] + share * part->ordered[i];
        all->pooled[i] += part->pooled[i];
    }
    all->squares = kept * all->squares + share * part->squares;
    all->count = is_sum ? all->count + part->count : fmax(all->count, part->count);
    all->unit = fmax(all->unit, part->unit);
    all->layout += part->layout;
    all->random += part->random;
}

static bool keep(rk_trace *self, rk_traced_step *step, int place, const rk_reading *part) {
    if (place >= step->count) {
        int count = self->places->list.count;
        rk_reading *readings = realloc(step->readings, count * sizeof *readings);
        if (!readings)
            return false;
        size_t added = (count - step->count) * sizeof *readings;
        memset(readings + step->count, 0, added);
        self->bytes += (int64_t)added;
        step->readings = readings;
        step->count = count;
    }
    rk_place_kind kind = self->places->list.items[place].kind;
    if (is_total(kind)) {
        RK_EACH(shard, step->shards)
            if (shard->place == place && shard->squares == part->squares)
                return true;
        if (!RK_PUSH(&step->shards, (rk_added_shard){place, part->squares}))
            return false;
    }
    combine(&step->readings[place], part, kind);
    return true;
}

static bool take_reading(rk_trace *self, int step, int order, const json_t *fields) {
    rk_place_kind kind;
    rk_reading part;
    if (!parse(fields, &kind, &part))
        return false;
    part.order = order;
    self->has_half = self->has_half || part.unit > 1e-4;
    outline(&self->outlines.items[step], self->world_size, kind, &part);
    if (step < self->first || step >= self->first + self->window.count)
        return true;
    const char *name = rk_text_in(fields, "name");
    int place = rk_place_number(self->places, kind, name);
    if (place < 0 && self->places->list.count == MOST_PLACES) {
        self->is_cut = true;
        return true;
    }
    if (place < 0 && !add_place(self->places, kind, name))
        return false;
    return keep(self, &self->window.items[step - self->first],
                place < 0 ? self->places->list.count - 1 : place, &part);
}

bool rk_trace_receive(void *user, int rank, json_t *message) {
    rk_trace *self = user;
    const json_t *readings = json_object_get(message, "readings");
    if (!json_is_array(readings))
        return false;
    if (self->sent[rank] == RK_MOST_TRACED_STEPS)
        return true;
    int step = self->sent[rank]++;
    if (step == self->outlines.count) {
        bool has_room = self->window.count < RK_LONGEST_WINDOW && self->bytes < MOST_BYTES;
        if (!RK_PUSH(&self->outlines, (rk_outline){0}) ||
            (step >= self->first && has_room && !RK_PUSH(&self->window, (rk_traced_step){0})))
            return false;
    }
    self->is_unseeded = self->is_unseeded || !rk_flag_in(message, "is_seeded");
    self->is_cut = self->is_cut || rk_flag_in(message, "is_cut");
    for (size_t i = 0; i < json_array_size(readings); i++)
        if (!take_reading(self, step, rank * MOST_PLACES + (int)i, json_array_get(readings, i)))
            return false;
    return true;
}

int rk_trace_steps(const rk_trace *trace) {
    int steps = trace->outlines.count;
    for (int rank = 0; rank < trace->world_size; rank++)
        if (trace->sent[rank] > 0 && trace->sent[rank] < steps)
            steps = trace->sent[rank];
    return steps;
}

int rk_window_end(const rk_trace *trace) {
    int end = trace->first + trace->window.count;
    int steps = rk_trace_steps(trace);
    return end < steps ? end : steps;
}

rk_reading *rk_reading_at(const rk_trace *trace, int step, int place) {
    if (step < trace->first || step >= trace->first + trace->window.count || place < 0)
        return NULL;
    const rk_traced_step *own = &trace->window.items[step - trace->first];
    return place < own->count && own->readings[place].ranks > 0 ? &own->readings[place] : NULL;
}
