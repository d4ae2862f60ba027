// All that Rankle asks of uv. It never lets uv download a Python.
#pragma once

#include "harness/pytorch/environment/tool.h"

#define RK_UV_HINT "`pip install uv` gives it"

// Of a version such as "3.8". RK_UNSUPPORTED, with the remedy, if there is none or no uv.
rk_status rk_uv_find_python(rk_job_host *host, const char *version, rk_path *python,
                            rk_error *error);

typedef struct {
    rk_job_host *host;
    const char *python;
    const char *const *pins;      // up to a NULL
    const char *const *variables; // for uv and what it builds, up to a NULL; or NULL
} rk_uv_request;

typedef struct {
    int64_t bytes;
    int unknown; // the packages that are not in that sum, since the index does not give their size
} rk_download_size;

// Both fail with RK_UNSUPPORTED if the index is out of reach, and otherwise with RK_INVALID. The
// first reads the index's listing, and downloads and builds no package. The second makes a virtual
// environment that may be moved.
rk_status rk_uv_download_size(const rk_uv_request *request, rk_download_size *size,
                              rk_error *error);
rk_status rk_uv_install(const rk_uv_request *request, const char *folder, rk_error *error);
