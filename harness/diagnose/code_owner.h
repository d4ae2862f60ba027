// Whose code a stack frame is in, judged by its file.
#pragma once

typedef enum { RK_FRAMEWORK_CODE, RK_LIBRARY_CODE, RK_USER_CODE } rk_code_owner;

rk_code_owner rk_owner_of(const char *file, const char *function);

// "DDP" or "FSDP" if the file is part of one; otherwise NULL.
const char *rk_wrapper_of(const char *file);
