#include "harness/pytorch/exec/rank_log.h"

#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "runtime/base/random.h"

enum { MOST_ENTRIES = 4096 };

void rk_rank_log_close(rk_rank_log *log) {
    RK_EACH(group, log->groups)
        free(group->members);
    for (int i = 0; i < RK_CALLS_WITH_PARAMETERS; i++)
        free(log->parameters[i]);
    free(log->groups.items);
    free(log->ledger.items);
}

bool rk_rank_log_is_full(const rk_rank_log *log) {
    return log->ledger.count >= MOST_ENTRIES;
}

// What is still in flight stays, and the probe follows too few for that to fill the ledger.
void rk_rank_log_forget(rk_rank_log *log) {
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
    log->other_wait_count = 0;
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
    return rk_text_in(received->fields, key);
}

static int64_t number_in(const message *received, const char *key) {
    return rk_integer_in(received->fields, key);
}

rk_ticket rk_rank_log_ticket(const rk_rank_log *log, const json_t *number) {
    json_int_t own = json_integer_value(number);
    return own > 0 && own < INT64_MAX - log->earlier_tickets ? log->earlier_tickets + own : 0;
}

static rk_ticket ticket_in(const message *received) {
    return rk_rank_log_ticket(received->log, json_object_get(received->fields, "ticket"));
}

#define COPY_TEXT(array, received, key) rk_text_copy(array, sizeof(array), text_in(received, key))

static bool parse_world(const message *received) {
    received->log->worlds++;
    return true;
}

uint64_t rk_rank_log_group_id(const rk_rank_log *log, const char *key) {
    return rk_rng_for(log->worlds, key).key;
}

static uint64_t group_in(const message *received, const char *key) {
    return rk_rank_log_group_id(received->log, text_in(received, key));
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

// Ranks that each make a group of themselves alone never meet, so all such groups count as alike.
static rk_roster roster_in(const message *received) {
    const json_t *members = json_object_get(received->fields, "roster");
    rk_roster roster = {.size = (int)json_array_size(members)};
    for (int i = 0; i < roster.size; i++) {
        int member = (int)json_integer_value(json_array_get(members, i));
        if (i < RK_LENGTH(roster.first))
            roster.first[i] = member;
        roster.digest = roster.size > 1 ? rk_random_bits(roster.digest + 1, member) : 0;
    }
    return roster;
}

static bool read_notes(const message *received, rk_logged_entry *posted) {
    rk_call_notes *notes = &posted->notes;
    COPY_TEXT(notes->purpose.text, received, "purpose");
    COPY_TEXT(notes->thread, received, "thread");
    notes->is_from_anyone = json_is_true(json_object_get(received->fields, "from_anyone"));
    notes->is_optional = json_is_true(json_object_get(received->fields, "is_optional"));
    const char *names = text_in(received, "parameters");
    if (!names[0])
        return true;
    if (json_is_true(json_object_get(received->fields, "must_agree")))
        notes->digest = rk_rng_for(0, names).key;
    char **kept = &received->log->parameters[posted->entry.batch % RK_CALLS_WITH_PARAMETERS];
    rk_logged_entry *ledger = received->log->ledger.items;
    for (int i = received->log->ledger.count - 1; *kept && i >= 0; i--)
        if (ledger[i].notes.parameters == *kept) {
            ledger[i].notes.parameters = NULL;
            break;
        }
    free(*kept);
    notes->parameters = *kept = strdup(names);
    return *kept;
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
    posted.entry.signature.roster = roster_in(received);
    return read_signature(received, &posted.entry.signature) && read_notes(received, &posted) &&
           RK_PUSH(&received->log->ledger, posted);
}

// NULL if it has been forgotten.
static rk_logged_entry *entry_listed(rk_rank_log *log, const json_t *tickets, size_t index) {
    return (rk_logged_entry *)rk_rank_log_entry(
        log, rk_rank_log_ticket(log, json_array_get(tickets, index)));
}

static void mark_entries(rk_rank_log *log, const json_t *tickets, bool is_batch) {
    for (size_t i = 0; i < json_array_size(tickets); i++) {
        rk_logged_entry *logged = entry_listed(log, tickets, i);
        if (logged)
            *(is_batch ? &logged->is_awaited_too : &logged->notes.is_behind_wait) = true;
        log->has_marks = true;
    }
}

static void end_wait(rk_rank_log *log) {
    if (log->has_marks)
        RK_EACH(logged, log->ledger)
            logged->is_awaited_too = logged->notes.is_behind_wait = false;
    log->has_marks = false;
    log->awaited = 0;
}

static bool parse_wait(const message *received) {
    rk_rank_log *log = received->log;
    log->awaited = ticket_in(received);
    mark_entries(log, json_object_get(received->fields, "batch"), true);
    mark_entries(log, json_object_get(received->fields, "behind"), false);
    log->has_threads = json_is_true(json_object_get(received->fields, "has_threads"));
    const json_t *others = json_object_get(received->fields, "others");
    log->other_wait_count = 0;
    for (size_t i = 0; i < json_array_size(others) && i < RK_MOST_OTHER_WAITS; i++) {
        const message *other = &(message){log, json_array_get(others, i), received->time};
        rk_other_wait *wait = &log->other_waits[log->other_wait_count++];
        wait->ticket = ticket_in(other);
        wait->is_main = json_is_true(json_object_get(other->fields, "is_main"));
        COPY_TEXT(wait->what, other, "what");
        COPY_TEXT(wait->location, other, "at");
    }
    return true;
}

static bool parse_step(const message *received) {
    received->log->is_paused = false;
    received->log->last_step_at = received->time;
    if (received->log->step == 0)
        received->log->first_step_at = received->time;
    received->log->is_training = true;
    received->log->step += received->log->step < INT32_MAX;
    return true;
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
        {"post", parse_post},       {"wait", parse_wait},   {"step", parse_step},
        {"group", parse_group},     {"world", parse_world}, {"wait_failed", parse_failed_wait},
        {"failure", parse_failure}, {"pause", parse_pause}, {"exit", parse_exit},
    };
    // Any message may carry the tickets that have ended, and shows that the rank has moved on.
    const json_t *ended = json_object_get(received->fields, "ended");
    for (size_t i = 0; i < json_array_size(ended); i++) {
        rk_logged_entry *entry = entry_listed(log, ended, i);
        if (entry)
            entry->end = received->time;
    }
    end_wait(log);
    for (int i = 0; i < RK_LENGTH(kinds); i++)
        if (strcmp(text_in(received, "is"), kinds[i].kind) == 0)
            return kinds[i].parse(received);
    return false;
}
