#include "harness/exec/testimony.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/base/random.h"

enum { MOST_ENTRIES = 4096, MOST_NORMS = 8192, LONGEST_LINE = 32 << 20 };

static void forget_tensors(rk_told_tensors *tensors, int count) {
    for (int i = 0; i < count; i++)
        free(tensors->items[i].values);
    tensors->count -= count;
    if (tensors->count > 0)
        memmove(tensors->items, tensors->items + count, tensors->count * sizeof *tensors->items);
}

void rk_testimony_close(rk_testimony *testimony) {
    RK_EACH(group, testimony->groups)
        free(group->members);
    forget_tensors(&testimony->norms, testimony->norms.count);
    forget_tensors(&testimony->last_norms, testimony->last_norms.count);
    forget_tensors(&testimony->samples, testimony->samples.count);
    for (int step = 0; step < RK_SAMPLED_STEPS; step++)
        json_decref(testimony->conditions[step]);
    free(testimony->groups.items);
    free(testimony->ledger.items);
    free(testimony->norms.items);
    free(testimony->last_norms.items);
    free(testimony->samples.items);
    free(testimony->unread);
}

bool rk_testimony_is_full(const rk_testimony *testimony) {
    return testimony->ledger.count >= MOST_ENTRIES || testimony->norms.count >= MOST_NORMS;
}

// What is still in flight stays, and the probe follows too few for that to fill the ledger.
void rk_testimony_forget(rk_testimony *testimony) {
    if (testimony->norms.count >= MOST_NORMS)
        forget_tensors(&testimony->norms, testimony->norms.count - MOST_NORMS / 2);
    if (testimony->ledger.count < MOST_ENTRIES)
        return;
    int kept = 0;
    for (int i = 0; i < testimony->ledger.count; i++)
        if (i >= testimony->ledger.count - MOST_ENTRIES / 2 ||
            (testimony->ledger.items[i].end == 0 && kept < MOST_ENTRIES / 4))
            testimony->ledger.items[kept++] = testimony->ledger.items[i];
    testimony->ledger.count = kept;
}

static int has_ticket(const void *ticket, const void *item) {
    return RK_COMPARE(*(const rk_ticket *)ticket, ((const rk_told_entry *)item)->entry.batch);
}

const rk_told_entry *rk_testimony_entry(const rk_testimony *testimony, rk_ticket ticket) {
    if (testimony->ledger.count == 0)
        return NULL;
    return bsearch(&ticket, testimony->ledger.items, testimony->ledger.count, sizeof(rk_told_entry),
                   has_ticket);
}

const char *rk_reason_against(const rk_testimony *testimony, rk_command_check check) {
    const char *reason = testimony->inapplicable[ffs((int)check) - 1].text;
    return reason[0] ? reason : NULL;
}

// Reading messages. Each `hear_` is false for a damaged one, or if memory ran out.

typedef struct {
    rk_testimony *testimony;
    json_t *fields;
    double time;
} message;

static const char *text_in(const message *told, const char *key) {
    const char *text = json_string_value(json_object_get(told->fields, key));
    return text ? text : "";
}

static int64_t number_in(const message *told, const char *key) {
    return json_integer_value(json_object_get(told->fields, key));
}

#define COPY_TEXT(array, told, key) rk_text_copy(array, sizeof(array), text_in(told, key))

static void rule_out(rk_testimony *testimony, const char *check, const char *reason) {
    for (int i = 0; i < RK_COMMAND_CHECKS; i++)
        if (strcmp(check, RK_COMMAND_CHECK_NAMES[i]) == 0 && !testimony->inapplicable[i].text[0])
            testimony->inapplicable[i] = rk_label_of("%s", reason);
}

// A rank may be a script that runs several programs in turn. Each numbers its tickets from 1.
static bool hear_hello(const message *told) {
    rk_testimony *testimony = told->testimony;
    if (testimony->step > 0) {
        rule_out(testimony, "replicas", "the command runs several programs");
        rule_out(testimony, "reference", "the command runs several programs");
    }
    testimony->ledger.count = 0;
    testimony->exit = (rk_exit_event){0};
    testimony->cut_off_in = 0;
    testimony->pytorch = rk_label_of("%s", text_in(told, "version"));
    return true;
}

