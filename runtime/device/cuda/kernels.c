#include "runtime/device/cuda/kernels.h"

#include <limits.h>
#include <stdlib.h>

#include "runtime/device/cuda/allocator.h"
#include "runtime/device/cuda/copies.h"
#include "runtime/device/cuda/launches.h"
#include "runtime/device/memory.h"

typedef struct {
    rk_gpu *gpu;
    rk_index_fault *fault; // on the GPU; the device's own, so that it blames the right rank
    bool unverified;
} cuda_device;

rk_gpu *rk_gpu_of(const rk_device *device) {
    return ((const cuda_device *)device->state)->gpu;
}

void *rk_gpu_address(const rk_view *view) {
    return rk_view_address(view);
}

static rk_status outcome(rk_device *device, bool succeeded) {
    if (succeeded)
        return RK_OK;
    device->error = rk_gpu_of(device)->cuda->error;
    return device->error.status;
}

#define LAUNCH(gpu, function, call)                                                                \
    (rk_gpu_select(gpu) && RK_CUDA((gpu)->cuda, function, call, (gpu)->stream))

// Memory

static rk_status allocate(rk_device *device, void **data, size_t bytes) {
    rk_gpu *gpu = rk_gpu_of(device);
    *data = rk_gpu_allocate(gpu, bytes);
    if (!*data && rk_cuda_is_sound(gpu->cuda))
        return rk_error_set(&device->error, RK_OUT_OF_MEMORY, "GPU %d has no room for %s",
                            gpu->ordinal, rk_bytes_label((int64_t)bytes).text);
    return outcome(device, *data != NULL);
}

static void release(rk_device *device, void *data, size_t bytes) {
    rk_gpu_release(rk_gpu_of(device), data, bytes);
}

static rk_status upload(rk_device *device, const rk_view *out, const void *host) {
    return outcome(
        device, rk_gpu_upload(rk_gpu_of(device), rk_view_address(out), host, rk_view_bytes(out)));
}

static rk_status download(rk_device *device, void *host, const rk_view *in) {
    return outcome(
        device, rk_gpu_download(rk_gpu_of(device), host, rk_view_address(in), rk_view_bytes(in)));
}

// CUDA leaves a copy between overlapping places undefined, so that goes by a third.
static rk_status copy(rk_device *device, const rk_view *out, const rk_view *in) {
    rk_gpu *gpu = rk_gpu_of(device);
    void *to = rk_view_address(out);
    const void *from = rk_view_address(in);
    size_t bytes = rk_view_bytes(out);
    if (out->memory != in->memory || llabs(out->offset - in->offset) >= rk_shape_count(out->shape))
        return outcome(device, rk_gpu_copy(gpu, to, rk_gpu_of(in->memory->device), from, bytes));
    if (to == from)
        return RK_OK;
    void *between = NULL;
    if (allocate(device, &between, bytes) != RK_OK)
        return device->error.status;
    bool copied =
        rk_gpu_copy(gpu, between, gpu, from, bytes) && rk_gpu_copy(gpu, to, gpu, between, bytes);
    release(device, between, bytes);
    return outcome(device, copied);
}

// Arithmetic

static rk_status map(rk_device *device, const rk_map_call *call) {
    rk_map_launch launch = {
        .out = rk_walk_of(&call->out),
        .count = rk_shape_count(call->out.shape),
        .formula = call->formula,
        .operands = rk_formula_operands(call->formula),
        .exact = rk_is_exact_in_i64(call),
        .p = call->p,
        .q = call->q,
    };
    for (int i = 0; i < launch.operands; i++)
        launch.in[i] = rk_walk_of(&call->in[i]);
    return outcome(device, LAUNCH(rk_gpu_of(device), rk_launch_map, &launch));
}

static rk_status reduce(rk_device *device, rk_reduction how, const rk_view *out,
                        const rk_view *in) {
    rk_gpu *gpu = rk_gpu_of(device);
    rk_reduce_launch launch = {
        .out = rk_walk_of(out),
        .in = rk_walk_of(in),
        .outputs = rk_shape_count(out->shape),
        .run = rk_shape_count(in->shape) / rk_shape_count(out->shape),
        .how = how,
        .partial_results = gpu->partial_results,
    };
    return outcome(device, LAUNCH(gpu, rk_launch_reduce, &launch));
}

