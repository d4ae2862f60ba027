// What follows from a log, and what does not.
#include "harness/diagnose/logs/tests/log_texts.h"

typedef struct {
    const char *name, *log, *verdict;
    const char *words; // that the JSON has
} scenario;

static void try_all(void **state, const scenario *scenarios, int count) {
    rk_test_process process;
    for (const scenario *s = scenarios; s < scenarios + count; s++) {
        rk_label path = rk_test_write_log(state, rk_label_of("%s.log", s->name).text, s->log);
        rk_test_expect_verdict(&process, WORDS(path.text), s->verdict);
        assert_mentions(process.out, s->words);
    }
}

#define SCENARIOS(name, ...)                                                                       \
    static void name(void **state) {                                                               \
        static const scenario scenarios[] = {__VA_ARGS__};                                         \
        try_all(state, scenarios, RK_LENGTH(scenarios));                                           \
    }

// clang-format off
#define TWO_WAIT TIMEOUT(0, 7, ALLREDUCE, 64) TIMEOUT(1, 7, ALLREDUCE, 64)
#define OLD_REDUCE(rank) OLD_TIMEOUT(rank, "SeqNum=7, OpType=ALLREDUCE")
#define STEPS(prefix) prefix "step 1 loss 2.5\n" prefix "step 2 loss 2.4\n" prefix "step 3 loss 2.3\n"
#define FOLDED(rank, op) HEADER(rank) "[Rank " #rank "] Watchdog caught collective operation timeout: " \
    "WorkNCCL(" WORK(7, op, 64) ", Timeout(ms)=9) ran for 10 milliseconds. [repeated 4x across cluster]\n"

