#include "harness/pytorch/reference/extra_run.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/pytorch/checks/message.h"

void rk_extra_run_close(rk_extra_run *run) {
    for (rk_observed_rank *rank = run->ranks; rank && rank < run->ranks + run->world_size; rank++) {
        for (rk_observed_step *step = rank->steps; step < rank->steps + RK_REFERENCE_STEPS;
             step++) {
            for (int quantity = 0; quantity < RK_QUANTITIES; quantity++)
                json_decref(step->samples[quantity]);
            json_decref(step->facts);
            json_decref(step->resolutions);
        }
        json_decref(rank->origins);
    }
    free(run->ranks);
    rk_job_log_close(&run->log);
    *run = (rk_extra_run){0};
}

json_t *rk_facts_of(const rk_extra_run *run, int rank, int step) {
    return run->ranks[rank].steps[step].facts;
}

json_t *rk_samples_of(const rk_extra_run *run, int rank, int step, rk_quantity quantity) {
    return run->ranks[rank].steps[step].samples[quantity];
}

int rk_observed_steps(const rk_extra_run *run) {
    for (int step = 0; run->ranks && step < RK_REFERENCE_STEPS; step++)
        for (int rank = 0; rank < run->world_size; rank++)
            if (!rk_facts_of(run, rank, step))
                return step;
    return run->ranks ? RK_REFERENCE_STEPS : 0;
}

static bool put(json_t **object, const char *key, json_t *value) {
    if (!*object)
        *object = json_object();
    return json_object_set(*object, key, value) == 0;
}

// Replicas have the same samples, which are kept once.
static json_t *shared_with_a_peer(const rk_extra_run *run, int step, rk_quantity quantity,
                                  const char *name, json_t *hex) {
    for (int rank = 0; rank < run->world_size; rank++) {
        json_t *theirs = json_object_get(rk_samples_of(run, rank, step, quantity), name);
        if (json_equal(theirs, hex))
            return theirs;
    }
    return hex;
}

static bool take_samples(rk_extra_run *run, int rank, int step, json_t *message) {
    static const char *const names[RK_QUANTITIES] = {"gradient", "weight", "origin", "raw",
                                                     "unclipped"};
    rk_observed_step *observed = &run->ranks[rank].steps[step];
    rk_quantity quantity = 0;
    while (quantity < RK_QUANTITIES &&
           strcmp(names[quantity], rk_text_in(message, "quantity")) != 0)
        quantity++;
    json_t *resolution = json_object_get(message, "resolution");
    const char *name = NULL;
    json_t *hex = NULL;
    json_object_foreach(json_object_get(message, "values"), name, hex) {
        if (quantity == RK_QUANTITIES || !json_is_string(hex) ||
            !put(&observed->samples[quantity], name,
                 shared_with_a_peer(run, step, quantity, name, hex)) ||
            (resolution && !put(&observed->resolutions, name, resolution)))
            return false;
    }
    return true;
}

// Only of the steps that all ranks took, since one may have gone on with a model of its own.
static bool collect_origins(rk_extra_run *run) {
    const char *name = NULL;
    json_t *checksum = NULL;
    for (int step = 0; step < rk_observed_steps(run); step++)
        for (int rank = 0; rank < run->world_size; rank++)
            json_object_foreach(json_object_get(rk_facts_of(run, rank, step), "origins"), name,
                                checksum) {
                if (!put(&run->ranks[rank].origins, name, checksum))
                    return false;
            }
    return true;
}

static bool receive(void *user, int rank, json_t *message) {
    rk_extra_run *run = user;
    const char *what = rk_text_in(message, "what");
    int64_t step = rk_integer_in(message, "step");
    if (step < 0 || step >= RK_REFERENCE_STEPS)
        return false;
    if (strcmp(what, "recording") == 0) // a failure to write shows when it is closed
        return run->recording && (json_dumpf(message, run->recording, JSON_COMPACT) != 0 ||
                                  fputc('\n', run->recording) != 0);
    if (strcmp(what, "samples") == 0)
        return take_samples(run, rank, (int)step, message);
    if (strcmp(what, "step") != 0)
        return false;
    json_decref(run->ranks[rank].steps[step].facts);
    run->ranks[rank].steps[step].facts = json_incref(message);
    return true;
}

static rk_path recording_of(const rk_command_job *job) {
    return rk_path_of("%s/recording", job->host->reaper.folder.text);
}

void rk_forget_recording(const rk_command_job *job) {
    unlink(recording_of(job).text);
}

// NULL if memory ran out.
static char *as_json(rk_extra_request request, const char *recording) {
    json_t *object =
        json_pack("{s:s, s:i, s:s?, s:s?, s:f, s:i}", "purpose", "reference", "steps",
                  request.steps, "recording", request.records ? NULL : recording, "control",
                  request.control, "stretch", request.stretch, "noise_seed", request.noise_seed);
    char *text = json_dumps(object, JSON_ENSURE_ASCII);
    json_decref(object);
    return text;
}

static rk_label name_of(rk_extra_request request) {
    return request.records      ? (rk_label){"ranks"}
           : request.control    ? rk_label_of("control-%s", request.control)
           : request.noise_seed ? rk_label_of("noise-%d", request.noise_seed)
                                : (rk_label){"one-rank"};
}

static rk_status cannot_record(rk_error *error) {
    return rk_error_set(error, RK_INVALID, "the samples could not be recorded: %s",
                        strerror(errno));
}

rk_status rk_make_extra_run(const rk_command_job *job, rk_extra_request request, rk_extra_run *run,
                            rk_error *error) {
    rk_extra_run_close(run);
    rk_path recording = recording_of(job);
    rk_command_job extra = *job;
    extra.world_size = run->world_size = request.records ? job->world_size : 1;
    extra.checks_off |= RK_ALL_CHECKS & ~(RK_CHECK_COLLECTIVES | RK_CHECK_REFERENCE);
    extra.outputs = rk_path_of("%s/%s", job->outputs.text, name_of(request).text);
    extra.observer = (rk_observer){receive, run};
    run->ranks = calloc(run->world_size, sizeof *run->ranks);
    run->recording = request.records ? fopen(recording.text, "we") : NULL;
    if (request.records && !run->recording)
        return cannot_record(error);
    char *settings = as_json(request, recording.text);
    extra.extra = settings;
    rk_status status = settings && run->ranks ? rk_run_command_job(&extra, &run->log, error)
                                              : rk_error_no_memory(error);
    free(settings);
    if (run->recording && (ferror(run->recording) | fclose(run->recording)) && status == RK_OK)
        status = cannot_record(error);
    run->recording = NULL;
    return status == RK_OK && !collect_origins(run) ? rk_error_no_memory(error) : status;
}
