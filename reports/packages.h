// The versions of the Python packages that a cell ran on. A run has them as one fact for each case
// and variant, such as "packages:CASE:faulty" with "accelerate==1.14.0 torch==2.13.0".
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef struct {
    char text[320];
} rk_packages_fact_name;

rk_packages_fact_name rk_name_packages_fact(const char *case_name, const char *variant);
bool rk_is_packages_fact(const char *name);

// The fact's value, from {NAME: VERSION}. NULL if memory ran out; the caller frees it.
char *rk_packages_text(json_t *versions);

// The way back. The caller owns it.
json_t *rk_packages_json(const char *text);

// Those of its packages that the other value lacks, or has in another version. As above.
char *rk_packages_only_in(const char *text, const char *other);
