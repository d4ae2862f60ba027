// The replay of a job's posts under NCCL's ordering.
#include <string.h>

#include "harness/pytorch/checks/nccl_replay.h"
#include "harness/pytorch/checks/tests/told.h"
#include "harness/pytorch/exec/applied_checks.h"
#include "runtime/base/random.h"

enum { MOST_RANKS = 4, GROUPS = 3, MIB = 1 << 20 };

// Every group holds all the ranks. A call's line is its ticket.
typedef struct {
    rk_job_log log;
    const char *backend;
    int tickets[MOST_RANKS];
    rk_label waited[MOST_RANKS];
} job;

typedef struct {
    const char *op;
    int peer, group, bytes, batch, tag;
    const char *flag;
} call;

static job job_on(const char *backend, int size) {
    job self = {rk_test_job_log(size), .backend = backend};
    for (int rank = 0; rank < size; rank++)
        for (int group = 0; group < GROUPS; group++)
            TELL(&self.log, rank, "{'is':'group','key':'%d','name':'g%d','members':[%.*s]}", group,
                 group, 2 * size - 1, "0,1,2,3");
    return self;
}

static int post(job *self, int rank, call made) {
    int ticket = ++self->tickets[rank];
    bool has_peer = strcmp(made.op, "all_reduce") != 0;
    TELL(&self->log, rank,
         "{'is':'post','ticket':%d,'group':'%d','op':'%s','like':'%s','at':'a.py:%d','peer':%d,"
         "'order':{'backend':'%s','bytes':%d,'batch':%d,'tag':%d,'untagged_group':'%d',"
         "'waited':[0%s],'%s':true}}",
         ticket, made.group, made.op, made.op, ticket, has_peer ? made.peer : -1, self->backend,
         made.bytes, made.batch, made.tag, made.group, self->waited[rank].text,
         made.flag ? made.flag : "nothing");
    self->waited[rank] = (rk_label){""};
    rk_rank_log_forget(&self->log.ranks[rank]);
    return ticket;
}

#define POST(self, rank, ...) post(self, rank, (call){.op = __VA_ARGS__})

static void wait_for(job *self, int rank, int ticket) {
    rk_text_append(self->waited[rank].text, sizeof(rk_label), ",%d", ticket);
    TELL(&self->log, rank, "{'is':'wait','ticket':0,'ended':[%d]}", ticket);
}

static const rk_finding *alarm_of(job *self) {
    const rk_finding *warning = rk_test_warning(&self->log, RK_NCCL_ORDER);
    const rk_finding *finding = &self->log.alarms->finding;
    assert_false(warning && finding->kind);
    return warning ? warning : finding;
}

static void ends_with(job *self, rk_finding_kind kind, const char *text) {
    const rk_finding *alarm = alarm_of(self);
    assert_string_equal(rk_finding_kind_name(alarm->kind), rk_finding_kind_name(kind));
    assert_mentions(alarm->message, text);
    rk_job_log_close(&self->log);
}

static void send_first_in_a_ring(job *self, int bytes, int batch, const char *flag) {
    int size = self->log.world_size;
    for (int rank = 0; rank < size; rank++) {
        POST(self, rank, "send", (rank + 1) % size, .bytes = bytes, .batch = batch, .flag = flag);
        POST(self, rank, "receive", (rank + size - 1) % size, .batch = batch, .flag = flag);
    }
}

static void sending_first_hangs_unless_it_is_buffered_or_batched(void **state) {
    (void)state;
    static const struct {
        const char *backend, *flag;
        int size, bytes, batch;
        rk_finding_kind kind;
        const char *text;
    } rings[] = {
        {"virtual", NULL, 2, 32 * MIB, 0, RK_DEADLOCK,
         "gloo got through, but NCCL would deadlock: rank 0 waits for rank 1 in send on group g0 "
         "at a.py:1, ahead of its receive on group g0 at a.py:2; rank 1 waits for rank 0 in send"},
        {"virtual", NULL, 2, 4 * MIB, 0, RK_NCCL_ORDER, "gloo got through, but NCCL may deadlock"},
        {"gloo", NULL, 2, 32 * MIB, 0, RK_NCCL_ORDER, "rank 1 waits for rank 0 in send"},
        {"virtual", NULL, 3, 4, 0, RK_DEADLOCK, "rank 2 waits for rank 0 to make the communicator"},
        {"virtual", "is_eager", 3, 4, 0, RK_NCCL_ORDER, "rank 2 waits for rank 0 in send"},
        {"virtual", "is_eager", 3, 32 * MIB, 0, RK_DEADLOCK, "rank 2 waits for rank 0 in send"},
        {"virtual", NULL, 2, 32 * MIB, 1, RK_NO_FINDING, ""},
        {"virtual", NULL, 4, 32 * MIB, 1, RK_NO_FINDING, ""},
        {"virtual", "is_unordered", 2, 32 * MIB, 0, RK_NO_FINDING, ""},
        {"nccl", NULL, 2, 4, 0, RK_NO_FINDING, ""}, // since it has not been seen to get through
    };
    for (int i = 0; i < RK_LENGTH(rings); i++) {
        job self = job_on(rings[i].backend, rings[i].size);
        send_first_in_a_ring(&self, rings[i].bytes, rings[i].batch, rings[i].flag);
        ends_with(&self, rings[i].kind, rings[i].text);
    }
}

