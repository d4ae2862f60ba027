#include "harness/diagnose/inputs.h"

#include "harness/diagnose/flight_recorder/dump_folder.h"

rk_status rk_read_inputs(const char *const *paths, int count, rk_snapshot *snapshot,
                         rk_error *error) {
    *snapshot = rk_empty_snapshot();
    if (count != 1)
        return rk_error_set(error, RK_INVALID,
                            "diagnose takes one folder of dumps: rankle diagnose DIR");
    return rk_read_dumps(paths[0], snapshot, error);
}
