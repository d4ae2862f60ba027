#include "harness/pytorch/exec/rank_exits.h"

#include <string.h>
#include <sys/wait.h>

static bool has_failed_by_itself(const rk_rank_log *rank) {
    return rank->exit.status != RK_OK && !rank->cut_off_in;
}

static bool has_anyone_failed_first(const rk_job_log *log) {
    for (int rank = 0; rank < log->world_size; rank++)
        if (has_failed_by_itself(&log->ranks[rank]))
            return true;
    return log->interruption.how != RK_RAN_TO_THE_END;
}

typedef struct {
    char text[RK_MESSAGE_SIZE];
} ending;

static ending describe(const char *subject, int wait_status, const char *verb, const char *words) {
    ending description = {""};
    if (WIFSIGNALED(wait_status))
        rk_text_append(description.text, sizeof description.text, "%swas ended by signal %d (%s)",
                       subject, WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    else
        rk_text_append(description.text, sizeof description.text, "%sexited with status %d",
                       subject, WEXITSTATUS(wait_status));
    if (words[0])
        rk_text_append(description.text, sizeof description.text, ", after %s: %s", verb, words);
    return description;
}

// A signal is a crash, unless it follows a failure: gloo may abort when it loses a peer.
void rk_note_rank_exit(rk_job_log *log, int rank, int wait_status, const char *output) {
    rk_rank_log *own = &log->ranks[rank];
    own->has_exited = true;
    if (wait_status == 0) {
        own->exit = (rk_exit_event){0};
        own->cut_off_in = 0;
    } else if (own->exit.status == RK_OK && WIFSIGNALED(wait_status)) {
        if (!has_anyone_failed_first(log))
            log->interruption = (rk_interruption){RK_DIED, rank, wait_status, 0};
        own->exit.status = RK_SYSTEM;
        own->cut_off_in = -1;
    } else if (own->exit.status == RK_OK) {
        rk_rank_log_fail(
            own, describe("", wait_status, "printing", rk_last_words_of(output).text).text, "");
    }
}

// The rank that ended first, unless for losing a peer; or NULL. A launcher ends the others for it.
static rk_rank_log *first_to_end(rk_job_log *log, bool (*counts)(const rk_rank_log *rank)) {
    rk_rank_log *first = NULL;
    for (rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++)
        if (rank->has_exited && !rank->cut_off_in && counts(rank) &&
            (!first || rank->disconnected_at < first->disconnected_at))
            first = rank;
    return first;
}

static bool has_ended_badly(const rk_rank_log *rank) {
    return !rank->has_run_exit_handlers || rank->exit_code.text[0];
}

static bool is_anyone_left_waiting(const rk_job_log *log) {
    for (const rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++)
        if (rank->cut_off_in || (!rank->has_exited && rank->awaited))
            return true;
    return false;
}

// A rank may end in os._exit(0), or catch its own SystemExit. So such an end is a failure only if
// something has gone wrong, and nothing else explains it.
static void find_failed_rank(rk_job_log *log) {
    rk_rank_log *rank = first_to_end(log, has_ended_badly);
    if (!rank)
        return;
    if (!rank->has_run_exit_handlers) {
        log->interruption = (rk_interruption){.how = RK_VANISHED, .rank = (int)(rank - log->ranks)};
        return;
    }
    ending description = {""};
    rk_text_append(description.text, sizeof description.text, "called sys.exit with: %s",
                   rank->exit_code.text);
    rk_rank_log_fail(rank, description.text, "");
}

void rk_note_launcher_end(rk_job_log *log, rk_launcher_end launcher) {
    bool has_failed = launcher.has_exited && launcher.wait_status != 0;
    bool has_all_ranks = true;
    for (int rank = 0; rank < log->world_size; rank++)
        has_all_ranks = has_all_ranks && log->ranks[rank].pytorch.text[0];
    // A process that failed before it joined is the cause, and the ranks' ends are its echoes.
    bool failed_early = !has_all_ranks && launcher.exception[0];
    for (int rank = 0; rank < log->world_size; rank++)
        has_all_ranks = has_all_ranks || log->ranks[rank].has_communicated; // with another host
    if (!has_anyone_failed_first(log) && has_all_ranks &&
        (has_failed || is_anyone_left_waiting(log)))
        find_failed_rank(log);
    if (has_failed) {
        // Only the launcher knows by which signal a rank has vanished.
        bool is_crash = log->interruption.how == RK_VANISHED;
        rk_excerpt last_words =
            (is_crash ? rk_last_words_of : rk_last_words_of_ranks)(launcher.output);
        rk_text_copy(log->launcher_failure, sizeof log->launcher_failure,
                     describe("the command ", launcher.wait_status,
                              failed_early ? "one of its processes raised" : "printing",
                              failed_early ? launcher.exception : last_words.text)
                         .text);
    }
    // Those that no probe has seen are on other hosts, or never started.
    for (rk_rank_log *rank = log->ranks; rank < log->ranks + log->world_size; rank++)
        if (launcher.has_exited && !rank->pytorch.text[0] && !is_anyone_left_waiting(log))
            rank->has_exited = true;
}
