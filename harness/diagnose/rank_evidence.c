#include "harness/diagnose/rank_evidence.h"

rk_rank_role rk_role_of(const rk_snapshot_index *index, int rank) {
    const rk_rank_facts *facts = &index->facts[rank];
    if (facts->suspicion)
        return RK_ROLE_SUSPECT;
    if (facts->state == RK_WAITING || facts->mismatched)
        return RK_ROLE_WAITING;
    if (facts->state == RK_OPEN || facts->state == RK_STOPPED)
        return RK_ROLE_OPEN;
    return facts->state == RK_IDLE && index->snapshot->ranks.items[rank].source == RK_FROM_DUMP
               ? RK_ROLE_IDLE
               : RK_ROLE_UNKNOWN;
}

const rk_snapshot_entry *rk_subject_of(const rk_rank_facts *facts) {
    if (facts->suspicion)
        return facts->evidence;
    if (facts->mismatched)
        return facts->mismatched;
    if (facts->state == RK_OPEN)
        return facts->head;
    return facts->state == RK_OUTDATED ? NULL : facts->in;
}

typedef struct {
    const rk_waits *waits;
    const rk_snapshot *snapshot;
    const rk_snapshot_rank *own;
    const rk_rank_facts *facts;
    const rk_snapshot_entry *entry; // the subject; the next two describe it
    rk_label place;
    rk_sentence call;
    rk_sentence words;
} telling;

#define SAY(t, ...) rk_text_append((t)->words.text, sizeof(t)->words.text, __VA_ARGS__)

static void say_stop(telling *t) {
    int64_t lag = t->facts->lag;
    if (lag == 0)
        SAY(t, "queued %s, %s, which others have started: the GPU is stuck in earlier work",
            t->place.text, t->call.text);
    else if (lag == 1)
        SAY(t,
            "never finished %s, %s, though others did: the GPU has stopped, or the call differed",
            t->place.text, t->call.text);
    else
        SAY(t,
            "never finished %s, %s, though others have finished it and %lld more: the GPU seems to "
            "have stopped",
            t->place.text, t->call.text, (long long)lag - 1);
}

static void say_absence(telling *t) {
    if (rk_is_message(t->snapshot, t->entry))
        SAY(t, "never posted the other side of %s", t->place.text);
    else
        SAY(t, "never called %s", t->place.text);
    if (t->own->source != RK_FROM_DUMP) {
        SAY(t, ", and reported no operation as unfinished");
        return;
    }
    SAY(t, ", and ended or stalled outside any %s",
        rk_entry_group(t->waits->index, t->entry)->is_ordered
            ? "communication"
            : "collective, perhaps in a send or recv");
    if (t->own->entries.count > 0 && !t->own->has_only_open)
        SAY(t, ", having last posted %s",
            rk_call_text(t->snapshot, &t->own->entries.items[t->own->entries.count - 1]).text);
}

static void say_wait(telling *t) {
    const rk_parties *absent = &t->waits->all.items[t->facts->wait].absent;
    bool is_seen = false;
    RK_EACH(party, *absent)
        is_seen |= party->is_certain || t->waits->index->facts[party->rank].head;
    if (is_seen)
        SAY(t, "waited for %s in %s, %s", rk_parties_label(absent).text, t->place.text,
            t->call.text);
    else if (absent->count > 0)
        SAY(t, "waited in %s, %s, where nothing shows %s", t->place.text, t->call.text,
            rk_parties_label(absent).text);
    else
        SAY(t, "waited in %s, %s, whose other members are unknown", t->place.text, t->call.text);
}

static void say_suspicion(telling *t) {
    switch (t->facts->suspicion) {
    case RK_FOR_FAILURE:
        SAY(t, "%s", rk_failure_text(t->facts->failure).text);
        break;
    case RK_FOR_ODD_CALL:
        SAY(t, "differed from most of the members in %s, with %s", t->place.text, t->call.text);
        break;
    case RK_FOR_STOPPED_GPU:
        say_stop(t);
        break;
    case RK_FOR_ABSENCE:
        say_absence(t);
        break;
    case RK_FOR_EXTRA_CALL:
        SAY(t,
            "called %s, %s, which no other member did: the call is one too many, unless all of "
            "those have stalled",
            t->place.text, t->call.text);
        break;
    case RK_FOR_CYCLE:
        say_wait(t);
        SAY(t, ", and every circle of waits passes through there");
        break;
    default:
        SAY(t, "left no dump, and may have died or be in another call than %s", t->place.text);
    }
}

static bool is_finished_elsewhere(const telling *t) {
    return !rk_is_message(t->snapshot, t->entry) && t->entry->sequence > 0 &&
           t->entry->sequence <= t->waits->index->progress[t->entry->group].finished;
}

static void say_state(telling *t) {
    switch (t->facts->state) {
    case RK_UNSEEN:
        SAY(t, "%s", t->snapshot->has_dumps ? "left no dump" : "left no line in the logs");
        break;
    case RK_OUTDATED:
        SAY(t, "went on after the dump was taken");
        break;
    case RK_UNTOLD:
        SAY(t, "last posted a message whose end is not recorded");
        break;
    case RK_IDLE:
        if (t->own->source == RK_FROM_DUMP)
            SAY(t, "had no operation open");
        else if (t->own->has_secondary_error)
            SAY(t, "reported only a timeout, a lost connection or another effect of a fault");
        else
            SAY(t, "reported no operation as unfinished");
        break;
    case RK_WAITING:
        say_wait(t);
        break;
    default:
        SAY(t, "had %s open, %s, %s", t->place.text, t->call.text,
            t->entry && is_finished_elsewhere(t) ? "which another member has finished"
                                                 : "from which nobody is seen to be absent");
    }
}

rk_sentence rk_evidence_of(const rk_waits *waits, int rank) {
    const rk_snapshot *snapshot = waits->index->snapshot;
    telling t = {.waits = waits,
                 .snapshot = snapshot,
                 .own = &snapshot->ranks.items[rank],
                 .facts = &waits->index->facts[rank]};
    t.entry = rk_subject_of(t.facts);
    if (t.entry) {
        t.place = rk_numbered_label(snapshot, t.entry);
        t.call = rk_call_text(snapshot, t.entry);
    }
    if (t.facts->suspicion)
        say_suspicion(&t);
    else if (t.facts->mismatched)
        SAY(&t, "posted %s as %s, whose sides differ", t.call.text, t.place.text);
    else
        say_state(&t);
    return t.words;
}
