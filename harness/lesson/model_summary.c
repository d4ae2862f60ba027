#include "harness/lesson/model_summary.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "harness/case/play_case.h"
#include "harness/launch/platform.h"
#include "harness/launch/worker_pool.h"

enum { MOST_LAYER_TEXT = 300, LONGEST_PATTERN = 8 };

typedef struct {
    char text[2 * MOST_LAYER_TEXT];
} layer_text;

#define say(buffer, ...) rk_text_append((buffer)->text, sizeof(buffer)->text, __VA_ARGS__)

static layer_text describe_list(rk_module_list modules);

// With the sizes that PyTorch's constructor would take, where its weight tells them.
static void describe_sizes(layer_text *out, const rk_module *module) {
    const rk_slot *weight = rk_find_slot(module, "weight");
    if (!weight || weight->shape.axes == 0)
        return;
    const int64_t *extent = weight->shape.extent;
    bool is_table = rk_is_embedding(module);
    if (weight->shape.axes == 1)
        say(out, "(%" PRId64 ")", extent[0]);
    else
        say(out, "(%" PRId64 ", %" PRId64 ")", extent[!is_table], extent[is_table]);
}

static layer_text describe_module(const rk_module *module) {
    const rk_slot *weight = rk_find_slot(module, "weight");
    const rk_batchnorm_options *batchnorm = rk_batchnorm_options_of(module);
    layer_text out = {""};
    say(&out, "%s%s%s", module->recomputed ? "recomputed " : "",
        weight && weight->frozen ? "frozen " : "", weight && weight->tied_to ? "tied " : "");
    if (!rk_is_sequential(module))
        say(&out, "%s%s", batchnorm && batchnorm->synchronized ? "sync_" : "", module->kind);
    describe_sizes(&out, module);
    bool is_one_layer =
        rk_attention_heads(module) > 0 || rk_is_gated_mlp(module) || rk_is_axial_position(module);
    rk_module_list inside = module->children;
    if (inside.count == 1 && rk_is_sequential(inside.items[0]) && !inside.items[0]->recomputed)
        inside = inside.items[0]->children;
    if (inside.count > 0 && !is_one_layer)
        say(&out, "[%s]", describe_list(inside).text);
    return out;
}

// How many times in a row the `length` modules from `first` on stand in the list.
static int count_repeats(rk_module_list modules, int first, int length) {
    int end = first + length;
    while (end < modules.count && strcmp(describe_module(modules.items[end]).text,
                                         describe_module(modules.items[end - length]).text) == 0)
        end++;
    return (end - first) / length;
}

// "linear(6, 8), 3 x [tanh, linear(8, 8)]".
static layer_text describe_list(rk_module_list modules) {
    layer_text out = {""};
    for (int first = 0; first < modules.count;) {
        if (strlen(out.text) > MOST_LAYER_TEXT) {
            say(&out, " and %d more", modules.count - first);
            break;
        }
        int length = 1;
        int repeats = count_repeats(modules, first, 1);
        for (int longer = 2; repeats == 1 && longer <= LONGEST_PATTERN; longer++)
            if (count_repeats(modules, first, longer) > 1)
                repeats = count_repeats(modules, first, length = longer);
        say(&out, "%s", first > 0 ? ", " : "");
        if (repeats > 1)
            say(&out, "%d x ", repeats);
        if (length > 1)
            say(&out, "[%s]",
                describe_list((rk_module_list){modules.items + first, length, 0}).text);
        else
            say(&out, "%s", describe_module(modules.items[first]).text);
        first += length * repeats;
    }
    return out;
}

static void describe_training(rk_model_summary *out, const rk_scenario *scenario) {
    const rk_recipe *recipe = &scenario->recipe;
    say(out, "%s of %s, with %s%s and %s", rk_count_label(scenario->steps, "step").text,
        rk_count_label(scenario->topology->batch, "row").text,
        recipe->label_smoothing > 0 ? "smoothed " : "",
        recipe->loss == RK_MSE ? "MSE" : "cross entropy",
        recipe->optimizer.kind == RK_SGD ? "SGD" : "AdamW");
    if (recipe->clip_norm > 0)
        say(out, ", clipped to a norm of %g", recipe->clip_norm);
    if (scenario->samples > 0)
        say(out, ", from a data set of %d", scenario->samples);
    if (scenario->resume.after > 0)
        say(out, "; resumed after %s", rk_count_label(scenario->resume.after, "step").text);
}

