// The family `conformance`: what its cells cover between them, and that they hold on topologies and
// seeds that nobody chose. RANKLE_TEST_EFFORT=100 tries more.
#include <stdlib.h>
#include <string.h>

#include "cases/conformance/event_layers.h"
#include "harness/case/catalogue.h"
#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"
#include "harness/tests/topologies.h"
#include "runtime/tests/testing.h"

enum { MOST_FEATURES = 64 };

typedef struct {
    const char *name;
    bool is_on;
} feature;

typedef struct {
    rk_play play;
    feature features[MOST_FEATURES]; // the same in every cell, up to one without a name
} cell;

// What a scenario's model is made of.
typedef struct {
    bool attention, convolution, embedding, dropout, mixture, capacity, batchnorm, sync_batchnorm;
    bool recomputed, frozen, tied, overflows, workspace;
} parts;

static parts parts_of(rk_context *ctx, rk_module *model) {
    parts has = {0};
    rk_module_list modules = rk_modules(ctx, model);
    RK_EACH(module, modules) {
        const rk_mixture_options *mixture = rk_mixture_options_of(*module);
        const rk_batchnorm_options *batchnorm = rk_batchnorm_options_of(*module);
        has.attention |= rk_attention_heads(*module) > 0;
        has.convolution |= strcmp((*module)->kind, "conv2d") == 0;
        has.embedding |= rk_is_embedding(*module);
        has.dropout |= rk_is_dropout(*module);
        has.mixture |= mixture != NULL;
        has.capacity |= mixture && mixture->capacity_factor > 0;
        has.batchnorm |= batchnorm != NULL;
        has.sync_batchnorm |= batchnorm && batchnorm->synchronized;
        has.recomputed |= (*module)->recomputed;
        has.overflows |= rk_is_overflowing_layer(*module);
        has.workspace |= strcmp((*module)->kind, "workspace") == 0;
        RK_EACH(slot, (*module)->slots) {
            has.frozen |= (*slot)->frozen;
            has.tied |= (*slot)->tied_to != NULL;
        }
    }
    return has;
}

// From what `setup` builds. A key counts only where the model gives it something to do.
static void list_features(rk_context *ctx, void *user) {
    cell *self = user;
    rk_scenario scenario = rk_set_up_scenario(ctx, &self->play);
    const rk_topology *on = scenario.topology;
    const rk_recipe *recipe = &scenario.recipe;
    parts has = parts_of(ctx, recipe->model);
    bool is_pipeline = on->pp > 1 && on->accum > 1;
    bool cuts_sequences = on->cp > 1 && has.attention;
    int zero = on->dp * on->cp > 1 ? on->zero : 0;
    int bn = rk_bn_size(on, 0);
    const feature features[MOST_FEATURES] = {
        {"dp", on->dp > 1},
        {"dev", on->dev > 1},
        {"accum", on->accum > 1 || on->auto_accum},
        {"retry", on->auto_accum && has.workspace},
        {"pp", is_pipeline},
        {"1f1b", is_pipeline && on->schedule == RK_1F1B},
        {"afab", is_pipeline && on->schedule == RK_AFAB},
        {"interleaved", is_pipeline && on->schedule == RK_INTERLEAVED},
        {"ring-engine", is_pipeline && recipe->steps.run_passes == rk_run_on_ring},
        {"eager", on->eager > 0},
        {"tp", on->tp > 1 && has.attention},
        {"sp", on->tp > 1 && on->sp && has.attention},
        {"cp", cuts_sequences},
        {"cp-ring", cuts_sequences && recipe->cp_method != RK_CP_ALL_TO_ALL},
        {"cp-all-to-all", cuts_sequences && recipe->cp_method == RK_CP_ALL_TO_ALL},
        {"mixture", has.mixture},
        {"capacity", has.capacity},
        {"ep", on->ep > 1 && has.mixture},
        {"batchnorm", has.batchnorm},
        {"bn-groups", has.sync_batchnorm && bn > 1 && bn < on->dp},
        {"zero1", zero == 1},
        {"zero2", zero == 2},
        {"zero3", zero == 3},
        {"shard", zero && on->shard > 1 && on->shard < on->dp},
        {"bf16", on->dtype == RK_BF16},
        {"overflow", on->dtype == RK_F16 && has.overflows},
        {"sync-save", on->save == RK_SYNC_SAVES},
        {"async-save", on->save == RK_ASYNC_SAVES},
        {"kill", on->fault == RK_KILL},
        {"signal", on->fault == RK_SIGNAL},
        {"delay", on->fault == RK_DELAY},
        {"restart", on->restart && on->restart != on->dp},
        {"resume", scenario.resume.after > 0},
        {"reshard", scenario.resume.topology != NULL},
        {"tokens", has.embedding},
        {"images", has.convolution},
        {"mse", recipe->loss == RK_MSE},
        {"ignored-targets", scenario.conformance.ignores_targets},
        {"dropout", has.dropout},
        {"tie", has.tied},
        {"frozen", has.frozen},
        {"unused", recipe->ddp.find_unused},
        {"recompute", has.recomputed},
        {"sampler", scenario.samples > 0},
        {"sgd", recipe->optimizer.kind == RK_SGD},
        {"adamw", recipe->optimizer.kind == RK_ADAMW},
        {"clipped", recipe->clip_norm > 0},
        {"unclipped", recipe->clip_norm == 0},
    };
    memcpy(self->features, features, sizeof features);
}

