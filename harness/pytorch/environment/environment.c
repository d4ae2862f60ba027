#include "harness/pytorch/environment/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/pytorch/environment/cache.h"

typedef struct {
    rk_installer *installer;
    const rk_environment_request *request;
    rk_base_python base;
    RK_ARRAY(const char *) pins; // up to a NULL
    rk_environment_recipe recipe;
    rk_path folder;
} preparation;

static rk_status open_base(preparation *self, const rk_command_job *job, rk_error *error) {
    const char *version = self->request->pins->python;
    rk_path python = rk_path_of("%s", job->words[0]);
    if (version && rk_uv_find_python(job->host, version, &python, error) != RK_OK)
        return error->status;
    if (rk_base_python_open(&self->base, job, python.text, error) != RK_OK)
        return error->status;
    if (rk_find_pin(self->pins.items, "torch") || json_object_get(self->base.torch, "torch"))
        return RK_OK;
    return rk_error_set(error, RK_UNSUPPORTED, "it needs %s with the module torch", python.text);
}

// A pinned PyTorch has other requirements than the base's, so then nothing is shared.
static rk_status write_recipe(preparation *self, const rk_command_job *job, rk_error *error) {
    const rk_base_python *base = &self->base;
    const char *const *pins = self->pins.items;
    rk_environment_recipe *recipe = &self->recipe;
    *recipe = (rk_environment_recipe){{job->host, base->executable, pins, job->variables},
                                      .shared = json_object(),
                                      .versions = json_object()};
    int failures = !recipe->shared || !recipe->versions;
    for (const char *const *pin = pins; *pin; pin++)
        failures += json_object_set_new(recipe->versions, rk_pin_name(*pin).text,
                                        json_string(rk_pin_version(*pin))) != 0;
    const char *name = NULL;
    json_t *paths = NULL;
    json_object_foreach(base->torch, name, paths) {
        if (rk_find_pin(pins, "torch") || rk_find_pin(pins, name))
            continue;
        failures += json_object_set(recipe->shared, name, paths) != 0;
        failures +=
            json_object_set(recipe->versions, name, json_object_get(base->installed, name)) != 0;
    }
    failures += json_object_set_new(recipe->versions, "python", json_string(base->version)) != 0;
    return failures ? rk_error_no_memory(error) : RK_OK;
}

static rk_label size_label(rk_download_size size) {
    if (size.unknown == 0)
        return rk_label_of("%s to download", rk_bytes_label(size.bytes).text);
    if (size.bytes == 0)
        return (rk_label){"of unknown size, since the index does not give it"};
    return rk_label_of("%s to download, and %s of unknown size", rk_bytes_label(size.bytes).text,
                       rk_count_label(size.unknown, "package").text);
}

// Not knowing the size prevents nothing, since uv may have the packages in its own cache.
static rk_status find_size(preparation *self, rk_label *label, rk_error *error) {
    rk_download_size size;
    rk_status status = self->installer->is_offline
                           ? RK_UNSUPPORTED
                           : rk_uv_download_size(&self->recipe.install, &size, error);
    self->installer->is_offline = status == RK_UNSUPPORTED;
    if (status == RK_OK)
        *label = size_label(size);
    else if (status == RK_UNSUPPORTED)
        *label = (rk_label){"of unknown size, since the index is out of reach"};
    else if (status == RK_INVALID)
        *label = (rk_label){"of unknown size, since uv does not find all of it"};
    else
        return status;
    return RK_OK;
}

// "a==1, b==2 and 9 more".
static rk_label pins_label(const preparation *self) {
    enum { ROOM = sizeof(rk_label) - sizeof " and 1000 more" };
    int count = self->pins.count - 1;
    rk_label label = rk_label_of("%s", count ? self->pins.items[0] : "an environment");
    int named = 1;
    for (; named < count && strlen(label.text) + strlen(self->pins.items[named]) + 2 < ROOM;
         named++)
        rk_text_append(label.text, sizeof label.text, ", %s", self->pins.items[named]);
    if (named < count)
        rk_text_append(label.text, sizeof label.text, " and %d more", count - named);
    return label;
}

