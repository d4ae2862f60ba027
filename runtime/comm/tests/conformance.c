#include "runtime/comm/tests/conformance.h"

#include <math.h>
#include <poll.h>

#include "runtime/tests/testing.h"

#define ABOVE_2_53 (((int64_t)1 << 53) + 1)

static rk_tensor *filled(rk_context *ctx, int64_t count, double value) {
    return rk_full(ctx, ctx->device, RK_F32, RK_SHAPE(count), value);
}

#define expect_filled(ctx, x, value) expect_close(ctx, x, filled(ctx, rk_count(x), value), 0)

// Collectives

enum { WORLD = RK_TEST_MOST_RANKS, PART = 3 };

// Which rank has the largest and the smallest changes from element to element.
static double element(int rank, int64_t i) {
    return (double)((rank + 1) * (i + 2) % 7 * 10 - 30 + rank);
}

// The reduction of `count` elements from `first` on, over these ranks.
static rk_tensor *combined(rk_context *ctx, rk_dtype dtype, rk_reduction how, const int *ranks,
                           int size, int first, int count) {
    double values[WORLD * PART];
    for (int i = 0; i < count; i++) {
        values[i] = element(ranks[0], first + i);
        for (int member = 1; member < size; member++) {
            double next = element(ranks[member], first + i);
            values[i] =
                how == RK_SUM ? values[i] + next : (how == RK_MAX ? fmax : fmin)(values[i], next);
        }
    }
    return rk_test_tensor(ctx, dtype, RK_SHAPE(count), values, count);
}

static rk_tensor *data_of(rk_context *ctx, rk_dtype dtype, int rank, int count) {
    return combined(ctx, dtype, RK_SUM, &rank, 1, 0, count);
}

static void check_reductions(rk_context *ctx, rk_group *group, rk_dtype dtype, rk_reduction how) {
    rk_tensor *total = combined(ctx, dtype, how, group->members, group->size, 0, PART);
    rk_tensor *own = data_of(ctx, dtype, ctx->rank, PART);
    rk_tensor *x = rk_copy_to(ctx, own, ctx->device);
    rk_all_reduce(ctx, group, x, how);
    expect_close(ctx, x, total, 0);

    for (int root = 0; root < group->size; root++) {
        rk_copy_into(ctx, x, own);
        rk_reduce(ctx, group, x, how, root);
        expect_close(ctx, x, root == group->index ? total : own, 0);
    }
    rk_tensor *whole = data_of(ctx, dtype, ctx->rank, group->size * PART);
    rk_reduce_scatter(ctx, group, x, whole, how);
    expect_close(ctx, x,
                 combined(ctx, dtype, how, group->members, group->size, group->index * PART, PART),
                 0);
    expect_close(ctx, whole, data_of(ctx, dtype, ctx->rank, group->size * PART), 0);
}

static void check_copies(rk_context *ctx, rk_group *group, rk_dtype dtype) {
    rk_tensor *whole = rk_full(ctx, ctx->device, dtype, RK_SHAPE(group->size, PART), 0);
    rk_all_gather(ctx, group, whole, data_of(ctx, dtype, ctx->rank, PART));
    for (int64_t member = 0; member < group->size; member++) {
        rk_tensor *theirs = data_of(ctx, dtype, group->members[member], PART);
        expect_close(ctx, rk_alias(ctx, whole, member * PART, RK_SHAPE(PART)), theirs, 0);
        rk_tensor *x = data_of(ctx, dtype, ctx->rank, PART);
        rk_broadcast(ctx, group, x, (int)member);
        expect_close(ctx, x, theirs, 0);
    }
}

// Member i's row j goes to member j, where it is row i.
static void check_equal_splits(rk_context *ctx, rk_group *group, rk_dtype dtype) {
    rk_tensor *in = data_of(ctx, dtype, ctx->rank, group->size * PART);
    rk_tensor *out = rk_full(ctx, ctx->device, dtype, RK_SHAPE(group->size, PART), 0);
    rk_all_to_all(ctx, group, out, in, NULL, NULL);
    for (int64_t member = 0; member < group->size; member++)
        expect_close(
            ctx, rk_alias(ctx, out, member * PART, RK_SHAPE(PART)),
            combined(ctx, dtype, RK_SUM, &group->members[member], 1, group->index * PART, PART), 0);
    expect_close(ctx, in, data_of(ctx, dtype, ctx->rank, group->size * PART), 0);
}

