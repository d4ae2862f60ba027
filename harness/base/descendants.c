#include "harness/base/descendants.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/array.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"

// A process that is stuck in a driver cannot be killed.
#define SECONDS_OF_PATIENCE 30.0
#define SECONDS_TO_CLEAN_UP 1.0

typedef struct {
    pid_t id, parent;
    int64_t ticks;
    bool ignores_sigterm;
    char name[16];
} process;

typedef RK_ARRAY(process) process_list;

// Its parent is 0 if it has gone. The fields are numbered as in proc(5), and the name may hold any
// bytes.
static process read_process(const char *id) {
    enum { PARENT = 4, USER_TIME = 14, SYSTEM_TIME = 15, IGNORED_SIGNALS = 33 };
    process one = {.id = (pid_t)strtol(id, NULL, 10)};
    char line[1024] = "";
    int file = open(rk_label_of("/proc/%s/stat", id).text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return one;
    char *rest = read(file, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    close(file);
    if (!rest)
        return one;
    *rest = '\0';
    rk_text_copy(one.name, sizeof one.name, line + strcspn(line, "(") + 1);
    rest += strlen(") S");
    uint64_t fields[IGNORED_SIGNALS + 1] = {0};
    for (int i = PARENT; i <= IGNORED_SIGNALS; i++)
        fields[i] = strtoull(rest, &rest, 10);
    one.parent = (pid_t)fields[PARENT];
    one.ticks = (int64_t)(fields[USER_TIME] + fields[SYSTEM_TIME]);
    one.ignores_sigterm = fields[IGNORED_SIGNALS] >> (SIGTERM - 1) & 1;
    return one;
}

static process_list list_processes(void) {
    process_list all = {0};
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (isdigit((unsigned char)entry->d_name[0]) && !RK_PUSH(&all, read_process(entry->d_name)))
            break;
    if (folder)
        closedir(folder);
    return all;
}

// Parents come before their children.
static process_list list_descendants(pid_t ancestor, const pid_t *spared, int spared_count) {
    process_list list = list_processes();
    int found = 0;
    for (int next = -1; next < found; next++) {
        pid_t parent = next < 0 ? ancestor : list.items[next].id;
        for (int i = found; i < list.count; i++)
            if (list.items[i].parent == parent) {
                process child = list.items[i];
                list.items[i] = list.items[found];
                list.items[found++] = child;
            }
    }
    list.count = 0;
    for (int i = 0; i < found; i++) {
        bool is_spared = false;
        for (int j = 0; j < spared_count; j++)
            is_spared = is_spared || spared[j] == list.items[i].id;
        if (!is_spared)
            list.items[list.count++] = list.items[i];
    }
    return list;
}

rk_descendants rk_descendants_of(pid_t ancestor, const pid_t *spared, int spared_count) {
    process_list list = list_descendants(ancestor, spared, spared_count);
    rk_descendants all = {.count = list.count,
                          .name = rk_label_of("%s", list.count ? list.items[0].name : "")};
    RK_EACH(one, list)
        all.ticks += one->ticks;
    free(list.items);
    return all;
}

// Returns how many of them are ours to signal.
static int signal_all(process_list list, int signal, bool is_patient) {
    int count = 0;
    RK_EACH(one, list)
        count += kill(one->id, is_patient && one->ignores_sigterm ? 0 : signal) == 0;
    return count;
}

pid_t rk_reap_child(int *wait_status) {
    pid_t child = waitpid(-1, wait_status, WNOHANG);
    if (child > 0)
        unlink(rk_label_of("/dev/shm/__KMP_REGISTERED_LIB_%d_%u", child, getuid()).text);
    return child;
}

// False if no child is left.
static bool reap_children(void) {
    pid_t child = 0;
    while ((child = rk_reap_child(NULL)) > 0)
        continue;
    return child == 0;
}

void rk_end_descendants(const pid_t *spared, int spared_count) {
    for (double start = rk_now(); reap_children() && rk_now() - start < SECONDS_OF_PATIENCE;
         poll(NULL, 0, 2)) {
        process_list list = list_descendants(getpid(), spared, spared_count);
        bool is_patient = rk_now() - start < SECONDS_TO_CLEAN_UP;
        signal_all(list, SIGSTOP, is_patient);
        int killed = signal_all(list, SIGKILL, is_patient);
        free(list.items);
        if (killed == 0)
            return;
    }
}
