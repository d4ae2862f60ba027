// Whom the coordinator lets in, on its own loopback port.
#include <arpa/inet.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/launch/mpi/control_channel.h"
#include "harness/launch/mpi/rendezvous.h"
#include "reports/tests/support.h"

static struct sockaddr_in listen_on_loopback(rk_listener *listener) {
    rk_error error;
    struct sockaddr_in address = {0};
    socklen_t size = sizeof address;
    assert_int_equal(rk_listen(listener, false, &error), RK_OK);
    assert_int_equal(getsockname(listener->socket, (struct sockaddr *)&address, &size), 0);
    assert_int_equal(ntohl(address.sin_addr.s_addr), INADDR_LOOPBACK);
    return address;
}

// The next caller's rank, or -1 if it is dropped.
static int admit(const rk_listener *listener) {
    rk_error error;
    int socket = -1;
    int rank = -1;
    assert_int_equal(poll(&(struct pollfd){.fd = listener->socket, .events = POLLIN}, 1, 60000), 1);
    assert_int_equal(rk_admit(listener, &socket, &rank, &error), RK_OK);
    if (socket < 0)
        return -1;
    close(socket);
    return rank;
}

static pid_t start_rank(const char *token, int rank) {
    pid_t child = fork();
    if (child == 0) {
        rk_error error;
        int socket = -1;
        _exit(rk_call_coordinator(token, rank, &socket, &error));
    }
    return child;
}

static rk_status ending_of(pid_t child) {
    int status = 0;
    assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void strangers_are_dropped_and_a_rank_still_gets_in(void **state) {
    (void)state;
    rk_listener listener;
    struct sockaddr_in address = listen_on_loopback(&listener);
    char words[256];
    memset(words, 'x', sizeof words);
    const struct {
        size_t says;
        bool hangs_up;
    } strangers[] = {{0, true}, {5, true}, {sizeof words, false}, {0, false}};
    for (int i = 0; i < RK_LENGTH(strangers); i++) {
        int stranger = socket(AF_INET, SOCK_STREAM, 0);
        assert_int_equal(connect(stranger, (struct sockaddr *)&address, sizeof address), 0);
        assert_true(rk_send_all(stranger, words, strangers[i].says));
        if (strangers[i].hangs_up)
            shutdown(stranger, SHUT_WR);
        assert_int_equal(admit(&listener), -1);
        char heard[RK_WORD_SIZE + 1];
        assert_false(rk_receive_all(stranger, heard, sizeof heard)); // the greeting at most
        close(stranger);
    }
    pid_t rank = start_rank(listener.token, 7);
    assert_int_equal(admit(&listener), 7);
    assert_int_equal(ending_of(rank), RK_OK);
    close(listener.socket);
}

static void both_words_of_the_token_must_be_right(void **state) {
    (void)state;
    rk_listener listener;
    listen_on_loopback(&listener);
    rk_listener wrong = listener;
    wrong.token[0] = 'x';
    pid_t rank = start_rank(wrong.token, 0);
    assert_int_equal(admit(&listener), -1);
    assert_int_equal(ending_of(rank), RK_SYSTEM);

    wrong = listener;
    wrong.token[RK_WORD_SIZE] = 'x';
    rank = start_rank(wrong.token, 0);
    assert_int_equal(admit(&listener), -1);
    ending_of(rank);
    close(listener.socket);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strangers_are_dropped_and_a_rank_still_gets_in),
        cmocka_unit_test(both_words_of_the_token_must_be_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
