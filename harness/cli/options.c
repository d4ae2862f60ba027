// Not getopt_long: it accepts any abbreviation, and each of those would have to work for ever.
#include "harness/cli/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/base/parse_number.h"
#include "harness/base/spelling.h"
#include "harness/case/command_case.h"
#include "harness/workload/training.h"
#include "runtime/base/text.h"

#define LARGEST_SEED (((int64_t)1 << 53) - 1) // the last that every JSON reader keeps exact

#define REPEATABLE                                                                                 \
    (RK_OPTION_TOPOLOGIES | RK_OPTION_MPIRUN_ARG | RK_OPTION_CASES | RK_OPTION_NO_CHECK |          \
     RK_OPTION_MUST_CHECK)

typedef struct {
    rk_option option;
    const char *name;
    const char *value; // NULL for a flag
    const char *help;
    // Where in rk_options a plain text goes, or with `most` a whole number. 0 for any other.
    size_t field;
    int64_t least, most;
} option_entry;

#define TEXT(name) .field = offsetof(rk_options, name)
#define NUMBER(name, from, to) TEXT(name), .least = (from), .most = (to)

// clang-format off
static const option_entry entries[] = {
    {RK_OPTION_TOPOLOGY, "--topology", "T",
     .help = "ranks, groups and devices, such as dp=4,bn=2,accum=2"},
    {RK_OPTION_TOPOLOGIES, "--topology", "T",
     .help = "use T instead of each case's own topologies; repeatable"},
    {RK_OPTION_WORLD, "--world", "LIST", "the world sizes to try, such as 2,4 (default 2)",
     TEXT(world)},
    {RK_OPTION_LAUNCHER, "--launcher",
     .help = "the command starts its own ranks, as torchrun and mp.spawn do"},
    {RK_OPTION_MUST_CHECK, "--must-check", "LIST",
     .help = "exit 3 unless these checks apply, such as replicas,reference"},
    {RK_OPTION_NO_CHECK, "--no-check", "NAME",
     .help = "leave out a check, such as reference, or a kind of warning; repeatable"},
    {RK_OPTION_STRICT, "--strict", .help = "count a command's warning as a finding"},
    {RK_OPTION_CASES, "--cases", "DIR",
     .help = "read more cases from this folder, in YAML or C; repeatable"},
    {RK_OPTION_INSTALL, "--install", .help = "let uv install the packages that a case pins, into a cache"},
    {RK_OPTION_INSTALLED, "--installed",
     .help = "ignore the pins, and tell which of the bugs your own versions have"},
    {RK_OPTION_SEARCH, "--search", "TEXT", "the cases that best fit an error message or a few words",
     TEXT(search)},
    {RK_OPTION_FAMILY, "--family", "F", "only the cases of this family", TEXT(family)},
    {RK_OPTION_SYMPTOM, "--symptom", "S", "only bugs whose victims saw this: hang, error or silent",
     TEXT(symptom)},
    {RK_OPTION_FINDING, "--finding", "KIND", "only bugs that give this finding or warning, such as deadlock",
     TEXT(finding)},
    {RK_OPTION_VARIANT, "--variant", "V", .help = "only faulty, or only fixed"},
    {RK_OPTION_MATRIX, "--matrix", "FILE", "run the cells that this YAML file lists", TEXT(matrix)},
    {RK_OPTION_FAILED, "--failed", .help = "run the cells that failed in the database's last run"},
    {RK_OPTION_SHARD, "--shard", "I/N", "run only the Ith of N equal parts", TEXT(shard)},
    {RK_OPTION_LABEL, "--label", "TEXT", "name the run, so that just its own shards merge",
     TEXT(label)},
    {RK_OPTION_REPEAT, "--repeat", "N", "run each cell N times, and keep every sample",
     NUMBER(repeat, 1, RK_MAX_REPEATS)},
    {RK_OPTION_FAIL_ON_SKIP, "--fail-on-skip", .help = "fail every cell that would be skipped"},
    {RK_OPTION_RUN, "--run", "ID", "the run to show (default: the latest)",
     NUMBER(run, 1, INT64_MAX)},
    {RK_OPTION_BASELINE, "--baseline", "ID",
     "the run to compare it with; or previous, for the last complete one", TEXT(baseline)},
    {RK_OPTION_LIST, "--list", .help = "list all the runs instead"},
    {RK_OPTION_FORMAT, "--format", "F",
     "text, markdown, json, junit or html (default: by --out's ending)", TEXT(format)},
    {RK_OPTION_REPORT_OUT, "--out", "FILE", "write there, and not to standard output", TEXT(out)},
    {RK_OPTION_PAGE_OUT, "--out", "FILE", "also draw the ranks and their waits, as one HTML page",
     TEXT(out)},
    {RK_OPTION_OUT, "--out", "FILE", "where the trained state and the losses go, as safetensors",
     TEXT(out)},
    {RK_OPTION_EPOCHS, "--epochs", "N", "go through the data N times (default 1)",
     NUMBER(epochs, 1, RK_MAX_TRAINING_STEPS)},
    {RK_OPTION_STOP_AFTER, "--stop-after", "N", "stop once N steps have been taken in all",
     NUMBER(stop_after, 1, RK_MAX_TRAINING_STEPS)},
    {RK_OPTION_CHECKPOINT, "--checkpoint", "FILE", "at the end, save all that training needs to go on",
     TEXT(checkpoint)},
    {RK_OPTION_SAVE_EVERY, "--save-every", "N", "save the checkpoint after every Nth step too",
     NUMBER(save_every, 1, RK_MAX_TRAINING_STEPS)},
    {RK_OPTION_RESUME, "--resume", "FILE", "go on from a checkpoint, on any topology", TEXT(resume)},
    {RK_OPTION_SEED, "--seed", "N", "the seed of random values and of the schedule (default 0)",
     NUMBER(seed, 0, LARGEST_SEED)},
    {RK_OPTION_SEEDS, "--seeds", "N", "run each cell on N seeds, from --seed on (default 1)",
     NUMBER(seeds, 1, RK_MAX_SEEDS)},
    {RK_OPTION_JOBS, "-j", "N", "run N cells at once (default: as many as fill the machine)",
     NUMBER(jobs, 1, 512)},
    {RK_OPTION_BACKEND, "--backend", "B", "what carries messages: sim (the default), mpi or nccl",
     TEXT(backend)},
    {RK_OPTION_DEVICE, "--device", "D",
     "what computes: cpu (the default), or cuda, which nccl implies", TEXT(device)},
    {RK_OPTION_GPUS, "--gpus", "LIST", "use only these of the visible GPUs, such as 0,2 or 0-3",
     TEXT(gpus)},
    {RK_OPTION_SHARE_GPUS, "--share-gpus", .help = "under NCCL, let ranks share a GPU where there are too few"},
    {RK_OPTION_VIRTUAL_GPUS, "--virtual-gpus", "N", "the job sees N CUDA devices and NCCL, and runs on the CPU",
     NUMBER(virtual_gpus, 1, RK_MAX_VIRTUAL_GPUS)},
    {RK_OPTION_GPU_MEMORY, "--gpu-memory", "MIB", "the memory of each virtual GPU (default 81920)",
     NUMBER(gpu_memory, 1, INT32_MAX)},
    {RK_OPTION_HOSTFILE, "--hostfile", "FILE",
     "under mpi or nccl, spread the ranks over these hosts", TEXT(hostfile)},
    {RK_OPTION_MPIRUN_ARG, "--mpirun-arg", "ARG",
     .help = "one more argument for mpirun; repeatable"},
    {RK_OPTION_TIMEOUT, "--timeout", "SECONDS",
     .help = "for a cell (default 30 per 8,192 ranks; 300 in a command case; else none)"},
    {RK_OPTION_WARM, "--warm", .help = "fork a command's ranks from a Python that has imported torch"},
    {RK_OPTION_ALLOW_UNCONFINED, "--allow-unconfined",
     .help = "rerun a command even where nothing can keep it from your files"},
    {RK_OPTION_LOGS, "--logs", "DIR", "where the output of a command's ranks goes (default rankle-logs)",
     TEXT(logs)},
    {RK_OPTION_TRACE, "--trace", "FILE", "write the ranks' timelines, for Perfetto", TEXT(trace)},
    {RK_OPTION_DB, "--db", "FILE", "the database (default rankle.db; for repro, none)", TEXT(db)},
    {RK_OPTION_JSON, "--json", .help = "print one JSON object a line"},
    {RK_OPTION_HELP, "--help", .help = "print this"},
};
// clang-format on

