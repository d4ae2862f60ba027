#include "harness/pytorch/exec/rank_log.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/random.h"

enum { MOST_ENTRIES = 4096, MOST_NORMS = 8192 };

static void forget_tensors(rk_logged_tensors *tensors, int count) {
    for (int i = 0; i < count; i++)
        free(tensors->items[i].values);
    tensors->count -= count;
    if (tensors->count > 0)
        memmove(tensors->items, tensors->items + count, tensors->count * sizeof *tensors->items);
}

void rk_rank_log_close(rk_rank_log *log) {
    RK_EACH(group, log->groups)
        free(group->members);
    forget_tensors(&log->norms, log->norms.count);
    forget_tensors(&log->last_norms, log->last_norms.count);
    free(log->groups.items);
    free(log->ledger.items);
    free(log->norms.items);
    free(log->last_norms.items);
}

bool rk_rank_log_is_full(const rk_rank_log *log) {
    return log->ledger.count >= MOST_ENTRIES || log->norms.count >= MOST_NORMS;
}

// What is still in flight stays, and the probe follows too few for that to fill the ledger.
void rk_rank_log_forget(rk_rank_log *log) {
    if (log->norms.count >= MOST_NORMS)
        forget_tensors(&log->norms, log->norms.count - MOST_NORMS / 2);
    if (log->ledger.count < MOST_ENTRIES)
        return;
    int kept = 0;
    for (int i = 0; i < log->ledger.count; i++)
        if (i >= log->ledger.count - MOST_ENTRIES / 2 ||
            (log->ledger.items[i].end == 0 && kept < MOST_ENTRIES / 4))
            log->ledger.items[kept++] = log->ledger.items[i];
    log->ledger.count = kept;
}

static int has_ticket(const void *ticket, const void *item) {
    return RK_COMPARE(*(const rk_ticket *)ticket, ((const rk_logged_entry *)item)->entry.batch);
}

const rk_logged_entry *rk_rank_log_entry(const rk_rank_log *log, rk_ticket ticket) {
    if (log->ledger.count == 0)
        return NULL;
    return bsearch(&ticket, log->ledger.items, log->ledger.count, sizeof(rk_logged_entry),
                   has_ticket);
}

void rk_rank_log_begin_program(rk_rank_log *log, const char *pytorch) {
    if (log->ledger.count > 0)
        log->earlier_tickets = log->ledger.items[log->ledger.count - 1].entry.batch;
    log->earlier_trainings += log->is_training;
    log->is_training = false;
    log->exit = (rk_exit_event){0};
    log->awaited = log->failed_wait = log->cut_off_in = 0;
    log->pytorch = rk_label_of("%s", pytorch);
    log->is_connected = true;
}

static bool tells_of_a_lost_peer(const char *message) {
    static const char *const phrases[] = {"Connection closed by peer", "Connection reset by peer",
                                          "Broken pipe", "remote process exited"};
    for (int i = 0; i < RK_LENGTH(phrases); i++)
        if (strstr(message, phrases[i]))
            return true;
    return false;
}

void rk_rank_log_fail(rk_rank_log *log, const char *message, const char *location) {
    log->exit.status = RK_SYSTEM;
    rk_copy_keeping_end(log->exit.message, sizeof log->exit.message, message);
    rk_text_copy(log->exit.location, sizeof log->exit.location, location);
    rk_ticket last = log->ledger.count ? log->ledger.items[log->ledger.count - 1].entry.batch : -1;
    log->cut_off_in = !tells_of_a_lost_peer(message) ? 0
                      : log->failed_wait             ? log->failed_wait
                                                     : last;
}

// Reading messages. Each `parse_` is false for a damaged one, or if memory ran out.

typedef struct {
    rk_rank_log *log;
    json_t *fields;
    double time;
} message;

static const char *text_in(const message *received, const char *key) {
    const char *text = json_string_value(json_object_get(received->fields, key));
    return text ? text : "";
}

static int64_t number_in(const message *received, const char *key) {
    return json_integer_value(json_object_get(received->fields, key));
}

// 0 stays 0, which is none.
static rk_ticket ticket_of(const rk_rank_log *log, const json_t *number) {
    json_int_t own = json_integer_value(number);
    return own > 0 && own < INT64_MAX - log->earlier_tickets ? log->earlier_tickets + own : 0;
}

static rk_ticket ticket_in(const message *received) {
    return ticket_of(received->log, json_object_get(received->fields, "ticket"));
}

#define COPY_TEXT(array, received, key) rk_text_copy(array, sizeof(array), text_in(received, key))

static bool parse_world(const message *received) {
    received->log->worlds++;
    return true;
}

static uint64_t group_in(const message *received, const char *key) {
    return rk_rng_for(received->log->worlds, text_in(received, key)).key;
}

static bool parse_group(const message *received) {
    const json_t *members = json_object_get(received->fields, "members");
    int size = (int)json_array_size(members);
    rk_logged_group group = {
        {.id = group_in(received, "key")}, calloc(size + 1, sizeof(int)), size};
    COPY_TEXT(group.about.name, received, "name");
    for (int i = 0; group.members && i < size; i++)
        group.members[i] = (int)json_integer_value(json_array_get(members, i));
    if (group.members && RK_PUSH(&received->log->groups, group))
        return true;
    free(group.members);
    return false;
}

