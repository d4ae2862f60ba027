#include "harness/cli/known_bug.h"

#include <stdlib.h>
#include <string.h>

#include "harness/cli/case_lookup.h"
#include "harness/cli/case_search.h"

// An error needs more, because a short message such as "'NoneType' object is not callable" has many
// causes.
#define STRONG_SCORE 26.0
#define STRONG_SCORE_OF_ERROR 60.0
#define STRONG_SHARE 0.45

// Whether one bug may give either. A mismatch that nobody notices is a deadlock, and gradients that
// were never reduced are also not the reference's.
static bool are_alike(rk_finding_kind a, rk_finding_kind b) {
    static const rk_finding_kind pairs[][2] = {{RK_COLLECTIVE_MISMATCH, RK_DEADLOCK},
                                               {RK_REPLICA_DIVERGENCE, RK_REFERENCE_DIVERGENCE}};
    for (int i = 0; i < RK_LENGTH(pairs); i++)
        if ((a == pairs[i][0] && b == pairs[i][1]) || (a == pairs[i][1] && b == pairs[i][0]))
            return true;
    return a == b;
}

// The checks word every hang alike, which says nothing of its cause. The search skips numbers.
static void blank_out_common_wording(char *text) {
    static const char *const common[] = {"collective ",  " group ",     " world",
                                         " differs in ", " operation:", " waits for "};
    for (int i = 0; i < RK_LENGTH(common); i++)
        for (char *found = text; (found = strstr(found, common[i]));) {
            memset(found, ' ', strlen(common[i]));
            found[1] = '0';
        }
}

// Its name, or NULL.
static const char *find_known_bug(const rk_catalogue *catalogue, const rk_finding *finding) {
    char text[sizeof finding->message + RK_MESSAGE_SIZE];
    snprintf(text, sizeof text, "%s\n%s", finding->message,
             finding->usual_cause ? finding->usual_cause : "");
    if (are_alike(finding->kind, RK_DEADLOCK))
        blank_out_common_wording(text);
    rk_case_list cases;
    rk_fits fits = {0};
    rk_error error;
    rk_status status = rk_select_cases(catalogue, (const char *[]){"*"}, 1, &cases, &error);
    int kept = 0;
    RK_EACH(subject, cases)
        if (are_alike(finding->kind, (*subject)->finding) ||
            finding->kind == rk_case_warning(*subject))
            cases.items[kept++] = *subject;
    cases.count = kept;
    if (status == RK_OK)
        status = rk_search_cases(catalogue, cases, text, &fits, &error);
    free(cases.items);
    const rk_fit *best = fits.items;
    double strong = finding->kind == RK_ERROR ? STRONG_SCORE_OF_ERROR : STRONG_SCORE;
    if (status != RK_OK || best->score < strong || best->share < STRONG_SHARE)
        return NULL;
    // A model needs no packages installed.
    const rk_case_command *command = best->subject->command;
    return command && command->model ? command->model : best->subject->name;
}

void rk_print_known_bug(const rk_finding *finding, int indent) {
    if (finding->kind == RK_NO_FINDING)
        return;
    rk_catalogue catalogue;
    rk_error ignored;
    const char *name = NULL;
    if (rk_open_catalogue(&catalogue, &(rk_options){0}, &ignored) == RK_OK)
        name = find_known_bug(&catalogue, finding);
    if (name)
        printf("\n%*sA known bug like this: `rankle repro %s`\n", indent, "", name);
    rk_catalogue_close(&catalogue);
}
