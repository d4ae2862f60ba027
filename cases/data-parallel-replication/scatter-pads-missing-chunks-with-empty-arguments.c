#include "harness/case/case.h"

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

// As torch.chunk: the chunks are as large as the first must be, so they may run out before the
// devices do. Returns how many there are.
static int scatter_tensor(rk_context *ctx, rk_tensor *x, rk_arguments *parts) {
    int64_t rows = rk_extent(x, 0);
    int64_t each = divide_up(rows, ctx->device_count);
    int count = 0;
    for (int64_t first = 0; first < rows; first += each)
        parts[count++].x = rk_slice(ctx, x, 0, first, first + each < rows ? each : rows - first);
    return count;
}

// What is not a tensor goes to every device. Returns how many got it.
static int scatter_keyword(const rk_context *ctx, int64_t first_sample, rk_arguments *parts) {
    for (int i = 0; i < ctx->device_count; i++) {
        parts[i].first_sample = first_sample;
        first_sample += rk_extent(parts[i].x, 0);
    }
    return ctx->device_count;
}

static int trim_to_the_chunks(rk_context *ctx, rk_arguments whole, rk_arguments *parts) {
    int chunks = scatter_tensor(ctx, whole.x, parts);
    scatter_keyword(ctx, whole.first_sample, parts);
    return chunks;
}

static void setup(rk_context *ctx, rk_scenario *scenario) {
    rk_set_up_mlp(ctx, scenario);
    scenario->recipe.steps.replicas.scatter = trim_to_the_chunks;
}

// The shorter list is taken to go on with empty entries.
static int pad_to_the_longer_list(rk_context *ctx, rk_arguments whole, rk_arguments *parts) {
    int chunks = scatter_tensor(ctx, whole.x, parts);
    int keywords = scatter_keyword(ctx, whole.first_sample, parts);
    return chunks > keywords ? chunks : keywords;
}

static void mistake(rk_context *ctx, rk_scenario *scenario) {
    scenario->recipe.steps.replicas.scatter = pad_to_the_longer_list;
}

// A microbatch without rows is not scattered.
static rk_prediction predict(const rk_topology *topology) {
    for (int index = 0; index < topology->dp; index++)
        for (int microbatch = 0; microbatch < topology->accum; microbatch++) {
            int64_t rows = rk_microbatch_rows(topology, index, microbatch).count;
            if (rows > 0 && divide_up(rows, divide_up(rows, topology->dev)) < topology->dev)
                return rk_shows_if(true);
        }
    if (topology->dev == 1)
        return rk_hides("with one device per process the arguments are not scattered");
    return rk_hides(
        "every microbatch's rows make a chunk for each device, so the two lists are equally long");
}

RK_CASE({
    .name = "scatter-pads-missing-chunks-with-empty-arguments",
    .family = "data-parallel-replication",
    .summary = "With a keyword argument, a device that gets no rows still runs a replica",
    .source = "https://github.com/pytorch/pytorch/issues/31460",
    .origin = RK_REPORTED,
    .seen_as = "DataParallel failed when it got a keyword argument and too few rows for its GPUs, "
               "as in an epoch's last batch. Another report of it has the message \"TypeError: "
               "forward() missing 1 required positional argument\".",
    .mechanism =
        "DataParallel scatters positional and keyword arguments apart. A tensor gives as many "
        "chunks as its rows fill, and anything else is repeated for every device. The two lists "
        "are then made equal by extending the shorter, so a replica is called with the keywords "
        "and no input. One row on two devices does it, and so do nine on four, which are cut into "
        "threes. Here the keyword is the number of a chunk's first sample.",
    .fix = "Run as many replicas as there are chunks. The thread has no fix.",
    .finding = RK_ERROR,
    .mentions = "arguments lack the input tensor",
    .predict = predict,
    .topologies = {"dev=2,batch=1", "dev=4,batch=9", "dp=2,dev=2,batch=3", "dev=2",
                   "dev=4,batch=10", "dp=2,batch=1"},
    .batch = 8,
    .setup = setup,
    .mistake = mistake,
});
