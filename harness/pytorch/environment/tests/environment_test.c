// Cases that pin packages: what is installed and when, and what the job then runs in.
#include <signal.h>
#include <string.h>

#include "harness/pytorch/environment/tests/mocks.h"

#define HEAD "summary: It breaks.\ncommand: [python3, bug.sh]\nworlds: [2]\n"
#define BUG HEAD "faulty: []\nfinding: error\nmentions: the old bug\n"
#define PAIR BUG "faulty_packages: [lib==1.0]\nfixed_packages: [lib==2.0]\n"
#define RUN(...) WITH_MOCKS("run", "--cases", "team", __VA_ARGS__)
#define ENVIRONMENTS "cache/rankle/environments"

static const char script[] =
    "{ echo \"$PYTHON|$VIRTUAL_ENV|${PATH%%:*}|$MARK|${PYTHONPATH#*/probe}|\"\n"
    "  cd \"$VIRTUAL_ENV\"/lib/*/site-packages; ls; ls \"$(cat ./*.pth)\"; } "
    ">\"$MOCKS/seen-$RANK\"\n"
    "! grep -qx lib==1.0 \"$VIRTUAL_ENV/pins\" || { echo the old bug; exit 1; }\n";

static void set_up(void **state, const char *yaml) {
    rk_test_install_mocks(state);
    rk_test_put(state, "team/bug.sh", script);
    rk_test_put(state, "team/bug.yaml", yaml);
}

static rk_test_rows reason_of_last_cell(void **state) {
    return rk_test_query(FOLDERS_DATABASE,
                         "SELECT verdict, reason FROM cells ORDER BY rowid DESC LIMIT 1");
}

static void nothing_is_installed_unasked(void **state) {
    set_up(state, PAIR "packages: [source==1]\n");
    rk_test_process process;
    rk_test_run(&process, 3, RUN("bug"));
    assert_string_equal(
        reason_of_last_cell(state).text,
        "skip|it needs lib==2.0, source==1 (3.0 KiB to download); `rankle repro bug "
        "--topology dp=2 --cases team --install` installs that");
    assert_string_equal(rk_test_shell(state, "cat uv.log; test ! -e cache").text,
                        "compile\ncompile\n");

    rk_test_put(state, "team/bug.yaml", PAIR "packages: [sizeless==1]\n");
    rk_test_run(&process, 3, RUN("bug"));
    assert_mentions(reason_of_last_cell(state).text,
                    "2.0 KiB to download, and 1 package of unknown size");
    rk_test_shell(state, "rm uv/uv");
    rk_test_run(&process, 3, RUN("--install"));
    assert_mentions(reason_of_last_cell(state).text, "skip|", "uv on PATH", "--install`");
}

static void each_environment_is_built_once(void **state) {
    set_up(state, PAIR);
    rk_test_process process;
    rk_test_run(&process, 0, RUN("--install"));
    assert_mentions(process.err, "installing for bug faulty, 2.0 KiB to download: lib==1.0 into ",
                    "installing for bug fixed");
    assert_mentions(process.out, "shown: error");
    rk_test_shell(state, "mv uv/uv uv/gone");
    rk_test_run(&process, 0, RUN("--fail-on-skip"));
    assert_null(strstr(process.err, "installing"));

    rk_test_shell(state, "sed -i 's/\"peft\": \"9.0\"/\"peft\": \"9.1\"/' python.json");
    rk_test_run(&process, 0, RUN("--fail-on-skip"));
    rk_test_shell(state, "sed -i 's/\"torch\": \"2.0\"/\"torch\": \"2.1\"/' python.json");
    rk_test_run(&process, 3, RUN("bug"));
}

static void a_job_sees_its_pins_and_pytorch_alone(void **state) {
    set_up(state, HEAD "packages: [lib==2.0]\nenvironment: {MARK: two words}\n");
    rk_test_put(state, "before-install", "echo \"$MARK\" >\"$MOCKS/built-with\"\n");
    rk_test_process process;
    rk_test_command command = RUN("--install", "--warm");
    command.variables = WORDS("PYTHONPATH=/users/own");
    rk_test_run(&process, 0, command);
    assert_mentions(rk_test_shell(state, "cat seen-1").text, ENVIRONMENTS, "-packages/bin/python3|",
                    "-packages|", "-packages/bin|two words||\nrankle-shared.pth\nsympy\ntorch\n");
    assert_string_equal(rk_test_shell(state, "cat built-with").text, "two words\n");
    assert_mentions(rk_test_shell(state, "cat fork-servers").text,
                    "-packages/bin/python3 two words");

    rk_test_put(state, "team/bug.yaml", HEAD "packages: [SymPy==0.1]\n");
    rk_test_run(&process, 0, RUN("--install"));
    assert_string_equal(rk_test_shell(state, "sed 1,2d seen-0").text, "torch\n");
    rk_test_put(state, "team/bug.yaml", HEAD "packages: [torch==1.6.0]\n");
    rk_test_run(&process, 0, RUN("--install"));
    assert_string_equal(rk_test_shell(state, "sed 1,2d seen-0").text, "");
}

