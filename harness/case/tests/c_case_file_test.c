// --cases with cases in C, from the command line. The case is the example of the guide.
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/pytorch/confinement/tests/restrictions.h"
#include "harness/pytorch/exec/tests/scripted.h"
#include "runtime/base/path.h"

#define NAME "ddp-sums-instead-of-averaging"
#define EXAMPLE "our-cases/" NAME ".c"
#define LIST "list", "our-cases", "--cases", "our-cases"

#define WITH(variable, status, ...)                                                                \
    rk_test_run(&process, status,                                                                  \
                (rk_test_command){WORDS(__VA_ARGS__), .folder = *state,                            \
                                  .variables = WORDS(cache_variable(state).text, variable)})
#define IN_FOLDER(status, ...) WITH(NULL, status, __VA_ARGS__)

enum { LACKS_THE_RIGHTS = 77 };

static rk_path cache_variable(void **state) {
    return rk_path_of("XDG_CACHE_HOME=%s", rk_test_path(state, "cache").text);
}

static void write_text(void **state, const char *name, const char *text) {
    rk_path folder = rk_path_of("%s", rk_test_path(state, name).text);
    *strrchr(folder.text, '/') = '\0';
    assert_int_equal(rk_make_folders(folder.text, &(rk_error){0}), RK_OK);
    rk_test_write_file(rk_test_path(state, name).text, text, strlen(text));
}

// The guide's first block of C, with the first `old` in it replaced.
static void write_example_as(void **state, const char *name, const char *old, const char *new) {
    char guide[1 << 16];
    FILE *file = fopen("docs/writing-a-case.md", "r");
    assert_non_null(file);
    guide[fread(guide, 1, sizeof guide - 1, file)] = '\0';
    fclose(file);
    const char *start = strstr(guide, "```c\n") + strlen("```c\n");
    *strstr(start, "```") = '\0';
    const char *at = strstr(start, old);
    assert_non_null(at);
    write_text(state, name,
               rk_path_of("%.*s%s%s", (int)(at - start), start, new, at + strlen(old)).text);
}

static void write_example(void **state) {
    write_example_as(state, EXAMPLE, "", "");
}

