#include "harness/lesson/source_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/file.h"

enum { LARGEST_FILE = 4 << 20, TAB_STOP = 8 };

// Up to the first zero byte. NULL if memory ran out.
static char *with_tabs_expanded(const char *bytes, size_t size) {
    size_t tabs = 0;
    for (size_t i = 0; i < size; i++)
        tabs += bytes[i] == '\t';
    char *text = calloc(size + tabs * TAB_STOP + 1, 1);
    for (size_t i = 0, length = 0, line = 0; text && i < size && bytes[i]; i++) {
        size_t width = bytes[i] == '\t' ? TAB_STOP - (length - line) % TAB_STOP : 1;
        memset(text + length, bytes[i] == '\t' ? ' ' : bytes[i], width);
        length += width;
        line = bytes[i] == '\n' ? length : line;
    }
    return text;
}

rk_status rk_source_file_open(rk_source_file *file, const char *path, const char *name,
                              rk_error *error) {
    *file = (rk_source_file){.name = strdup(name)};
    char *bytes = NULL;
    size_t size = 0;
    if (rk_file_read(path, LARGEST_FILE, &bytes, &size, error) != RK_OK)
        return error->status;
    file->text = with_tabs_expanded(bytes, size);
    free(bytes);
    if (!file->name || !file->text)
        return rk_error_no_memory(error);
    for (const char *line = file->text; *line; line += *line == '\n') {
        if (!RK_PUSH(&file->lines, line))
            return rk_error_no_memory(error);
        line = strchrnul(line, '\n');
    }
    return RK_OK;
}

void rk_source_file_close(rk_source_file *file) {
    free(file->name);
    free(file->text);
    free(file->lines.items);
}

rk_line rk_line_of(const rk_source_file *file, int number) {
    if (number < 1 || number > file->lines.count)
        return (rk_line){.start = ""};
    const char *start = file->lines.items[number - 1];
    int length = (int)strcspn(start, "\n");
    while (length > 0 && isspace((unsigned char)start[length - 1]))
        length--;
    return (rk_line){start, length, length ? (int)strspn(start, " ") : 0};
}

void rk_add_excerpt(rk_excerpts *excerpts, rk_excerpt excerpt) {
    for (rk_excerpt *known = excerpts->items; known < excerpts->items + excerpts->count; known++)
        if (known->file == excerpt.file && excerpt.first <= known->last + 1 &&
            known->first <= excerpt.last + 1) {
            known->first = excerpt.first < known->first ? excerpt.first : known->first;
            known->last = excerpt.last > known->last ? excerpt.last : known->last;
            return;
        }
    if (excerpts->count < RK_MOST_EXCERPTS)
        excerpts->items[excerpts->count++] = excerpt;
    else
        excerpts->left_out++;
}
