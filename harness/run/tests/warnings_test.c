// A command's warnings, from its alarms to its verdict, its JSON and the terminal.
#include <stdlib.h>
#include <string.h>

#include "harness/case/command_case.h"
#include "harness/check/usual_cause.h"
#include "harness/cli/explain.h"
#include "harness/pytorch/exec/job_log.h"
#include "harness/run/result.h"
#include "harness/tests/program.h"

typedef struct {
    rk_case_command command;
    rk_finding_kind documented;
    const char *mentions;
    bool shows; // whether the cell is a faulty variant, on a world where its bug shows

    // What the checks say. The warnings come in steps 7 and 3.
    rk_finding_kind found, late, early;
    const char *message, *usual_cause;
} story;

typedef struct {
    char json[8192], text[8192];
} telling;

static void raise_alarms(rk_alarms *alarms, const story *told) {
    rk_finding *raised[] = {told->found ? rk_find(alarms, told->found, 9) : NULL,
                            told->late ? rk_warn(alarms, told->late, 7) : NULL,
                            told->early ? rk_warn(alarms, told->early, 3) : NULL};
    for (int i = 0; i < RK_LENGTH(raised); i++) {
        if (!raised[i])
            continue;
        rk_finding_say(raised[i], "%s", told->message ? told->message : "it happened");
        raised[i]->usual_cause = told->usual_cause;
    }
}

static void print_to(telling *out, const rk_cell_run *run, const rk_outcome *outcome) {
    FILE *stream = fmemopen(out->text, sizeof out->text - 1, "w");
    rk_terminal terminal = rk_terminal_for(stream);
    terminal.width = sizeof out->text;
    rk_print_headline(&terminal, outcome, "clean");
    fputc('\n', stream);
    rk_explain(&terminal, &run->evidence.job, &outcome->examination);
    rk_explain_command(&terminal, outcome);
    fclose(stream);

    rk_result result;
    assert_true(rk_make_result(&result, run, "exec", "own", outcome));
    json_t *cell = rk_result_json(&result);
    json_dumpb(cell, out->json, sizeof out->json - 1, 0);
    json_decref(cell);
    rk_release_result(&result);
}

static telling assert_verdict(rk_verdict verdict, const char *reason, story told) {
    const rk_case subject = {.name = "job",
                             .finding = told.documented,
                             .mentions = told.mentions,
                             .command = &told.command};
    const rk_pairing pairing = {
        .subject = &subject, .topology_text = "dp=2", .prediction = {.shows = told.shows}};
    rk_cell_run run = {.cell = {.pairing = &pairing, .variant = told.shows ? RK_FAULTY : RK_FIXED},
                       .command.coverage = {.is_known = true, .applied = RK_CHECK_DATA}};
    rk_job_log log;
    rk_error error;
    assert_int_equal(rk_job_log_open(&log, 2, &error), RK_OK);
    log.ranks[0].has_exited = log.ranks[1].has_exited = true;
    raise_alarms(log.alarms, &told);
    assert_int_equal(rk_job_log_to_record(&log, &run.evidence.job, &error), RK_OK);
    rk_outcome outcome;
    rk_judge_run(&run, false, &outcome);
    telling out = {"", ""};
    print_to(&out, &run, &outcome);
    rk_evidence_close(&run.evidence);
    rk_job_log_close(&log);
    assert_string_equal(outcome.reason, reason);
    assert_int_equal(outcome.verdict, verdict);
    return out;
}

#define PASSES(...) assert_verdict(RK_VERDICT_PASS, "", (story){__VA_ARGS__})
#define FAILS(reason, ...) assert_verdict(RK_VERDICT_FAIL, reason, (story){__VA_ARGS__})
#define TWO_WARNINGS .late = RK_REPEATED_ORDER, .early = RK_NOT_FINITE

static void warnings_come_by_step_and_change_no_verdict(void **state) {
    (void)state;
    telling out = PASSES(TWO_WARNINGS);
    assert_mentions(out.json, "\"finding\": null", "\"warnings\": [{\"kind\": \"not-finite\"",
                    "it happened. The usual cause is an overflow", "\"step\": 3", "repeated-order");
    assert_mentions(out.text, "no finding under data, with 2 warnings\n",
                    "Warning: not-finite in step 3", "overflow",
                    "Warning: repeated-order in step 7", "set_epoch");

    out = PASSES(.shows = false);
    assert_mentions(out.json, "\"warnings\": []");
    assert_string_equal(out.text, "clean under data\n");

    out = FAILS("expected nothing, found race", .found = RK_RACE, .late = RK_LOSS_SCALE);
    assert_mentions(out.text, "race in step 9, with 1 warning\n", "wait()", "Warning: loss-scale");
}

static void strict_makes_the_earliest_warning_the_finding(void **state) {
    (void)state;
    telling out =
        FAILS("expected nothing, found not-finite", .command.is_strict = true, TWO_WARNINGS);
    assert_mentions(out.json, "\"finding\": {\"kind\": \"not-finite\"");
    assert_mentions(out.text, "not-finite in step 3, with 1 warning\n");
    assert_int_equal(rk_test_occurrences(out.text, "overflow"), 1);
    FAILS("expected nothing, found race", .command.is_strict = true, .found = RK_RACE,
          TWO_WARNINGS);
}