static void check_group(rk_context *ctx, rk_group *group) {
    for (rk_dtype dtype = 0; dtype < RK_DTYPES && !rk_failed(ctx); dtype++) {
        rk_scope scope = rk_scope_open(ctx);
        for (rk_reduction how = RK_SUM; how <= RK_MIN; how++)
            check_reductions(ctx, group, dtype, how);
        check_copies(ctx, group, dtype);
        check_equal_splits(ctx, group, dtype);
        rk_barrier(ctx, group);
        rk_scope_close(ctx, scope);
    }
    expect_true(ctx, rk_any(ctx, group, group->index == 0) && !rk_any(ctx, group, false));
}

static void collectives_on_the_world(rk_context *ctx, void *user) {
    (void)user;
    check_group(ctx, ctx->world);
}

static void collectives_on_overlapping_groups(rk_context *ctx, void *user) {
    (void)user;
    static const struct {
        int size, members[WORLD];
    } groups[] = {{3, {4, 0, 2}}, {2, {3, 1}}, {2, {1, 3}}, {1, {2}}, {4, {2, 3, 4, 1}}};
    for (int i = 0; i < RK_LENGTH(groups); i++)
        for (int member = 0; member < groups[i].size; member++)
            if (groups[i].members[member] == ctx->rank)
                check_group(ctx, rk_group_of(ctx, "some", groups[i].members, groups[i].size));
}

// The terms' sum is 0 or 1 by the order, and rank 2 sees both groups' results.
static void ordered_sums_have_the_same_bits_in_every_group(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *sums[2] = {NULL};
    for (int i = 0; i < 2; i++) {
        if (ctx->rank < 2 * i || ctx->rank > 2 * i + 2)
            continue;
        rk_group *group = rk_strided_group(ctx, "ordered", 2 * i, 1, 3);
        group->has_ordered_sums = true;
        check_group(ctx, group);
        sums[i] = filled(ctx, 7, (double[]){1e9, -1e9, 1}[group->index]);
        rk_all_reduce(ctx, group, sums[i], RK_SUM);
    }
    if (ctx->rank == 2)
        expect_close(ctx, sums[0], sums[1], 0);
}

static void large_integers_reduce_exactly(rk_context *ctx, void *user) {
    (void)user;
    const int64_t wanted[] = {
        [RK_SUM] = 2 * ABOVE_2_53 + 1, [RK_MAX] = ABOVE_2_53 + 1, [RK_MIN] = ABOVE_2_53};
    for (rk_reduction how = RK_SUM; how <= RK_MIN; how++) {
        int64_t value = ABOVE_2_53 + ctx->rank;
        rk_tensor *x = rk_tensor_from(ctx, ctx->device, RK_I64, RK_SCALAR, &value);
        rk_all_reduce(ctx, ctx->world, x, how);
        rk_read(ctx, x, &value);
        expect_true(ctx, value == wanted[how]);
    }
}

static void a_part_may_lie_inside_its_whole(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *whole = TENSOR(ctx, RK_F32, RK_SHAPE(3), 1, 2, 3);
    rk_tensor *part = rk_slice(ctx, whole, 0, ctx->rank, 1);
    rk_reduce_scatter(ctx, ctx->world, part, whole, RK_SUM);
    rk_all_gather(ctx, ctx->world, whole, part);
    expect_close(ctx, whole, TENSOR(ctx, RK_F32, RK_SHAPE(3), 3, 6, 9), 0);
}

static void an_empty_collective_is_dropped(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *none = filled(ctx, 0, 0);
    if (ctx->rank == 0) {
        expect_true(ctx, rk_post(ctx, rk_all_reduce_request(ctx->world, none, RK_SUM)) == 0);
        rk_all_gather(ctx, ctx->world, none, none);
        rk_broadcast(ctx, ctx->world, none, 1);
    }
    expect_true(ctx, rk_any(ctx, ctx->world, ctx->rank == 1));
}

// Rows of two elements, which say whom they are from and for, and which of the split they are.
static rk_tensor *labelled_rows(rk_context *ctx, const rk_group *group, const int64_t *rows,
                                bool are_sent) {
    double values[WORLD * PART * 2];
    int count = 0;
    for (int peer = 0; peer < group->size; peer++)
        for (int i = 0; i < 2 * rows[peer]; i++)
            values[count++] =
                (are_sent ? 100 * group->index + 10 * peer : 100 * peer + 10 * group->index) + i;
    return rk_test_tensor(ctx, RK_F32, RK_SHAPE(count / 2, 2), values, count);
}

