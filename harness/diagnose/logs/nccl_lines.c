#include "harness/diagnose/logs/nccl_lines.h"

#include <string.h>

#include "harness/diagnose/logs/scan.h"
#include "runtime/base/random.h"

// A host cannot run much more than a thousand launches ahead of a GPU that hangs.
int rk_kept_nccl_calls(const rk_log_evidence *log) {
    enum { MOST = 2048, FEWEST = 4, IN_ALL = 1 << 18 };
    int share = IN_ALL / (log->handles.count + 1);
    return share > MOST ? MOST : share < FEWEST ? FEWEST : share;
}

// From the "host:pid:tid [device] " that ends at `end`. -1 if there is none.
static int read_process(rk_log_evidence *log, const rk_log_line *line, const char *end,
                        int *device) {
    const char *at = memrchr(line->text, '[', end - line->text);
    for (int colons = 0; at && colons < 2; colons++)
        at = memrchr(line->text, ':', at - line->text);
    if (!at)
        return -1;
    // A line that has run into this one ends in an address, which would pass for part of the name.
    const char *host = rk_word_before(line->text, at);
    if (host[0] == '0' && host[1] == 'x' && at - host > (ptrdiff_t)strlen("0x7f0000000000"))
        host += strlen("0x7f0000000000");
    rk_nccl_process process = {.host = rk_hash_text(1, host, at)};
    if (!rk_scan(&at, ":%d:%_ [%r]", &process.pid, device))
        return -1;
    return rk_log_intern(log, &log->nccl_processes, &process, RK_MAX_LOG_RECORDS);
}

// A communicator that is made at the address of an earlier one gets a new handle. NULL if there is
// no room.
static rk_nccl_handle *handle_at(rk_log_evidence *log, rk_nccl_handle fresh, uint64_t address) {
    const uint64_t key[] = {fresh.process, address};
    log->handle_keys.key_size = sizeof key;
    int number = rk_log_intern(log, &log->handle_keys, key, RK_MAX_LOG_RECORDS);
    if (number < 0 ||
        (number == log->handle_numbers.count && !RK_LOG_PUSH(log, &log->handle_numbers, -1)))
        return NULL;
    int *latest = &log->handle_numbers.items[number];
    if (*latest >= 0) {
        rk_nccl_handle *known = &log->handles.items[*latest];
        if (fresh.rank < 0 || known->total == 0)
            return known;
    }
    log->is_full |= log->handles.count == RK_MAX_LOG_RECORDS;
    if (log->handles.count == RK_MAX_LOG_RECORDS || !RK_LOG_PUSH(log, &log->handles, fresh))
        return NULL;
    *latest = log->handles.count - 1;
    return &log->handles.items[*latest];
}

// Newer releases give a split no id. Its members agree on its parent, and on its number there.
static void identify_split(const rk_log_evidence *log, const char *fields, rk_nccl_handle *split) {
    uint64_t key[] = {split->process, 0};
    rk_label counter;
    int number = 0;
    if (log->handles.count == 0 ||
        !rk_scan_after(fields, "parent", " %x %w %r color", &key[1], &counter, &number))
        return;
    int known = rk_interned_find(&log->handle_keys, key);
    int parent =
        known >= 0 && known < log->handle_numbers.count ? log->handle_numbers.items[known] : -1;
    if (parent < 0 || !log->handles.items[parent].id)
        return;
    split->id = rk_random_bits(rk_random_bits(log->handles.items[parent].id, number), split->color);
    split->split = number;
}

static void read_initialization(rk_log_evidence *log, rk_log_line *line, const char *at,
                                rk_nccl_handle fresh) {
    uint64_t address = 0;
    const char *fields = strstr(at, "comm 0x");
    if (!fields ||
        !rk_scan(&fields, "comm %x rank %r nranks %r", &address, &fresh.rank, &fresh.size))
        return;
    const char *end = strstr(fields, "- ");
    line->is_cut = !end || strlen(end) < strlen("- Init");
    if (line->is_cut || !rk_starts_with(end, "- Init") || fresh.rank >= fresh.size)
        return;
    line->has_record = true;
    const char *id = memmem(fields, end - fields, "commId", strlen("commId"));
    const char *color = memmem(fields, end - fields, "color", strlen("color"));
    if (id)
        rk_scan(&id, "commId %x", &fresh.id);
    int64_t number = 0;
    if (color && rk_scan(&color, "color %d", &number))
        fresh.color = (int)(number & INT32_MAX);
    if (!fresh.id)
        identify_split(log, fields, &fresh);
    rk_nccl_handle *handle = handle_at(log, fresh, address);
    if (handle) {
        fresh.calls = handle->calls;
        *handle = fresh;
    }
}