static bool hear_world(const message *told) {
    told->testimony->worlds++;
    return true;
}

static uint64_t group_in(const message *told, const char *key) {
    return rk_rng_for(told->testimony->worlds, text_in(told, key)).key;
}

static bool hear_group(const message *told) {
    const json_t *members = json_object_get(told->fields, "members");
    int size = (int)json_array_size(members);
    rk_told_group group = {{.id = group_in(told, "key")}, calloc(size + 1, sizeof(int)), size};
    COPY_TEXT(group.about.name, told, "name");
    for (int i = 0; group.members && i < size; i++)
        group.members[i] = (int)json_integer_value(json_array_get(members, i));
    if (group.members && RK_PUSH(&told->testimony->groups, group))
        return true;
    free(group.members);
    return false;
}

static bool read_signature(const message *told, rk_signature *signature) {
    const json_t *shape = json_object_get(told->fields, "shape");
    signature->shape.axes = (int)json_array_size(shape);
    for (int axis = 0; axis < signature->shape.axes && axis < RK_MAX_AXES; axis++)
        signature->shape.extent[axis] = json_integer_value(json_array_get(shape, axis));
    signature->peer = json_object_get(told->fields, "peer") ? (int)number_in(told, "peer") : -1;
    signature->foreign.any_size = json_is_true(json_object_get(told->fields, "any_size"));
    COPY_TEXT(signature->foreign.op, told, "op");
    COPY_TEXT(signature->foreign.dtype, told, "dtype");
    COPY_TEXT(signature->foreign.reduction, told, "reduction");
    for (signature->op = 0; signature->op < RK_COMM_OPS; signature->op++)
        if (strcmp(rk_comm_op_name(signature->op), text_in(told, "like")) == 0)
            return signature->shape.axes <= RK_MAX_AXES;
    return false;
}

static bool hear_post(const message *told) {
    rk_told_entry posted = {.entry = {.group = group_in(told, "group"),
                                      .sequence = number_in(told, "sequence"),
                                      .batch = number_in(told, "ticket")},
                            .step = told->testimony->step,
                            .start = told->time};
    COPY_TEXT(posted.entry.location, told, "at");
    return read_signature(told, &posted.entry.signature) &&
           RK_PUSH(&told->testimony->ledger, posted);
}

static bool hear_wait(const message *told) {
    told->testimony->awaited = number_in(told, "ticket");
    return true;
}

static bool hear_step(const message *told) {
    told->testimony->step += told->testimony->step < INT32_MAX;
    return true;
}

enum { DIGITS = 2 * sizeof(double) };