SCENARIOS(watchdog_lines,
    {"another operation", TWO_WAIT TIMEOUT(2, 7, BROADCAST, 64),
     "collective-mismatch 7 [2]", "rank 2 alone took another path"},
    {"two sides", TIMEOUT(0, 7, ALLREDUCE, 64) TIMEOUT(1, 7, ALLREDUCE, 8),
     "collective-mismatch 7 []", "rank 1 posted all_reduce of 8 elements"},
    {"sizes that may differ", TIMEOUT(0, 7, ALLTOALL_BASE, 6) TIMEOUT(1, 7, ALLTOALL_BASE, 8)
     TIMEOUT(2, 7, ALLTOALL_BASE, 8), "timeout 7 []", "ranks 0-2 never finished"},
    {"a message is numbered apart", TWO_WAIT TIMEOUT(2, 7, SEND, 64) TIMEOUT(3, 7, COALESCED, 1),
     "timeout 7 []", "ranks 0,1 never finished collective 7"},
    {"all alike", TWO_WAIT, "timeout 7 []", "TORCH_NCCL_DUMP_ON_TIMEOUT=1"},
    {"a silent rank", TWO_WAIT TIMEOUT(3, 7, ALLREDUCE, 64),
     "timeout 7 []", "rank 2 reported no timeout, and is where to look if the log is whole"},
    {"a rank that never called", TWO_WAIT DUMP_SIGNAL(0, 7, 6) DUMP_SIGNAL(2, 6, 6) DUMP_SIGNAL(3, 7, 6),
     "deadlock 7 [2]", "ranks 0,1,3 wait for rank 2"},
    {"counters of another group", GROUP_TIMEOUT(0, 5, 0, 9, ALLREDUCE, 4) DUMP_SIGNAL(1, 6, 6),
     "timeout 9 []", "group 5"},
    {"the lowest number", TWO_WAIT TIMEOUT(2, 8, BROADCAST, 1),
     "timeout 7 []", "this one is where to look"},
    {"one rank behind", HEADER(0) CAUGHT(0, WORK(8, BROADCAST, 1)) HEADER(1) CAUGHT(1, WORK(8, BROADCAST, 1))
     HEADER(2) CAUGHT(2, WORK(7, ALLREDUCE, 4)), "deadlock 7 [2]", "rank 2 never finished collective 7"},
    {"counters that lag", TWO_WAIT TIMEOUT(2, 9, ALLREDUCE, 64) DUMP_SIGNAL(3, 12, 2),
     "timeout 7 []", "ranks 0,1,3 never finished"},
    {"two groups", GROUP_TIMEOUT(0, 5, 0, 9, ALLREDUCE, 4) GROUP_TIMEOUT(1, 5, 1, 9, ALLREDUCE, 4)
     GROUP_TIMEOUT(2, 6, 0, 9, BROADCAST, 4), "timeout 9 []", "ranks 0,1 never finished"},
    {"a mismatch in a subgroup", GROUP_TIMEOUT(4, 5, 0, 9, ALLREDUCE, 4)
     GROUP_TIMEOUT(5, 5, 1, 9, ALLREDUCE, 3) GROUP_TIMEOUT(6, 5, 2, 9, ALLREDUCE, 4),
     "collective-mismatch 9 [5]", "group 5"},
    {"two groups of one name", GROUP_TIMEOUT(0, 5, 0, 9, ALLREDUCE, 4)
     GROUP_TIMEOUT(1, 5, 1, 9, ALLREDUCE, 4) GROUP_TIMEOUT(2, 5, 0, 9, ALLREDUCE, 3),
     "timeout 9 []", "not compared"},
    {"unnamed subgroups", BARE_TIMEOUT(0, 0, WORK(7, ALLREDUCE, 4))
     BARE_TIMEOUT(1, 1, WORK(7, ALLREDUCE, 2)) BARE_TIMEOUT(2, 0, WORK(7, BROADCAST, 4)),
     "timeout 7 []", "not compared"},
    {"folded by Ray", TIMEOUT(0, 7, ALLREDUCE, 8) TIMEOUT(1, 7, ALLREDUCE, 8) HEADER(5)
     "[Rank 5] Watchdog caught collective operation timeout: WorkNCCL(" WORK(7, ALLREDUCE, 4)
     ", Timeout(ms)=9) ran for 10 milliseconds before timing out. [repeated 4x across cluster]\n",
     "collective-mismatch 7 []", "Ray has folded"},
    {"a majority that Ray has folded", TWO_WAIT FOLDED(5, BROADCAST),
     "collective-mismatch 7 []", "do not say which side is wrong"},
    {"folded into the majority", TIMEOUT(0, 7, ALLREDUCE, 64) FOLDED(5, ALLREDUCE)
     TIMEOUT(2, 7, BROADCAST, 64), "collective-mismatch 7 [2]", "rank 2 alone"},
    {"silent because of Ray", TWO_WAIT FOLDED(5, ALLREDUCE), "timeout 7 []", "shows no culprit\""},
    {"a majority of a few", TWO_WAIT TIMEOUT(9, 7, ALLREDUCE, 8),
     "collective-mismatch 7 [9]", "The logs show 3 of 10"},
    {"blocking wait", "[rank0]: torch.distributed.DistBackendError: [Rank 0] Work WorkNCCL("
     WORK(7, ALLREDUCE, 4) ", Timeout(ms)=9) timed out in blocking wait.\n",
     "timeout 7 []", "all_reduce of 4 elements"},
    {"only the counters", HEADER(1) DEFAULT_GROUP(1) FAILED_AT(7), "timeout 7 []", "group 0"},
    {"a stuck watchdog", HEADER(1) DEFAULT_GROUP(1) "ProcessGroupNCCL's watchdog got stuck for 480 "
     "seconds without making progress.\n", "timeout []",
     "rank 1 logged: watchdog got stuck for 480 seconds without making progress\""},
    {"a stuck watchdog beside timeouts", TWO_WAIT HEADER(2) "watchdog got stuck for 480 seconds.\n",
     "timeout 7 []", "What held up the watchdog of rank 2"},
    {"nccl2", "[rank1]:[E611 16:30:39.3 WorkNCCL.cpp:9] [TC][rank=1][name=0] Operation timed out "
     "after 9 ms\n", "timeout []", "TORCH_FR_BUFFER_SIZE"})

