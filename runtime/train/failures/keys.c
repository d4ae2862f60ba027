#include "runtime/train/failures/keys.h"

rk_saving rk_saving_of(const rk_topology *topology) {
    return (rk_saving){.every = topology->save != RK_NO_SAVES,
                       .in_background = topology->save == RK_ASYNC_SAVES};
}

rk_fault rk_fault_of(const rk_topology *topology) {
    return (rk_fault){topology->fault, topology->victim, RK_AT_ANY_POINT, topology->at};
}

rk_topology rk_restarted_topology(const rk_topology *topology) {
    rk_topology restarted = *topology;
    if (topology->restart && topology->restart != topology->dp) {
        restarted.dp = topology->restart;
        restarted.bn = 0; // its groups were of the ranks before
    }
    return restarted;
}

int rk_most_ranks(const rk_topology *topology) {
    int ranks = rk_world_size(topology);
    return topology->restart > topology->dp ? ranks / topology->dp * topology->restart : ranks;
}
