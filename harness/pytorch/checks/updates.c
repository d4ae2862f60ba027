// The check `updates`: whether the optimizers' steps train the model.
#include <stdlib.h>
#include <string.h>

#include "harness/pytorch/checks/message.h"
#include "harness/pytorch/exec/job_log.h"

// A schedule may end a step or two early by rounding, and a warm-up may begin with a few at 0.
enum { ENOUGH_IDLE_STEPS = 3, ENOUGH_IDLE_FIRST_STEPS = 8, ENOUGH_STILL_STEPS = 3 };

// How parameters came to be in no optimizer.
typedef struct {
    const char *name, *text, *usual_cause;
} sign;

static const sign signs[] = {
    {"replaced", "holds only parameters that get none",
     "Usually the optimizer was built before the model was sharded, wrapped or loaded in a way "
     "that replaces its parameters; build it afterwards."},
    {"added", "predates them",
     "Usually a layer was added or replaced after the optimizer was built; build it afterwards, or "
     "call add_param_group."},
    {"unfrozen", "dates from when they were frozen",
     "Usually layers are unfrozen later, and the optimizer was given only those that required "
     "gradients at first; call add_param_group."},
    {"unregistered", "could not find them, since their module is not a submodule of the model",
     "Usually layers are kept in a plain list or dict, which parameters() does not see; use "
     "nn.ModuleList or nn.ModuleDict."},
    {"last", "holds all that comes before them",
     "Usually the optimizer was given the parameters of the model's body, and not of its head; if "
     "that is meant, call requires_grad_(False) on the head."},
    {"between", "holds the layers around them",
     "Usually the optimizer's groups are chosen by name or by type, and some parameters fall into "
     "none; if that is meant, call requires_grad_(False) on them."},
};

// Where a value that is not finite was first seen. In one step, an earlier one causes a later one.
typedef struct {
    const char *name, *text, *usual_cause;
} origin;

static const origin origins[] = {
    {"input", "the input of module ",
     "Usually a sample is damaged, or its preprocessing divides by zero or takes the logarithm of "
     "zero."},
    {"weight", "the weight ",
     "Usually the weight was never initialised, or was loaded so, or an earlier step spoilt it."},
    {"output", "the output of module ",
     "Usually the module overflows, divides by zero, or takes a softmax or a mean over elements "
     "that are all masked."},
    {"activation", "the input of module ",
     "Usually the code before that module overflows, divides by zero, or takes the logarithm or "
     "the root of a negative number."},
    {"output_gradient", "the gradient of the output of module ",
     "Usually a target is not finite, or the code after that module divides by zero or "
     "differentiates a root, a norm or a logarithm at zero."},
    {"gradient", "the gradient of ",
     "Usually backward overflows or differentiates a root, a norm or a logarithm at zero, on this "
     "rank or on one whose gradients it receives."},
    {"update", "the optimizer's update of ",
     "Usually the learning rate is far too high, or the optimizer's eps is 0 in the parameter's "
     "precision."},
};

// The latest steps in a row at a learning rate of 0.
typedef struct {
    int64_t optimizer; // that took the first; only its steps count
    int step, count;
    double rate;
    rk_label at;
    bool is_final; // a new optimizer has taken over since
} idle_steps;

typedef struct {
    const sign *sign; // NULL if there are none
    rk_label name, at;
    int64_t count;
    int step;
} left_out;

typedef struct {
    const origin *origin; // NULL if there is none
    rk_label name, value, weight, at;
    int step;
} flaw;

typedef struct {
    bool has_stepped, has_had_a_rate;
    idle_steps idle;
    left_out left_out;
    flaw flaw;
} rank_updates;

typedef struct {
    rank_updates *ranks; // [world_size]; NULL until the first message
} updates;

static bool is_idle(const rank_updates *own) {
    return own->idle.count >= (own->has_had_a_rate ? ENOUGH_IDLE_STEPS : ENOUGH_IDLE_FIRST_STEPS);
}

static void receive_update(rank_updates *own, int step, const json_t *message) {
    const json_t *rate = json_object_get(message, "rate");
    int64_t optimizer = rk_integer_in(message, "optimizer");
    idle_steps *idle = &own->idle;
    own->has_stepped = true;
    idle->is_final |= rk_flag_in(message, "is_new") && own->has_had_a_rate && is_idle(own);
    if (idle->is_final)
        return;
    if (rk_hex_count(rate) == 0 || !(rk_hex_at(rate, 0) <= 0)) {
        own->has_had_a_rate = true;
        *idle = (idle_steps){0};
        return;
    }
    if (idle->count == 0)
        *idle = (idle_steps){optimizer, step, .at = rk_label_in(message, "at")};
    idle->count += optimizer == idle->optimizer && idle->count < INT32_MAX;
    idle->rate = rk_hex_at(rate, 0);
}

// Each message replaces the last. If any of them moves, the program updates them in its own way.
static bool receive_left_out(rank_updates *own, int step, const json_t *message) {
    const json_t *parameters = json_object_get(message, "parameters");
    left_out found = {.count = rk_integer_in(message, "count")};
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i);
        const sign *told = NULL;
        for (int kind = 0; kind < RK_LENGTH(signs); kind++)
            if (strcmp(signs[kind].name, rk_text_in(parameter, "sign")) == 0)
                told = &signs[kind];
        int64_t steps = rk_integer_in(parameter, "steps");
        if (!told || steps < 0)
            return false;
        if (rk_flag_in(parameter, "has_moved")) {
            found.sign = NULL;
            break;
        }
        if (!found.sign && steps >= ENOUGH_STILL_STEPS)
            found = (left_out){told, rk_label_in(parameter, "name"), rk_label_in(parameter, "at"),
                               found.count, steps > step ? 0 : step - (int)steps + 1};
    }
    if (found.sign && own->left_out.sign)
        found.step = own->left_out.step;
    own->left_out = found;
    return true;
}

