// An ordinary user may not lay an overlay over a folder that has a mount below it. So such a folder
// is rebuilt entry by entry, and each folder in it that has no mount below it gets an overlay.
//
// This runs in a process of its own that is about to end, with the scratch folder as its working
// folder: "root" is the new root, and "upper/N" and "work/N" belong to the Nth overlay.
#include "harness/pytorch/confinement/overlay.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/array.h"

typedef RK_ARRAY(char *) path_list; // absolute, without links

typedef struct {
    path_list mounts;
    rk_path folder;    // that the run starts in
    path_list outputs; // where it is likely to write
    bool as_user;
    int overlays;
    rk_error *error;
} builder;

static rk_status fail(builder *self, const char *action, const char *path) {
    return rk_error_set(self->error, RK_SYSTEM, "cannot %s %s (%s)", action, path, strerror(errno));
}

// What follows the folder in a path that lies below it, or NULL. The root is "".
static const char *below(const char *folder, const char *path) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static bool is_within(const char *folder, const char *path) {
    return strcmp(folder, path) == 0 || below(folder, path);
}

static bool has_mount_below(const builder *self, const char *folder) {
    RK_EACH(point, self->mounts)
        if (below(folder, *point))
            return true;
    return false;
}

static rk_path in_root(const char *path) {
    return rk_path_of("root%s", path);
}

static bool make_folder_like(const char *folder, const struct stat *original) {
    if (mkdir(folder, S_IRWXU) != 0)
        return errno == EEXIST;
    // Only root can keep the owner, and anyone else needs an owner's rights.
    bool has_owner = chown(folder, original->st_uid, original->st_gid) == 0;
    return chmod(folder, (original->st_mode & ALLPERMS) | (has_owner ? 0 : S_IRWXU)) == 0;
}

// A user namespace may add restrictions to a mount, but not drop any.
static rk_status bind_read_only(builder *self, const char *path) {
    rk_path place = in_root(path);
    struct statvfs facts;
    if (mount(path, place.text, NULL, MS_BIND, NULL) != 0)
        return RK_OK; // it is out of this user's reach, and stays empty
    if (statvfs(place.text, &facts) != 0 ||
        mount(NULL, place.text, NULL,
              MS_REMOUNT | MS_BIND | MS_RDONLY |
                  (facts.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC)),
              NULL) != 0)
        return umount2(place.text, MNT_DETACH) == 0 ? RK_OK : fail(self, "protect", path);
    return RK_OK;
}

// In a user namespace the kernel cannot copy up a folder that has another owner or group, so
// nothing below one could be written. It needs no copy of one that is in the upper layer already.
static void prepare_outputs(const builder *self, const char *folder, const char *upper) {
    RK_EACH(output, self->outputs) {
        const char *rest = below(folder, *output);
        for (size_t length = 0; rest && rest[length];) {
            length += 1 + strcspn(rest + length + 1, "/");
            struct stat facts;
            if (stat(rk_path_of("%s/%.*s", folder, (int)length, rest).text, &facts) == 0 &&
                S_ISDIR(facts.st_mode))
                make_folder_like(rk_path_of("%s/%.*s", upper, (int)length, rest).text, &facts);
        }
    }
}

static bool mount_overlay(builder *self, const char *folder, const struct stat *facts) {
    rk_label upper = rk_label_of("upper/%d", self->overlays);
    rk_label work = rk_label_of("work/%d", self->overlays++);
    if (!make_folder_like(upper.text, facts) || mkdir(work.text, S_IRWXU) != 0)
        return false;
    prepare_outputs(self, folder, upper.text);
    int lower = open(folder, O_PATH | O_CLOEXEC); // its name may have commas and colons
    if (lower < 0)
        return false;
    // Without `volatile`, which Linux has had since 5.10, each unmount would sync a whole disk.
    const char *const choices[] = {self->as_user ? ",volatile,userxattr"
                                                 : ",volatile,redirect_dir=on",
                                   self->as_user ? ",userxattr" : ""};
    bool is_mounted = false;
    for (int i = 0; !is_mounted && i < RK_LENGTH(choices); i++)
        is_mounted = mount("overlay", in_root(folder).text, "overlay", 0,
                           rk_path_of("lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s%s", lower,
                                      upper.text, work.text, choices[i])
                               .text) == 0;
    close(lower);
    return is_mounted;
}

