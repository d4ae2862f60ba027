// Shards, and `merge`.
#include <unistd.h>

#include "harness/tests/program.h"

#define FILE_NAMED(name) rk_test_path(state, name).text
#define SHARDS "SELECT run_id, group_concat(shard, ' ') FROM shards GROUP BY 1"

static void run_shard(void **state, const char *shard, const char *database) {
    rk_test_process process;
    TROUBLES_IN_FOLDER(0, "run", "chatters", "--seeds=2", "--shard", shard, "--db", database);
}

static void three_shards_merged_are_the_whole_run_and_merging_again_changes_nothing(void **state) {
    rk_test_process process;
    rk_test_run(&process, 0,
                (rk_test_command){WORDS("run", "replica-*", "--repeat=2"), .folder = *state});
    for (int i = 1; i <= 3; i++)
        rk_test_run(&process, 0,
                    (rk_test_command){WORDS("run", "replica-*", "--repeat=2", "--shard",
                                            rk_label_of("%d/3", i).text, "--db",
                                            rk_label_of("%d.db", i).text),
                                      .folder = *state});
    uint64_t source = rk_test_file_digest(FILE_NAMED("2.db"));
    TROUBLES_IN_FOLDER(0, "merge", "3.db", "1.db", "2.db", "1.db");
    assert_mentions(process.out, "run 2 ", " pass, 0 fail\n");
#define CELLS                                                                                      \
    "SELECT case_name, variant, topology, backend, device, seed, sample, verdict, finding, "       \
    "timeline_id FROM cells WHERE run_id = "
    assert_rows(FOLDERS_DATABASE,
                "SELECT count(*) FROM (" CELLS "1 EXCEPT " CELLS "2); "
                "SELECT count(DISTINCT n), count(*) FROM (SELECT count(*) AS n FROM cells GROUP BY "
                "run_id); PRAGMA foreign_key_check",
                "0\n1|2");
    TROUBLES_IN_FOLDER(0, "report", "--baseline=1");
    assert_mentions(process.out, "Run 2 has passed, with no regression against run 1");

    uint64_t merged = rk_test_file_digest(FOLDERS_DATABASE);
    TROUBLES_IN_FOLDER(0, "merge", "1.db", "2.db", "3.db");
    assert_mentions(process.err, "Added 0 samples");
    TROUBLES_IN_FOLDER(0, "merge", "2.db");
    assert_int_equal(rk_test_file_digest(FOLDERS_DATABASE), merged);
    assert_int_equal(rk_test_file_digest(FILE_NAMED("2.db")), source);
}

static void a_run_is_incomplete_until_its_last_shard_has_come_whole(void **state) {
    rk_test_process process;
    run_shard(state, "1/2", "1.db");
    run_shard(state, "2/2", "2.db");
    TROUBLES_IN_FOLDER(0, "merge", "1.db");
    assert_mentions(process.err, "has 1 of its 2 shards");
    TROUBLES_IN_FOLDER(1, "report");
    assert_mentions(process.out, "Run 1 is incomplete", "4 of 8 cells: 4 pass",
                    "lacks 1 of its 2 shards");

    // A copy from while it was running.
    rk_test_query(FILE_NAMED("2.db"), rk_label_of("VACUUM INTO '%s'", FILE_NAMED("early.db")).text);
    rk_test_query(FILE_NAMED("early.db"),
                  "UPDATE shards SET finished_at = NULL; DELETE FROM cells WHERE rowid > 1");
    TROUBLES_IN_FOLDER(0, "merge", "early.db");
    TROUBLES_IN_FOLDER(1, "report");
    assert_mentions(process.out, "5 of 8 cells", "has 1 shard that was cut short");
    TROUBLES_IN_FOLDER(0, "merge", "2.db");
    TROUBLES_IN_FOLDER(0, "merge", "early.db");
    TROUBLES_IN_FOLDER(0, "report");
    assert_mentions(process.out, "Run 1 has passed\n8 cells: 8 pass");
}

static void shards_of_other_nights_matrices_or_commits_stay_apart(void **state) {
    rk_test_process process;
    run_shard(state, "1/2", "old.db");
    rk_test_query(FILE_NAMED("old.db"),
                  "UPDATE shards SET started_at = datetime(started_at, '-1 day')");
    TROUBLES_IN_FOLDER(0, "merge", "old.db");
    run_shard(state, "2/2", "2.db");
    TROUBLES_IN_FOLDER(0, "merge", "2.db", "old.db");
    TROUBLES_IN_FOLDER(0, "merge", "2.db", "old.db", "--db=at-once.db");
    assert_rows(FILE_NAMED("at-once.db"), SHARDS, "1|1\n2|2");
    assert_rows(FOLDERS_DATABASE, SHARDS, "1|1\n2|2");

    run_shard(state, "1/2", "commit.db");
    rk_test_query(FILE_NAMED("commit.db"), "UPDATE runs SET commit_id = 'another'");
    TROUBLES_IN_FOLDER(0, "run", "chatters", "--seeds=3", "--shard=1/2", "--db=matrix.db");
    run_shard(state, "1/2", "1.db");
    TROUBLES_IN_FOLDER(0, "merge", "commit.db", "matrix.db", "1.db");
    assert_rows(FOLDERS_DATABASE, SHARDS, "1|1\n2|1 2\n3|1\n4|1");
}

