#include "harness/lesson/mistake.h"

#include <string.h>

#include "harness/case/catalogue.h"

enum { MOST_HELPERS = 32 };

typedef struct {
    const rk_definition *items[MOST_HELPERS];
    int count;
} function_set;

typedef struct {
    const rk_source_tree *tree;
    const rk_c_file *file;
    const rk_definition *setup, *mistake; // the first may be NULL
    const rk_model_summary *summary;
    // Of the swapped entries of `recipe.steps`, how many the text shows `setup` to set.
    int surely_own_steps, perhaps_own_steps;
    function_set shown; // the faulty functions of the swaps so far, with their helpers
} reader;

// The list of fields, in an RK_CASE or a macro around it, that names the case.
typedef struct {
    const rk_definition *around;
    const rk_token *bracket; // NULL if there is none, or more than one
} descriptor;

static descriptor find_descriptor(const rk_c_file *file, const char *name) {
    rk_label quoted = rk_label_of("\"%s\"", name);
    descriptor found = {0};
    int count = 0;
    RK_EACH(definition, file->definitions)
        for (const rk_token *at = definition->first;
             at <= definition->last && at != definition->body; at++)
            if (rk_token_is(at, quoted.text) &&
                (rk_token_is(at - 2, "name") || rk_token_is(at - 1, "(")))
                found = (descriptor){definition, count++ == 0 ? at->within : NULL};
    return found;
}

// NULL unless the field is given once.
static const rk_definition *function_of(const rk_source_tree *tree, descriptor fields,
                                        const char *field) {
    const rk_definition *found = NULL;
    int count = 0;
    for (const rk_token *at = fields.bracket; at && at < fields.bracket->partner; at++)
        if (rk_token_is(at, field) && rk_is_member(at) && rk_token_is(at + 1, "="))
            found = count++ == 0 ? rk_function_named(tree, fields.around, at + 2) : NULL;
    return found;
}

static bool has(const function_set *set, const rk_definition *function) {
    for (int i = 0; i < set->count; i++)
        if (set->items[i] == function)
            return true;
    return false;
}

// Adds the function, and those in the case's file that it calls or hands on, and so on.
static void add_with_helpers(function_set *set, const rk_c_file *file,
                             const rk_definition *function) {
    if (!function || has(set, function) || set->count == MOST_HELPERS)
        return;
    set->items[set->count++] = function;
    for (const rk_token *at = function->body; function->file == file && at < function->last; at++)
        RK_EACH(helper, file->definitions)
            if (helper->kind == RK_C_FUNCTION && rk_is_same_token(helper->name, at) &&
                !rk_is_member(at) && !rk_token_is(at - 1, "==") && !rk_token_is(at - 1, "!="))
                add_with_helpers(set, file, helper);
}

// The function, and its helpers that are not `shared`, in the order of the file.
static rk_excerpts excerpts_of(const reader *self, const rk_definition *function,
                               const function_set *shared) {
    function_set own = {0};
    add_with_helpers(&own, self->file, function);
    rk_excerpts excerpts = {0};
    RK_EACH(definition, function->file->definitions)
        if (definition == function || (has(&own, definition) && !has(shared, definition)))
            rk_add_excerpt(&excerpts, rk_excerpt_of(definition));
    return excerpts;
}

static bool is_in_one_folder(const rk_c_file *a, const rk_c_file *b) {
    size_t length = basename(a->source.name) - a->source.name;
    return strncmp(a->source.name, b->source.name, length) == 0 &&
           !strchr(b->source.name + length, '/');
}

// A step of the runtime that only hands its work to a neighbour says little without that one.
static void add_delegates(const reader *self, const rk_definition *step, rk_excerpts *excerpts) {
    enum { MOST_LINES = 10 };
    if (!rk_is_runtime_file(step->file) || rk_find_token(step, ";") != step->last - 1)
        return;
    for (const rk_token *at = step->body + 1; at < step->last; at = at->partner + 1) {
        bool is_call = rk_is_name(at) && !rk_is_member(at) && rk_token_is(at + 1, "(");
        const rk_definition *callee =
            is_call ? rk_find_definition(self->tree, step->file, at, RK_C_FUNCTION) : NULL;
        if (callee && is_in_one_folder(step->file, callee->file) &&
            callee->last->line - callee->first->line < MOST_LINES)
            rk_add_excerpt(excerpts, rk_excerpt_of(callee));
    }
}

static bool is_forward(const rk_field *field) {
    return rk_token_is(field->names[field->count - 1], "forward") &&
           !(field->is_of_scenario && rk_token_is(field->names[0], "state"));
}

static bool is_in_steps(const rk_field *field) {
    return field->is_of_scenario && field->count > 2 && rk_token_is(field->names[0], "recipe") &&
           rk_token_is(field->names[1], "steps");
}

static rk_field_value default_of(const reader *self, const rk_field *field) {
    static const char name[] = "rk_set_up_scenario";
    const rk_definition *defaults =
        rk_find_definition(self->tree, self->file,
                           &(rk_token){.start = name, .length = sizeof name - 1}, RK_C_FUNCTION);
    bool has_default = field->is_of_scenario && !rk_token_is(field->names[0], "state");
    if (!has_default || !defaults || !rk_find_c_file(self->tree, "runtime/train/recipe.c"))
        return (rk_field_value){.state = RK_UNCLEAR};
    return rk_value_of_field(self->tree, defaults, field, NULL);
}