static bool lists(const char *list, const char *word) {
    return strstr(rk_label_of(" %s ", list).text, rk_label_of(" %s ", word).text);
}

// Whether a cell can have the second feature beside the first.
static bool goes_with(const char *first, const char *second) {
    static const char *const alternatives[] = {"1f1b afab interleaved", "cp-ring cp-all-to-all",
                                               "zero1 zero2 zero3",     "bf16 overflow",
                                               "sync-save async-save",  "kill signal delay",
                                               "delay restart",         "tokens images mse",
                                               "mse ignored-targets",   "sgd adamw",
                                               "clipped unclipped"};
    static const char *const conflicts[][2] = {
        // The trainer refuses these.
        {"retry", "pp 1f1b afab interleaved ring-engine eager tp sp cp cp-ring cp-all-to-all"},
        {"retry", "ep bn-groups zero2 zero3"},
        {"dev", "tp sp mixture capacity ep bn-groups zero3"},
        {"unused", "zero2 zero3"},
        // The reference has one topology, on which batch statistics depend.
        {"reshard", "batchnorm bn-groups"},
        {"restart", "batchnorm bn-groups"},
        // A convolutional network has no attention.
        {"images", "tp sp cp cp-ring cp-all-to-all mixture capacity ep"}};
    for (int i = 0; i < RK_LENGTH(alternatives); i++)
        if (lists(alternatives[i], first) && lists(alternatives[i], second))
            return false;
    for (int i = 0; i < RK_LENGTH(conflicts); i++)
        if (lists(conflicts[i][0], first) && lists(conflicts[i][1], second))
            return false;
    return true;
}

static rk_case_list conformance_cases(void) {
    rk_case_list cases;
    rk_error error;
    assert_int_equal(
        rk_select_cases(&(rk_catalogue){0}, (const char *[]){"conformance"}, 1, &cases, &error),
        RK_OK);
    return cases;
}

static bool trains_at_random(const rk_case *subject) {
    return subject->covers == ~0U;
}

static cell cell_on(const rk_case *subject, const char *text, rk_topology *topology) {
    rk_error error;
    assert_int_equal(rk_parse_topology(text, topology, &error), RK_OK);
    topology->batch = subject->batch;
    cell self = {.play = {.subject = subject, .topology = topology, .variant = RK_FIXED}};
    rk_test_passes((rk_job){.main = list_features, .user = &self, .world_size = 1});
    return self;
}

