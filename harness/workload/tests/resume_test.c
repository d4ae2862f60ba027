// `rankle train` with checkpoints, and with recomputation: neither may change what it writes.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/tests/program.h"
#include "harness/workload/tests/pytorch.h"
#include "runtime/base/file.h"
#include "runtime/train/checkpoint/content.h"

#define MLP "workloads/mlp/workload.yaml"
#define CONV "workloads/conv-localbn/workload.yaml"
#define TRANSFORMER "workloads/transformer/workload.yaml"
#define OUT rk_test_path(state, "out.safetensors").text
#define UNBROKEN rk_test_path(state, "unbroken.safetensors").text
#define SAVED rk_test_path(state, "saved.safetensors").text
#define TRAIN(workload, ...) WORDS("train", workload, "--out", OUT, __VA_ARGS__)

static void succeeds(const char *const *arguments) {
    rk_test_process process;
    rk_test_run(&process, 0, (rk_test_command){.arguments = arguments});
}

static void assert_same_bytes(const char *path, const char *other_path) {
    rk_safetensors file = rk_test_read_tensors(path);
    rk_safetensors other = rk_test_read_tensors(other_path);
    assert_int_equal(file.size, other.size);
    assert_memory_equal(file.bytes, other.bytes, file.size);
    rk_safetensors_close(&file);
    rk_safetensors_close(&other);
}

static void resumes_exactly(void **state, const char *workload, const char *topology,
                            const char *backend) {
    succeeds(WORDS("train", workload, topology, backend, "--epochs=2", "--out", UNBROKEN));
    succeeds(TRAIN(workload, topology, backend, "--checkpoint", SAVED, "--stop-after=3"));
    succeeds(TRAIN(workload, topology, backend, "--epochs=2", "--resume", SAVED, "--checkpoint",
                   SAVED, "--save-every=2"));
    assert_same_bytes(OUT, UNBROKEN);
    remove(OUT);
    succeeds(TRAIN(workload, topology, "--epochs=2", "--resume", SAVED)); // with no step left
    assert_same_bytes(OUT, UNBROKEN);
}

static void a_resumed_run_writes_the_file_of_an_unbroken_one(void **state) {
    resumes_exactly(state, CONV, "--topology=dp=3,accum=2", "--backend=sim");
    resumes_exactly(state, TRANSFORMER, "--topology=dp=2,zero=3,dtype=f16", "--backend=sim");
    resumes_exactly(state, TRANSFORMER, "--topology=dp=2,tp=2,sp=1", "--backend=sim");
}

static void so_does_one_under_mpi(void **state) {
    resumes_exactly(state, TRANSFORMER, "--topology=dp=2,pp=2,zero=1", "--backend=mpi");
}

static void so_does_one_that_a_fault_interrupts(void **state) {
    succeeds(WORDS("train", CONV, "--topology=dp=2", "--epochs=2", "--out", UNBROKEN));
    rk_test_process process;
    RANKLE(&process, 0, "train", CONV, "--topology=dp=2,save=async,fault=kill,victim=1,at=70",
           "--epochs=2", "--out", OUT);
    assert_mentions(process.out, "rank 1 was killed", "(at=70)");
    assert_null(strstr(process.out, "restarted at step 0"));
    assert_same_bytes(OUT, UNBROKEN);
    RANKLE(&process, 0, "train", CONV, "--topology=dp=2,fault=signal", "--epochs=2", "--json",
           "--out", OUT);
    assert_mentions(process.out, "\"fault\": \"rank ", "was signalled");
    assert_same_bytes(OUT, UNBROKEN);

    succeeds(TRAIN(TRANSFORMER, "--topology=dp=3,zero=2,save=sync,fault=kill,restart=2"));
    assert_true(rk_test_worst_error("workloads/transformer", "expected-0.safetensors", OUT) <=
                RK_TEST_TOLERANCE);
    rk_test_refuses(2, TRAIN(MLP, "--topology=fault=kill,at=9999"), WORDS("never struck"));
    rk_test_refuses(2, TRAIN(TRANSFORMER, "--topology=save=sync", "--epochs=10000"),
                    WORDS("30000 saves", "--save-every"));
}

static void a_run_that_changes_its_topology_twice_matches_pytorch(void **state) {
    succeeds(TRAIN(TRANSFORMER, "--topology=tp=4,sp=1", "--checkpoint", SAVED, "--stop-after=1"));
    succeeds(TRAIN(TRANSFORMER, "--topology=dp=3,zero=3", "--resume", SAVED, "--checkpoint", SAVED,
                   "--stop-after=2"));
    succeeds(TRAIN(TRANSFORMER, "--topology=pp=3,accum=2", "--resume", SAVED));
    assert_true(rk_test_worst_error("workloads/transformer", "expected-0.safetensors", OUT) <=
                RK_TEST_TOLERANCE);
}

static void a_killed_run_leaves_a_checkpoint_to_go_on_from(void **state) {
    rk_test_process process;
    rk_test_start(&process,
                  (rk_test_command){.arguments = TRAIN(MLP, "--epochs=100000", "--checkpoint",
                                                       SAVED, "--save-every=1")});
    for (int waits = 0; waits < 10000 && access(SAVED, F_OK) != 0; waits++)
        usleep(1000);
    usleep(20000);
    kill(process.id, SIGKILL);
    rk_test_finish(&process, -SIGKILL);
    rk_safetensors saved = rk_test_read_tensors(SAVED);
    int taken = (int)rk_safetensors_find(&saved, "train/loss")->shape.extent[0];
    rk_safetensors_close(&saved);
    rk_label end = rk_label_of("--stop-after=%d", taken + 3);
    succeeds(TRAIN(MLP, "--epochs=100000", end.text, "--resume", SAVED));
    succeeds(WORDS("train", MLP, "--epochs=100000", end.text, "--out", UNBROKEN));
    assert_same_bytes(OUT, UNBROKEN);
}