const char *rk_option_name(rk_option options) {
    const option_entry *entry = entries;
    while (!(entry->option & (options | RK_OPTION_HELP)))
        entry++;
    return entry->name;
}

void rk_print_options(FILE *stream, rk_option allowed) {
    for (const option_entry *entry = entries; entry < entries + RK_LENGTH(entries); entry++) {
        rk_label usage = rk_label_of("%s %s", entry->name, entry->value ? entry->value : "");
        if (entry->option & (allowed | RK_OPTION_HELP))
            fprintf(stream, "  %-19s %s\n", usage.text, entry->help);
    }
}

// Also takes "--name=value" and "-j4", and then sets `*attached`.
static const option_entry *find_entry(const char *argument, rk_option allowed,
                                      const char **attached, rk_error *error) {
    rk_label name = rk_label_of("%.*s", (int)strcspn(argument, "="), argument);
    rk_nearest nearest = {.typed = name.text};
    const char *elsewhere = NULL;
    for (const option_entry *entry = entries; entry < entries + RK_LENGTH(entries); entry++) {
        size_t length = strlen(entry->name);
        const char *rest = strncmp(argument, entry->name, length) == 0 ? argument + length : NULL;
        bool named = rest && (!*rest || *rest == '=' ||
                              (entry->name[1] != '-' && isdigit((unsigned char)*rest)));
        if (named && (entry->option & allowed)) {
            *attached = *rest ? rest + (*rest == '=') : NULL;
            return entry;
        }
        if (named)
            elsewhere = entry->name;
        if (entry->option & allowed)
            rk_nearest_offer(&nearest, entry->name);
    }
    if (elsewhere)
        rk_error_set(error, RK_INVALID, "this command does not take %s", elsewhere);
    else if (strlen(name.text) > strlen("-j") && rk_nearest_slip(&nearest))
        rk_error_set(error, RK_INVALID, "there is no option %s; did you mean %s?", name.text,
                     nearest.best);
    else
        rk_error_set(error, RK_INVALID, "there is no option %s", name.text);
    return NULL;
}

