#include "harness/cli/mistake_output.h"

#include <sys/stat.h>

#include "harness/base/plugins.h"
#include "harness/case/catalogue.h"
#include "harness/cli/listing.h"
#include "harness/lesson/mistake.h"
#include "harness/lesson/script_flags.h"

static void print_heading(const rk_terminal *terminal, const char *format, ...) RK_PRINTF(2, 3);

static void print_heading(const rk_terminal *terminal, const char *format, ...) {
    char text[2 * RK_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fputc('\n', terminal->stream);
    rk_print_paragraph(terminal, "", 0, text);
}

static void print_swap(const rk_terminal *terminal, const rk_swap *swap, bool is_first) {
    print_heading(terminal, "%s %s %s:", is_first ? "The mistake" : "It also",
                  swap->fixed_is == RK_FIXED_FUNCTION ? "replaces" : "sets", swap->field.text);
    if (swap->fixed_is == RK_FIXED_FUNCTION) {
        rk_print_faulty_and_fixed(terminal, &swap->faulty, &swap->fixed);
        return;
    }
    rk_print_listing(terminal, "faulty", &swap->faulty);
    rk_print_paragraph(terminal, "  fixed", 10,
                       swap->fixed_is == RK_FIXED_UNSET ? "has no function there"
                       : swap->fixed.count > 0
                           ? "has whatever these lines leave there:"
                           : "has a function that could not be traced in the source");
    rk_print_listing(terminal, "", &swap->fixed);
}

// In a checkout, the sources can be edited. An installed tree, which has a folder `sources`, has
// copies that are the program's own.
static bool is_stale(const rk_source_tree *tree) {
    rk_path program;
    rk_path folder;
    rk_error ignored;
    struct stat facts;
    return rk_find_own_path(&program, &folder, &ignored) == RK_OK &&
           stat(rk_path_of("%s/sources/.", folder.text).text, &facts) != 0 &&
           stat(program.text, &facts) == 0 && facts.st_mtime < tree->last_change;
}

static rk_status open_sources(rk_source_tree *tree, const rk_case *subject, rk_error *error) {
    rk_path program;
    rk_path folder;
    if (rk_find_own_path(&program, &folder, error) != RK_OK)
        return error->status;
    rk_path include = rk_path_of("%s/include", folder.text);
    if (rk_add_case_sources(tree, include.text, subject, error) != RK_OK)
        return error->status;
    return rk_add_shipped_sources(tree, include.text, error);
}

static void print_c_mistake(const rk_terminal *terminal, const rk_case *subject,
                            const rk_model_summary *summary) {
    rk_source_tree tree = {0};
    rk_mistake mistake = {0};
    rk_error error;
    if (open_sources(&tree, subject, &error) != RK_OK ||
        rk_read_mistake(&tree, subject, summary, &mistake, &error) != RK_OK)
        print_heading(terminal, "The faulty lines cannot be shown: %s.", error.message);
    else if (is_stale(&tree))
        print_heading(terminal, "Rankle's sources have changed since it was built, so these lines "
                                "may not be those that ran.");
    if (mistake.whole.count > 0) {
        print_heading(terminal, "Only the faulty variant runs this, after `setup`:");
        rk_print_listing(terminal, "faulty", &mistake.whole);
    }
    for (int i = 0; i < mistake.swap_count; i++)
        print_swap(terminal, &mistake.swaps[i], i == 0);
    rk_source_tree_close(&tree);
}

static void print_script_mistake(const rk_terminal *terminal, const rk_case_command *command) {
    rk_script_flags flags;
    rk_read_script_flags(&flags, command);
    const char *faulty = flags.only_faulty.text;
    const char *fixed = flags.only_fixed.text;
    const char *rest = flags.lines.count > 0                     ? ", which the script reads here:"
                       : flags.script.name && !flags.script.text ? "; the script cannot be read."
                                                                 : ".";
    if (faulty[0] && fixed[0])
        print_heading(terminal, "The faulty command has `%s` where the fixed one has `%s`%s",
                      faulty, fixed, rest);
    else if (faulty[0] || fixed[0])
        print_heading(terminal, "Only the %s command has `%s`%s", faulty[0] ? "faulty" : "fixed",
                      faulty[0] ? faulty : fixed, rest);
    else if (rk_has_fixed_release(&command->pins))
        print_heading(terminal, "Only the releases differ, so the faulty lines are in the "
                                "packages, and not in the script.");
    rk_print_listing(terminal, "", &flags.lines);
    rk_script_flags_close(&flags);
}

void rk_print_mistake(const rk_terminal *terminal, const rk_case *subject,
                      const rk_model_summary *summary) {
    if (!rk_has_faulty_variant(subject) || rk_is_on_installed(subject))
        return;
    if (subject->command)
        print_script_mistake(terminal, subject->command);
    else
        print_c_mistake(terminal, subject, summary);
}