SCENARIOS(watchdog_lines_without_global_ranks,
    {"the whole job", OLD_REDUCE(0) OLD_REDUCE(2) OLD_TIMEOUT(1, "SeqNum=7, OpType=BROADCAST")
     "  what():  " CAUGHT(1, "SeqNum=7, OpType=BROADCAST"),
     "collective-mismatch 7 [1]", "taken to be the whole job"},
    {"a rank twice", "0: " OLD_REDUCE(0) "1: " OLD_REDUCE(1) "2: "
     OLD_TIMEOUT(0, "SeqNum=7, OpType=BROADCAST"), "timeout 7 []", "\"ranks\": []"},
    {"a larger job", INIT(1, 0xa, 0, 8, 0x1) OLD_REDUCE(0) OLD_REDUCE(2)
     OLD_TIMEOUT(1, "SeqNum=7, OpType=BROADCAST"), "timeout 7 []", "\"waiting_ranks\": []"},
    {"tasks that show a larger job", "8: " OLD_REDUCE(0) "9: " OLD_REDUCE(1) "10: "
     OLD_TIMEOUT(2, "SeqNum=7, OpType=BROADCAST"), "timeout 7 []", "\"group\": null"},
    {"no numbers", OLD_TIMEOUT(0, "OpType=ALLREDUCE, TensorShape=[[8, 4]]")
     OLD_TIMEOUT(1, "OpType=ALLREDUCE, TensorShape=[[8, 4]]") OLD_TIMEOUT(2, "OpType=BROADCAST"),
     "timeout []", "ranks 0,1 never finished a collective of an unnamed group, all_reduce of 32"},
    {"old settings", OLD_REDUCE(0), "timeout 7 []", "Set NCCL_DESYNC_DEBUG=1"})