// In each round one member sends nothing and one gets nothing. In the first, which is the group's
// first operation, they are the same member. In the last no rank has any rows.
static void uneven_splits(rk_context *ctx, void *user) {
    (void)user;
    enum { ROUNDS = 8 };
    int size = ctx->world->size;
    int members[WORLD];
    for (int i = 0; i < size; i++)
        members[i] = size - 1 - i;
    rk_group *group = rk_group_of(ctx, "reversed", members, size);
    rk_rng shared = rk_rng_for(0, "splits");
    for (int round = 0; round < ROUNDS && !rk_failed(ctx); round++) {
        int64_t sent[WORLD] = {0};
        int64_t received[WORLD] = {0};
        for (int pair = 0; pair < size * size && round < ROUNDS - 1; pair++) {
            int from = pair / size;
            int to = pair % size;
            int rows = rk_rng_below(&shared, PART + 1);
            if (from == round % size || to == 2 * round % size)
                continue;
            sent[to] += from == group->index ? rows : 0;
            received[from] += to == group->index ? rows : 0;
        }
        rk_tensor *wanted = labelled_rows(ctx, group, received, false);
        rk_tensor *out = rk_scale(ctx, wanted, 0);
        rk_ticket ticket =
            rk_post(ctx, rk_all_to_all_request(group, out, labelled_rows(ctx, group, sent, true),
                                               received, sent));
        sent[0] = received[0] = -1; // the queue has its own copy
        rk_wait(ctx, ticket);
        expect_close(ctx, out, wanted, 0);
    }
}

static void an_empty_all_to_all_waits_for_every_member(rk_context *ctx, void *user) {
    (void)user;
    if (ctx->rank == 0)
        rk_all_to_all(ctx, ctx->world, filled(ctx, 0, 0), filled(ctx, 0, 0), NULL, NULL);
}

// The queue

static void queued_entries_run_in_order_and_keep_their_tensors(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = filled(ctx, 2, ctx->rank + 1);
    rk_scope scope = rk_scope_open(ctx);
    rk_post(ctx, rk_all_reduce_request(ctx->world, filled(ctx, 2, 0), RK_SUM));
    rk_scope_close(ctx, scope);
    rk_post(ctx, rk_all_reduce_request(ctx->world, x, RK_SUM));
    rk_ticket last = rk_post(ctx, rk_all_reduce_request(ctx->world, x, RK_SUM));
    expect_true(ctx, ctx->device->live_bytes == 2 * rk_bytes(x));
    rk_wait(ctx, last);
    rk_wait(ctx, last);
    expect_true(ctx, ctx->device->live_bytes == rk_bytes(x));
    expect_filled(ctx, x, 3 * (1 + 2 + 3));
}

static void messages_meet_in_order(rk_context *ctx, void *user) {
    (void)user;
    rk_group *reversed = rk_group_of(ctx, "reversed", (int[]){1, 0}, 2);
    for (int i = 0; i < 4; i++) {
        rk_tensor *x = filled(ctx, i == 0 ? 0 : 2, ctx->rank == 0 ? i : -1);
        if (ctx->rank == 0)
            rk_post(ctx, rk_send_request(reversed, x, 0)); // the rank's end waits for it
        else if (rk_receive(ctx, reversed, x, 1) == RK_OK)
            expect_filled(ctx, x, i);
    }
}

static void a_batch_exchanges_with_everyone_and_itself(rk_context *ctx, void *user) {
    (void)user;
    enum { RANKS = 3, EACH = 2, MESSAGES = RANKS * EACH };
    rk_request requests[2 * MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        requests[i] = rk_send_request(ctx->world, filled(ctx, 2, 10 * ctx->rank + i), i / EACH);
        requests[MESSAGES + i] = rk_receive_request(ctx->world, filled(ctx, 2, -1), i / EACH);
    }
    rk_wait(ctx, rk_post_batch(ctx, requests, RK_LENGTH(requests)));
    for (int i = 0; i < MESSAGES; i++) {
        int sent = 10 * (i / EACH) + EACH * ctx->rank + i % EACH;
        expect_filled(ctx, requests[MESSAGES + i].tensor, sent);
    }
}

