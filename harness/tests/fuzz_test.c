// Seeded mutation fuzzing of the parsers that take other people's files. Each input is refused with
// a reason, or gives something sound; the sanitizers watch the rest.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/flight_recorder/dump_reader.h"
#include "harness/diagnose/logs/log_reader.h"
#include "harness/diagnose/logs/tests/log_texts.h"
#include "harness/diagnose/tests/synthetic_dumps.h"
#include "harness/plan/topology_text.h"
#include "harness/tests/cells.h"
#include "runtime/base/file.h"
#include "runtime/base/random.h"
#include "runtime/base/tests/folder.h"
#include "runtime/nn/layers.h"
#include "runtime/nn/sequential.h"
#include "runtime/train/tests/trials.h"

typedef struct {
    char *bytes;
    size_t size;
} sample;

enum { MOST_EDITS = 4, LONGEST_EDIT = 32 };

static void splice(sample *s, size_t at, size_t removed, const char *added, size_t length) {
    char piece[LONGEST_EDIT];
    memcpy(piece, added, length);
    memmove(s->bytes + at + length, s->bytes + at + removed, s->size - at - removed);
    memcpy(s->bytes + at, piece, length);
    s->size += length - removed;
}

static void edit(rk_rng *rng, sample *s, const char *const *words, int word_count) {
    size_t at = rk_rng_below(rng, (int)s->size);
    size_t span = 1 + rk_rng_below(rng, LONGEST_EDIT);
    span = span < s->size - at ? span : s->size - at;
    const char *word = words[rk_rng_below(rng, word_count)];
    int choice = rk_rng_below(rng, 10);
    if (choice == 0) {
        s->bytes[at] = (char)rk_rng_below(rng, 256);
    } else if (choice == 1) {
        s->bytes[at] = (char)(s->bytes[at] ^ 1 << rk_rng_below(rng, 8));
    } else if (choice == 2) {
        splice(s, at, rk_rng_below(rng, 4) ? span : s->size - at, "", 0);
    } else if (choice == 3) {
        splice(s, rk_rng_below(rng, (int)s->size), 0, s->bytes + at, span);
    } else if (choice == 4) {
        splice(s, at, rk_rng_below(rng, 2), word, strlen(word));
    } else { // the next number, which mostly leaves the syntax whole and so reaches further
        while (at + 1 < s->size && !isdigit((unsigned char)s->bytes[at]) && s->bytes[at] != 'K')
            at++;
        if (s->bytes[at] == 'K' && at + 1 < s->size)
            s->bytes[at + 1] = (char)rk_rng_below(rng, 9);
        else if (choice == 5)
            splice(s, at, 1, word, strlen(word));
        else
            s->bytes[at] = (char)('0' + rk_rng_below(rng, 10));
    }
}

// In a block of its exact size, so that a read past the end is caught. The caller frees it.
static sample mutant(rk_rng *rng, sample seed, int edits, bool terminated) {
    static const char *const words[] = {"-1",
                                        "0",
                                        "1024",
                                        "1025",
                                        "2147483648",
                                        "1099511627776",
                                        "9223372036854775807",
                                        "99999999999999999999",
                                        "1e9",
                                        "null",
                                        "[]",
                                        "\\u",
                                        "\"",
                                        ",",
                                        "=",
                                        "+",
                                        "/",
                                        "K",
                                        "T",
                                        "(",
                                        "t",
                                        "e",
                                        "u",
                                        "h\1",
                                        "q\1",
                                        "\x8a\x08",
                                        "\xff\xff\xff\xff",
                                        "auto",
                                        "bn=",
                                        "dp=",
                                        "\n",
                                        "\r",
                                        "\x1b[",
                                        "[rank1]:",
                                        "1: "};
    sample s = {malloc(seed.size + (size_t)MOST_EDITS * LONGEST_EDIT + 1), seed.size};
    memcpy(s.bytes, seed.bytes, seed.size);
    for (; edits > 0 && s.size > 0; edits--)
        edit(rng, &s, words, RK_LENGTH(words));
    s.bytes[s.size] = '\0';
    s.bytes = realloc(s.bytes, s.size + (terminated || s.size == 0));
    return s;
}