static double decode(const char *digits) {
    unsigned char bytes[sizeof(double)];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = strtol((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    double value = 0;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static bool add_tensor(rk_told_tensors *tensors, const char *name, int step, rk_dtype dtype,
                       const char *digits, size_t count) {
    rk_told_tensor tensor = {
        .about = {.dtype = dtype, .shape = RK_SHAPE(count), .first_row = RK_WHOLE_TENSOR},
        .step = step,
        .values = calloc(count + 1, rk_dtype_size(dtype)),
    };
    rk_text_copy(tensor.about.name, sizeof tensor.about.name, name);
    for (size_t i = 0; tensor.values && i < count; i++)
        if (dtype == RK_F64)
            ((double *)tensor.values)[i] = decode(digits + i * DIGITS);
        else
            ((float *)tensor.values)[i] = (float)decode(digits + i * DIGITS);
    if (tensor.values && RK_PUSH(tensors, tensor))
        return true;
    free(tensor.values);
    return false;
}

static bool read_norms(const message *told, rk_told_tensors *tensors) {
    const json_t *names = json_object_get(told->fields, "names");
    const json_t *steps = json_object_get(told->fields, "steps");
    const char *norms = text_in(told, "norms");
    bool is_sound = strlen(norms) == json_array_size(names) * DIGITS;
    for (size_t i = 0; is_sound && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        int step = (int)json_integer_value(json_array_get(steps, i));
        is_sound = name && add_tensor(tensors, name, step, RK_F64, norms + i * DIGITS, 1);
    }
    return is_sound;
}

static bool hear_replicas(const message *told) {
    return read_norms(told, &told->testimony->norms);
}

static bool hear_last(const message *told) {
    return read_norms(told, &told->testimony->last_norms);
}

static bool hear_samples(const message *told) {
    rk_testimony *testimony = told->testimony;
    int step = testimony->step;
    if (step >= RK_SAMPLED_STEPS || testimony->conditions[step])
        return true; // of a later program
    testimony->conditions[step] = json_incref(told->fields);
    rk_dtype dtype = json_is_true(json_object_get(told->fields, "is_double")) ? RK_F64 : RK_F32;
    const char *name = NULL;
    json_t *digits = NULL;
    json_object_foreach(json_object_get(told->fields, "values"), name, digits) {
        if (!json_is_string(digits) ||
            !add_tensor(&testimony->samples, name, step, dtype, json_string_value(digits),
                        json_string_length(digits) / DIGITS))
            return false;
        json_string_set(digits, ""); // only the name is needed again
    }
    return true;
}

static bool hear_inapplicable(const message *told) {
    rule_out(told->testimony, text_in(told, "check"), text_in(told, "reason"));
    return true;
}

static bool hear_failure(const message *told) {
    rk_testimony *testimony = told->testimony;
    testimony->exit.status = RK_SYSTEM;
    COPY_TEXT(testimony->exit.message, told, "message");
    COPY_TEXT(testimony->exit.location, told, "at");
    testimony->cut_off_in = number_in(told, "ticket");
    return true;
}

static bool hear_message(const message *told) {
    static const struct {
        const char *kind;
        bool (*hear)(const message *told);
    } kinds[] = {
        {"post", hear_post},
        {"last", hear_last},
        {"wait", hear_wait},
        {"step", hear_step},
        {"replicas", hear_replicas},
        {"samples", hear_samples},
        {"group", hear_group},
        {"world", hear_world},
        {"hello", hear_hello},
        {"failure", hear_failure},
        {"inapplicable", hear_inapplicable},
    };
    // Any message may carry the tickets that have ended, and shows that the rank has moved on.
    const json_t *ended = json_object_get(told->fields, "ended");
    for (size_t i = 0; i < json_array_size(ended); i++) {
        rk_ticket ticket = json_integer_value(json_array_get(ended, i));
        rk_told_entry *entry = (rk_told_entry *)rk_testimony_entry(told->testimony, ticket);
        if (entry)
            entry->end = told->time;
    }
    told->testimony->awaited = 0;
    for (int i = 0; i < RK_LENGTH(kinds); i++)
        if (strcmp(text_in(told, "is"), kinds[i].kind) == 0)
            return kinds[i].hear(told);
    return false;
}

rk_status rk_testimony_hear(rk_testimony *testimony, const char *bytes, size_t size, double time,
                            rk_error *error) {
    size_t total = testimony->unread_size + size;
    if (total > LONGEST_LINE)
        return rk_error_set(error, RK_INVALID, "a message of the probe's is too long");
    char *text = realloc(testimony->unread, total + 1);
    if (!text)
        return rk_error_no_memory(error);
    testimony->unread = text;
    const char *line = text;
    const char *unseen = memcpy(text + testimony->unread_size, bytes, size);
    for (const char *end; (end = memchr(unseen, '\n', text + total - unseen));
         line = unseen = end + 1) {
        message told = {testimony, json_loadb(line, end - line, 0, NULL), time};
        bool is_sound = hear_message(&told);
        json_decref(told.fields);
        if (!is_sound)
            return rk_error_set(error, RK_INVALID, "a message of the probe's is damaged");
    }
    testimony->unread_size = text + total - line;
    memmove(text, line, testimony->unread_size);
    return RK_OK;
}
