#include "harness/plan/shard.h"

#include <string.h>

#include "harness/base/parse_number.h"
#include "runtime/base/random.h"
#include "runtime/base/text.h"

rk_status rk_parse_shard(const char *text, rk_shard *shard, rk_error *error) {
    const char *slash = strchr(text, '/');
    int64_t number = 0;
    int64_t count = 0;
    if (!slash || !rk_parse_integer(slash + 1, 1, RK_MAX_SHARDS, &count) ||
        !rk_parse_integer(rk_label_of("%.*s", (int)(slash - text), text).text, 1, count, &number))
        return rk_error_set(error, RK_INVALID,
                            "--shard must be I/N, with I from 1 to N and N at most %d, not '%s'",
                            RK_MAX_SHARDS, text);
    *shard = (rk_shard){(int)number, (int)count};
    return RK_OK;
}

int64_t rk_shard_position(rk_shard shard, int64_t index) {
    int64_t rotation = (int64_t)(rk_random_bits(0, index) % shard.count);
    return index * shard.count + (shard.number - 1 + rotation) % shard.count;
}

int64_t rk_shard_size(rk_shard shard, int64_t cells) {
    int64_t whole_rounds = cells / shard.count;
    return whole_rounds + (rk_shard_position(shard, whole_rounds) < cells);
}
