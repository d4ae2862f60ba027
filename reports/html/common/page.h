// An offline page: one file with its markup, style, data and script, which fetches nothing.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

// Defines a string that holds a file, which the assembler reads in. The Makefile must list the file
// as a prerequisite of the object.
#define RK_EMBED(name, file)                                                                       \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" file "\"\n.byte 0\n.popsection");        \
    extern const char name[] __attribute__((visibility("hidden")))

typedef struct {
    const char *body;
    const char *style;  // follows common.css
    const char *script; // finds the data in the element #data
} rk_page;

void rk_write_page(FILE *stream, rk_page page, const json_t *data);

// Whether a regular file begins as every page does.
bool rk_is_page(const char *path);
