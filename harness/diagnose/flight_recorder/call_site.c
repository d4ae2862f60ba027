#include "harness/diagnose/flight_recorder/call_site.h"

#include <inttypes.h>
#include <string.h>

typedef enum { FRAMEWORK, LIBRARY, USER } owner;

static bool contains(const rk_parsed *text, const char *part) {
    return memmem(text->text, text->count, part, strlen(part)) != NULL;
}

// Dumps that are passed on often have their paths cut to base names.
static bool is_bare_torch_file(const rk_parsed *file, const rk_parsed *function) {
    static const char *const files[] = {"distributed_c10d.py", "c10d_logger.py", "module.py",
                                        "_tensor.py",          "_functions.py",  "function.py",
                                        "_contextlib.py",      "_ops.py"};
    static const char *const common_files[] = {"distributed.py", "utils.py", "graph.py",
                                               "__init__.py", "batchnorm.py"};
    for (int i = 0; i < RK_LENGTH(files); i++)
        if (rk_parsed_says(file, files[i]))
            return true;
    bool is_inner = function && function->kind == RK_PARSED_TEXT && function->count > 0 &&
                    (function->text[0] == '_' || rk_parsed_says(function, "forward") ||
                     rk_parsed_says(function, "backward"));
    for (int i = 0; is_inner && i < RK_LENGTH(common_files); i++)
        if (rk_parsed_says(file, common_files[i]))
            return true;
    return false;
}

// With C++ stacks switched on, the frames of PyTorch and of the interpreter come before Python's.
static bool is_native(const rk_parsed *file) {
    static const char *const endings[] = {".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".so", "??"};
    for (int i = 0; i < RK_LENGTH(endings); i++) {
        int length = (int)strlen(endings[i]);
        if (file->count >= length &&
            memcmp(file->text + file->count - length, endings[i], length) == 0)
            return true;
    }
    return false;
}

static owner owner_of(const rk_parsed *file, const rk_parsed *function) {
    if (is_native(file))
        return FRAMEWORK;
    if (contains(file, "-packages/"))
        return contains(file, "-packages/torch/") ? FRAMEWORK : LIBRARY;
    // A build from source, and Python's own files.
    static const char *const marks[] = {
        "/torch/distributed/", "/torch/nn/", "/torch/autograd/", "/torch/utils/", "/torch/_",
        "/lib/python3",        "<frozen "};
    for (int i = 0; i < RK_LENGTH(marks); i++)
        if (contains(file, marks[i]))
            return FRAMEWORK;
    return is_bare_torch_file(file, function) ? FRAMEWORK : USER;
}

static void write_line(const rk_parsed *frame, rk_label *label) {
    if (!frame)
        return;
    enum { ROOM_FOR_LINE = 22 };
    rk_parsed_copy_text(rk_parsed_field(frame, "filename"), label->text,
                        sizeof label->text - ROOM_FOR_LINE);
    rk_text_append(label->text, sizeof label->text, ":%" PRId64,
                   rk_dump_integer(rk_parsed_field(frame, "line"), 0));
}

// A pickle shares its frames among all its entries, so each is looked at about once.
static const rk_known_frame *know_frame(rk_dump *dump, const rk_parsed *frame) {
    enum { LONGEST_PATH = 4096 };
    rk_known_frame *known = &dump->frames[(uintptr_t)frame / sizeof *frame % RK_KNOWN_FRAMES];
    if (known->frame == frame)
        return known;
    *known = (rk_known_frame){.frame = frame, .owner = FRAMEWORK};
    const rk_parsed *file = rk_parsed_field(rk_dump_visit(dump, frame), "filename");
    if (!file || file->kind != RK_PARSED_TEXT || !file->count || file->count > LONGEST_PATH)
        return known;
    enum { BYTES_A_STEP = 16 };
    dump->allowance -= file->count / BYTES_A_STEP; // frames can evict each other from the cache
    known->owner = owner_of(file, rk_parsed_field(frame, "name"));
    if (contains(file, "/parallel/distributed.py") || rk_parsed_says(file, "distributed.py"))
        known->wrapper = "DDP";
    else if (contains(file, "/fsdp/"))
        known->wrapper = "FSDP";
    return known;
}

void rk_read_call_site(rk_dump *dump, const rk_parsed *frames, rk_snapshot_call_site *site) {
    enum { MOST_FRAMES = 256 };
    memset(site, 0, sizeof *site);
    const rk_parsed *found[USER + 1][2] = {0}; // each owner's innermost two
    for (int i = 0; i < rk_parsed_length(frames) && i < MOST_FRAMES && !found[USER][1]; i++) {
        const rk_known_frame *known = know_frame(dump, rk_parsed_at(frames, i));
        const rk_parsed **owned = found[known->owner];
        if (!owned[1])
            owned[owned[0] != NULL] = known->frame;
        if (known->wrapper && !found[USER][0] && !found[LIBRARY][0] && !site->through[0])
            rk_text_copy(site->through, sizeof site->through, known->wrapper);
    }
    // A program that is itself installed has only a library's frames.
    owner best = found[USER][0] ? USER : LIBRARY;
    write_line(found[best][0], &site->line);
    write_line(found[best][1], &site->caller);
}
