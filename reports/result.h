// A finished cell, as it is stored and printed. The strings are borrowed.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

// The device of a cell that ran on the tests' model of CUDA, and on no GPU.
#define RK_STAND_IN_DEVICE "cuda-stand-in"

// That of a command that was shown virtual GPUs, and computed on the CPU.
#define RK_VIRTUAL_DEVICE "virtual"

typedef struct {
    const char *case_name, *variant, *topology, *backend, *device;
    int64_t seed;
    const char *verdict;
    const char *expected; // the kind of finding that the case documents here; NULL for none
    json_t *finding;      // an object with at least "kind" and "message"; NULL for none
    json_t *warnings;     // an array of such objects; NULL for none
    json_t *packages; // {NAME: VERSION}, if its case pins any; it is stored as a fact of the run
    const char *comparison; // of two commands: JSON of their errors over tolerance; or NULL
    const char *reason;     // why the verdict is not a pass; NULL if it is
    const char *timeline;   // JSON, or NULL
    // Of a command that ran to its end with no finding, and otherwise NULL. The first names the
    // checks that applied, as "collectives,replicas", and is empty if none did. The second has a
    // part "CHECK: reason" for each gap, with "; " between. A check that is in both applied in
    // part.
    const char *checked, *not_checked;
    double seconds;
    double compute_seconds, communication_seconds; // of the variant: means over its ranks
    int64_t bytes_moved;
    int sample;       // from 1
    bool shared_gpus; // whether --share-gpus put several of its devices on one GPU
    bool has_costs;   // whether those three are known
    int unchecked;    // observed tensors whose rounding noise was too large to check them closely
} rk_result;

// NULL without a finding.
const char *rk_result_finding_kind(const rk_result *result);
const char *rk_result_finding_message(const rk_result *result);

// The cell as `--json` prints it. The caller owns it.
json_t *rk_result_json(const rk_result *result);

// An array of the names in a `checked`. The caller owns it.
json_t *rk_checks_json(const char *checked);

// A JSON string of any text: bytes that are not UTF-8 become question marks. NULL gives null.
json_t *rk_json_text(const char *text);

// Prints a value on one line, and releases it.
void rk_print_json_line(FILE *stream, json_t *value);