static void an_open_connection_buffers_more(void **state) {
    (void)state;
    for (int is_larger = 0; is_larger < 2; is_larger++) {
        job self = job_on("virtual", 2);
        send_first_in_a_ring(&self, 4, 1, "is_eager");
        send_first_in_a_ring(&self, 32 * MIB + is_larger, 0, "is_eager");
        ends_with(&self, is_larger ? RK_DEADLOCK : RK_NCCL_ORDER, "in send on group g0 at a.py:3");
    }
}

static void opposite_orders_on_two_groups_may_hang(void **state) {
    (void)state;
    const char *const backends[] = {"gloo", "virtual", "nccl"};
    for (int i = 0; i < RK_LENGTH(backends); i++) {
        job self = job_on(backends[i], 2);
        POST(&self, 0, "all_reduce", .group = 1);
        POST(&self, 0, "all_reduce", .group = 2);
        POST(&self, 1, "all_reduce", .group = 2);
        assert_int_equal(alarm_of(&self)->kind, RK_NO_FINDING);
        POST(&self, 1, "all_reduce", .group = 1);
        wait_for(&self, 0, 1);
        wait_for(&self, 1, 1);
        ends_with(&self, RK_NCCL_ORDER, "ahead of its all_reduce on group g2 at a.py:2; rank 1");
    }
}

// Rank 0's all-reduce is behind its send only if it waits for the receive that is behind that.
static void a_wait_orders_calls_across_groups(void **state) {
    (void)state;
    for (int waits = 0; waits < 2; waits++) {
        job self = job_on("virtual", 2);
        POST(&self, 0, "all_reduce", .flag = "is_eager");
        int sent = POST(&self, 0, "send", 1, .flag = "is_eager");
        if (waits)
            wait_for(&self, 0, sent);
        POST(&self, 0, "receive", 1, .group = 1, .flag = "is_eager");
        wait_for(&self, 1, POST(&self, 1, "send", 0, 1, 64 * MIB, .flag = "is_eager"));
        POST(&self, 1, "all_reduce", .flag = "is_eager");
        POST(&self, 1, "receive", 0, .flag = "is_eager");
        ends_with(&self, waits ? RK_DEADLOCK : RK_NO_FINDING,
                  waits ? "in all_reduce on group g0 at a.py:1, ahead of its receive on group g1"
                        : "");
    }
}

static void a_message_must_be_batched_on_both_sides_or_neither(void **state) {
    (void)state;
    for (int i = 0; i < 3; i++) {
        job self = job_on(i == 2 ? "gloo" : "virtual", 2);
        POST(&self, 1, "receive", 0, .flag = i == 1 ? "is_eager" : NULL);
        POST(&self, 0, "send", 1, .batch = 1, .flag = i == 1 ? "is_eager" : NULL);
        ends_with(&self, i ? RK_NO_FINDING : RK_DEADLOCK,
                  i ? "" : "rank 0 posted a batched send on group g0 at a.py:1; rank 1 posted rec");
    }
}

static void tags_must_not_be_what_pairs_messages(void **state) {
    (void)state;
    for (int is_swapped = 0; is_swapped < 2; is_swapped++) {
        job self = job_on("gloo", 2);
        for (int i = 0; i < 2; i++) {
            POST(&self, 0, "send", 1, .tag = 1 + i);
            POST(&self, 1, "receive", 0, .tag = 1 + (i ^ is_swapped));
        }
        assert_int_equal(alarm_of(&self)->kind, RK_NO_FINDING);
        wait_for(&self, 1, 1);
        ends_with(&self, is_swapped ? RK_NCCL_ORDER : RK_NO_FINDING, is_swapped ? "tags" : "");
    }
}

static void a_hang_is_found_late_in_a_long_job_and_then_stays(void **state) {
    (void)state;
    job self = job_on("virtual", 2);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 2 * (RK_MOST_UNFINISHED_CALLS + 100); i++)
            POST(&self, i % 2, "all_reduce");
        if (round == 0)
            send_first_in_a_ring(&self, 64 * MIB, 0, "is_eager");
    }
    POST(&self, 0, "all_reduce", .flag = "is_unordered");
    ends_with(&self, RK_DEADLOCK, "in send on group g0 at a.py:4197");
}