static bool read_signature(const message *received, rk_signature *signature) {
    const json_t *shape = json_object_get(received->fields, "shape");
    signature->shape.axes = (int)json_array_size(shape);
    for (int axis = 0; axis < signature->shape.axes && axis < RK_MAX_AXES; axis++)
        signature->shape.extent[axis] = json_integer_value(json_array_get(shape, axis));
    signature->peer =
        json_object_get(received->fields, "peer") ? (int)number_in(received, "peer") : -1;
    signature->foreign.any_size = json_is_true(json_object_get(received->fields, "any_size"));
    COPY_TEXT(signature->foreign.op, received, "op");
    COPY_TEXT(signature->foreign.dtype, received, "dtype");
    COPY_TEXT(signature->foreign.reduction, received, "reduction");
    for (signature->op = 0; signature->op < RK_COMM_OPS; signature->op++)
        if (strcmp(rk_comm_op_name(signature->op), text_in(received, "like")) == 0)
            return signature->shape.axes <= RK_MAX_AXES;
    return false;
}

static bool parse_post(const message *received) {
    rk_logged_entry posted = {.entry = {.group = group_in(received, "group"),
                                        .sequence = number_in(received, "sequence"),
                                        .batch = ticket_in(received)},
                              .step = received->log->step,
                              .start = received->time};
    COPY_TEXT(posted.entry.location, received, "at");
    if (!json_is_true(json_object_get(received->fields, "is_setup")))
        received->log->has_communicated = true;
    return read_signature(received, &posted.entry.signature) &&
           RK_PUSH(&received->log->ledger, posted);
}

static bool parse_wait(const message *received) {
    received->log->awaited = ticket_in(received);
    return true;
}

static bool parse_step(const message *received) {
    received->log->is_paused = false;
    received->log->last_step_at = received->time;
    if (received->log->step == 0)
        received->log->first_step_at = received->time;
    received->log->step += received->log->step < INT32_MAX;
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

static bool add_tensor(rk_logged_tensors *tensors, const char *name, int step, rk_dtype dtype,
                       const char *digits, size_t count) {
    rk_logged_tensor tensor = {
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

static bool read_norms(const message *received, rk_logged_tensors *tensors) {
    const json_t *names = json_object_get(received->fields, "names");
    const json_t *steps = json_object_get(received->fields, "steps");
    const char *norms = text_in(received, "norms");
    int earlier = received->log->earlier_trainings;
    bool is_sound = strlen(norms) == json_array_size(names) * DIGITS;
    for (size_t i = 0; is_sound && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        int step = (int)json_integer_value(json_array_get(steps, i));
        rk_label program = earlier ? rk_label_of("in program %d, ", earlier + 1) : (rk_label){""};
        is_sound = name && add_tensor(tensors, rk_label_of("%s%s", program.text, name).text, step,
                                      RK_F64, norms + i * DIGITS, 1);
    }
    received->log->is_training = true;
    return is_sound;
}

static bool parse_replicas(const message *received) {
    return read_norms(received, &received->log->norms);
}

static bool parse_last(const message *received) {
    return read_norms(received, &received->log->last_norms);
}

static bool parse_failed_wait(const message *received) {
    received->log->failed_wait = ticket_in(received);
    return true;
}

static bool parse_failure(const message *received) {
    rk_rank_log_fail(received->log, text_in(received, "message"), text_in(received, "at"));
    return true;
}

static bool parse_pause(const message *received) {
    received->log->is_paused = true;
    return true;
}

static bool parse_exit(const message *received) {
    rk_excerpt *code = &received->log->exit_code;
    rk_copy_keeping_end(code->text, sizeof code->text, text_in(received, "code"));
    received->log->has_run_exit_handlers = true;
    return true;
}

bool rk_rank_log_add(rk_rank_log *log, json_t *fields, double time) {
    const message *received = &(message){log, fields, time};
    static const struct {
        const char *kind;
        bool (*parse)(const message *received);
    } kinds[] = {
        {"post", parse_post},         {"last", parse_last},
        {"wait", parse_wait},         {"step", parse_step},
        {"replicas", parse_replicas}, {"group", parse_group},
        {"world", parse_world},       {"wait_failed", parse_failed_wait},
        {"failure", parse_failure},   {"pause", parse_pause},
        {"exit", parse_exit},
    };
    // Any message may carry the tickets that have ended, and shows that the rank has moved on.
    const json_t *ended = json_object_get(received->fields, "ended");
    for (size_t i = 0; i < json_array_size(ended); i++) {
        rk_ticket ticket = ticket_of(log, json_array_get(ended, i));
        rk_logged_entry *entry = (rk_logged_entry *)rk_rank_log_entry(received->log, ticket);
        if (entry)
            entry->end = received->time;
    }
    received->log->awaited = 0;
    for (int i = 0; i < RK_LENGTH(kinds); i++)
        if (strcmp(text_in(received, "is"), kinds[i].kind) == 0)
            return kinds[i].parse(received);
    return false;
}
