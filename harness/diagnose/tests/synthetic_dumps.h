// Dumps for tests, written as PyTorch's source writes them.
#pragma once

#include "harness/diagnose/snapshot_checks.h"
#include "harness/tests/program.h"

#define DUMP_SETS "harness/diagnose/tests/data/"

// One rank's dump in short, as "STATE GROUP NUMBER INPUT OUTPUT NAME" with semicolons between:
//
//   "completed 0 1 [[4]] [[4]] nccl:all_reduce; scheduled 0 1 [[2]] [[2]] nccl:send 0->1"
//
// STATE may be "retired", which leaves it "scheduled". "wrapped;" may come first, or pg_status as
// "status ID=ENQUEUED/COMPLETED ...;". A group's pg_id is its name, of one digit.
// NUMBER is a message's p2p_seq_id if
// the name has an arrow, or after a "p". NULL is a rank without a dump. `config` is pg_config's
// content. The caller frees the JSON.
char *rk_test_dump(const char *config, const char *entries);

// Reads and judges them. The caller closes the diagnosis.
void rk_test_diagnose(rk_diagnosis *diagnosis, const char *config, const char *const *ranks,
                      int count);
