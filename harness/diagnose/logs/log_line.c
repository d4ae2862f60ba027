#include "harness/diagnose/logs/log_line.h"

#include <ctype.h>
#include <string.h>

#include "harness/diagnose/logs/scan.h"

static void add_to_node(rk_log_line *line, const char *label, const char *end) {
    line->origin.node = rk_hash_text(line->origin.node, label, end);
}

// Each of these gives the end of its kind of prefix, or NULL if there is none at `at`.

// "2024-08-23T22:22:50.870Z", "2025-06-24 17:29:06,123".
static const char *read_time(rk_log_line *line, const char *at) {
    const char *end = at;
    if (!rk_scan(&end, "%_-%_-%_T%_:%_:%_") && !rk_scan(&end, "%_-%_-%_ %_:%_:%_"))
        return NULL;
    if (line->moment.collected < 0)
        line->moment.collected = rk_time_of_day(at, end);
    end += strspn(end, "0123456789.,Z+-:");
    while (end[0] == ' ' && end[1] == ' ' && end[2] != ' ')
        end++;
    return end;
}

// "11:" of srun --label.
static const char *read_task(rk_log_line *line, const char *at) {
    const char *first = at;
    int task = -1;
    if (line->origin.rank >= 0 || !rk_scan(&at, " %r:", &task) || (*at && *at != ' '))
        return NULL;
    line->origin.task = task;
    add_to_node(line, first, at);
    return at;
}

// "[1,3]<stdout>:" of mpirun, a line number, or a time.
static const char *read_numeric_brackets(rk_log_line *line, const char *at) {
    const char *end = at;
    int task = -1;
    rk_label stream;
    if (rk_scan(&end, "[%_,%r]<%w>:", &task, &stream)) {
        line->origin.task = task;
        add_to_node(line, at, strchr(at, ']'));
        return end;
    }
    if (rk_scan(&end, "[%_]"))
        return end;
    end = read_time(line, at + 1);
    return end && *end == ']' ? end + 1 : NULL;
}

// "[rank3]:" of PyTorch, "[default0]:" and "[host:5]:" of torchrun --tee, and
// "[pod/NAME/CONTAINER]" of kubectl.
static const char *read_brackets(rk_log_line *line, const char *at) {
    const char *end = at + strcspn(at, "] ");
    if (*end != ']')
        return NULL;
    if (end[1] != ':') {
        if (rk_scan(&at, "[stderr]") || rk_scan(&at, "[stdout]"))
            return at;
        if (!rk_starts_with(at, "[pod/"))
            return NULL;
        add_to_node(line, at, end);
        line->moment.stream = line->origin.node; // kubectl prints one pod after another
        return end + 1;
    }
    const char *digits = end;
    while (isdigit((unsigned char)digits[-1]))
        digits--;
    bool is_global = digits - at == sizeof "[rank" - 1 && rk_starts_with(at, "[rank");
    if (digits[-1] == ':' && digits < end)
        add_to_node(line, at, digits);
    return rk_scan(&digits, "%r", is_global ? &line->origin.rank : &line->origin.local_rank)
               ? end + 2
               : NULL;
}

// "(WorkerDict pid=833, ip=10.0.0.2)" of Ray, and the like of vLLM.
static const char *read_actor(rk_log_line *line, const char *at) {
    const char *end = strchr(at, ')');
    const char *pid = end ? memmem(at, end - at, "pid=", strlen("pid=")) : NULL;
    int64_t number = -1;
    if (!pid || !rk_scan(&pid, "pid=%d", &number))
        return NULL;
    line->origin.pid = (int)(number & INT32_MAX);
    add_to_node(line, pid, end);
    return end + 1;
}

// "host:" of pdsh, "name |" of Compose, "name [stderr]". A host's name is told from the name of an
// exception by its digits or its small letters.
static const char *read_host(rk_log_line *line, const char *at) {
    const char *end = at;
    while (islower((unsigned char)*end) || isdigit((unsigned char)*end) || *end == '_' ||
           *end == '.' || *end == '-')
        end++;
    const char *rest = end;
    if (end == at || line->origin.rank >= 0)
        return NULL;
    if (end[0] == ':' && (end[1] == ' ' || !end[1]))
        rest++;
    else if (!rk_scan(&rest, " |") && !rk_scan(&rest, " [stderr]") && !rk_scan(&rest, " [stdout]"))
        return NULL;
    add_to_node(line, at, end);
    return rest;
}

static const char *read_prefix(rk_log_line *line, const char *at) {
    const char *end = NULL;
    if (*at == '[')
        return isdigit((unsigned char)at[1]) ? read_numeric_brackets(line, at)
                                             : read_brackets(line, at);
    if (*at == '(')
        return read_actor(line, at);
    if (*at == '>' || *at == '|')
        return at + 1;
    if (isdigit((unsigned char)*at) && (end = read_time(line, at)))
        return end;
    if ((*at == ' ' || isdigit((unsigned char)*at)) && (end = read_task(line, at)))
        return end;
    return read_host(line, at);
}

rk_log_line rk_read_prefixes(const char *text, rk_log_origin origin, rk_log_moment moment) {
    rk_log_line line = {
        .text = text, .body = text, .origin = origin, .moment = moment, .group_rank = -1};
    for (const char *end; (end = read_prefix(&line, line.body));)
        line.body = end + (*end == ' ');
    line.moment.node = line.origin.node;
    return line;
}

int rk_folded_lines(const rk_log_line *line) {
    int count = 0;
    return rk_scan_after(line->body, "[repeated ", "%rx", &count) ? count : 0;
}

// Times have no dates that can be trusted, so they are taken to be less than half a day apart.
static bool is_earlier(int a, int b) {
    enum { DAY = 24 * 60 * 60 };
    return ((b - a) % DAY + DAY) % DAY < DAY / 2;
}

bool rk_is_before(const rk_log_moment *a, const rk_log_moment *b) {
    if (a->written >= 0 && b->written >= 0 && a->written != b->written)
        return is_earlier(a->written, b->written);
    if (a->collected >= 0 && b->collected >= 0 && a->collected != b->collected)
        return is_earlier(a->collected, b->collected);
    return a->stream == b->stream && a->line < b->line;
}
