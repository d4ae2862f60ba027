// A checkpoint as a folder in storage: "data" has the tensors' values, and "index" says where each
// lies. The index is written last, so a folder that has one is complete.
#pragma once

#include "runtime/train/checkpoint/content.h"
#include "runtime/train/failures/storage.h"

// Reads only the checkpoint's `tensors`.
rk_status rk_write_folder(rk_context *ctx, rk_storage *storage, const char *folder,
                          const rk_checkpoint *checkpoint);

// Fails with RK_INVALID if the folder is incomplete.
rk_checkpoint *rk_read_folder(rk_context *ctx, const rk_storage *storage, const char *folder);
