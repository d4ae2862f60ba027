#include "harness/pytorch/environment/uv.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/file.h"

#define UV(...)                                                                                    \
    RK_TOOL_WORDS("uv", "--quiet", "--color=never", "--no-python-downloads", __VA_ARGS__)
#define LISTING_SECONDS 20.0

enum { LARGEST_OUTPUT = 1 << 26 };

// NULL if it cannot be read. The caller frees it.
static char *read_text(const char *path) {
    char *bytes = NULL;
    size_t size = 0;
    rk_error ignored;
    char *text = rk_file_read(path, LARGEST_OUTPUT, &bytes, &size, &ignored) == RK_OK
                     ? strndup(bytes, size)
                     : NULL;
    free(bytes);
    return text;
}

static bool tells_of_no_network(const char *output) {
    static const char *const signs[] = {"error sending request", "Failed to fetch",
                                        "Network connectivity is disabled", "network was disabled",
                                        "network timeout"};
    for (int i = 0; i < RK_LENGTH(signs); i++)
        if (strstr(output, signs[i]))
            return true;
    return false;
}

static void join_lines(char *text) {
    char *end = text;
    for (const char *letter = text; *letter; letter++)
        if (!isspace((unsigned char)*letter))
            *end++ = *letter;
        else if (end > text && letter[1] && !isspace((unsigned char)letter[1]))
            *end++ = ' ';
    *end = '\0';
}

// uv spreads an error over lines, and the last alone seldom says enough.
static rk_status run_uv(rk_job_host *host, rk_tool tool, rk_error *error) {
    rk_status status = rk_run_tool(host, tool, error);
    char *output = status == RK_INVALID ? read_text(rk_tool_output(host).text) : NULL;
    if (output && output[0]) {
        join_lines(output);
        rk_excerpt excerpt;
        rk_copy_keeping_end(excerpt.text, sizeof excerpt.text, output);
        status = rk_error_set(error, tells_of_no_network(output) ? RK_UNSUPPORTED : RK_INVALID,
                              "uv says: %s", excerpt.text);
    }
    free(output);
    return status;
}

rk_status rk_uv_find_python(rk_job_host *host, const char *version, rk_path *python,
                            rk_error *error) {
    if (!rk_is_runnable("uv"))
        return rk_error_set(error, RK_UNSUPPORTED,
                            "it needs uv on PATH, to find Python %s; " RK_UV_HINT, version);
    // Under --quiet it would not print the answer.
    rk_tool tool = {.words = RK_TOOL_WORDS("uv", "--no-python-downloads", "python", "find",
                                           "--no-project", "--system", version)};
    rk_status status = rk_run_tool(host, tool, error);
    if (status == RK_INVALID)
        return rk_error_set(
            error, RK_UNSUPPORTED,
            "it needs Python %s, and uv finds none; `uv python install %s` gives it", version,
            version);
    *python = rk_path_of("%s", rk_last_words_of(rk_tool_output(host).text).text);
    return status;
}

static rk_status write_requirements(const rk_uv_request *request, rk_path *path, rk_error *error) {
    *path = rk_path_of("%s/requirements.txt", request->host->reaper.folder.text);
    FILE *stream = fopen(path->text, "we");
    for (const char *const *pin = request->pins; stream && *pin; pin++)
        fprintf(stream, "%s\n", *pin);
    if (stream && fclose(stream) == 0)
        return RK_OK;
    return rk_error_set(error, RK_SYSTEM, "cannot write %s: %s", path->text, strerror(errno));
}

// A package of a pylock.toml lists only the wheels that fit. Without one, its source is built.
// Returns 0 if it has no size.
static int64_t size_in(const char *package) {
    const char *wheels = strstr(package, "\nwheels = ");
    const char *size = strstr(wheels ? wheels : package, " size = ");
    return size ? strtoll(size + strlen(" size = "), NULL, 10) : 0;
}

static void add_sizes(char *lock, rk_download_size *size) {
    static const char heading[] = "[[packages]]";
    for (char *package = strstr(lock, heading); package;) {
        char *next = strstr(package + 1, heading);
        if (next)
            next[-1] = '\0';
        int64_t bytes = size_in(package);
        size->bytes += bytes > 0 ? bytes : 0;
        size->unknown -= bytes > 0;
        package = next;
    }
}

rk_status rk_uv_download_size(const rk_uv_request *request, rk_download_size *size,
                              rk_error *error) {
    *size = (rk_download_size){0};
    while (request->pins[size->unknown])
        size->unknown++;
    if (size->unknown == 0)
        return RK_OK;
    rk_path requirements;
    rk_path lock = rk_path_of("%s/pylock.toml", request->host->reaper.folder.text);
    remove(lock.text);
    rk_tool tool = {UV("pip", "compile", "--no-deps", "--python", request->python, "--output-file",
                       lock.text, requirements.text),
                    request->variables, .timeout = LISTING_SECONDS};
    if (write_requirements(request, &requirements, error) != RK_OK ||
        run_uv(request->host, tool, error) != RK_OK)
        return error->status;
    char *text = read_text(lock.text);
    if (text)
        add_sizes(text, size);
    free(text);
    return RK_OK;
}

rk_status rk_uv_install(const rk_uv_request *request, const char *folder, rk_error *error) {
    rk_path requirements;
    rk_path python = rk_path_of("%s/bin/python3", folder);
    rk_tool make = {
        .words = UV("venv", "--no-project", "--relocatable", "--python", request->python, folder)};
    rk_tool install = {UV("pip", "install", "--no-deps", "--python", python.text, "--requirements",
                          requirements.text),
                       .variables = request->variables};
    if (run_uv(request->host, make, error) != RK_OK ||
        write_requirements(request, &requirements, error) != RK_OK)
        return error->status;
    return request->pins[0] ? run_uv(request->host, install, error) : RK_OK;
}
