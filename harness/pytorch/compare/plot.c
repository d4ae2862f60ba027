#include "harness/pytorch/compare/plot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SERIES = 64, MOST_STEPS = 200 };

#define UNBOUNDED 1e12

static const char *const plotted_as[RK_PLACE_KINDS] = {
    [RK_PLACE_WEIGHT] = "weight",     [RK_PLACE_INPUT] = "input",
    [RK_PLACE_OUTPUT] = "output",     [RK_PLACE_BACKWARD] = "gradient",
    [RK_PLACE_GRADIENT] = "gradient", [RK_PLACE_NORM] = "gradient",
    [RK_PLACE_SETTING] = "settings",  [RK_PLACE_STATE] = "settings",
    [RK_PLACE_COUNTER] = "settings",  [RK_PLACE_UPDATED] = "weight"};

typedef struct {
    const rk_run_pair *pair;
    const rk_parting *parting;
    int steps[MOST_STEPS], step_count;
    int places; // in all
    // [step_count][places], NAN where nothing was compared. A weight has its error after the step.
    float *ratios;
} table;

// Those from the parting on, or else the last; and before them, steps at even distances.
static void choose_steps(table *self) {
    const rk_run_pair *pair = self->pair;
    int tail = self->parting->step < 0 ? pair->end - 1 : self->parting->step;
    int end = tail + RK_STEPS_FROM_PARTING < pair->end ? tail + RK_STEPS_FROM_PARTING : pair->end;
    int before = tail - pair->begin;
    int shown = before < MOST_STEPS - (end - tail) ? before : MOST_STEPS - (end - tail);
    for (int i = 0; i < shown; i++)
        self->steps[self->step_count++] = pair->begin + i * before / shown;
    for (int step = tail; step < end; step++)
        self->steps[self->step_count++] = step;
}

// A weight before and after its update is one series.
static int series_of(const table *self, int place) {
    const rk_place *own = &self->pair->places.list.items[place];
    int weight = own->kind == RK_PLACE_UPDATED
                     ? rk_place_number(&self->pair->places, RK_PLACE_WEIGHT, own->name.text)
                     : -1;
    return weight < 0 ? place : weight;
}

static void fill_row(const table *self, int step, float *row, rk_difference *differences) {
    const rk_parting *parting = self->parting;
    bool has_parted = parting->step >= 0 && step >= parting->step;
    rk_differences_in(self->pair, step, differences);
    for (int place = 0; place < self->places; place++)
        row[place] = NAN;
    if (step == parting->step && parting->is_after_step)
        differences[parting->place] = parting->difference;
    for (int place = 0; place < self->places; place++) {
        float ratio = (float)fmin(rk_ratio_of(&differences[place]), UNBOUNDED);
        // Before the parting, what differs is something that need not agree.
        if (differences[place].is_compared && (has_parted || ratio <= 1))
            row[series_of(self, place)] = fmaxf(row[series_of(self, place)], ratio);
    }
}

static json_t *text_json(const char *text) {
    json_t *string = json_string(text);
    return string ? string : json_string("(not UTF-8)");
}

static json_t *series_json(const table *self, int place) {
    json_t *ratios = json_array();
    for (int i = 0; i < self->step_count; i++) {
        float ratio = self->ratios[(size_t)i * self->places + place];
        json_array_append_new(ratios, isnan(ratio) ? json_null() : json_real(ratio));
    }
    const rk_place *own = &self->pair->places.list.items[place];
    return json_pack("{s:o, s:s, s:o}", "module", text_json(own->name.text), "what",
                     plotted_as[own->kind], "ratios", ratios);
}

static bool is_shown_as(const table *self, int place, const char *what) {
    bool has_ratios = false;
    for (int i = 0; i < self->step_count; i++)
        has_ratios = has_ratios || !isnan(self->ratios[(size_t)i * self->places + place]);
    return has_ratios && strcmp(plotted_as[self->pair->places.list.items[place].kind], what) == 0;
}

// Each sort gets its share of the room that is left, at even distances through the model.
static void add_series(const table *self, json_t *plot) {
    static const char *const sorts[] = {"input", "output", "gradient", "settings", "weight"};
    const rk_parting *parting = self->parting;
    int parted = parting->step < 0 ? -1 : series_of(self, parting->place);
    json_t *series = json_object_get(plot, "series");
    for (int sort = 0, room = MOST_SERIES - 1; sort < RK_LENGTH(sorts); sort++) {
        int count = 0;
        for (int place = 0; place < self->places; place++)
            count += is_shown_as(self, place, sorts[sort]);
        int share = room / (RK_LENGTH(sorts) - sort);
        share = count < share ? count : share;
        room -= share;
        for (int place = 0, seen = 0; place < self->places; place++) {
            if (!is_shown_as(self, place, sorts[sort]))
                continue;
            if (place == parted)
                json_object_set_new(plot, "first",
                                    json_pack("{s:i, s:i}", "step",
                                              rk_step_number(self->pair, parting->step), "series",
                                              (int)json_array_size(series)));
            if (seen++ * share % count < share || place == parted)
                json_array_append_new(series, series_json(self, place));
        }
    }
}

char *rk_plot_of(const rk_run_pair *pair, const rk_parting *parting,
                 const rk_compared_command commands[2], const char *summary) {
    table self = {pair, parting, .places = pair->places.list.count};
    choose_steps(&self);
    self.ratios = calloc((size_t)self.step_count * self.places + 1, sizeof *self.ratios);
    rk_difference *differences = calloc(self.places + 1, sizeof *differences);
    json_t *plot = json_pack("{s:[o, o], s:o, s:[], s:[], s:n}", "commands",
                             text_json(commands[0].line), text_json(commands[1].line), "summary",
                             text_json(summary), "steps", "series", "first");
    char *text = NULL;
    if (self.ratios && differences && plot) {
        for (int i = 0; i < self.step_count; i++) {
            fill_row(&self, self.steps[i], self.ratios + (size_t)i * self.places, differences);
            json_array_append_new(json_object_get(plot, "steps"),
                                  json_integer(rk_step_number(pair, self.steps[i])));
        }
        add_series(&self, plot);
        text = json_dumps(plot, JSON_COMPACT | JSON_REAL_PRECISION(4));
    }
    json_decref(plot);
    free(differences);
    free(self.ratios);
    return text;
}