static rk_status mirror(builder *self, const char *path);

static rk_status mirror_towards(builder *self, const char *folder, path_list paths) {
    RK_EACH(path, paths) {
        const char *rest = below(folder, *path);
        if (rest && rest[0] &&
            mirror(self, rk_path_of("%s/%.*s", folder, (int)strcspn(rest, "/"), rest).text) !=
                RK_OK)
            return self->error->status;
    }
    return RK_OK;
}

// A folder may let this user through, and yet not list its entries. Some of them are known.
static rk_status rebuild(builder *self, const char *folder) {
    DIR *entries = opendir(rk_path_of("%s/", folder).text);
    if (!entries)
        return mirror_towards(self, folder, self->mounts) == RK_OK
                   ? mirror_towards(self, folder, self->outputs)
                   : self->error->status;
    rk_status status = RK_OK;
    for (const struct dirent *entry; status == RK_OK && (entry = readdir(entries));)
        status = mirror(self, rk_path_of("%s/%s", folder, entry->d_name).text); // "." is there
    closedir(entries);
    return status;
}

static rk_status mirror_folder(builder *self, const char *folder, const struct stat *facts) {
    rk_path place = in_root(folder);
    if (!make_folder_like(place.text, facts))
        return fail(self, "mirror", folder);
    if (strcmp(folder, "/proc") == 0 || strcmp(folder, "/sys") == 0)
        return mount(folder, place.text, NULL, MS_BIND | MS_REC, NULL) == 0
                   ? RK_OK
                   : fail(self, "bind", folder);
    if (strcmp(folder, "/dev/pts") == 0) { // without it, only new terminals are lacking
        mount("devpts", place.text, "devpts", 0, "newinstance,ptmxmode=0666");
        return RK_OK;
    }
    // An overlay would not let devices be opened.
    bool has_devices = is_within("/dev", folder) && !is_within("/dev/shm", folder);
    if (has_devices || has_mount_below(self, folder))
        return rebuild(self, folder);
    if (mount_overlay(self, folder, facts))
        return RK_OK;
    if (is_within(folder, self->folder.text) || strcmp(folder, "/tmp") == 0)
        return fail(self, "lay an overlay over", folder);
    return bind_read_only(self, folder);
}

static rk_status mirror_link(builder *self, const char *path) {
    rk_path target = {"pts/ptmx"};
    if (strcmp(path, "/dev/ptmx") != 0) {
        ssize_t length = readlink(path, target.text, sizeof target.text - 1);
        target.text[length > 0 ? length : 0] = '\0';
    }
    return !target.text[0] || symlink(target.text, in_root(path).text) == 0
               ? RK_OK
               : fail(self, "mirror", path);
}

// Sockets and pipes, which lead to services, are left out, and so are disks.
static rk_status mirror(builder *self, const char *path) {
    struct stat facts;
    if (lstat(in_root(path).text, &facts) == 0 || lstat(path, &facts) != 0)
        return RK_OK;
    if (S_ISDIR(facts.st_mode))
        return mirror_folder(self, path, &facts);
    if (S_ISLNK(facts.st_mode) || strcmp(path, "/dev/ptmx") == 0)
        return mirror_link(self, path);
    if (!S_ISREG(facts.st_mode) && !S_ISCHR(facts.st_mode))
        return RK_OK;
    if (mknod(in_root(path).text, S_IFREG, 0) != 0)
        return fail(self, "mirror", path);
    return bind_read_only(self, path); // a device can be written all the same
}

static bool add_path(path_list *list, char *path) {
    if (path && RK_PUSH(list, path))
        return true;
    free(path);
    return false;
}

