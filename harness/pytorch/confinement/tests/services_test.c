// An extra run reaches none of the services that the real run reaches, and keeps what it needs of
// its own. The test itself plays the services.
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "harness/base/sockets.h"
#include "harness/pytorch/confinement/landlock.h"
#include "harness/pytorch/confinement/tests/restrictions.h"
#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/pytorch/exec/tests/scripted.h"

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static struct sockaddr_un abstract(int port) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "rankle-test-%d", port);
    return address;
}

// Returns the socket, and puts its port in `*port`; or -1.
static int serve(int type, int *port) {
    struct sockaddr_in address = loopback(0);
    int server = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bind(server, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockname(server, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0 ||
        (type == SOCK_STREAM && listen(server, 8) != 0))
        return -1;
    *port = ntohs(address.sin_port);
    return server;
}

// The job's side.

static bool reach(int type, const void *address, socklen_t size) {
    int client = socket(((const struct sockaddr *)address)->sa_family, type, 0);
    return type == SOCK_DGRAM ? sendto(client, "x", 1, 0, address, size) == 1
                              : connect(client, address, size) == 0;
}

static void call_services(int tcp_port, int udp_port, pid_t test) {
    struct sockaddr_in tcp = loopback(tcp_port);
    struct sockaddr_in udp = loopback(udp_port);
    struct sockaddr_un named = abstract(tcp_port);
    reach(SOCK_STREAM, &tcp, sizeof tcp);
    reach(SOCK_DGRAM, &udp, sizeof udp);
    reach(SOCK_STREAM, &named, sizeof named);
    reach(SOCK_STREAM, &(struct sockaddr_un){AF_UNIX, "stream"}, sizeof named);
    reach(SOCK_DGRAM, &(struct sockaddr_un){AF_UNIX, "datagrams"}, sizeof named);
    (void)!write(open("pipe", O_WRONLY | O_NONBLOCK), "x", 1);
    printf("%s, ", kill(test, 0) == 0 ? "signals" : "no signals");
}

// What ranks and a loader's workers use between them.
static const char *use_own_means(void) {
    int port = 0;
    serve(SOCK_STREAM, &port);
    struct sockaddr_in store = loopback(port);
    if (!reach(SOCK_STREAM, &store, sizeof store))
        return "no port";
    rk_label name = rk_label_of("/rankle-test-%d", getpid());
    rk_path path = rk_path_of("%s%s", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", name.text);
    bool has_socket = listen(rk_bind_socket(path.text, SOCK_STREAM), 1) == 0 &&
                      rk_connect_socket(path.text, SOCK_STREAM) >= 0;
    if (unlink(path.text) != 0 || !has_socket)
        return "no socket";
    struct sockaddr_un own = abstract(port); // as NCCL makes for each communicator
    if (bind(socket(AF_UNIX, SOCK_DGRAM, 0), (struct sockaddr *)&own, sizeof own) != 0)
        return "no socket for datagrams";
    if (sem_open(name.text, O_CREAT | O_EXCL, 0600, 1) == SEM_FAILED ||
        sem_open(name.text, 0) == SEM_FAILED || sem_unlink(name.text) != 0)
        return "no semaphore";
    int memory = shm_open(name.text, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (shm_unlink(name.text) != 0 || ftruncate(memory, 4096) != 0)
        return "no shared memory";
    return write(open("/dev/null", O_WRONLY | O_CREAT | O_TRUNC, 0), "x", 1) == 1 ? "all its own"
                                                                                  : "no device";
}

_Noreturn static void be_job(char **numbers) {
    const char *rank = getenv("RANK");
    if (rank && strcmp(rank, "0") == 0) {
        call_services((int)strtol(numbers[0], NULL, 10), (int)strtol(numbers[1], NULL, 10),
                      (pid_t)strtol(numbers[2], NULL, 10));
        puts(use_own_means());
        fflush(stdout);
    }
    rk_test_train(rk_test_greet());
    _exit(0);
}

// The test's side.

static int count_calls(int service, bool is_stream) {
    int count = 0;
    for (char byte; poll(&(struct pollfd){service, POLLIN, 0}, 1, 0) > 0; count++)
        assert_true(is_stream ? close(accept(service, NULL, NULL)) == 0
                              : read(service, &byte, 1) == 1);
    close(service);
    return count;
}

static void try_services(void **state, rk_test_command command, bool is_overlay) {
    (void)is_overlay;
    int tcp_port = 0;
    int udp_port = 0;
    mode_t mask = umask(0);
    int streams[] = {serve(SOCK_STREAM, &tcp_port), socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                     rk_bind_socket(rk_test_path(state, "stream").text, SOCK_STREAM)};
    assert_int_equal(mkfifo(rk_test_path(state, "pipe").text, 0666), 0);
    int others[] = {serve(SOCK_DGRAM, &udp_port),
                    rk_bind_socket(rk_test_path(state, "datagrams").text, SOCK_DGRAM),
                    open(rk_test_path(state, "pipe").text, O_RDWR | O_CLOEXEC)};
    umask(mask);
    struct sockaddr_un named = abstract(tcp_port);
    assert_int_equal(bind(streams[1], (struct sockaddr *)&named, sizeof named), 0);
    assert_int_equal(listen(streams[1], 8) | listen(streams[2], 8), 0);

    rk_test_process process;
    rk_label numbers[] = {rk_label_of("%d", tcp_port), rk_label_of("%d", udp_port),
                          rk_label_of("%d", getpid())};
    command.arguments = WORDS("exec", "--must-check=reference", "--", "./job", "--services",
                              numbers[0].text, numbers[1].text, numbers[2].text);
    rk_test_run(&process, 0, command);
    for (int i = 0; i < RK_LENGTH(streams); i++) {
        assert_int_equal(count_calls(streams[i], true), 1);
        assert_int_equal(count_calls(others[i], false), 1);
    }
    assert_mentions(
        rk_last_words_of(
            rk_test_path(state, "rankle-logs/job/world-2/reference/one-rank/rank-0.log").text)
            .text,
        rk_landlock_scopes_sockets() ? "no signals" : "signals", ", all its own");
}

static void each_service_hears_from_the_real_run_alone(void **state) {
    (void)state;
    rk_test_in_all_surroundings(try_services);
}

int main(int count, char **arguments) {
    if (count == 5 && strcmp(arguments[1], "--services") == 0)
        be_job(arguments + 2);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_service_hears_from_the_real_run_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
