#include "reports/html/history.h"

#include <stdlib.h>

#include "reports/result.h"
#include "reports/store/load.h"
#include "reports/store/sql.h"

// No further run is read once this many samples have been, which keeps a large report quick.
enum { MOST_RUNS = 20, ENOUGH_SAMPLES = 100000 };

// Over the series' passing cells on hardware like `own`'s. Moves `*next` past the series.
static json_t *median_in(const rk_run *past, int *next, const rk_run *own_run,
                         const rk_stored_cell *own, double *samples) {
    int count = 0;
    for (int order = 0;
         *next < past->cell_count && (order = rk_order_series(&past->cells[*next], own)) <= 0;
         ++*next) {
        const rk_stored_cell *cell = &past->cells[*next];
        if (order == 0 && cell->state == RK_CELL_PASSED &&
            rk_on_like_hardware(past, cell, own_run, own))
            for (int i = 0; i < cell->samples; i++)
                samples[count++] = cell->seconds[i];
    }
    rk_sort_numbers(samples, count);
    json_t *median = count ? json_real(rk_median(samples, count)) : NULL;
    return median ? median : json_null();
}

static bool prepend_run(const rk_report *report, const rk_run *past, json_t *runs, json_t *series) {
    const rk_comparison *comparison = &report->comparison;
    double *samples =
        rk_sql_allocated(report->store, malloc((past->sample_count + 1) * sizeof *samples));
    if (!samples)
        return false;
    json_array_insert_new(runs, 0,
                          json_pack("{s:I, s:o}", "id", (json_int_t)past->id, "started_at",
                                    rk_json_text(past->started_at)));
    for (int i = 0, next = 0; i < comparison->series_count; i++) {
        const rk_entry *entry = &comparison->entries[comparison->series[i].first];
        json_array_insert_new(json_object_get(json_array_get(series, i), "history"), 0,
                              median_in(past, &next,
                                        entry->now ? comparison->run : comparison->baseline,
                                        rk_cell_of(entry), samples));
    }
    free(samples);
    return true;
}

bool rk_load_history(const rk_report *report, json_t *runs, json_t *series) {
    bool loaded = prepend_run(report, &report->run, runs, series);
    int64_t id = report->run.id;
    for (int64_t samples = 0;
         loaded && json_array_size(runs) < MOST_RUNS && samples < ENOUGH_SAMPLES;) {
        if (!rk_store_run_before(report->store, id, &id) || id <= 0)
            return rk_sql_is_sound(report->store);
        rk_run past;
        loaded =
            rk_store_load_run(report->store, id, &past) && prepend_run(report, &past, runs, series);
        samples += past.sample_count;
        rk_run_close(&past);
    }
    return loaded;
}