SCENARIOS(errors,
    {"before the timeouts", TRACEBACK("[rank2]: ", "ValueError: no rows") TWO_WAIT,
     "error [2]", "raised ValueError: no rows, at /job/data.py:27"},
    {"after the timeouts", TWO_WAIT TRACEBACK("[rank1]: ", "ValueError: nan"),
     "timeout 7 []", "came after the first timeout"},
    {"earlier by its exit", TWO_WAIT TRACEBACK("[rank2]: ", "ValueError: x")
     ROOT_CAUSE("16:20:41", 2, 0, 1), "error [2]", "ValueError"},
    {"in another host's log", "a: " OLD_REDUCE(0) TRACEBACK("b: [rank2]: ", "ValueError: x"),
     "error [2]", "ValueError"},
    {"gloo's timeouts", TRACEBACK("[rank0]: ", "RuntimeError: Timed out waiting 8000ms for send")
     TRACEBACK("[rank2]: ", "RuntimeError: Connection closed by peer"),
     "timeout []", "rank 1 reported no timeout, and is where to look"},
    {"a lost peer", TRACEBACK("[rank0]: ", "RuntimeError: Connection closed by peer [10.0.0.2]:5")
     TRACEBACK("[rank1]: ", "KeyError: 'a'") ROOT_CAUSE("16:20:41", 0, 0, 1),
     "error [1]", "KeyError"},
    {"only a lost peer", TRACEBACK("[rank0]: ", "RuntimeError: Connection reset by peer")
     ROOT_CAUSE("16:20:41", 0, 0, 1), "error []", "only the effects"},
    {"interleaved", "[rank1]: Traceback (most recent call last):\n[rank2]: Traceback (most recent "
     "call last):\n[rank1]:   File \"a.py\", line 1, in f[rank2]:   File \"b.py\", line 2, in g\n"
     "[rank2]: RuntimeError: Broken pipe\n[rank1]: pkg.Bad: x\n", "error [1]", "at a.py:1"},
    {"chained from a timeout", TRACEBACK("[rank0]: ", "RuntimeError: Socket Timeout")
     "[rank0]: During handling of the above exception, another exception occurred:\n"
     TRACEBACK("[rank0]: ", "RuntimeError: training failed"), "timeout []", "Socket Timeout"},
    {"chained", TRACEBACK("[rank0]: ", "KeyError: 3")
     "[rank0]: The above exception was the direct cause of the following exception:\n"
     TRACEBACK("[rank0]: ", "RuntimeError: bad shard"), "error [0]", "bad shard"},
    {"in a DataLoader", TRACEBACK("[rank0]: ", "KeyError: Caught KeyError in DataLoader worker")
     "[rank0]: Original Traceback (most recent call last):\n[rank0]:   File \"set.py\", line 4, in f\n"
     "[rank0]: KeyError: 'image'\n", "error [0]", "'image', at set.py:4"},
    {"NCCL's beside another", TRACEBACK("[rank0]: ", "DistBackendError: NCCL error: unhandled cuda")
     TRACEBACK("[rank1]: ", "KeyError: 1"), "error [1]", "KeyError"},
    {"a lost peer, and then timeouts", TRACEBACK("[rank2]: ", "RuntimeError: Broken pipe") TWO_WAIT,
     "timeout 7 []", "came before the timeouts"},
    {"a lost peer, while all others live", INIT(1, 0xa, 0, 3, 0x1)
     TRACEBACK("[rank2]: ", "RuntimeError: NCCL error: unhandled system error") TWO_WAIT,
     "error [2]", "unhandled system error"},
    {"a lost peer, and a silent rank", INIT(1, 0xa, 0, 4, 0x1)
     TRACEBACK("[rank2]: ", "RuntimeError: Broken pipe") TWO_WAIT, "timeout 7 []", "came before"},
    {"lost storage", TRACEBACK("[rank2]: ", "ConnectionResetError: Connection reset by peer") TWO_WAIT,
     "error [2]", "ConnectionResetError"},
    {"lost storage, too late", TWO_WAIT TRACEBACK("[rank2]: ", "BrokenPipeError: Broken pipe"),
     "timeout 7 []", "no culprit"},
    {"a wrapped loss", TRACEBACK("[rank0]: ", "RuntimeError: [tcp/pair.cc:534] Read error [10.0.0.1]:33: "
     "Connection res\net by peer") TRACEBACK("[rank1]: ", "KeyError: 1"), "error [1]", "KeyError"},
    {"a wrapped timeout", TRACEBACK("[rank1]: ", "RuntimeError: [1] is setting up NCCL communicator and retr\n"
     "ieving ncclUniqueId from [0] via c10d key-value store, but got: Soc\nket Timeout"),
     "timeout []", "Socket Timeout"},
    {"another's loss on the next line", TRACEBACK("[rank1]: ", "RuntimeError: mat1 and mat2 shapes cannot be "
     "multiplied (4x8 and 9x2)\nRuntimeError: Broken pipe"), "error [1]", "mat1"},
    {"out of memory, without its traceback", "torch.OutOfMemoryError: CUDA out of memory.\n"
     TWO_WAIT, "error []", "CUDA out of memory"},
    {"out of memory, and handled", INIT(1, 0xa, 0, 1, 0x1) "RuntimeError: CUDA out of memory.\n" STEPS(""),
     "none []", "seems to have gone on"},
    {"outlived", TRACEBACK("[rank1]: ", "OSError: retrying") STEPS("[rank1]: ") TWO_WAIT,
     "timeout 7 []", "seems to have gone on"},
    {"handled", INIT(1, 0xa, 0, 1, 0x1) TRACEBACK("", "OSError: retrying") STEPS(""),
     "none []", "seems to have gone on"},
    {"ignored", INIT(1, 0xa, 0, 1, 0x1) "Exception ignored in: <function __del__>\n"
     TRACEBACK("", "OSError: closed"), "none []", "null"},
    {"of no known rank", TRACEBACK("", "MemoryError") OLD_REDUCE(0) OLD_REDUCE(2),
     "error []", "a process that is not named failed first"},
    {"named by torchrun", TRACEBACK("", "MemoryError") "ERROR:api:failed (exitcode: 1) local_rank: 1 "
     "(pid: 7)\n" TRACEBACK("", "errors.ChildFailedError: ") ROOT_CAUSE("16:20:41", 9, 1, 1),
     "error [9]", "rank 9 raised MemoryError"},
    {"named by tee", TRACEBACK("[default1]:", "MemoryError") "[default0]:" BARE_TIMEOUT(8, 8,
     WORK(7, ALLREDUCE, 4)), "error [9]", "MemoryError"},
    {"named by srun", TRACEBACK("2: ", "MemoryError") "0: " OLD_REDUCE(0) "1: " OLD_REDUCE(1),
     "error [2]", "MemoryError"},
    {"a task that is a host", TRACEBACK("1: ", "MemoryError") "0: " OLD_REDUCE(0) "0: " OLD_REDUCE(1),
     "error []", "a process of task 1"},
    {"behind a logger", TRACEBACK("(Worker pid=8) ERROR 06-11 [core.py:9] ", "MemoryError") TWO_WAIT,
     "error []", "process 8 failed first"},
    {"within a prefix", "(Traceback (most recent call last pid=1) (enqueued work: 1, last completed "
     "work: 1. pid=1) [c10d]\n", "none []", "null"},
    {"without its traceback", "RuntimeError: [1] is setting up NCCL communicator and retrieving "
     "ncclUniqueId from [0] via c10d key-value store, but got error: Socket Timeout\n",
     "timeout []", "ncclUniqueId from [0]"},
    {"from C++", HEADER(2) DEFAULT_GROUP(2) "Process group watchdog thread terminated with "
     "exception: CUDA error: an illegal memory access was encountered\n"
     "  what():  " DEFAULT_GROUP(2) "Process group watchdog thread terminated with exception: CUDA "
     "error: an illegal memory access\n" ROOT_CAUSE("16:30:41", 2, 2, -6),
     "error [2]", "raised CUDA error"})

