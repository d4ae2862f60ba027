#include "harness/pytorch/environment/installed.h"

#include "harness/pytorch/environment/base_python.h"

static rk_status require(const rk_base_python *base, const char *name, const char *python,
                         rk_error *error) {
    return json_object_get(base->installed, name)
               ? RK_OK
               : rk_error_set(error, RK_UNSUPPORTED, "%s has no package %s", python, name);
}

// The script runs without a package that the fixed variant lacks. A case that has no such pins and
// no `requires` lists first the package that has the bug.
static rk_status require_subjects(const rk_base_python *base, const rk_case_command *command,
                                  const char *python, rk_error *error) {
    const rk_case_pins *pins = &command->pins;
    for (const char *const *pin = pins->faulty; pin && *pin; pin++) {
        rk_label name = rk_pin_name(*pin);
        if ((!pins->fixed || rk_find_pin(pins->fixed, name.text)) &&
            require(base, name.text, python, error) != RK_OK)
            return error->status;
    }
    if (!pins->faulty && !command->modules && pins->both &&
        require(base, rk_pin_name(pins->both[0]).text, python, error) != RK_OK)
        return error->status;
    return require(base, "torch", python, error);
}

static void copy_version(json_t *versions, const rk_base_python *base, const char *name) {
    json_t *version = json_object_get(base->installed, name);
    if (version)
        json_object_set(versions, name, version);
}

rk_status rk_find_installed_versions(const rk_case_command *command, const rk_command_job *job,
                                     json_t **versions, rk_error *error) {
    const rk_case_pins *pins = &command->pins;
    rk_base_python base;
    rk_status status = rk_base_python_open(&base, job, job->words[0], error);
    if (status == RK_OK)
        status = require_subjects(&base, command, job->words[0], error);
    if (status == RK_OK) {
        *versions = json_object();
        const char *pin = NULL;
        for (int i = 0; (pin = rk_pin_at(pins, RK_FAULTY, i)); i++)
            copy_version(*versions, &base, rk_pin_name(pin).text);
        copy_version(*versions, &base, "torch");
        if (json_object_set_new(*versions, "python", json_string(base.version)) != 0)
            status = rk_error_no_memory(error);
    }
    rk_base_python_close(&base);
    return status;
}
