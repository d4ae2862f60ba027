#include "harness/case/command_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/case/environment_keys.h"
#include "harness/check/alarms.h"
#include "reports/escape.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."
#define SPACES " \t\r\n"

enum { DEFAULT_SHOWS_FROM = 2 };

void *rk_command_file_keep(rk_command_file *file, void *memory) {
    if (memory && RK_PUSH(&file->owned, memory))
        return memory;
    free(memory);
    rk_error_no_memory(&file->yaml.error);
    return NULL;
}

const char *const *rk_command_file_words(rk_command_file *file, rk_yaml_field first,
                                         rk_yaml_field second) {
    rk_yaml *yaml = &file->yaml;
    int before = rk_yaml_length(yaml, first);
    int count = before + rk_yaml_length(yaml, second);
    const char **words = rk_command_file_keep(file, calloc(count + 1, sizeof *words));
    for (int i = 0; words && i < count; i++)
        words[i] = rk_yaml_text(yaml, i < before ? rk_yaml_item(yaml, first, i)
                                                 : rk_yaml_item(yaml, second, i - before));
    return words;
}

static void read_commands(rk_command_file *file, const yaml_node_t *root) {
    rk_yaml *yaml = &file->yaml;
    rk_yaml_field words = rk_yaml_required(yaml, root, "command");
    if (words.node && !rk_yaml_is_list(words))
        rk_yaml_fail(yaml, words.node,
                     "'command' must be a list of words, such as [python3, train.py], since no "
                     "shell reads it");
    if (!rk_yaml_text(yaml, rk_yaml_item(yaml, words, 0))[0])
        rk_yaml_fail(yaml, words.node, "'command' must start with a program");
    rk_yaml_field faulty = rk_yaml_optional(yaml, root, "faulty");
    if (faulty.node)
        file->command.faulty = rk_command_file_words(file, words, faulty);
    file->command.fixed = rk_command_file_words(file, words, rk_yaml_optional(yaml, root, "fixed"));
}

static int read_world(rk_yaml *yaml, rk_yaml_field field, int fallback) {
    return rk_yaml_integer(yaml, field, 1, RK_MAX_COMMAND_WORLD, fallback);
}

// Returns the largest.
static int read_worlds(rk_command_file *file, rk_yaml_field worlds) {
    rk_yaml *yaml = &file->yaml;
    int count = rk_yaml_length(yaml, worlds);
    if (count < 1 || count > RK_MAX_CASE_TOPOLOGIES)
        rk_yaml_fail(yaml, worlds.node, "'worlds' must list from 1 to %d world sizes",
                     RK_MAX_CASE_TOPOLOGIES);
    int largest = 0;
    int sizes[RK_MAX_CASE_TOPOLOGIES];
    for (int i = 0; i < count && !rk_yaml_failed(yaml); i++) {
        rk_yaml_field item = rk_yaml_item(yaml, worlds, i);
        int world = sizes[i] = read_world(yaml, item, 1);
        for (int earlier = 0; earlier < i; earlier++)
            if (sizes[earlier] == world)
                rk_yaml_fail(yaml, item.node, "'worlds' lists %d twice", world);
        file->subject.topologies[i] =
            rk_command_file_keep(file, strdup(rk_label_of("dp=%d", world).text));
        largest = world > largest ? world : largest;
    }
    return largest;
}

// A leak is not among them: that is seen in the runtime's own memory.
static rk_finding_kind read_finding(rk_yaml *yaml, rk_yaml_field field) {
    static const rk_finding_kind kinds[] = {
        RK_CRASH,    RK_RACE,    RK_COLLECTIVE_MISMATCH, RK_ERROR,
        RK_DEADLOCK, RK_TIMEOUT, RK_REPLICA_DIVERGENCE,  RK_REFERENCE_DIVERGENCE};
    const char *names[RK_LENGTH(kinds) + 1] = {0};
    for (int i = 0; i < RK_LENGTH(kinds); i++)
        names[i] = rk_finding_kind_name(kinds[i]);
    return kinds[rk_yaml_choice(yaml, field, names)];
}

static rk_finding_kind read_warning(rk_yaml *yaml, rk_yaml_field field) {
    rk_switches switches = rk_switches_of_commands();
    return RK_FIRST_WARNING + rk_yaml_choice(yaml, field, switches.names + RK_COMMAND_CHECKS);
}

static void read_bug(rk_command_file *file, const yaml_node_t *root, int largest_world) {
    rk_yaml *yaml = &file->yaml;
    rk_yaml_field mentions = rk_yaml_optional(yaml, root, "mentions");
    rk_yaml_field shows_from = rk_yaml_optional(yaml, root, "shows_from");
    rk_yaml_field warning = rk_yaml_optional(yaml, root, "warning");
    if (warning.node)
        file->command.warning = read_warning(yaml, warning);
    if (!warning.node || rk_yaml_optional(yaml, root, "finding").node)
        file->subject.finding = read_finding(yaml, rk_yaml_required(yaml, root, "finding"));
    file->subject.mentions = mentions.node ? rk_yaml_text(yaml, mentions) : NULL;
    file->command.shows_from = read_world(yaml, shows_from, DEFAULT_SHOWS_FROM);
    if (file->command.shows_from > largest_world)
        rk_yaml_fail(
            yaml, shows_from.node ? shows_from.node : rk_yaml_optional(yaml, root, "worlds").node,
            "the bug would never show: 'shows_from' is %d, and the largest of 'worlds' is %d",
            file->command.shows_from, largest_world);
}