// Rank 2 comes to rank 0's batch only after rank 1 has had its message from it.
static void the_members_of_a_batch_move_apart(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = filled(ctx, 2, ctx->rank == 0 ? 7 : -1);
    if (ctx->rank == 0) {
        rk_request both[] = {rk_send_request(ctx->world, x, 2), rk_send_request(ctx->world, x, 1)};
        rk_wait(ctx, rk_post_batch(ctx, both, RK_LENGTH(both)));
        return;
    }
    rk_receive(ctx, ctx->world, x, ctx->rank - 1);
    expect_filled(ctx, x, 7);
    if (ctx->rank == 1)
        rk_send(ctx, ctx->world, x, 2);
    else
        rk_receive(ctx, ctx->world, x, 0);
}

// All ranks draw one list of messages, and each cuts its own part of it into batches at random, and
// waits for some. The list is an order in which they can all end.
static void random_batches_all_end(rk_context *ctx, void *user) {
    (void)user;
    enum { MESSAGES = 300 };
    rk_rng shared = rk_rng_for(0, "messages");
    rk_rng own = rk_rng_for(ctx->rank, "batches");
    rk_request *requests = RK_NEW(ctx, rk_request, MESSAGES);
    int *numbers = RK_NEW(ctx, int, MESSAGES);
    int count = 0;
    for (int i = 0; i < MESSAGES && !rk_failed(ctx); i++) {
        int from = rk_rng_below(&shared, ctx->world->size);
        int to = (from + 1 + rk_rng_below(&shared, ctx->world->size - 1)) % ctx->world->size;
        if (from != ctx->rank && to != ctx->rank)
            continue;
        numbers[count] = i;
        requests[count++] = from == ctx->rank
                                ? rk_send_request(ctx->world, filled(ctx, i % 4, i), to)
                                : rk_receive_request(ctx->world, filled(ctx, i % 4, -1), from);
    }
    for (int first = 0, size = 0, checked = 0; first < count; first += size) {
        size = 1 + rk_rng_below(&own, count - first < 8 ? count - first : 8);
        rk_ticket ticket = rk_post_batch(ctx, requests + first, size);
        if (first + size < count && rk_rng_below(&own, 2))
            continue;
        rk_wait(ctx, ticket);
        for (; checked < first + size; checked++)
            expect_filled(ctx, requests[checked].tensor, numbers[checked]);
    }
}

// Sixteen bytes each way.
static void both_send_first(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = filled(ctx, 4, ctx->rank);
    rk_send(ctx, ctx->world, x, 1 - ctx->rank);
    rk_fill(ctx, x, -1);
    rk_receive(ctx, ctx->world, x, 1 - ctx->rank);
    expect_filled(ctx, x, 1 - ctx->rank);
}

static void two_groups_in_opposite_orders(rk_context *ctx, void *user) {
    (void)user;
    rk_group *groups[] = {ctx->world, rk_group_of(ctx, "twin", (int[]){0, 1}, 2)};
    rk_post(ctx, rk_barrier_request(groups[ctx->rank]));
    rk_post(ctx, rk_barrier_request(groups[1 - ctx->rank]));
}

static void a_member_never_arrives(rk_context *ctx, void *user) {
    (void)user;
    if (ctx->rank != 2)
        rk_barrier(ctx, ctx->world);
}

// Sizes that take several trips through any transport's buffers

enum { LARGE = (1 << 19) + 3, LARGE_BYTES = 4 * LARGE };

// Element i is `scale * (first + i)`, so a piece in the wrong place shows.
static rk_tensor *ramp(rk_context *ctx, int first, int count, int scale) {
    int32_t *values = RK_NEW(ctx, int32_t, count);
    for (int i = 0; values && i < count; i++)
        values[i] = scale * (first + i);
    return rk_tensor_from(ctx, ctx->device, RK_I32, RK_SHAPE(count), values);
}

static void large_collectives(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = ramp(ctx, 0, LARGE, ctx->rank + 1);
    rk_all_reduce(ctx, ctx->world, x, RK_SUM);
    rk_reduce(ctx, ctx->world, x, RK_SUM, 2);
    rk_broadcast(ctx, ctx->world, x, 2);
    expect_close(ctx, x, ramp(ctx, 0, LARGE, 3 * (1 + 2 + 3)), 0);

    rk_tensor *whole = ramp(ctx, 0, 3 * LARGE, ctx->rank + 1);
    rk_reduce_scatter(ctx, ctx->world, x, whole, RK_SUM);
    rk_all_gather(ctx, ctx->world, whole, x);
    expect_close(ctx, whole, ramp(ctx, 0, 3 * LARGE, 1 + 2 + 3), 0);

    rk_all_to_all(ctx, ctx->world, whole, ramp(ctx, 0, 3 * LARGE, ctx->rank + 1), NULL, NULL);
    for (int from = 0; from < 3; from++)
        expect_close(ctx, rk_slice(ctx, whole, 0, (int64_t)from * LARGE, LARGE),
                     ramp(ctx, ctx->rank * LARGE, LARGE, from + 1), 0);
}

