#include "harness/pytorch/confinement/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/base/sockets.h"
#include "harness/pytorch/confinement/own_sockets.h"
#include "runtime/base/text.h"

#define SHARED_MEMORY "/dev/shm/"

struct rk_supervisor {
    pthread_t thread;
    bool is_running;
    int socket;
    int shared_memory; // the folder that stands in for /dev/shm
    rk_own_sockets own;
    RK_ARRAY(struct pollfd) watched; // the socket, and then each filter's calls
};

rk_path rk_supervisor_socket_in(const char *scratch) {
    return rk_path_of("%s/supervisor", scratch);
}

rk_path rk_writable_folder_in(const char *scratch) {
    return rk_path_of("%s/tmp", scratch);
}

// An answer is a call's result, minus its errno, or this to let the kernel go on with it.
enum { PROCEED = INT32_MIN };

typedef struct {
    rk_supervisor *supervisor;
    int source;
    struct seccomp_notif call;
} request;

// What cannot be read stays as it was.
static void read_argument(const request *self, int index, void *bytes, size_t size) {
    int memory = open(rk_label_of("/proc/%u/mem", self->call.pid).text, O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return;
    (void)!pread(memory, bytes, size, (off_t)self->call.data.args[index]);
    close(memory);
}

// Whether the argument is a name in /dev/shm that nothing there has. Then `name` gets its last
// part.
static bool is_shared_memory(const request *self, int index, char name[NAME_MAX + 1]) {
    char path[sizeof SHARED_MEMORY + NAME_MAX] = "";
    read_argument(self, index, path, sizeof path - 1);
    const char *last = path + strlen(SHARED_MEMORY);
    rk_text_copy(name, NAME_MAX + 1, last);
    return strncmp(path, SHARED_MEMORY, strlen(SHARED_MEMORY)) == 0 && !strchr(last, '/') &&
           access(path, F_OK) != 0;
}

// Moves a descriptor of ours to the caller, or passes on the failure to make it.
static int hand_over(const request *self, int file, bool closes_on_exec) {
    if (file < 0)
        return -errno;
    struct seccomp_notif_addfd copy = {
        .id = self->call.id, .srcfd = file, .newfd_flags = closes_on_exec ? O_CLOEXEC : 0};
    int number = ioctl(self->source, SECCOMP_IOCTL_NOTIF_ADDFD, &copy);
    int answer = number < 0 ? -errno : number;
    close(file);
    return answer;
}

static int answer_open(const request *self) {
    char name[NAME_MAX + 1];
    if (!is_shared_memory(self, 1, name))
        return PROCEED;
    int flags = (int)self->call.data.args[2];
    int file = openat(self->supervisor->shared_memory, name, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return hand_over(self, file, flags & O_CLOEXEC);
}

// NCCL cannot start without a Unix socket for datagrams. But a datagram may go to any service, so
// the run gets a socket whose sending side has been shut down.
static int answer_socket(const request *self) {
    int type = (int)self->call.data.args[1];
    int mute = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (mute >= 0 && shutdown(mute, SHUT_WR) != 0) {
        close(mute);
        return -EACCES;
    }
    return hand_over(self, mute, type & SOCK_CLOEXEC);
}

static int answer_link(const request *self, int old_index, int new_index) {
    char old_name[NAME_MAX + 1];
    char new_name[NAME_MAX + 1];
    int folder = self->supervisor->shared_memory;
    if (!is_shared_memory(self, old_index, old_name) ||
        !is_shared_memory(self, new_index, new_name))
        return PROCEED;
    return linkat(folder, old_name, folder, new_name, 0) == 0 ? 0 : -errno;
}

static int answer_unlink(const request *self, int index) {
    char name[NAME_MAX + 1];
    if (!is_shared_memory(self, index, name))
        return PROCEED;
    return unlinkat(self->supervisor->shared_memory, name, 0) == 0 ? 0 : -errno;
}

// As if nothing listened there, which a rank that comes before its store expects and retries.
static int answer_connect(const request *self) {
    struct sockaddr_storage address = {.ss_family = AF_MAX};
    socklen_t size = self->call.data.args[2];
    read_argument(self, 1, &address, size < sizeof address ? size : sizeof address - 1);
    return rk_is_own_socket(&self->supervisor->own, (pid_t)self->call.pid, &address)
               ? PROCEED
               : -ECONNREFUSED;
}

static int answer(const request *self) {
    switch (self->call.data.nr) {
    case SYS_socket:
        return answer_socket(self);
    case SYS_connect:
        return answer_connect(self);
    case SYS_listen:
        rk_note_listener(&self->supervisor->own, (pid_t)self->call.pid,
                         (int)self->call.data.args[0]);
        return PROCEED;
    case SYS_openat:
        return answer_open(self);
    case SYS_linkat:
        return answer_link(self, 1, 3);
    case SYS_unlinkat:
        return answer_unlink(self, 1);
#ifdef SYS_open
    case SYS_link:
        return answer_link(self, 0, 1);
    case SYS_unlink:
        return answer_unlink(self, 0);
#endif
    default:
        return -ENOSYS;
    }
}

// Either ioctl fails if a signal has withdrawn the call.
static void serve_call(rk_supervisor *supervisor, int source) {
    request self = {.supervisor = supervisor, .source = source};
    if (ioctl(source, SECCOMP_IOCTL_NOTIF_RECV, &self.call) != 0)
        return;
    int result = answer(&self);
    struct seccomp_notif_resp response = {.id = self.call.id};
    if (result == PROCEED)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (result < 0)
        response.error = result;
    else
        response.val = result;
    ioctl(source, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

// False once the socket has been shut down.
static bool take_filter(rk_supervisor *self) {
    char byte = 0;
    int source = -1;
    if (!rk_receive_with_descriptor(self->socket, &byte, 1, &source))
        return false;
    if (!RK_PUSH(&self->watched, (struct pollfd){source, POLLIN, 0}))
        close(source); // which fails its calls
    return true;
}

static void *serve(void *user) {
    rk_supervisor *self = user;
    while (poll(self->watched.items, self->watched.count, -1) >= 0 || errno == EINTR) {
        for (int i = 1; i < self->watched.count; i++) {
            struct pollfd *source = &self->watched.items[i];
            if (source->revents & POLLIN) {
                serve_call(self, source->fd);
            } else if (source->revents) { // its processes have all ended
                close(source->fd);
                source->fd = -1;
            }
        }
        if (self->watched.items[0].revents && !take_filter(self))
            break;
    }
    return NULL;
}

rk_status rk_supervisor_open(rk_supervisor **supervisor, const char *scratch, const char *channel,
                             rk_error *error) {
    rk_supervisor *self = *supervisor = calloc(1, sizeof *self);
    if (!self)
        return rk_error_no_memory(error);
    self->socket = self->shared_memory = -1;
    self->own.folder = rk_writable_folder_in(scratch);
    self->own.channel = rk_path_of("%s", channel ? channel : "");
    rk_path shared_memory = rk_path_of("%s/shm", scratch);
    bool is_open =
        mkdir(self->own.folder.text, S_IRWXU) == 0 && mkdir(shared_memory.text, S_IRWXU) == 0 &&
        (self->shared_memory = open(shared_memory.text, O_PATH | O_CLOEXEC)) >= 0 &&
        (self->socket = rk_bind_socket(rk_supervisor_socket_in(scratch).text, SOCK_DGRAM)) >= 0 &&
        RK_PUSH(&self->watched, (struct pollfd){self->socket, POLLIN, 0});
    return is_open ? RK_OK
                   : rk_error_set(error, RK_SYSTEM, "cannot supervise in %s (%s)", scratch,
                                  strerror(errno));
}

rk_status rk_supervisor_start(rk_supervisor *supervisor, rk_error *error) {
    int cause = pthread_create(&supervisor->thread, NULL, serve, supervisor);
    supervisor->is_running = cause == 0;
    return cause == 0
               ? RK_OK
               : rk_error_set(error, RK_SYSTEM, "cannot start a thread (%s)", strerror(cause));
}

void rk_supervisor_close(rk_supervisor *supervisor) {
    if (!supervisor)
        return;
    if (supervisor->is_running) {
        shutdown(supervisor->socket, SHUT_RDWR);
        pthread_join(supervisor->thread, NULL);
    }
    for (int i = 1; i < supervisor->watched.count; i++)
        close(supervisor->watched.items[i].fd);
    close(supervisor->socket);
    close(supervisor->shared_memory);
    free(supervisor->watched.items);
    free(supervisor->own.listeners.items);
    free(supervisor);
}
