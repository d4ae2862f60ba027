#include "harness/base/pip_libraries.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static rk_path find_in(const char *packages, const char *name) {
    rk_path found = {""};
    DIR *folder = opendir(rk_path_of("%s/nvidia", packages).text);
    for (const struct dirent *entry; folder && !found.text[0] && (entry = readdir(folder));) {
        rk_path path = rk_path_of("%s/nvidia/%s/lib/%s", packages, entry->d_name, name);
        if (entry->d_name[0] != '.' && access(path.text, R_OK) == 0)
            found = path;
    }
    if (folder)
        closedir(folder);
    return found;
}

rk_path rk_find_pip_library(const char *name) {
    rk_path found = {""};
    // The first entry is the current folder.
    FILE *output = popen(
        "python3 -c 'import sys; print(*sys.path[1:], sep=\"\\n\")' 2>/dev/null </dev/null", "r");
    for (rk_path line; output && fgets(line.text, sizeof line.text, output);) {
        line.text[strcspn(line.text, "\n")] = '\0';
        if (!found.text[0] && line.text[0] == '/')
            found = find_in(line.text, name);
    }
    if (output)
        pclose(output);
    return found;
}
