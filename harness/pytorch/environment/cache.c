#include "harness/pytorch/environment/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "harness/base/cache_folder.h"
#include "runtime/base/random.h"

#define LINKS "shared-packages"

enum { LOCK_MILLISECONDS = 100 };

static rk_status refuse_cache(const char *cache, const char *reason, rk_error *error) {
    return rk_error_set(error, RK_SYSTEM,
                        "cannot keep environments in %s (%s); set XDG_CACHE_HOME to a folder that "
                        "you can write",
                        cache, reason);
}

// The probe takes a file for a library's if a folder of its path ends in "-packages".
rk_status rk_environment_folder(const rk_environment_recipe *recipe, rk_path *folder,
                                rk_error *error) {
    rk_path cache;
    if (!rk_find_cache_folder("environments", &cache))
        return refuse_cache("~/.cache", "HOME is not set", error);
    json_t *key =
        json_pack("[s, s, O, O]", LINKS, recipe->install.python, recipe->versions, recipe->shared);
    char *text = json_dumps(key, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(key);
    if (!text)
        return rk_error_no_memory(error);
    *folder = rk_path_of("%s/%016" PRIx64 "-packages", cache.text, rk_rng_for(0, text).key);
    free(text);
    return RK_OK;
}

static rk_status find_site_packages(const char *folder, rk_path *site, rk_error *error) {
    rk_path libraries = rk_path_of("%s/lib", folder);
    DIR *entries = opendir(libraries.text);
    bool is_found = false;
    for (const struct dirent *entry; entries && !is_found && (entry = readdir(entries));) {
        *site = rk_path_of("%s/%s/site-packages", libraries.text, entry->d_name);
        is_found = entry->d_name[0] != '.' && access(site->text, F_OK) == 0;
    }
    if (entries)
        closedir(entries);
    return is_found ? RK_OK : rk_error_set(error, RK_INVALID, "uv made no site-packages");
}

// The links are kept out of site-packages, where an installer would write through them into the
// user's own Python. Several distributions may have one folder, as NVIDIA's do.
static rk_status link_shared(json_t *shared, const char *folder, rk_error *error) {
    static const char from_site[] = "../../../" LINKS "\n";
    rk_path site;
    rk_path links = rk_path_of("%s/" LINKS, folder);
    if (find_site_packages(folder, &site, error) != RK_OK ||
        rk_make_folders(links.text, error) != RK_OK)
        return error->status;
    FILE *stream = fopen(rk_path_of("%s/rankle-shared.pth", site.text).text, "we");
    if (stream)
        fputs(from_site, stream);
    if (!stream || fclose(stream) != 0)
        return refuse_cache(site.text, strerror(errno), error);
    const char *name = NULL;
    json_t *paths = NULL;
    json_object_foreach(shared, name, paths) {
        for (size_t i = 0; i < json_array_size(paths); i++) {
            const char *path = json_string_value(json_array_get(paths, i));
            if (path && symlink(path, rk_path_of("%s/%s", links.text, basename(path)).text) != 0 &&
                errno != EEXIST)
                return refuse_cache(links.text, strerror(errno), error);
        }
    }
    return RK_OK;
}

// With the lock held. So whatever is in the scratch folder was left by a build that was killed.
static rk_status build(const rk_environment_recipe *recipe, const char *cache, const char *folder,
                       rk_error *error) {
    if (access(folder, F_OK) == 0)
        return RK_OK;
    rk_path scratch = rk_path_of("%s/building", cache);
    rk_remove_folder(scratch.text);
    rk_status status = rk_uv_install(&recipe->install, scratch.text, error);
    if (status == RK_OK)
        status = link_shared(recipe->shared, scratch.text, error);
    if (status == RK_OK && rename(scratch.text, folder) != 0)
        status = refuse_cache(cache, strerror(errno), error);
    rk_remove_folder(scratch.text);
    return status;
}

static rk_status take_lock(const rk_job_host *host, int lock, const char *cache, rk_error *error) {
    while (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return refuse_cache(cache, strerror(errno), error);
        if (rk_is_interrupted(host, LOCK_MILLISECONDS))
            return rk_error_set(error, RK_ABORTED, "interrupted");
    }
    return RK_OK;
}

rk_status rk_build_environment(const rk_environment_recipe *recipe, const char *folder,
                               rk_error *error) {
    rk_path cache = rk_path_of("%.*s", (int)(strrchr(folder, '/') - folder), folder);
    rk_error reason;
    if (rk_make_folders(cache.text, &reason) != RK_OK)
        return refuse_cache(cache.text, reason.message, error);
    int lock = open(rk_path_of("%s/lock", cache.text).text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return refuse_cache(cache.text, strerror(errno), error);
    rk_status status = take_lock(recipe->install.host, lock, cache.text, error);
    if (status == RK_OK)
        status = build(recipe, cache.text, folder, error);
    close(lock);
    return status;
}
