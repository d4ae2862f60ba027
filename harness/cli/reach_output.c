#include "harness/cli/reach_output.h"

#include <math.h>
#include <string.h>

#include "harness/check/reach.h"
#include "runtime/base/path.h"

enum { LABEL_WIDTH = 15, MOST_NAMES = 4, MOST_LINES = 6 };

typedef struct {
    char text[1024];
} sentence;

#define say(buffer, ...) rk_text_append((buffer)->text, sizeof(buffer)->text, __VA_ARGS__)

static bool is_gradient(const char *name) {
    const char *ending = strrchr(name, '.');
    return ending && strcmp(ending, ".grad") == 0;
}

static bool is_gradient_of(const char *name, const char *parameter) {
    size_t length = strlen(parameter);
    return strncmp(name, parameter, length) == 0 && strcmp(name + length, ".grad") == 0;
}

// By the names that loops observe them under: "NAME.grad", and the "NAME" of such a one.
typedef enum { GRADIENT, PARAMETER, OTHER } tensor_role;

static tensor_role role_of(const rk_reach *reach, const char *name) {
    if (!rk_reach_has(reach, name))
        return OTHER;
    if (is_gradient(name))
        return GRADIENT;
    return rk_reach_has(reach, rk_path_of("%s.grad", name).text) ? PARAMETER : OTHER;
}

// Whether the group has all the tensors of this role. Rows are worth naming instead where they are
// the rule, or where they limit a claim such as a factor.
static bool has_every(const rk_reach *reach, const rk_reach_group *group, tensor_role role) {
    int in_step = 0;
    int in_group = 0;
    int in_part = 0;
    RK_EACH(name, reach->names)
        in_step += role_of(reach, *name) == role;
    RK_EACH(tensor, group->tensors)
        if (role_of(reach, tensor->name) == role) {
            in_group++;
            in_part += tensor->rows.text[0] != '\0';
        }
    return in_step > 1 && in_group == in_step &&
           (group->difference.kind == RK_OTHER_VALUES ? 2 * in_part < in_group : in_part == 0);
}

// Whether the group has both a parameter and its gradient, in the same rows.
static bool is_paired(const rk_reach_group *group, const rk_reached_tensor *tensor) {
    RK_EACH(other, group->tensors)
        if ((is_gradient_of(other->name, tensor->name) ||
             is_gradient_of(tensor->name, other->name)) &&
            strcmp(other->rows.text, tensor->rows.text) == 0)
            return true;
    return false;
}

typedef struct {
    sentence names;
    int count;
} name_list;

static void add_name(name_list *list, const rk_reached_tensor *tensor) {
    if (list->count++ < MOST_NAMES)
        say(&list->names, tensor->rows.text[0] ? "%s%s (%s)" : "%s%s%s",
            list->count > 1 ? ", " : "", tensor->name, tensor->rows.text);
}

static void say_names(sentence *out, const name_list *list, const char *separator) {
    if (list->count > 0)
        say(out, "%s%s", out->text[0] ? separator : "", list->names.text);
    if (list->count > MOST_NAMES)
        say(out, " and %d more", list->count - MOST_NAMES);
}

// "every gradient, loss", or "loss; 0.weight, 0.bias, with their gradients".
static void say_tensors(sentence *out, const rk_reach *reach, const rk_reach_group *group) {
    bool is_whole[] = {has_every(reach, group, GRADIENT), has_every(reach, group, PARAMETER),
                       false};
    if (is_whole[GRADIENT] || is_whole[PARAMETER])
        say(out, "every %s",
            !is_whole[PARAMETER] ? "gradient"
            : is_whole[GRADIENT] ? "gradient and parameter"
                                 : "parameter");
    name_list alone = {0};
    name_list paired = {0};
    RK_EACH(tensor, group->tensors) {
        tensor_role role = role_of(reach, tensor->name);
        if (is_whole[role])
            continue;
        if (role == OTHER || is_whole[GRADIENT] || is_whole[PARAMETER] || !is_paired(group, tensor))
            add_name(&alone, tensor);
        else if (role == PARAMETER)
            add_name(&paired, tensor);
    }
    say_names(out, &alone, ", ");
    say_names(out, &paired, "; ");
    if (paired.count > 0)
        say(out, paired.count > 1 ? ", with their gradients" : ", with its gradient");
}

// To the digits that the tolerance allows, and as many as tell it from 1.
static void say_factor(sentence *out, rk_difference difference) {
    bool is_rough = difference.precision > 1e-3;
    double digits = fmax(is_rough ? 2 : 4, 2 - log10(fabs(difference.factor - 1)));
    digits = fmin(9, fmax(digits, 1 + log10(fabs(difference.factor))));
    say(out, "%s%.*g", is_rough ? "about " : "", (int)digits, difference.factor);
}

