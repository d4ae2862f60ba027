#include "harness/lesson/field_value.h"

enum { DEEPEST_CALL = 6 };

// A function or table that is being read, and the call that led to it.
typedef struct frame {
    const rk_definition *definition;
    const struct frame *caller;
    const rk_token *arguments; // the call's bracket
    int depth;
    bool is_conditional;
} frame;

typedef struct {
    const rk_source_tree *tree;
    rk_field wanted;
    const rk_definition *like; // optional
    rk_label quoted_kind;      // if set, the search is for rk_module_new, and not for `wanted`
    bool must_be_same_owner;   // as the modules of a model all have a field `forward`
    rk_field_value found;
} search;

static void read_body(search *self, const frame *in);

// The first token of the statement, among those of the body itself, that has this token.
static const rk_token *statement_around(const rk_definition *definition, const rk_token *token) {
    while (token->within && token->within != definition->body)
        token = token->within;
    if (token->partner < token)
        token = token->partner;
    while (token - 1 > definition->body && !rk_token_is(token - 1, ";") &&
           !(rk_token_is(token - 1, "}") && rk_is_name(token) && !rk_token_is(token, "else")))
        token = token[-1].partner;
    return token;
}

static bool is_conditional(const frame *in, const rk_token *token) {
    static const char *const keywords[] = {"if", "else", "switch", "for", "while", "do", "RK_EACH"};
    const rk_token *first = statement_around(in->definition, token);
    bool is_under_keyword = false;
    for (int i = 0; i < RK_LENGTH(keywords); i++)
        is_under_keyword |= rk_token_is(first, keywords[i]);
    return in->is_conditional || is_under_keyword || rk_may_be_left_out(in->definition, token);
}

// Its index, or -1.
static int parameter_named(const rk_definition *function, const rk_token *name) {
    const rk_token *parameter = NULL;
    for (int i = 0;
         function->kind == RK_C_FUNCTION && (parameter = rk_list_item(function->name + 1, i)); i++)
        if (rk_is_same_token(rk_expression_end(parameter) - 1, name))
            return i;
    return -1;
}

static const rk_definition *function_in(const rk_source_tree *tree, const frame *in,
                                        const rk_token *value) {
    value += rk_token_is(value, "&");
    const rk_token *end = rk_expression_end(value);
    int parameter = parameter_named(in->definition, value);
    if (parameter >= 0) {
        const rk_token *argument = in->caller ? rk_list_item(in->arguments, parameter) : NULL;
        return argument && end == value + 1 ? function_in(tree, in->caller, argument) : NULL;
    }
    if (end == value + 1)
        return rk_find_definition(tree, in->definition->file, value, RK_C_FUNCTION);
    const rk_definition *table =
        rk_find_definition(tree, in->definition->file, value, RK_C_VARIABLE);
    if (!table || end != value + 3 || !rk_token_is(value + 1, ".") || in->depth == DEEPEST_CALL)
        return NULL;
    search inner = {.tree = tree, .wanted = {.names = {value + 2}, .count = 1}};
    read_body(&inner, &(frame){table, .depth = in->depth + 1});
    return inner.found.state == RK_SET ? inner.found.function : NULL;
}

const rk_definition *rk_function_named(const rk_source_tree *tree, const rk_definition *around,
                                       const rk_token *value) {
    return function_in(tree, &(frame){.definition = around}, value);
}

static int count_parameters(const rk_definition *function) {
    int count = 0;
    while (rk_list_item(function->name + 1, count))
        count++;
    return count;
}

// `function` is NULL if it is not known what the statement sets the field to.
static void note(search *self, const frame *in, const rk_token *value,
                 const rk_definition *function) {
    rk_field_value *found = &self->found;
    bool is_news = found->state == RK_NEVER_SET || found->function == function;
    found->state = function && is_news && found->state != RK_UNCLEAR && !is_conditional(in, value)
                       ? RK_SET
                       : RK_UNCLEAR;
    found->function = function;
    bool is_statement = in->definition->kind == RK_C_FUNCTION;
    rk_add_excerpt(
        &found->statements,
        (rk_excerpt){&in->definition->file->source,
                     (is_statement ? statement_around(in->definition, value) : value)->line,
                     rk_expression_end(value)->line});
}

// The value is that of a structure which has the wanted field somewhere below.
static void read_structure(search *self, const frame *in, const rk_token *value, int below,
                           bool is_surely_its) {
    const rk_c_file *file = in->definition->file;
    bool is_call = rk_token_is(value + 1, "(");
    const rk_definition *maker =
        rk_find_definition(self->tree, file, value, is_call ? RK_C_FUNCTION : RK_C_VARIABLE);
    if (!maker || in->depth == DEEPEST_CALL) {
        if (is_surely_its && !rk_token_is(value, "{") &&
            !rk_token_is(value, "(")) // those are read in place
            note(self, in, value, NULL);
        return;
    }
    rk_field whole = self->wanted;
    self->wanted = rk_last_names(&whole, below);
    read_body(self, &(frame){maker, in, value + 1, in->depth + 1, is_conditional(in, value)});
    self->wanted = whole;
}

