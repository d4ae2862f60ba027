// Every case of a bug, on the topologies that are written down for it.
#include <stdlib.h>
#include <string.h>

#include "harness/plan/matrix.h"
#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"

// The case on the topologies that it lists. The caller closes it.
static rk_matrix listed_matrix(const rk_case *subject) {
    rk_matrix matrix = {0};
    rk_selection own = {.patterns = {(const char *[]){subject->name}, 1, 0}};
    rk_error error;
    assert_int_equal(rk_matrix_add(&matrix, &(rk_catalogue){0}, &own, &(rk_cell_filter){0}, &error),
                     RK_OK);
    return matrix;
}

// A bug that shows on one rank, and along each axis that it can take, is taken to have no topology
// that hides it.
static bool shows_everywhere(const rk_case *subject) {
    static const char *const probes[] = {"dp=1", "dp=2", "dp=3", "pp=2", "dev=2", "accum=2"};
    for (int i = 0; i < RK_LENGTH(probes); i++) {
        rk_outcome outcome = rk_test_play((rk_test_cell){subject, probes[i], RK_FAULTY, .seed = 0});
        bool is_refused = i > 0 && outcome.verdict == RK_VERDICT_SKIP;
        if (!is_refused && outcome.examination.finding.kind != subject->finding)
            return false;
    }
    return true;
}

static void each_case_lies_in_its_file_and_lists_both_outcomes(void **state) {
    (void)state;
    rk_case_list cases = rk_test_bugs("*");
    RK_EACH(entry, cases) {
        const rk_case *subject = *entry;
        assert_string_equal(rk_case_file(subject),
                            rk_label_of("cases/%s/%s.c", subject->family, subject->name).text);
        assert_int_equal(strncmp(subject->source, "https://", strlen("https://")), 0);
        rk_matrix matrix = listed_matrix(subject);
        rk_plan plan = matrix.plans.items[0];
        bool hides = false;
        RK_EACH(pairing, plan.pairings)
            hides = hides || !pairing->prediction.shows;
        if (!plan.pairings.items[0].prediction.shows || !(hides || shows_everywhere(subject)))
            fail_msg("%s must list first a topology that shows, and also one that hides",
                     subject->name);
        rk_matrix_close(&matrix);
    }
    free(cases.items);
}

// `repro` prints "It stays hidden here because REASON."
static bool is_a_clause(const char *reason) {
    return reason && reason[0] && reason[strlen(reason) - 1] != '.';
}

static void each_bug_says_how_it_was_seen_and_why_it_hides(void **state) {
    (void)state;
    rk_case_list cases = rk_test_bugs("*");
    RK_EACH(entry, cases) {
        const rk_case *subject = *entry;
        if (!subject->seen_as || !subject->seen_as[0])
            fail_msg("%s must say in `seen_as` what the bug's victims saw", subject->name);
        rk_matrix matrix = listed_matrix(subject);
        RK_EACH(pairing, matrix.plans.items[0].pairings)
            if (!pairing->prediction.shows && !is_a_clause(pairing->prediction.why_hidden))
                fail_msg("%s must say why %s hides it, in a clause without a full stop",
                         subject->name, rk_format_topology(&pairing->topology).text);
        rk_matrix_close(&matrix);
    }
    free(cases.items);
}

typedef struct {
    uint64_t ledgers, bits;
} digests;

#define DIGEST(digest, value) rk_test_digest(digest, &(value), sizeof(value))

static void take_digests(void *user, const rk_evidence *evidence) {
    digests *sums = user;
    for (int rank = 0; rank < evidence->job.world_size; rank++)
        RK_EACH(posted, evidence->job.ranks[rank].ledger) {
            const rk_ledger_entry *entry = posted->entry;
            rk_label call = rk_signature_label(&entry->signature);
            rk_test_digest(&sums->ledgers, call.text, strlen(call.text));
            rk_test_digest(&sums->ledgers, entry->location, strlen(entry->location));
            DIGEST(&sums->ledgers, entry->group);
            DIGEST(&sums->ledgers, entry->sequence);
            DIGEST(&sums->ledgers, posted->step);
            DIGEST(&sums->ledgers, posted->ended);
        }
    RK_EACH(seen, evidence->job.observations) { // in the order that the schedule gave them
        const rk_tensor_event *about = seen->about;
        DIGEST(&sums->bits, seen->rank);
        if (!about->absent)
            rk_test_digest(&sums->bits, seen->values,
                           rk_shape_count(about->shape) * rk_dtype_size(about->dtype));
    }
}