static void large_messages_go_round_a_ring(rk_context *ctx, void *user) {
    (void)user;
    int before = (ctx->rank + 2) % 3;
    rk_tensor *x = ramp(ctx, 0, LARGE, 0);
    rk_request ring[] = {
        rk_send_request(ctx->world, ramp(ctx, ctx->rank, LARGE, 1), (ctx->rank + 1) % 3),
        rk_receive_request(ctx->world, x, before)};
    rk_wait(ctx, rk_post_batch(ctx, ring, RK_LENGTH(ring)));
    expect_close(ctx, x, ramp(ctx, before, LARGE, 1), 0);
}

static void nobody_receives_a_large_send(rk_context *ctx, void *user) {
    (void)user;
    if (ctx->rank == 0)
        rk_send(ctx, ctx->world, ramp(ctx, 0, LARGE, -1), 1);
}

// Ranks that fail, or are slow

// Whether the others' first sum ends depends on the schedule. Their second cannot.
static void a_rank_fails_with_collectives_outstanding(rk_context *ctx, void *user) {
    (void)user;
    rk_post(ctx, rk_all_reduce_request(ctx->world, filled(ctx, LARGE, 1), RK_SUM));
    rk_post(ctx, rk_all_reduce_request(ctx->world, filled(ctx, 2, 1), RK_SUM));
    if (ctx->rank == 1)
        rk_fail(ctx, RK_REFUSED, "on purpose");
    rk_barrier(ctx, ctx->world);
}

static void a_rank_fails_with_a_collective_that_nobody_joins(rk_context *ctx, void *user) {
    (void)user;
    if (ctx->rank == 1 && rk_post(ctx, rk_barrier_request(ctx->world)))
        rk_fail(ctx, RK_REFUSED, "on purpose");
}

// First before it posts, and then between posting and waiting.
static void a_slow_rank_is_no_deadlock(rk_context *ctx, void *user) {
    (void)user;
    rk_tensor *x = filled(ctx, 2, 1);
    poll(NULL, 0, ctx->rank == 1 ? 300 : 0);
    rk_all_reduce(ctx, ctx->world, x, RK_SUM);
    rk_ticket ticket = rk_post(ctx, rk_all_reduce_request(ctx->world, x, RK_SUM));
    poll(NULL, 0, ctx->rank == 0 ? 100 : 0);
    rk_wait(ctx, ticket);
    expect_filled(ctx, x, 3 * 3);
}

// Mismatches

typedef enum { OPERATION, REDUCTION, DTYPE, SIZE, ROOT, MESSAGE_SIZE, MESSAGE_DTYPE } disagreement;

static void disagree(rk_context *ctx, void *user) {
    disagreement about = *(const disagreement *)user;
    bool odd = ctx->rank == 1;
    rk_dtype dtype = odd && (about == DTYPE || about == MESSAGE_DTYPE) ? RK_I32 : RK_F32;
    int64_t count = odd && (about == SIZE || about == MESSAGE_SIZE) ? 3 : 2;
    rk_tensor *x = rk_full(ctx, ctx->device, dtype, RK_SHAPE(count), ctx->rank + 1);
    if (about >= MESSAGE_SIZE && odd)
        rk_receive(ctx, ctx->world, x, 0);
    else if (about >= MESSAGE_SIZE)
        rk_send(ctx, ctx->world, x, 1);
    else if (about == ROOT || (about == OPERATION && odd))
        rk_broadcast(ctx, ctx->world, x, ctx->rank);
    else
        rk_all_reduce(ctx, ctx->world, x, about == REDUCTION && odd ? RK_MAX : RK_SUM);
    if (odd)
        expect_failure(ctx, RK_ABORTED, "");
    rk_recover(ctx, RK_ABORTED); // an eager sender has not failed
    expect_filled(ctx, x, ctx->rank + 1);
}

