#include <string.h>

#include "harness/base/parse_number.h"
#include "harness/cli/subcommand.h"
#include "harness/run/database.h"
#include "reports/formats/formats.h"
#include "reports/result.h"
#include "reports/store/load.h"
#include "runtime/base/file.h"

enum { RECENT_RUNS = 5 };

typedef struct {
    const char *name, *extension;
    bool (*render)(FILE *stream, const rk_report *report);
} report_format;

static const report_format formats[] = {
    {"text", ".txt", rk_render_text},  {"markdown", ".md", rk_render_markdown},
    {"json", ".json", rk_render_json}, {"junit", ".xml", rk_render_junit},
    {"html", ".html", rk_render_html},
};

// NULL after a failure.
static const report_format *choose_format(const rk_options *options, rk_error *error) {
    bool json = options->given & RK_OPTION_JSON;
    const char *name = options->format ? options->format : json ? "json" : NULL;
    const char *extension = options->out ? strrchr(options->out, '.') : NULL;
    if (json && strcmp(name, "json") != 0) {
        rk_error_set(error, RK_INVALID, "--json cannot go with --format %s", name);
        return NULL;
    }
    for (const report_format *format = formats; format < formats + RK_LENGTH(formats); format++)
        if (name ? strcmp(name, format->name) == 0
                 : extension && strcasecmp(extension, format->extension) == 0)
            return format;
    if (name)
        rk_error_set(error, RK_INVALID,
                     "--format must be text, markdown, json, junit or html, not '%s'", name);
    return name ? NULL : &formats[0];
}

static rk_status choose_baseline(const char *text, int64_t *id, rk_error *error) {
    *id = !text ? RK_NO_BASELINE : RK_PREVIOUS_RUN;
    if (!text || strcmp(text, "previous") == 0 || rk_parse_integer(text, 1, INT64_MAX, id))
        return RK_OK;
    return rk_error_set(error, RK_INVALID,
                        "--baseline must be a run's number, or previous, not '%s'", text);
}

// From the latest back.
static bool list_runs(FILE *stream, rk_store *store, int64_t id, int64_t most, bool as_json) {
    bool sound = true;
    for (int64_t listed = 0; sound && id > 0 && listed < most; listed++) {
        rk_run run;
        sound = rk_store_load_run(store, id, &run) && rk_store_run_before(store, id, &id);
        if (sound && as_json)
            rk_print_json_line(stream, rk_run_json(&run));
        else if (sound)
            rk_print_run_line(stream, &run);
        rk_run_close(&run);
    }
    return sound;
}

typedef struct {
    const rk_options *options;
    const report_format *format;
    rk_store store;
    int64_t latest, baseline;
} request;

static bool write_report(FILE *stream, request *self, rk_exit_code *code) {
    const rk_options *options = self->options;
    if (options->given & RK_OPTION_LIST)
        return list_runs(stream, &self->store, self->latest, INT64_MAX,
                         self->format->render == rk_render_json);
    rk_report report;
    bool sound = rk_report_open(&report, &self->store, options->run ? options->run : self->latest,
                                self->baseline) &&
                 self->format->render(stream, &report);
    *code = report.standing == RK_GONE_WRONG    ? RK_EXIT_FAILED
            : report.standing == RK_NOTHING_RAN ? RK_EXIT_UNAVAILABLE
                                                : RK_EXIT_AS_EXPECTED;
    rk_report_close(&report);
    if (!sound || self->format->render != rk_render_text || options->run || options->baseline)
        return sound;
    fputs("\nThe latest runs; --run N shows one, and --baseline N compares with one\n", stream);
    return list_runs(stream, &self->store, self->latest, RECENT_RUNS, false);
}

static rk_status deliver(request *self, rk_exit_code *code, rk_error *error) {
    const char *path = self->options->out;
    if (!path)
        return write_report(stdout, self, code) ? RK_OK : rk_store_problem(&self->store, error);
    if (rk_is_same_file(path, self->store.path))
        return rk_error_set(error, RK_INVALID, "cannot write %s: it is the database", path);
    rk_replacement file;
    if (rk_replacement_open(&file, path, error) != RK_OK)
        return error->status;
    if (!write_report(file.stream, self, code)) {
        rk_replacement_discard(&file);
        return rk_store_problem(&self->store, error);
    }
    if (rk_replacement_commit(&file, error) != RK_OK)
        return error->status;
    fprintf(stderr, "Wrote %s\n", path);
    return RK_OK;
}

static rk_status report(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    request self = {.options = options, .format = choose_format(options, error)};
    if (!self.format || choose_baseline(options->baseline, &self.baseline, error) != RK_OK)
        return error->status;
    if (options->operands.count > 0)
        return rk_error_set(error, RK_INVALID,
                            "report takes only options, such as --db FILE and --run N, not '%s'",
                            options->operands.items[0]);
    bool can_list = self.format->render == rk_render_text || self.format->render == rk_render_json;
    if ((options->given & RK_OPTION_LIST) && (options->run || options->baseline || !can_list))
        return rk_error_set(error, RK_INVALID,
                            "--list gives all the runs, as text or JSON, and so takes no --run, "
                            "--baseline or other format");
    rk_status status = rk_open_runs(&self.store, rk_database_of(options), &self.latest, error);
    if (status == RK_OK)
        status = deliver(&self, code, error);
    rk_store_close(&self.store);
    return status;
}

const rk_command rk_report_command = {
    .name = "report",
    .summary = "Show a stored run, and what has changed since another",
    .description = "Shows a run, by default the latest. It exits 1 if the run is incomplete or has "
                   "a failure;\n"
                   "with a baseline, if it is incomplete or has regressed.",
    .examples = "  rankle report\n"
                "  rankle report --baseline previous --out report.html\n"
                "  rankle report --run 12 --baseline 7 --format markdown\n",
    .options = RK_OPTION_RUN | RK_OPTION_BASELINE | RK_OPTION_LIST | RK_OPTION_FORMAT |
               RK_OPTION_REPORT_OUT | RK_OPTION_DB | RK_OPTION_JSON,
    .run = report,
};
