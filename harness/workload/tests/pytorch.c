#include "harness/workload/tests/pytorch.h"

#include <glob.h>
#include <math.h>

#include "harness/tests/cells.h"
#include "harness/tests/program.h"

rk_safetensors rk_test_read_tensors(const char *path) {
    rk_safetensors file;
    rk_error error;
    if (rk_safetensors_read(&file, path, &error) != RK_OK)
        fail_msg("%s", error.message);
    return file;
}

double rk_test_distance(const rk_stored_tensor *a, const rk_stored_tensor *b) {
    double squares = 0;
    for (int64_t i = 0; i < rk_shape_count(a->shape); i++) {
        double other = b ? rk_dtype_load(b->dtype, b->values, i) : 0;
        squares += pow(rk_dtype_load(a->dtype, a->values, i) - other, 2);
    }
    return sqrt(squares);
}

double rk_test_worst_error(const char *folder, const char *expected_name, const char *path) {
    rk_safetensors initial =
        rk_test_read_tensors(rk_label_of("%s/tensors.safetensors", folder).text);
    rk_safetensors expected =
        rk_test_read_tensors(rk_label_of("%s/%s", folder, expected_name).text);
    rk_safetensors actual = rk_test_read_tensors(path);
    double worst = 0;
    RK_EACH(wanted, expected.tensors) {
        const rk_stored_tensor *got = rk_safetensors_find(&actual, wanted->name);
        double moved =
            fmax(rk_test_distance(wanted, rk_safetensors_find(&initial, wanted->name)), 1e-6);
        double error = got && rk_shape_equal(got->shape, wanted->shape)
                           ? rk_test_distance(wanted, got) / moved
                           : NAN;
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    rk_safetensors_close(&initial);
    rk_safetensors_close(&expected);
    rk_safetensors_close(&actual);
    return worst;
}

static int check_workload(const char *folder, const rk_platform *platform, rk_shard share,
                          const char *out) {
    json_t *index = json_load_file(rk_label_of("%s/expected.json", folder).text, 0, NULL);
    int count = 0;
    for (void *entry = json_object_iter(index); entry;
         entry = json_object_iter_next(index, entry)) {
        const char *topology = json_object_iter_key(entry);
        if (count++ % share.count != share.number - 1)
            continue;
        rk_test_process process;
        remove(out);
        RANKLE(&process, 0, "train", rk_label_of("%s/workload.yaml", folder).text, "--topology",
               topology, "--backend", platform->backend, "--device",
               rk_platform_has_gpus(platform) ? "cuda" : "cpu", "--out", out,
               platform->may_share_gpus ? "--share-gpus" : NULL);
        double error =
            rk_test_worst_error(folder, json_string_value(json_object_iter_value(entry)), out);
        if (error > RK_TEST_TOLERANCE)
            fail_msg("%s on %s is off by %g", folder, topology, error);
    }
    json_decref(index);
    return count;
}

int rk_test_check_workloads(const rk_platform *platform, int parts, const char *out) {
    glob_t folders = {0};
    glob("workloads/*/", 0, NULL, &folders);
    int count = 0;
    rk_shard share = rk_test_share(parts);
    for (size_t i = 0; i < folders.gl_pathc; i++)
        count += check_workload(folders.gl_pathv[i], platform, share, out);
    globfree(&folders);
    return count;
}
