#include "harness/lesson/field.h"

#include <string.h>

static void prepend(rk_field *field, const rk_token *name) {
    if (field->count == RK_DEEPEST_FIELD)
        return;
    memmove(field->names + 1, field->names, field->count++ * sizeof *field->names);
    field->names[0] = name;
}

// A variable's first mention in the definition, which declares it unless it is global.
static const rk_token *first_mention(const rk_definition *around, const rk_token *name) {
    const rk_token *at = around->first;
    while (at < name && (!rk_is_same_token(at, name) || rk_is_member(at)))
        at++;
    return at;
}

// Prepends the chain of members that ends at `last`, and finds out what has them.
static void read_chain(rk_field *field, const rk_definition *around, const rk_token *last) {
    const rk_token *at = last;
    for (; rk_is_name(at) && rk_is_member(at); at -= 2)
        prepend(field, at);
    field->owner =
        rk_token_is(at, ")") && rk_is_name(at->partner - 1) ? at->partner - 1 : at->partner;
    field->owner_end = at + 1;
    if (!rk_is_name(at))
        return;
    const rk_token *declared = first_mention(around, at);
    const rk_token *type_end = declared - 1 - rk_token_is(declared - 1, "const");
    bool is_pointer = rk_token_is(type_end, "*");
    field->is_of_scenario = rk_token_is(type_end - is_pointer, "rk_scenario");
    const rk_token *end = rk_expression_end(declared);
    if (!field->is_of_scenario && is_pointer && rk_token_is(declared + 1, "=") && end < at)
        read_chain(field, around, end - 1);
}

// The name that a declaration such as `rk_status (*log)(...)` or `double x[3]` declares.
static const rk_token *declared_name(const rk_token *first) {
    const rk_token *end = rk_expression_end(first);
    for (const rk_token *at = first; at < end; at = at->partner + 1)
        if (rk_token_is(at, "(") && rk_token_is(at + 1, "*"))
            return at + 2;
    while (rk_token_is(end - 1, "]") && end[-1].partner < end - 1)
        end = end[-1].partner;
    return end - 1;
}

// The member that an item without a designator sets, in `TYPE x = {...}` or `(TYPE){...}`.
static const rk_token *member_at(const rk_source_tree *tree, const rk_definition *around,
                                 const rk_token *item) {
    const rk_token *brace = item->within;
    const rk_token *type = brace - (rk_token_is(brace - 1, "=") ? 3 : 2);
    const rk_definition *layout = rk_find_definition(tree, around->file, type, RK_C_STRUCT);
    int index = 0;
    for (const rk_token *at = brace + 1; at < item; at = rk_expression_end(at) + 1, index++)
        if (rk_token_is(at, "."))
            return NULL;
    const rk_token *declaration = layout ? rk_list_item(layout->body, index) : NULL;
    return declaration ? declared_name(declaration) : NULL;
}

static bool is_initializer(const rk_token *brace) {
    if (!brace || !rk_token_is(brace, "{"))
        return false;
    bool is_literal = rk_token_is(brace - 1, ")") && (!rk_is_name(brace[-1].partner - 1) ||
                                                      rk_token_is(brace[-1].partner - 1, "return"));
    return is_literal || rk_token_is(brace - 1, "=");
}

static void read_target(rk_field *field, const rk_source_tree *tree, const rk_definition *around,
                        const rk_token *value) {
    const rk_token *brace = value->within;
    if (!is_initializer(brace)) {
        if (rk_token_is(value - 1, "="))
            read_chain(field, around, value - 2);
        return;
    }
    if (rk_token_is(value - 1, "=")) {
        for (const rk_token *at = value - 2; rk_is_member(at); at -= 2)
            prepend(field, at);
    } else {
        bool is_item =
            (value - 1 == brace || rk_token_is(value - 1, ",")) && !rk_token_is(value, ".");
        const rk_token *member = is_item ? member_at(tree, around, value) : NULL;
        if (!member)
            return;
        prepend(field, member);
    }
    read_target(field, tree, around, rk_token_is(brace - 1, ")") ? brace[-1].partner : brace);
}

rk_field rk_field_set_to(const rk_source_tree *tree, const rk_definition *around,
                         const rk_token *value) {
    rk_field field = {0};
    read_target(&field, tree, around, value);
    return field;
}

int rk_names_below(const rk_field *field, const rk_field *wanted) {
    for (int end = wanted->count; end > 0 && field->count > 0; end--) {
        int same = 0;
        while (
            same < end && same < field->count &&
            rk_is_same_token(field->names[field->count - 1 - same], wanted->names[end - 1 - same]))
            same++;
        bool is_whole = same == field->count;
        if (field->is_of_scenario ? is_whole && same == end && wanted->is_of_scenario
                                  : is_whole || (same == end && !wanted->is_of_scenario))
            return wanted->count - end;
    }
    return -1;
}

rk_field rk_last_names(const rk_field *field, int count) {
    rk_field rest = {.count = count};
    memcpy(rest.names, field->names + field->count - count, count * sizeof *rest.names);
    return rest;
}

bool rk_is_same_field(const rk_field *a, const rk_field *b) {
    if (a->count != b->count || a->is_of_scenario != b->is_of_scenario || rk_names_below(a, b) != 0)
        return false;
    if (a->is_of_scenario)
        return true;
    bool is_same = a->owner && b->owner && a->owner_end - a->owner == b->owner_end - b->owner;
    for (int i = 0; is_same && a->owner + i < a->owner_end; i++)
        is_same = rk_is_same_token(a->owner + i, b->owner + i);
    return is_same;
}

rk_label rk_field_label(const rk_field *field) {
    rk_label label = {""};
    for (int i = 0; i < field->count; i++)
        rk_text_append(label.text, sizeof label.text, "%s%.*s", i > 0 ? "." : "",
                       field->names[i]->length, field->names[i]->start);
    return label;
}
