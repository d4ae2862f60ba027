// A finding's message in less room.
#pragma once

#include <stddef.h>

// Appends as much of the message as fits. A command's message ends with a sentence on its usual
// cause. If that fits it stays whole, and what comes before it is cut instead.
void rk_append_message(char *buffer, size_t size, const char *message);
