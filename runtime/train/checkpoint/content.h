// A checkpoint's content: named arrays in host memory, and the file that holds them.
#pragma once

#include "runtime/base/context.h"
#include "runtime/tensor/safetensors.h"

// Rises only when an older Rankle would misread a file. docs/checkpoints.md gives the format.
enum { RK_CHECKPOINT_VERSION = 1 };

// One that has never been a file has no `bytes`.
typedef rk_safetensors rk_checkpoint;

// Empty. It owns what is added to it, and belongs to the scope.
rk_checkpoint *rk_checkpoint_new(rk_context *ctx);

// Copies the name and the values, or leaves zeros if there are none. Returns the copy's values.
void *rk_checkpoint_add(rk_context *ctx, rk_checkpoint *checkpoint, rk_stored_tensor tensor);

// The tensor of this name, which must have this dtype and shape.
const rk_stored_tensor *rk_checkpoint_expect(rk_context *ctx, const rk_checkpoint *checkpoint,
                                             const char *name, rk_dtype dtype, rk_shape shape);

// Scalars: i64 and f64. A missing one is a failure, and gives 0.
void rk_checkpoint_add_integer(rk_context *ctx, rk_checkpoint *checkpoint, const char *name,
                               int64_t value);
void rk_checkpoint_add_real(rk_context *ctx, rk_checkpoint *checkpoint, const char *name,
                            double value);
int64_t rk_checkpoint_integer(rk_context *ctx, const rk_checkpoint *checkpoint, const char *name);
double rk_checkpoint_real(rk_context *ctx, const rk_checkpoint *checkpoint, const char *name);

// Adds the version and a checksum. Whatever happens meanwhile, the file at `path` is the whole old
// one or the whole new one.
rk_status rk_checkpoint_write(const char *path, const rk_stored_tensor *tensors, int count,
                              rk_error *error);

// Verifies both. Close it with rk_safetensors_close, whether or not this succeeds.
rk_status rk_checkpoint_read(rk_checkpoint *checkpoint, const char *path, rk_error *error);
