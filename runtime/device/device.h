// A device: memory under a budget, and one table of kernels. rk_memory is opaque outside this
// folder, so no code above it can touch a tensor's bytes.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/heap.h"
#include "runtime/device/formulas.h"
#include "runtime/device/shape.h"

typedef struct rk_device rk_device;
typedef struct rk_memory rk_memory;

// Elements of a block of memory, visited in row-major order of `shape`. A stride of 0 repeats.
typedef struct {
    rk_memory *memory;
    rk_dtype dtype;
    int64_t offset; // in elements, like the strides
    rk_shape shape;
    int64_t stride[RK_MAX_AXES];
} rk_view;

// out = formula(in[0], in[1], in[2]). The views have one shape and any dtypes, and those that the
// formula has no use for are not set. Where all are i64, COPY, ADD, MAXIMUM and MINIMUM keep every
// bit; otherwise an integer may be rounded to 53.
typedef struct {
    rk_formula formula;
    double p, q;
    rk_view out, in[3];
} rk_map_call;

typedef enum { RK_SUM, RK_MAX, RK_MIN, RK_SUM_OF_SQUARES } rk_reduction;

// For each of `batches`: out [m, n] = a [m, k] times b [k, n]. A transposed operand is stored the
// other way round. Half-precision products add up in float32, as do `fold` and `put` at least.
typedef struct {
    int64_t batches, m, n, k;
    bool transpose_a, transpose_b;
} rk_product;

// How a kernel slides over an image. Each pair is {height, width}.
typedef struct {
    int kernel[2], stride[2], padding[2];
} rk_window;

// Row i of `rows` [count, width] is row indices[i] of a table [range, width]. With `table_each`
// there is a table for every index: [count, range, width].
typedef struct {
    int64_t count, range, width;
    bool table_each;
    bool may_ignore; // whether RK_IGNORED_INDEX may appear; it stands for a row of zeros
} rk_lookup;

enum { RK_IGNORED_INDEX = -100 };

// Callers have checked placement, dtypes and shapes, and `out` is never empty. Only `map` and the
// input of `reduce` take strided views. A kernel that fails says why in its device's `error`.
//
// Calls take effect in order, but only `download` and `verify` wait for that. `upload` has done
// with the host's bytes when it returns.
typedef struct {
    const char *name;

    rk_status (*allocate)(rk_device *device, void **data, size_t bytes); // or RK_OUT_OF_MEMORY
    void (*release)(rk_device *device, void *data, size_t bytes);
    rk_status (*upload)(rk_device *device, const rk_view *out, const void *host);
    rk_status (*download)(rk_device *device, void *host, const rk_view *in);
    rk_status (*copy)(rk_device *device, const rk_view *out, const rk_view *in); // `in`: same kind

    rk_status (*map)(rk_device *device, const rk_map_call *call);
    // Element i of `out` reduces the i-th of as many equal runs of `in`.
    rk_status (*reduce)(rk_device *device, rk_reduction how, const rk_view *out, const rk_view *in);
    // Element i of `out` is rk_random_unit(key, first + i).
    rk_status (*random)(rk_device *device, const rk_view *out, uint64_t key, uint64_t first);
    rk_status (*matmul)(rk_device *device, const rk_view *out, const rk_view *a, const rk_view *b,
                        const rk_product *product);

    // images [N, C, H, W] to patches [C * kernel area, N, H', W'], and its transpose.
    rk_status (*unfold)(rk_device *device, const rk_view *patches, const rk_view *images,
                        const rk_window *window);
    rk_status (*fold)(rk_device *device, const rk_view *images, const rk_view *patches,
                      const rk_window *window);

    // A look-up, and its transpose, which overwrites the table.
    rk_status (*take)(rk_device *device, const rk_view *rows, const rk_view *table,
                      const rk_view *indices, const rk_lookup *lookup);
    rk_status (*put)(rk_device *device, const rk_view *table, const rk_view *rows,
                     const rk_view *indices, const rk_lookup *lookup);

    // Optional. Fails once for a bad index that `take` or `put` returned too early to report.
    rk_status (*verify)(rk_device *device);
} rk_kernels;

enum { RK_HOST_INDEX = -1 };

struct rk_device {
    const rk_kernels *kernels;
    void *state;                    // the kernels' own
    rk_heap *heap;                  // for whatever it keeps in host memory
    bool in_host_memory;            // whether the host can address what it allocates
    int index;                      // among its rank's devices, or RK_HOST_INDEX
    int64_t budget;                 // the most live bytes; 0 for no limit
    int64_t live_bytes, peak_bytes; // of tensors alone, without workspace or cache
    rk_error error;                 // why the last failed call failed
};

// A kind of device. `open` fills in `kernels`, `state` and `in_host_memory` for one rank's device.
typedef struct {
    rk_status (*open)(rk_device *device, int rank, void *settings);
    void (*close)(rk_device *device); // optional
    void *settings;                   // borrowed while the devices are open
    size_t stack_bytes; // that its libraries may take, beyond what a rank needs itself
} rk_driver;

// "device 1", or "the host".
rk_label rk_device_label(const rk_device *device);

// What a look-up fails with.
rk_status rk_bad_index(rk_device *device, int64_t index, int64_t range);

// A counted reference to new, uninitialised memory. NULL, with the device's error set, if it does
// not fit; the device is then as it was.
rk_memory *rk_memory_allocate(rk_device *device, int64_t bytes);
rk_memory *rk_memory_retain(rk_memory *memory);
void rk_memory_release(rk_memory *memory);

// What all tensors over one block of memory have in common.
typedef struct {
    int64_t version; // advances with every write
    bool freed;      // its values are gone, though references remain
    int lent_until;  // the ledger's length after the last operation that borrowed any of it
} rk_memory_status;

static inline rk_memory_status *rk_memory_status_of(rk_memory *memory) {
    return (rk_memory_status *)memory;
}

// Whether it has one reference, and this size.
bool rk_memory_has_one_owner(const rk_memory *memory, int64_t bytes);

// Returns the bytes to the device ahead of the last release; and takes new ones, unless it has
// some.
void rk_memory_vacate(rk_memory *memory);
rk_status rk_memory_occupy(rk_memory *memory, int64_t bytes);

rk_view rk_view_contiguous(rk_memory *memory, rk_dtype dtype, int64_t offset, rk_shape shape);

// Where the host can address a view's first element, for a transport to move it from; or NULL.
void *rk_view_in_host_memory(const rk_view *view);

// Copies a contiguous view onto another of the same dtype and count, between any two devices.
rk_status rk_device_copy(const rk_view *out, const rk_view *in, rk_error *error);