static void announce(const preparation *self, const char *size) {
    fprintf(stderr, "%srankle: installing for %s, %s:", isatty(STDERR_FILENO) ? "\r\033[K" : "",
            self->request->title, size);
    for (const char *const *pin = self->pins.items; *pin; pin++)
        fprintf(stderr, " %s", *pin);
    fprintf(stderr, " into %s\n", self->folder.text);
}

static rk_status install(preparation *self, rk_error *error) {
    const char *prepare = self->request->prepare;
    rk_label pins = pins_label(self);
    if (!rk_is_runnable("uv"))
        return rk_error_set(
            error, RK_UNSUPPORTED,
            "it needs %s, of unknown size, and uv on PATH to install that; " RK_UV_HINT
            ", and then run `%s`",
            pins.text, prepare);
    rk_label size;
    if (find_size(self, &size, error) != RK_OK)
        return error->status;
    if (!self->installer->may_install)
        return rk_error_set(error, RK_UNSUPPORTED, "it needs %s (%s); `%s` installs that",
                            pins.text, size.text, prepare);
    announce(self, size.text);
    rk_status status = rk_build_environment(&self->recipe, self->folder.text, error);
    if (status == RK_UNSUPPORTED)
        return rk_error_prefix(error, "the index is out of reach; once it is not, `%s` installs %s",
                               prepare, pins.text);
    return status == RK_INVALID ? rk_error_prefix(error, "cannot install %s", pins.text) : status;
}

static rk_status prepare(preparation *self, const rk_command_job *job, rk_error *error) {
    const char *pin = NULL;
    do {
        pin = rk_pin_at(self->request->pins, self->request->variant, self->pins.count);
        if (!RK_PUSH(&self->pins, pin))
            return rk_error_no_memory(error);
    } while (pin);
    if (open_base(self, job, error) != RK_OK || write_recipe(self, job, error) != RK_OK ||
        rk_environment_folder(&self->recipe, &self->folder, error) != RK_OK)
        return error->status;
    return access(self->folder.text, F_OK) == 0 ? RK_OK : install(self, error);
}

// As activating it would, for the programs that the job starts. The user's PYTHONPATH is dropped,
// since it comes before the pins. The case's own variables come last, and so hold.
static rk_status redirect(rk_pinned_environment *self, const char *folder, rk_command_job *job,
                          rk_error *error) {
    self->python = rk_path_of("%s/bin/python3", folder);
    bool has_room = RK_PUSH(&self->words, self->python.text);
    for (const char *const *word = job->words; has_room && *word; word++)
        has_room = RK_PUSH(&self->words, word[1]);
    const char *path = getenv("PATH");
    rk_set_variable(&self->variables, "PATH=%s/bin:%s", folder, path ? path : "/bin:/usr/bin");
    rk_set_variable(&self->variables, "VIRTUAL_ENV=%s", folder);
    rk_set_variable(&self->variables, "PYTHONPATH=");
    for (const char *const *setting = job->variables; setting && *setting; setting++)
        rk_set_variable(&self->variables, "%s", *setting);
    if (!has_room || self->variables.lacks_memory || !RK_PUSH(&self->variables.settings, NULL))
        return rk_error_no_memory(error);
    job->words = self->words.items;
    job->variables = (const char *const *)self->variables.settings.items;
    return RK_OK;
}

rk_status rk_enter_environment(rk_pinned_environment *environment, rk_installer *installer,
                               const rk_environment_request *request, rk_command_job *job,
                               rk_error *error) {
    *environment = (rk_pinned_environment){0};
    preparation self = {installer, .request = request};
    rk_status status = prepare(&self, job, error);
    if (status == RK_OK) {
        environment->versions = json_incref(self.recipe.versions);
        status = redirect(environment, self.folder.text, job, error);
    }
    json_decref(self.recipe.shared);
    json_decref(self.recipe.versions);
    rk_base_python_close(&self.base);
    free(self.pins.items);
    return status;
}

void rk_pinned_environment_close(rk_pinned_environment *environment) {
    json_decref(environment->versions);
    free(environment->words.items);
    rk_variables_close(&environment->variables);
}
