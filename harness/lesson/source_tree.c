#include "harness/lesson/source_tree.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/case/c_sources.h"
#include "harness/case/catalogue.h"

static rk_status add_file(rk_source_tree *tree, const char *path, const char *name,
                          rk_error *error) {
    if (rk_find_c_file(tree, name))
        return RK_OK;
    rk_c_file *file = malloc(sizeof *file);
    if (!file)
        return rk_error_no_memory(error);
    rk_error ignored;
    bool is_read = rk_c_file_open(file, path, name, &ignored) == RK_OK;
    if (is_read && RK_PUSH(&tree->files, file))
        return RK_OK;
    rk_c_file_close(file);
    free(file);
    return is_read ? rk_error_no_memory(error) : RK_OK;
}

// They are shown under the folder as the user named it.
static rk_status add_users_files(rk_source_tree *tree, const char *path, rk_error *error) {
    const char *name = basename(path);
    rk_path folder = rk_path_of("%.*s", (int)(name - path), path);
    rk_case_sources sources;
    rk_error ignored;
    rk_find_case_sources(&sources, folder.text, name, &ignored);
    rk_path prefix = rk_path_of("%s/", sources.folder.text);
    size_t length = strlen(prefix.text);
    rk_status status = RK_OK;
    RK_EACH(file, sources.files) {
        bool is_inside = strncmp(file->text, prefix.text, length) == 0;
        rk_path shown = is_inside ? rk_path_of("%s%s", folder.text, file->text + length) : *file;
        if (status == RK_OK)
            status = add_file(tree, file->text, shown.text, error);
    }
    free(sources.files.items);
    return status;
}

rk_status rk_add_case_sources(rk_source_tree *tree, const char *folder, const rk_case *subject,
                              rk_error *error) {
    const char *name = rk_case_file(subject);
    return subject->compiled ? add_users_files(tree, name, error)
                             : add_file(tree, rk_path_of("%s/%s", folder, name).text, name, error);
}

// The pattern is from `root`, whose own characters must not count as wildcards.
static rk_status add_matches(rk_source_tree *tree, const char *root, const char *pattern,
                             rk_error *error) {
    rk_path escaped = {""};
    for (const char *c = root; *c; c++)
        rk_text_append(escaped.text, sizeof escaped.text, "%s%c", strchr("*?[\\", *c) ? "\\" : "",
                       *c);
    glob_t found = {0};
    glob(rk_path_of("%s/%s", escaped.text, pattern).text, 0, NULL, &found);
    rk_status status = RK_OK;
    for (size_t i = 0; i < found.gl_pathc && status == RK_OK; i++) {
        const char *name = found.gl_pathv[i] + strlen(root) + 1;
        if (strstr(name, "/tests/"))
            continue;
        status = add_file(tree, found.gl_pathv[i], name, error);
        struct stat facts;
        if (stat(found.gl_pathv[i], &facts) == 0 && facts.st_mtime > tree->last_change)
            tree->last_change = facts.st_mtime;
    }
    globfree(&found);
    return status;
}

rk_status rk_add_shipped_sources(rk_source_tree *tree, const char *folder, rk_error *error) {
    static const char *const patterns[] = {"runtime/*/*.[ch]", "runtime/parallel/*/*.[ch]",
                                           "runtime/train/*/*.[ch]", "harness/case/play_case.c"};
    rk_status status =
        add_matches(tree, rk_path_of("%s/built-in", folder).text, "cases/*/*.[ch]", error);
    for (int i = 0; i < RK_LENGTH(patterns) && status == RK_OK; i++)
        status = add_matches(tree, folder, patterns[i], error);
    return status;
}

void rk_source_tree_close(rk_source_tree *tree) {
    RK_EACH(file, tree->files) {
        rk_c_file_close(*file);
        free(*file);
    }
    free(tree->files.items);
}

const rk_c_file *rk_find_c_file(const rk_source_tree *tree, const char *name) {
    RK_EACH(file, tree->files)
        if (strcmp((*file)->source.name, name) == 0)
            return *file;
    return NULL;
}

bool rk_is_runtime_file(const rk_c_file *file) {
    return fnmatch("runtime/*", file->source.name, 0) == 0 ||
           fnmatch("harness/case/*", file->source.name, 0) == 0;
}

static const rk_definition *next_in(const rk_c_file *file, const rk_definition *after,
                                    const rk_token *name, rk_definition_kind kind) {
    RK_EACH(definition, file->definitions)
        if ((!after || definition > after) && definition->kind == kind &&
            rk_is_same_token(definition->name, name))
            return definition;
    return NULL;
}

static bool is_visible_elsewhere(const rk_definition *definition) {
    return !rk_is_c_file(definition->file->source.name) ||
           (definition->kind != RK_C_STRUCT && !rk_token_is(definition->first, "static"));
}

const rk_definition *rk_find_definition(const rk_source_tree *tree, const rk_c_file *file,
                                        const rk_token *name, rk_definition_kind kind) {
    const rk_definition *found = next_in(file, NULL, name, kind);
    for (int i = 0; !found && i < tree->files.count; i++) {
        found = next_in(tree->files.items[i], NULL, name, kind);
        found = found && is_visible_elsewhere(found) ? found : NULL;
    }
    return found && !next_in(found->file, found, name, kind) ? found : NULL;
}
