#include "harness/cli/listing.h"

#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>

#include "reports/escape.h"
#include "runtime/base/text.h"

enum {
    MOST_ROWS = 160,   // that are read of one side
    SHORT_SIDE = 12,   // rows: one of no more is shown whole
    SHORT_LINE = 16,   // characters
    MOST_SHOWN = 32,   // rows of one side
    GUTTER = 8,        // columns before the code: "  123 - "
    HANGING = 8,       // more indentation for the rest of a line that is too long
    NARROW_COLUMN = 72 // of code: in less, too many lines would be broken
};

typedef struct {
    enum { PLACE, CODE, GAP } kind;
    const rk_source_file *file;
    int number;
    rk_line line;
    bool differs;
} row;

typedef struct {
    const char *title, *color;
    char mark;
    row rows[MOST_ROWS];
    int count;
    int printed, offset; // the rows that have been printed, and the bytes of the next
} side;

static void add_row(side *self, row added) {
    if (self->count < MOST_ROWS)
        self->rows[self->count++] = added;
    else
        self->rows[MOST_ROWS - 1].kind = GAP;
}

static void add_excerpts(side *self, const rk_excerpts *excerpts) {
    for (int i = 0; i < excerpts->count; i++) {
        const rk_excerpt *excerpt = &excerpts->items[i];
        if (i == 0 || excerpt->file != excerpt[-1].file)
            add_row(self, (row){PLACE, excerpt->file, .number = excerpt->first});
        else if (excerpt->first != excerpt[-1].last + 2)
            add_row(self, (row){.kind = GAP});
        for (int number = excerpt->first; number <= excerpt->last; number++) {
            rk_line line = rk_line_of(excerpt->file, number);
            if (line.length > 0)
                add_row(self, (row){CODE, .number = number, line});
        }
    }
    if (excerpts->left_out > 0)
        add_row(self, (row){.kind = GAP});
}

static bool is_same_code(const row *a, const row *b) {
    int length = a->line.length - a->line.indent;
    return a->kind == CODE && b->kind == CODE && length == b->line.length - b->line.indent &&
           memcmp(a->line.start + a->line.indent, b->line.start + b->line.indent, length) == 0;
}

// Those that are not in the longest sequence of lines that both sides have.
static void mark_differences(side *a, side *b) {
    unsigned char common[MOST_ROWS + 1][MOST_ROWS + 1] = {0}; // from these rows on
    for (int i = a->count - 1; i >= 0; i--)
        for (int j = b->count - 1; j >= 0; j--)
            common[i][j] = is_same_code(&a->rows[i], &b->rows[j]) ? common[i + 1][j + 1] + 1
                           : common[i + 1][j] > common[i][j + 1]  ? common[i + 1][j]
                                                                  : common[i][j + 1];
    for (int i = 0, j = 0; i < a->count || j < b->count;) {
        if (i < a->count && j < b->count && is_same_code(&a->rows[i], &b->rows[j]))
            i++, j++;
        else if (j == b->count || (i < a->count && common[i + 1][j] >= common[i][j + 1]))
            a->rows[i++].differs = true;
        else
            b->rows[j++].differs = true;
    }
}

// A brace or a `return NULL;` that both sides happen to have, amid lines that differ.
static void mark_stragglers(side *self) {
    for (row *next = self->rows + 1; next < self->rows + self->count; next++) {
        bool is_last = next + 1 == self->rows + self->count;
        if (next->line.length - next->line.indent < SHORT_LINE && next[-1].differs &&
            (is_last || next[1].differs))
            next->differs = true;
    }
}

static bool is_shared(const side *self, int index) {
    return self->rows[index].kind == CODE && !self->rows[index].differs;
}

// Of four or more shared lines in a row, the first and the last stay.
static void leave_out_shared(side *self) {
    if (self->count <= SHORT_SIDE)
        return;
    int kept = 0;
    for (int first = 0, end = 1; first < self->count; first = end++) {
        while (is_shared(self, first) && end < self->count && is_shared(self, end))
            end++;
        for (int i = first; i < end; i++)
            if (end - first < 4 || i == first || i == end - 1)
                self->rows[kept++] = self->rows[i];
            else if (i == first + 1)
                self->rows[kept++] = (row){.kind = GAP};
    }
    self->count = kept;
}

static void cut_short(side *self) {
    if (self->count > MOST_SHOWN)
        self->rows[(self->count = MOST_SHOWN) - 1].kind = GAP;
}

static void shorten(side *self) {
    mark_stragglers(self);
    leave_out_shared(self);
    cut_short(self);
}

// How many of the line's bytes from `offset` on go in `room` columns, broken at a space if
// possible.
static int fitting_length(rk_line line, int offset, int room) {
    if (line.length - offset <= room)
        return line.length - offset;
    for (int length = room; length > room / 2; length--)
        if (line.start[offset + length] == ' ')
            return length;
    while (room > 1 && (line.start[offset + room] & 0xc0) == 0x80) // inside a character
        room--;
    return room;
}

