#include "harness/launch/mpi/rendezvous.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "harness/base/version.h"
#include "harness/launch/mpi/control_channel.h"
#include "runtime/base/clock.h"

enum { MOST_ADDRESSES = 32, CALL_SECONDS = 60, INTRODUCTION_SECONDS = 5 };

typedef struct {
    char answer[RK_WORD_SIZE];
    char version[64];
    int rank;
} introduction;

static void set_option(int socket, int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof value);
}

static void limit_waits(int socket, int seconds) {
    struct timeval limit = {.tv_sec = seconds};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

// With these the kernel notices a cut link while there is nothing to send.
static void watch_link(int socket) {
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, RK_SILENCE_SECONDS);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, RK_SILENCE_SECONDS);
}

// Not TCP_USER_TIMEOUT, which also gives up on a peer that is only suspended, once its buffer
// fills.
bool rk_is_cut_off(int socket) {
    struct tcp_info facts = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &facts, &(socklen_t){sizeof facts});
    return facts.tcpi_retransmits > 0 && facts.tcpi_last_ack_recv > 2000 * RK_SILENCE_SECONDS;
}

static bool draw_word(char word[RK_WORD_SIZE]) {
    unsigned long long halves[2];
    return getrandom(halves, sizeof halves, 0) == sizeof halves &&
           snprintf(word, RK_WORD_SIZE, "%016llx%016llx", halves[0], halves[1]) > 0;
}

// Returns how many there are.
static int invite_to_interfaces(rk_listener *listener) {
    struct ifaddrs *interfaces = NULL;
    int count = 0;
    if (getifaddrs(&interfaces) != 0)
        return 0;
    for (const struct ifaddrs *each = interfaces; each && count < MOST_ADDRESSES;
         each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET ||
            (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        char text[INET_ADDRSTRLEN];
        inet_ntop(AF_INET, &((const struct sockaddr_in *)each->ifa_addr)->sin_addr, text,
                  sizeof text);
        rk_text_append(listener->token, sizeof listener->token, ",%s", text);
        count++;
    }
    freeifaddrs(interfaces);
    return count;
}

rk_status rk_listen(rk_listener *listener, bool for_other_hosts, rk_error *error) {
    *listener =
        (rk_listener){.socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_addr = {htonl(for_other_hosts ? INADDR_ANY : INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    if (listener->socket < 0 || bind(listener->socket, (struct sockaddr *)&address, size) != 0 ||
        listen(listener->socket, SOMAXCONN) != 0 ||
        getsockname(listener->socket, (struct sockaddr *)&address, &size) != 0 ||
        !draw_word(listener->greeting) || !draw_word(listener->answer)) {
        rk_error_set(error, RK_SYSTEM, "cannot listen for the ranks: %s", strerror(errno));
        close(listener->socket);
        return RK_SYSTEM;
    }
    snprintf(listener->token, sizeof listener->token, "%s,%s,%d", listener->greeting,
             listener->answer, ntohs(address.sin_port));
    if (!for_other_hosts || invite_to_interfaces(listener) == 0)
        rk_text_append(listener->token, sizeof listener->token, ",127.0.0.1");
    return RK_OK;
}

rk_status rk_admit(const rk_listener *listener, int *socket, int *rank, rk_error *error) {
    *socket = -1;
    int caller = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC);
    if (caller < 0)
        return errno == EMFILE
                   ? rk_error_set(error, RK_SYSTEM,
                                  "each rank takes a file descriptor; raise `ulimit -n`")
                   : RK_OK;
    limit_waits(caller, INTRODUCTION_SECONDS); // the other ranks wait meanwhile
    introduction said = {0};
    bool invited = rk_send_all(caller, listener->greeting, RK_WORD_SIZE) &&
                   rk_receive_all(caller, &said, sizeof said) &&
                   memcmp(said.answer, listener->answer, RK_WORD_SIZE) == 0;
    if (invited && strncmp(said.version, rk_build_version(), sizeof said.version) == 0) {
        limit_waits(caller, RK_SILENCE_SECONDS);
        watch_link(caller);
        *socket = caller;
        *rank = said.rank;
        return RK_OK;
    }
    close(caller);
    return invited
               ? rk_error_set(
                     error, RK_SYSTEM,
                     "rank %d runs Rankle %.63s, but this is %s; every host needs the same build",
                     said.rank, said.version, rk_build_version())
               : RK_OK;
}

static int start_call(const char *host, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int call = inet_pton(AF_INET, host, &address.sin_addr) == 1
                   ? socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
                   : -1;
    if (call >= 0 && connect(call, (struct sockaddr *)&address, sizeof address) != 0 &&
        errno != EINPROGRESS) {
        close(call);
        return -1;
    }
    return call;
}

static bool is_greeted(int call, const char *greeting) {
    char received[RK_WORD_SIZE];
    fcntl(call, F_SETFL, 0);
    limit_waits(call, 1);
    return rk_receive_all(call, received, sizeof received) &&
           strncmp(received, greeting, sizeof received) == 0;
}

// Closes every call but the one that it returns; -1 if none is greeted.
static int first_greeted(struct pollfd *calls, int count, const char *greeting) {
    int chosen = -1;
    int open = count;
    for (double start = rk_now(); chosen < 0 && open > 0 && rk_now() - start < CALL_SECONDS;) {
        poll(calls, count, 1000);
        for (int i = 0; chosen < 0 && i < count; i++) {
            if (!calls[i].revents)
                continue;
            if (is_greeted(calls[i].fd, greeting))
                chosen = calls[i].fd;
            else
                close(calls[i].fd);
            calls[i].fd = -1;
            open--;
        }
    }
    for (int i = 0; i < count; i++)
        if (calls[i].fd >= 0)
            close(calls[i].fd);
    return chosen;
}

rk_status rk_call_coordinator(const char *token, int rank, int *socket, rk_error *error) {
    char greeting[RK_WORD_SIZE] = "";
    introduction self = {.rank = rank};
    int port = 0;
    int used = 0;
    if (sscanf(token, "%32[^,],%32[^,],%d%n", greeting, self.answer, &port, &used) != 3)
        return rk_error_set(error, RK_INVALID, RK_TOKEN_VARIABLE " is not a rendezvous token");
    const char *addresses = token + used;
    struct pollfd calls[MOST_ADDRESSES];
    int count = 0;
    char host[INET_ADDRSTRLEN];
    for (const char *rest = addresses;
         count < MOST_ADDRESSES && sscanf(rest, ",%15[^,]%n", host, &used) == 1; rest += used) {
        calls[count] = (struct pollfd){.fd = start_call(host, port), .events = POLLIN};
        count += calls[count].fd >= 0;
    }
    *socket = first_greeted(calls, count, greeting);
    rk_text_copy(self.version, sizeof self.version, rk_build_version());
    if (*socket < 0 || !rk_send_all(*socket, &self, sizeof self))
        return rk_error_set(error, RK_SYSTEM, "rank %d cannot reach Rankle on TCP port %d of %s",
                            rank, port, addresses + (*addresses == ','));
    limit_waits(*socket, 0); // the coordinator may be busy, or suspended, for any time
    watch_link(*socket);
    return RK_OK;
}
