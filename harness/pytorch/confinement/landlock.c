#include "harness/pytorch/confinement/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The kernel's interface, since the headers of a supported system may be older than its kernel.
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446 };
enum { ASK_VERSION = 1, RULE_PATH_BENEATH = 1 };
enum { VERSION_WITH_REFER = 2, VERSION_WITH_TRUNCATE = 3, VERSION_WITH_SCOPES = 6 };
enum {
    WRITE_FILE = 1 << 1,
    REMOVE_AND_MAKE = 0x1ff << 4, // two kinds of removal, and seven kinds of file
    REFER = 1 << 13,              // renaming and linking between folders
    TRUNCATE = 1 << 14,
};
enum { SCOPE_ABSTRACT_SOCKETS = 1 << 0, SCOPE_SIGNALS = 1 << 1 };

typedef struct {
    uint64_t files, network, scopes;
} ruleset_attributes;

typedef struct __attribute__((packed)) {
    uint64_t allowed;
    int32_t place;
} path_rule;

static long version(void) {
    return syscall(CREATE_RULESET, NULL, 0, ASK_VERSION);
}

bool rk_landlock_scopes_sockets(void) {
    return version() >= VERSION_WITH_SCOPES;
}

bool rk_landlock_covers_truncation(void) {
    return version() >= VERSION_WITH_TRUNCATE;
}

static int create_ruleset(ruleset_attributes attributes) {
    return (int)syscall(CREATE_RULESET, &attributes, sizeof attributes, 0);
}

static bool allow(int ruleset, const char *path, uint64_t rights) {
    path_rule rule = {rights, open(path, O_PATH | O_CLOEXEC)};
    if (rule.place < 0)
        return false;
    bool is_added = syscall(ADD_RULE, ruleset, RULE_PATH_BENEATH, &rule, 0) == 0;
    close(rule.place);
    return is_added;
}

// Not all of /dev, which has disks, and in /dev/shm files of the user's.
static void allow_devices(int ruleset) {
    glob_t found = {0};
    glob("/dev/{*,*/*}", GLOB_BRACE | GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat facts;
        if (lstat(found.gl_pathv[i], &facts) == 0 && S_ISCHR(facts.st_mode))
            allow(ruleset, found.gl_pathv[i], WRITE_FILE);
    }
    globfree(&found);
}

rk_status rk_restrict_writes(const char *folder, rk_error *error) {
    uint64_t contents = WRITE_FILE | (rk_landlock_covers_truncation() ? TRUNCATE : 0);
    uint64_t writes = contents | REMOVE_AND_MAKE | (version() >= VERSION_WITH_REFER ? REFER : 0);
    int ruleset = create_ruleset((ruleset_attributes){
        .files = writes,
        .scopes = rk_landlock_scopes_sockets() ? SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS : 0});
    if (ruleset < 0)
        return rk_error_set(error, RK_SYSTEM, "Landlock is not available (%s)", strerror(errno));
    allow_devices(ruleset);
    allow(ruleset, "/proc", contents); // as for the name of a thread
    allow(ruleset, "/proc/self/fd/1", contents);
    rk_status status = RK_OK;
    if (!allow(ruleset, folder, writes) || syscall(RESTRICT_SELF, ruleset, 0) != 0)
        status = rk_error_set(error, RK_SYSTEM, "Landlock refuses its rules (%s)", strerror(errno));
    close(ruleset);
    return status;
}

void rk_keep_signals_inside(void) {
    int ruleset = create_ruleset((ruleset_attributes){.scopes = SCOPE_SIGNALS});
    if (ruleset < 0)
        return;
    syscall(RESTRICT_SELF, ruleset, 0);
    close(ruleset);
}