static void refuse_a_bug(rk_yaml *yaml, const yaml_node_t *root) {
    static const char *const keys[] = {"finding",         "warning", "shows_from", "mentions",
                                       "faulty_packages", "model",   "asserts",    "seen_as"};
    for (int i = 0; i < RK_LENGTH(keys); i++) {
        rk_yaml_field field = rk_yaml_optional(yaml, root, keys[i]);
        if (field.node)
            rk_yaml_fail(yaml, field.node,
                         "'%s' describes the faulty variant, so it needs 'faulty', which may be []",
                         field.key);
    }
}

static void read_launcher(rk_command_file *file, const yaml_node_t *root, int world) {
    rk_yaml *yaml = &file->yaml;
    if (!rk_yaml_boolean(yaml, rk_yaml_optional(yaml, root, "launcher"), false))
        return;
    file->command.is_launcher = true;
    file->command.launched_world = world;
    if (file->subject.topologies[1])
        rk_yaml_fail(yaml, rk_yaml_optional(yaml, root, "worlds").node,
                     "with 'launcher' the command starts its own ranks, so 'worlds' must list "
                     "just one size: the world that it makes");
}

// As one line, however it was wrapped or pasted. NULL if it is blank.
static const char *read_paragraph(rk_command_file *file, rk_yaml_field field) {
    const char *rest = rk_yaml_text(&file->yaml, field);
    char *line = rk_command_file_keep(file, calloc(strlen(rest) + 1, 1));
    char *end = line;
    while (line && *(rest += strspn(rest, SPACES))) {
        size_t length = strcspn(rest, SPACES);
        if (end > line)
            *end++ = ' ';
        end = mempcpy(end, rest, length);
        rest += length;
    }
    return end == line ? NULL : line;
}

// What the case says of itself, for its readers.
static void read_notes(rk_command_file *file, const yaml_node_t *root) {
    rk_yaml *yaml = &file->yaml;
    rk_yaml_field stand_ins = rk_yaml_optional(yaml, root, "stand_ins");
    rk_yaml_field asserts = rk_yaml_optional(yaml, root, "asserts");
    rk_yaml_field seen_as = rk_yaml_optional(yaml, root, "seen_as");
    file->subject.seen_as = seen_as.node ? read_paragraph(file, seen_as) : NULL;
    file->model = rk_yaml_optional(yaml, root, "model");
    file->command.model = file->model.node ? rk_yaml_text(yaml, file->model) : NULL;
    file->command.stand_ins = stand_ins.node ? rk_yaml_text(yaml, stand_ins) : NULL;
    file->command.asserts = rk_yaml_boolean(yaml, asserts, false);
    if (file->command.asserts && file->subject.finding != RK_ERROR)
        rk_yaml_fail(yaml, asserts.node,
                     "a failed assertion is an error, so 'asserts' needs 'finding: error'");
}

static void read_requirements(rk_command_file *file, rk_yaml_field modules) {
    rk_yaml *yaml = &file->yaml;
    for (int i = 0; i < rk_yaml_length(yaml, modules); i++) {
        rk_yaml_field item = rk_yaml_item(yaml, modules, i);
        const char *name = rk_yaml_text(yaml, item);
        if (!name[0] || name[strspn(name, WORD_CHARACTERS)])
            rk_yaml_fail(yaml, item.node, "'%.60s' is no name that Python could import", name);
    }
    if (rk_yaml_length(yaml, modules) == 0)
        return;
    file->command.modules = rk_command_file_words(file, modules, (rk_yaml_field){0});
}

static unsigned read_checks(rk_yaml *yaml, rk_yaml_field list, const char *const *names) {
    unsigned checks = 0;
    for (int i = 0; i < rk_yaml_length(yaml, list); i++) {
        rk_yaml_field check = {rk_yaml_item(yaml, list, i).node, "check"};
        checks |= 1U << rk_yaml_choice(yaml, check, names);
    }
    return checks;
}

static void read_switches(rk_command_file *file, rk_yaml_field list) {
    rk_switches switches = rk_switches_of_commands();
    unsigned off = read_checks(&file->yaml, list, switches.names);
    file->command.checks_off = off & RK_ALL_CHECKS;
    file->command.warnings_off = off >> RK_COMMAND_CHECKS;
    if (file->command.warnings_off & rk_warning_bit(file->command.warning))
        rk_yaml_fail(&file->yaml, list.node, "'no_check' lists %s, which 'warning' expects",
                     rk_finding_kind_name(file->command.warning));
}