static void describe(rk_model_summary *out, const rk_scenario *scenario) {
    const rk_module *model = rk_model_of(scenario);
    bool has_own_loop = scenario->run != rk_train_scenario;
    if (!model) {
        say(out, "`setup` builds none, and the ranks run the case's own code.");
        return;
    }
    if (scenario->recipe.graph)
        say(out, "blocks: %s. ", describe_list(model->children).text);
    else if (rk_is_sequential(model) && !model->recomputed)
        say(out, "%s. ", describe_list(model->children).text);
    else
        say(out, "%s. ", describe_module(model).text);
    // The reference's loop is what says how the recipe is used.
    if (has_own_loop && scenario->reference != rk_train_plainly) {
        say(out, "The case's own loop runs it.");
        return;
    }
    describe_training(out, scenario);
    say(out, "%s.", has_own_loop ? ", in the case's own loop" : "");
}

// Every entry of the tables is a pointer to a function.
static int count_replaced(const rk_steps *defaults, const rk_steps *before, const rk_steps *after) {
    enum { ENTRY = sizeof defaults->clip };
    int count = 0;
    for (size_t at = 0; at < sizeof *before; at += ENTRY) {
        const char *entry = (const char *)before + at;
        count += memcmp(entry, (const char *)defaults + at, ENTRY) != 0 &&
                 memcmp(entry, (const char *)after + at, ENTRY) != 0;
    }
    return count;
}

static void watch_mistake(rk_context *ctx, rk_scenario *scenario, rk_model_summary *out) {
    rk_recipe defaults = rk_default_recipe();
    rk_steps before = scenario->recipe.steps;
    rk_module_list modules =
        rk_model_of(scenario) ? rk_modules(ctx, rk_model_of(scenario)) : (rk_module_list){0};
    rk_forward *forwards = RK_NEW(ctx, rk_forward, modules.count + 1);
    if (!forwards)
        return;
    for (int i = 0; i < modules.count; i++)
        forwards[i] = modules.items[i]->forward;
    scenario->play->subject->mistake(ctx, scenario);
    for (int i = 0, changed = 0; i < modules.count; i++)
        if (modules.items[i]->forward != forwards[i])
            out->changed_kind = rk_label_of("%s", changed++ ? "" : modules.items[i]->kind);
    out->replaced_own_steps = count_replaced(&defaults.steps, &before, &scenario->recipe.steps);
    out->has_run_mistake = !rk_failed(ctx);
}

typedef struct {
    rk_play play;
    rk_model_summary *shared; // with the worker
} request;

static void summarize_on_rank(rk_context *ctx, void *user) {
    const request *asked = user;
    rk_scenario scenario = rk_set_up_scenario(ctx, &asked->play);
    if (rk_failed(ctx))
        return;
    rk_model_summary summary = {.text = ""};
    describe(&summary, &scenario);
    *asked->shared = summary;
    if (asked->play.subject->mistake)
        watch_mistake(ctx, &scenario, asked->shared);
}

static void work(void *user, int64_t task, rk_journal *journal) {
    (void)task;
    rk_platform platform = rk_default_platform();
    rk_job job = {.main = summarize_on_rank, .user = user, .world_size = 1};
    rk_run_pass(&platform, job, journal, 0, 0);
}

// The cell itself will meet, and report, whatever ended the worker.
static rk_status ignore_end(void *user, const rk_task_end *end, rk_error *error) {
    (void)user;
    (void)end;
    (void)error;
    return RK_OK;
}

rk_status rk_summarize_model(const rk_case *subject, const rk_topology *topology, uint64_t seed,
                             double timeout, rk_model_summary *summary, rk_error *error) {
    enum { JOURNAL_BYTES = 1 << 16 };
    request asked = {
        .play = {.subject = subject, .variant = RK_FIXED, .topology = topology, .seed = seed},
        .shared =
            mmap(NULL, sizeof *summary, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
    };
    if (asked.shared == MAP_FAILED)
        return rk_error_no_memory(error);
    rk_pool pool = {.tasks = 1,
                    .workers = 1,
                    .timeout = timeout,
                    .journal_bytes = JOURNAL_BYTES,
                    .work = work,
                    .collect = ignore_end,
                    .user = &asked};
    rk_status status = rk_pool_run(&pool, error);
    *summary = *asked.shared;
    munmap(asked.shared, sizeof *summary);
    summary->text[sizeof summary->text - 1] = '\0';
    summary->changed_kind.text[sizeof summary->changed_kind.text - 1] = '\0';
    return status;
}
