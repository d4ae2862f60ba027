// OpenBLAS, loaded when first needed. Starting it takes longer than a small job does.
#pragma once

#include <cblas.h>

#include "runtime/base/error.h"

typedef struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    __typeof__(openblas_get_config) *get_config;
} rk_blas;

// The process's one copy of the library, set to one thread; or NULL after a failure.
const rk_blas *rk_load_blas(rk_error *error);