static rk_field_value fixed_value_of(reader *self, const rk_field *field,
                                     const rk_definition *like) {
    if (!self->setup)
        return (rk_field_value){.state = RK_UNCLEAR};
    if (is_forward(field))
        return rk_value_of_forward(self->tree, self->setup, field,
                                   self->summary->changed_kind.text);
    rk_field_value value = rk_value_of_field(self->tree, self->setup, field, like);
    self->surely_own_steps += is_in_steps(field) && value.state == RK_SET;
    self->perhaps_own_steps += is_in_steps(field) && value.state != RK_NEVER_SET;
    return value.state == RK_NEVER_SET ? default_of(self, field) : value;
}

static rk_swap read_swap(reader *self, const rk_field *field, const rk_definition *faulty) {
    rk_field_value value = fixed_value_of(self, field, faulty);
    const rk_definition *fixed = value.state == RK_SET ? value.function : NULL;
    function_set not_new = self->shown;
    add_with_helpers(&not_new, self->file, fixed);
    add_with_helpers(&not_new, self->file, self->setup);
    add_with_helpers(&self->shown, self->file, faulty);
    const char *kind = is_forward(field) ? self->summary->changed_kind.text : "";
    rk_swap swap = {
        .field = kind[0] ? rk_label_of("the forward of `%s`", kind)
                         : rk_label_of("`%s`", rk_field_label(field).text),
        .faulty = excerpts_of(self, faulty, &not_new),
        .fixed = value.statements,
        .fixed_is = value.state == RK_NEVER_SET ? RK_FIXED_UNSET : RK_FIXED_UNCLEAR,
    };
    if (fixed) {
        swap.fixed = excerpts_of(self, fixed, &self->shown);
        swap.fixed_is = RK_FIXED_FUNCTION;
        add_delegates(self, fixed, &swap.fixed);
    }
    return swap;
}

// One that only names something for the next to use, as `rk_logger *logger = scenario->state;`.
static bool declares_pointer(const rk_token *statement) {
    return rk_token_is(statement + 1, "*") && rk_token_is(statement + 3, "=");
}

// Whether the token shows that its statement may do more, or less, than assign one function.
static bool complicates(const rk_definition *mistake, const rk_token *at) {
    bool is_condition = rk_token_is(at, "if") && !rk_token_is(at + 3, ")"); // `if (layer)` is none
    bool separates_effects = rk_token_is(at, ",") && at->within && !rk_token_is(at->within, "(");
    bool ends_macro = rk_token_is(at, ")") && rk_is_name(at->partner - 1) &&
                      !rk_token_is(at->partner - 1, "if") &&
                      (rk_is_name(at + 1) || rk_token_is(at + 1, "}"));
    return is_condition || separates_effects || ends_macro || rk_may_be_left_out(mistake, at);
}

static void read_swaps(reader *self, rk_mistake *out) {
    const rk_token *body = self->mistake->body;
    int statements = 0;
    bool is_complicated = false;
    for (const rk_token *at = body + 1, *statement = at; at < body->partner; at++) {
        is_complicated |= complicates(self->mistake, at);
        if (rk_token_is(at, ";")) {
            statements += !declares_pointer(statement);
            statement = at + 1;
        }
        if (!rk_token_is(at - 1, "=") || out->swap_count == RK_MOST_SWAPS ||
            rk_may_be_left_out(self->mistake, at))
            continue;
        rk_field field = rk_field_set_to(self->tree, self->mistake, at);
        const rk_definition *faulty = rk_function_named(self->tree, self->mistake, at);
        if (field.count > 0 && faulty)
            out->swaps[out->swap_count++] = read_swap(self, &field, faulty);
    }
    if (is_complicated || statements != out->swap_count || statements == 0) {
        add_with_helpers(&self->shown, self->file, self->setup);
        out->whole = excerpts_of(self, self->mistake, &self->shown);
    }
}

// The text misleads where a step is set through a pointer, or a return passes an assignment by. A
// `mistake` that is shown whole may have swapped nothing on this topology.
static bool is_belied_by_running(const reader *self, const rk_mistake *mistake) {
    int own_steps = self->summary->replaced_own_steps;
    return self->summary->has_run_mistake &&
           (own_steps > self->perhaps_own_steps ||
            (own_steps < self->surely_own_steps && mistake->whole.count == 0));
}

rk_status rk_read_mistake(const rk_source_tree *tree, const rk_case *subject,
                          const rk_model_summary *summary, rk_mistake *mistake, rk_error *error) {
    *mistake = (rk_mistake){0};
    reader self = {tree, rk_find_c_file(tree, rk_case_file(subject)), .summary = summary};
    if (!self.file)
        return rk_error_set(error, RK_INVALID, "the source %s is missing", rk_case_file(subject));
    descriptor fields = find_descriptor(self.file, subject->name);
    self.mistake = function_of(tree, fields, "mistake");
    if (!self.mistake)
        return rk_error_set(error, RK_INVALID, "%s does not plainly name this case's `mistake`",
                            rk_case_file(subject));
    self.setup = function_of(tree, fields, "setup");
    read_swaps(&self, mistake);
    if (is_belied_by_running(&self, mistake))
        for (int i = 0; i < mistake->swap_count; i++)
            mistake->swaps[i] = (rk_swap){mistake->swaps[i].field, mistake->swaps[i].faulty,
                                          .fixed_is = RK_FIXED_UNCLEAR};
    return RK_OK;
}
