#include "harness/pytorch/confinement/syscall_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/base/sockets.h"
#include "harness/pytorch/confinement/landlock.h"
#include "runtime/base/array.h"

// Both are little-endian, so an argument's low half comes first.
#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define ARCHITECTURE 0
#endif

// From fchmodat2 on, calls are answered as an older kernel would, so that none can slip through.
enum { FIRST_UNKNOWN_CALL = 452, SOCKET_TYPE_BITS = 0xf };

#define ALLOW SECCOMP_RET_ALLOW
#define ASK SECCOMP_RET_USER_NOTIF
#define REFUSE(cause) (SECCOMP_RET_ERRNO | (cause))
#define IGNORE REFUSE(0) // it succeeds, and does nothing

// It holds if `argument & mask` is `value`, so a zeroed one always does.
typedef struct {
    int argument;
    uint32_t mask, value;
} condition;

#define IS(argument, value)                                                                        \
    { argument, UINT32_MAX, value }
#define HAS(argument, bit)                                                                         \
    { argument, bit, bit }

typedef struct {
    int call;
    uint32_t action;
    condition when[2];
} rule;

// clang-format off
#define EVERY(call, action) {call, action, {{0}}}

// The first that fits decides. A call that none fits is allowed.
static const rule rules[] = {
    // Modes, owners, times and extended attributes.
    EVERY(SYS_fchmod, IGNORE), EVERY(SYS_fchmodat, IGNORE),
    EVERY(SYS_fchown, IGNORE), EVERY(SYS_fchownat, IGNORE), EVERY(SYS_utimensat, IGNORE),
    EVERY(SYS_setxattr, IGNORE), EVERY(SYS_lsetxattr, IGNORE), EVERY(SYS_fsetxattr, IGNORE),
    EVERY(SYS_removexattr, IGNORE), EVERY(SYS_lremovexattr, IGNORE), EVERY(SYS_fremovexattr, IGNORE),
    {SYS_ioctl, IGNORE, {IS(1, FS_IOC_SETFLAGS)}}, {SYS_ioctl, IGNORE, {IS(1, FS_IOC_FSSETXATTR)}},

    // Only sockets that must connect before they send, and the kernel's list of interfaces.
    {SYS_socket, ALLOW, {IS(0, AF_NETLINK), IS(2, 0)}},
    {SYS_socket, REFUSE(EACCES), {IS(2, IPPROTO_SCTP)}},
    {SYS_socket, ALLOW, {{1, SOCKET_TYPE_BITS, SOCK_STREAM}}},
    {SYS_socket, ALLOW, {IS(0, AF_UNIX), {1, SOCKET_TYPE_BITS, SOCK_SEQPACKET}}},
    {SYS_socket, ASK, {IS(0, AF_UNIX), {1, SOCKET_TYPE_BITS, SOCK_DGRAM}}}, // for one that cannot send
    EVERY(SYS_socket, REFUSE(EACCES)),
    {SYS_sendto, REFUSE(EOPNOTSUPP), {HAS(3, MSG_FASTOPEN)}},
    {SYS_sendmsg, REFUSE(EOPNOTSUPP), {HAS(2, MSG_FASTOPEN)}},
    {SYS_sendmmsg, REFUSE(EOPNOTSUPP), {HAS(3, MSG_FASTOPEN)}},
    EVERY(SYS_connect, ASK), EVERY(SYS_listen, ASK),

    // A filter cannot see what these do.
    EVERY(SYS_io_uring_setup, REFUSE(ENOSYS)), EVERY(SYS_openat2, REFUSE(ENOSYS)),

    // What the C library does in /dev/shm.
    {SYS_openat, ASK, {HAS(2, O_RDWR)}}, EVERY(SYS_linkat, ASK), EVERY(SYS_unlinkat, ASK),

#ifdef SYS_open // the older forms, which only x86 has
    EVERY(SYS_chmod, IGNORE), EVERY(SYS_chown, IGNORE), EVERY(SYS_lchown, IGNORE),
    EVERY(SYS_utime, IGNORE), EVERY(SYS_utimes, IGNORE), EVERY(SYS_futimesat, IGNORE),
    EVERY(SYS_link, ASK), EVERY(SYS_unlink, ASK),
#endif
};

