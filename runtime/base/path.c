#include "runtime/base/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

rk_path rk_path_of(const char *format, ...) {
    rk_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

// Not nftw, which cannot open a folder that lacks permissions, or pass PATH_MAX.
static bool remove_at(int parent, const char *name) {
    if (unlinkat(parent, name, 0) == 0)
        return true;
    struct stat facts;
    if (fstatat(parent, name, &facts, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(facts.st_mode))
        return false;
    (void)!fchmodat(parent, name, S_IRWXU, 0); // another user's folder may be removable as it is
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = folder >= 0 ? fdopendir(folder) : NULL;
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            remove_at(folder, entry->d_name);
    if (entries)
        closedir(entries);
    else if (folder >= 0)
        close(folder);
    return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

bool rk_remove_folder(const char *folder) {
    return remove_at(AT_FDCWD, folder);
}

rk_status rk_make_folders(const char *folder, rk_error *error) {
    rk_path path = rk_path_of("%s/", folder);
    for (char *slash = path.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path.text, 0777) != 0 && errno != EEXIST)
            return rk_error_set(error, RK_SYSTEM, "cannot make %s: %s", path.text, strerror(errno));
    }
    return RK_OK;
}