static int some_edits(rk_rng *rng) {
    return 1 + rk_rng_below(rng, MOST_EDITS);
}

static sample load(const char *path) {
    sample s;
    rk_error error;
    assert_int_equal(rk_file_read(path, INT32_MAX, &s.bytes, &s.size, &error), RK_OK);
    return s;
}

// Mutates one of the ranks' dumps, and says whether they were all read.
static bool try_dumps(rk_rng *rng, const sample *seeds, int count) {
    rk_snapshot snapshot;
    rk_error error = {0};
    rk_dump_reader reader = rk_dump_reader_open(&snapshot);
    rk_status status = RK_OK;
    for (int rank = 0, victim = rk_rng_below(rng, count); status == RK_OK && rank < count; rank++) {
        sample s = mutant(rng, seeds[rank], rank == victim ? some_edits(rng) : 0, false);
        status = rk_dump_reader_add(&reader, rank, s.bytes, s.size, &error);
        free(s.bytes);
    }
    status = status == RK_OK ? rk_dump_reader_finish(&reader, &error) : status;
    if (status == RK_OK) {
        rk_diagnosis diagnosis;
        assert_int_equal(rk_diagnose(&snapshot, &diagnosis, &error), RK_OK);
        assert_int_equal(diagnosis.finding.kind != RK_NO_FINDING, diagnosis.finding.rank_count > 0);
        for (int i = 0; i < diagnosis.finding.rank_count; i++)
            assert_in_range(diagnosis.finding.ranks[i], 0, snapshot.ranks.count - 1);
        rk_diagnosis_close(&diagnosis);
    } else {
        assert_true(status == RK_INVALID && error.message[0]);
    }
    rk_dump_reader_close(&reader);
    rk_snapshot_close(&snapshot);
    return status == RK_OK;
}

// Frees the seeds.
static void fuzz_dumps(const char *purpose, sample *seeds, int count) {
    rk_rng rng = rk_rng_for(0, purpose);
    int rounds = rk_test_rounds(600);
    int read = 0;
    for (int round = 0; round < rounds; round++)
        read += try_dumps(&rng, seeds, count);
    assert_in_range(read, rounds / 20, rounds - rounds / 20);
    for (int i = 0; i < count; i++)
        free(seeds[i].bytes);
}

static void dumps_from_gloo(void **state) {
    (void)state;
    const char *const sets[] = {"healthy_subgroups", "rank0_only_all_reduce"};
    for (int i = 0; i < 2 * RK_LENGTH(sets); i++) {
        sample seeds[2];
        for (int rank = 0; rank < 2; rank++)
            seeds[rank] = load(
                rk_label_of(DUMP_SETS "%s/rank_%d.%s", sets[i / 2], rank, i % 2 ? "json" : "pkl")
                    .text);
        fuzz_dumps(rk_label_of("gloo %d", i).text, seeds, 2);
    }
}

static void dumps_from_nccl(void **state) {
    (void)state;
    const char *const ranks[] = {
        "completed 0 1 [[2]] [[3,2]] nccl:all_gather; scheduled 1 1 [[4]] [[4]] nccl:send 0->1;"
        "started 1 p1 [] [] nccl:coalesced; scheduled 0 2 [[4]] [[4]] nccl:all_reduce",
        "wrapped; started 2 3 [[4]] [[4]] nccl:recv 0<-1; scheduled 0 2 [[4]] [[4]] "
        "nccl:all_reduce",
        "completed 0 1 [[2]] [[3,2]] nccl:all_gather; started 0 2 [[4]] [[4]] nccl:all_reduce;"
        "scheduled 1 1 [[4]] [[4]] nccl:recv 1<-0; scheduled 2 1 [[4]] [[4]] nccl:send 1->0"};
    sample seeds[RK_LENGTH(ranks)];
    for (int rank = 0; rank < RK_LENGTH(ranks); rank++) {
        seeds[rank].bytes = rk_test_dump("\"1\":{\"ranks\":\"[0, 2]\"}", ranks[rank]);
        seeds[rank].size = strlen(seeds[rank].bytes);
    }
    fuzz_dumps("nccl", seeds, RK_LENGTH(seeds));
}

