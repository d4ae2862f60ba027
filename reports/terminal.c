#include "reports/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "reports/escape.h"

enum { WIDEST = 100, NARROWEST = 40 };

rk_terminal rk_terminal_for(FILE *stream) {
    const char *kind = getenv("TERM");
    const char *no_color = getenv("NO_COLOR");
    bool interactive = isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
    bool color = interactive && !(no_color && no_color[0]);
    struct winsize window = {0};
    bool narrow = ioctl(fileno(stream), TIOCGWINSZ, &window) == 0 && window.ws_col >= NARROWEST &&
                  window.ws_col < WIDEST;
    return (rk_terminal){
        .stream = stream,
        .interactive = interactive,
        .width = narrow ? window.ws_col : WIDEST,
        .bold = color ? "\033[1m" : "",
        .dim = color ? "\033[2m" : "",
        .red = color ? "\033[31m" : "",
        .green = color ? "\033[32m" : "",
        .yellow = color ? "\033[33m" : "",
        .plain = color ? "\033[0m" : "",
    };
}

void rk_print_paragraph(const rk_terminal *terminal, const char *label, int indent,
                        const char *text) {
    FILE *out = terminal->stream;
    fprintf(out, "%s%-*s%s", terminal->dim, indent, label, terminal->plain);
    for (int column = indent; *(text += strspn(text, " "));) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > terminal->width)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        column += fprintf(out, "%s", column > indent ? " " : "");
        column += rk_write_plainly(out, text, length);
        text += length;
    }
    fputc('\n', out);
}
