#include <inttypes.h>
#include <stdlib.h>

#include "harness/cli/subcommand.h"
#include "harness/run/database.h"
#include "reports/formats/formats.h"
#include "reports/result.h"
#include "reports/store/load.h"
#include "reports/store/merge.h"
#include "runtime/base/file.h"

static bool print_runs(rk_store *store, const json_t *ids, bool as_json) {
    bool sound = true;
    for (size_t i = 0; sound && i < json_array_size(ids); i++) {
        rk_run run;
        sound = rk_store_load_run(store, json_integer_value(json_array_get(ids, i)), &run);
        if (sound && as_json)
            rk_print_json_line(stdout, rk_run_json(&run));
        else if (sound)
            rk_print_run_line(stdout, &run);
        if (sound && run.shards_present < run.shard_count)
            fprintf(stderr,
                    "rankle: warning: run %" PRId64
                    " has %d of its %d shards; docs/matrices.md says which join\n",
                    run.id, run.shards_present, run.shard_count);
        rk_run_close(&run);
    }
    return sound;
}

// The target is opened last, so that a bad source does not leave a new, empty one.
static rk_status merge_into(const rk_options *options, rk_store *sources, rk_error *error) {
    const char *path = rk_database_of(options);
    for (int i = 0; i < options->operands.count; i++) {
        const char *source = options->operands.items[i];
        if (rk_is_same_file(source, path))
            return rk_error_set(
                error, RK_INVALID,
                "cannot merge %s into itself; --db names the database that takes the others",
                source);
        if (!rk_store_open(&sources[i], source, RK_STORE_READ))
            return rk_store_problem(&sources[i], error);
    }
    rk_store target;
    json_t *ids = json_array();
    int64_t added = 0;
    bool merged = rk_store_open(&target, path, RK_STORE_WRITE) &&
                  rk_store_merge(&target, sources, options->operands.count, ids, &added) &&
                  print_runs(&target, ids, options->given & RK_OPTION_JSON);
    rk_status status = !merged ? rk_store_problem(&target, error)
                       : json_array_size(ids)
                           ? RK_OK
                           : rk_error_set(error, RK_SYSTEM, "there is no run to merge");
    fflush(stdout);
    if (status == RK_OK)
        fprintf(stderr, "Added %s to %s\n", rk_count_label(added, "sample").text, path);
    json_decref(ids);
    rk_store_close(&target);
    return status;
}

static rk_status merge(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    if (options->operands.count == 0)
        return rk_error_set(error, RK_INVALID,
                            "merge takes the databases to join: rankle merge DB...");
    rk_store *sources = calloc(options->operands.count, sizeof *sources);
    if (!sources)
        return rk_error_no_memory(error);
    rk_status status = merge_into(options, sources, error);
    for (int i = 0; i < options->operands.count; i++)
        rk_store_close(&sources[i]);
    free(sources);
    return status;
}

const rk_command rk_merge_command = {
    .name = "merge",
    .operands = "DB...",
    .summary = "Join other databases into this one",
    .description = "Copies the runs of other databases into this one, and makes one run of a "
                   "matrix's shards.\n"
                   "What is here already is not added again.",
    .examples = "  rankle merge shard-*.db --db history.db\n",
    .options = RK_OPTION_DB | RK_OPTION_JSON,
    .run = merge,
};