// Every total is right, and rank 0 agrees with both others. But rank 1 has swapped two splits.
static void uneven_splits_disagree(rk_context *ctx, void *user) {
    (void)user;
    static const int64_t sent[][3] = {{1, 1, 1}, {1, 1, 1}, {1, 2, 1}};
    static const int64_t received[][3] = {{1, 1, 1}, {1, 2, 1}, {1, 1, 1}};
    rk_tensor *out = filled(ctx, ctx->rank == 1 ? 4 : 3, -1);
    rk_all_to_all(ctx, ctx->world, out, filled(ctx, ctx->rank == 2 ? 4 : 3, 1), received[ctx->rank],
                  sent[ctx->rank]);
    expect_failure(ctx, RK_ABORTED, "");
    expect_filled(ctx, out, -1);
}

static void equal_splits_disagree(rk_context *ctx, void *user) {
    (void)user;
    int64_t count = ctx->rank == 0 ? 2 : 0;
    rk_tensor *out = filled(ctx, count, -1);
    rk_all_to_all(ctx, ctx->world, out, filled(ctx, count, 1), NULL, NULL);
    expect_failure(ctx, RK_ABORTED, "");
    expect_filled(ctx, out, -1);
}

// Arguments

// A refusal must point at the line of the call.
#define REFUSED(call, status, text) ((void)(call), expect_refusal(ctx, __LINE__, status, text))

static void expect_refusal(rk_context *ctx, int line, rk_status status, const char *text) {
    int blamed = ctx->error.where.line;
    if (expect_failure(ctx, status, text) && blamed != line)
        rk_fail(ctx, RK_ASSERTION, "'%s' points at line %d, not %d", text, blamed, line);
}

static void bad_arguments_are_refused_and_post_nothing(rk_context *ctx, void *user) {
    (void)user;
    rk_group *world = ctx->world;
    rk_tensor *x = filled(ctx, 2, 1);
    rk_tensor *six = filled(ctx, 6, 0);
    rk_tensor *last_half = rk_alias(ctx, six, 3, RK_SHAPE(3));
    rk_tensor *far = rk_to(ctx, filled(ctx, 4, 0), ctx->devices[1]);
    rk_tensor *on_host = rk_to(ctx, x, ctx->host);
    if (ctx->rank == 0) {
        REFUSED(rk_barrier(ctx, NULL), RK_INVALID, "there is no group");
        REFUSED(rk_broadcast(ctx, world, NULL, 0), RK_INVALID, "there is no tensor");
        REFUSED(rk_broadcast(ctx, world, x, 2), RK_INVALID, "group world has no member 2");
        REFUSED(rk_receive(ctx, world, x, -1), RK_INVALID, "has no member -1");
        REFUSED(rk_send(ctx, world, x, 0), RK_INVALID, "its own peer only inside a batch");
        REFUSED(rk_all_reduce(ctx, world, x, RK_SUM_OF_SQUARES), RK_INVALID, "sum, max or min");
        REFUSED(rk_all_reduce(ctx, world, on_host, RK_SUM), RK_WRONG_DEVICE, "on the host");
        REFUSED(rk_all_gather(ctx, world, six, x), RK_BAD_SHAPE, "has room for 3 ranks");
        REFUSED(rk_reduce_scatter(ctx, world, six, x, RK_SUM), RK_BAD_SHAPE, "no whole number");
        REFUSED(rk_all_gather(ctx, world, NULL, x), RK_INVALID, "there is no tensor");
        REFUSED(rk_all_gather(ctx, world, far, x), RK_WRONG_DEVICE, "on device 1");
        REFUSED(rk_send(ctx, world, far, 1), RK_WRONG_DEVICE, "communicates from device 0");
        REFUSED(rk_all_gather(ctx, world, six, last_half), RK_INVALID, "this member's own place");
        rk_post_batch(ctx, (rk_request[]){rk_send_request(world, x, 1), rk_barrier_request(world)},
                      2);
        expect_failure(ctx, RK_INVALID, "only sends and receives");
    }
    rk_all_reduce(ctx, world, x, RK_SUM);
    expect_filled(ctx, x, 2);
}

