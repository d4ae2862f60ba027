#include "harness/base/version.h"

const char *rk_build_version(void) {
    return RK_VERSION " (commit " RK_COMMIT ")";
}

const char *rk_build_commit(void) {
    return RK_COMMIT;
}
