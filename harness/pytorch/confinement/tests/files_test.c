// Whatever an extra run does to files, the user's are left exactly as the real run left them.
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "harness/pytorch/confinement/tests/restrictions.h"
#include "harness/pytorch/exec/output_excerpt.h"
#include "harness/pytorch/exec/tests/scripted.h"
#include "harness/tests/cells.h"
#include "runtime/base/random.h"

enum { OPERATIONS = 250 };

// The job's side.

// So few names that operations keep meeting each other's results.
static rk_label random_path(rk_rng *rng) {
    static const char *const folders[] = {"data", "data", "data/a", "data/b", "data/a/b"};
    const char *folder = folders[rk_rng_below(rng, RK_LENGTH(folders))];
    return rk_label_of("%s/%c", folder, 'a' + rk_rng_below(rng, 5));
}

static void write_to(const char *path, int flags, const char *text) {
    int file = open(path, flags, 0644);
    (void)!write(file, text, strlen(text));
    close(file);
}

static void write_through_map(const char *path) {
    struct stat facts;
    int file = open(path, O_RDWR);
    char *bytes = file >= 0 && fstat(file, &facts) == 0 && facts.st_size > 0
                      ? mmap(NULL, 1, PROT_WRITE | PROT_READ, MAP_SHARED, file, 0)
                      : MAP_FAILED;
    if (bytes != MAP_FAILED) {
        bytes[0]++;
        munmap(bytes, 1);
    }
    close(file);
}

static void run_child(const char *script, const char *first, const char *second) {
    pid_t child = fork();
    if (child == 0) {
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", script, first, second, (char *)NULL);
        _exit(127);
    }
    waitpid(child, NULL, 0);
}

// Most fail, as when the name is missing, and that is part of the test. An overlay parts hard links
// that were made before it, and lets an ordinary user rename an older folder only as mv does. What
// cp makes of a folder that is copied into itself depends on the order of its entries.
static void operate(rk_rng *rng, bool may_link) {
    static const char *const scripts[] = {
        "echo more >>$0",
        "case $(realpath -m $1)/ in $(realpath -m $0)/*) ;; *) cp -a $0 $1 ;; esac",
        "[ -e $1 ] || mv -T $0 $1",
        "rm -rf $0",
        "ln -sfn c $0",
        "touch $0",
        "mkdir -p $0",
        "sed -i s/a/b/ $0",
        "chmod -R g+w $0"};
    rk_label one = random_path(rng);
    rk_label other = random_path(rng);
    const char *path = one.text;
    struct stat facts;
    bool is_folder = lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
    // clang-format off
    switch (rk_rng_below(rng, 20)) {
    case 0: case 1: case 2: write_to(path, O_WRONLY | O_CREAT | O_TRUNC, other.text); break;
    case 3: write_to(path, O_WRONLY | O_APPEND, "tail"); break;
    case 4: write_to(path, O_RDONLY | O_TRUNC, ""); break;
    case 5: write_through_map(path); break;
    case 6: (void)!truncate(path, 3); break;
    case 7: unlink(path); break;
    case 8: case 9: mkdir(path, 0755); break;
    case 10: rmdir(path); break;
    case 11: if (!is_folder) rename(path, other.text); break;
    case 12: (void)!symlink(basename(other.text), path); break;
    case 13: if (may_link) (void)!link(path, other.text); break;
    case 14: chmod(path, S_IRWXU | rk_rng_below(rng, 0100)); break;
    case 15: utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {2, 0}}, 0); break;
    case 16: setxattr(path, "user.note", other.text, strlen(other.text), 0); break;
    default: run_child(scripts[rk_rng_below(rng, RK_LENGTH(scripts))], path, other.text);
    }
    // clang-format on
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

// Names, modes, links and contents. With `is_exact` also the identity of each file, and the time of
// its last change of any kind.
static rk_label digest_of(const char *folder, bool is_exact) {
    uint64_t digest = 0;
    int count = 0;
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    for (const FTSENT *entry; (entry = fts_read(tree)); count++) {
        const struct stat *facts = entry->fts_statp;
        char content[4096] = "";
        int file = S_ISREG(facts->st_mode) ? open(entry->fts_path, O_RDONLY) : -1;
        (void)!(file >= 0 ? read(file, content, sizeof content)
                          : readlink(entry->fts_path, content, sizeof content));
        close(file);
        const char *name = entry->fts_path + strlen(folder);
        rk_test_digest(&digest, name, strlen(name));
        rk_test_digest(&digest, content, sizeof content);
        rk_test_digest(&digest, &facts->st_mode, sizeof facts->st_mode);
        if (is_exact) {
            rk_test_digest(&digest, &facts->st_ino, sizeof facts->st_ino);
            rk_test_digest(&digest, &facts->st_ctim, sizeof facts->st_ctim);
        }
    }
    fts_close(tree);
    return rk_label_of("%d files %016" PRIx64, count, digest);
}

// The real run makes "data", and prints its exact digest. The extra run goes on from there, and
// prints what it then sees. With the stream "extra" and no Rankle, this does the same for real.
_Noreturn static void be_job(const char *seed, const char *stream) {
    bool is_real = strcmp(stream, "real") == 0;
    const char *rank = getenv("RANK");
    if (!rank || strcmp(rank, "0") == 0) {
        rk_rng rng = rk_rng_for(strtoull(seed, NULL, 10), stream);
        mkdir("data", 0755);
        for (int i = 0; i < OPERATIONS; i++)
            operate(&rng, !is_real);
        dprintf(STDOUT_FILENO, "%s\n", digest_of("data", is_real).text);
    }
    if (rank)
        rk_test_train(rk_test_greet());
    _exit(0);
}

// The test's side.

