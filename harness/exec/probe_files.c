#include "harness/exec/probe_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/array.h"

// clang-format off
#define PROBE_FILES(each) \
    each(sitecustomize) each(rankle_channel) each(rankle_collectives) each(rankle_ledger) \
    each(rankle_noise) each(rankle_parameters) each(rankle_probe) each(rankle_samples) \
    each(rankle_shield) each(rankle_warm)

// The assembler reads each file in.
#define DEFINE_TEXT(name) \
    __asm__(".pushsection .rodata\n" #name "_text: .incbin \"harness/exec/probe/" #name ".py\"\n" \
            ".byte 0\n.popsection"); \
    extern const char name##_text[] __attribute__((visibility("hidden")));
#define LIST_FILE(name) {#name ".py", name##_text},

PROBE_FILES(DEFINE_TEXT)
static const struct {
    const char *name, *text;
} files[] = {PROBE_FILES(LIST_FILE)};
// clang-format on

static bool write_file(const char *path, const char *text) {
    FILE *stream = fopen(path, "w");
    if (!stream)
        return false;
    bool is_written = fputs(text, stream) >= 0;
    return fclose(stream) == 0 && is_written;
}

rk_status rk_unpack_probe(rk_path *folder, rk_error *error) {
    // It goes on the PYTHONPATH of ranks that may run in any folder.
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || strchr(parent, ':'))
        parent = "/tmp";
    *folder = rk_path_of("%s/rankle-probe-XXXXXX", parent);
    bool is_whole = mkdtemp(folder->text);
    if (!is_whole)
        folder->text[0] = '\0';
    for (int i = 0; is_whole && i < RK_LENGTH(files); i++)
        is_whole = write_file(rk_path_of("%s/%s", folder->text, files[i].name).text, files[i].text);
    return is_whole ? RK_OK
                    : rk_error_set(error, RK_SYSTEM, "cannot write the probe into %s: %s", parent,
                                   strerror(errno));
}
