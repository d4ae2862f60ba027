#include "harness/case/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/base/cache_folder.h"
#include "harness/base/plugins.h"
#include "harness/base/version.h"
#include "runtime/base/file.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

// The language and the arithmetic of a built-in case. Hidden visibility keeps a case's function
// from being replaced by one of the same name in Rankle or the C library.
static const char *const flags[] = {"-std=c11",
                                    "-D_GNU_SOURCE",
                                    "-ffp-contract=off",
                                    "-O2",
                                    "-fPIC",
                                    "-fvisibility=hidden",
                                    "-Wall",
                                    "-Werror=implicit-function-declaration",
                                    "-Werror=incompatible-pointer-types",
                                    "-Werror=int-conversion",
                                    "-Werror=return-type",
                                    NULL};

enum { LARGEST_LIBRARY = 1 << 28 };

typedef RK_ARRAY(const char *) word_list;

typedef struct {
    const rk_case_sources *sources;
    rk_path headers, built_in; // the second has Rankle's cases/, which the user's own must hide
    rk_path compiler;          // CC, cut into words
    rk_path own_names, our_names,
        built_in_names; // options that shorten __FILE__, which findings quote
    word_list words;    // the compiler's, and then the arguments of every compilation
    int compiler_words;
} compilation;

static uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = rk_random_bits(hash, (unsigned char)bytes[i]);
    return hash;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text) + 1);
}

static bool add_words(word_list *list, const char *const *words) {
    while (*words && RK_PUSH(list, *words))
        words++;
    return !*words;
}

static rk_status find_headers(rk_path *headers, rk_error *error) {
    rk_path program;
    rk_path folder;
    if (rk_find_own_path(&program, &folder, error) != RK_OK)
        return error->status;
    *headers = rk_path_of("%s/include", folder.text);
    if (access(rk_path_of("%s/harness/case/case.h", headers->text).text, R_OK) == 0)
        return RK_OK;
    return rk_error_set(error, RK_SYSTEM,
                        "a case in C needs Rankle's headers, and %s does not have them; use "
                        "`make install` to move the program",
                        headers->text);
}

static rk_status prepare(compilation *self, rk_error *error) {
    if (find_headers(&self->headers, error) != RK_OK)
        return error->status;
    const rk_case_sources *sources = self->sources;
    const char *chosen = getenv("CC");
    self->compiler = rk_path_of("%s", chosen && chosen[strspn(chosen, " \t")] ? chosen : "cc");
    self->built_in = rk_path_of("%s/built-in", self->headers.text);
    self->built_in_names = rk_path_of("-fmacro-prefix-map=%s/=", self->built_in.text);
    self->our_names = rk_path_of("-fmacro-prefix-map=%s/=", self->headers.text);
    self->own_names =
        rk_path_of("-fmacro-prefix-map=%s/=%s%s/", sources->folder.text,
                   sources->root.text[0] ? "cases/" : "", strrchr(sources->folder.text, '/') + 1);
    bool ok = true;
    char *rest = NULL;
    for (char *word = strtok_r(self->compiler.text, " \t", &rest); word;
         word = strtok_r(NULL, " \t", &rest))
        ok = ok && add_words(&self->words, WORDS(word));
    self->compiler_words = self->words.count;
    ok = ok && add_words(&self->words, flags) &&
         add_words(&self->words,
                   WORDS(self->our_names.text, self->built_in_names.text, self->own_names.text)) &&
         add_words(&self->words, WORDS("-I", self->headers.text)) &&
         (!sources->root.text[0] || add_words(&self->words, WORDS("-I", sources->root.text))) &&
         add_words(&self->words, WORDS("-I", self->built_in.text));
    RK_EACH(file, sources->files)
        ok = ok && (!rk_is_c_file(file->text) || add_words(&self->words, WORDS(file->text)));
    return ok ? RK_OK : rk_error_no_memory(error);
}

// Runs the command, and adds what it prints to the hash. An errno, or 0.
static int spawn_and_wait(const char *const *words, uint64_t *hash, int *status) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    signal(SIGCHLD, SIG_DFL); // if it is ignored, wait statuses are lost
    pid_t child = 0;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int problem = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    char chunk[1 << 14];
    for (ssize_t size; (size = read(ends[0], chunk, sizeof chunk)) > 0;)
        *hash = hash_bytes(*hash, chunk, size);
    close(ends[0]);
    return problem || waitpid(child, status, 0) == child ? problem : errno;
}