static void a_kind_can_be_switched_off(void **state) {
    (void)state;
    telling out =
        FAILS("expected nothing, found repeated-order",
              .command = {.is_strict = true, .warnings_off = rk_warning_bit(RK_NOT_FINITE)},
              TWO_WARNINGS);
    assert_null(strstr(out.json, "not-finite"));
}

static void a_case_gets_its_warning_where_its_bug_shows_and_nowhere_else(void **state) {
    (void)state;
    const rk_case_command command = {.warning = RK_REPEATED_ORDER};
    telling out = PASSES(command, .shows = true, .mentions = "happened", TWO_WARNINGS);
    assert_mentions(out.json, "\"expected\": \"repeated-order\", \"finding\": null");
    FAILS("expected the warning repeated-order, which was not given", command, .shows = true,
          .early = RK_NOT_FINITE);
    FAILS("expected nothing, found the warning repeated-order", command, TWO_WARNINGS);
    PASSES(command, .early = RK_NOT_FINITE);

    PASSES(command, RK_RACE, .shows = true, .found = RK_RACE, .late = RK_REPEATED_ORDER);
    FAILS("expected race, found nothing", command, RK_RACE, .shows = true, TWO_WARNINGS);

    const rk_case_command strict = {.warning = RK_REPEATED_ORDER, .is_strict = true};
    PASSES(strict, .shows = true, .early = RK_REPEATED_ORDER);
    FAILS("expected nothing, found not-finite", strict, .shows = true, TWO_WARNINGS);
}

static void mentions_never_matches_the_usual_cause(void **state) {
    (void)state;
    FAILS("found another repeated-order than the documented one, which mentions 'set_epoch'",
          .command.warning = RK_REPEATED_ORDER, .mentions = "set_epoch", .shows = true,
          TWO_WARNINGS);
    FAILS("found another race than the documented one, which mentions 'async_op'",
          .documented = RK_RACE, .mentions = "async_op", .shows = true, .found = RK_RACE);
}

static void the_usual_cause_ends_even_the_longest_message(void **state) {
    (void)state;
    char message[4 * RK_MESSAGE_SIZE] = "";
    memset(message, 'x', sizeof message - 1);
    telling out = FAILS("expected nothing, found race", .found = RK_RACE, .message = message,
                        .usual_cause = "It is this.");
    assert_mentions(out.json, "xx. It is this.\"");
    assert_mentions(out.text, "xx\n\n  It is this.\n");
    for (int kind = RK_CRASH; kind < RK_FIRST_WARNING + RK_WARNING_KINDS; kind++) {
        const char *cause = rk_usual_cause_of(&(rk_finding){.kind = kind});
        assert_int_equal(cause[strlen(cause) - 1], '.');
        assert_null(strstr(cause, ". "));
    }
}

static void every_check_and_every_reason_is_named(void **state) {
    (void)state;
    assert_mentions(rk_checks_label(RK_ALL_CHECKS, RK_ALL_CHECKS).text, " and updates (in part)");
    rk_gaps gaps = {0};
    for (int i = 0; i < 40; i++) {
        rk_rule_out(&gaps, RK_ALL_CHECKS, "%58d", i);
        rk_leave_out(&gaps, RK_ALL_CHECKS, "%58d", i);
    }
    rk_job_coverage coverage;
    rk_describe_gaps(&gaps, coverage.gaps, sizeof coverage.gaps);
    assert_true(strlen(coverage.gaps) + 1 < sizeof coverage.gaps);
}

static void the_options_are_in_the_replay_line(void **state) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(1, "exec", "--strict", "--no-check", "loss-scale,data", "--", "false");
    assert_mentions(process.out, "The usual cause",
                    "--world 2 --no-check data --no-check loss-scale --strict -- false");
    TROUBLES_IN_FOLDER(2, "exec", "--must-check", "loss-scale", "--", "true");
    assert_mentions(process.err, "data or updates, not 'loss-scale'");
}

static void a_case_file_names_its_warning(void **state) {
    static const char text[] = "summary: It repeats.\ncommand: ['true']\nfaulty: []\nworlds: [2]\n"
                               "warning: repeated-order\nno_check: [loss-scale, data]\n";
    rk_test_write_file(rk_test_path(state, "order.yaml").text, text, strlen(text));
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "list", "order", "--cases=.", "--finding=repeated-order", "--json");
    assert_mentions(process.out, "\"symptom\": \"silent\", \"finding\": null, \"expected\": "
                                 "\"repeated-order\", \"warning\": \"repeated-order\"");
    TROUBLES_IN_FOLDER(1, "run", "--cases=.", "--strict");
    assert_mentions(process.out, "expected the warning repeated-order", "--cases . --strict\n",
                    "data: switched off");
    assert_rows(FOLDERS_DATABASE, "SELECT expected FROM cells ORDER BY variant",
                "repeated-order\nNULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warnings_come_by_step_and_change_no_verdict),
        cmocka_unit_test(strict_makes_the_earliest_warning_the_finding),
        cmocka_unit_test(a_kind_can_be_switched_off),
        cmocka_unit_test(a_case_gets_its_warning_where_its_bug_shows_and_nowhere_else),
        cmocka_unit_test(mentions_never_matches_the_usual_cause),
        cmocka_unit_test(the_usual_cause_ends_even_the_longest_message),
        cmocka_unit_test(every_check_and_every_reason_is_named),
        FOLDER_TEST(the_options_are_in_the_replay_line),
        FOLDER_TEST(a_case_file_names_its_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
