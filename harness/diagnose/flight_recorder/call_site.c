#include "harness/diagnose/flight_recorder/call_site.h"

#include <inttypes.h>
#include <string.h>

#include "harness/diagnose/code_owner.h"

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
    *known = (rk_known_frame){.frame = frame, .owner = RK_FRAMEWORK_CODE};
    const rk_parsed *file = rk_parsed_field(rk_dump_visit(dump, frame), "filename");
    if (!file || file->kind != RK_PARSED_TEXT || !file->count || file->count > LONGEST_PATH)
        return known;
    enum { BYTES_A_STEP = 16 };
    dump->allowance -= file->count / BYTES_A_STEP; // frames can evict each other from the cache
    char path[LONGEST_PATH + 1];
    rk_label function;
    rk_parsed_copy_text(file, path, sizeof path);
    rk_parsed_copy_text(rk_parsed_field(frame, "name"), function.text, sizeof function.text);
    known->owner = rk_owner_of(path, function.text);
    known->wrapper = rk_wrapper_of(path);
    return known;
}

void rk_read_call_site(rk_dump *dump, const rk_parsed *frames, rk_snapshot_call_site *site) {
    enum { MOST_FRAMES = 256 };
    memset(site, 0, sizeof *site);
    const rk_parsed *found[RK_USER_CODE + 1][2] = {0}; // each owner's innermost two
    for (int i = 0; i < rk_parsed_length(frames) && i < MOST_FRAMES && !found[RK_USER_CODE][1];
         i++) {
        const rk_known_frame *known = know_frame(dump, rk_parsed_at(frames, i));
        const rk_parsed **owned = found[known->owner];
        if (!owned[1])
            owned[owned[0] != NULL] = known->frame;
        if (known->wrapper && !found[RK_USER_CODE][0] && !found[RK_LIBRARY_CODE][0] &&
            !site->through[0])
            rk_text_copy(site->through, sizeof site->through, known->wrapper);
    }
    // A program that is itself installed has only a library's frames.
    rk_code_owner best = found[RK_USER_CODE][0] ? RK_USER_CODE : RK_LIBRARY_CODE;
    write_line(found[best][0], &site->line);
    write_line(found[best][1], &site->caller);
}
