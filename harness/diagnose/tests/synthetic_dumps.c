#include "harness/diagnose/tests/synthetic_dumps.h"

#include <stdlib.h>
#include <string.h>

#include "harness/diagnose/flight_recorder/dump_reader.h"

static void write_entry(FILE *stream, const char *text, int record, long *collectives) {
    char state[16], group[16], number[16], input[64], output[64], name[64];
    assert_int_equal(
        sscanf(text, "%15s %15s %15s %63s %63s %63[^;]", state, group, number, input, output, name),
        6);
    bool is_message = number[0] == 'p' || strpbrk(name, "<>");
    long sequence = strtol(number + (number[0] == 'p'), NULL, 10);
    long *collective = &collectives[group[0] - '0'];
    *collective = is_message ? *collective : sequence;
    bool retired = strcmp(state, "retired") == 0;
    fprintf(stream,
            "{\"record_id\":%d,\"process_group\":[\"%s\",\"%s\"],\"pg_id\":%s,"
            "\"collective_seq_id\":%ld,\"p2p_seq_id\":%ld,\"is_p2p\":%s,\"profiling_name\":\"%s\","
            "\"input_sizes\":%s,\"output_sizes\":%s,\"input_dtypes\":[\"BFloat16\"],"
            "\"output_dtypes\":[\"BFloat16\"],\"state\":\"%s\",\"retired\":%s,"
            "\"time_created_ns\":%d}",
            record, group, group[0] == '0' ? "default_pg" : "undefined", group, *collective,
            is_message ? sequence : 0, is_message ? "true" : "false", name, input, output,
            retired ? "scheduled" : state,
            retired || strcmp(state, "completed") == 0 ? "true" : "false", record);
}

// Returns what follows it.
static const char *write_status(FILE *stream, const char *text) {
    if (strncmp(text, "status", strlen("status")) != 0)
        return text;
    fputs("\"pg_status\":{", stream);
    char *rest = (char *)text + strlen("status");
    for (int i = 0; *rest != ';'; i++) {
        long id = strtol(rest, &rest, 10);
        long enqueued = strtol(rest + 1, &rest, 10);
        fprintf(stream,
                "%s\"%ld\":{\"last_enqueued_collective\":%ld,\"last_completed_collective\":%ld}",
                i ? "," : "", id, enqueued, strtol(rest + 1, &rest, 10));
    }
    fputs("},", stream);
    return rest + 1;
}

char *rk_test_dump(const char *config, const char *entries) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    bool wrapped = strncmp(entries, "wrapped;", strlen("wrapped;")) == 0;
    long collectives[10] = {0};
    fprintf(stream, "{\"version\":\"2.10\",\"pg_config\":{%s},", config);
    entries = write_status(stream, entries);
    fputs("\"entries\":[", stream);
    entries += wrapped ? strlen("wrapped;") : 0;
    for (int i = 0; *entries; i++) {
        fputs(i ? "," : "", stream);
        write_entry(stream, entries, i + 100 * wrapped, collectives);
        entries += strcspn(entries, ";");
        entries += *entries == ';';
    }
    fputs("]}", stream);
    fclose(stream);
    return text;
}

void rk_test_diagnose(rk_diagnosis *diagnosis, const char *config, const char *const *ranks,
                      int count) {
    rk_snapshot snapshot;
    rk_error error = {0};
    rk_dump_reader reader = rk_dump_reader_open(&snapshot);
    for (int rank = 0; rank < count; rank++) {
        char *text = ranks[rank] ? rk_test_dump(config, ranks[rank]) : NULL;
        if (text && rk_dump_reader_add(&reader, rank, text, strlen(text), &error) != RK_OK)
            fail_msg("rank %d: %s", rank, error.message);
        free(text);
    }
    assert_int_equal(rk_dump_reader_finish(&reader, &error), RK_OK);
    assert_int_equal(rk_diagnose(&snapshot, diagnosis, &error), RK_OK);
    rk_dump_reader_close(&reader);
    rk_snapshot_close(&snapshot);
}