// Every log is read. Says whether it gave a finding.
static bool try_log(sample s) {
    rk_snapshot snapshot = rk_empty_snapshot();
    rk_diagnosis diagnosis;
    rk_log_reader reader;
    rk_error error;
    FILE *file = fmemopen(s.bytes, s.size + 1, "r");
    assert_int_equal(rk_log_reader_open(&reader, &error), RK_OK);
    assert_int_equal(rk_log_reader_add(&reader, file, "job.log", &(bool){0}, &error), RK_OK);
    assert_int_equal(rk_log_reader_finish(&reader, &snapshot, &error), RK_OK);
    assert_int_equal(rk_diagnose(&snapshot, &diagnosis, &error), RK_OK);
    bool has_finding = diagnosis.finding.kind != RK_NO_FINDING;
    assert_true(has_finding || (diagnosis.suspects.count == 0 && !snapshot.has_timed_out));
    RK_EACH(suspect, diagnosis.suspects)
        assert_int_equal(snapshot.ranks.items[*suspect].source, RK_FROM_LOG);
    rk_diagnosis_close(&diagnosis);
    rk_snapshot_close(&snapshot);
    rk_log_reader_close(&reader);
    fclose(file);
    return has_finding;
}

// A few pieces of unrelated logs are joined, and then mutated.
static void logs(void **state) {
    (void)state;
    static const char *const pieces[] = {
        TIMEOUT(0, 7, ALLREDUCE, 64) TIMEOUT(1, 7, ALLREDUCE, 64) DUMP_SIGNAL(2, 6, 6),
        GROUP_TIMEOUT(3, 5, 1, 7, _ALLGATHER_BASE, 4)
            HEADER(3) "Stack trace of the failed collective:\n#0 f from a.py:1\n#1 g from b.py:2\n",
        BARE_TIMEOUT(2, 0, WORK(8, SEND, 4)) DUMP_SIGNAL(1, 8, 6),
        "1: " OLD_TIMEOUT(1, "OpType=BROADCAST, TensorShape=[[8, 4]]") "  what():  " CAUGHT(
            2, "SeqNum=7, OpType=ALLREDUCE"),
        TRACEBACK("[rank2]: ", "KeyError: 1") TRACEBACK("[default1]:", "OSError: Broken pipe"),
        TRACEBACK("(Worker pid=8) ", "MemoryError") "step 1\n" ROOT_CAUSE("16:20:41", 3, 1, 1),
        "srun: error: b: task 2: Killed\nfailed (exitcode: -9) local_rank: 1\n",
        "will restart worker group\n-- Process 1 terminated with signal SIGSEGV\n",
        INIT(1, 0xa, 0, 3, 0x1) INIT(2, 0xa, 1, 3, 0x1) INIT(3, 0xa, 2, 3, 0x1),
        CALL(1, 0xa, Broadcast, 0, 4, 0) CALL(2, 0xa, Broadcast, 0, 4, 1)
            CALL(3, 0xa, Reduce, 1, 4, 0),
        RAS(4, 4,
            RAS_COUNTS(AllReduce) RAS_RANKS(3, 9) RAS_RANK(1, 8) RAS_COUNTS(AllReduce)
                RAS_RANKS(3, 9) RAS_RANK(1, 8)),
        RAS(4, 4, "#0-0 (7c20) INCOMPLETE\n  Rank 3 -- GPU 3 managed by process 37 on node b\n"),
    };
    enum { MOST_PIECES = 5 };
    rk_rng rng = rk_rng_for(0, "logs");
    int rounds = rk_test_rounds(2000);
    int findings = 0;
    for (int round = 0; round < rounds; round++) {
        char text[MOST_PIECES * 2048] = "";
        for (int left = rk_rng_below(&rng, MOST_PIECES); left >= 0; left--)
            rk_text_append(text, sizeof text, "%s", pieces[rk_rng_below(&rng, RK_LENGTH(pieces))]);
        sample s = mutant(&rng, (sample){text, strlen(text)}, some_edits(&rng), true);
        findings += try_log(s);
        free(s.bytes);
    }
    assert_in_range(findings, rounds / 2, rounds - rounds / 50);
}