static digests pass_with_digests(rk_test_cell cell) {
    digests sums = {0};
    cell.inspect = take_digests;
    cell.user = &sums;
    assert_true(rk_test_passes_unless_skipped(cell));
    return sums;
}

static void each_listed_cell_passes_and_replays_exactly(void **state) {
    (void)state;
    rk_case_list cases = rk_test_bugs("*");
    RK_EACH(subject, cases)
        for (int i = 0; i < RK_MAX_CASE_TOPOLOGIES && (*subject)->topologies[i]; i++)
            for (rk_variant variant = RK_FAULTY; variant <= RK_FIXED; variant++) {
                rk_test_cell cell = {*subject, (*subject)->topologies[i], variant, .seed = 5};
                digests first = pass_with_digests(cell);
                if (i > 1)
                    continue;
                digests second = pass_with_digests(cell);
                assert_memory_equal(&first, &second, sizeof first);
                cell.seed++;
                if (variant == RK_FIXED && pass_with_digests(cell).bits == first.bits)
                    fail_msg("%s on %s observes the same under another seed", (*subject)->name,
                             (*subject)->topologies[i]);
            }
    free(cases.items);
}

static rk_finding_kind finding_on(const rk_case *subject, const char *topology,
                                  rk_variant variant) {
    rk_outcome outcome = rk_test_play((rk_test_cell){subject, topology, variant, .seed = 1});
    if (outcome.verdict > RK_VERDICT_FAIL)
        fail_msg("%s on %s: %s", subject->name, topology, outcome.reason);
    return outcome.examination.finding.kind;
}

// Held against the checks' findings, so that it does not lean on the cases' own predictions.
static void the_founding_bugs_show_and_hide_where_they_did_upstream(void **state) {
    (void)state;
    static const struct {
        const char *name;
        rk_finding_kind kind;
        const char *shown[3], *hidden[4];
    } table[] = {
        {"oom-retry-stale-skip-stack", RK_ERROR, {"accum=auto,mem=48K"}, {"accum=auto,mem=1M"}},
        {"oom-retry-leaks-rebound-stack", RK_LEAK, {"accum=auto,mem=48K"}, {"accum=auto,mem=1M"}},
        {"ddp-mode-misses-module-copies", RK_REFERENCE_DIVERGENCE, {"dev=2"}, {"dp=4"}},
        {"replica-parameter-list-empty", RK_ERROR, {"dev=2", "dev=2,batch=1"}, {"dp=2"}},
        {"replica-reads-original-device", RK_ERROR, {"dev=2"}, {"dp=2", "dev=2,batch=1"}},
        {"pipeline-inputs-unsorted", RK_REFERENCE_DIVERGENCE, {"pp=2"}, {"dp=1"}},
        {"pipeline-receive-before-drain", RK_DEADLOCK, {"pp=2"}, {"dp=1"}},
        {"pipeline-backward-takes-newest", RK_REFERENCE_DIVERGENCE, {"pp=2,accum=2"}, {"pp=2"}},
        {"pipeline-gradient-without-engine", RK_REFERENCE_DIVERGENCE, {"pp=2"}, {"dp=1"}},
        {"syncbn-gathers-on-default-group",
         RK_ERROR,
         {"dp=3,bn=2", "dp=4,bn=2"},
         {"dp=2", "dp=4", "dp=4,bn=1"}},
    };
    for (int i = 0; i < RK_LENGTH(table); i++) {
        rk_case_list cases = rk_test_bugs(table[i].name);
        for (const char *const *topology = table[i].shown; *topology; topology++) {
            assert_int_equal(finding_on(cases.items[0], *topology, RK_FAULTY), table[i].kind);
            assert_int_equal(finding_on(cases.items[0], *topology, RK_FIXED), RK_NO_FINDING);
        }
        for (const char *const *topology = table[i].hidden; *topology; topology++)
            assert_int_equal(finding_on(cases.items[0], *topology, RK_FAULTY), RK_NO_FINDING);
        free(cases.items);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_case_lies_in_its_file_and_lists_both_outcomes),
        cmocka_unit_test(each_bug_says_how_it_was_seen_and_why_it_hides),
        cmocka_unit_test(each_listed_cell_passes_and_replays_exactly),
        cmocka_unit_test(the_founding_bugs_show_and_hide_where_they_did_upstream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