// Before Linux 6.2. A file that is open for writing has passed Landlock already.
static const rule truncation_rules[] = {
    EVERY(SYS_truncate, REFUSE(EACCES)),
    {SYS_openat, REFUSE(EACCES), {{2, O_TRUNC | O_ACCMODE, O_TRUNC | O_RDONLY}}},
#ifdef SYS_open
    {SYS_open, REFUSE(EACCES), {{1, O_TRUNC | O_ACCMODE, O_TRUNC | O_RDONLY}}},
#endif
};
// clang-format on

enum { PREAMBLE = 6, PER_CONDITION = 3, PER_RULE = 3 + 2 * PER_CONDITION };

typedef struct {
    struct sock_filter
        code[PREAMBLE + PER_RULE * (RK_LENGTH(rules) + RK_LENGTH(truncation_rules)) + 1];
    unsigned short length;
} program;

static void emit(program *self, int operation, uint32_t operand, int skip_if, int skip_unless) {
    self->code[self->length++] = (struct sock_filter){operation, skip_if, skip_unless, operand};
}

static void load(program *self, size_t offset) {
    emit(self, BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
}

static void add_rules(program *self, const rule *list, int count) {
    for (const rule *one = list; one < list + count; one++) {
        int conditions = (one->when[0].mask != 0) + (one->when[1].mask != 0);
        load(self, offsetof(struct seccomp_data, nr));
        emit(self, BPF_JMP | BPF_JEQ, one->call, 0, PER_CONDITION * conditions + 1);
        for (const condition *when = one->when; conditions-- > 0; when++) {
            load(self, offsetof(struct seccomp_data, args) + sizeof(uint64_t) * when->argument);
            emit(self, BPF_ALU | BPF_AND, when->mask, 0, 0);
            emit(self, BPF_JMP | BPF_JEQ, when->value, 0, PER_CONDITION * conditions + 1);
        }
        emit(self, BPF_RET, one->action, 0, 0);
    }
}

static void compile(program *self) {
    load(self, offsetof(struct seccomp_data, arch));
    emit(self, BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0);
    emit(self, BPF_RET, REFUSE(ENOSYS), 0, 0);
    load(self, offsetof(struct seccomp_data, nr));
    emit(self, BPF_JMP | BPF_JGE, FIRST_UNKNOWN_CALL, 0, 1);
    emit(self, BPF_RET, REFUSE(ENOSYS), 0, 0);
    if (!rk_landlock_covers_truncation())
        add_rules(self, truncation_rules, RK_LENGTH(truncation_rules));
    add_rules(self, rules, RK_LENGTH(rules));
    emit(self, BPF_RET, ALLOW, 0, 0);
}

rk_status rk_filter_syscalls(const char *supervisor, rk_error *error) {
    if (ARCHITECTURE == 0)
        return rk_error_set(error, RK_SYSTEM, "Landlock is used only on x86-64 and AArch64");
    program filter = {0};
    compile(&filter);
    int socket = rk_connect_socket(supervisor, SOCK_DGRAM);
    int calls = socket < 0 ? -1
                           : (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                          SECCOMP_FILTER_FLAG_NEW_LISTENER,
                                          &(struct sock_fprog){filter.length, filter.code});
    rk_status status = RK_OK;
    if (calls < 0 || !rk_send_with_descriptor(socket, "", 1, calls))
        status =
            rk_error_set(error, RK_SYSTEM, "Landlock needs a seccomp filter, which is refused (%s)",
                         strerror(errno));
    close(calls);
    close(socket);
    return status;
}