static bool receive_flaw(rank_updates *own, int step, const json_t *message) {
    for (int kind = 0; !own->flaw.origin && kind < RK_LENGTH(origins); kind++)
        if (strcmp(origins[kind].name, rk_text_in(message, "what")) == 0)
            own->flaw = (flaw){&origins[kind],
                               rk_label_in(message, "name"),
                               rk_label_in(message, "value"),
                               rk_label_in(message, "weight"),
                               rk_label_in(message, "at"),
                               step};
    return own->flaw.origin;
}

static bool receive(void *state, const rk_job_log *log, int rank, json_t *message) {
    updates *self = state;
    if (!self->ranks)
        self->ranks = calloc(log->world_size, sizeof *self->ranks);
    if (!self->ranks)
        return false;
    const char *kind = rk_text_in(message, "is");
    int step = log->ranks[rank].step;
    if (strcmp(kind, "left_out") == 0)
        return receive_left_out(&self->ranks[rank], step, message);
    if (strcmp(kind, "not_finite") == 0)
        return receive_flaw(&self->ranks[rank], step, message);
    receive_update(&self->ranks[rank], step, message);
    return true;
}

static void examine_rates(const rank_updates *ranks, int world_size, rk_alarms *alarms) {
    for (const rank_updates *own = ranks; own < ranks + world_size; own++) {
        rk_finding *warning =
            is_idle(own) ? rk_warn(alarms, RK_ZERO_LEARNING_RATE, own->idle.step) : NULL;
        if (!warning)
            continue;
        for (int rank = 0; rank < world_size; rank++)
            if (is_idle(&ranks[rank]))
                rk_finding_add_rank(warning, rank);
        rk_finding_say(warning, "the optimizer at %s takes %s %d steps at a learning rate of %s",
                       own->idle.at.text, own->has_had_a_rate ? "its last" : "all its",
                       own->idle.count, own->idle.rate < 0 ? "0 or below" : "0");
        rk_finding_add_location(warning, own->idle.at.text);
        warning->usual_cause =
            own->has_had_a_rate
                ? "Usually the schedule ends early because it is stepped more often than it was "
                  "sized for: once per rank, as Accelerate does, or per microbatch, or per batch "
                  "where it counts epochs."
                : "Usually the schedule warms up from 0, and is never stepped.";
    }
}

static void examine_left_out(const rank_updates *ranks, int world_size, rk_alarms *alarms) {
    for (int first = 0; first < world_size; first++) {
        const left_out *own = &ranks[first].left_out;
        rk_finding *warning =
            own->sign ? rk_warn(alarms, RK_UNTRAINED_PARAMETERS, own->step) : NULL;
        if (!warning)
            continue;
        for (int rank = 0; rank < world_size; rank++)
            if (ranks[rank].left_out.sign == own->sign)
                rk_finding_add_rank(warning, rank);
        if (own->count > 1)
            rk_finding_say(warning, "%s and %s get gradients, but no optimizer holds them",
                           own->name.text, rk_count_label(own->count - 1, "other parameter").text);
        else
            rk_finding_say(warning, "the elements of %s get gradients, but no optimizer holds them",
                           own->name.text);
        rk_finding_say(warning, ": the one built at %s %s", own->at.text, own->sign->text);
        rk_finding_add_location(warning, own->at.text);
        warning->tensor = own->name;
        warning->usual_cause = own->sign->usual_cause;
    }
}

static void examine_flaws(const rank_updates *ranks, int world_size, rk_alarms *alarms) {
    const flaw *first = NULL;
    for (int rank = 0; rank < world_size; rank++) {
        const flaw *own = &ranks[rank].flaw;
        if (own->origin && (!first || own->step < first->step ||
                            (own->step == first->step && own->origin < first->origin)))
            first = own;
    }
    rk_finding *warning = first ? rk_warn(alarms, RK_NOT_FINITE, first->step) : NULL;
    if (!warning)
        return;
    for (int rank = 0; rank < world_size; rank++) {
        const flaw *own = &ranks[rank].flaw;
        if (own->origin == first->origin && own->step == first->step &&
            strcmp(own->name.text, first->name.text) == 0)
            rk_finding_add_rank(warning, rank);
    }
    rk_finding_say(warning,
                   "%s is first seen on %s, in %s%s at %s, and after that step %s is not finite",
                   first->value.text, rk_ranks_label(warning->ranks, warning->rank_count).text,
                   first->origin->text, first->name.text, first->at.text, first->weight.text);
    rk_finding_add_location(warning, first->at.text);
    warning->usual_cause = first->origin->usual_cause;
}

static void examine(const void *state, const rk_job_log *log, rk_alarms *alarms) {
    const updates *self = state;
    if (!self->ranks)
        return;
    examine_rates(self->ranks, log->world_size, alarms);
    examine_left_out(self->ranks, log->world_size, alarms);
    examine_flaws(self->ranks, log->world_size, alarms);
}

static const char *lacks(const void *state, const rk_job_log *log) {
    const updates *self = state;
    for (int rank = 0; self->ranks && rank < log->world_size; rank++)
        if (self->ranks[rank].has_stepped)
            return NULL;
    return "no optimizer took a step";
}

static void close_updates(void *state) {
    free(((updates *)state)->ranks);
}

static const char *const messages[] = {"update", "left_out", "not_finite", NULL};

const rk_job_check rk_updates_check = {.messages = messages,
                                       .state_size = sizeof(updates),
                                       .receive = receive,
                                       .examine = examine,
                                       .lacks = lacks,
                                       .close = close_updates};
