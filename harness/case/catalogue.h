// The cases that were linked in.
#pragma once

#include "harness/case/case.h"

typedef RK_ARRAY(const rk_case *) rk_case_list;

// The cases whose name or family matches any of the globs, or all if there is none, by family and
// name. A pattern that matches nothing is an error that suggests the nearest name; so is a case
// that is incomplete. Free `items` whether or not this succeeds.
rk_status rk_select_cases(const char *const *patterns, int count, rk_case_list *cases,
                          rk_error *error);

bool rk_case_matches(const rk_case *subject, const char *pattern);

// By its exact name; NULL if there is none.
const rk_case *rk_find_case(const char *name);

// The source file that defines a case, from the root of the repository.
const char *rk_case_file(const rk_case *subject);

const char *rk_origin_name(rk_origin origin);
