// The check `data`, from the probe's messages to its alarms.
#include "harness/pytorch/checks/row_overlap.h"
#include "harness/pytorch/checks/tests/told.h"
#include "runtime/base/random.h"

enum { BATCH = 8, BATCHES = 12, ROWS = BATCH * BATCHES };

// Which sample a rank reads as its row number `row`.
typedef int reading(int rank, int row);

static int split(int rank, int row) {
    return rank * ROWS + row;
}

static int same(int rank, int row) {
    (void)rank;
    return row;
}

static int same_in_pairs(int rank, int row) {
    return split(rank / 2, row);
}

static int own_shuffle(int rank, int row) {
    static const int strides[] = {5, 37, 61, 83}; // none has a factor of ROWS
    return (row * strides[rank] + 11 * rank) % ROWS;
}

static int with_replacement(int rank, int row) {
    return (int)(rk_random_bits(rank, row) % 40);
}

static int few_distinct(int rank, int row) {
    (void)rank;
    return row % 12;
}

static int one_batch(int rank, int row) {
    (void)rank;
    return row % BATCH;
}

static int swaps_shards(int rank, int row) {
    return split(rank ^ (row >= ROWS / 2), row % (ROWS / 2));
}

static int pads_last_batch(int rank, int row) {
    return rank > 0 && row >= ROWS - BATCH ? split(0, row % BATCH) : split(rank, row);
}

// `more` has further fields, each with a comma after it.
static void read_rows(rk_job_log *log, int rank, const char *source, reading *read,
                      const char *more) {
    for (int batch = 0; batch < BATCHES; batch++) {
        char rows[16 * BATCH + 1] = "";
        for (int row = batch * BATCH; row < (batch + 1) * BATCH; row++)
            rk_text_append(rows, sizeof rows, "%016x", read(rank, row));
        TELL(log, rank, "{'is': 'rows', %s 'source': '%s', 'at': '%s', 'batch': %d, 'rows': '%s'}",
             more, source, source, batch, rows);
    }
}

static rk_job_log job_that_reads(reading *read, int world_size) {
    rk_job_log log = rk_test_job_log(world_size);
    for (int rank = 0; rank < world_size; rank++)
        read_rows(&log, rank, "x.py:9", read, "");
    return log;
}

static void assert_warns(rk_job_log log, rk_finding_kind kind, const char *words) {
    const rk_finding *warning = rk_test_warning(&log, kind);
    assert_non_null(warning);
    assert_mentions(warning->message, words);
    assert_non_null(warning->usual_cause);
    assert_true(warning->rank_count > 0 && warning->location_count > 0);
    rk_job_log_close(&log);
}

static void assert_quiet(rk_job_log log, rk_finding_kind kind) {
    assert_null(rk_test_warning(&log, kind));
    rk_job_log_close(&log);
}

static void repeated_samples_are_told_from_a_data_sets_own_repeats(void **state) {
    (void)state;
    assert_warns(job_that_reads(same, 2), RK_REPEATED_SAMPLES,
                 "ranks 0,1 train one model on the same batches, which it is given at x.py:9: "
                 "their first 192 rows hold 96 distinct ones");
    assert_warns(job_that_reads(same_in_pairs, 4), RK_REPEATED_SAMPLES, "ranks 0,1 train");
    reading *const correct[] = {split,     with_replacement, few_distinct,
                                one_batch, swaps_shards,     pads_last_batch};
    for (int size = 2; size <= 4; size += 2) {
        assert_warns(job_that_reads(own_shuffle, size), RK_REPEATED_SAMPLES, "overlapping samples");
        for (int i = 0; i < RK_LENGTH(correct); i++)
            assert_quiet(job_that_reads(correct[i], size), RK_REPEATED_SAMPLES);
    }
}

