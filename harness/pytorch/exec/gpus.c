#include "harness/pytorch/exec/gpus.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/launch/gpu/gpu_list.h"

enum { UNKNOWN = -1 };

// The job brings its own CUDA, which need not be one that Rankle's plugin could load.
static int count_installed_gpus(void) {
    FILE *output = popen("nvidia-smi --list-gpus 2>/dev/null </dev/null", "r");
    int count = 0;
    for (char line[256]; output && fgets(line, sizeof line, output);)
        count += strncmp(line, "GPU ", strlen("GPU ")) == 0;
    return output && pclose(output) == 0 ? count : UNKNOWN;
}

static bool names_a_gpu(const char *entry) {
    return isdigit((unsigned char)*entry) || strncmp(entry, "GPU-", 4) == 0 ||
           strncmp(entry, "MIG-", 4) == 0;
}

// As in CUDA, the list ends at an entry that is neither a number nor a UUID.
static int split_visible_gpus(const char *list, rk_label entries[RK_MAX_GPUS]) {
    int count = 0;
    for (list += strspn(list, " "); count < RK_MAX_GPUS && names_a_gpu(list); count++) {
        entries[count] = rk_label_of("%.*s", (int)strcspn(list, ", "), list);
        list += strcspn(list, ", ");
        list += strspn(list, ", ");
    }
    return count;
}

rk_status rk_choose_job_gpus(rk_job_gpus *gpus, rk_platform_choice choice, rk_error *error) {
    *gpus = (rk_job_gpus){0};
    rk_gpu_list chosen = {0};
    if (!choice.gpus && !choice.may_share_gpus)
        return RK_OK;
    if (choice.gpus && rk_parse_gpu_list(choice.gpus, &chosen, error) != RK_OK)
        return error->status;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    rk_label entries[RK_MAX_GPUS];
    int count = visible ? split_visible_gpus(visible, entries) : count_installed_gpus();
    const char *source = visible ? "CUDA_VISIBLE_DEVICES leaves" : "nvidia-smi lists";
    if (!choice.gpus && count == UNKNOWN)
        return rk_error_set(error, RK_SYSTEM,
                            "--share-gpus cannot count the GPUs, since nvidia-smi is missing or "
                            "fails; name them with --gpus");
    if (!choice.gpus && count == 0)
        return rk_error_set(error, RK_SYSTEM, "--share-gpus needs a GPU, but %s none", source);
    for (int i = 0; i < chosen.count; i++) {
        int ordinal = chosen.ordinals[i];
        if (count != UNKNOWN && ordinal >= count)
            return rk_error_set(error, RK_SYSTEM, "--gpus names GPU %d, but %s %s, numbered from 0",
                                ordinal, source, rk_count_label(count, "GPU").text);
        rk_label entry = visible ? entries[ordinal] : rk_label_of("%d", ordinal);
        rk_text_append(gpus->visible.text, sizeof gpus->visible.text, "%s%s", i ? "," : "",
                       entry.text);
    }
    gpus->shared = !choice.may_share_gpus ? 0 : choice.gpus ? chosen.count : count;
    return RK_OK;
}

rk_job_gpus rk_virtual_job_gpus(int count) {
    rk_job_gpus gpus = {0};
    for (int i = 0; i < count; i++)
        rk_text_append(gpus.visible.text, sizeof gpus.visible.text, "%s%d", i ? "," : "", i);
    return gpus;
}

rk_rank_place rk_place_rank(const rk_job_gpus *gpus, int rank, int world_size) {
    int per_host = gpus->shared ? gpus->shared : world_size;
    int rest = world_size - rank / per_host * per_host;
    return (rk_rank_place){.host = rank / per_host,
                           .hosts = (world_size + per_host - 1) / per_host,
                           .local_rank = rank % per_host,
                           .local_size = rest < per_host ? rest : per_host};
}

void rk_set_gpu_variables(rk_variables *variables, const rk_job_gpus *gpus, rk_rank_place place) {
    if (gpus->visible.text[0])
        rk_set_variable(variables, "CUDA_VISIBLE_DEVICES=%s", gpus->visible.text);
    if (place.host > 0)
        rk_set_variable(variables, "NCCL_HOSTID=rankle-%d", place.host);
    if (place.hosts > 1) { // these hosts have only sockets between them
        rk_set_variable(variables, "NCCL_IB_DISABLE=1");
        rk_set_variable(variables, "NCCL_MNNVL_ENABLE=0");
    }
}