// Half precision can hide an error of a few percent, so it vouches only for its own pairs.
static void note_pairs(const cell *self, bool covered[MOST_FEATURES][MOST_FEATURES]) {
    const feature *all = self->features;
    for (int a = 0; all[a].name; a++)
        for (int b = 0; all[a].is_on && all[b].name; b++)
            covered[a][b] |= all[b].is_on && (self->play.topology->dtype == RK_F32 ||
                                              lists("bf16 overflow", all[a].name) ||
                                              lists("bf16 overflow", all[b].name));
}

static void the_listed_cells_cover_every_pair_of_features(void **state) {
    (void)state;
    bool covered[MOST_FEATURES][MOST_FEATURES] = {0};
    rk_case_list cases = conformance_cases();
    rk_topology topology;
    cell last = {0};
    RK_EACH(subject, cases)
        for (int i = 0; trains_at_random(*subject) && (*subject)->topologies[i]; i++) {
            last = cell_on(*subject, (*subject)->topologies[i], &topology);
            note_pairs(&last, covered);
        }
    free(cases.items);
    int pairs = 0;
    for (int a = 0; last.features[a].name; a++)
        for (int b = 0; b < a; b++) {
            const char *first = last.features[a].name;
            const char *second = last.features[b].name;
            bool is_possible = goes_with(first, second) && goes_with(second, first);
            if (covered[a][b] != is_possible)
                fail_msg("%s cell has both %s and %s", is_possible ? "no" : "against the table, a",
                         first, second);
            pairs += is_possible;
        }
    print_message("They cover %d pairs.\n", pairs);
    assert_true(pairs > 1000);
}

static void each_case_lies_in_its_file_and_has_no_faulty_variant(void **state) {
    (void)state;
    rk_case_list cases = conformance_cases();
    RK_EACH(subject, cases) {
        assert_string_equal(rk_case_file(*subject),
                            rk_label_of("cases/conformance/%s.c", (*subject)->name).text);
        assert_false(rk_has_faulty_variant(*subject));
    }
    free(cases.items);
}

static void they_hold_on_random_topologies_and_seeds(void **state) {
    (void)state;
    rk_case_list cases = conformance_cases();
    RK_EACH(subject, cases) {
        rk_rng rng = rk_rng_for(0, (*subject)->name);
        int wanted = rk_test_rounds(RK_TEST_IS_SANITIZED ? 1 : 2);
        for (int seed = 1, taken = 0; trains_at_random(*subject) && taken < wanted; seed++) {
            assert_true(seed <= 30 * wanted);
            rk_topology topology = rk_test_random_topology(&rng, ~0U);
            if (topology.auto_accum)
                topology.mem = (3 + 2 * rk_rng_below(&rng, 4)) * (int64_t)RK_WORKSPACE_PER_ROW / 2;
            taken += rk_test_passes_unless_skipped((rk_test_cell){
                *subject, rk_format_topology(&topology).text, RK_FIXED, .seed = seed});
        }
    }
    free(cases.items);
}

static void note_memory(void *user, const rk_evidence *evidence) {
    const rk_rank_record *rank = evidence->job.ranks;
    int64_t *bytes = user;
    bytes[0] = rank->step_ends.items[0]->live_bytes;
    bytes[1] = rank->step_ends.items[rank->step_ends.count - 1]->live_bytes;
}

// Otherwise it would count against the second run's budget, and could pass for a leak.
static void a_resume_frees_the_first_run(void **state) {
    (void)state;
    int64_t bytes[2] = {0};
    assert_true(rk_test_passes_unless_skipped(
        (rk_test_cell){rk_find_case("conformance-regression"), "dp=2", RK_FIXED,
                       .inspect = note_memory, .user = bytes}));
    assert_true(bytes[0] > 0);
    assert_int_equal(bytes[1], bytes[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_listed_cells_cover_every_pair_of_features),
        cmocka_unit_test(each_case_lies_in_its_file_and_has_no_faulty_variant),
        cmocka_unit_test(they_hold_on_random_topologies_and_seeds),
        cmocka_unit_test(a_resume_frees_the_first_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