static rk_status draw(rk_device *device, const rk_view *out, uint64_t key, uint64_t first) {
    rk_random_launch launch = {rk_walk_of(out), rk_shape_count(out->shape), key, first};
    return outcome(device, LAUNCH(rk_gpu_of(device), rk_launch_random, &launch));
}

// cuBLAS is column-major, and so sees every matrix transposed: it is asked for b times a.
static rk_status matmul(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                        const rk_product *product) {
    if (product->m > INT_MAX || product->n > INT_MAX || product->k > INT_MAX ||
        product->batches > INT_MAX)
        return rk_error_set(&device->error, RK_INVALID, "a matrix is too large for cuBLAS");
    rk_gpu *gpu = rk_gpu_of(device);
    if (product->k == 0) // a sum of nothing, for which cuBLAS rejects the row lengths
        return outcome(device, rk_gpu_clear(gpu, rk_view_address(out), rk_view_bytes(out)));
    const int m = (int)product->m;
    const int n = (int)product->n;
    const int k = (int)product->k;
    const cublasOperation_t form_a = product->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t form_b = product->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int row_a = product->transpose_a ? m : k;
    const int row_b = product->transpose_b ? k : n;
    if (rk_dtype_is_half(out->dtype)) {
        const cudaDataType_t type = out->dtype == RK_BF16 ? CUDA_R_16BF : CUDA_R_16F;
        return outcome(
            device, rk_gpu_select(gpu) &&
                        RK_CUBLAS(gpu->cuda, cublasGemmStridedBatchedEx, gpu->blas, form_b, form_a,
                                  n, m, k, &(float){1}, rk_view_address(b), type, row_b,
                                  product->k * n, rk_view_address(a), type, row_a, product->m * k,
                                  &(float){0}, rk_view_address(out), type, n, product->m * n,
                                  (int)product->batches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    }
#define MULTIPLY(function, type)                                                                   \
    RK_CUBLAS(gpu->cuda, function, gpu->blas, form_b, form_a, n, m, k, &(type){1},                 \
              rk_view_address(b), row_b, product->k *n, rk_view_address(a), row_a, product->m *k,  \
              &(type){0}, rk_view_address(out), n, product->m *n, (int)product->batches)
    return outcome(device,
                   rk_gpu_select(gpu) &&
                       (out->dtype == RK_F32 ? MULTIPLY(cublasSgemmStridedBatched, float)
                                             : MULTIPLY(cublasDgemmStridedBatched, double)));
#undef MULTIPLY
}

// Indexing

static rk_im2col_launch im2col_launch(const rk_view *images, const rk_view *patches,
                                      const rk_window *window) {
    return (rk_im2col_launch){
        .images = rk_view_address(images),
        .patches = rk_view_address(patches),
        .dtype = images->dtype,
        .batch = images->shape.extent[0],
        .channels = images->shape.extent[1],
        .height = images->shape.extent[2],
        .width = images->shape.extent[3],
        .down = patches->shape.extent[2],
        .across = patches->shape.extent[3],
        .window = *window,
    };
}

static rk_status unfold(rk_device *device, const rk_view *patches, const rk_view *images,
                        const rk_window *window) {
    rk_im2col_launch launch = im2col_launch(images, patches, window);
    return outcome(device, LAUNCH(rk_gpu_of(device), rk_launch_unfold, &launch));
}

static rk_status fold(rk_device *device, const rk_view *images, const rk_view *patches,
                      const rk_window *window) {
    rk_im2col_launch launch = im2col_launch(images, patches, window);
    return outcome(device, LAUNCH(rk_gpu_of(device), rk_launch_fold, &launch));
}

static rk_lookup_launch lookup_launch(rk_device *device, const rk_view *table, const rk_view *rows,
                                      const rk_view *indices, const rk_lookup *lookup) {
    cuda_device *state = device->state;
    state->unverified = true;
    return (rk_lookup_launch){
        .table = rk_view_address(table),
        .rows = rk_view_address(rows),
        .indices = rk_view_address(indices),
        .table_dtype = table->dtype,
        .rows_dtype = rows->dtype,
        .lookup = *lookup,
        .fault = state->fault,
    };
}

static rk_status take(rk_device *device, const rk_view *rows, const rk_view *table,
                      const rk_view *indices, const rk_lookup *lookup) {
    rk_gpu *gpu = rk_gpu_of(device);
    rk_lookup_launch launch = lookup_launch(device, table, rows, indices, lookup);
    return outcome(device, LAUNCH(gpu, rk_launch_index_check, &launch) &&
                               LAUNCH(gpu, rk_launch_take, &launch));
}

static rk_status add_up_rows(rk_device *device, const rk_view *table, const rk_view *rows,
                             const rk_view *indices, const rk_lookup *lookup) {
    rk_gpu *gpu = rk_gpu_of(device);
    rk_lookup_launch launch = lookup_launch(device, table, rows, indices, lookup);
    return outcome(device,
                   rk_gpu_clear(gpu, launch.table, rk_view_bytes(table)) &&
                       (lookup->count == 0 || (LAUNCH(gpu, rk_launch_index_check, &launch) &&
                                               LAUNCH(gpu, rk_launch_put, &launch))));
}

// A half-precision table is added up in a float32 workspace, and rounded once.
static rk_status put(rk_device *device, const rk_view *table, const rk_view *rows,
                     const rk_view *indices, const rk_lookup *lookup) {
    if (!rk_dtype_is_half(table->dtype))
        return add_up_rows(device, table, rows, indices, lookup);
    rk_memory workspace = {.device = device};
    rk_view wide = rk_view_contiguous(&workspace, RK_F32, 0, table->shape);
    if (allocate(device, &workspace.data, rk_view_bytes(&wide)) != RK_OK)
        return device->error.status;
    rk_status status = add_up_rows(device, &wide, rows, indices, lookup);
    if (status == RK_OK)
        status = map(device, &(rk_map_call){.formula = RK_COPY, .out = *table, .in = {wide}});
    release(device, workspace.data, rk_view_bytes(&wide));
    return status;
}

static rk_status verify(rk_device *device) {
    cuda_device *state = device->state;
    rk_index_fault fault = {0};
    bool fetched = !state->unverified ||
                   (rk_gpu_download(state->gpu, &fault, state->fault, sizeof fault) &&
                    (!fault.found || rk_gpu_clear(state->gpu, state->fault, sizeof fault)));
    state->unverified = false;
    return fault.found ? rk_bad_index(device, fault.index, fault.range) : outcome(device, fetched);
}

static const rk_kernels kernels = {
    .name = "cuda",
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = download,
    .copy = copy,
    .map = map,
    .reduce = reduce,
    .random = draw,
    .matmul = matmul,
    .unfold = unfold,
    .fold = fold,
    .take = take,
    .put = put,
    .verify = verify,
};

rk_status rk_cuda_open_device(rk_device *device, int rank, void *cuda) {
    rk_gpu *gpu = rk_gpu_for(cuda, rank, device->index);
    if (!gpu) {
        device->error = ((const rk_cuda *)cuda)->error;
        return device->error.status;
    }
    cuda_device *state = malloc(sizeof *state);
    if (!state)
        return rk_error_no_memory(&device->error);
    *state = (cuda_device){.gpu = gpu};
    device->kernels = &kernels;
    device->state = state;
    rk_status status = allocate(device, (void **)&state->fault, sizeof *state->fault);
    if (status == RK_OK)
        status = outcome(device, rk_gpu_clear(gpu, state->fault, sizeof *state->fault));
    if (status != RK_OK)
        rk_cuda_close_device(device);
    return status;
}

void rk_cuda_close_device(rk_device *device) {
    cuda_device *state = device->state;
    if (state->fault)
        release(device, state->fault, sizeof *state->fault);
    free(state);
}
