#include "harness/pytorch/confinement/tests/restrictions.h"

#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/pytorch/exec/tests/scripted.h"

enum { LANDLOCK_CREATE_RULESET = 444, NOBODY = 65534 };

static void refuse(int call, int cause) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | cause),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){RK_LENGTH(code), code}) !=
            0)
        abort();
}

void rk_test_forbid_namespaces(void) {
    refuse(SYS_unshare, EPERM);
    refuse(SYS_mount, EPERM);
}

void rk_test_forbid_all_confinement(void) {
    rk_test_forbid_namespaces();
    refuse(LANDLOCK_CREATE_RULESET, ENOSYS);
}

void rk_test_become_ordinary_user(void) {
    if (geteuid() == 0 && (chown(".", NOBODY, NOBODY) != 0 || setgroups(0, NULL) != 0 ||
                           setgid(NOBODY) != 0 || setuid(NOBODY) != 0))
        abort();
}

rk_label rk_test_confinement(rk_test_command command) {
    rk_test_process process;
    command.arguments = WORDS("doctor", "--json");
    command.variables = WORDS("PATH=/nonexistent"); // so that no mpirun is tried
    rk_test_run(&process, 0, command);
    json_t *lines = rk_test_json_lines(process.out);
    const json_t *last = json_array_get(lines, json_array_size(lines) - 1);
    assert_string_equal(json_string_value(json_object_get(last, "name")), "confinement");
    const char *kind = json_string_value(json_object_get(last, "version"));
    assert_int_equal(json_is_true(json_object_get(last, "works")), kind != NULL);
    rk_label label = rk_label_of("%s", kind ? kind : "none");
    json_decref(lines);
    return label;
}

static void become_user_in_container(void) {
    rk_test_become_ordinary_user();
    rk_test_forbid_namespaces();
}

// The same files lie inside it and outside, so a run that gets out changes them. It needs root.
static void enter_chroot(void) {
    rk_path here;
    if (unshare(CLONE_NEWNS) == 0 && (!getcwd(here.text, sizeof here.text) ||
                                      mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
                                      mount("/", "/var", NULL, MS_BIND | MS_REC, NULL) != 0 ||
                                      chroot("/var") != 0 || chdir(here.text) != 0))
        abort();
}

void rk_test_in_all_surroundings(void (*test)(void **state, rk_test_command command,
                                              bool is_overlay)) {
    static const struct {
        const char *name;
        void (*prepare)(void);
    } all[] = {{"here", NULL},
               {"as an ordinary user", rk_test_become_ordinary_user},
               {"in a chroot", enter_chroot},
               {"in a container", rk_test_forbid_namespaces},
               {"as an ordinary user in a container", become_user_in_container}};
    int tried = 0;
    for (int i = 0; i < RK_LENGTH(all); i++) {
        void *folder = NULL;
        assert_int_equal(rk_test_folder_open(&folder), 0);
        rk_test_install_job(&folder);
        rk_test_command command = {
            .folder = folder, .program = "./rankle", .prepare = all[i].prepare};
        rk_label kind = rk_test_confinement(command);
        bool has_none = strcmp(kind.text, "none") == 0;
        print_message("%s%s, the confinement is %s\n", has_none ? "Left out, since " : "",
                      all[i].name, kind.text);
        if (!has_none)
            test(&folder, command, strcmp(kind.text, "overlay") == 0);
        tried += !has_none;
        assert_int_equal(rk_test_folder_close(&folder), 0);
    }
    if (tried == 0) {
        print_message("Skipped, since this machine offers no confinement\n");
        skip();
    }
}
