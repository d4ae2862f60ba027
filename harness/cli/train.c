
#include <math.h>

#include "harness/cli/subcommand.h"
#include "harness/plan/topology_text.h"
#include "harness/workload/training.h"
#include "reports/result.h"
#include "runtime/train/failures/keys.h"

static void print_json(const rk_training *training, const rk_training_summary *summary) {
    rk_print_json_line(
        stdout,
        json_pack("{s:i, s:i, s:i, s:i, s:f, s:I, s:I, s:I, s:s, s:s, s:s*}", "ranks",
                  summary->ranks, "steps", summary->steps, "first_step", summary->first_step,
                  "skipped_steps", summary->skipped_steps, "step_seconds", summary->step_seconds,
                  "collectives", (json_int_t)summary->collectives, "messages",
                  (json_int_t)summary->messages, "peak_bytes", (json_int_t)summary->peak_bytes,
                  "backend", training->platform.backend, "device", training->platform.device,
                  "fault", summary->fault.text[0] ? summary->fault.text : NULL));
}

static void print_text(const rk_training *training, const rk_training_summary *summary) {
    if (training->resume)
        printf("Resumed from %s after %s\n", training->resume,
               rk_count_label(summary->first_step, "step").text);
    if (summary->fault.text[0])
        printf("Fault: %s\n", summary->fault.text);
    printf("Trained %s on %s (%s): loss %.4g to %.4g\n",
           rk_count_label(summary->steps - summary->first_step, "step").text,
           rk_format_topology(training->topology).text, rk_count_label(summary->ranks, "rank").text,
           summary->first_loss, summary->last_loss);
    printf("%.3g ms a step, %s, %s, at most %s on a device\n", 1e3 * summary->step_seconds,
           rk_count_label(summary->collectives, "collective").text,
           rk_count_label(summary->messages, "message").text,
           rk_bytes_label(summary->peak_bytes).text);
    printf("Wrote %s\n", training->out);
    if (training->checkpoint)
        printf("Saved %s after %s\n", training->checkpoint,
               rk_count_label(summary->steps, "step").text);
}

static rk_status train(const rk_options *options, rk_exit_code *code, rk_error *error) {
    *code = RK_EXIT_AS_EXPECTED;
    if (options->operands.count != 1 || !options->out)
        return rk_error_set(
            error, RK_INVALID,
            "train takes one workload and an output: rankle train WORKLOAD --out FILE");
    if (options->save_every && !options->checkpoint)
        return rk_error_set(error, RK_INVALID, "--save-every needs --checkpoint FILE");
    rk_topology topology;
    rk_workload workload;
    rk_training training = {
        .workload = &workload,
        .topology = &topology,
        .seed = options->seed,
        .epochs = options->epochs ? (int)options->epochs : 1,
        .timeout = options->timeout,
        .out = options->out,
        .trace = options->trace,
        .resume = options->resume,
        .checkpoint = options->checkpoint,
        .stop_after = (int)options->stop_after,
        .save_every = (int)options->save_every,
    };
    if (rk_parse_topology(options->topologies.count ? options->topologies.items[0] : "dp=1",
                          &topology, error) != RK_OK ||
        rk_find_platform(rk_platform_choice_of(options), rk_most_ranks(&topology),
                         &training.platform, error) != RK_OK)
        return error->status;
    if (training.platform.inventory.first.stands_in)
        rk_warn_of_stand_ins();
    rk_label refusal =
        rk_platform_refusal(&training.platform, rk_most_ranks(&topology), topology.dev);
    if (refusal.text[0])
        return rk_error_set(error, RK_SYSTEM, "%s", refusal.text);

    rk_training_summary summary;
    rk_status status = rk_workload_open(&workload, options->operands.items[0], error);
    if (status == RK_OK)
        status = rk_train_workload(&training, &summary, error);
    if (status == RK_OK && (options->given & RK_OPTION_JSON))
        print_json(&training, &summary);
    else if (status == RK_OK)
        print_text(&training, &summary);
    if (status == RK_OK && !isfinite(summary.last_loss))
        fputs("rankle: warning: training diverged, and the last loss is not finite\n", stderr);
    if (status == RK_OK && summary.skipped_steps > 0)
        fprintf(stderr, "rankle: warning: %d of %d steps overflowed f16, and were skipped\n",
                summary.skipped_steps, summary.steps);
    rk_workload_close(&workload);
    return status;
}

const rk_command rk_train_command = {
    .name = "train",
    .operands = "WORKLOAD --out FILE",
    .summary = "Train a workload on the reference runtime",
    .description =
        "Trains the model that a YAML file describes, and saves its state and each step's loss.\n"
        "The topology is dp=1 unless one is given.",
    .examples = "  rankle train workloads/mlp/workload.yaml --topology dp=4 --out mlp.safetensors\n"
                "  rankle train workloads/unet/workload.yaml --topology pp=3,accum=4 --epochs 20 "
                "--out unet.safetensors\n",
    .options = RK_JOB_OPTIONS | RK_OPTION_TOPOLOGY | RK_OPTION_OUT | RK_OPTION_EPOCHS |
               RK_OPTION_STOP_AFTER | RK_OPTION_CHECKPOINT | RK_OPTION_SAVE_EVERY |
               RK_OPTION_RESUME,
    .run = train,
};
