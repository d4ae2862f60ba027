// Text for people: colour where it is wanted, and paragraphs that fit.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    FILE *stream;
    bool interactive; // a terminal that can redraw a line
    int width;
    // Escape sequences, or empty strings where there is no colour.
    const char *bold, *dim, *red, *green, *yellow, *plain;
} rk_terminal;

// Colour needs a terminal, and no NO_COLOR.
rk_terminal rk_terminal_for(FILE *stream);

// Prints `label`, padded to `indent` columns, and beside it the text, wrapped at spaces. The text
// may be anyone's.
void rk_print_paragraph(const rk_terminal *terminal, const char *label, int indent,
                        const char *text);
