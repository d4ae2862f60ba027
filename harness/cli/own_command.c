#include "harness/cli/own_command.h"

#include <ctype.h>
#include <string.h>

#include "harness/base/parse_number.h"
#include "harness/case/command_case.h"
#include "harness/plan/topology_text.h"
#include "harness/pytorch/exec/fork_server.h"

rk_label rk_name_for_command(const char *const *words) {
    const char *chosen = words[0];
    for (const char *const *word = words + 1; *word && chosen == words[0]; word++) {
        const char *ending = strrchr(*word, '.');
        bool is_script = ending && (strcmp(ending, ".py") == 0 || strcmp(ending, ".sh") == 0);
        if (is_script || strcmp(word[-1], "-m") == 0)
            chosen = *word;
    }
    rk_label name = rk_label_of("%s", basename(chosen));
    for (char *at = name.text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._-", *at))
            *at = '_';
    return name;
}

rk_status rk_check_own_command(const rk_options *options, const char *const *words,
                               rk_error *error) {
    if (!rk_is_runnable(words[0]))
        return rk_error_set(error, RK_INVALID, "cannot run '%s': there is no such program%s",
                            words[0], strchr(words[0], '/') ? "" : " on the PATH");
    if ((options->given & RK_OPTION_WARM) && !rk_can_start_warm(words))
        return rk_error_set(error, RK_INVALID,
                            "--warm takes `python SCRIPT ...` or `python -m MODULE ...`");
    if (options->virtual_gpus && (options->given & RK_GPU_OPTIONS))
        return rk_error_set(error, RK_INVALID, "%s is for real GPUs, and not for --virtual-gpus",
                            rk_option_name(options->given & RK_GPU_OPTIONS));
    if (options->gpu_memory && !options->virtual_gpus)
        return rk_error_set(error, RK_INVALID, "--gpu-memory needs --virtual-gpus");
    return RK_OK;
}

const char *rk_world_list_of(const rk_options *options) {
    return options->world ? options->world : "2";
}

rk_status rk_take_world_size(const rk_options *options, const char **rest, int *size,
                             rk_error *error) {
    int length = (int)strcspn(*rest, ",");
    rk_label number = rk_label_of("%.*s", length, *rest);
    int64_t value = 0;
    if (!rk_parse_integer(number.text + strspn(number.text, " "), 1, RK_MAX_COMMAND_WORLD, &value))
        return rk_error_set(error, RK_INVALID,
                            "--world takes sizes from 1 to %d, such as 2,4, and not '%s'",
                            RK_MAX_COMMAND_WORLD, rk_world_list_of(options));
    *size = (int)value;
    *rest = (*rest)[length] ? *rest + length + 1 : NULL;
    return RK_OK;
}

rk_status rk_add_world(rk_matrix *matrix, const rk_case *subject, int size, rk_error *error) {
    rk_plan plan = {.backend = RK_COMMAND_BACKEND,
                    .device = rk_device_of_command(subject->command)};
    if (matrix->plans.count == 0 && !RK_PUSH(&matrix->plans, plan))
        return rk_error_no_memory(error);
    rk_topology topology;
    if (rk_parse_topology(rk_label_of("dp=%d", size).text, &topology, error) != RK_OK)
        return error->status;
    return rk_plan_add(matrix->plans.items, subject, &topology, RK_FIXED, (rk_seeds){0, 1}, error);
}

rk_virtual_gpus rk_virtual_gpus_of(const rk_options *options) {
    return (rk_virtual_gpus){(int)options->virtual_gpus, (int)options->gpu_memory};
}

void rk_write_virtual_options(FILE *stream, const rk_options *options) {
    rk_virtual_gpus gpus = rk_virtual_gpus_of(options);
    if (gpus.count)
        fprintf(stream, " --virtual-gpus %d", gpus.count);
    if (gpus.mebibytes)
        fprintf(stream, " --gpu-memory %d", gpus.mebibytes);
}
