#include "harness/pytorch/environment/installed.h"

#include "harness/pytorch/environment/base_python.h"

static rk_status require(const rk_base_python *base, const char *name, const char *python,
                         rk_error *error) {
    return json_object_get(base->installed, name)
               ? RK_OK
               : rk_error_set(error, RK_UNSUPPORTED, "%s has no package %s", python, name);
}

static void copy_version(json_t *versions, const rk_base_python *base, const char *name) {
    json_t *version = json_object_get(base->installed, name);
    if (version)
        json_object_set(versions, name, version);
}

rk_status rk_find_installed_versions(const rk_case_pins *pins, const rk_command_job *job,
                                     json_t **versions, rk_error *error) {
    rk_base_python base;
    rk_status status = rk_base_python_open(&base, job, job->words[0], error);
    for (const char *const *pin = pins->faulty; status == RK_OK && pin && *pin; pin++)
        status = require(&base, rk_pin_name(*pin).text, job->words[0], error);
    if (status == RK_OK)
        status = require(&base, "torch", job->words[0], error);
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