SCENARIOS(exits,
    {"the first watchdog", TWO_WAIT EXIT("16:30:50", 2, 2, -15) ROOT_CAUSE("16:30:50", 1, 1, -6),
     "timeout 7 []", "no culprit"},
    {"only an abort", ROOT_CAUSE("16:30:50", 1, 1, -6), "error []", "SIGABRT"},
    {"killed", EXIT("16:20:41", 2, 0, -15) ROOT_CAUSE("16:20:41", 3, 1, -9) TWO_WAIT,
     "crash [3]", "rank 3 was killed by SIGKILL"},
    {"killed after the timeouts", TWO_WAIT ROOT_CAUSE("16:31:41", 2, 0, -9), "timeout 7 []", "no culprit"},
    {"killed by its launcher", TRACEBACK("[rank1]: ", "KeyError: 1") EXIT("16:20:41", 0, 0, -9)
     ROOT_CAUSE("16:20:41", 1, 1, 1), "error [1]", "KeyError"},
    {"srun", "srun: error: b: task 2: Segmentation fault (core dumped)\n0: " OLD_REDUCE(0) "1: "
     OLD_REDUCE(1) "srun: error: a: tasks 0-1: Aborted\n", "crash [2]", "SIGSEGV"},
    {"killed by srun", "0: " OLD_REDUCE(0) "1: " OLD_REDUCE(1) "srun: error: b: task 2: Killed\n",
     "timeout 7 []", "no culprit"},
    {"out of memory", "slurmstepd: error: Detected 1 oom_kill event in StepId=4.0\n" TWO_WAIT,
     "crash []", "ran out of memory"},
    {"DeepSpeed", "[ERROR] ['train.py', '--local_rank=3'] exits with return code = -9\n" TWO_WAIT,
     "crash []", "SIGKILL"},
    {"DeepSpeed after the timeouts", TWO_WAIT "[ERROR] ['train.py'] exits with return code = -6\n",
     "timeout 7 []", "no culprit"},
    {"behind an unknown prefix", "stderr F   time      : 2031-06-11_16:20:41\nstderr F   rank      : 3 "
     "(local_rank: 1)\nstderr F   exitcode  : -11 (pid: 7)\n" TWO_WAIT, "crash [3]", "SIGSEGV"},
    {"spawned", INIT(1, 0xa, 0, 2, 0x1) "torch.multiprocessing.spawn.ProcessRaisedException: \n"
     "-- Process 1 terminated with the following error:\n" TRACEBACK("", "KeyError: 1"),
     "error [1]", "KeyError"},
    {"restarted", TRACEBACK("[rank0]: ", "KeyError: 1") "Worker group FAILED. 3/3 attempts left; will "
     "restart worker group\n" TWO_WAIT TIMEOUT(2, 7, BROADCAST, 64),
     "collective-mismatch 7 [2]", "started 2 times, and only attempt 2"},
    {"restarted in silence", TRACEBACK("[rank2]: ", "KeyError: 1") "failed (exitcode: 1) local_rank: 2\n"
     STEPS("") TWO_WAIT, "timeout 7 []", "started 2 times"},
    {"requeued", TIMEOUT(0, 3, BROADCAST, 1) "W0611 17:00:00.1 run.py:7] Setting OMP_NUM_THREADS\n"
     TWO_WAIT, "timeout 7 []", "started 2 times"})

