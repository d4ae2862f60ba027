#include "harness/host/descendants.h"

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

typedef struct {
    pid_t id, parent;
} process;

typedef RK_ARRAY(process) process_list;

// 0 if it has gone. The name before it may hold any bytes.
static pid_t parent_of(const char *id) {
    char line[512] = "";
    int file = open(rk_label_of("/proc/%s/stat", id).text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    const char *after_name = read(file, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    close(file);
    return after_name ? (pid_t)strtol(after_name + strlen(") S"), NULL, 10) : 0;
}

static process_list list_processes(void) {
    process_list all = {0};
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (isdigit((unsigned char)entry->d_name[0]) &&
            !RK_PUSH(&all,
                     (process){(pid_t)strtol(entry->d_name, NULL, 10), parent_of(entry->d_name)}))
            break;
    if (folder)
        closedir(folder);
    return all;
}

// Parents come before their children.
static process_list list_descendants(void) {
    process_list list = list_processes();
    int found = 0;
    for (int next = -1; next < found; next++) {
        pid_t parent = next < 0 ? getpid() : list.items[next].id;
        for (int i = found; i < list.count; i++)
            if (list.items[i].parent == parent) {
                process child = list.items[i];
                list.items[i] = list.items[found];
                list.items[found++] = child;
            }
    }
    list.count = found;
    return list;
}

// Returns how many took the signal.
static int signal_all(process_list list, int signal, const pid_t *spared, int spared_count) {
    int count = 0;
    RK_EACH(one, list) {
        bool is_spared = false;
        for (int i = 0; i < spared_count; i++)
            is_spared = is_spared || spared[i] == one->id;
        count += !is_spared && kill(one->id, signal) == 0;
    }
    return count;
}

// False if no child is left.
static bool reap_children(void) {
    pid_t child = 0;
    while ((child = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return child == 0;
}

void rk_end_descendants(const pid_t *spared, int spared_count) {
    for (double start = rk_now(); reap_children() && rk_now() - start < SECONDS_OF_PATIENCE;
         poll(NULL, 0, 2)) {
        process_list list = list_descendants();
        signal_all(list, SIGSTOP, spared, spared_count);
        int killed = signal_all(list, SIGKILL, spared, spared_count);
        free(list.items);
        if (killed == 0)
            return;
    }
}
