#include "harness/base/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/path.h"

// An address holds only 108 bytes, so it goes through a descriptor of the socket's folder.
static int attach(const char *path, int type, bool binds) {
    const char *name = basename(path);
    int folder = open(rk_path_of("%.*s.", (int)(name - path), path).text, O_PATH | O_CLOEXEC);
    if (folder < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/%d/fd/%d/%s", getpid(), folder,
             name);
    const struct sockaddr *place = (const struct sockaddr *)&address;
    int made = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    bool works = made >= 0 && (binds ? bind(made, place, sizeof address)
                                     : connect(made, place, sizeof address)) == 0;
    int cause = errno;
    close(folder);
    if (!works && made >= 0)
        close(made);
    errno = cause;
    return works ? made : -1;
}

int rk_bind_socket(const char *path, int type) {
    return attach(path, type, true);
}

int rk_connect_socket(const char *path, int type) {
    return attach(path, type, false);
}

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} attachment;

bool rk_send_with_descriptor(int socket, const void *bytes, size_t size, int descriptor) {
    attachment control = {.room = {0}};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = descriptor >= 0 ? &control : NULL,
                             .msg_controllen = descriptor >= 0 ? sizeof control : 0};
    return sendmsg(socket, &message, MSG_NOSIGNAL) == (ssize_t)size;
}

bool rk_receive_with_descriptor(int socket, void *bytes, size_t size, int *descriptor) {
    *descriptor = -1;
    // A read ends early where a descriptor was attached.
    for (size_t done = 0; done < size;) {
        attachment control = {.room = {0}};
        struct msghdr message = {.msg_iov = &(struct iovec){(char *)bytes + done, size - done},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};
        ssize_t count = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
        if (count <= 0)
            return false;
        if (message.msg_controllen > 0)
            memcpy(descriptor, CMSG_DATA(&control.header), sizeof *descriptor);
        done += count;
    }
    return true;
}
