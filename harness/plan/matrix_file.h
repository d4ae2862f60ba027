// A matrix's YAML file; docs/matrices.md describes it. Every error names the file and line.
#pragma once

#include "harness/base/yaml.h"
#include "harness/plan/matrix.h"

typedef struct {
    rk_yaml yaml;
    const rk_catalogue *catalogue;     // borrowed
    RK_ARRAY(rk_selection) selections; // the top level's, and then its includes
    RK_ARRAY(rk_selection) exclusions;
    int repeats;
    double combinations, excluded_topologies; // so far; a double, as a product may pass 2^63
    RK_ARRAY(void *) owned;
} rk_matrix_file;

// Close the file whether or not this succeeds, and only after any matrix that was made from it.
rk_status rk_matrix_file_open(rk_matrix_file *file, const char *path, const rk_catalogue *catalogue,
                              rk_error *error);
void rk_matrix_file_close(rk_matrix_file *file);