static void what_a_case_needs_is_named(void **state) {
    set_up(state, HEAD "packages: [lib==2.0]\npython: \"3.7\"\n");
    rk_test_process process;
    rk_test_run(&process, 3, RUN("--install"));
    assert_mentions(reason_of_last_cell(state).text, "skip|", "`uv python install 3.7`");
    rk_test_put(state, "team/bug.yaml", HEAD "packages: [lib==2.0]\npython: 3.8\n");
    rk_test_run(&process, 0, RUN("--install"));

    rk_test_put(state, "team/bug.yaml", HEAD "packages: [lib==2.0]\nrequires: [lib, other]\n");
    rk_test_run(&process, 1, RUN("--install"));
    assert_mentions(reason_of_last_cell(state).text, "error|", "other, which none of its pins");
    rk_test_shell(state, "sed -i 's/{\"torch\": \\[[^]]*\\],/{/' python.json");
    rk_test_run(&process, 3, RUN("--install"));
    assert_mentions(reason_of_last_cell(state).text, "skip|it needs python3 with the module torch");
    rk_test_shell(state, "rm bin/python3");
    rk_test_run(&process, 3, RUN("--install"));
    assert_mentions(reason_of_last_cell(state).text, "skip|", "cannot run python3");
}

static void a_failed_installation_leaves_nothing(void **state) {
    set_up(state, PAIR);
    const char *offline = "echo 'error: Failed to fetch'; echo '  cause: no route'; exit 2\n";
    rk_test_put(state, "before-compile", offline);
    rk_test_put(state, "before-install", offline);
    rk_test_process process;
    rk_test_run(&process, 3, RUN("--install"));
    assert_mentions(process.err, "of unknown size, since the index is out of reach");
    assert_mentions(reason_of_last_cell(state).text, "skip|", "--install` installs lib==2.0",
                    "Failed to fetch cause: no route");
    assert_string_equal(rk_test_shell(state, "grep -c compile uv.log").text, "1\n");

    rk_test_put(state, "before-install", "echo 'there is no version of lib'; exit 1\n");
    rk_test_run(&process, 1, RUN("--install"));
    assert_mentions(reason_of_last_cell(state).text, "error|cannot install lib==2.0", "no version");
    assert_string_equal(rk_test_shell(state, "ls " ENVIRONMENTS).text, "lock\n");

    rk_test_command command = RUN("--install");
    command.variables = WORDS("CACHE=/dev/null");
    rk_test_run(&process, 3, command);
    assert_mentions(process.err, "cannot keep environments in", "XDG_CACHE_HOME");
}

static void start_a_slow_installation(void **state, rk_test_process *process) {
    rk_test_shell(state, "rm -f begun go");
    rk_test_put(state, "before-install",
                ": >\"$MOCKS/begun\"; until [ -f \"$MOCKS/go\" ]; do sleep 0.01; done\n");
    rk_test_start(process, RUN("--install"));
    rk_test_shell(state, "timeout 60 sh -c 'until [ -f begun ]; do sleep 0.01; done'");
}

static void an_interrupted_installation_is_never_used(void **state) {
    set_up(state, HEAD "packages: [lib==2.0]\n");
    rk_test_process process;
    start_a_slow_installation(state, &process);
    kill(process.id, SIGTERM);
    rk_test_finish(&process, -SIGTERM);
    assert_string_equal(rk_test_shell(state, "ls " ENVIRONMENTS).text, "lock\n");

    start_a_slow_installation(state, &process);
    kill(process.id, SIGKILL);
    rk_test_finish(&process, -SIGKILL);
    rk_test_run(&process, 3, RUN("bug"));
    rk_test_shell(state, "touch go " ENVIRONMENTS "/building/left-over");
    rk_test_run(&process, 0, RUN("--install"));
    assert_string_equal(
        rk_test_shell(state, "cd " ENVIRONMENTS " && ls -d [bl]*[gk] && ls *s").text,
        "lock\nbin\nlib\npins\nshared-packages\n");
}

static void two_runs_share_one_installation(void **state) {
    set_up(state, HEAD "packages: [lib==2.0]\n");
    rk_test_process first;
    rk_test_process second;
    start_a_slow_installation(state, &first);
    rk_test_start(&second, RUN("--install", "--logs", "other-logs"));
    rk_test_shell(state, "timeout 60 sh -c 'until [ $(grep -c compile uv.log) = 2 ]; do sleep "
                         "0.01; done' && touch go");
    rk_test_finish(&first, 0);
    rk_test_finish(&second, 0);
    assert_string_equal(rk_test_shell(state, "grep -c install uv.log").text, "1\n");
}

