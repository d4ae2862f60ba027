// The board is the memory that a communicator's ranks share: a sparse file that each of them maps.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <nccl.h>

#pragma GCC visibility push(hidden)

enum { RK_BOARD_RANKS = 16, RK_PORT_BYTES = 64 << 20 };

typedef enum {
    RK_NCCL_ALL_REDUCE,
    RK_NCCL_ALL_GATHER,
    RK_NCCL_REDUCE_SCATTER,
    RK_NCCL_BROADCAST,
    RK_NCCL_REDUCE,
    RK_NCCL_SEND,
    RK_NCCL_RECEIVE,
} rk_nccl_kind;

// What the ranks of an operation must agree on. A field that does not apply is 0.
typedef struct {
    rk_nccl_kind kind;
    ncclDataType_t dtype;
    ncclRedOp_t op;
    int root;
    size_t count;
} rk_nccl_terms;

// One rank's end of a sequence of operations, which are numbered from 1: its collectives, its sends
// to one peer, or its receives from one. Only that rank writes here. Each counter is the latest
// operation to have got so far.
typedef struct {
    _Atomic int64_t issued;
    _Atomic int64_t running;
    _Atomic int64_t posted; // `terms` and the data are this one's
    _Atomic int64_t finished;
    rk_nccl_terms terms;
} rk_port;

typedef enum { RK_SEAT_EMPTY, RK_SEAT_TAKEN, RK_SEAT_FINALIZED, RK_SEAT_ABORTED } rk_seat_state;

typedef struct {
    _Atomic rk_seat_state state;
    uint64_t host; // a hash of NCCL_HOSTID, or 0
    int physical_gpu;
    rk_port collectives, sends[RK_BOARD_RANKS], receives[RK_BOARD_RANKS];
} rk_seat;

typedef struct {
    _Atomic int size, joined;
    rk_seat seats[RK_BOARD_RANKS];
    // By sender, then by receiver; the last of a row is for collectives.
    _Alignas(64) char data[RK_BOARD_RANKS][RK_BOARD_RANKS + 1][RK_PORT_BYTES];
} rk_board;

// NULL if the file cannot be made. The last rank to join removes its name.
rk_board *rk_board_join(const ncclUniqueId *id, int size, int rank, int physical_gpu);
void rk_board_leave(rk_board *board, const ncclUniqueId *id);

int rk_board_count_seats(const rk_board *board, rk_seat_state state);

// Once all have joined. Like NCCL, it believes ranks that say they are on different hosts.
bool rk_board_shares_a_gpu(const rk_board *board);

#pragma GCC visibility pop
