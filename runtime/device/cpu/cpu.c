#include "runtime/device/cpu/cpu.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cpu/blas.h"
#include "runtime/device/cpu/kernels.h"
#include "runtime/device/cpu/sgemm.h"
#include "runtime/device/cpu/upcast.h"

static rk_status allocate(rk_device *device, void **data, size_t bytes) {
    *data = rk_heap_take(device->heap, bytes);
    return *data ? RK_OK : RK_OUT_OF_MEMORY;
}

static void release(rk_device *device, void *data, size_t bytes) {
    (void)device;
    (void)bytes;
    rk_heap_give(data);
}

static rk_status upload(rk_device *device, const rk_view *out, const void *host) {
    (void)device;
    memmove(rk_view_address(out), host, rk_view_bytes(out));
    return RK_OK;
}

static rk_status download(rk_device *device, void *host, const rk_view *in) {
    (void)device;
    memmove(host, rk_view_address(in), rk_view_bytes(in));
    return RK_OK;
}

static rk_status copy(rk_device *device, const rk_view *out, const rk_view *in) {
    return upload(device, out, rk_view_address(in));
}

static rk_status matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                        const rk_product *product) {
    if (product->m > INT_MAX || product->n > INT_MAX || product->k > INT_MAX)
        return rk_error_set(&device->error, RK_INVALID, "a matrix is too large for BLAS");
    if (rk_dtype_is_half(out->dtype)) {
        rk_upcast_views wide;
        if (!rk_upcast_operands(device, &wide, out, a, b))
            return device->error.status;
        return rk_downcast_result(
            &wide, matmul(device, &wide.views[0], &wide.views[1], &wide.views[2], product));
    }
    const int m = (int)product->m;
    const int n = (int)product->n;
    const int k = (int)product->k;
    if (k == 0) { // a sum of nothing, for which BLAS rejects the row lengths
        memset(rk_view_address(out), 0, rk_view_bytes(out));
        return RK_OK;
    }
    if (out->dtype == RK_F32 && rk_cpu_has_own_products())
        return rk_sgemm(device, rk_view_address(out), rk_view_address(a), rk_view_address(b),
                        product);
    const rk_blas *blas = rk_load_blas(&device->error);
    if (!blas)
        return device->error.status;
    const enum CBLAS_TRANSPOSE form_a = product->transpose_a ? CblasTrans : CblasNoTrans;
    const enum CBLAS_TRANSPOSE form_b = product->transpose_b ? CblasTrans : CblasNoTrans;
    const int row_a = product->transpose_a ? m : k;
    const int row_b = product->transpose_b ? k : n;
    const int64_t size = (int64_t)rk_dtype_size(out->dtype);
    for (int64_t batch = 0; batch < product->batches; batch++) {
        const void *left = (char *)rk_view_address(a) + batch * m * k * size;
        const void *right = (char *)rk_view_address(b) + batch * k * n * size;
        void *result = (char *)rk_view_address(out) + batch * m * n * size;
        if (out->dtype == RK_F32)
            blas->sgemm(CblasRowMajor, form_a, form_b, m, n, k, 1, left, row_a, right, row_b, 0,
                        result, n);
        else
            blas->dgemm(CblasRowMajor, form_a, form_b, m, n, k, 1, left, row_a, right, row_b, 0,
                        result, n);
    }
    return RK_OK;
}

const rk_kernels rk_cpu_kernels = {
    .name = "cpu",
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = download,
    .copy = copy,
    .map = rk_cpu_map,
    .reduce = rk_cpu_reduce,
    .random = rk_cpu_random,
    .matmul = matmul,
    .unfold = rk_cpu_unfold,
    .fold = rk_cpu_fold,
    .take = rk_cpu_take,
    .put = rk_cpu_put,
};

static rk_status open_cpu(rk_device *device, int rank, void *settings) {
    (void)rank;
    (void)settings;
    device->kernels = &rk_cpu_kernels;
    device->in_host_memory = true;
    return RK_OK;
}

rk_driver rk_cpu_driver(void) {
    return (rk_driver){.open = open_cpu};
}
