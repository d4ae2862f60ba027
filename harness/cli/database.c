#include "harness/cli/database.h"

#include "reports/store/load.h"

const char *rk_database_of(const rk_options *options) {
    return options->db ? options->db : "rankle.db";
}

rk_status rk_store_problem(const rk_store *store, rk_error *error) {
    return rk_error_set(error, RK_INVALID, "%s", store->problem);
}

rk_status rk_open_runs(rk_store *store, const rk_options *options, int64_t *latest,
                       rk_error *error) {
    if (!rk_store_open(store, rk_database_of(options), RK_STORE_READ) ||
        !rk_store_run_before(store, 0, latest))
        return rk_store_problem(store, error);
    return *latest ? RK_OK
                   : rk_error_set(error, RK_SYSTEM, "the database %s has no run yet", store->path);
}
