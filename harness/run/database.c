#include "harness/run/database.h"

#include "reports/store/load.h"

rk_status rk_store_problem(const rk_store *store, rk_error *error) {
    return rk_error_set(error, RK_INVALID, "%s", store->problem);
}

rk_status rk_open_runs(rk_store *store, const char *path, int64_t *latest, rk_error *error) {
    if (!rk_store_open(store, path, RK_STORE_READ) || !rk_store_run_before(store, 0, latest))
        return rk_store_problem(store, error);
    return *latest ? RK_OK : rk_error_set(error, RK_SYSTEM, "the database %s has no run yet", path);
}
