#include "harness/pytorch/exec/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/base/sockets.h"

// A turn reads more than a socket holds, so all that an ended process has sent is read in one.
enum { READ_BYTES = 64 << 10, READS_PER_TURN = 16, LONGEST_LINE = 32 << 20 };

static bool watch(const rk_channel *channel, int socket) {
    return epoll_ctl(channel->events, EPOLL_CTL_ADD, socket, &(struct epoll_event){EPOLLIN, {0}}) ==
           0;
}

rk_status rk_channel_open(rk_channel *channel, rk_path path, rk_error *error) {
    *channel = (rk_channel){.path = path, .events = epoll_create1(EPOLL_CLOEXEC)};
    channel->listener = rk_bind_socket(path.text, SOCK_STREAM | SOCK_NONBLOCK);
    if (channel->listener < 0 || listen(channel->listener, SOMAXCONN) != 0 ||
        !watch(channel, channel->listener))
        return rk_error_set(error, RK_SYSTEM, "cannot listen at %s: %s", path.text,
                            strerror(errno));
    return RK_OK;
}

static void disconnect(const rk_channel *channel, rk_connection *connection) {
    epoll_ctl(channel->events, EPOLL_CTL_DEL, connection->socket, NULL);
    close(connection->socket);
    free(connection->unread);
}

void rk_channel_close(rk_channel *channel) {
    if (!channel->path.text[0])
        return;
    RK_EACH(connection, channel->connections)
        disconnect(channel, connection);
    free(channel->connections.items);
    close(channel->listener);
    close(channel->events);
    unlink(channel->path.text);
    *channel = (rk_channel){0};
}

static rk_status accept_all(rk_channel *channel, rk_error *error) {
    for (int socket; (socket = accept4(channel->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct ucred peer = {0};
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
        if (!watch(channel, socket) ||
            !RK_PUSH(&channel->connections,
                     (rk_connection){.socket = socket, .process = peer.pid})) {
            close(socket);
            return rk_error_no_memory(error);
        }
    }
    return errno == EAGAIN
               ? RK_OK
               : rk_error_set(error, RK_SYSTEM, "cannot take a probe's call: %s", strerror(errno));
}

typedef struct {
    rk_on_message *on_message;
    void *user;
} recipient;

// The last `fresh` bytes of what is unread have just arrived.
static rk_status hand_over_lines(rk_connection *self, size_t fresh, recipient to, rk_error *error) {
    const char *line = self->unread;
    const char *limit = self->unread + self->unread_size;
    for (const char *end, *unseen = limit - fresh; (end = memchr(unseen, '\n', limit - unseen));
         line = unseen = end + 1) {
        json_t *message = json_loadb(line, end - line, 0, NULL);
        rk_status status =
            message ? to.on_message(to.user, self, message, error)
                    : rk_error_set(error, RK_INVALID, "a message of the probe's is damaged");
        json_decref(message);
        if (status != RK_OK)
            return status;
    }
    self->unread_size = limit - line;
    memmove(self->unread, line, self->unread_size);
    return self->unread_size > LONGEST_LINE
               ? rk_error_set(error, RK_INVALID, "a message of the probe's is too long")
               : RK_OK;
}

static rk_status read_from(rk_connection *self, recipient to, bool *has_ended, rk_error *error) {
    for (int i = 0; i < READS_PER_TURN; i++) {
        char *room = realloc(self->unread, self->unread_size + READ_BYTES);
        if (!room)
            return rk_error_no_memory(error);
        self->unread = room;
        ssize_t size = recv(self->socket, room + self->unread_size, READ_BYTES, MSG_DONTWAIT);
        *has_ended = size == 0 || (size < 0 && errno != EAGAIN);
        if (size <= 0)
            return *has_ended ? to.on_message(to.user, self, NULL, error) : RK_OK;
        self->unread_size += size;
        if (hand_over_lines(self, size, to, error) != RK_OK)
            return error->status;
    }
    return RK_OK;
}

rk_status rk_channel_read(rk_channel *channel, rk_on_message *on_message, void *user,
                          rk_error *error) {
    rk_status status = accept_all(channel, error);
    int kept = 0;
    RK_EACH(connection, channel->connections) {
        bool has_ended = false;
        if (status == RK_OK)
            status = read_from(connection, (recipient){on_message, user}, &has_ended, error);
        if (has_ended)
            disconnect(channel, connection);
        else
            channel->connections.items[kept++] = *connection;
    }
    channel->connections.count = kept;
    return status;
}

void rk_channel_set_paused(const rk_channel *channel, bool is_paused) {
    RK_EACH(connection, channel->connections)
        send(connection->socket, is_paused ? "p" : "r", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}