#define THREE_RANKS INIT(1, 0xa, 0, 3, 0x1) INIT(2, 0xa, 1, 3, 0x1) INIT(3, 0xa, 2, 3, 0x1)
#define ALL_CALL(op_count) CALL(1, 0xa, AllReduce, op_count, 4, 0) \
    CALL(2, 0xa, AllReduce, op_count, 4, 0) CALL(3, 0xa, AllReduce, op_count, 4, 0)
#define SPLIT(pid, address, rank, number, color) "a:" #pid ":9 [0] NCCL INFO ncclCommSplit comm " \
    #address " rank " #rank " nranks 2 cudaDev 0 parent 0xa splitCount " #number " color " #color \
    " key 0 - Init COMPLETE\n"
#define TWO_SPLITS THREE_RANKS SPLIT(1, 0xb, 0, 1, 7) SPLIT(2, 0xb, 1, 1, 7) \
    SPLIT(2, 0xc, 0, 2, 7) SPLIT(3, 0xc, 1, 2, 7) CALL(1, 0xb, AllReduce, 0, 4, 0) \
    CALL(2, 0xb, AllReduce, 0, 4, 0) CALL(2, 0xc, AllReduce, 0, 5, 0)
#define CUT_BY(mark) THREE_RANKS ALL_CALL(0) mark "\n" CALL(3, 0xa, AllGather, 0, 9, 0) ALL_CALL(0)