static void only_ranks_that_do_the_same_work_are_compared(void **state) {
    (void)state;
    static const char *const fields[] = {"weights", "work"};
    for (int i = 0; i < RK_LENGTH(fields); i++) {
        rk_job_log log = rk_test_job_log(2);
        assert_mentions(rk_test_lack(&log, &rk_data_check), "no module was seen to train");
        for (int rank = 0; rank < 2; rank++)
            read_rows(&log, rank, "x.py:9", same, rk_label_of("'%s': '%d',", fields[i], rank).text);
        assert_mentions(rk_test_lack(&log, &rk_data_check), "no two ranks");
        assert_quiet(log, RK_REPEATED_SAMPLES);
    }
    rk_job_log log = rk_test_job_log(4);
    for (int rank = 0; rank < 4; rank++)
        read_rows(&log, rank, "x.py:9", same_in_pairs,
                  rk_label_of("'weights': '%d',", rank % 2).text);
    assert_string_equal(rk_test_lack(&log, &rk_data_check), "");
    assert_quiet(log, RK_REPEATED_SAMPLES);
}

static void shared_noise_beside_rows_of_their_own_is_quiet(void **state) {
    (void)state;
    rk_job_log log = job_that_reads(same, 2);
    for (int rank = 0; rank < 2; rank++)
        read_rows(&log, rank, "x.py:12", split, "");
    assert_quiet(log, RK_REPEATED_SAMPLES);
}

static rk_job_log job_with_loader(reading *loaded, int shard_stride, reading *given,
                                  const char *more) {
    rk_job_log log = rk_test_job_log(2);
    for (int rank = 0; rank < 2; rank++) {
        read_rows(
            &log, rank, "x.py:5", loaded,
            rk_label_of("'is_loader': true, 'size': '8', 'shard': %d,", rank * shard_stride).text);
        read_rows(&log, rank, "x.py:9", given, rk_label_of("'loader': 'x.py:5', %s", more).text);
    }
    return log;
}

static void a_loader_counts_only_if_the_model_gets_its_batches_whole(void **state) {
    (void)state;
    const char *whole = "'size': '8', 'is_first_pass': true,";
    assert_warns(job_with_loader(same, 0, same, ""), RK_REPEATED_SAMPLES, "the loader at x.py:5");
    assert_warns(job_with_loader(same, 0, split, whole), RK_REPEATED_SAMPLES, "the same batches");
    assert_warns(job_with_loader(own_shuffle, 1, own_shuffle, ""), RK_REPEATED_SAMPLES, "overlap");
    assert_quiet(job_with_loader(same, 0, split, "'size': '4', 'is_first_pass': true,"),
                 RK_REPEATED_SAMPLES);
    assert_quiet(job_with_loader(same, 0, split, "'size': '8',"), RK_REPEATED_SAMPLES);
    assert_warns(job_with_loader(few_distinct, 0, same, ""), RK_REPEATED_SAMPLES, "at x.py:9");
    assert_quiet(job_with_loader(split, 0, same, whole), RK_REPEATED_SAMPLES);
    assert_quiet(job_with_loader(same, 1, same, whole), RK_REPEATED_SAMPLES);
}

static int each_batch_twice(int rank, int row) {
    return split(rank, row / (2 * BATCH) * BATCH + row % BATCH);
}

static void workers_must_split_a_stream(void **state) {
    (void)state;
    rk_job_log logs[] = {rk_test_job_log(2), rk_test_job_log(2)};
    read_rows(&logs[0], 1, "x.py:5", each_batch_twice, "'is_loader': true, 'workers': 2,");
    read_rows(&logs[1], 1, "x.py:5", split, "'is_loader': true, 'workers': 2,");
    assert_warns(logs[0], RK_REPEATED_SAMPLES, "on rank 1, the 2 workers of the loader at x.py:5");
    assert_quiet(logs[1], RK_REPEATED_SAMPLES);
}

// A letter of `passes` is an order. A capital one is a pass that was not finished.
static rk_job_log job_with_passes(const char *passes) {
    static const char *const orders[] = {"5,1,7,3,0,9,2,8", "5,1,7,3,0,9,8,2", "0,1,2,3,4,5,6,7",
                                         "2,0,1"};
    rk_job_log log = rk_test_job_log(2);
    for (const char *pass = passes; *pass; pass++) {
        TELL(&log, 0, "{'is': 'order', 'loader': 'k', 'at': 'x.py:5', 'indices': [%s]}",
             orders[(*pass | ' ') - 'a']);
        if (*pass >= 'a')
            TELL(&log, 0, "{'is': 'order', 'loader': 'k', 'has_ended': true}");
    }
    return log;
}

