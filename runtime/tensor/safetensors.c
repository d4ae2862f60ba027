// A file is an 8-byte length, a JSON header of that length, and the tensors' bytes end to end.
#include "runtime/tensor/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors is little-endian");

enum { LENGTH_BYTES = 8 };

static const char metadata_key[] = "__metadata__";

static const char *const dtype_codes[RK_DTYPES] = {
    [RK_F32] = "F32", [RK_F64] = "F64",   [RK_I32] = "I32",
    [RK_I64] = "I64", [RK_BF16] = "BF16", [RK_F16] = "F16"};

int64_t rk_stored_bytes(const rk_stored_tensor *tensor) {
    return rk_shape_count(tensor->shape) * (int64_t)rk_dtype_size(tensor->dtype);
}

static bool parse_shape(json_t *extents, rk_shape *shape) {
    if (!json_is_array(extents) || json_array_size(extents) > RK_MAX_AXES)
        return false;
    shape->axes = (int)json_array_size(extents);
    for (int axis = 0; axis < shape->axes; axis++) {
        json_t *extent = json_array_get(extents, axis);
        shape->extent[axis] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    }
    return rk_shape_is_valid(*shape);
}

static rk_status parse_entry(rk_stored_tensor *tensor, json_t *entry, const char *data,
                             int64_t data_size, rk_error *error) {
    const char *code = NULL;
    json_t *extents = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    json_error_t problem;
    if (json_unpack_ex(entry, &problem, 0, "{s:s, s:o, s:[II!]}", "dtype", &code, "shape", &extents,
                       "data_offsets", &begin, &end) != 0)
        return rk_error_set(error, RK_INVALID, "needs a dtype, a shape and two data_offsets (%s)",
                            problem.text);
    while (tensor->dtype < RK_DTYPES && strcmp(code, dtype_codes[tensor->dtype]) != 0)
        tensor->dtype++;
    if (tensor->dtype == RK_DTYPES)
        return rk_error_set(error, RK_INVALID,
                            "its dtype is %s; use F16, BF16, F32, F64, I32 or I64", code);
    if (!parse_shape(extents, &tensor->shape))
        return rk_error_set(error, RK_INVALID,
                            "its shape must be up to %d whole numbers, for up to 2^40 elements",
                            RK_MAX_AXES);
    if (begin < 0 || end < begin || end > data_size)
        return rk_error_set(error, RK_INVALID,
                            "it lies at bytes %lld to %lld, but the file has %" PRId64
                            " bytes of data",
                            begin, end, data_size);
    if (end - begin != rk_stored_bytes(tensor))
        return rk_error_set(error, RK_INVALID, "%s%s takes %" PRId64 " bytes, not %lld", code,
                            rk_shape_label(tensor->shape).text, rk_stored_bytes(tensor),
                            end - begin);
    tensor->values = data + begin;
    return RK_OK;
}

static int by_position(const void *left, const void *right) {
    const rk_stored_tensor *a = left;
    const rk_stored_tensor *b = right;
    if (a->values != b->values)
        return (const char *)a->values < (const char *)b->values ? -1 : 1;
    return (rk_stored_bytes(a) > rk_stored_bytes(b)) - (rk_stored_bytes(a) < rk_stored_bytes(b));
}

static rk_status check_tiling(rk_safetensors *file, const char *data, const char *end,
                              rk_error *error) {
    if (file->tensors.count > 1)
        qsort(file->tensors.items, file->tensors.count, sizeof(rk_stored_tensor), by_position);
    RK_EACH(tensor, file->tensors) {
        if (tensor->values != data)
            return rk_error_set(error, RK_INVALID,
                                "tensor '%s' does not begin where the one before it ends",
                                tensor->name);
        data += rk_stored_bytes(tensor);
    }
    if (data != end)
        return rk_error_set(error, RK_INVALID, "the last %td bytes belong to no tensor",
                            end - data);
    return RK_OK;
}

bool rk_safetensors_index(rk_safetensors *file, int place) {
    if (!file->index)
        file->index = json_object();
    return json_object_set_new_nocheck(file->index, file->tensors.items[place].name,
                                       json_integer(place)) == 0;
}

// The header keeps its keys, which are the tensors' names, and each entry gives way to a place.
static rk_status make_index(rk_safetensors *file, rk_error *error) {
    json_object_del(file->index, metadata_key);
    for (int i = 0; i < file->tensors.count; i++)
        if (!rk_safetensors_index(file, i))
            return rk_error_no_memory(error);
    return RK_OK;
}

