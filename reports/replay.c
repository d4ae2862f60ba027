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

static void write_program(FILE *stream, const char *program) {
    rk_write_shell_words(stream, (const char *const[]){program, NULL});
}

static void write_timeout(FILE *stream, double timeout) {
    if (timeout > 0)
        fprintf(stream, " --timeout %g", timeout);
}

static void write_gpus(FILE *stream, rk_invocation invocation) {
    write_option(stream, "--gpus", invocation.gpus, NULL);
    if (invocation.shares_gpus)
        fputs(" --share-gpus", stream);
}

static const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

// The options follow the world size, since the line may end in the user's own command.
static void fill_in(FILE *stream, rk_invocation invocation, const char *line,
                    const char *topology) {
    const char *start = after_prefix(line, "rankle");
    if (start != line)
        write_program(stream, invocation.program);
    const char *world = strstr(start, "{world}");
    if (!world) {
        fputs(start, stream);
        return;
    }
    // Where the line takes a topology it gets the whole, since a skipped cell's may have other
    // keys.
    const char *whole = strstr(start, "dp={world}");
    bool takes_topology = whole && whole + strlen("dp=") == world;
    fwrite(start, 1, (takes_topology ? whole : world) - start, stream);
    rk_write_shell_word(stream, takes_topology ? topology : after_prefix(topology, "dp="));
    write_gpus(stream, invocation);
    write_timeout(stream, invocation.timeout);
    fputs(world + strlen("{world}"), stream);
}

void rk_write_replay(FILE *stream, rk_invocation invocation, const char *case_name,
                     const char *line, const char *topology, int64_t seed) {
    if (line && line[0] != '-') {
        fill_in(stream, invocation, line, topology);
        return;
    }
    bool is_nccl = invocation.backend && strcmp(invocation.backend, "nccl") == 0;
    write_program(stream, invocation.program);
    write_option(stream, "repro", case_name, NULL);
    write_option(stream, "--topology", topology, NULL);
    fprintf(stream, " --seed %" PRId64, seed);
    write_option(stream, "--backend", invocation.backend, "sim");
    write_option(stream, "--device", invocation.device, is_nccl ? "cuda" : "cpu");
    write_gpus(stream, invocation);
    write_option(stream, "--hostfile", invocation.hostfile, NULL);
    for (int i = 0; i < invocation.mpirun_argument_count; i++)
        write_option(stream, "--mpirun-arg", invocation.mpirun_arguments[i], NULL);
    write_timeout(stream, invocation.timeout);
    if (line)
        fprintf(stream, " %s", line);
}
