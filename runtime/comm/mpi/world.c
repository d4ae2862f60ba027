#include "runtime/comm/mpi/world.h"

#include <stdlib.h>

#include "runtime/comm/mpi/reductions.h"

bool rk_mpi_succeeded(rk_mpi *mpi, int code, const char *function) {
    if (code == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    rk_error_set(&mpi->error, RK_SYSTEM, "%s failed: %s", function, text);
    return false;
}

void *rk_mpi_allocate(rk_mpi *mpi, size_t bytes) {
    void *memory = rk_heap_take(&mpi->heap, bytes);
    if (!memory)
        rk_error_no_memory(&mpi->error);
    return memory;
}

bool rk_mpi_test(rk_mpi *mpi, MPI_Request *request) {
    int ended = *request == MPI_REQUEST_NULL;
    return ended || (RK_MPI(mpi, MPI_Test, request, &ended, MPI_STATUS_IGNORE) && ended);
}

MPI_Comm rk_mpi_find_communicator(const rk_mpi *mpi, uint64_t id) {
    RK_EACH(known, mpi->groups)
        if (known->id == id)
            return known->communicator;
    return MPI_COMM_NULL;
}

MPI_Comm rk_mpi_make_communicator(rk_mpi *mpi, uint64_t id, const int *members, int size) {
    rk_known_group made = {id, MPI_COMM_NULL};
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    int tag = (int)(id % 32768); // every MPI has this many
    if (RK_MPI(mpi, MPI_Comm_group, MPI_COMM_WORLD, &everyone) &&
        RK_MPI(mpi, MPI_Group_incl, everyone, size, members, &group) &&
        RK_MPI(mpi, MPI_Comm_create_group, MPI_COMM_WORLD, group, tag, &made.communicator) &&
        RK_MPI(mpi, MPI_Comm_set_errhandler, made.communicator, MPI_ERRORS_RETURN) &&
        RK_MPI(mpi, MPI_Group_free, &group) && RK_MPI(mpi, MPI_Group_free, &everyone) &&
        !RK_PUSH(&mpi->groups, made))
        rk_error_no_memory(&mpi->error);
    return made.communicator;
}

static bool join_world(rk_mpi *mpi, int rank, int size) {
    int actual_size = 0;
    if (!RK_MPI(mpi, MPI_Init, NULL, NULL) ||
        !RK_MPI(mpi, MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN) ||
        !RK_MPI(mpi, MPI_Comm_rank, MPI_COMM_WORLD, &mpi->rank) ||
        !RK_MPI(mpi, MPI_Comm_size, MPI_COMM_WORLD, &actual_size))
        return false;
    if (mpi->rank != rank || actual_size != size)
        rk_error_set(&mpi->error, RK_SYSTEM,
                     "mpirun started process %d of %d, but MPI calls it %d of %d: the mpirun on "
                     "PATH must come from the Open MPI that Rankle was built with",
                     rank, size, mpi->rank, actual_size);
    return RK_MPI(mpi, MPI_Comm_dup, MPI_COMM_WORLD, &mpi->control) &&
           RK_MPI(mpi, MPI_Comm_dup, MPI_COMM_WORLD, &mpi->data);
}

static bool define_reductions(rk_mpi *mpi) {
    const MPI_Op built_in[] = {[RK_SUM] = MPI_SUM, [RK_MAX] = MPI_MAX, [RK_MIN] = MPI_MIN};
    for (rk_dtype dtype = 0; dtype < RK_DTYPES; dtype++)
        for (rk_reduction how = RK_SUM; how <= RK_MIN; how++) {
            MPI_Op *reduction = &mpi->reductions[dtype][how];
            if (!rk_dtype_is_half(dtype))
                *reduction = built_in[how];
            else if (!RK_MPI(mpi, MPI_Op_create, rk_half_reduction(dtype, how), true, reduction))
                return false;
        }
    return true;
}

rk_mpi *rk_mpi_open(int rank, int size, rk_error *error) {
    rk_mpi *mpi = calloc(1, sizeof *mpi);
    if (!mpi) {
        rk_error_no_memory(error);
    } else if (!join_world(mpi, rank, size) || !define_reductions(mpi)) {
        *error = mpi->error;
        free(mpi);
        return NULL;
    }
    return mpi;
}

void rk_mpi_close(rk_mpi *mpi) {
    if (mpi->error.status == RK_OK)
        MPI_Finalize();
    free(mpi->groups.items);
    free(mpi);
}
