// What this program was built from.
#pragma once

// "0.1.0 (commit 0123456789ab)".
const char *rk_build_version(void);

// "0123456789ab", or "unknown".
const char *rk_build_commit(void);