static rk_status read_integer(const char *name, const char *text, int64_t least, int64_t most,
                              int64_t *value, rk_error *error) {
    if (rk_parse_integer(text, least, most, value))
        return RK_OK;
    return rk_error_set(error, RK_INVALID,
                        "%s must be a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                        least, most, text);
}

// The bit at the name's place, or 0.
static unsigned bit_of(const char *name, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return 1U << i;
    return 0;
}

static rk_status refuse_names(const char *option, const char *list, const char *const *names,
                              rk_error *error) {
    char known[RK_MESSAGE_SIZE] = "";
    for (int i = 0; names[i]; i++)
        rk_text_append(known, sizeof known, "%s%s",
                       i == 0         ? ""
                       : names[i + 1] ? ", "
                                      : " or ",
                       names[i]);
    return rk_error_set(error, RK_INVALID, "%s must be %s, not '%s'", option, known, list);
}

static rk_status read_checks(const char *option, const char *list, const char *const *names,
                             unsigned *checks, rk_error *error) {
    for (const char *item = list;; item++) {
        item += strspn(item, " ");
        rk_label name = rk_label_of("%.*s", (int)strcspn(item, ", "), item);
        unsigned check = bit_of(name.text, names);
        item += strlen(name.text);
        item += strspn(item, " ");
        if (!check || (*item && *item != ','))
            return refuse_names(option, list, names, error);
        *checks |= check;
        if (!*item)
            return RK_OK;
    }
}

static rk_status read_switches(rk_options *options, const char *option, const char *list,
                               rk_error *error) {
    rk_switches switches = rk_switches_of_commands();
    unsigned off = 0;
    rk_status status = read_checks(option, list, switches.names, &off, error);
    options->checks_off |= off & RK_ALL_CHECKS;
    options->warnings_off |= off >> RK_COMMAND_CHECKS;
    return status;
}

static rk_status read_value(rk_options *options, const option_entry *entry, const char *value,
                            rk_error *error) {
    void *field = (char *)options + entry->field;
    switch (entry->option) {
    case RK_OPTION_TOPOLOGY:
    case RK_OPTION_TOPOLOGIES:
        return RK_PUSH(&options->topologies, value) ? RK_OK : rk_error_no_memory(error);
    case RK_OPTION_MPIRUN_ARG:
        return RK_PUSH(&options->mpirun_arguments, value) ? RK_OK : rk_error_no_memory(error);
    case RK_OPTION_CASES:
        return RK_PUSH(&options->case_folders, value) ? RK_OK : rk_error_no_memory(error);
    case RK_OPTION_NO_CHECK:
        return read_switches(options, entry->name, value, error);
    case RK_OPTION_MUST_CHECK:
        return read_checks(entry->name, value, RK_COMMAND_CHECK_NAMES, &options->must_check, error);
    case RK_OPTION_TIMEOUT:
        if (rk_parse_real(value, &options->timeout) && options->timeout > 0)
            return RK_OK;
        return rk_error_set(error, RK_INVALID,
                            "--timeout must be a number of seconds above 0, not '%s'", value);
    case RK_OPTION_VARIANT:
        options->variant = value;
        if (strcmp(value, "faulty") == 0 || strcmp(value, "fixed") == 0)
            return RK_OK;
        return rk_error_set(error, RK_INVALID, "--variant must be faulty or fixed, not '%s'",
                            value);
    default:
        if (entry->most)
            return read_integer(entry->name, value, entry->least, entry->most, field, error);
        *(const char **)field = value;
        return RK_OK;
    }
}

// Otherwise it is the next option. A pasted log may start "-- Process 0 terminated".
static bool may_be_value(const option_entry *entry, const char *argument) {
    return strncmp(argument, "--", 2) != 0 || entry->option == RK_OPTION_MPIRUN_ARG ||
           (entry->option == RK_OPTION_SEARCH && !isalpha((unsigned char)argument[2]));
}

// Moves `*next` past the option and its value.
static rk_status read_option(rk_options *options, char ***next, rk_option allowed,
                             rk_error *error) {
    const char *argument = *(*next)++;
    const char *value = NULL;
    const option_entry *entry =
        find_entry(strcmp(argument, "-h") == 0 ? "--help" : argument, allowed, &value, error);
    if (!entry)
        return error->status;
    if (entry->value && (options->given & entry->option & ~REPEATABLE))
        return rk_error_set(error, RK_INVALID, "%s is given twice", entry->name);
    options->given |= entry->option;
    if (!entry->value)
        return value ? rk_error_set(error, RK_INVALID, "%s takes no value", entry->name) : RK_OK;
    if (!value && **next && may_be_value(entry, **next))
        value = *(*next)++;
    if (!value || !*value)
        return rk_error_set(error, RK_INVALID, "%s needs a value: %s %s", entry->name, entry->name,
                            entry->value);
    return read_value(options, entry, value, error);
}

rk_status rk_parse_options(rk_options *options, char **arguments, rk_option allowed,
                           rk_error *error) {
    *options = (rk_options){.arguments = arguments};
    bool only_operands = false;
    for (char **next = arguments + 2; *next;) {
        if (!only_operands && strcmp(*next, "--") == 0) {
            only_operands = true;
            next++;
        } else if (only_operands || (*next)[0] != '-' || strcmp(*next, "-") == 0) {
            if (!RK_PUSH(&options->operands, *next++))
                return rk_error_no_memory(error);
        } else if (read_option(options, &next, allowed | RK_OPTION_HELP, error) != RK_OK) {
            return error->status;
        }
    }
    if (options->seed + options->seeds - 1 > LARGEST_SEED)
        return rk_error_set(error, RK_INVALID, "--seeds goes beyond the largest seed, %" PRId64,
                            LARGEST_SEED);
    return RK_OK;
}

void rk_options_close(rk_options *options) {
    free(options->operands.items);
    free(options->topologies.items);
    free(options->mpirun_arguments.items);
    free(options->case_folders.items);
}

const char *rk_database_of(const rk_options *options) {
    return options->db ? options->db : "rankle.db";
}

rk_platform_choice rk_platform_choice_of(const rk_options *options) {
    return (rk_platform_choice){
        .backend = options->backend,
        .device = options->device,
        .gpus = options->gpus,
        .may_share_gpus = options->given & RK_OPTION_SHARE_GPUS,
        .placement = {options->hostfile, options->mpirun_arguments.items,
                      options->mpirun_arguments.count},
    };
}