static void read_value(search *self, const frame *in, const rk_token *value) {
    rk_field field = rk_field_set_to(self->tree, in->definition, value);
    if (self->must_be_same_owner) {
        if (field.count > 0 && rk_token_is(field.names[field.count - 1], "forward") &&
            rk_token_is(value - 3, "->"))
            note(self, in, value,
                 rk_is_same_field(&field, &self->wanted) ? function_in(self->tree, in, value)
                                                         : NULL);
        return;
    }
    int below = rk_names_below(&field, &self->wanted);
    if (below > 0)
        read_structure(self, in, value, below,
                       field.is_of_scenario && !rk_token_is(field.names[0], "state"));
    if (below != 0)
        return;
    const rk_definition *function = function_in(self->tree, in, value);
    if (!function || !self->like || count_parameters(function) == count_parameters(self->like))
        note(self, in, value, function);
}

static void read_call(search *self, const frame *in, const rk_token *name) {
    const rk_token *kind = rk_list_item(name + 1, 1);
    const rk_token *forward = rk_list_item(name + 1, 2);
    if (rk_token_is(name, "rk_module_new") && forward && rk_token_is(kind, self->quoted_kind.text))
        note(self, in, forward, function_in(self->tree, in, forward));
    if (rk_is_runtime_file(in->definition->file) || in->depth == DEEPEST_CALL)
        return;
    const rk_definition *callee =
        rk_find_definition(self->tree, in->definition->file, name, RK_C_FUNCTION);
    for (const frame *open = in; open; open = open->caller)
        if (open->definition == callee)
            return;
    if (callee && !rk_is_runtime_file(callee->file))
        read_body(self, &(frame){callee, in, name + 1, in->depth + 1, is_conditional(in, name)});
}

// Whether the token is a case's own macro that may set the field.
static bool is_setting_macro(const search *self, const rk_token *name) {
    RK_EACH(file, self->tree->files)
        if (!rk_is_runtime_file(*file) &&
            rk_macro_mentions(*file, name, self->wanted.names[self->wanted.count - 1]))
            return true;
    return false;
}

static void read_body(search *self, const frame *in) {
    const rk_token *body = in->definition->body;
    for (const rk_token *at = body + 1; at < body->partner; at++) {
        if (!self->quoted_kind.text[0])
            read_value(self, in, at);
        if (!rk_is_runtime_file(in->definition->file) && is_setting_macro(self, at))
            note(self, in, at, NULL);
        if (rk_is_name(at) && !rk_is_member(at) && rk_token_is(at + 1, "("))
            read_call(self, in, at);
    }
}

rk_field_value rk_value_of_field(const rk_source_tree *tree, const rk_definition *setter,
                                 const rk_field *field, const rk_definition *like) {
    search self = {.tree = tree, .wanted = *field, .like = like};
    read_body(&self, &(frame){.definition = setter});
    return self.found;
}

// The runtime makes each kind of layer in one function, which names the kind. It makes a new
// module, or gives another's a new forward.
static void read_layer_maker(search *self, const rk_definition *maker) {
    const frame in = {.definition = maker};
    read_body(self, &in);
    for (const rk_token *at = maker->body; at < maker->last; at++)
        if (rk_token_is(at - 3, "->") && rk_token_is(at - 2, "forward") && rk_token_is(at - 1, "="))
            note(self, &in, at, function_in(self->tree, &in, at));
}

static void read_runtime(search *self) {
    RK_EACH(file, self->tree->files)
        RK_EACH(definition, (*file)->definitions)
            if (definition->kind == RK_C_FUNCTION && rk_is_runtime_file(*file) &&
                rk_find_token(definition, self->quoted_kind.text))
                read_layer_maker(self, definition);
}

rk_field_value rk_value_of_forward(const rk_source_tree *tree, const rk_definition *setter,
                                   const rk_field *field, const char *kind) {
    search self = {.tree = tree, .wanted = *field, .must_be_same_owner = true};
    read_body(&self, &(frame){.definition = setter});
    if (self.found.state != RK_NEVER_SET)
        return self.found;
    self.quoted_kind = rk_label_of("\"%s\"", kind);
    read_body(&self, &(frame){.definition = setter});
    if (self.found.state == RK_NEVER_SET)
        read_runtime(&self);
    if (self.found.state == RK_NEVER_SET)
        self.found.state = RK_UNCLEAR;
    return self.found;
}