static void add_call(rk_log_evidence *log, rk_nccl_handle *handle, rk_nccl_call call) {
    int kept = rk_kept_nccl_calls(log);
    if (handle->calls.count > 0)
        handle->lacks_op_counts |=
            call.op_count <= handle->calls.items[handle->calls.count - 1].op_count;
    if (handle->calls.count >= 2 * kept) {
        memmove(handle->calls.items, handle->calls.items + handle->calls.count - kept,
                kept * sizeof call);
        handle->calls.count = kept;
    }
    handle->total += RK_LOG_PUSH(log, &handle->calls, call);
}

static void read_call(rk_log_evidence *log, rk_log_line *line, const char *at, const rk_label *name,
                      rk_nccl_handle fresh) {
    rk_nccl_call call = {0};
    uint64_t op_count = 0;
    uint64_t address = 0;
    int datatype = 0;
    int64_t reduction = 0;
    const char *fields = rk_scan(&at, " %x", &op_count) ? strstr(at, "count") : NULL;
    line->is_cut =
        !fields || !rk_scan(&fields, "count %d datatype %r op %d root %r comm %x [nranks=%r]",
                            &call.count, &datatype, &reduction, &call.root, &address, &fresh.size);
    line->has_record = !line->is_cut;
    rk_nccl_handle *handle = line->is_cut ? NULL : handle_at(log, fresh, address);
    if (!handle || call.count < 0 || call.count > RK_MAX_ELEMENTS)
        return;
    handle->lacks_lines |= rk_folded_lines(line) > 0;
    if (strcmp(name->text, "Send") == 0 || strcmp(name->text, "Recv") == 0) {
        handle->lacks_op_counts = true;
        return;
    }
    char key[16] = "";
    memcpy(key, name->text, strnlen(name->text, sizeof key - 1));
    log->nccl_names.key_size = sizeof key;
    int number = rk_log_intern(log, &log->nccl_names, key, UINT8_MAX);
    call.op_count = (int64_t)(op_count & INT64_MAX / 2);
    call.name = (unsigned char)number;
    call.datatype = datatype < UINT8_MAX ? datatype : UINT8_MAX;
    call.reduction = reduction >= 0 && reduction < UINT8_MAX ? reduction : UINT8_MAX;
    if (number >= 0)
        add_call(log, handle, call);
}

void rk_read_nccl_info(rk_log_evidence *log, rk_log_line *line, const char *at) {
    enum {
        SHORTEST_MESSAGE =
            sizeof "NCCL INFO ncclCommInitRankScalable comm 0x7f0000000000 rank 1000 nranks 1000"
    };
    rk_nccl_handle fresh = {.rank = -1};
    fresh.process = read_process(log, line, at, &fresh.device);
    rk_label name;
    line->is_cut = strnlen(at, SHORTEST_MESSAGE) < SHORTEST_MESSAGE;
    if (fresh.process < 0 || !rk_scan(&at, "NCCL INFO "))
        return;
    if (rk_scan(&at, "%w: opCount", &name))
        read_call(log, line, at, &name, fresh);
    else if (rk_scan(&at, "ncclComm") || *at == 'c' || *at == '[')
        read_initialization(log, line, at, fresh);
}

void rk_read_stray_call(rk_log_evidence *log, rk_log_line *line, const char *at) {
    log->lacks_calls |= !line->has_record && strstr(at, "[nranks=");
}

bool rk_read_ellipsis(rk_log_evidence *log, const rk_log_line *line) {
    const char *at = line->body + (*line->body == '[' || *line->body == '(');
    if ((*at != '.' && *at != *"…") || (!rk_scan(&at, "...") && !rk_scan(&at, "…")))
        return false;
    log->lacks_calls |= log->handles.count > 0;
    return at[strspn(at, " .])")] == '\0';
}

void rk_read_nccl_warning(rk_log_evidence *log, rk_log_line *line, const char *at) {
    // NCCL also warns of what it can do without, such as a network plugin.
    static const char *const fatal[] = {"Got completion",    "Connection closed by remote",
                                        "Duplicate GPU",     "Mismatched collective",
                                        "async fatal event", NULL};
    if (!log->nccl_warning.text[0])
        rk_text_append(log->nccl_warning.text, RK_MESSAGE_SIZE / 2, "%s", line->body);
    if (rk_mentions_any(at, fatal))
        rk_log_secondary(log, line, line->body, false);
}
