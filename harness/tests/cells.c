#include "harness/tests/cells.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "harness/base/parse_number.h"
#include "harness/base/version.h"
#include "harness/plan/topology_text.h"

typedef struct {
    rk_case subject; // a copy, first, by which a scenario finds its sitting
    rk_pairing pairing;
    rk_test_cell cell;
    rk_outcome outcome;
} sitting;

const void *rk_test_settings(const rk_scenario *scenario) {
    return ((const sitting *)scenario->play->subject)->cell.settings;
}

static rk_status keep_outcome(void *user, const rk_cell_run *run, rk_error *error) {
    (void)error;
    sitting *self = user;
    rk_judge_run(run, false, &self->outcome);
    if (self->cell.inspect)
        self->cell.inspect(self->cell.user, &run->evidence);
    return RK_OK;
}

static rk_status play_here(void *state, const rk_launch *launch, rk_error *error) {
    (void)state;
    rk_journal *journal = NULL;
    if (rk_journal_open(&journal, RK_CELL_JOURNAL_BYTES, error) != RK_OK)
        return error->status;
    rk_cell cell = rk_plan_cell(launch->plan, 0);
    rk_cell_run run;
    rk_platform platform = launch->platform;
    rk_play_cell(cell, &platform, journal);
    rk_read_cell(cell, &(rk_task_end){.journal = journal}, &run);
    rk_status status = launch->on_cell(launch->user, &run, error);
    rk_evidence_close(&run.evidence);
    rk_journal_close(journal);
    return status;
}

rk_outcome rk_test_play(rk_test_cell cell) {
    rk_error error;
    rk_plan parsed = {0};
    rk_topology topology;
    if (rk_parse_topology(cell.topology, &topology, &error) != RK_OK ||
        rk_plan_add(&parsed, cell.subject, &topology, cell.variant, (rk_seeds){cell.seed, 1},
                    &error) != RK_OK)
        fail_msg("%s", error.message);
    rk_plan_seal(&parsed, 0, RK_WHOLE, 1);
    sitting self = {.subject = *cell.subject, .pairing = parsed.pairings.items[0], .cell = cell};
    self.pairing.subject = &self.subject;
    rk_plan plan = parsed;
    plan.pairings.items = &self.pairing;
    rk_launch launch = {.plan = &plan,
                        .platform = rk_default_platform(),
                        .settings = {.workers = 1, .timeout = cell.timeout},
                        .on_cell = keep_outcome,
                        .user = &self};
    rk_status status =
        (cell.timeout > 0 ? rk_runtime_runner.run : play_here)(NULL, &launch, &error);
    rk_plan_close(&parsed);
    if (status != RK_OK)
        fail_msg("%s", error.message);
    return self.outcome;
}

bool rk_test_passes_unless_skipped(rk_test_cell cell) {
    rk_outcome outcome = rk_test_play(cell);
    const rk_finding *finding = &outcome.examination.finding;
    if (outcome.verdict != RK_VERDICT_PASS && outcome.verdict != RK_VERDICT_SKIP)
        fail_msg("%s, %s, on %s with seed %" PRId64 ": %s; step %d: %s (tolerance %g)",
                 cell.subject->name, rk_variant_name(cell.variant), cell.topology, cell.seed,
                 outcome.reason, finding->step, finding->message, finding->tolerance);
    return outcome.verdict == RK_VERDICT_PASS;
}

rk_case_list rk_test_bugs(const char *pattern) {
    rk_case_list cases;
    rk_error error;
    if (rk_select_cases(&(rk_catalogue){0}, &pattern, 1, &cases, &error) != RK_OK)
        fail_msg("%s", error.message);
    int kept = 0;
    RK_EACH(subject, cases)
        if (rk_has_faulty_variant(*subject))
            cases.items[kept++] = *subject;
    cases.count = kept;
    assert_true(kept > 0);
    return cases;
}