SCENARIOS(nccl_lines,
    {"healthy", THREE_RANKS ALL_CALL(0) ALL_CALL(0) "a:1:9 [0] ibvwrap.cc:6 NCCL WARN no libibverbs\n",
     "none []", "no libibverbs"},
    {"cut", THREE_RANKS ALL_CALL(0) CALL(1, 0xa, AllReduce, 0, 4, 0) CALL(2, 0xa, AllReduce, 0, 4, 0),
     "none []", "Whether rank 2 stopped"},
    {"roots", THREE_RANKS CALL(1, 0xa, Broadcast, 0, 4, 0) CALL(2, 0xa, Broadcast, 0, 4, 1)
     CALL(3, 0xa, Broadcast, 0, 4, 0), "collective-mismatch 1 [1]", "differs in root"},
    {"a gap", THREE_RANKS ALL_CALL(0) CALL(1, 0xa, AllGather, 1, 9, 0) ALL_CALL(1f),
     "none []", "null"},
    {"no initialization", CALL(1, 0xa, AllReduce, 28c, 4, 0) "a:2:9 [2] NCCL INFO AllGather: opCount "
     "28c count 4 datatype 7 op 0 root 0 comm 0xb [nranks=3]\n", "collective-mismatch 653 []", "within their groups"},
    {"a torn line", THREE_RANKS CALL(1, 0xa, AllGather, 0, 4, 0) CALL(2, 0xa, AllGather, 0, 4, 0)
     "AllGather: opCount 0 count 4 datatype 7 op 0 root 0 comm 0xa [nranks=3]\n" ALL_CALL(0),
     "none []", "belong together"},
    {"cut in the middle", CUT_BY("..."), "none []", "belong together"},
    {"cut with a remark", CUT_BY("[... 900 lines]"), "none []", "belong together"},
    {"cut with one character", CUT_BY("…"), "none []", "belong together"},
    {"not cut", CUT_BY("Loading..."), "collective-mismatch 2 [2]", "differs in operation"},
    {"splits that agree", TWO_SPLITS CALL(3, 0xc, AllReduce, 0, 5, 0), "none []", "null"},
    {"a split that differs", TWO_SPLITS CALL(3, 0xc, AllReduce, 0, 6, 0),
     "collective-mismatch 1 []", "rank 2 posted all_reduce(sum) f32[6]"},
    {"messages", THREE_RANKS CALL(1, 0xa, Send, 0, 9, 1) CALL(2, 0xa, Recv, 0, 9, 0) ALL_CALL(1),
     "none []", "null"},
    {"a smaller communicator", INIT(1, 0xa, 0, 4, 0x1) INIT(2, 0xa, 1, 4, 0x1) INIT(3, 0xa, 2, 4, 0x1)
     INIT(4, 0xa, 3, 4, 0x1) INIT(2, 0xb, 0, 3, 0x2) INIT(3, 0xb, 1, 3, 0x2) INIT(4, 0xb, 2, 3, 0x2)
     CALL(2, 0xb, AllReduce, 0, 5, 0) CALL(3, 0xb, AllReduce, 0, 4, 0) CALL(4, 0xb, AllReduce, 0, 4, 0),
     "collective-mismatch 1 [1]", "group 0x2"},
    {"no communicator of the whole job", THREE_RANKS INIT(4, 0xa, 0, 3, 0x2)
     CALL(1, 0xa, AllReduce, 0, 5, 0) CALL(2, 0xa, AllReduce, 0, 4, 0) CALL(3, 0xa, AllReduce, 0, 4, 0),
     "collective-mismatch 1 []", "numbered within their groups"})

#define ONE_LAGS(gpus, behind) RAS(gpus, 8, RAS_COUNTS(AllReduce) RAS_RANKS(7, 64) RAS_RANK(5, behind))
#define ONE_LEADS RAS(8, 8, RAS_COUNTS(AllReduce) RAS_RANKS(7, 64) RAS_RANK(5, 65))
#define ONE_STRAYS RAS(8, 8, RAS_COUNTS(AllReduce) RAS_RANKS(7, 64) RAS_RANK(5, 63) \
    RAS_COUNTS(Broadcast) RAS_RANKS(7, 2) RAS_RANK(5, 3))
#define UNANSWERING(count) "INCOMPLETE\n  Missing communicator data from " #count " job processes\n"
#define PROCESS(pid) "  Process " #pid " on node b managing GPU 3\n"
#define LACKS(ranks) "#0-0 (7c20) INCOMPLETE\n  Missing communicator data from 1 rank\n  " ranks "\n"

