#include "harness/case/c_sources.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool rk_is_c_file(const char *path) {
    return fnmatch("*.c", path, 0) == 0;
}

static bool is_regular(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

static bool is_identifier_character(char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Outside a comment, as far as one line can tell.
static bool has_identifier(const char *line, const char *identifier) {
    const char *comment = line;
    while (*comment && !(comment[0] == '/' && (comment[1] == '/' || comment[1] == '*')))
        comment++;
    if (strncmp(line + strspn(line, " \t"), "* ", 2) == 0)
        return false;
    for (const char *at = line; (at = strstr(at, identifier)) && at < comment; at++)
        if ((at == line || !is_identifier_character(at[-1])) &&
            !is_identifier_character(at[strlen(identifier)]))
            return true;
    return false;
}

// From 1; 0 if no line has it.
static int first_line_with(const char *path, const char *identifier) {
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t size = 0;
    int found = 0;
    for (int number = 1; file && !found && getline(&line, &size, file) >= 0; number++)
        found = has_identifier(line, identifier) ? number : 0;
    free(line);
    if (file)
        fclose(file);
    return found;
}

// The same path, which ends in ".c" or ".h", with another last letter.
static rk_path with_ending(rk_path path, char letter) {
    path.text[strlen(path.text) - 1] = letter;
    return path;
}

static bool is_shared_code(rk_path path) {
    return is_regular(path.text) && is_regular(with_ending(path, 'h').text) &&
           !first_line_with(path.text, "RK_CASE");
}

// False if memory ran out.
static bool add_once(rk_case_sources *sources, rk_path path) {
    RK_EACH(known, sources->files)
        if (strcmp(known->text, path.text) == 0)
            return true;
    return RK_PUSH(&sources->files, path);
}

// A header that is not the user's is left to the compiler.
static rk_status add_header(rk_case_sources *sources, rk_path includer, const char *name,
                            rk_error *error) {
    int folder_length = (int)(strrchr(includer.text, '/') - includer.text);
    rk_path path = rk_path_of("%.*s/%s", folder_length, includer.text, name);
    if (!is_regular(path.text) && fnmatch("cases/*", name, 0) == 0) {
        rk_path copy = rk_path_of("%.*s/%s", folder_length, includer.text, basename(name));
        if (sources->root.text[0])
            path = rk_path_of("%s/%s", sources->root.text, name);
        if (!is_regular(path.text) && is_regular(copy.text))
            return rk_error_set(
                error, RK_INVALID,
                "%s includes \"%s\", which would not be the copy beside it; include \"%s\"",
                includer.text, name, basename(name));
    }
    rk_path header;
    if (fnmatch("*.h", path.text, 0) != 0 || !is_regular(path.text) ||
        !realpath(path.text, header.text))
        return RK_OK;
    rk_path code = with_ending(header, 'c');
    bool has_memory =
        add_once(sources, header) && (!is_shared_code(code) || add_once(sources, code));
    return has_memory ? RK_OK : rk_error_no_memory(error);
}

static rk_status scan(rk_case_sources *sources, rk_path path, rk_error *error) {
    FILE *file = fopen(path.text, "re");
    if (!file)
        return rk_error_set(error, RK_INVALID, "cannot read %s: %s", path.text, strerror(errno));
    char *line = NULL;
    size_t size = 0;
    rk_status status = RK_OK;
    while (status == RK_OK && getline(&line, &size, file) >= 0) {
        char name[1024];
        const char *text = line + (strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
        if (sscanf(text, " # include %*1[\"<]%1023[^\">\n]", name) != 1)
            sources->is_case |= has_identifier(line, "RK_CASE");
        else if (strcmp(name, "harness/case/case.h") == 0)
            sources->is_case = true;
        else
            status = add_header(sources, path, name, error);
    }
    free(line);
    fclose(file);
    return status;
}

rk_status rk_find_case_sources(rk_case_sources *sources, const char *folder, const char *name,
                               rk_error *error) {
    *sources = (rk_case_sources){0};
    if (!realpath(folder, sources->folder.text))
        return rk_error_set(error, RK_INVALID, "cannot find %s: %s", folder, strerror(errno));
    rk_path parent = sources->folder;
    *strrchr(parent.text, '/') = '\0';
    if (fnmatch("*/cases", parent.text, 0) == 0)
        sources->root = rk_path_of("%s/..", parent.text);

    rk_path path = rk_path_of("%s/%s", sources->folder.text, name);
    if (!is_regular(path.text) || is_shared_code(path))
        return RK_OK;
    rk_status status = add_once(sources, path) ? RK_OK : rk_error_no_memory(error);
    for (int i = 0; i < sources->files.count && status == RK_OK; i++)
        status = scan(sources, sources->files.items[i], error);
    return status;
}

rk_path rk_locate_identifier(const rk_case_sources *sources, const char *identifier) {
    RK_EACH(file, sources->files) {
        int line = first_line_with(file->text, identifier);
        if (line)
            return rk_path_of("%s:%d", file->text, line);
    }
    return sources->files.items[0];
}
