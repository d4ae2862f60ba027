// Lines as PyTorch, NCCL and torchrun write them, and what `rankle diagnose` makes of them.
#pragma once

#include "harness/tests/program.h"

#define LOGS "harness/diagnose/logs/tests/data/"

#define HEADER(rank) "[rank" #rank "]:[E611 16:30:39.310402118 ProcessGroupNCCL.cpp:607] "
#define CAUGHT(group_rank, work)                                                                   \
    "[Rank " #group_rank "] Watchdog caught collective operation timeout: WorkNCCL(" work          \
    ", Timeout(ms)=600000) ran for 600004 milliseconds before timing out.\n"
#define WORK(sequence, op, count)                                                                  \
    "SeqNum=" #sequence ", OpType=" #op ", NumelIn=" #count ", NumelOut=" #count
#define DEFAULT_GROUP(rank) "[PG ID 0 PG GUID 0(default_pg) Rank " #rank "] "
#define FAILED_AT(sequence)                                                                        \
    " failure detected by watchdog at work sequence id: " #sequence                                \
    " PG status: last enqueued work: " #sequence ", last completed work: -1\n"

// Before PyTorch 2.2; in 2.2; and from 2.6 on, in the default group and in another.
#define OLD_TIMEOUT(group_rank, work) "[E ProcessGroupNCCL.cpp:828] " CAUGHT(group_rank, work)
#define BARE_TIMEOUT(rank, group_rank, work) "[rank" #rank "]:" OLD_TIMEOUT(group_rank, work)
#define TIMEOUT(rank, sequence, op, count)                                                         \
    HEADER(rank)                                                                                   \
    CAUGHT(rank, WORK(sequence, op, count)) HEADER(rank) DEFAULT_GROUP(rank) FAILED_AT(sequence)
#define GROUP_TIMEOUT(rank, group, group_rank, sequence, op, count)                                \
    HEADER(rank)                                                                                   \
    CAUGHT(rank, WORK(sequence, op, count))                                                        \
    HEADER(rank) "[PG ID 1 PG GUID " #group " Rank " #group_rank "] " FAILED_AT(sequence)
#define DUMP_SIGNAL(rank, enqueued, completed)                                                     \
    HEADER(rank)                                                                                   \
    DEFAULT_GROUP(rank)                                                                            \
    "Received a dump signal due to a collective timeout from  rank 0 and we will try our best to " \
    "dump the debug info. Last enqueued NCCL work: " #enqueued                                     \
    ", last completed NCCL work: " #completed ".This is most likely caused by\n"

#define TRACEBACK(prefix, exception)                                                               \
    prefix "Traceback (most recent call last):\n" prefix                                           \
           "  File \"/job/train.py\", line 80, in <module>\n" prefix "    main()\n" prefix         \
           "  File \"/job/data.py\", line 27, in load\n" prefix "    loss = step(1)\n" prefix      \
           "  File \"/env/site-packages/torch/_ops.py\", line 5, in call\n" prefix exception "\n"
#define EXIT(time, rank, local_rank, code)                                                         \
    "[0]:\n  time      : 2031-06-11_" time "\n  host      : a\n  rank      : " #rank               \
    " (local_rank: " #local_rank ")\n  exitcode  : " #code " (pid: 61207)\n"
#define ROOT_CAUSE(...) "Root Cause (first observed failure):\n" EXIT(__VA_ARGS__)

#define INIT(pid, address, rank, size, id)                                                         \
    "a:" #pid ":9 [0] NCCL INFO ncclCommInitRank comm " #address " rank " #rank " nranks " #size   \
    " cudaDev 0 nvmlDev 0 busId 1a000 commId " #id " - Init COMPLETE\n"
#define CALL(pid, address, name, op_count, count, root)                                            \
    "a:" #pid ":9 [0] NCCL INFO " #name ": opCount " #op_count " sendbuff 0x7f00 recvbuff 0x7f00 " \
    "count " #count " datatype 7 op 0 root " #root " comm " #address " [nranks=3] stream 0x55\n"

#define RAS(gpus, size, details)                                                                   \
    "NCCL version 2.28.9\nJob summary\n      1   " #gpus "   1   " #gpus "   " #gpus "\n"          \
    "    0   1   1   " #size "   " #size "   " #size "   RUNNING  MISMATCH\n" details
#define RAS_COUNTS(op)                                                                             \
    "#0-0 (7c20) MISMATCH\n  Communicator ranks have different " #op " operation counts\n"
#define RAS_RANKS(size, launched) "  " #size " ranks have launched up to operation " #launched "\n"
#define RAS_RANK(rank, launched)                                                                   \
    "  Rank " #rank " has launched up to operation " #launched                                     \
    " -- GPU 1 managed by process 44 on node b\n"

// Diagnoses these paths. A verdict is the finding's kind, its sequence number if it has one, and
// the suspects: "collective-mismatch 7 [2]", or "none []".
void rk_test_expect_verdict(rk_test_process *process, const char *const *paths,
                            const char *expected);

// Writes a file in the test's folder, and the folders above it.
rk_label rk_test_write_log(void **state, const char *name, const char *text);