SCENARIOS(ras_reports,
    {"twice", ONE_LAGS(8, 60) ONE_LAGS(8, 60), "deadlock 61 [5]", "rank 5 never called"},
    {"once", ONE_LAGS(8, 60), "none []", "run ncclras again"},
    {"moving", ONE_LAGS(8, 60) ONE_LAGS(8, 62), "none []", "they moved"},
    {"recovered", ONE_LAGS(8, 60) ONE_LAGS(8, 60) RAS(8, 8, ""), "none []", "null"},
    {"ahead", ONE_LEADS ONE_LEADS, "deadlock 65 []", "rank 5 waits for ranks 0-4,6,7"},
    {"another operation", ONE_STRAYS ONE_STRAYS, "deadlock 64 [5]", "Broadcast"},
    {"a smaller communicator", ONE_LAGS(16, 60) ONE_LAGS(16, 60), "deadlock 61 []", "within their groups"},
    {"dead", RAS(8, 8, "#0-0 (7c20) INCOMPLETE\n  Missing communicator data from 1 rank\n"
     "  Rank 7 -- GPU 3 managed by process 37 on node b\n") RAS(8, 8, "DEAD\n  1 job process is "
     "considered dead\n  Process 37 on node b managing GPU 3\n"), "crash [7]", "is dead"},
    {"a missing rank", RAS(8, 8, UNANSWERING(1) PROCESS(37) LACKS("The missing rank: 5")),
     "crash [5]", "rank 5 did not answer ncclras (process 37 on node b)"},
    {"missing ranks", RAS(8, 8, UNANSWERING(2) PROCESS(37) PROCESS(38) LACKS("The missing ranks: 5,6")),
     "crash [5,6]", "ranks 5,6 failed"},
    {"a rank without its process", RAS(8, 8, UNANSWERING(1)
     LACKS("Rank 5 -- [process information not found]")), "crash [5]", "did not answer"},
    {"missing from a smaller communicator", RAS(8, 4, UNANSWERING(1) PROCESS(37)
     LACKS("The missing rank: 1")), "crash []", "process 37 on node b failed"},
    {"missing while all answer", RAS(8, 8, LACKS("The missing rank: 5")), "none []", "null"},
    {"too many to list", RAS(8, 8, "DEAD\n  4 job processes are considered dead\n"),
     "crash []", "4 processes, which `ncclras -v` lists"},
    {"answering again", RAS(8, 8, UNANSWERING(4)) RAS(8, 8, ""), "none []", "null"},
    {"an error", RAS(8, 8, "#0-0 (7c20) ERROR\n"), "error []", "an error in communicator"},
    {"what is counted", ONE_LAGS(8, 60) ONE_LAGS(8, 60), "deadlock 61 [5]", "(counting only AllReduce)"},
    {"OK, and a timeout", RAS(4, 4, "") TWO_WAIT, "timeout 7 []", "ranks 2,3 reported no timeout"})

SCENARIOS(advice,
    {"a job that logs nothing", THREE_RANKS, "none []", "TORCH_NCCL_DUMP_ON_TIMEOUT=1"},
    {"no dumps without a timeout", ROOT_CAUSE("16:30:50", 1, 1, -6),
     "error []", "\"next_time\": [\"Set NCCL_DEBUG=INFO"},
    {"a death of no known rank", TRACEBACK("[rank0]: ", "RuntimeError: Broken pipe"), "error []", "dmesg"},
    {"gloo", TRACEBACK("[rank0]: ", "RuntimeError: [gloo/transport/tcp/a.cc:8] Timed out waiting 9ms"),
     "timeout []", "TORCH_DISTRIBUTED_DEBUG=DETAIL"})
// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(watchdog_lines), FOLDER_TEST(watchdog_lines_without_global_ranks),
        FOLDER_TEST(errors),         FOLDER_TEST(exits),
        FOLDER_TEST(nccl_lines),     FOLDER_TEST(ras_reports),
        FOLDER_TEST(advice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
