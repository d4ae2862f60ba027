// Choosing the `mpi` backend where it works and where it cannot, and `rankle doctor`.
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/tests/program.h"

#define A_HANG "pipeline-receive-before-drain"
#define REMEDY "apt-get install openmpi-bin libopenmpi-dev"
#define ONLY_THE_FOLDER_ON_PATH WORDS(rk_label_of("PATH=%s", (const char *)*state).text)

// `command` lacks only its arguments.
static void assert_only_sim_works(void **state, rk_test_command command, const char *cause,
                                  const char *remedy) {
    rk_test_process process;
    rk_label made = rk_test_path(state, "made");
    const char *const *uses[] = {
        WORDS("run", "--backend=mpi", "--db", made.text), WORDS("repro", A_HANG, "--backend=mpi"),
        WORDS("train", "workloads/mlp/workload.yaml", "--backend=mpi", "--out", made.text)};
    for (int i = 0; i < RK_LENGTH(uses); i++) {
        command.arguments = uses[i];
        rk_test_run(&process, 3, command);
        assert_mentions(process.err, "rankle: ", cause, remedy);
        assert_int_not_equal(access(made.text, F_OK), 0);
    }
    command.arguments = WORDS("repro", A_HANG);
    rk_test_run(&process, 0, command);
    command.arguments = WORDS("doctor");
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "sim     works", "mpi     unavailable", "Open", "cpu     works");
    command.arguments = WORDS("doctor", "--json");
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "\"sim\", \"works\": true", "\"mpi\", \"works\": false", cause,
                    remedy, "\"nccl\"");
}

static void without_mpirun_only_sim_works(void **state) {
    assert_only_sim_works(state, (rk_test_command){.variables = ONLY_THE_FOLDER_ON_PATH},
                          "no working mpirun", REMEDY);
}

static void with_another_mpi_only_sim_works(void **state) {
    const char script[] = "#!/bin/sh\necho HYDRA build details:\n";
    rk_test_write_file(rk_test_path(state, "mpirun").text, script, sizeof script - 1);
    assert_int_equal(chmod(rk_test_path(state, "mpirun").text, 0700), 0);
    assert_only_sim_works(state, (rk_test_command){.variables = ONLY_THE_FOLDER_ON_PATH}, "HYDRA",
                          "put Open MPI's first");
}

static void copy_the_program(const char *to) {
    char built[PATH_MAX];
    snprintf(built, sizeof built, "%s/rankle", getenv("RANKLE_BUILD"));
    int original = open(built, O_RDONLY);
    int copy = open(to, O_WRONLY | O_CREAT, 0700);
    assert_true(sendfile(copy, original, NULL, INT_MAX) > 0);
    close(original);
    close(copy);
}

static void without_a_sound_plugin_only_sim_works(void **state) {
    rk_label program = rk_test_path(state, "rankle");
    copy_the_program(program.text);
    assert_only_sim_works(state, (rk_test_command){.program = program.text}, "rankle-mpi.so",
                          REMEDY);

    rk_test_process process;
    rk_test_write_file(rk_test_path(state, "rankle-mpi.so").text, "broken", 6);
    rk_test_run(
        &process, 3,
        (rk_test_command){WORDS("repro", A_HANG, "--backend=mpi"), .program = program.text});
    assert_mentions(process.err, "rankle-mpi.so", "build Rankle again");
}

// Whether the real plugins were built or not, and whatever the machine has.
static void without_a_visible_gpu_nothing_falls_back_to_the_cpu(void **state) {
    rk_label program = rk_test_path(state, "rankle");
    copy_the_program(program.text);
    for (int i = 0; i < 4; i++) {
        rk_test_process process;
        rk_test_run(
            &process, 3,
            (rk_test_command){WORDS("repro", A_HANG, i % 2 ? "--backend=nccl" : "--device=cuda"),
                              .variables = WORDS("CUDA_VISIBLE_DEVICES="),
                              .program = i < 2 ? NULL : program.text});
        assert_mentions(process.err, "rankle: the ", i < 2 ? "" : ".so, which is built only where");
        assert_string_equal(process.out, "");
    }
}