static void read_case(rk_command_file *file, const char *path) {
    static const char *const keys[] = {
        "summary",        "source",    "command",      "faulty",     "fixed",
        "worlds",         "finding",   "warning",      "shows_from", "mentions",
        "requires",       "no_check",  "must_check",   "packages",   "faulty_packages",
        "fixed_packages", "python",    "environment",  "launcher",   "model",
        "asserts",        "stand_ins", "virtual_gpus", "seen_as",    NULL};
    rk_yaml *yaml = &file->yaml;
    const yaml_node_t *root = rk_yaml_open(yaml, path);
    if (!root || !rk_yaml_is_mapping(yaml, root, "a case", keys))
        return;
    file->subject.summary = rk_yaml_text(yaml, rk_yaml_required(yaml, root, "summary"));
    file->subject.source = rk_yaml_text(yaml, rk_yaml_optional(yaml, root, "source"));
    read_commands(file, root);
    int largest_world = read_worlds(file, rk_yaml_required(yaml, root, "worlds"));
    if (file->command.faulty)
        read_bug(file, root, largest_world);
    else
        refuse_a_bug(yaml, root);
    read_launcher(file, root, largest_world);
    read_notes(file, root);
    rk_read_environment_keys(file, root);
    read_requirements(file, rk_yaml_optional(yaml, root, "requires"));
    read_switches(file, rk_yaml_optional(yaml, root, "no_check"));
    file->command.virtual_gpus.count = rk_yaml_integer(
        yaml, rk_yaml_optional(yaml, root, "virtual_gpus"), 1, RK_MAX_VIRTUAL_GPUS, 0);
    rk_yaml_field demanded = rk_yaml_optional(yaml, root, "must_check");
    file->command.must_check = read_checks(yaml, demanded, RK_COMMAND_CHECK_NAMES);
    unsigned both = file->command.must_check & file->command.checks_off;
    if (both)
        rk_yaml_fail(yaml, demanded.node, "'must_check' and 'no_check' both list %s",
                     rk_checks_label(both, 0).text);
}

static char *make_replay(const rk_command_file *file, const char *folder) {
    char *line = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&line, &size);
    if (!stream)
        return NULL;
    fprintf(stream, "rankle repro %s --topology dp={world}", file->subject.name);
    if (file->provenance == RK_USERS_OWN) {
        fputs(" --cases ", stream);
        rk_write_shell_word(stream, folder);
    }
    fclose(stream);
    return line;
}

static char *make_path(const char *folder, const char *name) {
    char *path = NULL;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    return asprintf(&path, "%s%s%s", folder, slash, name) < 0 ? NULL : path;
}

// What follows from where the file lies.
static rk_status place(rk_command_file *file, const char *folder, const char *name,
                       rk_error *error) {
    char *absolute = realpath(folder, NULL);
    if (!absolute)
        return rk_error_set(error, RK_INVALID, "cannot find %s: %s", folder, strerror(errno));
    file->command.folder = rk_command_file_keep(file, absolute);
    file->command.file = rk_command_file_keep(file, make_path(folder, name));
    const char *stem = rk_command_file_keep(file, strndup(name, strrchr(name, '.') - name));
    if (!file->command.folder || !file->command.file || !stem)
        return rk_error_no_memory(error);
    if (stem[0] == '-' || stem[strspn(stem, WORD_CHARACTERS "-")])
        return rk_error_set(error, RK_INVALID,
                            "%s: a case takes its file's name, which must be of letters, digits, "
                            "'.', '_' and '-', and not start with '-'",
                            file->command.file);
    file->subject.name = stem;
    file->subject.family = strrchr(file->command.folder, '/') + 1;
    file->command.replay = rk_command_file_keep(file, make_replay(file, folder));
    return file->command.replay ? RK_OK : rk_error_no_memory(error);
}

rk_status rk_command_file_open(rk_command_file **opened, const char *folder, const char *name,
                               rk_provenance provenance, rk_error *error) {
    rk_command_file *file = *opened = calloc(1, sizeof *file);
    if (!file)
        return rk_error_no_memory(error);
    file->provenance = provenance;
    file->subject.command = &file->command;
    if (place(file, folder, name, error) != RK_OK)
        return error->status;
    read_case(file, file->command.file);
    *error = file->yaml.error;
    return error->status;
}

static rk_status add_to_replay(rk_command_file *file, const char *option, rk_error *error) {
    char *line = NULL;
    if (asprintf(&line, "%s %s", file->command.replay, option) < 0 ||
        !rk_command_file_keep(file, line))
        return rk_error_no_memory(error);
    file->command.replay = line;
    return RK_OK;
}

rk_status rk_command_file_make_strict(rk_command_file *file, rk_error *error) {
    file->command.is_strict = true;
    return add_to_replay(file, "--strict", error);
}

rk_status rk_command_file_take_installed(rk_command_file *file, rk_error *error) {
    if (!file->command.faulty || !rk_has_pins(&file->command.pins))
        return RK_OK;
    file->command.is_on_installed = true;
    return add_to_replay(file, "--installed", error);
}

void rk_command_file_close(rk_command_file *file) {
    if (!file)
        return;
    RK_EACH(memory, file->owned)
        free(*memory);
    free(file->owned.items);
    rk_yaml_close(&file->yaml);
    free(file);
}
