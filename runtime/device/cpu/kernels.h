// The CPU's kernels. rk_kernels says what each must do.
#pragma once

#include "runtime/device/device.h"

extern const rk_kernels rk_cpu_kernels;

rk_status rk_cpu_map(rk_device *device, const rk_map_call *call);
rk_status rk_cpu_reduce(rk_device *device, rk_reduction how, const rk_view *out, const rk_view *in);
rk_status rk_cpu_random(rk_device *device, const rk_view *out, uint64_t key, uint64_t first);
rk_status rk_cpu_unfold(rk_device *device, const rk_view *patches, const rk_view *images,
                        const rk_window *window);
rk_status rk_cpu_fold(rk_device *device, const rk_view *images, const rk_view *patches,
                      const rk_window *window);
rk_status rk_cpu_take(rk_device *device, const rk_view *rows, const rk_view *table,
                      const rk_view *indices, const rk_lookup *lookup);
rk_status rk_cpu_put(rk_device *device, const rk_view *table, const rk_view *rows,
                     const rk_view *indices, const rk_lookup *lookup);
