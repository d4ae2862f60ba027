#include "harness/diagnose/flight_recorder/operation.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/operation_family.h"

static void read_dtype(const rk_parsed *name, char *buffer, size_t size) {
    static const char *const names[][2] = {
        {"Float", "f32"},
        {"BFloat16", "bf16"},
        {"Half", "f16"},
        {"Double", "f64"},
        {"Long", "i64"},
        {"Int", "i32"},
        {"Short", "i16"},
        {"Char", "i8"},
        {"Byte", "u8"},
        {"Bool", "bool"},
        {"ComplexFloat", "c64"},
        {"ComplexDouble", "c128"},
        {"Float8_e4m3fn", "f8e4m3"},
        {"Float8_e5m2", "f8e5m2"},
    };
    for (int i = 0; i < RK_LENGTH(names); i++)
        if (rk_parsed_says(name, names[i][0])) {
            rk_text_copy(buffer, size, names[i][1]);
            return;
        }
    rk_parsed_copy_text(name, buffer, size);
}

// Several tensors, or one of more axes than ours have, count as one flat tensor.
static bool read_shape(rk_dump *dump, const rk_parsed *tensors, rk_shape *shape) {
    if (tensors && tensors->kind != RK_PARSED_LIST)
        return false;
    int64_t total = 0;
    bool flat = rk_parsed_length(tensors) != 1;
    for (int i = 0; i < rk_parsed_length(tensors); i++) {
        const rk_parsed *extents = rk_dump_visit(dump, rk_parsed_at(tensors, i));
        if (!extents || extents->kind != RK_PARSED_LIST)
            return false;
        flat = flat || extents->count > RK_MAX_AXES;
        int64_t count = 1;
        int64_t bound = 1; // leaves out the zeros, which would hide an overflow
        for (int axis = 0; axis < extents->count; axis++) {
            int64_t extent = rk_dump_integer(extents->items[axis], -1);
            if (extent < 0 || extent > RK_MAX_ELEMENTS / bound)
                return false;
            bound *= extent ? extent : 1;
            count *= extent;
            if (!flat)
                shape->extent[shape->axes++] = extent;
        }
        total += count;
        if (total > RK_MAX_ELEMENTS)
            return false;
    }
    if (flat)
        shape->extent[shape->axes++] = total;
    return true;
}

// " 0->1" or " 1<-0": its own rank comes first in both.
static void read_ends(const char *text, rk_dumped_operation *operation) {
    char *rest = NULL;
    long own = strtol(text, &rest, 10);
    bool has_arrow = rest > text && (strncmp(rest, "->", 2) == 0 || strncmp(rest, "<-", 2) == 0);
    long peer = has_arrow && isdigit((unsigned char)rest[2]) ? strtol(rest + 2, NULL, 10) : -1;
    if (own >= 0 && own < RK_MAX_SNAPSHOT_RANKS && peer >= 0 && peer < RK_MAX_SNAPSHOT_RANKS) {
        operation->own = (int)own;
        operation->peer = (int)peer;
    }
}

rk_status rk_read_operation(rk_dump *dump, const rk_parsed *entry, rk_dumped_operation *operation) {
    memset(operation, 0, sizeof *operation); // the call is a key, so its padding counts
    char title[96];
    rk_parsed_copy_text(rk_parsed_field(entry, "profiling_name"), title, sizeof title);
    char *name = strchr(title, ':');
    if (!name || !name[1])
        return rk_error_set(dump->error, RK_INVALID,
                            "its profiling_name is not like \"nccl:all_reduce\"");
    *name++ = '\0';
    name += *name == '_';
    rk_text_copy(operation->backend, sizeof operation->backend, title);
    const rk_operation_family *family = rk_family_of(name);
    operation->own = operation->peer = -1;
    if (!rk_is_collective(family->op))
        read_ends(name + strcspn(name, " "), operation);

    const rk_parsed *sizes[] = {rk_dump_visit(dump, rk_parsed_field(entry, "input_sizes")),
                                rk_dump_visit(dump, rk_parsed_field(entry, "output_sizes"))};
    rk_shape shapes[2];
    memset(shapes, 0, sizeof shapes);
    if (!read_shape(dump, sizes[0], &shapes[0]) || !read_shape(dump, sizes[1], &shapes[1]))
        return rk_error_set(dump->error, RK_INVALID, "its sizes are not lists of tensors' extents");
    operation->closes_batch = strstr(name, "coalesced") && rk_parsed_length(sizes[0]) == 0;

    // NCCL records a scatter backwards: what a rank gets is its one input.
    bool is_backwards = strcmp(name, "scatter") == 0 && strcmp(title, "gloo") != 0 &&
                        rk_parsed_length(sizes[0]) == 1;
    int side = family->rule == RK_BY_OUTPUT && !is_backwards;
    rk_signature *signature = &operation->call.signature;
    signature->op = family->op;
    signature->peer = -1;
    memcpy(&signature->shape, &shapes[side], sizeof signature->shape);
    signature->foreign.any_size = family->rule == RK_ANY_SIZE || rk_parsed_length(sizes[side]) == 0;
    rk_text_copy(signature->foreign.op, sizeof signature->foreign.op,
                 family->name ? family->name : name);
    if (family->op != RK_BARRIER)
        read_dtype(rk_parsed_at(rk_parsed_field(entry, side ? "output_dtypes" : "input_dtypes"), 0),
                   signature->foreign.dtype, sizeof signature->foreign.dtype);
    operation->call.needs_all = family->needs_all;
    if (family->op == RK_ALL_GATHER && family->rule == RK_BY_INPUT) {
        int64_t part = rk_shape_count(shapes[0]);
        int64_t whole = operation->call.gathered = rk_shape_count(shapes[1]);
        bool stacked = shapes[1].axes == shapes[0].axes + 1 && part > 0 &&
                       whole / part == shapes[1].extent[0] && whole / part <= RK_MAX_SNAPSHOT_RANKS;
        operation->gathered_from = stacked ? (int)(whole / part) : 0;
    }
    return RK_OK;
}
