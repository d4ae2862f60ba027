#include "harness/case/environment_keys.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define VARIABLE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

// NULL for an empty list. `both` has the pins that these are added to.
static const char *const *read_pins(rk_command_file *file, rk_yaml_field list,
                                    const char *const *both) {
    rk_yaml *yaml = &file->yaml;
    int count = rk_yaml_length(yaml, list);
    const char *const *pins = count ? rk_command_file_words(file, list, (rk_yaml_field){0}) : NULL;
    for (int i = 0; pins && i < count && !rk_yaml_failed(yaml); i++) {
        const yaml_node_t *node = rk_yaml_item(yaml, list, i).node;
        rk_label name = rk_pin_name(pins[i]);
        if (!rk_is_pin(pins[i]))
            rk_yaml_fail(yaml, node,
                         "'%.60s' is no pin; write NAME==VERSION, such as accelerate==1.14.0",
                         pins[i]);
        else if (strcmp(name.text, "python") == 0)
            rk_yaml_fail(yaml, node, "Python is no package; choose one with the key 'python'");
        else if (rk_find_pin(pins + i + 1, name.text))
            rk_yaml_fail(yaml, node, "'%s' pins %s twice", list.key, name.text);
        else if (rk_find_pin(both, name.text))
            rk_yaml_fail(yaml, node, "'%s' and 'packages' both pin %s", list.key, name.text);
    }
    return pins;
}

// "3.8" or "3.8.18".
static bool is_python_version(const char *text) {
    int parts = 0;
    for (size_t digits; (digits = strspn(text, DIGITS)) > 0; text += digits + 1)
        if (++parts > 3 || text[digits] != '.')
            return !text[digits] && (parts == 2 || parts == 3);
    return false;
}

static const char *read_python(rk_yaml *yaml, rk_yaml_field field) {
    const char *version = field.node ? rk_yaml_text(yaml, field) : NULL;
    if (version && !is_python_version(version))
        rk_yaml_fail(yaml, field.node, "'python' must be a version such as \"3.8\", not '%.60s'",
                     version);
    return version;
}

static void check_variable(rk_yaml *yaml, rk_yaml_field key, const char *const *earlier) {
    const char *name = rk_yaml_text(yaml, key);
    size_t length = strlen(name);
    if (!name[0] || isdigit((unsigned char)name[0]) || name[strspn(name, VARIABLE_CHARACTERS)])
        rk_yaml_fail(yaml, key.node, "'%.60s' is no name of a variable", name);
    if (strncmp(name, "RANKLE_", strlen("RANKLE_")) == 0)
        rk_yaml_fail(yaml, key.node, "'environment' may not set %.60s, which is Rankle's own",
                     name);
    for (; *earlier; earlier++)
        if (strncmp(*earlier, name, length) == 0 && (*earlier)[length] == '=')
            rk_yaml_fail(yaml, key.node, "'%.60s' is given twice", name);
}

static const char *const *read_variables(rk_command_file *file, rk_yaml_field mapping) {
    rk_yaml *yaml = &file->yaml;
    rk_yaml_field value;
    int count = 0;
    while (rk_yaml_key(yaml, mapping, count, &value).node)
        count++;
    const char **settings =
        count ? rk_command_file_keep(file, calloc(count + 1, sizeof *settings)) : NULL;
    for (int i = 0; settings && i < count && !rk_yaml_failed(yaml); i++) {
        check_variable(yaml, rk_yaml_key(yaml, mapping, i, &value), settings);
        char *setting = NULL;
        if (asprintf(&setting, "%s=%s", value.key, rk_yaml_text(yaml, value)) < 0)
            setting = NULL;
        settings[i] = rk_command_file_keep(file, setting);
    }
    return settings;
}

void rk_read_environment_keys(rk_command_file *file, const yaml_node_t *root) {
    rk_yaml *yaml = &file->yaml;
    rk_case_pins *pins = &file->command.pins;
    pins->both = read_pins(file, rk_yaml_optional(yaml, root, "packages"), NULL);
    pins->faulty = read_pins(file, rk_yaml_optional(yaml, root, "faulty_packages"), pins->both);
    pins->fixed = read_pins(file, rk_yaml_optional(yaml, root, "fixed_packages"), pins->both);
    pins->python = read_python(yaml, rk_yaml_optional(yaml, root, "python"));
    file->command.variables = read_variables(file, rk_yaml_optional(yaml, root, "environment"));
    if (!rk_yaml_failed(yaml) && rk_has_pins(pins) &&
        strncmp(basename(file->command.fixed[0]), "python", strlen("python")) != 0)
        rk_yaml_fail(yaml, rk_yaml_optional(yaml, root, "command").node,
                     "with pinned packages, 'command' must start with a Python, such as "
                     "[python3, train.py] or [python3, -m, torch.distributed.run, train.py]");
}