static void safetensors(void **state) {
    (void)state;
    char header[] = "{\"__metadata__\":{\"k\":\"v\"},"
                    "\"a\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]},"
                    "\"b\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[24,32]},"
                    "\"c\":{\"dtype\":\"F64\",\"shape\":[0,5,7],\"data_offsets\":[32,32]}}";
    enum { LENGTH = 8, DATA = 32 };
    rk_rng rng = rk_rng_for(0, "safetensors");
    int read = 0;
    for (int round = 0; round < rk_test_rounds(8000); round++) {
        // Mostly the length follows the changed header, or little would get past it.
        sample text = mutant(&rng, (sample){header, strlen(header)}, some_edits(&rng), false);
        sample whole = {calloc(LENGTH + text.size + DATA, 1), LENGTH + text.size + DATA};
        memcpy(whole.bytes, &(uint64_t){text.size}, LENGTH);
        memcpy(whole.bytes + LENGTH, text.bytes, text.size);
        sample s = mutant(&rng, whole, round % 4 == 0, false);
        free(text.bytes);
        free(whole.bytes);
        rk_safetensors file;
        rk_error error = {0};
        if (rk_safetensors_parse(&file, s.bytes, s.size, &error) == RK_OK) {
            read++;
            RK_EACH(tensor, file.tensors)
                assert_in_range((const char *)tensor->values - s.bytes, LENGTH,
                                s.size -
                                    rk_shape_count(tensor->shape) * rk_dtype_size(tensor->dtype));
        } else {
            assert_true(error.status == RK_INVALID && error.message[0]);
        }
        rk_safetensors_close(&file);
    }
    assert_true(read > 0);
}

// Any change to a name or a value is caught.
static void checkpoint_files(void **state) {
    const rk_stored_tensor saved = {"0.weight", RK_F32, RK_SHAPE(2), (float[]){1, 2}};
    rk_label path = rk_test_path(state, "checkpoint");
    rk_error error;
    assert_int_equal(rk_checkpoint_write(path.text, &saved, 1, &error), RK_OK);
    sample seed = load(path.text);
    rk_rng rng = rk_rng_for(0, "checkpoint files");
    for (int round = 0; round < rk_test_rounds(500); round++) {
        sample s = mutant(&rng, seed, round > 0, false);
        remove(path.text);
        rk_test_write_file(path.text, s.bytes, s.size);
        free(s.bytes);
        rk_checkpoint file;
        if (rk_checkpoint_read(&file, path.text, &error) == RK_OK) {
            const rk_stored_tensor *found = rk_safetensors_find(&file, saved.name);
            assert_true(found && memcmp(found->values, saved.values, rk_stored_bytes(&saved)) == 0);
        } else {
            assert_true(round > 0 && error.status == RK_INVALID &&
                        strstr(error.message, path.text));
        }
        rk_safetensors_close(&file);
    }
    free(seed.bytes);
}

// With one tensor left out, or given another type, shape or first value.
static rk_checkpoint *edited(rk_context *ctx, rk_rng *rng, const rk_checkpoint *saved) {
    static const int64_t values[] = {
        -1, 0, 1, 7, INT32_MAX / 2, INT32_MAX, INT64_MAX / 2, INT64_MAX, INT64_MIN};
    const rk_shape shapes[] = {RK_SCALAR, RK_SHAPE(0), RK_SHAPE(2), RK_SHAPE(0, 1 << 30, 2),
                               RK_SHAPE(3, 2, 2)};
    rk_checkpoint *copy = rk_checkpoint_new(ctx);
    int victim = rk_rng_below(rng, saved->tensors.count);
    for (int i = 0; i < saved->tensors.count; i++) {
        rk_stored_tensor tensor = saved->tensors.items[i];
        int choice = i == victim ? rk_rng_below(rng, 8) : -1;
        if (choice == 0)
            continue;
        if (choice == 1)
            tensor =
                (rk_stored_tensor){tensor.name, rk_rng_below(rng, RK_DTYPES), tensor.shape, NULL};
        if (choice == 2)
            tensor = (rk_stored_tensor){tensor.name, tensor.dtype,
                                        shapes[rk_rng_below(rng, RK_LENGTH(shapes))], NULL};
        void *first = rk_checkpoint_add(ctx, copy, tensor);
        if (first && choice > 2)
            memcpy(first, &values[rk_rng_below(rng, RK_LENGTH(values))],
                   rk_dtype_size(tensor.dtype));
    }
    return copy;
}

