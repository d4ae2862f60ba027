#include "harness/pytorch/confinement/confinement.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/pytorch/confinement/landlock.h"
#include "harness/pytorch/confinement/namespaces.h"
#include "harness/pytorch/confinement/overlay.h"
#include "harness/pytorch/confinement/supervisor.h"
#include "harness/pytorch/confinement/syscall_filter.h"

// A file system that does not answer must not hang Rankle.
enum { SETUP_MILLISECONDS = 30000 };

const char *rk_confinement_name(rk_confinement_kind kind) {
    static const char *const names[] = {
        [RK_UNCONFINED] = "none", [RK_OVERLAY] = "overlay", [RK_LANDLOCK] = "landlock"};
    return names[kind];
}

// One way of setting up, tried in a child since it changes the process for good.
typedef struct {
    const rk_confinement_request *request;
    const rk_confinement_entry *entry;
    bool as_user, in_memory; // of an overlay
} attempt;

static rk_status set_up(const attempt *self, rk_error *error) {
    if (self->entry->kind == RK_LANDLOCK)
        return rk_enter_confinement(self->entry, error);
    if (rk_make_namespaces(self->as_user, error) != RK_OK)
        return error->status;
    return rk_move_into_overlay(self->request, self->as_user, self->in_memory, error);
}

_Noreturn static void set_up_and_wait(const attempt *self, int socket) {
    rk_error outcome = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    set_up(self, &outcome);
    if (send(socket, &outcome, sizeof outcome, MSG_NOSIGNAL) > 0)
        recv(socket, &outcome, 1, 0);
    _exit(0);
}

static rk_status hold_namespaces(rk_confinement *self, pid_t owner, bool as_user, rk_error *error) {
    static const char *const kinds[RK_MOST_NAMESPACES] = {"user", "net", "ipc", "mnt"};
    rk_confinement_entry *entry = &self->entry;
    for (int i = as_user ? 0 : 1; i < RK_MOST_NAMESPACES; i++) {
        int file = open(rk_label_of("/proc/%d/ns/%s", owner, kinds[i]).text, O_RDONLY | O_CLOEXEC);
        if (file < 0)
            return rk_error_set(error, RK_SYSTEM, "cannot keep a namespace: %s", strerror(errno));
        self->namespaces[entry->namespace_count] = file;
        entry->namespaces[entry->namespace_count++] = rk_label_of("/proc/%d/fd/%d", getpid(), file);
    }
    return RK_OK;
}

static rk_status try_in_child(rk_confinement *self, const attempt *way, rk_error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot start a process: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0) {
        close(ends[0]);
        set_up_and_wait(way, ends[1]);
    }
    close(ends[1]);
    if (child < 0 || poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, SETUP_MILLISECONDS) <= 0 ||
        recv(ends[0], error, sizeof *error, 0) != sizeof *error)
        rk_error_set(error, RK_SYSTEM, "the process that sets it up did not finish");
    if (error->status == RK_OK && self->entry.kind == RK_OVERLAY)
        hold_namespaces(self, child, way->as_user, error);
    close(ends[0]);
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    return error->status;
}

static void release(rk_confinement *self) {
    rk_supervisor_close(self->supervisor);
    self->supervisor = NULL;
    while (self->entry.namespace_count > 0)
        close(self->namespaces[--self->entry.namespace_count]);
    if (self->entry.scratch.text[0])
        rk_remove_folder(self->entry.scratch.text);
    self->entry.kind = RK_UNCONFINED;
}

static rk_status try_way(rk_confinement *self, rk_confinement_kind kind, attempt way,
                         rk_error *error) {
    self->entry.kind = kind;
    way.entry = &self->entry;
    const char *scratch = way.request->scratch;
    if (rk_make_folders(scratch, error) == RK_OK &&
        (kind != RK_LANDLOCK ||
         rk_supervisor_open(&self->supervisor, scratch, way.request->channel, error) == RK_OK) &&
        try_in_child(self, &way, error) == RK_OK &&
        (!self->supervisor || rk_supervisor_start(self->supervisor, error) == RK_OK))
        return RK_OK;
    release(self);
    return error->status;
}

rk_status rk_confinement_open(rk_confinement *confinement, const rk_confinement_request *request,
                              rk_error *error) {
    *confinement = (rk_confinement){.entry = {.scratch = rk_path_of("%s", request->scratch)}};
    // Root does without a user namespace, in which it could not read the files of other users. The
    // writes go to memory only if the scratch folder's file system cannot hold an overlay's.
    for (int as_user = geteuid() != 0; as_user <= 1; as_user++)
        for (int in_memory = 0; in_memory <= 1; in_memory++) {
            attempt way = {request, .as_user = as_user, .in_memory = in_memory};
            if (try_way(confinement, RK_OVERLAY, way, error) == RK_OK)
                return RK_OK;
        }
    char *why = confinement->why_no_overlay;
    rk_text_copy(why, sizeof confinement->why_no_overlay, error->message);
    if (try_way(confinement, RK_LANDLOCK, (attempt){.request = request}, error) == RK_OK)
        return RK_OK;
    rk_error no_landlock = *error;
    return rk_error_set(error, RK_UNSUPPORTED, "%s, and %s", why, no_landlock.message);
}

void rk_confinement_close(rk_confinement *confinement) {
    release(confinement);
}

// One that the user's shell has left open may lead to a file of theirs.
static bool close_descriptors_on_exec(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO)
            fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    }
    closedir(folder);
    return true;
}

// probe/fork_server.py does the same for a warm rank.
static rk_status enter_overlay(const rk_confinement_entry *entry, rk_error *error) {
    int namespaces[RK_MOST_NAMESPACES] = {0};
    rk_path folder;
    bool works = getcwd(folder.text, sizeof folder.text);
    for (int i = 0; works && i < entry->namespace_count; i++)
        works = (namespaces[i] = open(entry->namespaces[i].text, O_RDONLY | O_CLOEXEC)) >= 0;
    for (int i = 0; works && i < entry->namespace_count; i++)
        works = setns(namespaces[i], 0) == 0;
    if (!works || chdir(folder.text) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot enter the overlay: %s", strerror(errno));
    rk_keep_signals_inside();
    return RK_OK;
}

rk_status rk_enter_confinement(const void *confinement_entry, rk_error *error) {
    const rk_confinement_entry *entry = confinement_entry;
    if (entry->kind == RK_UNCONFINED)
        return RK_OK;
    if (!close_descriptors_on_exec() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return rk_error_set(error, RK_SYSTEM, "cannot confine a process: %s", strerror(errno));
    if (entry->kind == RK_OVERLAY)
        return enter_overlay(entry, error);
    rk_path writable = rk_writable_folder_in(entry->scratch.text);
    setenv("TMPDIR", writable.text, 1);
    if (rk_restrict_writes(writable.text, error) != RK_OK)
        return error->status;
    return rk_filter_syscalls(rk_supervisor_socket_in(entry->scratch.text).text, error);
}