// With the arguments of every compilation if `on_sources`, and then with `more`.
static rk_status run_compiler(const compilation *self, bool on_sources, const char *const *more,
                              uint64_t *hash, rk_error *error) {
    int count = on_sources ? self->words.count : self->compiler_words;
    word_list words = {0};
    bool ok = true;
    for (int i = 0; i < count && ok; i++)
        ok = RK_PUSH(&words, self->words.items[i]);
    ok = ok && add_words(&words, more);
    RK_EACH(word, words)
        *hash = hash_text(*hash, *word);
    int status = 0;
    int problem = ok && words.count > 0 && RK_PUSH(&words, NULL)
                      ? spawn_and_wait(words.items, hash, &status)
                      : ENOMEM;
    free(words.items);
    if (!problem && status == 0)
        return RK_OK;
    if (!problem && on_sources && WIFEXITED(status))
        return rk_error_set(error, RK_INVALID,
                            "the case does not compile; the compiler's messages are above");
    return rk_error_set(error, RK_SYSTEM,
                        "a case in C needs a C compiler, and '%s' does not run (%s); install gcc "
                        "or clang, or name one in CC",
                        self->words.items[0], problem ? strerror(problem) : "it failed");
}

// From this build, the compiler's version and arguments, and the preprocessed sources, which have
// every header in them.
static rk_status name_library(const compilation *self, rk_label *name, rk_error *error) {
    uint64_t hash = hash_text(hash_text(0, rk_build_version()), rk_case_library_entry);
    if (run_compiler(self, false, WORDS("--version"), &hash, error) != RK_OK ||
        run_compiler(self, true, WORDS("-E", "-w"), &hash, error) != RK_OK)
        return error->status;
    *name = rk_label_of("rankle-case-%016" PRIx64 ".so", hash);
    return RK_OK;
}

static rk_status refuse_cache(const char *cache, const char *reason, rk_error *error) {
    return rk_error_set(error, RK_SYSTEM,
                        "cannot keep compiled cases in %s (%s); set XDG_CACHE_HOME to a folder "
                        "that you can write",
                        cache, reason);
}

// A file of the cache is a library and then its hash, since loading a damaged one would crash.
static bool read_cached(const char *path, rk_case_library *library) {
    rk_error ignored;
    uint64_t hash = 0;
    if (rk_file_read(path, LARGEST_LIBRARY, &library->bytes, &library->size, &ignored) == RK_OK &&
        library->size > sizeof hash) {
        library->size -= sizeof hash;
        memcpy(&hash, library->bytes + library->size, sizeof hash);
        if (hash == hash_bytes(0, library->bytes, library->size))
            return true;
    }
    free(library->bytes);
    library->bytes = NULL;
    return false;
}

static bool append(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "ae");
    bool is_written = file && fwrite(bytes, 1, size, file) == size;
    return file && fclose(file) == 0 && is_written;
}

// The library is made in a folder of this process's own and then renamed into the cache, so a
// concurrent run finds all of it or nothing.
static rk_status build_in(const char *scratch, const compilation *self, const char *cache,
                          rk_case_library *library, rk_error *error) {
    rk_path entry = rk_path_of("%s/entry.c", scratch);
    rk_path output = rk_path_of("%s/library.so", scratch);
    rk_path soname = rk_path_of("-Wl,-soname,%s", library->name.text);
    if (!append(entry.text, rk_case_library_entry, strlen(rk_case_library_entry)))
        return refuse_cache(cache, strerror(errno), error);
    rk_label name_afterwards;
    if (run_compiler(self, true,
                     WORDS(entry.text, "-g", "-shared", soname.text, "-lm", "-o", output.text),
                     &(uint64_t){0}, error) != RK_OK ||
        rk_file_read(output.text, LARGEST_LIBRARY, &library->bytes, &library->size, error) !=
            RK_OK ||
        name_library(self, &name_afterwards, error) != RK_OK)
        return error->status;
    if (strcmp(name_afterwards.text, library->name.text) != 0) // a source was saved meanwhile
        return RK_OK;
    uint64_t hash = hash_bytes(0, library->bytes, library->size);
    if (!append(output.text, &hash, sizeof hash) ||
        rename(output.text, rk_path_of("%s/%s", cache, library->name.text).text) != 0)
        return refuse_cache(cache, strerror(errno), error);
    return RK_OK;
}

static rk_status fetch_or_build(const compilation *self, rk_case_library *library,
                                rk_error *error) {
    rk_path cache;
    if (name_library(self, &library->name, error) != RK_OK)
        return error->status;
    if (!rk_find_cache_folder("cases", &cache))
        return refuse_cache("~/.cache", "HOME is not set", error);
    if (read_cached(rk_path_of("%s/%s", cache.text, library->name.text).text, library))
        return RK_OK;
    rk_path scratch = rk_path_of("%s/building-XXXXXX", cache.text);
    rk_error reason;
    if (rk_make_folders(cache.text, &reason) != RK_OK)
        return refuse_cache(cache.text, reason.message, error);
    if (!mkdtemp(scratch.text))
        return refuse_cache(cache.text, strerror(errno), error);
    rk_status status = build_in(scratch.text, self, cache.text, library, error);
    rk_remove_folder(scratch.text);
    return status;
}

rk_status rk_compile_case(const rk_case_sources *sources, rk_case_library *library,
                          rk_error *error) {
    *library = (rk_case_library){0};
    compilation self = {.sources = sources};
    rk_status status = prepare(&self, error);
    if (status == RK_OK)
        status = fetch_or_build(&self, library, error);
    free(self.words.items);
    return status;
}
