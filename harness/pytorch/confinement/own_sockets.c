#include "harness/pytorch/confinement/own_sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "harness/pytorch/confinement/landlock.h"
#include "runtime/base/text.h"

void rk_note_listener(rk_own_sockets *own, pid_t process, int descriptor) {
    struct stat facts;
    if (stat(rk_label_of("/proc/%d/fd/%d", process, descriptor).text, &facts) == 0)
        (void)RK_PUSH(&own->listeners, facts.st_ino); // or it counts as somebody else's
}

static bool is_own_listener(const rk_own_sockets *own, ino_t inode) {
    RK_EACH(listener, own->listeners)
        if (*listener == inode)
            return true;
    return false;
}

// Several may listen on one port, each at its own address. All of them must be the run's.
static bool is_own_port(const rk_own_sockets *own, in_port_t port) {
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    int counts[2] = {0}; // of others', and of its own
    for (int i = 0; i < RK_LENGTH(tables); i++) {
        FILE *table = fopen(tables[i], "re");
        for (char line[256]; table && fgets(line, sizeof line, table);) {
            unsigned local_port = 0;
            unsigned state = 0;
            unsigned long inode = 0;
            if (sscanf(line, "%*s %*[0-9A-F]:%x %*s %x %*s %*s %*s %*s %*s %lu", &local_port,
                       &state, &inode) == 3 &&
                local_port == ntohs(port) && state == TCP_LISTEN)
                counts[is_own_listener(own, inode)]++;
        }
        if (table)
            fclose(table);
    }
    return counts[true] > 0 && counts[false] == 0;
}

static bool is_loopback(const void *ipv4) {
    return *(const unsigned char *)ipv4 == IN_LOOPBACKNET;
}

static bool is_own_path(const rk_own_sockets *own, pid_t process, const char *path) {
    if (!path[0]) // an abstract name
        return rk_landlock_scopes_sockets();
    rk_path real;
    rk_path seen = rk_path_of("/proc/%d/%s/%s", process, path[0] == '/' ? "root" : "cwd", path);
    size_t length = strlen(own->folder.text);
    return realpath(seen.text, real.text) &&
           (strcmp(real.text, own->channel.text) == 0 ||
            (strncmp(real.text, own->folder.text, length) == 0 && real.text[length] == '/'));
}

bool rk_is_own_socket(const rk_own_sockets *own, pid_t process,
                      const struct sockaddr_storage *address) {
    const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)address;
    const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)address;
    switch (address->ss_family) {
    case AF_UNIX:
        return is_own_path(own, process, ((const struct sockaddr_un *)address)->sun_path);
    case AF_INET:
        return is_loopback(&ipv4->sin_addr) && is_own_port(own, ipv4->sin_port);
    case AF_INET6:
        return (IN6_IS_ADDR_LOOPBACK(&ipv6->sin6_addr) ||
                (IN6_IS_ADDR_V4MAPPED(&ipv6->sin6_addr) &&
                 is_loopback(ipv6->sin6_addr.s6_addr + 12))) &&
               is_own_port(own, ipv6->sin6_port);
    default:
        return address->ss_family == AF_NETLINK;
    }
}
