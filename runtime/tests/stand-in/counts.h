// What this process has asked of the stand-in so far. Refused calls do not count.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t host_waits;     // event queries, event synchronizes and frees that found work pending
    int64_t stream_waits;   // calls of cudaStreamWaitEvent
    int64_t mallocs, frees; // of device and of pinned memory
    int64_t launches;       // of kernels, without cuBLAS's
    int64_t nccl_operations;
} rk_stand_in_counts;

rk_stand_in_counts rk_stand_in_count(void);