static rk_status read_mounts(builder *self) {
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return fail(self, "read", "/proc/self/mounts");
    bool has_room = true;
    for (const struct mntent *entry; has_room && (entry = getmntent(table));)
        has_room = add_path(&self->mounts, strdup(entry->mnt_dir));
    endmntent(table);
    return has_room ? RK_OK : rk_error_no_memory(self->error);
}

// Of a word such as "--out=/data/run-7", the longest part that exists.
static void note_output(builder *self, const char *word) {
    const char *equals = word ? strchr(word, '=') : NULL;
    rk_path path = rk_path_of("%s", equals ? equals + 1 : word ? word : "");
    while (!add_path(&self->outputs, realpath(path.text, NULL)) && strrchr(path.text, '/'))
        *strrchr(path.text, '/') = '\0';
}

static rk_status find_outputs(builder *self, const rk_confinement_request *request) {
    const char *folder = request->folder ? request->folder : ".";
    if (chdir(folder) != 0 || !realpath(".", self->folder.text))
        return fail(self, "enter", folder);
    note_output(self, ".");
    note_output(self, getenv("HOME"));
    note_output(self, getenv("TMPDIR"));
    note_output(self, "/var/tmp");
    note_output(self, request->scratch);
    for (const char *const *word = request->words; word && *word; word++)
        note_output(self, *word);
    return RK_OK;
}

static bool is_root(int folder) {
    struct stat own;
    struct stat root;
    return fstat(folder, &own) == 0 && stat("/", &root) == 0 && own.st_dev == root.st_dev &&
           own.st_ino == root.st_ino;
}

// A process that joins a namespace starts at that namespace's root. After a chroot that is not our
// root, and lies outside the overlay, so the overlay is moved on top of it.
static bool cover_namespaces_root(void) {
    int root = open("/", O_PATH | O_CLOEXEC);
    int own = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    bool is_covered =
        root >= 0 && own >= 0 && setns(own, CLONE_NEWNS) == 0 &&
        (is_root(root) || (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                           fchdir(root) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 &&
                           setns(own, CLONE_NEWNS) == 0 && is_root(root)));
    if (root >= 0)
        close(root);
    if (own >= 0)
        close(own);
    return is_covered;
}

static rk_status build(builder *self, const rk_confinement_request *request, bool in_memory) {
    const char *scratch = request->scratch;
    if (read_mounts(self) != RK_OK || find_outputs(self, request) != RK_OK)
        return self->error->status;
    if ((in_memory && mount("tmpfs", scratch, "tmpfs", 0, "mode=0700") != 0) ||
        chdir(scratch) != 0 || mkdir("upper", S_IRWXU) != 0 || mkdir("work", S_IRWXU) != 0 ||
        mkdir("root", S_IRWXU) != 0 || chmod("root", 0755) != 0 ||
        mount("root", "root", NULL, MS_BIND, NULL) != 0)
        return fail(self, "mount in", scratch);
    if (rebuild(self, "") != RK_OK)
        return self->error->status;
    // A socket that is seen through an overlay leads nowhere.
    if (request->channel) {
        rk_path place = in_root(request->channel);
        if (mount(request->channel, place.text, NULL, MS_BIND, NULL) != 0)
            return fail(self, "bind", request->channel);
    }
    if (chdir("root") != 0 || syscall(SYS_pivot_root, ".", ".") != 0 ||
        umount2(".", MNT_DETACH) != 0 || !cover_namespaces_root())
        return fail(self, "change the root to", scratch);
    return chdir(self->folder.text) == 0 ? RK_OK : fail(self, "show", self->folder.text);
}

static void close_list(path_list list) {
    RK_EACH(path, list)
        free(*path);
    free(list.items);
}

rk_status rk_move_into_overlay(const rk_confinement_request *request, bool as_user, bool in_memory,
                               rk_error *error) {
    builder self = {.as_user = as_user, .error = error};
    rk_status status = build(&self, request, in_memory);
    close_list(self.mounts);
    close_list(self.outputs);
    return status;
}
