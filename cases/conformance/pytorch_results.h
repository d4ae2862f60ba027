// The reference shares its layers, losses and optimizers with the trainer, so a fault in those
// moves both alike. These cases hold them to PyTorch: the ranks train one of the workloads, and
// then observe what PyTorch made of it, where the reference observes its own results once more.
// So the tolerance is measured, as in any other case.
#pragma once

#include "harness/case/case.h"

// The files of a folder in workloads/, built into the program.
typedef struct {
    const char *packed; // as rk_workload_pack has them
    const char *expected, *expected_end;
} rk_embedded_workload;

void rk_set_up_workload(rk_context *ctx, rk_scenario *scenario, rk_embedded_workload files);
rk_prediction rk_predict_workload(const rk_topology *topology, int batch);

// The case for workloads/FOLDER, whose batches have so many rows. The rest are its fields.
#define RK_WORKLOAD_CASE(folder, rows, ...)                                                        \
    __asm__(".pushsection .rodata\n"                                                               \
            "packed_files: .quad 2f - 1f, expected_file - 2f\n"                                    \
            "1: .incbin \"workloads/" folder "/workload.yaml\"\n"                                  \
            "2: .incbin \"workloads/" folder "/tensors.safetensors\"\n"                            \
            "expected_file: .incbin \"workloads/" folder "/expected-0.safetensors\"\n"             \
            "end_of_files: .popsection");                                                          \
    extern const char packed_files[] __attribute__((visibility("hidden")));                        \
    extern const char expected_file[] __attribute__((visibility("hidden")));                       \
    extern const char end_of_files[] __attribute__((visibility("hidden")));                        \
    static void setup(rk_context *ctx, rk_scenario *scenario) {                                    \
        rk_set_up_workload(ctx, scenario,                                                          \
                           (rk_embedded_workload){packed_files, expected_file, end_of_files});     \
    }                                                                                              \
    static rk_prediction predict(const rk_topology *topology) {                                    \
        return rk_predict_workload(topology, rows);                                                \
    }                                                                                              \
    RK_CASE({.name = "conformance-pytorch-" folder,                                                \
             .family = "conformance",                                                              \
             .source = "",                                                                         \
             .predict = predict,                                                                   \
             .covers = ~0U & ~RK_KEY_MEM,                                                          \
             .batch = (rows),                                                                      \
             .setup = setup,                                                                       \
             __VA_ARGS__})
