#include "harness/pytorch/exec/probe_connections.h"

#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/exec/applied_checks.h"
#include "runtime/base/clock.h"

enum { MOST_WORLDS = 256, LARGEST_LAUNCHED_WORLD = 1024 };

// A connection's `world`, where it has none.
enum { NO_RANK = -1, SECOND_OF_ITS_RANK = -2 };

// A launcher raises an exception of its own once its other ranks have ended, and torchrun gives
// them 30 seconds.
#define SECONDS_OF_ONE_FAILURE 35.0

#define TORCHRUNS_EXCEPTION "ChildFailedError" // which names no cause

rk_status rk_worlds_add(rk_worlds *worlds, int size, const char *key, rk_error *error) {
    if (!RK_PUSH(&worlds->list, (rk_world){.key = rk_label_of("%s", key)}))
        return rk_error_no_memory(error);
    rk_job_log *log = &worlds->list.items[worlds->list.count - 1].log;
    rk_status status = rk_job_log_open(log, size, error);
    log->checks_off = worlds->checks_off;
    log->observer = worlds->observer;
    return status;
}

void rk_worlds_close(rk_worlds *worlds) {
    RK_EACH(world, worlds->list)
        rk_job_log_close(&world->log);
    free(worlds->list.items);
}

// -1 if it is missing, or no rank or size.
static int number_in(const json_t *message, const char *key) {
    const json_t *number = json_object_get(message, key);
    json_int_t value = json_is_integer(number) ? json_integer_value(number) : -1;
    return value < 0 || value > INT32_MAX ? -1 : (int)value;
}

static bool is_a(const json_t *message, const char *kind) {
    return strcmp(rk_text_in(message, "is"), kind) == 0;
}

static rk_status damaged(rk_error *error) {
    return rk_error_set(error, RK_INVALID, "a message of the probe's is damaged");
}

static void note_gap(rk_gaps *gaps, unsigned *lost_checks, const json_t *message) {
    const json_t *names = json_object_get(message, "checks");
    unsigned checks = names ? 0 : RK_ALL_CHECKS;
    for (size_t i = 0; i < json_array_size(names); i++)
        checks |= rk_check_named(json_string_value(json_array_get(names, i)));
    const char *extent = rk_text_in(message, "extent");
    (strcmp(extent, "part") == 0 ? rk_leave_out : rk_rule_out)(gaps, checks, "%s",
                                                               rk_text_in(message, "reason"));
    *lost_checks |= strcmp(extent, "lost") == 0 ? checks : 0;
}

static void admit(rk_worlds *self, rk_connection *connection, int world, const json_t *hello) {
    rk_job_log *log = &self->list.items[world].log;
    rk_rank_log *rank = &log->ranks[connection->rank];
    if (rank->step > 0)
        rk_rule_out(&log->gaps, RK_CHECK_REFERENCE, "the command runs several programs");
    rk_rank_log_begin_program(rank, rk_text_in(hello, "pytorch"));
    connection->world = world;
}

static void greet_started_rank(rk_worlds *self, rk_connection *connection, const json_t *hello) {
    rk_job_log *log = &self->list.items[0].log;
    int size = number_in(hello, "size");
    if (number_in(hello, "rank") == connection->rank && size == log->world_size) {
        if (log->ranks[connection->rank].is_connected)
            connection->world = SECOND_OF_ITS_RANK;
        else
            admit(self, connection, 0, hello);
        return;
    }
    bool is_descendant = connection->process != self->started[connection->rank];
    self->has_own_rank = self->has_own_rank || is_descendant;
    if (size > 1 && is_descendant) {
        self->has_own_launcher = true;
        return;
    }
    self->lost_checks = RK_ALL_CHECKS;
    rk_rule_out(&self->gaps, RK_ALL_CHECKS,
                "the program does not take its rank and world size from the environment");
}

// It belongs to the oldest world of its kind in which its place is still free.
static rk_status greet_launched_rank(rk_worlds *self, rk_connection *connection,
                                     const json_t *hello, rk_error *error) {
    int size = number_in(hello, "size");
    rk_label key = rk_label_of("%s", rk_text_in(hello, "job"));
    int index = 0;
    RK_EACH(world, self->list) {
        if (world->log.world_size == size && strcmp(world->key.text, key.text) == 0 &&
            !world->log.ranks[connection->rank].pytorch.text[0])
            break;
        index++;
    }
    if (size > LARGEST_LAUNCHED_WORLD || index == MOST_WORLDS) {
        rk_leave_out(&self->gaps, RK_ALL_CHECKS, "only %d jobs of up to %d ranks are watched",
                     MOST_WORLDS, LARGEST_LAUNCHED_WORLD);
        return RK_OK;
    }
    if (index == self->list.count && rk_worlds_add(self, size, key.text, error) != RK_OK)
        return error->status;
    admit(self, connection, index, hello);
    return RK_OK;
}