static int print_code(const rk_terminal *terminal, side *self, int width) {
    FILE *out = terminal->stream;
    const row *next = &self->rows[self->printed];
    rk_line line = next->line;
    int indent = self->offset ? line.indent + HANGING : 0;
    indent = indent < width / 2 ? indent : width / 2;
    int length = fitting_length(line, self->offset, width - GUTTER - indent);
    fprintf(out, "%s%5s%s %s%c %*s", terminal->dim,
            self->offset ? "" : rk_label_of("%d", next->number).text, terminal->plain,
            next->differs ? self->color : "", next->differs ? self->mark : ' ', indent, "");
    int columns = GUTTER + indent + rk_write_plainly(out, line.start + self->offset, length);
    fputs(terminal->plain, out);
    self->offset += length;
    self->offset += self->offset < line.length && line.start[self->offset] == ' ';
    if (self->offset == line.length) {
        self->printed++;
        self->offset = 0;
    }
    return columns;
}

// One line of the terminal, without its end. Returns how many columns it has taken.
static int print_next(const rk_terminal *terminal, side *self, int width) {
    FILE *out = terminal->stream;
    if (self->printed == self->count)
        return 0;
    const row *next = &self->rows[self->printed];
    if (next->kind == CODE)
        return print_code(terminal, self, width);
    self->printed++;
    if (next->kind == GAP) {
        fprintf(out, "%s  ...%s", terminal->dim, terminal->plain);
        return (int)strlen("  ...");
    }
    fprintf(out, "  %s", self->color);
    int columns = 2 + fprintf(out, "%-*s", self->title[0] ? GUTTER : 0, self->title);
    fputs(terminal->plain, out);
    columns += rk_write_plainly(out, next->file->name, strlen(next->file->name));
    return columns + fprintf(out, ":%d", next->number);
}

// Code may use the whole window, and not only the width of prose. It is not broken in a file.
static int window_width(const rk_terminal *terminal) {
    struct winsize window = {0};
    if (!terminal->interactive || ioctl(fileno(terminal->stream), TIOCGWINSZ, &window) != 0 ||
        window.ws_col == 0)
        return INT_MAX;
    return window.ws_col > terminal->width ? window.ws_col : terminal->width;
}

static void print_side(const rk_terminal *terminal, side *self) {
    while (self->printed < self->count) {
        print_next(terminal, self, window_width(terminal));
        fputc('\n', terminal->stream);
    }
}

// The columns that its code takes, if lines of more than `most_code` are broken.
static int code_width(const side *self, int most_code) {
    int width = 0;
    for (const row *next = self->rows; next < self->rows + self->count; next++)
        if (next->kind == CODE && next->line.length > width)
            width = next->line.length;
    return GUTTER + (width < most_code ? width : most_code);
}

// The same with its places, which cannot be broken.
static int whole_width(const side *self, int most_code) {
    int width = code_width(self, most_code);
    for (const row *next = self->rows; next < self->rows + self->count; next++) {
        int own =
            next->kind == PLACE ? GUTTER + (int)(strlen(next->file->name) + strlen("  :1234")) : 0;
        width = own > width ? own : width;
    }
    return width;
}

// A place that is wider than the left column has a line to itself.
static void print_columns(const rk_terminal *terminal, side *left, side *right, int width,
                          int window) {
    while (left->printed < left->count || right->printed < right->count) {
        int taken = print_next(terminal, left, width);
        if (right->printed < right->count) {
            fprintf(terminal->stream, "%s%*s", taken > width ? "\n" : "",
                    taken > width ? width : width - taken, "");
            print_next(terminal, right, window - width);
        }
        fputc('\n', terminal->stream);
    }
}

void rk_print_listing(const rk_terminal *terminal, const char *title, const rk_excerpts *excerpts) {
    side only = {.title = title, .color = ""};
    add_excerpts(&only, excerpts);
    cut_short(&only);
    print_side(terminal, &only);
}

void rk_print_faulty_and_fixed(const rk_terminal *terminal, const rk_excerpts *faulty,
                               const rk_excerpts *fixed) {
    side left = {.title = "faulty", .color = terminal->red, .mark = '-'};
    side right = {.title = "fixed", .color = terminal->green, .mark = '+'};
    add_excerpts(&left, faulty);
    add_excerpts(&right, fixed);
    mark_differences(&left, &right);
    shorten(&left);
    shorten(&right);
    int window = window_width(terminal);
    int least_left = code_width(&left, NARROW_COLUMN);
    int spare = window - least_left - whole_width(&right, NARROW_COLUMN);
    if (window == INT_MAX || spare < 0) {
        print_side(terminal, &left);
        print_side(terminal, &right);
        return;
    }
    int most = least_left + spare / 2;
    int width = whole_width(&left, most - GUTTER);
    print_columns(terminal, &left, &right, width < most ? width : most, window);
}