static void a_label_joins_its_own_shards_at_any_time_and_lets_one_be_retried(void **state) {
    rk_test_process process;
    static const char *const shards[][3] = {{"1/2", "a", "1.db"},
                                            {"2/2", "a", "killed.db"},
                                            {"2/2", "b", "other.db"},
                                            {"2/2", "a", "retried.db"}};
    for (int i = 0; i < RK_LENGTH(shards); i++)
        TROUBLES_IN_FOLDER(0, "run", "chatters", "--shard", shards[i][0], "--label", shards[i][1],
                           "--db", shards[i][2]);
    rk_test_query(FILE_NAMED("1.db"), "UPDATE shards SET started_at = '2000-01-01T00:00:00.000Z'");
    rk_test_query(FILE_NAMED("killed.db"),
                  "UPDATE shards SET finished_at = NULL; UPDATE cells SET verdict = 'error'");
    TROUBLES_IN_FOLDER(0, "merge", "1.db", "killed.db", "other.db");
    TROUBLES_IN_FOLDER(0, "merge", "retried.db");
    uint64_t merged = rk_test_file_digest(FOLDERS_DATABASE);
    TROUBLES_IN_FOLDER(0, "merge", "1.db", "killed.db", "retried.db");
    assert_int_equal(rk_test_file_digest(FOLDERS_DATABASE), merged);
    assert_rows(FOLDERS_DATABASE, SHARDS, "1|1 2\n2|2");
    TROUBLES_IN_FOLDER(0, "report", "--run=1");
}

// Two histories have one first shard, and each a second of its own.
static void a_shard_is_in_one_run_whatever_has_been_merged_with_it(void **state) {
    rk_test_process process;
    run_shard(state, "1/2", "1.db");
    for (int i = 0; i < 2; i++) {
        remove(FILE_NAMED("2.db"));
        run_shard(state, "2/2", "2.db");
        TROUBLES_IN_FOLDER(0, "merge", "1.db", "2.db", i ? "--db=b.db" : "--db=a.db");
    }
    TROUBLES_IN_FOLDER(0, "merge", "a.db", "b.db");
    assert_rows(FOLDERS_DATABASE, SHARDS "; SELECT count(*) FROM cells; PRAGMA foreign_key_check",
                "1|1 2\n2|2\n12");
}

static void runners_that_keep_their_databases_give_one_run_a_night(void **state) {
    rk_test_process process;
    for (int night = 0; night < 3; night++) {
        run_shard(state, "1/2", "1.db");
        run_shard(state, "2/2", "2.db");
        TROUBLES_IN_FOLDER(0, "merge", "2.db", "1.db");
    }
    TROUBLES_IN_FOLDER(0, "merge", "1.db", "2.db", "--db=at-once.db");
    TROUBLES_IN_FOLDER(0, "merge", "rankle.db", "1.db", "--db=copy.db", "--json");
    assert_int_equal(rk_test_occurrences(process.out, "\"complete\": true"), 3);
    const char *nights = "SELECT run_id, shard, uid FROM shards";
    assert_rows(FOLDERS_DATABASE, SHARDS, "1|1 2\n2|1 2\n3|1 2");
    assert_rows(FILE_NAMED("at-once.db"), nights, rk_test_query(FOLDERS_DATABASE, nights).text);
    assert_rows(FILE_NAMED("copy.db"), nights, rk_test_query(FOLDERS_DATABASE, nights).text);
}

static void one_bad_source_stops_the_whole_merge(void **state) {
    rk_test_process process;
    run_shard(state, "1/2", "1.db");
    run_shard(state, "2/2", "2.db");
    rk_test_write_file(FILE_NAMED("notes.db"), "some notes", 10);
    TROUBLES_IN_FOLDER(2, "merge", "1.db", "absent.db");
    assert_mentions(process.err, "cannot read the database absent.db", "No such file");
    TROUBLES_IN_FOLDER(2, "merge", "1.db", "notes.db");
    assert_mentions(process.err, "notes.db", "not a database");
    assert_int_not_equal(access(FOLDERS_DATABASE, F_OK), 0);
    TROUBLES_IN_FOLDER(2, "merge", "1.db", "--db=./1.db");
    assert_mentions(process.err, "into itself");

    TROUBLES_IN_FOLDER(0, "run", "chatters");
    uint64_t before = rk_test_file_digest(FOLDERS_DATABASE);
    rk_test_query(FILE_NAMED("2.db"), "DROP TABLE timelines");
    TROUBLES_IN_FOLDER(2, "merge", "1.db", "2.db");
    assert_mentions(process.err, "2.db", "timelines");
    assert_int_equal(rk_test_file_digest(FOLDERS_DATABASE), before);
    rk_test_write_file(FILE_NAMED("empty.db"), "", 0);
    TROUBLES_IN_FOLDER(3, "merge", "empty.db");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(three_shards_merged_are_the_whole_run_and_merging_again_changes_nothing),
        FOLDER_TEST(a_run_is_incomplete_until_its_last_shard_has_come_whole),
        FOLDER_TEST(shards_of_other_nights_matrices_or_commits_stay_apart),
        FOLDER_TEST(a_label_joins_its_own_shards_at_any_time_and_lets_one_be_retried),
        FOLDER_TEST(a_shard_is_in_one_run_whatever_has_been_merged_with_it),
        FOLDER_TEST(runners_that_keep_their_databases_give_one_run_a_night),
        FOLDER_TEST(one_bad_source_stops_the_whole_merge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
