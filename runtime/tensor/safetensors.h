// Safetensors files, as arrays in host memory: https://github.com/huggingface/safetensors
// The dtypes are F16, BF16, F32, F64, I32 and I64. Every error names the file.
#pragma once

#include "runtime/base/array.h"
#include "runtime/base/error.h"
#include "runtime/device/shape.h"

#define RK_MAX_SAFETENSORS_BYTES ((int64_t)16 << 30)
enum { RK_MAX_SAFETENSORS_HEADER_BYTES = 16 << 20 };

typedef struct {
    const char *name;
    rk_dtype dtype;
    rk_shape shape;
    const void *values; // not necessarily aligned
} rk_stored_tensor;

int64_t rk_stored_bytes(const rk_stored_tensor *tensor);

typedef struct {
    RK_ARRAY(rk_stored_tensor) tensors; // their values lie in `bytes`, and their names in `index`
    char *bytes;
    size_t size;
    struct json_t *index; // of each name among `tensors`
} rk_safetensors;

// Close the file whether or not this succeeds.
rk_status rk_safetensors_read(rk_safetensors *file, const char *path, rk_error *error);
// The same from a file's bytes, which it takes over, and frees. An error names no file.
rk_status rk_safetensors_parse(rk_safetensors *file, char *bytes, size_t size, rk_error *error);
void rk_safetensors_close(rk_safetensors *file);

// Lets the tensor at this place be found by its name. False if memory ran out.
bool rk_safetensors_index(rk_safetensors *file, int place);

// NULL if there is none.
const rk_stored_tensor *rk_safetensors_find(const rk_safetensors *file, const char *name);

// Wider types first, which aligns every tensor in a file; then by name.
void rk_safetensors_sort(rk_stored_tensor *tensors, int count);

// Replaces the file only once the new one is whole.
rk_status rk_safetensors_write(const char *path, const rk_stored_tensor *tensors, int count,
                               rk_error *error);