// From a checkpoint if there is one. Returns the next.
static rk_checkpoint *take_a_step(rk_context *ctx, const rk_checkpoint *from) {
    rk_rng *rng = RK_NEW(ctx, rk_rng, 1);
    rk_module *dropout = rk_dropout(ctx, 0.25);
    rk_recipe recipe = rk_default_recipe();
    recipe.model = RK_SEQUENTIAL(ctx, rk_linear(ctx, 3, 3, true), dropout);
    recipe.optimizer = rk_adamw(0.01);
    recipe.rate = (rk_rate_schedule){.kind = RK_COSINE_DECAY, .warm_up = 2, .updates = 10};
    if (dropout)
        dropout->generator = rng;
    static const rk_topology topology = {
        .dp = 1, .pp = 1, .tp = 1, .dev = 1, .accum = 1, .dtype = RK_F16};
    rk_trainer *trainer = rk_trainer_new(ctx, &recipe, &topology, 0);
    if (!trainer)
        return NULL;
    rk_sampler *sampler = rk_sampler_new(ctx, rk_test_square_rows(ctx, 8, rng),
                                         (rk_sampling){.batch = 2, .shuffles = true},
                                         trainer->grid.dp, &rk_default_sampler_steps);
    if (from)
        rk_resume(ctx, trainer, sampler, from);
    rk_trainer_step(ctx, trainer, rk_sampler_next(ctx, sampler).rows);
    return rk_save(ctx, trainer, sampler);
}

// As from another writer, whose checksum is right.
RANK_TEST(checkpoint_contents, .world_size = 1) {
    const rk_checkpoint *saved = take_a_step(ctx, NULL);
    rk_rng rng = rk_rng_for(0, "checkpoint contents");
    int rounds = rk_test_rounds(1000);
    int refused = 0;
    for (int round = 0; round < rounds && !rk_failed(ctx); round++) {
        rk_scope scope = rk_scope_open(ctx);
        take_a_step(ctx, edited(ctx, &rng, saved));
        rk_scope_close(ctx, scope);
        refused += strstr(ctx->error.message, "cannot resume") && rk_recover(ctx, RK_INVALID);
    }
    (void)expect_true(ctx, refused > rounds / 20 && refused < rounds - rounds / 20);
}

static void topologies(void **state) {
    (void)state;
    char seeds[][64] = {"dp=4,bn=0+2/1+3,accum=2", "dp=6, BN=4, batch=48, mem=64K, eager=1MiB",
                        "pp=4,dp=2,schedule=interleaved,accum=8",
                        "dev=2,accum=auto,tp=1,sp=0,zero=0,dtype=f32"};
    rk_rng rng = rk_rng_for(0, "topologies");
    int read = 0;
    for (int round = 0; round < rk_test_rounds(8000); round++) {
        char *seed = seeds[round % RK_LENGTH(seeds)];
        sample s = mutant(&rng, (sample){seed, strlen(seed)}, some_edits(&rng), true);
        rk_topology topology;
        rk_error error = {0};
        if (rk_parse_topology(s.bytes, &topology, &error) == RK_OK) {
            read++;
            rk_topology_text text = rk_format_topology(&topology);
            if (rk_parse_topology(text.text, &topology, &error) != RK_OK)
                fail_msg("'%s' is printed as %s", s.bytes, error.message);
            assert_string_equal(rk_format_topology(&topology).text, text.text);
        } else {
            assert_true(error.message[0]);
        }
        free(s.bytes);
    }
    assert_true(read > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dumps_from_gloo),
        cmocka_unit_test(dumps_from_nccl),
        cmocka_unit_test(safetensors),
        FOLDER_TEST(checkpoint_files),
        cmocka_unit_test(checkpoint_contents),
        cmocka_unit_test(topologies),
        cmocka_unit_test(logs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