static void bad_splits_are_refused_and_post_nothing(rk_context *ctx, void *user) {
    (void)user;
    rk_group *world = ctx->world;
    rk_tensor *x = filled(ctx, 2, ctx->rank);
    rk_tensor *y = filled(ctx, 2, -1);
    rk_tensor *odd = filled(ctx, 3, 0);
    rk_tensor *one = rk_reshape(ctx, filled(ctx, 1, 0), RK_SCALAR);
    rk_tensor *wide = rk_cast(ctx, x, RK_F64);
    rk_tensor *far = rk_to(ctx, x, ctx->devices[1]);
    const int64_t minus[] = {-1, 3};
    const int64_t huge[] = {1, INT64_MAX};
    const int64_t few[] = {0, 1};
    if (ctx->rank == 0) {
        REFUSED(rk_all_to_all(ctx, world, NULL, x, NULL, NULL), RK_INVALID, "there is no output");
        REFUSED(rk_all_to_all(ctx, world, x, x, NULL, NULL), RK_INVALID, "overlaps the input");
        REFUSED(rk_all_to_all(ctx, world, far, x, NULL, NULL), RK_WRONG_DEVICE, "on device 1");
        REFUSED(rk_all_to_all(ctx, world, wide, x, NULL, NULL), RK_BAD_SHAPE, "output f64[2]");
        REFUSED(rk_all_to_all(ctx, world, y, one, NULL, NULL), RK_BAD_SHAPE, "input is a scalar");
        REFUSED(rk_all_to_all(ctx, world, odd, x, NULL, NULL), RK_BAD_SHAPE, "do not divide");
        REFUSED(rk_all_to_all(ctx, world, y, x, NULL, minus), RK_BAD_SHAPE, "is negative");
        REFUSED(rk_all_to_all(ctx, world, y, x, huge, NULL), RK_BAD_SHAPE, "to more rows");
        REFUSED(rk_all_to_all(ctx, world, y, x, NULL, few), RK_BAD_SHAPE, "to fewer rows");
    }
    rk_all_to_all(ctx, world, y, x, NULL, NULL);
    expect_close(ctx, y, TENSOR(ctx, RK_F32, RK_SHAPE(2), 0, 1), 0);
}

static void a_group_is_its_name_and_members(rk_context *ctx, void *user) {
    (void)user;
    int other = 1 - ctx->rank;
    expect_true(ctx, rk_group_of(ctx, "world", (int[]){0, 1}, 2) == ctx->world);
    expect_true(ctx, rk_group_of(ctx, "world", (int[]){1, 0}, 2)->index == other);
    rk_group_of(ctx, "g", &other, 1);
    expect_failure(ctx, RK_INVALID, "is not a member");
    rk_group_of(ctx, "g", (int[]){0, 1, 1}, 3);
    expect_failure(ctx, RK_INVALID, "rank 1 is listed twice");
    rk_group_of(ctx, "g", (int[]){0, 1, 2}, 3);
    expect_failure(ctx, RK_INVALID, "no rank 2 in a world of 2");
}

static void all_ranks_create_each_group_and_members_get_it(rk_context *ctx, void *user) {
    (void)user;
    const int ends[] = {2, 0};
    rk_new_group(ctx, ends, 0);
    expect_failure(ctx, RK_INVALID, "group #1: it needs a member");
    rk_group *first = rk_new_group(ctx, ends, 2);
    rk_group *second = rk_new_group(ctx, ends, 2);
    if (ctx->rank == 1) {
        expect_true(ctx, !first && !second);
        return;
    }
    if (!expect_true(ctx, first->id != second->id && second->members[second->index] == ctx->rank))
        return;
    rk_tensor *x = filled(ctx, 2, ctx->rank + 1);
    rk_all_reduce(ctx, second, x, RK_SUM);
    expect_filled(ctx, x, 4);
}

static void ranks_list_different_members_for_one_new_group(rk_context *ctx, void *user) {
    (void)user;
    const int own_pair[] = {ctx->rank / 2 * 2, ctx->rank / 2 * 2 + 1};
    rk_new_group(ctx, own_pair, 2);
}