static rk_excerpt printed_by(void **state, const char *run) {
    return rk_last_words_of(
        rk_test_path(state, rk_label_of("rankle-logs/job/%s/rank-0.log", run).text).text);
}

static void try_random_operations(void **state, rk_test_command command, bool is_overlay) {
    rk_label data = rk_test_path(state, "data");
    for (int seed = 0; seed < rk_test_rounds(3); seed++) {
        rk_test_process process;
        rk_label number = rk_label_of("%d", seed);
        rk_test_command run = command;
        run.arguments =
            WORDS("exec", "--must-check=reference", "--", "./job", "--files", number.text);
        rk_test_run(&process, 0, run);
        assert_string_equal(digest_of(data.text, true).text, printed_by(state, "world-2").text);

        // The same operations do change the files when nothing confines them, and to what the extra
        // run saw in its overlay.
        rk_label before = digest_of(data.text, false);
        run.program = "./job";
        run.arguments = WORDS("--files", number.text, "extra");
        rk_test_run(&process, 0, run);
        rk_label after = digest_of(data.text, false);
        assert_string_not_equal(after.text, before.text);
        assert_string_equal(printed_by(state, "world-2/reference/one-rank").text,
                            (is_overlay ? after : before).text);
        assert_true(rk_remove_folder(data.text));
    }
}

static void random_operations_leave_the_folder_as_the_real_run_left_it(void **state) {
    (void)state;
    rk_test_in_all_surroundings(try_random_operations);
}

// `ln -sfn` and the loop are how many scripts rotate checkpoints.
static void try_rotation(void **state, rk_test_command command, bool is_overlay) {
    static const char script[] =
        "if [ $RANK = 0 ]; then set -e; for i in 1 2 3 4; do mkdir -p out/new;"
        "echo $WORLD_SIZE >out/new/model; rm -rf out/step-$i; mv out/new out/step-$i;"
        "ln -sfn step-$i out/latest; rm -rf out/step-$((i - 2)); [ $WORLD_SIZE$i != 12 ] || break;"
        "done; readlink out/latest; fi; exec ./job --job train";
    rk_test_process process;
    command.arguments = WORDS("exec", "--json", "--", "sh", "-c", script);
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, is_overlay ? "\"reference\", " : "Landlock lets it write nothing");
    command.program = "/bin/sh";
    command.arguments = WORDS("-c", "cd out; echo * $(readlink latest) $(cat */model)");
    rk_test_run(&process, 0, command);
    assert_string_equal(process.out, "latest step-3 step-4 step-4 2 2 2\n");
    if (is_overlay)
        assert_string_equal(
            rk_last_words_of(
                rk_test_path(state, "rankle-logs/sh/world-2/reference/one-rank/rank-0.log").text)
                .text,
            "step-2");
}

static void rotated_checkpoints_stay_those_of_the_real_run(void **state) {
    (void)state;
    rk_test_in_all_surroundings(try_rotation);
}

static void try_far_places(void **state, rk_test_command command, bool is_overlay) {
    (void)is_overlay;
    static const char script[] = "[ $RANK = 1 ] || { echo $WORLD_SIZE >&7; for f in \"$@\" "
                                 "/proc/self/cwd/../${PWD##*/}/proc; do "
                                 "(echo $WORLD_SIZE >>$f); [ $WORLD_SIZE = 2 ] || touch $f.new; "
                                 "done; }; exec ./job --job train";
    static const char wrapper[] =
        "shm=/dev/shm/${PWD##*/}; tmp=/var/tmp/${PWD##*/};"
        "./rankle exec --must-check reference -- sh -c \"$0\" sh $shm $tmp 7>open >&2 &&"
        "cat open proc* $shm* $tmp*; status=$?; rm -f $shm* $tmp*; exit $status";
    rk_test_process process;
    command.program = "/bin/sh";
    command.arguments = WORDS("-c", wrapper, script);
    rk_test_run(&process, 0, command);
    assert_string_equal(process.out, "2\n2\n2\n2\n");
    (void)state;
}

static void other_file_systems_and_inherited_descriptors_are_safe_too(void **state) {
    (void)state;
    rk_test_in_all_surroundings(try_far_places);
}

static void without_confinement_the_extra_run_needs_the_option(void **state) {
    static const char script[] = "touch world-$WORLD_SIZE; exec ./job --job train";
    rk_test_install_job(state);
    rk_test_process process;
    rk_test_command command = EXEC_COMMAND("--json", "--", "sh", "-c", script);
    command.prepare = rk_test_forbid_all_confinement;
    assert_string_equal(rk_test_confinement(command).text, "none");
    rk_test_run(&process, 0, command);
    assert_mentions(process.out, "reference: its extra runs could change your files",
                    "namespaces are not allowed", "Landlock is not available",
                    "--allow-unconfined");
    assert_int_equal(access(rk_test_path(state, "world-1").text, F_OK), -1);
    command.arguments =
        WORDS("exec", "--allow-unconfined", "--must-check=reference", "--", "sh", "-c", script);
    rk_test_run(&process, 0, command);
    assert_int_equal(access(rk_test_path(state, "world-1").text, F_OK), 0);
}

int main(int count, char **arguments) {
    rk_test_act_as_job(arguments);
    if (count > 2 && strcmp(arguments[1], "--files") == 0)
        be_job(arguments[2], count > 3 || rk_test_is_extra_run() ? "extra" : "real");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_operations_leave_the_folder_as_the_real_run_left_it),
        cmocka_unit_test(rotated_checkpoints_stay_those_of_the_real_run),
        cmocka_unit_test(other_file_systems_and_inherited_descriptors_are_safe_too),
        FOLDER_TEST(without_confinement_the_extra_run_needs_the_option),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
