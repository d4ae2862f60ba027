// A C file as tokens, and what it declares at its top level. Nothing is preprocessed, and any text
// is accepted: what cannot be understood is only not found.
#pragma once

#include "harness/lesson/source_file.h"

typedef struct rk_token {
    const char *start;
    int length, line;
    int conditions;                 // how many #if, #ifdef and #ifndef are open around it
    const struct rk_token *partner; // of a bracket, the other one; of any other token, itself
    const struct rk_token *within;  // the bracket that is open around it, or NULL
} rk_token;

typedef enum { RK_C_FUNCTION, RK_C_VARIABLE, RK_C_STRUCT, RK_C_OTHER } rk_definition_kind;

typedef struct {
    const struct rk_c_file *file;
    rk_definition_kind kind;
    const rk_token *first, *last;
    const rk_token *name; // NULL in RK_C_OTHER. A function's parameters follow it.
    const rk_token *body; // its opening brace; NULL in RK_C_OTHER
} rk_definition;

// A #define: its name, and the rest of its text.
typedef struct {
    rk_token name;
    const char *end;
} rk_macro;

typedef struct rk_c_file {
    rk_source_file source;
    // Without comments and directives. Empty ones stand before and after them, so that it is safe
    // to look up to RK_TOKEN_MARGIN tokens to either side.
    RK_ARRAY(rk_token) tokens;
    RK_ARRAY(rk_definition) definitions;
    RK_ARRAY(rk_macro) macros;
} rk_c_file;

enum { RK_TOKEN_MARGIN = 8 };

// The file must then stay where it is. Close it whether or not this succeeds.
rk_status rk_c_file_open(rk_c_file *file, const char *path, const char *name, rk_error *error);
void rk_c_file_close(rk_c_file *file);

bool rk_token_is(const rk_token *token, const char *text);
bool rk_is_same_token(const rk_token *a, const rk_token *b);
bool rk_is_name(const rk_token *token);
// Whether it follows "." or "->".
bool rk_is_member(const rk_token *token);

// The "," or ";" or closing bracket that ends the expression which starts here.
const rk_token *rk_expression_end(const rk_token *first);

// The first token of an item in a bracketed list, counting from 0; NULL if it has too few.
const rk_token *rk_list_item(const rk_token *bracket, int index);

// Its first token with this text, or NULL.
const rk_token *rk_find_token(const rk_definition *definition, const char *text);

// Whether an #if inside the definition may leave the token out.
bool rk_may_be_left_out(const rk_definition *definition, const rk_token *token);

// Whether the file defines a macro of this name, whose text has the word.
bool rk_macro_mentions(const rk_c_file *file, const rk_token *name, const rk_token *word);

// With the comment right above it.
rk_excerpt rk_excerpt_of(const rk_definition *definition);
