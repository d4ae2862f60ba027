// Speaks the DevTools protocol, as JSON with a NUL after each message, on descriptors 3 and 4.
#include "reports/html/tests/browser.h"

#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reports/tests/support.h"

enum { PATIENCE_SECONDS = 120, WINDOW_HEIGHT = 900, COMMANDS_IN = 3, REPLIES_OUT = 4 };

static struct {
    pid_t id;
    FILE *stream;
    char home[32];
    json_t *session; // the tab's
    json_t *message; // the latest
    int calls;
    bool has_loaded;
    char complaint[1024];
} browser;

_Noreturn static void become_chromium(int channel) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int copy = fcntl(channel, F_DUPFD_CLOEXEC, REPLIES_OUT + 1);
    dup2(copy, COMMANDS_IN);
    dup2(copy, REPLIES_OUT);
    setenv("HOME", browser.home, 1);
    setenv("TMPDIR", browser.home, 1);
    unsetenv("XDG_CONFIG_HOME");
    unsetenv("XDG_CACHE_HOME");
    // Its sandbox refuses root and most containers, and it sees only pages that the tests made.
    if (chdir(browser.home) == 0)
        execlp("chromium", "chromium", "--headless", "--remote-debugging-pipe", "--no-sandbox",
               "--user-data-dir=profile", "--disable-gpu", "--disable-extensions", "--log-level=3",
               "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
               "--host-resolver-rules=MAP * ~NOTFOUND", "about:blank", (char *)NULL);
    perror("chromium");
    _exit(127);
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is_complaint(const char *event, const json_t *parameters) {
    if (strcmp(event, "Network.requestWillBeSent") == 0)
        return strcmp(text_at(parameters, "type"), "Document") != 0;
    return strcmp(event, "Runtime.exceptionThrown") == 0 || strcmp(event, "Log.entryAdded") == 0;
}

static void receive(void) {
    char *text = NULL;
    size_t size = 0;
    json_decref(browser.message);
    browser.message =
        getdelim(&text, &size, '\0', browser.stream) > 0 ? json_loads(text, 0, NULL) : NULL;
    const char *event = text_at(browser.message, "method");
    browser.has_loaded |= strcmp(event, "Page.loadEventFired") == 0;
    if (is_complaint(event, json_object_get(browser.message, "params")))
        snprintf(browser.complaint, sizeof browser.complaint, "%s", text);
    free(text);
    if (!browser.message)
        fail_msg("Chromium is not installed, has ended, or hangs");
}

// Takes the parameters, which may be NULL.
static void post(const char *method, json_t *parameters) {
    json_t *command = json_pack("{s:i, s:s, s:o*, s:O*}", "id", ++browser.calls, "method", method,
                                "params", parameters, "sessionId", browser.session);
    char *text = json_dumps(command, JSON_COMPACT);
    send(fileno(browser.stream), text, strlen(text) + 1, MSG_NOSIGNAL);
    free(text);
    json_decref(command);
}

// The result lasts until the next call.
static json_t *call(const char *method, json_t *parameters) {
    post(method, parameters);
    do
        receive();
    while (json_integer_value(json_object_get(browser.message, "id")) != browser.calls);
    json_t *result = json_object_get(browser.message, "result");
    if (!result)
        fail_msg("%s: %s", method, text_at(json_object_get(browser.message, "error"), "message"));
    return result;
}