rk_status rk_safetensors_parse(rk_safetensors *file, char *bytes, size_t size, rk_error *error) {
    *file = (rk_safetensors){.bytes = bytes, .size = size};
    uint64_t header_size = 0;
    if (size >= LENGTH_BYTES)
        memcpy(&header_size, file->bytes, LENGTH_BYTES);
    if (size < LENGTH_BYTES || header_size > size - LENGTH_BYTES)
        return rk_error_set(
            error, RK_INVALID,
            "not a safetensors file, or cut short: its %zu bytes cannot hold its header", size);
    if (header_size > RK_MAX_SAFETENSORS_HEADER_BYTES)
        return rk_error_set(error, RK_INVALID, "its header is larger than the limit of %s",
                            rk_bytes_label(RK_MAX_SAFETENSORS_HEADER_BYTES).text);
    json_error_t problem;
    json_t *header = file->index =
        json_loadb(file->bytes + LENGTH_BYTES, header_size, JSON_REJECT_DUPLICATES, &problem);
    if (!json_is_object(header))
        return rk_error_set(error, RK_INVALID, "byte %d: the header is not a JSON object%s%s",
                            LENGTH_BYTES + problem.position, header ? "" : ": ",
                            header ? "" : problem.text);

    const char *data = file->bytes + LENGTH_BYTES + header_size;
    const char *end = file->bytes + size;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        rk_stored_tensor tensor = {.name = json_object_iter_key(at)};
        if (strcmp(tensor.name, metadata_key) == 0)
            continue;
        if (parse_entry(&tensor, json_object_iter_value(at), data, end - data, error) != RK_OK)
            return rk_error_prefix(error, "tensor '%s'", tensor.name);
        if (!RK_PUSH(&file->tensors, tensor))
            return rk_error_no_memory(error);
    }
    return check_tiling(file, data, end, error) == RK_OK ? make_index(file, error) : error->status;
}

rk_status rk_safetensors_read(rk_safetensors *file, const char *path, rk_error *error) {
    *file = (rk_safetensors){0};
    size_t size = 0;
    if (rk_file_read(path, RK_MAX_SAFETENSORS_BYTES, &file->bytes, &size, error) != RK_OK)
        return error->status;
    return rk_safetensors_parse(file, file->bytes, size, error) == RK_OK
               ? RK_OK
               : rk_error_prefix(error, "%s", path);
}

void rk_safetensors_close(rk_safetensors *file) {
    free(file->tensors.items);
    free(file->bytes);
    json_decref(file->index);
    *file = (rk_safetensors){0};
}

const rk_stored_tensor *rk_safetensors_find(const rk_safetensors *file, const char *name) {
    const json_t *place = json_object_get(file->index, name);
    return json_is_integer(place) ? &file->tensors.items[json_integer_value(place)] : NULL;
}

static int by_width_and_name(const void *left, const void *right) {
    const rk_stored_tensor *a = left;
    const rk_stored_tensor *b = right;
    int order = RK_COMPARE(rk_dtype_size(b->dtype), rk_dtype_size(a->dtype));
    return order ? order : strcmp(a->name, b->name);
}

void rk_safetensors_sort(rk_stored_tensor *tensors, int count) {
    qsort(tensors, count, sizeof *tensors, by_width_and_name);
}

// The caller frees it. NULL if memory ran out, or a name is repeated, reserved or not UTF-8.
static char *header_text(const rk_stored_tensor *tensors, int count) {
    json_t *header = json_object();
    json_int_t offset = 0;
    int failures = 0;
    for (const rk_stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        json_t *extents = json_array();
        for (int axis = 0; axis < tensor->shape.axes; axis++)
            failures |= json_array_append_new(extents, json_integer(tensor->shape.extent[axis]));
        json_int_t end = offset + rk_stored_bytes(tensor);
        failures |=
            json_object_set_new(header, tensor->name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_codes[tensor->dtype],
                                          "shape", extents, "data_offsets", offset, end));
        offset = end;
    }
    bool whole = !failures && json_object_size(header) == (size_t)count &&
                 !json_object_get(header, metadata_key);
    char *text = whole ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

rk_status rk_safetensors_write(const char *path, const rk_stored_tensor *tensors, int count,
                               rk_error *error) {
    char *header = header_text(tensors, count);
    if (!header)
        return rk_error_set(error, RK_INVALID,
                            "%s: tensors need distinct names in UTF-8, other than %s", path,
                            metadata_key);
    rk_replacement file;
    rk_status status = rk_replacement_open(&file, path, error);
    if (status == RK_OK) {
        uint64_t padded = (strlen(header) + 7) / 8 * 8; // with spaces, to align the data
        fwrite(&padded, LENGTH_BYTES, 1, file.stream);
        fprintf(file.stream, "%-*s", (int)padded, header);
        for (int i = 0; i < count; i++)
            if (rk_stored_bytes(&tensors[i]) > 0)
                fwrite(tensors[i].values, rk_stored_bytes(&tensors[i]), 1, file.stream);
        status = rk_replacement_commit(&file, error);
    }
    free(header);
    return status;
}
