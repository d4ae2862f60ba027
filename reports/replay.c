#include "reports/replay.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "reports/escape.h"

static void write_option(FILE *stream, const char *name, const char *value, const char *usual) {
    if (!value || (usual && strcmp(value, usual) == 0))
        return;
    fprintf(stream, " %s ", name);
    rk_write_shell_word(stream, value);
}

void rk_write_replay(FILE *stream, rk_invocation invocation, const char *case_name,
                     const char *topology, int64_t seed) {
    bool is_nccl = invocation.backend && strcmp(invocation.backend, "nccl") == 0;
    rk_write_shell_word(stream, invocation.program);
    write_option(stream, "repro", case_name, NULL);
    write_option(stream, "--topology", topology, NULL);
    fprintf(stream, " --seed %" PRId64, seed);
    write_option(stream, "--backend", invocation.backend, "sim");
    write_option(stream, "--device", invocation.device, is_nccl ? "cuda" : "cpu");
    write_option(stream, "--gpus", invocation.gpus, NULL);
    write_option(stream, "--hostfile", invocation.hostfile, NULL);
    for (int i = 0; i < invocation.mpirun_argument_count; i++)
        write_option(stream, "--mpirun-arg", invocation.mpirun_arguments[i], NULL);
    if (invocation.timeout > 0)
        fprintf(stream, " --timeout %g", invocation.timeout);
}
