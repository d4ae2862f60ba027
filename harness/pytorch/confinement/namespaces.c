#include "harness/pytorch/confinement/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/text.h"

static bool write_setting(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool is_written = write(file, text, strlen(text)) >= 0;
    return close(file) == 0 && is_written;
}

static bool map_ids(uid_t user, gid_t group) {
    return write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", rk_label_of("%u %u 1", user, user).text) &&
           write_setting("/proc/self/gid_map", rk_label_of("%u %u 1", group, group).text);
}

static bool raise_loopback(void) {
    struct ifreq interface = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (control < 0)
        return false;
    bool is_up = ioctl(control, SIOCSIFFLAGS, &interface) == 0;
    return close(control) == 0 && is_up;
}

rk_status rk_make_namespaces(bool as_user, rk_error *error) {
    uid_t user = geteuid();
    gid_t group = getegid();
    // Unless the mounts are private, those that follow would appear outside too.
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | (as_user ? CLONE_NEWUSER : 0)) != 0 ||
        (as_user && !map_ids(user, group)) ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 || !raise_loopback())
        return rk_error_set(error, RK_SYSTEM, "namespaces are not allowed (%s)", strerror(errno));
    return RK_OK;
}
