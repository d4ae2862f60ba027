#include "runtime/tests/stand-in/nccl_board.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "runtime/tests/stand-in/report.h"

#define ID_PREFIX "rankle-stand-in-"

typedef struct {
    char text[PATH_MAX];
} file_path;

// An id is the name of its board's file. Its last byte is set so that a truncated id shows.
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    uint64_t bits;
    if (!id)
        return ncclInvalidArgument;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        return ncclSystemError;
    *id = (ncclUniqueId){.internal[NCCL_UNIQUE_ID_BYTES - 1] = '.'};
    snprintf(id->internal, sizeof id->internal, ID_PREFIX "%016" PRIx64, bits);
    return ncclSuccess;
}

static file_path path_of(const ncclUniqueId *id) {
    if (strncmp(id->internal, ID_PREFIX, strlen(ID_PREFIX)) != 0 ||
        id->internal[NCCL_UNIQUE_ID_BYTES - 1] != '.')
        rk_violation("a communicator's id did not come whole from ncclGetUniqueId");
    const char *folder = getenv("TMPDIR");
    file_path path;
    snprintf(path.text, sizeof path.text, "%s/%.32s", folder && *folder ? folder : "/tmp",
             id->internal);
    return path;
}

static rk_board *map(const char *path) {
    int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return NULL;
    void *board = ftruncate(file, sizeof(rk_board)) == 0
                      ? mmap(NULL, sizeof(rk_board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
    close(file);
    if (board == MAP_FAILED) {
        unlink(path);
        return NULL;
    }
    // Neither a core dump nor reading ahead should fill in the holes.
    madvise(board, sizeof(rk_board), MADV_DONTDUMP);
    madvise(board, sizeof(rk_board), MADV_RANDOM);
    return board;
}

static uint64_t own_host(void) {
    uint64_t hash = 0;
    for (const char *letter = getenv("NCCL_HOSTID"); letter && *letter; letter++)
        hash = 33 * hash + (unsigned char)*letter;
    return hash;
}

rk_board *rk_board_join(const ncclUniqueId *id, int size, int rank, int physical_gpu) {
    if (size > RK_BOARD_RANKS)
        rk_violation("communicators of over %d ranks are not modelled", RK_BOARD_RANKS);
    file_path path = path_of(id);
    rk_board *board = map(path.text);
    if (!board)
        return NULL;
    int earlier_size = atomic_exchange(&board->size, size);
    if (earlier_size && earlier_size != size)
        rk_violation("ranks give a communicator the sizes %d and %d", earlier_size, size);
    if (atomic_exchange(&board->seats[rank].state, RK_SEAT_TAKEN) != RK_SEAT_EMPTY)
        rk_violation("rank %d joins a communicator twice", rank);
    board->seats[rank].host = own_host();
    board->seats[rank].physical_gpu = physical_gpu;
    if (++board->joined == size)
        unlink(path.text);
    return board;
}

void rk_board_leave(rk_board *board, const ncclUniqueId *id) {
    if (board->joined < board->size) {
        file_path path = path_of(id);
        unlink(path.text);
    }
    munmap(board, sizeof *board);
}

int rk_board_count_seats(const rk_board *board, rk_seat_state state) {
    int count = 0;
    for (int rank = 0; rank < board->size; rank++)
        count += board->seats[rank].state == state;
    return count;
}

bool rk_board_shares_a_gpu(const rk_board *board) {
    for (int rank = 0; rank < board->size; rank++)
        for (int other = 0; other < rank; other++)
            if (board->seats[rank].host == board->seats[other].host &&
                board->seats[rank].physical_gpu == board->seats[other].physical_gpu)
                return true;
    return false;
}
