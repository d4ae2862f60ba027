#include "harness/launch/mpi/control_channel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

typedef struct {
    uint64_t kind, size;
} message_header;

static bool send_with(int socket, const char *bytes, size_t size, int flags) {
    while (size > 0) {
        ssize_t sent = send(socket, bytes, size, flags | MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR)
            continue;
        if (sent <= 0)
            return false;
        bytes += sent;
        size -= sent;
    }
    return true;
}

bool rk_send_all(int socket, const void *bytes, size_t size) {
    return send_with(socket, bytes, size, 0);
}

bool rk_receive_all(int socket, void *bytes, size_t size) {
    for (size_t have = 0; have < size;) {
        ssize_t received = recv(socket, (char *)bytes + have, size - have, 0);
        if (received < 0 && errno == EINTR)
            continue;
        if (received <= 0)
            return false;
        have += received;
    }
    return true;
}

bool rk_send_message(int socket, rk_message_kind kind, const void *bytes, size_t size) {
    message_header header = {kind, size};
    return send_with(socket, (const char *)&header, sizeof header, size ? MSG_MORE : 0) &&
           rk_send_all(socket, bytes, size);
}

bool rk_receive_message(int socket, rk_message *message) {
    message_header header = {0};
    *message = (rk_message){0};
    if (!rk_receive_all(socket, &header, sizeof header) || header.size >= PTRDIFF_MAX)
        return false;
    char *bytes = malloc(header.size + 1);
    if (!bytes || !rk_receive_all(socket, bytes, header.size)) {
        free(bytes);
        return false;
    }
    bytes[header.size] = '\0';
    *message = (rk_message){(rk_message_kind)header.kind, header.size, bytes};
    return true;
}
