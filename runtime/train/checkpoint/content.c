#include "runtime/train/checkpoint/content.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char version_name[] = "checkpoint/version";
static const char checksum_name[] = "checkpoint/checksum";

// A tensor's name lies behind its values, in one allocation.
static void release_checkpoint(void *object) {
    rk_checkpoint *checkpoint = object;
    RK_EACH(tensor, checkpoint->tensors)
        free((void *)tensor->values);
    rk_safetensors_close(checkpoint);
}

rk_checkpoint *rk_checkpoint_new(rk_context *ctx) {
    return RK_NEW_OBJECT(ctx, rk_checkpoint, release_checkpoint);
}

void *rk_checkpoint_add(rk_context *ctx, rk_checkpoint *checkpoint, rk_stored_tensor tensor) {
    size_t size = rk_stored_bytes(&tensor);
    size_t name_size = strlen(tensor.name) + 1;
    char *copy = rk_failed(ctx) ? NULL : rk_allocated(ctx, calloc(1, size + name_size));
    if (!copy)
        return NULL;
    if (tensor.values)
        memcpy(copy, tensor.values, size);
    tensor.name = memcpy(copy + size, tensor.name, name_size);
    tensor.values = copy;
    if (!RK_APPEND(ctx, &checkpoint->tensors, tensor)) {
        free(copy);
        return NULL;
    }
    return rk_allocated(
        ctx, rk_safetensors_index(checkpoint, checkpoint->tensors.count - 1) ? copy : NULL);
}

const rk_stored_tensor *rk_checkpoint_expect(rk_context *ctx, const rk_checkpoint *checkpoint,
                                             const char *name, rk_dtype dtype, rk_shape shape) {
    const rk_stored_tensor *stored = rk_failed(ctx) ? NULL : rk_safetensors_find(checkpoint, name);
    return rk_require(ctx, stored, RK_INVALID, "the checkpoint has no '%s'", name) &&
                   rk_require(ctx, stored->dtype == dtype && rk_shape_equal(stored->shape, shape),
                              RK_INVALID, "the checkpoint's '%s' is %s%s, but %s%s is needed", name,
                              rk_dtype_name(stored->dtype), rk_shape_label(stored->shape).text,
                              rk_dtype_name(dtype), rk_shape_label(shape).text)
               ? stored
               : NULL;
}

void rk_checkpoint_add_integer(rk_context *ctx, rk_checkpoint *checkpoint, const char *name,
                               int64_t value) {
    rk_checkpoint_add(ctx, checkpoint, (rk_stored_tensor){name, RK_I64, RK_SCALAR, &value});
}

void rk_checkpoint_add_real(rk_context *ctx, rk_checkpoint *checkpoint, const char *name,
                            double value) {
    rk_checkpoint_add(ctx, checkpoint, (rk_stored_tensor){name, RK_F64, RK_SCALAR, &value});
}

// 0 unless it is an i64 scalar.
static int64_t integer_in(const rk_stored_tensor *stored) {
    int64_t value = 0;
    if (stored && stored->dtype == RK_I64 && stored->shape.axes == 0)
        memcpy(&value, stored->values, sizeof value);
    return value;
}

int64_t rk_checkpoint_integer(rk_context *ctx, const rk_checkpoint *checkpoint, const char *name) {
    return integer_in(rk_checkpoint_expect(ctx, checkpoint, name, RK_I64, RK_SCALAR));
}

double rk_checkpoint_real(rk_context *ctx, const rk_checkpoint *checkpoint, const char *name) {
    const rk_stored_tensor *stored = rk_checkpoint_expect(ctx, checkpoint, name, RK_F64, RK_SCALAR);
    return stored ? rk_dtype_load(RK_F64, stored->values, 0) : 0;
}

// The file

// FNV-1a, in 64 bits.
static uint64_t hash_on(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3U;
    return hash;
}

// A sum, so that the order of the tensors does not matter.
static uint64_t checksum_of(const rk_stored_tensor *tensors, int count) {
    uint64_t sum = 0;
    for (const rk_stored_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        if (strcmp(tensor->name, checksum_name) != 0)
            sum += hash_on(hash_on(0xcbf29ce484222325U, tensor->name, strlen(tensor->name)),
                           tensor->values, rk_stored_bytes(tensor));
    return sum;
}

rk_status rk_checkpoint_write(const char *path, const rk_stored_tensor *tensors, int count,
                              rk_error *error) {
    rk_stored_tensor *all = calloc(count + 2, sizeof *all);
    if (!all)
        return rk_error_no_memory(error);
    memcpy(all, tensors, count * sizeof *all);
    const int64_t version = RK_CHECKPOINT_VERSION;
    all[count++] = (rk_stored_tensor){version_name, RK_I64, RK_SCALAR, &version};
    const uint64_t checksum = checksum_of(all, count);
    all[count++] = (rk_stored_tensor){checksum_name, RK_I64, RK_SCALAR, &checksum};
    rk_safetensors_sort(all, count);
    rk_status status = rk_safetensors_write(path, all, count, error);
    free(all);
    return status;
}

rk_status rk_checkpoint_read(rk_checkpoint *checkpoint, const char *path, rk_error *error) {
    if (rk_safetensors_read(checkpoint, path, error) != RK_OK)
        return error->status;
    int64_t version = integer_in(rk_safetensors_find(checkpoint, version_name));
    if (version < 1)
        return rk_error_set(error, RK_INVALID,
                            "%s is not a checkpoint: it has tensors, but no '%s'", path,
                            version_name);
    if (version > RK_CHECKPOINT_VERSION)
        return rk_error_set(error, RK_INVALID,
                            "%s is a checkpoint of format %" PRId64
                            ", and this Rankle reads up to format %d",
                            path, version, RK_CHECKPOINT_VERSION);
    if ((uint64_t)integer_in(rk_safetensors_find(checkpoint, checksum_name)) !=
        checksum_of(checkpoint->tensors.items, checkpoint->tensors.count))
        return rk_error_set(error, RK_INVALID, "%s is damaged: its checksum does not match", path);
    return RK_OK;
}