static void a_links_target_is_replaced_and_not_overwritten(void **state) {
    rk_label link = rk_test_path(state, "latest");
    succeeds(TRAIN(MLP, "--checkpoint", SAVED, "--stop-after=1"));
    assert_int_equal(symlink(SAVED, link.text), 0);
    struct stat before;
    struct stat after;
    assert_int_equal(stat(SAVED, &before), 0);
    succeeds(TRAIN(MLP, "--checkpoint", link.text));
    assert_int_equal(stat(SAVED, &after), 0);
    assert_int_not_equal(before.st_ino, after.st_ino);
}

static void overwrite(const char *path, const char *bytes, size_t size) {
    FILE *stream = fopen(path, "wb");
    assert_int_equal(fwrite(bytes, 1, size, stream), size);
    fclose(stream);
}

static void a_damaged_file_is_refused(void **state) {
    succeeds(TRAIN(MLP, "--checkpoint", SAVED, "--stop-after=2"));
    rk_safetensors file = rk_test_read_tensors(SAVED);
    file.bytes[file.size - 100] ^= 1;
    overwrite(SAVED, file.bytes, file.size);
    rk_test_refuses(2, TRAIN(MLP, "--resume", SAVED), WORDS(SAVED, "is damaged"));
    overwrite(SAVED, file.bytes, file.size - 1);
    rk_test_refuses(2, TRAIN(MLP, "--resume", SAVED), WORDS(SAVED, "bytes of data"));
    *(char *)rk_safetensors_find(&file, "checkpoint/version")->values = RK_CHECKPOINT_VERSION + 1;
    overwrite(SAVED, file.bytes, file.size);
    rk_test_refuses(2, TRAIN(MLP, "--resume", SAVED), WORDS(SAVED, "of format 2"));
    rk_safetensors_close(&file);
    rk_test_refuses(2, TRAIN(MLP, "--resume", "workloads/mlp/tensors.safetensors"),
                    WORDS("is not a checkpoint"));
}

static void a_checkpoint_of_another_run_is_refused(void **state) {
    succeeds(TRAIN(MLP, "--checkpoint", SAVED, "--stop-after=2"));
    rk_test_refuses(2, TRAIN(CONV, "--topology=dp=2,pp=2", "--resume", SAVED),
                    WORDS("another model", "0.weight"));
    rk_test_refuses(2, TRAIN(MLP, "--seed=1", "--resume", SAVED), WORDS("seed' is 0"));
    rk_test_refuses(2, TRAIN(MLP, "--stop-after=1", "--resume", SAVED), WORDS("after 2 steps"));
}

static void options_that_would_lose_work_are_refused(void **state) {
    rk_test_refuses(2, TRAIN(MLP, "--save-every=2"), WORDS("needs --checkpoint"));
    rk_test_refuses(2, TRAIN(MLP, "--checkpoint", OUT), WORDS("--out and --checkpoint"));
    rk_test_refuses(2, TRAIN(MLP, "--checkpoint", rk_test_path(state, "no/folder").text),
                    WORDS("cannot write"));
    assert_int_equal(rk_test_files_in(state), 0);
    succeeds(WORDS("train", MLP, "--out", UNBROKEN, "--checkpoint", OUT));
    rk_test_refuses(2, TRAIN(MLP, "--resume", OUT), WORDS("--out and --resume"));
}

static int peak_bytes_of(const char *workload, const char *out) {
    rk_test_process process;
    RANKLE(&process, 0, "train", workload, "--topology=dp=2,tp=2,sp=1", "--out", out, "--json");
    int bytes = 0;
    json_t *lines = rk_test_json_lines(process.out);
    assert_int_equal(json_unpack(lines, "[{s:i}!]", "peak_bytes", &bytes), 0);
    json_decref(lines);
    return bytes;
}

static void recomputed_layers_take_less_memory_and_write_the_same_file(void **state) {
    char tensors[PATH_MAX];
    assert_non_null(realpath("workloads/transformer/tensors.safetensors", tensors));
    assert_int_equal(symlink(tensors, rk_test_path(state, "tensors.safetensors").text), 0);
    rk_label changed = rk_test_path(state, "workload.yaml");
    FILE *from = fopen(TRANSFORMER, "r");
    FILE *to = fopen(changed.text, "w");
    for (char line[256]; fgets(line, sizeof line, from);)
        if (strstr(line, "dim:"))
            fprintf(to, "%.*s, recompute: true}\n", (int)strcspn(line, "}"), line);
        else
            fputs(line, to);
    fclose(from);
    fclose(to);
    assert_true(peak_bytes_of(changed.text, OUT) < peak_bytes_of(TRANSFORMER, UNBROKEN));
    assert_same_bytes(OUT, UNBROKEN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_resumed_run_writes_the_file_of_an_unbroken_one),
        FOLDER_TEST(so_does_one_under_mpi),
        FOLDER_TEST(so_does_one_that_a_fault_interrupts),
        FOLDER_TEST(a_run_that_changes_its_topology_twice_matches_pytorch),
        FOLDER_TEST(a_killed_run_leaves_a_checkpoint_to_go_on_from),
        FOLDER_TEST(a_links_target_is_replaced_and_not_overwritten),
        FOLDER_TEST(a_damaged_file_is_refused),
        FOLDER_TEST(a_checkpoint_of_another_run_is_refused),
        FOLDER_TEST(options_that_would_lose_work_are_refused),
        FOLDER_TEST(recomputed_layers_take_less_memory_and_write_the_same_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