// `other` is "the reference's" or "rank 0's".
static void say_difference(sentence *out, const rk_reach_group *group, const char *other) {
    rk_difference difference = group->difference;
    switch (difference.kind) {
    case RK_NOT_A_NUMBER:
        say(out, ": not finite");
        break;
    case RK_IS_ABSENT:
        say(out, ": absent");
        break;
    case RK_IS_PRESENT:
        say(out, ": present, though %s is absent", other);
        break;
    case RK_OTHER_FORM:
        say(out, ": of another shape or dtype");
        break;
    case RK_UNOBSERVED:
        say(out, ": never observed, or only in part");
        break;
    case RK_UNEXPECTED:
        say(out, ": not in the reference");
        break;
    case RK_IS_ZERO:
        say(out, ": zero");
        break;
    case RK_IS_NOT_ZERO:
        say(out, ": not zero, though %s is", other);
        break;
    case RK_IS_SCALED:
        say(out, ": ");
        say_factor(out, difference);
        say(out, " times %s", other);
        if (group->tensors.count == 1 && difference.number != 0)
            say(out, " %.4g", difference.number);
        break;
    case RK_OTHER_VALUES:
        if (!isfinite(difference.share))
            say(out, ": finite, though %s is not", other);
        else if (difference.share >= 10)
            say(out, ": off by up to %.3g times the largest element", difference.share);
        else
            say(out, ": off by up to %.*g%% of the largest element",
                difference.share < 0.995 ? 2 : 3, 100 * difference.share);
        break;
    case RK_UNCHECKED:
    case RK_MATCHES:
        break;
    }
}

static void say_ranks(sentence *out, const rk_reach *reach, const rk_reach_group *group,
                      bool is_of_copies) {
    rk_rank_list ranks = {0};
    for (int rank = 0; rank < reach->world_size; rank++)
        if (group->ranks[rank])
            rk_rank_list_add(&ranks, rank);
    bool needs_no_saying =
        group->is_on_all_holders && group->difference.kind >= RK_UNCHECKED &&
        (is_of_copies || group->holders_vary || ranks.count == reach->world_size);
    if (ranks.count == 0 || reach->world_size == 1 || needs_no_saying)
        return;
    if (group->holders_vary && ranks.count == reach->world_size)
        say(out, ", on every rank that holds them");
    else if (group->holders_vary)
        say(out, ", wherever they are held among %s", rk_rank_list_label(&ranks).text);
    else
        say(out, ", on %s",
            ranks.count == reach->world_size ? "every rank" : rk_rank_list_label(&ranks).text);
}

static void print_group(const rk_terminal *terminal, const rk_reach *reach,
                        const rk_reach_group *group, const char *label, bool is_of_copies) {
    rk_label other = !is_of_copies          ? (rk_label){"the reference's"}
                     : group->original >= 0 ? rk_label_of("rank %d's", group->original)
                                            : (rk_label){"the lowest rank's"};
    sentence line = {""};
    say_tensors(&line, reach, group);
    say_difference(&line, group, other.text);
    say_ranks(&line, reach, group, is_of_copies);
    rk_print_paragraph(terminal, label, LABEL_WIDTH, line.text);
}

// Those of the kinds from `first` to `last`.
static void print_groups(const rk_terminal *terminal, const rk_reach *reach,
                         const rk_reach_groups *groups, const char *label, rk_difference_kind first,
                         rk_difference_kind last) {
    int lines = 0;
    int left_out = 0;
    RK_EACH(group, *groups) {
        if (group->difference.kind < first || group->difference.kind > last)
            continue;
        if (lines++ < MOST_LINES)
            print_group(terminal, reach, group, lines == 1 ? label : "", groups == &reach->copies);
        else
            left_out += group->tensors.count;
    }
    if (left_out > 0)
        rk_print_paragraph(
            terminal, "", LABEL_WIDTH,
            rk_label_of("and %d more, in other ways or on other ranks", left_out).text);
}

static bool has_difference(const rk_reach_groups *groups) {
    return groups->count > 0 && groups->items[0].difference.kind < RK_UNCHECKED;
}

static void print_copies(const rk_terminal *terminal, const rk_reach *reach, int step) {
    int original = reach->copies.items[0].original;
    RK_EACH(group, reach->copies)
        original = group->original == original ? original : -1;
    fprintf(terminal->stream, "\n  In step %d, the copies against %s:\n", step,
            original >= 0 ? rk_label_of("rank %d's", original).text : "the lowest rank's");
    print_groups(terminal, reach, &reach->copies, "    differ", 0, RK_OTHER_VALUES);
    print_groups(terminal, reach, &reach->copies, "    equal", RK_MATCHES, RK_MATCHES);
}

static void print_against_reference(const rk_terminal *terminal, const rk_reach *reach, int step) {
    fprintf(terminal->stream, "\n  In step %d, against the reference:\n", step);
    print_groups(terminal, reach, &reach->reference, "    differ", 0, RK_OTHER_VALUES);
    print_groups(terminal, reach, &reach->reference, "    match", RK_MATCHES, RK_MATCHES);
    print_groups(terminal, reach, &reach->reference, "    unchecked", RK_UNCHECKED, RK_UNCHECKED);
}

void rk_print_reach(const rk_terminal *terminal, const rk_evidence *evidence,
                    const rk_examination *examination) {
    const rk_finding *finding = &examination->finding;
    if (finding->kind != RK_REPLICA_DIVERGENCE && finding->kind != RK_REFERENCE_DIVERGENCE)
        return;
    rk_reach reach;
    rk_error error;
    if (rk_measure_reach(evidence, rk_examined_job(evidence, examination), finding->step, &reach,
                         &error) != RK_OK) {
        rk_print_paragraph(terminal, "  No reach", LABEL_WIDTH, error.message);
    } else if (has_difference(&reach.copies) || has_difference(&reach.reference)) {
        if (has_difference(&reach.copies))
            print_copies(terminal, &reach, finding->step);
        if (reach.reference.count > 0)
            print_against_reference(terminal, &reach, finding->step);
    }
    rk_reach_close(&reach);
}