int rk_test_browser_open(void **state) {
    (void)state;
    int ends[2];
    snprintf(browser.home, sizeof browser.home, "/tmp/rankle-browser-XXXXXX");
    if (!mkdtemp(browser.home) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    browser.id = fork();
    if (browser.id == 0)
        become_chromium(ends[1]);
    close(ends[1]);
    browser.stream = fdopen(ends[0], "r");

    json_t *tab = call("Target.createTarget", json_pack("{s:s}", "url", "about:blank"));
    json_t *attached =
        call("Target.attachToTarget",
             json_pack("{s:s, s:b}", "targetId", text_at(tab, "targetId"), "flatten", 1));
    browser.session = json_string(text_at(attached, "sessionId"));
    call("Page.enable", NULL);
    call("Runtime.enable", NULL);
    call("Log.enable", NULL);
    call("Network.enable", NULL);
    call("Emulation.setFocusEmulationEnabled", json_pack("{s:b}", "enabled", 1));
    call("Browser.grantPermissions",
         json_pack("{s:[s, s]}", "permissions", "clipboardReadWrite", "clipboardSanitizedWrite"));
    return 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    remove(path);
    return 0;
}

int rk_test_browser_close(void **state) {
    (void)state;
    if (browser.id <= 0)
        return -1;
    fclose(browser.stream); // on which Chromium ends
    waitpid(browser.id, NULL, 0);
    json_decref(browser.session);
    json_decref(browser.message);
    return nftw(browser.home, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void load(json_t *url) {
    browser.has_loaded = false;
    call("Page.navigate", json_pack("{s:o}", "url", url));
    while (!browser.has_loaded)
        receive();
}

void rk_test_visit(const char *path, const char *hash, int width) {
    load(json_string("about:blank")); // or a change of the hash alone would load nothing
    browser.complaint[0] = '\0';
    call("Emulation.setDeviceMetricsOverride",
         json_pack("{s:i, s:i, s:i, s:b}", "width", width, "height", WINDOW_HEIGHT,
                   "deviceScaleFactor", 1, "mobile", 0));
    load(json_sprintf("file://%s%s", path, hash));
}

void rk_test_prefer_scheme(const char *light_or_dark) {
    call("Emulation.setEmulatedMedia", json_pack("{s:[{s:s, s:s}]}", "features", "name",
                                                 "prefers-color-scheme", "value", light_or_dark));
}

const char *rk_test_evaluate(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *expression = json_vsprintf(format, arguments);
    va_end(arguments);
    json_t *script =
        json_sprintf("Promise.resolve(%s).then(String)", json_string_value(expression));
    json_decref(expression);
    json_t *reply =
        call("Runtime.evaluate", json_pack("{s:o, s:b}", "expression", script, "awaitPromise", 1));
    json_t *result = json_object_get(reply, "result");
    if (json_object_get(reply, "exceptionDetails"))
        fail_msg("%s", text_at(result, "description"));
    if (browser.complaint[0])
        fail_msg("the browser complains: %s", browser.complaint);
    return text_at(result, "value");
}

#define VISIBLE "[...document.querySelectorAll(`%s`)].filter((match) => match.checkVisibility())"

const char *rk_test_text_of(const char *selector) {
    return rk_test_evaluate(VISIBLE ".map((match) => match.innerText ?? match.textContent)"
                                    ".map((text) => text.replace(/\\s+/g, ' ').trim()).join('\\n')",
                            selector);
}

int rk_test_count_of(const char *selector) {
    return (int)strtol(rk_test_evaluate(VISIBLE ".length", selector), NULL, 10);
}

void rk_test_click(const char *selector) {
    char *rest = NULL;
    double x = strtod(rk_test_evaluate("(([match]) => {"
                                       "  match.scrollIntoView({ block: 'center' });"
                                       "  const box = match.getBoundingClientRect();"
                                       "  return [box.x + box.width / 2, box.y + box.height / 2];"
                                       "})(" VISIBLE ")",
                                       selector),
                      &rest);
    double y = strtod(rest + strlen(","), NULL);
    for (int is_up = 0; is_up < 2; is_up++)
        call("Input.dispatchMouseEvent", json_pack("{s:s, s:f, s:f, s:s, s:i}", "type",
                                                   is_up ? "mouseReleased" : "mousePressed", "x", x,
                                                   "y", y, "button", "left", "clickCount", 1));
}

void rk_test_type(const char *text) {
    call("Input.insertText", json_pack("{s:s}", "text", text));
}

void rk_test_press(const char *key) {
    static const struct {
        const char *name, *text;
        int code;
    } keys[] = {{"Enter", "\r", 13}, {"Escape", "", 27}, {"Tab", "", 9}, {"/", "/", 191}};
    for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++)
        for (int is_up = 0; is_up < 2 && strcmp(keys[i].name, key) == 0; is_up++)
            call("Input.dispatchKeyEvent",
                 json_pack("{s:s, s:s, s:s, s:i}", "type", is_up ? "keyUp" : "keyDown", "key", key,
                           "text", keys[i].text, "windowsVirtualKeyCode", keys[i].code));
}
