#include "harness/cli/diagnosis_output.h"

#include <string.h>

#include "harness/cli/known_bug.h"
#include "harness/run/result.h"
#include "reports/escape.h"

static json_t *ranks_json(const int *ranks, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ranks[i]));
    return list;
}

static json_t *sentences_json(const rk_sentences *sentences) {
    json_t *list = json_array();
    RK_EACH(sentence, *sentences)
        json_array_append_new(list, rk_json_text(sentence->text));
    return list;
}

void rk_print_diagnosis_json(const rk_snapshot *snapshot, const rk_diagnosis *diagnosis) {
    json_t *finding = rk_finding_json(&diagnosis->finding);
    json_object_del(finding, "step"); // a snapshot knows no steps
    json_t *evidence = json_array();
    RK_EACH(alike, diagnosis->classes)
        if (alike->role == RK_ROLE_SUSPECT && diagnosis->suspects.count > 0)
            json_array_append_new(evidence,
                                  json_pack("{s:o, s:o}", "ranks",
                                            ranks_json(alike->ranks.items, alike->ranks.count),
                                            "message", rk_json_text(alike->evidence)));
    if (strcmp(diagnosis->finding.group, RK_UNNAMED_GROUP) == 0)
        json_object_set_new(finding, "group", json_null());
    if (diagnosis->finding.sequence == 0 && !snapshot->has_dumps)
        json_object_del(finding, "sequence");
    // Every list of ranks promises global ones.
    bool is_global = !snapshot->has_group_ranks;
    if (finding && !is_global)
        json_array_clear(json_object_get(finding, "ranks"));
    json_t *suspects = ranks_json(diagnosis->suspects.items, diagnosis->suspects.count);
    json_t *waiting =
        ranks_json(diagnosis->waiting.items, is_global ? diagnosis->waiting.count : 0);
    json_t *missing =
        ranks_json(diagnosis->missing.items, is_global ? diagnosis->missing.count : 0);
    json_t *world =
        is_global && snapshot->ranks.count > 0 ? json_integer(snapshot->ranks.count) : NULL;
    rk_print_json_line(stdout, json_pack("{s:o?, s:o, s:o, s:o, s:o?, s:o, s:o, s:o}", "finding",
                                         finding, "suspects", suspects, "evidence", evidence,
                                         "waiting_ranks", waiting, "world", world, "missing_ranks",
                                         missing, "unseen", sentences_json(&diagnosis->unseen),
                                         "next_time", sentences_json(&diagnosis->next_time)));
}

// One clause a line.
static void print_finding(const rk_diagnosis *diagnosis) {
    const rk_finding *finding = &diagnosis->finding;
    printf("%s: ", rk_finding_kind_name(finding->kind));
    const char *rest = finding->message;
    const char *last = rest + diagnosis->summary_length;
    const char *end = strstr(rest, finding->kind == RK_COLLECTIVE_MISMATCH ? ": " : "; ");
    for (; end && end < last; end = strstr(rest, "; ")) {
        rk_write_plainly(stdout, rest, end - rest);
        fputs("\n  ", stdout);
        rest = end + 2;
    }
    rk_write_plainly(stdout, rest, last - rest);
    putchar('\n');
}

static bool is_suspect(const rk_rank_class *alike) {
    return alike->role == RK_ROLE_SUSPECT;
}

static bool only_waits(const rk_rank_class *alike) {
    return !is_suspect(alike) && alike->waits_for_suspects;
}

static bool is_unexplained(const rk_rank_class *alike) {
    return !is_suspect(alike) && !only_waits(alike);
}

static void print_classes(const rk_diagnosis *diagnosis, const char *title,
                          bool (*belongs)(const rk_rank_class *)) {
    enum { MOST_PRINTED = 12 };
    int printed = 0;
    int left_out = 0;
    RK_EACH(alike, diagnosis->classes) {
        if (!belongs(alike))
            continue;
        if (printed++ == 0)
            printf("\n%s:\n", title);
        if (printed > MOST_PRINTED) {
            left_out += alike->ranks.count;
            continue;
        }
        printf("  %s ", rk_ranks_label(alike->ranks.items, alike->ranks.count).text);
        rk_write_text(stdout, RK_FOR_TERMINAL, alike->evidence);
        putchar('\n');
    }
    if (left_out > 0)
        printf("  and %s more, which --out shows\n", rk_count_label(left_out, "rank").text);
}

static void print_who_only_waits(const rk_diagnosis *diagnosis) {
    if (diagnosis->followers.count > 0)
        printf("\nOnly waiting for the suspects: %s.\n",
               rk_ranks_label(diagnosis->followers.items, diagnosis->followers.count).text);
}

static void print_sentences(const char *title, const rk_sentences *sentences) {
    if (sentences->count > 0)
        printf("\n%s:\n", title);
    RK_EACH(sentence, *sentences) {
        fputs("  ", stdout);
        rk_write_text(stdout, RK_FOR_TERMINAL, sentence->text);
        putchar('\n');
    }
}

void rk_print_diagnosis(const rk_snapshot *snapshot, const rk_diagnosis *diagnosis) {
    int64_t operations = 0;
    RK_EACH(rank, snapshot->ranks)
        operations += rank->entries.count;
    if (snapshot->ranks.count == 0)
        puts("Read logs that name no rank.\n");
    else
        printf("Read %d of %s: %s in %s.\n\n", snapshot->ranks.count - diagnosis->missing.count,
               rk_count_label(snapshot->ranks.count, "rank").text,
               rk_count_label(operations, "operation").text,
               rk_count_label(snapshot->groups.count, "group").text);
    bool has_finding = diagnosis->finding.kind != RK_NO_FINDING;
    if (has_finding)
        print_finding(diagnosis);
    else
        puts(rk_headline_without_finding(diagnosis));
    bool has_suspects = diagnosis->classes.count > 0 && is_suspect(diagnosis->classes.items);
    print_classes(diagnosis,
                  snapshot->has_group_ranks ? "Suspects, by their ranks within the group"
                                            : "Suspects",
                  is_suspect);
    print_who_only_waits(diagnosis);
    if (has_finding || diagnosis->waiting.count > 0)
        print_classes(diagnosis, has_suspects ? "The other ranks" : "The ranks", is_unexplained);
    rk_print_known_bug(&diagnosis->finding, 0);
    print_sentences("Not seen", &diagnosis->unseen);
    print_sentences("To see more next time", &diagnosis->next_time);
}