static rk_status greet(rk_worlds *self, rk_connection *connection, const json_t *hello,
                       rk_error *error) {
    if (!is_a(hello, "hello"))
        return damaged(error);
    if (number_in(hello, "protocol") != RK_PROBE_PROTOCOL)
        return rk_error_set(error, RK_INVALID,
                            "a probe speaks version %d of the protocol, and not %d; is another "
                            "Rankle's probe on the PYTHONPATH?",
                            number_in(hello, "protocol"), RK_PROBE_PROTOCOL);
    connection->has_greeted = true;
    connection->world = NO_RANK;
    connection->rank = number_in(hello, self->started ? "slot" : "rank");
    bool is_rank = json_object_get(hello, "rank");
    if (!is_rank && !self->started)
        return RK_OK;
    int size = self->started ? self->list.items[0].log.world_size : number_in(hello, "size");
    if (connection->rank < 0 || connection->rank >= size)
        return damaged(error);
    if (!self->started)
        return greet_launched_rank(self, connection, hello, error);
    if (is_rank)
        greet_started_rank(self, connection, hello);
    return RK_OK;
}

// A helper of a rank may fail and do no harm, so its exception counts only if the command fails.
static void note_exception(rk_worlds *self, const rk_connection *connection,
                           const json_t *message) {
    const char *text = rk_text_in(message, "message");
    if (strncmp(text, TORCHRUNS_EXCEPTION, strlen(TORCHRUNS_EXCEPTION)) == 0)
        return;
    if (self->started && connection->process == self->started[connection->rank]) {
        rk_rank_log_fail(&self->list.items[0].log.ranks[connection->rank], text,
                         rk_text_in(message, "at"));
    } else if (!self->exception.text[0] || rk_now() - self->exception_at > SECONDS_OF_ONE_FAILURE) {
        rk_copy_keeping_end(self->exception.text, sizeof self->exception.text, text);
        self->exception_at = rk_now();
    }
}

static void receive_from_no_rank(rk_worlds *self, const rk_connection *connection,
                                 const json_t *message) {
    // Processes that one rank has started may all take their rank from its environment.
    bool joins_again = connection->world == SECOND_OF_ITS_RANK &&
                       json_object_get(message, "is_setup") &&
                       self->list.items[0].log.world_size > 1;
    if (is_a(message, "launcher") || joins_again)
        self->has_own_launcher = true;
    else if (is_a(message, "failure"))
        note_exception(self, connection, message);
    else if (connection->world == SECOND_OF_ITS_RANK)
        rk_leave_out(&self->gaps, RK_ALL_CHECKS, "a second process of one rank is left out");
    else if (is_a(message, "gap"))
        note_gap(&self->gaps, &self->lost_checks, message);
}

rk_status rk_worlds_receive(void *user, rk_connection *connection, json_t *message,
                            rk_error *error) {
    rk_worlds *self = user;
    if (!connection->has_greeted)
        return message ? greet(self, connection, message, error) : RK_OK;
    if (connection->world < 0) {
        if (message)
            receive_from_no_rank(self, connection, message);
        return RK_OK;
    }
    rk_job_log *log = &self->list.items[connection->world].log;
    rk_rank_log *rank = &log->ranks[connection->rank];
    if (!message) {
        rank->is_connected = false;
        rank->disconnected_at = rk_now();
        rank->has_exited = rank->has_exited || !self->started;
    } else if (is_a(message, "gap")) {
        note_gap(&log->gaps, &log->lost_checks, message);
    } else if (!rk_job_log_add(log, connection->rank, message, rk_now())) {
        damaged(error);
        return rk_error_prefix(error, "rank %d", connection->rank);
    }
    return RK_OK;
}

rk_job_log rk_worlds_take_log(rk_worlds *worlds, rk_world *world) {
    rk_job_log log = world->log;
    rk_add_gaps(&log.gaps, RK_ALL_CHECKS, &worlds->gaps, NULL);
    log.lost_checks |= worlds->lost_checks;
    RK_EACH(other, worlds->list)
        if (other != world && other->log.world_size > 1) {
            rk_gaps gaps = rk_gaps_of(&other->log);
            if (other->failed_at > 0)
                rk_rule_out(&gaps, RK_ALL_CHECKS, "a rank failed, and the command went on");
            rk_add_gaps(&log.gaps, RK_ALL_CHECKS, &gaps, "in another of the command's jobs");
        }
    world->log = (rk_job_log){0};
    return log;
}