static void doctor_tries_everything_and_gives_versions(void **state) {
    (void)state;
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("doctor"), .variables = WORDS("CUDA_VISIBLE_DEVICES=")});
    assert_mentions(process.out, "backend sim     works: Rankle ",
                    "backend mpi     works: Open MPI ", "backend nccl    unavailable",
                    "device  cpu     works: OpenBLAS", "device  cuda    unavailable");
    RANKLE(&process, 0, "doctor", "--json");
    json_t *lines = rk_test_json_lines(process.out);
    const char *name = NULL;
    const char *version = NULL;
    int works = 0;
    assert_int_equal(json_unpack(json_array_get(lines, 1), "{s:s, s:b, s:s, s:n}", "name", &name,
                                 "works", &works, "version", &version, "problem"),
                     0);
    assert_string_equal(name, "mpi");
    assert_mentions(version, "Open MPI ");
    assert_true(works);
    json_decref(lines);

    RANKLE(&process, 0, "doctor", "--json", "--mpirun-arg", "--no-such-option");
    assert_mentions(process.out, "\"mpi\", \"works\": false", "Open MPI ", "no-such-option");
}

static void doctor_tries_only_what_a_run_needs(void **state) {
    rk_test_process process;
    rk_test_command command = {WORDS("doctor", "--json", "--", "run", A_HANG),
                               .variables = ONLY_THE_FOLDER_ON_PATH, .folder = *state};
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "\"sim\", \"works\": true", "\"cpu\", \"works\": true");
    assert_int_equal(rk_test_occurrences(process.out, "\n"), 2);
    command.arguments = WORDS("doctor", "--", "run", "--backend=mpi");
    rk_test_run(&process, 3, command);
    assert_mentions(process.out, "mpi     unavailable", "cpu     works");
    assert_int_equal(rk_test_files_in(state), 0);

    rk_test_refuses(2, WORDS("doctor", "--", "run", "--backend=gloo"), WORDS("is no backend"));
    rk_test_refuses(2, WORDS("doctor", "--", "run", "--epochs=1"), WORDS("run: ", "--epochs"));
    rk_test_refuses(2, WORDS("doctor", "--", "train"), WORDS("not 'train'"));
    rk_test_refuses(2, WORDS("doctor", "--hostfile=hosts", "--", "run"), WORDS("arguments of run"));
}

static void a_launch_that_cannot_work_says_why(void **state) {
    rk_label absent = rk_test_path(state, "absent");
    rk_test_refuses(2, WORDS("repro", A_HANG, "--backend=mpi", "--hostfile", absent.text),
                    WORDS("cannot read the hostfile", absent.text, "No such file"));
    rk_test_refuses(2, WORDS("repro", A_HANG, "--backend=mpi", "--hostfile", *state),
                    WORDS("cannot read the hostfile", *state, "directory"));
    rk_test_refuses(2, WORDS("--be-a-rank"), WORDS("for Rankle's own use"));

    const struct {
        const char *argument, *cause;
    } table[] = {
        {"--no-such-option", "no-such-option"},
        {"no-such-program", "no-such-program"},
        {"--version", "mpirun ended before its ranks had started"},
    };
    rk_test_process process;
    for (int i = 0; i < RK_LENGTH(table); i++) {
        RANKLE(&process, 3, "run", A_HANG, "--backend=mpi", "--mpirun-arg", table[i].argument,
               "--db", rk_test_path(state, "rankle.db").text);
        assert_mentions(process.err, "rankle: ", table[i].cause);
    }
    rk_test_run(&process, 3,
                (rk_test_command){WORDS("repro", A_HANG, "--backend=mpi"),
                                  .variables = WORDS(rk_label_of("TMPDIR=%s", absent.text).text)});
    assert_mentions(process.err, "cannot make the folder", absent.text);
}

static void the_replay_line_keeps_the_backend_and_quotes_its_arguments(void **state) {
    rk_test_process process;
    rk_test_run(&process, 1,
                (rk_test_command){WORDS("run", "mispredicts", "--backend", "mpi", "--mpirun-arg",
                                        "-x", "--mpirun-arg", "NOTE=it's a $test"),
                                  .test_cases = true, .folder = *state});
    assert_mentions(process.out,
                    "  rankle repro mispredicts --topology dp=2 --seed 0 --backend mpi "
                    "--mpirun-arg -x --mpirun-arg 'NOTE=it'\\''s a $test'\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(without_mpirun_only_sim_works),
        FOLDER_TEST(with_another_mpi_only_sim_works),
        FOLDER_TEST(without_a_sound_plugin_only_sim_works),
        FOLDER_TEST(without_a_visible_gpu_nothing_falls_back_to_the_cpu),
        cmocka_unit_test(doctor_tries_everything_and_gives_versions),
        FOLDER_TEST(doctor_tries_only_what_a_run_needs),
        FOLDER_TEST(a_launch_that_cannot_work_says_why),
        FOLDER_TEST(the_replay_line_keeps_the_backend_and_quotes_its_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
