// Statuses, and the error that explains one.
#pragma once

#include <stdarg.h>

#define RK_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

typedef enum {
    RK_OK,
    RK_INVALID,       // a bad argument or file
    RK_BAD_SHAPE,     // shapes or dtypes that do not fit together
    RK_WRONG_DEVICE,  // operands on different devices
    RK_OUT_OF_MEMORY, // a device is full; recoverable
    RK_ASSERTION,     // a model's own check
    RK_REFUSED,       // a guard stopped the call; the message says what to do instead
    RK_UNSUPPORTED,   // this model cannot run on this topology
    RK_ABORTED,       // communication can never finish, so the job was stopped
    RK_SYSTEM,        // the operating system or a library failed
} rk_status;

typedef struct {
    const char *file; // a string literal, or NULL
    int line;
} rk_location;

#define RK_HERE ((rk_location){__FILE__, __LINE__})

enum { RK_MESSAGE_SIZE = 640 };

typedef struct {
    rk_status status;
    rk_location where;
    char message[RK_MESSAGE_SIZE];
} rk_error;

// Both return `status`, so that a failure is one statement.
rk_status rk_error_set(rk_error *error, rk_status status, const char *format, ...) RK_PRINTF(3, 4);
rk_status rk_error_vset(rk_error *error, rk_status status, const char *format, va_list arguments)
    RK_PRINTF(3, 0);

// Puts "PLACE: " before the message, and returns the error's status.
rk_status rk_error_prefix(rk_error *error, const char *format, ...) RK_PRINTF(2, 3);

// For a host allocation that failed.
rk_status rk_error_no_memory(rk_error *error);
