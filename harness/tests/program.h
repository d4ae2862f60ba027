// Running the built programs, as a user does.
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "reports/tests/support.h"
#include "runtime/base/array.h"
#include "runtime/base/tests/folder.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *const *arguments; // up to a NULL
    bool test_cases;              // whether to take the program with harness/tests/cases in it
    const char *folder;           // to run in; by default the repository's root
    bool on_terminal;             // then both streams arrive in `out`
    const char *no_color;         // the value of NO_COLOR; by default it is unset
    const char *const *variables; // more for its environment, as NAME=VALUE, up to a NULL
    const char *program;          // a path to run instead of the built one
    void (*prepare)(void);        // runs in the new process, just before the program
} rk_test_command;

typedef struct {
    pid_t id; // which is also its process group's
    int streams[2];
    char out[1 << 18], err[1 << 17];
    int status; // its exit code, or minus the signal that ended it
} rk_test_process;

void rk_test_start(rk_test_process *process, rk_test_command command);

// Reads until `out` has this many lines.
void rk_test_await_lines(rk_test_process *process, int lines);

// Reads until every process that holds the streams has gone. The test fails on any other status.
void rk_test_finish(rk_test_process *process, int status);

// Starts and finishes.
void rk_test_run(rk_test_process *process, int status, rk_test_command command);
#define RANKLE(process, status, ...)                                                               \
    rk_test_run(process, status, (rk_test_command){.arguments = WORDS(__VA_ARGS__)})

// The program exits with this status, prints no result, and its one line of error has the parts.
void rk_test_refuses(int status, const char *const *arguments, const char *const *parts);

// An array of the text's whole lines, each of which must be a JSON object. The caller owns it.
json_t *rk_test_json_lines(const char *text);

// For a FOLDER_TEST with a `process`: the program with the test cases, in the test's folder, where
// its results go to this file.
#define TROUBLES_IN_FOLDER(status, ...)                                                            \
    rk_test_run(&process, status,                                                                  \
                (rk_test_command){WORDS(__VA_ARGS__), .test_cases = true, .folder = *state})
#define FOLDERS_DATABASE rk_test_path(state, "rankle.db").text
