// `rankle compare` on jobs that need no Python: this program runs itself as each rank, and sends
// the sketches of a training with one weight. Its arguments are settings such as "lr=2@5", which
// holds from step 5 on.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/pytorch/exec/tests/scripted.h"

static double setting(char **words, const char *name, int step, double usual) {
    for (; *words; words++) {
        const char *from = strchr(*words, '@');
        if (strncmp(*words, name, strlen(name)) == 0 && (*words)[strlen(name)] == '=' &&
            (!from || step >= strtol(from + 1, NULL, 10)))
            return strtod(*words + strlen(name) + 1, NULL);
    }
    return usual;
}

static void add_reading(json_t *readings, const char *kind, const char *name, double value) {
    double values[17] = {value * value, value, value};
    values[9] = value;
    char hex[2 * sizeof values + 1];
    for (size_t i = 0; i < sizeof values; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)values)[i]);
    json_array_append_new(readings, json_pack("{s:s, s:s, s:s, s:i, s:f}", "kind", kind, "name",
                                              name, "values", hex, "count", 1, "unit", 0x1p-23));
}

static json_t *readings_of(char **words, int step, bool is_noisy) {
    double noise = is_noisy ? setting(words, "drift", step, 1e-6) : 0;
    double own = setting(words, "unseeded", step, 0) * (1 + is_noisy);
    json_t *readings = json_array();
    add_reading(readings, "weight", "w", setting(words, "weight", step, step + 1));
    add_reading(readings, "input", "x", 100 + step + own - setting(words, "behind", step, 0));
    for (int i = 0; i < setting(words, "modules", step, 1); i++)
        add_reading(readings, "output", rk_label_of("m%d", i).text,
                    (i < setting(words, "sound", step, 0) ? 1 : setting(words, "output", step, 1)) +
                        noise);
    add_reading(readings, "gradient", "w", setting(words, "gradient", step, 1) + noise);
    const char *lr = getenv("LR");
    add_reading(readings, "setting", "lr", setting(words, "lr", step, lr ? strtod(lr, NULL) : 1));
    if (step > 0 && step != setting(words, "forgets", step, 0))
        add_reading(readings, "state", "exp_avg", 1);
    return readings;
}

_Noreturn static void train(char **words) {
    json_t *settings = json_loads(getenv("RANKLE_SETTINGS"), 0, NULL);
    const json_t *extra = json_object_get(settings, "extra");
    bool is_noisy = json_integer_value(json_object_get(extra, "noise")) != 0;
    int connection = rk_test_greet();
    close(creat("written", 0666));
    for (int step = (int)setting(words, "from", 0, 0); step < setting(words, "to", 0, 10); step++) {
        if (setting(words, "fails", step, 0) > 0) {
            puts("a bad row");
            fflush(stdout);
            _exit(1);
        }
        while (setting(words, "hangs", step, 0) > 0)
            pause();
        json_t *message = json_pack("{s:s, s:b, s:o}", "is", "observation", "is_seeded", true,
                                    "readings", readings_of(words, step, is_noisy));
        char *text = json_dumps(message, JSON_COMPACT);
        dprintf(connection, "%s\n{\"is\": \"step\"}\n", text);
        free(text);
        json_decref(message);
    }
    _exit(0);
}

#define COMPARE(status, ...)                                                                       \
    rk_test_run(                                                                                   \
        &process, status,                                                                          \
        (rk_test_command){WORDS("compare", __VA_ARGS__), .folder = *state, .program = "./rankle"})

static void equal_runs_say_what_was_compared_and_write_nothing(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(0, "./job train", "./job 'train'");
    assert_mentions(process.out, "No difference (", "steps 0 to 9", "1 gradient",
                    "Stored as run 1");
    assert_int_not_equal(access(rk_test_path(state, "written").text, F_OK), 0);
    assert_rows(FOLDERS_DATABASE, "SELECT verdict, checked FROM cells", "pass|reference");
}

static void each_difference_is_named_at_its_first_place(void **state) {
    static const struct {
        const char *second;
        int step;
        const char *mentions;
    } pairs[] = {
        {"./job train weight=50", 0, "the weights differ at the start"},
        {"./job train output=2@3 gradient=2@3", 3, "the output of m0 differs"},
        {"./job train gradient=2@4 lr=2@4", 4, "is 2 times that in the first"},
        {"./job train lr=2@5", 5, "lr is 1 in the first run, and 2 in the second"},
        {"LR=3 ./job train", 0, "lr is 1 in the first run, and 3 in the second"},
        {"./job train weight=50@7", 6, "the weight w differs"},
        {"./job train gradient=nan@2", 2, "not finite in the second run"},
        {"./job train from=6 forgets=6", 6, "state is lost in the second run"},
        {"./job train from=6 behind=6", 6, "the inputs of the first run's step 0"},
        {"./job train from=6 weight=1", 6, "the weights of the first run's step 0"},
    };
    rk_test_process process;
    rk_test_install_job(state);
    for (int i = 0; i < RK_LENGTH(pairs); i++) {
        COMPARE(1, "--json", "./job train", pairs[i].second);
        assert_mentions(process.out, "reference-divergence", pairs[i].mentions,
                        rk_label_of("\"step\": %d,", pairs[i].step).text);
    }
}