static void what_is_not_replayed_on_virtual_gpus_is_told(void **state) {
    (void)state;
    for (int is_virtual = 0; is_virtual < 2; is_virtual++) {
        job self = job_on(is_virtual ? "virtual" : "gloo", 2);
        for (int rank = 0; rank < 2; rank++) {
            rk_rank_log_begin_program(&self.log.ranks[rank], "2.13");
            POST(&self, rank, "all_reduce", .group = 1, .flag = "is_unordered");
        }
        for (int i = 0; i <= RK_MOST_UNFINISHED_CALLS; i++)
            POST(&self, 0, "all_reduce");
        rk_gaps gaps = rk_gaps_of(&self.log);
        char text[4096];
        rk_describe_gaps(&gaps, text, sizeof text);
        assert_int_equal(strstr(text, "was not replayed on group g1") != NULL, is_virtual);
        assert_int_equal(strstr(text, "only until 4096 calls") != NULL, is_virtual);
        rk_job_log_close(&self.log);
    }
}

static void a_damaged_post_is_refused(void **state) {
    (void)state;
    job self = job_on("gloo", 2);
    assert_false(rk_test_tell(&self.log, 0,
                              "{'is':'post','ticket':1,'group':'0','like':'send','peer':2,"
                              "'order':{}}"));
    assert_false(rk_test_tell(&self.log, 0,
                              "{'is':'post','ticket':2,'group':'9','like':'barrier','order':{}}"));
    rk_job_log_close(&self.log);
}

// Random jobs

enum { CALLS = 60 };

typedef struct {
    call calls[MOST_RANKS][CALLS];
    int counts[MOST_RANKS], size;
    uint64_t seed, draws;
} program;

static int draw(program *self, int limit) {
    return (int)(rk_random_bits(self->seed, self->draws++) % limit);
}

// All ranks keep to one order of the whole job's operations, which no rule of NCCL's can hang.
static program in_one_order(uint64_t seed) {
    program self = {.seed = seed, .size = 2 + (int)(seed % (MOST_RANKS - 1))};
    for (int i = 0; i < CALLS; i++) {
        int from = draw(&self, self.size);
        int to = (from + 1 + draw(&self, self.size - 1)) % self.size;
        call made = {"all_reduce", .group = draw(&self, GROUPS),
                     .bytes = 64 * MIB * draw(&self, 2)};
        made.flag = made.group == 0 ? "is_eager" : NULL;
        bool is_message = draw(&self, 3) > 0;
        for (int rank = 0; rank < self.size; rank++) {
            if (is_message) {
                made.op = rank == from ? "send" : "receive";
                made.peer = rank == from ? to : from;
            }
            if (!is_message || rank == from || rank == to)
                self.calls[rank][self.counts[rank]++] = made;
        }
    }
    return self;
}

// The ranks' posts arrive in any order, and are examined at any time. Returns the last alarm's
// kind.
static rk_finding_kind play(program *self, uint64_t arrival) {
    job played = job_on("virtual", self->size);
    rk_finding_kind kind = RK_NO_FINDING;
    for (int turn = 0, left = self->size; left > 0; turn++) {
        int rank = (int)(rk_random_bits(arrival, turn / 8) % self->size);
        int next = played.tickets[rank];
        if (next == self->counts[rank])
            continue;
        int ticket = post(&played, rank, self->calls[rank][next]);
        if (rk_random_bits(self->seed + rank, ticket) % 2)
            wait_for(&played, rank, ticket);
        left -= ticket == self->counts[rank];
        if (turn % 5 && left > 0)
            continue;
        rk_finding_kind now = alarm_of(&played)->kind;
        assert_true(kind == RK_NO_FINDING || now == kind || now == RK_DEADLOCK);
        kind = now;
    }
    rk_job_log_close(&played.log);
    return kind;
}

static void one_order_gives_no_alarm_at_any_time(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        program self = in_one_order(seed);
        assert_int_equal(play(&self, seed), RK_NO_FINDING);
    }
}

static void the_alarm_does_not_depend_on_how_posts_arrive(void **state) {
    (void)state;
    int counts[RK_NCCL_ORDER + 1] = {0};
    for (uint64_t seed = 0; seed < 90; seed++) {
        program self = in_one_order(seed);
        call *pair = &self.calls[0][draw(&self, self.counts[0] - 1)];
        call first = pair[0];
        pair[0] = pair[1];
        pair[1] = first;
        rk_finding_kind kind = play(&self, 1);
        assert_int_equal(play(&self, 2), kind);
        counts[kind]++;
    }
    assert_true(counts[RK_NO_FINDING] && counts[RK_DEADLOCK] && counts[RK_NCCL_ORDER]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sending_first_hangs_unless_it_is_buffered_or_batched),
        cmocka_unit_test(an_open_connection_buffers_more),
        cmocka_unit_test(opposite_orders_on_two_groups_may_hang),
        cmocka_unit_test(a_wait_orders_calls_across_groups),
        cmocka_unit_test(a_message_must_be_batched_on_both_sides_or_neither),
        cmocka_unit_test(tags_must_not_be_what_pairs_messages),
        cmocka_unit_test(a_hang_is_found_late_in_a_long_job_and_then_stays),
        cmocka_unit_test(what_is_not_replayed_on_virtual_gpus_is_told),
        cmocka_unit_test(a_damaged_post_is_refused),
        cmocka_unit_test(one_order_gives_no_alarm_at_any_time),
        cmocka_unit_test(the_alarm_does_not_depend_on_how_posts_arrive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