rk_prediction rk_test_always_shows(const rk_topology *topology) {
    (void)topology;
    return rk_shows_if(true);
}

rk_prediction rk_test_never_shows(const rk_topology *topology) {
    (void)topology;
    return rk_shows_if(false);
}

static rk_status follow(rk_context *ctx, rk_test_script script, const void *settings) {
    rk_observe(ctx, "common", rk_full(ctx, ctx->host, RK_I64, RK_SCALAR, 1));
    if (script)
        script(ctx, settings);
    return rk_status_of(ctx);
}

static rk_status follow_on_ranks(rk_context *ctx, const rk_scenario *scenario) {
    const rk_test_scripts *scripts = rk_test_settings(scenario);
    return follow(ctx, scripts->ranks, scripts->settings);
}

static rk_status follow_in_reference(rk_context *ctx, const rk_scenario *scenario) {
    const rk_test_scripts *scripts = rk_test_settings(scenario);
    return follow(ctx, scripts->reference, scripts->settings);
}

static void set_up_scripts(rk_context *ctx, rk_scenario *scenario) {
    (void)ctx;
    scenario->run = follow_on_ranks;
    scenario->reference = follow_in_reference;
}

rk_finding rk_test_finds(rk_finding_kind kind, rk_test_scripts scripts) {
    const rk_case subject = {.predict = rk_test_never_shows, .setup = set_up_scripts, .batch = 1};
    rk_finding first = {0};
    for (int seed = 0; seed < (scripts.timeout > 0 ? 2 : 12); seed++) {
        rk_outcome outcome = rk_test_play((rk_test_cell){&subject, scripts.topology, RK_FIXED, seed,
                                                         &scripts, .timeout = scripts.timeout});
        const rk_finding *finding = &outcome.examination.finding;
        if (finding->kind != kind || outcome.verdict > RK_VERDICT_FAIL)
            fail_msg("seed %d: wanted %s, but: %s; %s", seed, rk_finding_kind_name(kind),
                     outcome.reason, finding->message);
        if (seed == 0)
            first = *finding;
        assert_string_equal(finding->message, first.message);
        assert_string_equal(rk_test_ranks_of(finding).text, rk_test_ranks_of(&first).text);
        assert_int_equal(finding->step, first.step);
    }
    return first;
}

rk_label rk_test_ranks_of(const rk_finding *finding) {
    rk_label label = {""};
    for (int i = 0; i < finding->rank_count; i++)
        rk_text_append(label.text, sizeof label.text, "%s%d", i ? " " : "", finding->ranks[i]);
    return label;
}

void rk_test_crash(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    abort();
}

int rk_test_rounds(int usual) {
    const char *text = getenv("RANKLE_TEST_EFFORT");
    int64_t effort = 1;
    assert_true(!text || rk_parse_integer(text, 1, 100000, &effort));
    return usual * (int)effort;
}

rk_shard rk_test_share_at(const char *commit, int parts) {
    uint64_t turn = rk_rng_for(0, commit).key % parts + RK_TEST_IS_SANITIZED;
    return (rk_shard){1 + (int)(turn % parts), parts};
}

rk_shard rk_test_share(int parts) {
    const char *chosen = getenv("RANKLE_TEST_SHARD");
    rk_shard share = RK_WHOLE;
    rk_error error;
    if (chosen && rk_parse_shard(chosen, &share, &error) != RK_OK)
        fail_msg("RANKLE_TEST_SHARD: %s", error.message);
    if (!chosen && !getenv("RANKLE_TEST_EFFORT"))
        share = rk_test_share_at(rk_build_commit(), parts);
    if (share.count > 1)
        print_message("This takes RANKLE_TEST_SHARD=%d/%d.\n", share.number, share.count);
    return share;
}

rk_label rk_test_share_option(int parts) {
    rk_shard share = rk_test_share(parts);
    return rk_label_of("--shard=%d/%d", share.number, share.count);
}