static void a_resumed_run_is_aligned_on_either_side(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(0, "./job train from=6", "./job train");
    assert_mentions(process.out, "The first run starts at step 6 of the second");
    COMPARE(0, "./job train", "./job train from=6 to=12");
    assert_mentions(process.out, "in what was compared",
                    "only the second run has the steps from 10");
}

static void the_tolerance_is_sixteen_times_the_drift(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(0, "./job train", "./job train gradient=1.000015");
    assert_mentions(process.out, "94%");
    COMPARE(1, "./job train", "./job train gradient=1.000017");
    assert_mentions(process.out, "1.06 times the tolerance", "4 runs");
}

static void noise_that_hides_errors_is_said_to(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(0, "./job train drift=0.001@5", "./job train gradient=1.001@5");
    assert_mentions(process.out, "from step 5, rounding noise may hide");
    COMPARE(1, "./job train drift=1", "./job train gradient=2");
    assert_mentions(process.out, "could not be compared", "would hide any");
}

static void a_command_without_a_seed_gets_no_wide_tolerance(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(1, "--json", "./job train unseeded=1000", "./job train unseeded=3000");
    assert_mentions(process.out, "the inputs differ", "does not even repeat itself");
}

static void long_runs_are_compared_where_they_begin_to_differ(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(1, "--world=1", "./job train to=3000", "./job train to=3000 lr=2@2500 weight=1@2501");
    assert_mentions(process.out, "part in step 2500", "setting lr");
    COMPARE(1, "--world=1", "./job train to=3000", "./job train from=2000 to=3000 forgets=2000");
    assert_mentions(process.out, "part in step 2000", "state is lost");
    COMPARE(0, "--world=1", "./job train to=3000", "./job train to=3000");
    assert_mentions(process.out, "No difference (", "1000 to 2999");
}

static void a_command_that_does_not_train_is_never_the_same(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(1, "--json", "./job train", "./job train fails=1@3");
    assert_mentions(process.out, "the second command did not finish", "a bad row");
    COMPARE(1, "--json", "--timeout=1", "./job train hangs=1", "./job train");
    assert_mentions(process.out, "\"timeout\"", "the first command did not finish");
    COMPARE(1, "./job train to=0", "./job train to=0");
    assert_mentions(process.out, "the first command took no step: it never called");
    COMPARE(1, "./job train", "true");
    assert_mentions(process.out, "the second command took no step: the probe saw no PyTorch");
}

static void a_difference_comes_with_the_line_that_replays_it(void **state) {
    rk_test_process process;
    rk_test_install_job(state);
    COMPARE(1, "--world", "1,3", "./job train", "./job train lr=2");
    assert_mentions(process.out, "rankle compare --world 1,3 './job train' './job train lr=2'");
}

static void what_needs_a_shell_is_refused(void **state) {
    (void)state;
    rk_test_refuses(2, WORDS("compare", "true"), WORDS("two commands"));
    rk_test_refuses(2, WORDS("compare", "true", "true | true"), WORDS("no shell runs"));
    rk_test_refuses(2, WORDS("compare", "true $(true)", "true"), WORDS("no shell runs"));
    rk_test_refuses(2, WORDS("compare", "true 'a", "true"), WORDS("not closed"));
    rk_test_refuses(2, WORDS("compare", "A=1", "true"), WORDS("no program"));
    rk_test_refuses(2, WORDS("compare", "true", "no-such-program"), WORDS("no such program"));
    rk_test_refuses(2, WORDS("compare", "--world=1,2,3", "true", "true"), WORDS("one for each"));
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "train") == 0)
        train(arguments + 2);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(equal_runs_say_what_was_compared_and_write_nothing),
        FOLDER_TEST(each_difference_is_named_at_its_first_place),
        FOLDER_TEST(a_resumed_run_is_aligned_on_either_side),
        FOLDER_TEST(the_tolerance_is_sixteen_times_the_drift),
        FOLDER_TEST(noise_that_hides_errors_is_said_to),
        FOLDER_TEST(a_command_without_a_seed_gets_no_wide_tolerance),
        FOLDER_TEST(long_runs_are_compared_where_they_begin_to_differ),
        FOLDER_TEST(a_command_that_does_not_train_is_never_the_same),
        FOLDER_TEST(a_difference_comes_with_the_line_that_replays_it),
        cmocka_unit_test(what_needs_a_shell_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