// clang-format off
#define SCENARIO(ending, function, ...) \
    {#function " with " #__VA_ARGS__, {.main = function, __VA_ARGS__}, ending}
#define MISMATCH(about, bytes) \
    {"a mismatch of " #about " with .eager = " #bytes, \
     {.main = disagree, .user = (void *)&(const disagreement){about}, .world_size = 2, .eager = bytes}, \
     RK_ABORTED}

const rk_test_scenario rk_test_conformance[] = {
    SCENARIO(RK_OK, collectives_on_the_world, .world_size = 1),
    SCENARIO(RK_OK, collectives_on_the_world, .world_size = 2),
    SCENARIO(RK_OK, collectives_on_the_world, .world_size = WORLD),
    SCENARIO(RK_OK, collectives_on_overlapping_groups, .world_size = WORLD),
    SCENARIO(RK_OK, ordered_sums_have_the_same_bits_in_every_group, .world_size = WORLD),
    SCENARIO(RK_OK, large_integers_reduce_exactly, .world_size = 2),
    SCENARIO(RK_OK, a_part_may_lie_inside_its_whole, .world_size = 3),
    SCENARIO(RK_OK, an_empty_collective_is_dropped, .world_size = 2),
    SCENARIO(RK_OK, uneven_splits, .world_size = 2),
    SCENARIO(RK_OK, uneven_splits, .world_size = WORLD, .eager = 8),
    SCENARIO(RK_ABORTED, an_empty_all_to_all_waits_for_every_member, .world_size = 2),
    SCENARIO(RK_OK, queued_entries_run_in_order_and_keep_their_tensors, .world_size = 3),
    SCENARIO(RK_OK, messages_meet_in_order, .world_size = 2),
    SCENARIO(RK_OK, messages_meet_in_order, .world_size = 2, .eager = 8),
    SCENARIO(RK_OK, a_batch_exchanges_with_everyone_and_itself, .world_size = 3),
    SCENARIO(RK_OK, a_batch_exchanges_with_everyone_and_itself, .world_size = 3, .eager = 8),
    SCENARIO(RK_OK, the_members_of_a_batch_move_apart, .world_size = 3),
    SCENARIO(RK_OK, random_batches_all_end, .world_size = 2),
    SCENARIO(RK_OK, random_batches_all_end, .world_size = WORLD),
    SCENARIO(RK_OK, random_batches_all_end, .world_size = 4, .eager = 4),
    SCENARIO(RK_OK, both_send_first, .world_size = 2, .eager = 16),
    SCENARIO(RK_ABORTED, both_send_first, .world_size = 2, .eager = 15),
    SCENARIO(RK_ABORTED, both_send_first, .world_size = 2),
    SCENARIO(RK_ABORTED, two_groups_in_opposite_orders, .world_size = 2),
    SCENARIO(RK_ABORTED, a_member_never_arrives, .world_size = 3),
    SCENARIO(RK_OK, large_collectives, .world_size = 3),
    SCENARIO(RK_OK, nobody_receives_a_large_send, .world_size = 2, .eager = LARGE_BYTES),
    SCENARIO(RK_OK, large_messages_go_round_a_ring, .world_size = 3, .eager = LARGE_BYTES),
    SCENARIO(RK_ABORTED, nobody_receives_a_large_send, .world_size = 2),
    SCENARIO(RK_OK, large_messages_go_round_a_ring, .world_size = 3),
    SCENARIO(RK_REFUSED, a_rank_fails_with_collectives_outstanding, .world_size = 3),
    SCENARIO(RK_REFUSED, a_rank_fails_with_a_collective_that_nobody_joins, .world_size = 2),
    SCENARIO(RK_OK, a_slow_rank_is_no_deadlock, .world_size = 3),
    MISMATCH(OPERATION, 0),
    MISMATCH(REDUCTION, 0),
    MISMATCH(DTYPE, 0),
    MISMATCH(SIZE, 0),
    MISMATCH(ROOT, 0),
    MISMATCH(MESSAGE_SIZE, 0),
    MISMATCH(MESSAGE_SIZE, 64),
    MISMATCH(MESSAGE_DTYPE, 0),
    MISMATCH(MESSAGE_DTYPE, 64),
    SCENARIO(RK_ABORTED, uneven_splits_disagree, .world_size = 3),
    SCENARIO(RK_ABORTED, equal_splits_disagree, .world_size = 2),
    SCENARIO(RK_OK, bad_splits_are_refused_and_post_nothing, .world_size = 2, .devices = 2),
    SCENARIO(RK_OK, bad_arguments_are_refused_and_post_nothing, .world_size = 2, .devices = 2),
    SCENARIO(RK_OK, a_group_is_its_name_and_members, .world_size = 2),
    SCENARIO(RK_OK, all_ranks_create_each_group_and_members_get_it, .world_size = 3),
    SCENARIO(RK_ABORTED, ranks_list_different_members_for_one_new_group, .world_size = 4),
    {0},
};
// clang-format on
