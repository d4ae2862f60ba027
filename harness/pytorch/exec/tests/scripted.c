#include "harness/pytorch/exec/tests/scripted.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/base/sockets.h"
#include "harness/pytorch/checks/tests/told.h"

static void RK_PRINTF(2, 3) say(int connection, const char *format, ...) {
    char line[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    dprintf(connection, "%s\n", line);
}

static int number_in(const char *variable, int fallback) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

static int connect_to_rankle(void) {
    const char *channel = getenv("RANKLE_CHANNEL");
    int connection = channel ? rk_connect_socket(channel, SOCK_STREAM) : -1;
    if (connection < 0) {
        perror("cannot reach Rankle");
        _exit(99);
    }
    return connection;
}

static void greet_as(int connection, int rank, int size) {
    say(connection,
        "{'is': 'hello', 'protocol': 2, 'pytorch': '2.0', 'slot': %d, 'rank': %d, 'size': %d}",
        number_in("RANK", 0), rank, size);
    say(connection, "{'is': 'world'}");
    rk_label members = {"0"};
    for (int member = 1; member < size; member++)
        rk_text_append(members.text, sizeof members.text, ",%d", member);
    say(connection, "{'is': 'group', 'key': 'w', 'name': 'world', 'members': [%s]}", members.text);
}

static void all_reduce(int connection, int ticket, const char *size) {
    say(connection,
        "{'is': 'post', 'ticket': %d, 'group': 'w', 'sequence': %d, 'op': 'all_reduce', 'like': "
        "'all_reduce', 'dtype': 'f32', 'shape': [%s], 'at': 'x.py:1'}",
        ticket, ticket - 1, size);
}

static void step(int connection, int number, int norm) {
    const char *replica = "{'id': 1, 'key': 'w', 'name': 'w', 'kind': 'stepped', 'basis': 'ddp', "
                          "'is_trained': true}";
    say(connection,
        "{'is': 'replicas', 'new': [%s], 'values': [[1, %d, %d, 0, '']], 'numbers': '%012d%02x40'}",
        number == 0 ? replica : "", number, norm, 0, norm);
    say(connection, "{'is': 'step'}");
}

_Noreturn static void pause_for_good(int connection) {
    say(connection, "{'is': 'pause'}");
    for (;;)
        pause();
}

bool rk_test_is_extra_run(void) {
    const char *settings = getenv("RANKLE_SETTINGS");
    return settings && !strstr(settings, "\"extra\": null");
}

int rk_test_greet(void) {
    int connection = connect_to_rankle();
    greet_as(connection, number_in("RANK", 0), number_in("WORLD_SIZE", 1));
    return connection;
}

static bool has_setting(const char *text) {
    const char *settings = getenv("RANKLE_SETTINGS");
    return settings && strstr(settings, text);
}

// The elements of this run's gradient, which the variable of its kind has, such as "1 2".
static void tell_gradient(int connection) {
    const char *kind = has_setting("\"recording\": null")  ? "ON_RANKS"
                       : has_setting("\"smallest\"")       ? "OF_SMALLEST"
                       : has_setting("\"others\"")         ? "OF_OTHERS"
                       : !has_setting("\"noise_seed\": 0") ? "UNDER_NOISE"
                                                           : "ALONE";
    const char *text = getenv(kind) ? getenv(kind) : getenv("ALONE");
    char hex[256] = "";
    for (char *rest = (char *)(text ? text : "1"); *rest;)
        rk_text_append(hex, sizeof hex, "%s", rk_test_hex(strtod(rest, &rest)).text);
    for (int is_raw = 0; is_raw <= 1; is_raw++)
        say(connection,
            "{'is': 'observation', 'what': 'samples', 'quantity': '%s', 'values': {'w': '%s'}}",
            is_raw ? "raw" : "gradient", hex);
    say(connection,
        "{'is': 'observation', 'what': 'step', 'origins': {'w': 1}, 'has_data': true, "
        "'is_as_recorded': true, 'regrouped': %d}",
        getenv("OF_OTHERS") ? 2 : 0);
}

void rk_test_train(int connection) {
    all_reduce(connection, 1, "4");
    say(connection, "{'is': 'rows', 'source': 'a', 'at': 'x.py:2', 'batch': 0, 'rows': '%016x'}",
        number_in("RANK", 0));
    say(connection, "{'is': 'update', 'optimizer': 1, 'is_new': true, 'rate': '%s'}",
        rk_test_hex(1).text);
    if (rk_test_is_extra_run())
        tell_gradient(connection);
    step(connection, 0, 1);
    if (rk_test_is_extra_run())
        pause_for_good(connection);
}

typedef struct {
    int connection, tickets, steps, norm;
} actor;

static void obey(actor *self) {
    while (poll(&(struct pollfd){self->connection, POLLIN, 0}, 1, 20) == 0)
        step(self->connection, self->steps++, self->norm);
    poll(NULL, 0, 300); // as if it were saving
    puts("saved");
    fflush(stdout);
    pause_for_good(self->connection);
}

// Returns how many words it took.
static int act(actor *self, char **words) {
    const char *verb = words[0];
    int number = words[1] ? (int)strtol(words[1], NULL, 10) : 0;
    if (strcmp(verb, "train") == 0) {
        rk_test_train(self->connection = rk_test_greet());
        self->tickets = self->steps = 1;
        return 1;
    }
    if (self->connection == 0)
        self->connection = connect_to_rankle();
    if (verb[0] == '{')
        say(self->connection, "%s", verb);
    else if (strcmp(verb, "obey") == 0)
        obey(self);
    else if (strcmp(verb, "die") == 0)
        raise(SIGKILL);
    if (verb[0] == '{' || !words[1])
        return 1;
    if (strcmp(verb, "rank") == 0 && words[2]) {
        greet_as(self->connection, number, (int)strtol(words[2], NULL, 10));
        return 3;
    }
    if (strcmp(verb, "sum") == 0)
        all_reduce(self->connection, ++self->tickets, words[1]);
    if (strcmp(verb, "step") == 0)
        step(self->connection, self->steps++, self->norm = number);
    if (strcmp(verb, "touch") == 0)
        close(creat(words[1], 0666));
    while (strcmp(verb, "await") == 0 && access(words[1], F_OK) != 0)
        poll(NULL, 0, 5);
    if (strcmp(verb, "exit") == 0) {
        say(self->connection, "{'is': 'exit', 'code': '%s'}", number ? words[1] : "");
        _exit(number);
    }
    return 2;
}

void rk_test_act_as_job(char **arguments) {
    if (!arguments[1] || strcmp(arguments[1], "--job") != 0)
        return;
    actor self = {0};
    for (char **words = arguments + 2; *words;)
        words += act(&self, words);
    _exit(0);
}

void rk_test_install_job(void **state) {
    rk_path self;
    assert_non_null(realpath("/proc/self/exe", self.text));
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){
                    WORDS("-c", "cp \"$RANKLE_BUILD/rankle\" rankle && cp \"$0\" job", self.text),
                    .folder = *state, .program = "/bin/sh"});
    assert_int_equal(chmod(*state, 0755), 0);
}