// `first` is optional.
static size_t count_files(void **state, const char *pattern, rk_path *first) {
    glob_t found = {0};
    size_t count = glob(rk_test_path(state, pattern).text, 0, NULL, &found) ? 0 : found.gl_pathc;
    if (count && first)
        *first = rk_path_of("%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static size_t count_cached(void **state) {
    return count_files(state, "cache/rankle/cases/*", NULL);
}

static void skip_without_mpi(void) {
    if (access(rk_path_of("%s/rankle-mpi.so", getenv("RANKLE_BUILD")).text, R_OK) == 0)
        return;
    print_message("Skipped, since this build has no MPI\n");
    skip();
}

static void the_example_runs_under_every_command(void **state) {
    rk_test_process process;
    write_example(state);
    IN_FOLDER(0, "repro", NAME, "--cases", "our-cases");
    assert_mentions(process.out, EXAMPLE, "reference-divergence", "as documented",
                    "repro " NAME " --topology dp=2 --seed 0 --cases our-cases\n");
    assert_string_equal(process.err, "");
    IN_FOLDER(0, "run", "--cases", "our-cases", "--seeds", "2");
    assert_mentions(process.out, "12 cells: 12 pass");
    IN_FOLDER(0, LIST, "--json");
    assert_mentions(process.out, NAME, "\"runs_on\": \"runtime\"");
    IN_FOLDER(0, "shrink", NAME, "--cases", "our-cases", "--topology", "dp=4,accum=3");
    assert_mentions(process.out, "--topology dp=2 --seed 0 --cases our-cases\n");
    write_text(state, "matrix.yaml", "cases: our-cases\nexclude: {variants: faulty}\n");
    IN_FOLDER(0, "run", "--cases", "our-cases", "--matrix", "matrix.yaml");
    assert_mentions(process.out, "3 cells: 3 pass");
    assert_int_equal(count_files(state, "our-cases/*", NULL), 1);
}

static void a_stored_failure_is_replayed_with_its_folder(void **state) {
    rk_test_process process;
    write_example_as(state, "our cases/wrong.c", "dp > 1", "dp > 2");
    IN_FOLDER(1, "run", "--cases", "our cases");
    assert_mentions(process.out, "--topology dp=2 --seed 0 --cases 'our cases'\n");
    IN_FOLDER(1, "report");
    assert_mentions(process.out, "--topology dp=2 --seed 0 --cases 'our cases'\n");
    IN_FOLDER(2, "run", "--failed");
    assert_mentions(process.err, "give --cases DIR again");
    IN_FOLDER(1, "run", "--failed", "--cases", "our cases");
    assert_mentions(process.out, "1 cell: 0 pass, 1 fail");
}

static void one_cluster_runs_the_cases_of_several_files(void **state) {
    skip_without_mpi();
    rk_test_process process;
    write_example(state);
    write_example_as(state, "our-cases/second.c", NAME, "second");
    IN_FOLDER(0, "run", "--cases", "our-cases", "--backend", "mpi", "-j", "1");
    assert_mentions(process.out, "12 cells: 12 pass");
}

static void the_example_runs_on_the_gpu_path(void **state) {
    rk_test_process process;
    write_example(state);
    rk_test_run(&process, 0,
                (rk_test_command){
                    WORDS("run", "--cases", "our-cases", "--device", "cuda"), .folder = *state,
                    .variables = WORDS(cache_variable(state).text),
                    .program = rk_path_of("%s/stand-in/rankle", getenv("RANKLE_BUILD")).text});
    assert_mentions(process.out, "6 cells: 6 pass");
}

// The second host sees neither the case nor the cache, since both are in the test's folder.
static void the_example_runs_across_hosts(void **state) {
    skip_without_mpi();
    write_example(state);
    rk_path command = rk_path_of(
        "script=\"$PWD/harness/launch/mpi/tests/two-hosts\" && cd '%s' && "
        "XDG_CACHE_HOME=\"$PWD/cache\" timeout 200 \"$script\" \"$PWD\" 0 \"$RANKLE_BUILD/rankle\" "
        "run --cases our-cases --backend mpi 2>&1",
        rk_test_path(state, ".").text);
    char output[1 << 15];
    FILE *stream = popen(command.text, "r");
    assert_non_null(stream);
    output[fread(output, 1, sizeof output - 1, stream)] = '\0';
    int status = pclose(stream);
    if (WEXITSTATUS(status) == LACKS_THE_RIGHTS) {
        print_message("Skipped, for lack of the right to make network namespaces: %s", output);
        skip();
    }
    assert_mentions(output, "6 cells: 6 pass");
    assert_int_equal(status, 0);
}

// `step` is also a function of the C library.
static void cases_share_headers_and_code(void **state) {
    rk_test_process process;
    write_text(state, "cases/ours/model.h",
               "#include \"harness/case/case.h\"\n"
               "void step(rk_context *ctx, rk_scenario *scenario);\n"
               "#define rk_set_up_mlp step\n");
    write_text(state, "cases/ours/model.c",
               "#include \"model.h\"\n"
               "void step(rk_context *ctx, rk_scenario *scenario) {\n"
               "    rk_require(ctx, ctx->rank == 0, RK_ASSERTION, \"from the shared code\");\n"
               "#undef rk_set_up_mlp\n"
               "    rk_set_up_mlp(ctx, scenario);\n"
               "}\n");
    const char *const includes[] = {"model.h", "cases/ours/model.h"};
    for (int i = 0; i < RK_LENGTH(includes); i++) {
        write_example_as(state, "cases/ours/a.c", "harness/case/case.h", includes[i]);
        IN_FOLDER(1, "run", "--cases", "cases/ours", "--json");
        assert_mentions(process.out, "from the shared code", "\"cases/ours/model.c:3\"");
    }
}

static void a_copy_of_a_built_in_model_is_never_passed_over(void **state) {
    static const char header[] = "cases/sync-batchnorm/normalized_classifier.h";
    rk_test_process process;
    write_example_as(state, "cases/sync-batchnorm/a.c", "harness/case/case.h", header);
    write_text(state, header, "#include \"harness/case/case.h\"\n#error the team's own\n");
    IN_FOLDER(2, "list", "--cases", "cases/sync-batchnorm");
    assert_mentions(process.err, "the team's own");
    write_example_as(state, EXAMPLE, "harness/case/case.h", header);
    IN_FOLDER(0, LIST);
    write_text(state, "our-cases/normalized_classifier.h", "");
    IN_FOLDER(2, LIST);
    assert_mentions(process.err, "the copy beside it", "include \"normalized_classifier.h\"");
}

static void shared_code_is_found_behind_a_mark_and_a_comment(void **state) {
    rk_test_process process;
    write_example_as(state, "our-cases/a.h", "dp > 1", "dp > one()");
    write_text(state, "our-cases/b.c", "\xef\xbb\xbf#include \"one.h\"\n#include \"a.h\"\n");
    write_text(state, "our-cases/one.h", "int one(void);\n");
    write_text(state, "our-cases/one.c",
               "/* For each RK_CASE,\n * as RK_CASE needs. */\nint one(void) { return 1; }\n");
    IN_FOLDER(0, "run", "--cases", "our-cases");
    assert_mentions(process.out, "6 cells: 6 pass");
}

static void no_case_and_no_topology_is_dropped_in_silence(void **state) {
    rk_test_process process;
    write_example_as(state, EXAMPLE, "\"dp=1\"}", "\"dp=1\", [12] = \"dp=13\"}");
    IN_FOLDER(2, LIST);
    assert_mentions(process.err, "more than 12 .topologies");
    write_example(state);
    rk_test_install_job(state);
    assert_int_equal(chmod(rk_test_path(state, EXAMPLE).text, 0), 0);
    rk_test_run(&process, 2,
                (rk_test_command){WORDS(LIST), .folder = *state, .program = "./rankle",
                                  .prepare = rk_test_become_ordinary_user});
    assert_mentions(process.err, "cannot read", NAME ".c", "Permission denied");
}

static void a_finding_names_the_line_in_the_folder(void **state) {
    rk_test_process process;
    write_example_as(state, EXAMPLE,
                     "static void mistake(rk_context *ctx, rk_scenario *scenario) {",
                     "#line 70\nstatic void mistake(rk_context *ctx, rk_scenario *scenario) {"
                     "rk_require(ctx, false, RK_ASSERTION, \"no\");");
    IN_FOLDER(1, "run", "--cases", "our-cases", "--json");
    assert_mentions(process.out, "\"" EXAMPLE ":70\"");
}

static void the_cache_follows_headers_and_the_compiler(void **state) {
    rk_test_process process;
    write_example_as(state, EXAMPLE, "RK_CASE({\n    .name = \"" NAME "\"",
                     "#include \"name.h\"\nRK_CASE({.name = CHOSEN");
    write_text(state, "our-cases/name.h", "#define CHOSEN \"first-name\"\n");
    IN_FOLDER(0, LIST);
    rk_path library;
    struct stat before;
    struct stat after;
    assert_int_equal(count_files(state, "cache/rankle/cases/*", &library), 1);
    assert_int_equal(stat(library.text, &before), 0);
    IN_FOLDER(0, LIST);
    assert_int_equal(stat(library.text, &after), 0);
    assert_int_equal(before.st_ino, after.st_ino);

    assert_int_equal(truncate(library.text, before.st_size / 8), 0);
    IN_FOLDER(0, LIST);
    assert_mentions(process.out, "first-name");

    write_text(state, "our-cases/name.h", "#define CHOSEN \"second-name\"\n");
    IN_FOLDER(0, LIST);
    assert_mentions(process.out, "second-name");
    assert_int_equal(count_cached(state), 2);
    WITH("CC=cc -fno-inline", 0, LIST);
    assert_int_equal(count_cached(state), 3);
}

static void concurrent_runs_share_an_empty_cache(void **state) {
    enum { RUNS = 4 };
    rk_test_process *processes = calloc(RUNS, sizeof *processes);
    write_example(state);
    for (int i = 0; i < RUNS; i++)
        rk_test_start(&processes[i],
                      (rk_test_command){WORDS(LIST), .folder = *state,
                                        .variables = WORDS(cache_variable(state).text)});
    for (int i = 0; i < RUNS; i++) {
        rk_test_finish(&processes[i], 0);
        assert_mentions(processes[i].out, NAME);
    }
    free(processes);
    assert_int_equal(count_cached(state), 1);
}

static void a_bad_file_is_refused_with_its_place(void **state) {
    static const struct {
        const char *old, *new, *place, *problem;
    } edits[] = {
        {"case.h\"\n", "case.h\"\nint x = nowhere;", EXAMPLE ":2:", "does not compile"},
        {"case.h\"\n", "case.h\"\n#include \"absent.h\"", EXAMPLE ":2:", "does not compile"},
        {"case.h\"\n",
         "case.h\"\nvoid absent(void); __attribute__((used)) void f(void) {absent();}",
         EXAMPLE ":2:", "undefined symbol absent"},
        {"RK_CASE({", "#define DROP(...) rk_case unlisted = __VA_ARGS__\nDROP({", EXAMPLE,
         "has no case"},
        {NAME, "pipeline-inputs-unsorted", EXAMPLE, "named pipeline-inputs-unsorted too"},
        {NAME, "two words", EXAMPLE, ".name must be"},
        {".name = \"" NAME "\",", "", EXAMPLE, "has no .name"},
    };
    rk_test_process process;
    for (int i = 0; i < RK_LENGTH(edits); i++) {
        write_example_as(state, EXAMPLE, edits[i].old, edits[i].new);
        IN_FOLDER(2, "run", "--cases", "our-cases");
        assert_mentions(process.err, edits[i].place, edits[i].problem);
    }
    write_example(state);
    write_example_as(state, "our-cases/twin.c", "", "");
    IN_FOLDER(2, LIST);
    assert_mentions(process.err, "our-cases/twin.c: " EXAMPLE " has a case named");
    assert_int_equal(count_files(state, "cache/rankle/cases/building-*", NULL), 0);
}

static void what_the_machine_lacks_is_named(void **state) {
    rk_test_process process;
    write_example(state);
    WITH("CC=no-such-compiler", 3, LIST);
    assert_mentions(process.err, "needs a C compiler", "'no-such-compiler'", "CC");
    write_text(state, "cache", "a file, where a folder should be");
    IN_FOLDER(3, LIST);
    assert_mentions(process.err, "cannot keep compiled cases", "XDG_CACHE_HOME");
}

static void other_c_files_are_ignored_and_need_no_compiler(void **state) {
    rk_test_process process;
    write_text(state, "our-cases/helper.c", "#include <torch.h>\nint main(void) { not C }\n");
    WITH("CC=no-such-compiler", 2, LIST);
    assert_mentions(process.err, "has no case");
    write_text(state, "our-cases/plain.yaml", "summary: Runs.\ncommand: ['true']\nworlds: [2]\n");
    WITH("CC=no-such-compiler", 0, LIST);
    assert_mentions(process.out, "plain");
    assert_int_equal(count_files(state, "cache", NULL), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(the_example_runs_under_every_command),
        FOLDER_TEST(a_stored_failure_is_replayed_with_its_folder),
        FOLDER_TEST(one_cluster_runs_the_cases_of_several_files),
        FOLDER_TEST(the_example_runs_on_the_gpu_path),
        FOLDER_TEST(the_example_runs_across_hosts),
        FOLDER_TEST(cases_share_headers_and_code),
        FOLDER_TEST(a_copy_of_a_built_in_model_is_never_passed_over),
        FOLDER_TEST(shared_code_is_found_behind_a_mark_and_a_comment),
        FOLDER_TEST(no_case_and_no_topology_is_dropped_in_silence),
        FOLDER_TEST(a_finding_names_the_line_in_the_folder),
        FOLDER_TEST(the_cache_follows_headers_and_the_compiler),
        FOLDER_TEST(concurrent_runs_share_an_empty_cache),
        FOLDER_TEST(a_bad_file_is_refused_with_its_place),
        FOLDER_TEST(what_the_machine_lacks_is_named),
        FOLDER_TEST(other_c_files_are_ignored_and_need_no_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