static void the_versions_are_stored_and_compared(void **state) {
    set_up(state, PAIR "packages: [Other_Lib==5]\n");
    rk_test_process process;
    rk_test_run(&process, 0, RUN("--install", "--json"));
    assert_mentions(process.out,
                    "\"packages\": {\"lib\": \"1.0\", \"other-lib\": \"5\", \"torch\": "
                    "\"2.0\", \"sympy\": \"1.0\", \"python\": \"3.11.0\"}");
    rk_test_shell(state, "sed -i s/lib==2.0/lib==2.1/ team/bug.yaml");
    rk_test_put(state, "team/new.yaml", HEAD "packages: [lib==2.1]\n");
    rk_test_run(&process, 0, RUN("--install"));
    rk_test_run(&process, 0, WITH_MOCKS("report", "--baseline", "previous"));
    assert_string_equal(strstr(process.out, "Differences in the environment"),
                        "Differences in the environment\n"
                        "  packages:bug:fixed lib==2.0 -> lib==2.1\n");
    rk_test_run(&process, 0, WITH_MOCKS("report", "--baseline", "1", "--format", "markdown"));
    assert_mentions(process.out, "packages:bug:fixed", "from ", "lib==2.0", " to ", "lib==2.1");
    rk_test_run(&process, 0, WITH_MOCKS("report", "--json"));
    assert_mentions(process.out, "\"packages:new:fixed\", \"value\": \"lib==2.1 torch==2.0");
}

static void repro_tells_what_a_case_runs_on(void **state) {
    set_up(state, PAIR "model: pipeline-receive-before-drain\nasserts: true\n"
                       "stand_ins: A kernel in Python.\n");
    rk_test_process process;
    rk_test_run(&process, 0, WITH_MOCKS("repro", "bug", "--cases", "team", "--install"));
    assert_mentions(process.out, "Faulty", "on       lib==1.0", "Fixed", "on       lib==2.0",
                    "Stand-ins  A kernel in Python.", "the script's own assertion",
                    "Model      `rankle repro pipeline-receive-before-drain`");
    assert_null(strstr(process.out, "on the same releases"));
    rk_test_run(&process, 0,
                WITH_MOCKS("repro", "pipeline-receive-before-drain", "--cases", "team"));
    assert_mentions(process.out, "Real bug   `rankle repro bug");
    rk_test_run(&process, 0, WITH_MOCKS("shrink", "bug", "--cases", "team", "--install"));
    assert_mentions(process.out, "with this error is dp=1");

    rk_test_put(state, "team/bug.yaml", BUG "packages: [lib==1.0]\n");
    rk_test_run(&process, 1, WITH_MOCKS("repro", "bug", "--cases", "team"));
    assert_mentions(process.out, "on the same releases");
    rk_test_put(state, "team/bug.yaml", BUG "model: pipeline-receive-before-drane\n");
    rk_test_run(&process, 2, WITH_MOCKS("list", "--cases", "team"));
    assert_mentions(process.err,
                    "team/bug.yaml:7:", "did you mean 'pipeline-receive-before-drain'");
    rk_test_put(state, "team/bug.yaml", BUG "model: bug\n");
    rk_test_run(&process, 2, WITH_MOCKS("list", "--cases", "team"));
}

static void a_launcher_must_make_the_world_of_its_case(void **state) {
    rk_test_install_mocks(state);
    rk_test_put(state, "team/launch.sh",
                "[ -z \"$RANK\" ] || exit 1\n"
                "for i in 0 1 2; do ../job --job rank $i 3 sum 4 step 1 & done; wait\n");
    rk_test_put(state, "team/job.yaml",
                "summary: a\ncommand: [python3, launch.sh]\nlauncher: true\nworlds: [3]\n");
    rk_test_process process;
    rk_test_run(&process, 0, RUN("--topology", "dp=3", "--topology", "dp=2", "--warm"));
    assert_rows(FOLDERS_DATABASE, "SELECT topology, verdict, checked FROM cells",
                "dp=3|pass|collectives,replicas\ndp=2|skip|NULL");
    rk_test_shell(state, "sed -i 's/\\[3\\]/[2]/' team/job.yaml");
    rk_test_run(&process, 1, RUN("job"));
    assert_mentions(reason_of_last_cell(state).text, "error|", "3 ranks, and 'worlds' says 2");
}

int main(int count, char **arguments) {
    (void)count;
    rk_test_act_as_job(arguments);
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(nothing_is_installed_unasked),
        FOLDER_TEST(each_environment_is_built_once),
        FOLDER_TEST(a_job_sees_its_pins_and_pytorch_alone),
        FOLDER_TEST(what_a_case_needs_is_named),
        FOLDER_TEST(a_failed_installation_leaves_nothing),
        FOLDER_TEST(an_interrupted_installation_is_never_used),
        FOLDER_TEST(two_runs_share_one_installation),
        FOLDER_TEST(the_versions_are_stored_and_compared),
        FOLDER_TEST(repro_tells_what_a_case_runs_on),
        FOLDER_TEST(a_launcher_must_make_the_world_of_its_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