static void an_order_must_be_shuffled_and_the_same_in_every_epoch(void **state) {
    (void)state;
    assert_warns(job_with_passes("aa"), RK_REPEATED_ORDER, "x.py:5 shuffles, but has one order");
    assert_warns(job_with_passes("AAA"), RK_REPEATED_ORDER, "all its 3 epochs");
    static const char *const correct[] = {"a", "ab", "aab", "Aa", "ccc", "ddd"};
    for (int i = 0; i < RK_LENGTH(correct); i++)
        assert_quiet(job_with_passes(correct[i]), RK_REPEATED_ORDER);
}

static rk_job_log job_that_evaluates(int length, int drawn, int second_count) {
    rk_job_log log = rk_test_job_log(2);
    for (int rank = 0; rank < 2; rank++)
        TELL(&log, rank,
             "{'is': 'evaluation', 'at': 'x.py:5', 'summed_at': 'x.py:7', 'length': %d, 'drawn': "
             "%d, 'batch_size': 32, 'ranks': 2, 'sums': '%s%s'}",
             length, drawn, rk_test_hex(3).text, rk_test_hex(rank ? second_count : drawn).text);
    return log;
}

static void padding_counts_if_every_rank_sums_all_that_it_drew(void **state) {
    (void)state;
    assert_warns(job_that_evaluates(21, 11, 11), RK_EVALUATION_PADDING, "its 21 samples to 22");
    assert_quiet(job_that_evaluates(21, 11, 10), RK_EVALUATION_PADDING);
    assert_quiet(job_that_evaluates(22, 11, 11), RK_EVALUATION_PADDING);
    assert_quiet(job_that_evaluates(21, 21, 21), RK_EVALUATION_PADDING);
}

static rk_finding_kind finding_for_inputs(int second_rows, double second_value) {
    rk_job_log log = rk_test_job_log(2);
    for (int rank = 0; rank < 2; rank++)
        TELL(
            &log, rank,
            "{'is': 'replicated_input', 'module': 'up', 'leader': 0, 'rows': '%d', 'values': '%s'}",
            rank * second_rows, rk_test_hex(rank ? second_value : 1).text);
    assert_string_equal(rk_test_lack(&log, &rk_data_check), "");
    rk_job_log_examine(&log);
    rk_finding_kind kind = log.alarms->finding.kind;
    rk_job_log_close(&log);
    return kind;
}

static void tensor_parallel_ranks_must_differ_in_both_rows_and_replicas(void **state) {
    (void)state;
    assert_int_equal(finding_for_inputs(1, 2), RK_REPLICA_DIVERGENCE);
    assert_int_equal(finding_for_inputs(1, 1.001), RK_NO_FINDING);
    assert_int_equal(finding_for_inputs(0, 2), RK_NO_FINDING);
}

static void damaged_messages_are_refused_and_endless_ones_dropped(void **state) {
    (void)state;
    rk_job_log log = rk_test_job_log(2);
    assert_false(rk_test_tell(&log, 0, "{'is': 'rows', 'source': 'a', 'rows': '123'}"));
    assert_false(rk_test_tell(&log, 0, "{'is': 'replicated_input', 'leader': 2}"));
    for (int batch = 0; batch < 4 * RK_MOST_BATCHES; batch++)
        for (int rank = 0; rank < 2; rank++)
            TELL(&log, rank,
                 "{'is': 'rows', 'source': 'b', 'at': 'b', 'batch': %d, 'rows': '%016x'}", batch,
                 batch);
    assert_warns(log, RK_REPEATED_SAMPLES, "their first 512 rows");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repeated_samples_are_told_from_a_data_sets_own_repeats),
        cmocka_unit_test(only_ranks_that_do_the_same_work_are_compared),
        cmocka_unit_test(shared_noise_beside_rows_of_their_own_is_quiet),
        cmocka_unit_test(a_loader_counts_only_if_the_model_gets_its_batches_whole),
        cmocka_unit_test(workers_must_split_a_stream),
        cmocka_unit_test(an_order_must_be_shuffled_and_the_same_in_every_epoch),
        cmocka_unit_test(padding_counts_if_every_rank_sums_all_that_it_drew),
        cmocka_unit_test(tensor_parallel_ranks_must_differ_in_both_rows_and_replicas),
        cmocka_unit_test(damaged_messages_are_refused_and_endless_ones_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
