#include "harness/lesson/c_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool rk_token_is(const rk_token *token, const char *text) {
    return strncmp(token->start, text, token->length) == 0 && !text[token->length];
}

bool rk_is_same_token(const rk_token *a, const rk_token *b) {
    return a->length == b->length && memcmp(a->start, b->start, a->length) == 0;
}

bool rk_is_name(const rk_token *token) {
    return isalpha((unsigned char)token->start[0]) || token->start[0] == '_';
}

bool rk_is_member(const rk_token *token) {
    return rk_token_is(token - 1, ".") || rk_token_is(token - 1, "->");
}

static bool is_one_of(const rk_token *token, const char *characters) {
    return token->length == 1 && strchr(characters, token->start[0]);
}

const rk_token *rk_expression_end(const rk_token *first) {
    while (first->length > 0 && !is_one_of(first, ",;)]}"))
        first = first->partner + 1;
    return first;
}

const rk_token *rk_list_item(const rk_token *bracket, int index) {
    const rk_token *item = bracket + 1;
    for (; index > 0 && item < bracket->partner; index--)
        item = rk_expression_end(item) + 1;
    return item < bracket->partner ? item : NULL;
}

const rk_token *rk_find_token(const rk_definition *definition, const char *text) {
    for (const rk_token *at = definition->first; at <= definition->last; at++)
        if (rk_token_is(at, text))
            return at;
    return NULL;
}

bool rk_may_be_left_out(const rk_definition *definition, const rk_token *token) {
    return token->conditions > definition->first->conditions;
}

bool rk_macro_mentions(const rk_c_file *file, const rk_token *name, const rk_token *word) {
    RK_EACH(macro, file->macros)
        if (rk_is_same_token(&macro->name, name) &&
            memmem(macro->name.start, macro->end - macro->name.start, word->start, word->length))
            return true;
    return false;
}

rk_excerpt rk_excerpt_of(const rk_definition *definition) {
    const rk_source_file *source = &definition->file->source;
    int first = definition->first->line;
    for (; first - 1 > definition->first[-1].line; first--) {
        rk_line above = rk_line_of(source, first - 1);
        if (above.length == 0 || !strchr("/*", above.start[above.indent]))
            break;
    }
    return (rk_excerpt){source, first, definition->last->line};
}

// Past white space, a comment or a directive; or `at` itself if a token starts there.
static const char *skip_filler(const char *at) {
    if (at[0] == '/' && at[1] == '*') {
        const char *end = strstr(at + 2, "*/");
        return end ? end + 2 : strchr(at, '\0');
    }
    if (at[0] != '#' && !(at[0] == '/' && at[1] == '/'))
        return at + (isspace((unsigned char)*at) || (unsigned char)*at > 127);
    const char *end = strchrnul(at, '\n');
    while (*end && (end[-1] == '\\' || (end[-1] == '\r' && end[-2] == '\\')))
        end = strchrnul(end + 1, '\n');
    return end;
}

static const char *skip_token(const char *at) {
    const char *end = at + 1;
    if (*at == '"' || *at == '\'') {
        while (*end && *end != *at && *end != '\n')
            end += 1 + (end[0] == '\\' && end[1]);
        return end + (*end == *at);
    }
    if (!isalnum((unsigned char)*at) && *at != '_')
        return end + ((*at == '-' && *end == '>') || (*end == '=' && strchr("=!<>+-*/%&|^", *at)));
    while (isalnum((unsigned char)*end) || *end == '_' ||
           (*end == '.' && isdigit((unsigned char)*at)))
        end++;
    return end;
}

static bool add_margin(rk_c_file *file) {
    for (int i = 0; i < RK_TOKEN_MARGIN; i++)
        if (!RK_PUSH(&file->tokens, (rk_token){.start = ""}))
            return false;
    return true;
}

// The next token of a directive; an empty one at its end.
static rk_token word_after(const char *at, const char *end) {
    at += strspn(at, " ");
    return (rk_token){.start = at, .length = at < end ? (int)(skip_token(at) - at) : 0};
}

// False if memory ran out.
static bool read_directive(rk_c_file *file, const char *hash, const char *end, int *conditions) {
    rk_token word = word_after(hash + 1, end);
    *conditions += (strncmp(word.start, "if", 2) == 0) - rk_token_is(&word, "endif");
    return !rk_token_is(&word, "define") ||
           RK_PUSH(&file->macros, (rk_macro){word_after(word.start + word.length, end), end});
}

static bool add_tokens(rk_c_file *file) {
    const rk_source_file *source = &file->source;
    int line = 0;
    int conditions = 0;
    for (const char *at = source->text, *end = NULL; *at; at = end) {
        end = skip_filler(at);
        if (*at == '#' && !read_directive(file, at, end, &conditions))
            return false;
        if (end != at)
            continue;
        end = skip_token(at);
        while (line < source->lines.count && source->lines.items[line] <= at)
            line++;
        if (!RK_PUSH(&file->tokens,
                     (rk_token){at, (int)(end - at), line, .conditions = conditions}))
            return false;
    }
    return true;
}

// A bracket without a match stays its own partner.
static void pair_brackets(rk_c_file *file) {
    rk_token *open = NULL;
    RK_EACH(token, file->tokens) {
        token->partner = token;
        if (open && is_one_of(token, ")]}")) {
            token->partner = open;
            open->partner = token;
            open = (rk_token *)open->within;
        }
        token->within = open;
        if (is_one_of(token, "([{"))
            open = token;
    }
}

// A function ends with its body, and anything else with a semicolon.
static rk_definition read_definition(const rk_c_file *file, const rk_token *first) {
    rk_definition found = {.file = file, .kind = RK_C_OTHER, .first = first};
    const rk_token *at = first;
    for (; at->length > 0 && !rk_token_is(at, ";"); at = at->partner + 1) {
        if (!rk_token_is(at, "{") || at->partner == at || found.body)
            continue;
        if (rk_token_is(at - 1, ")"))
            return (rk_definition){file, RK_C_FUNCTION, first, at->partner, at[-1].partner - 1, at};
        if (rk_token_is(at - 1, "="))
            found = (rk_definition){file, RK_C_VARIABLE, first, .name = at - 2, at};
        else if (rk_token_is(first, "typedef") && rk_token_is(first + 1, "struct"))
            found = (rk_definition){file, RK_C_STRUCT, first, .name = at->partner + 1, at};
    }
    found.last = at->length > 0 ? at : at - 1;
    return found;
}

rk_status rk_c_file_open(rk_c_file *file, const char *path, const char *name, rk_error *error) {
    *file = (rk_c_file){0};
    if (rk_source_file_open(&file->source, path, name, error) != RK_OK)
        return error->status;
    if (!add_margin(file) || !add_tokens(file) || !add_margin(file))
        return rk_error_no_memory(error);
    pair_brackets(file);
    for (const rk_token *first = file->tokens.items + RK_TOKEN_MARGIN; first->length > 0;) {
        rk_definition definition = read_definition(file, first);
        if (!RK_PUSH(&file->definitions, definition))
            return rk_error_no_memory(error);
        first = definition.last + 1;
    }
    return RK_OK;
}

void rk_c_file_close(rk_c_file *file) {
    rk_source_file_close(&file->source);
    free(file->tokens.items);
    free(file->definitions.items);
    free(file->macros.items);
}
