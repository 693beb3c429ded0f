"""Made-up outputs, in the forms that the real programs print."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudpulse.endings.output import ending_in
from cloudpulse.endings.secrets import masked
from cloudpulse.endings.table import ERRORS, LINES
from cloudpulse.model.budget import Place

SITE = "/opt/env/lib/python3.11/site-packages"
SLURM = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-05-06T09:20:42{} ***\n"
WATCHDOG = (
    "[rank{0}]:[E506 ProcessGroupNCCL.cpp:632] [Rank {0}] Watchdog caught collective operation timeout: W\n"
)
PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4410"


def steps(first=1, last=40):
    return "".join(f"step {step}/900 loss 0.5\n" for step in range(first, last + 1))


def raised(error, top="<module>", file="/home/ann/train.py"):
    return (
        f'Traceback (most recent call last):\n  File "{file}", line 90, in {top}\n    main()\n'
        f'  File "/home/ann/train.py", line 41, in fit\n    net(batch)\n    ^^^^^^^^^^\n'
        f'  File "{SITE}/torch/nn/modules/module.py", line 7, in _call_impl\n    return run()\n{error}\n'
    )


def labelled(label, text):
    return "".join(f"{label}{line}\n" for line in text.splitlines())


def torchrun(status, local=1, rank=1):
    return (
        "W0506 09:20:01.000 7 torch/distributed/elastic/api.py:9] Sending process 8 closing signal SIGTERM\n"
        f"E0506 09:20:02.000 7 torch/distributed/elastic/api.py:8] failed (exitcode: {status}) local_rank: {local}\n"
        f'Traceback (most recent call last):\n  File "/opt/env/bin/torchrun", line 8, in <module>\n    main()\n'
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n=====\n"
        f"Root Cause (first observed failure):\n[0]:\n  rank      : {rank} (local_rank: {local})\n=====\n"
    )


def end_of(text, **known):
    return ending_in(text.encode(), **known)


RAISED = [
    ("KeyboardInterrupt", "interrupted"),
    ("torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 1", "interrupted"),
    ("lightning.pytorch.utilities.exceptions.SIGTERMException", "interrupted"),
    (
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGSEGV",
        "crashed",
    ),
    ("subprocess.CalledProcessError: Command '['python']' died with <Signals.SIGKILL: 9>.", "killed"),
    ("subprocess.CalledProcessError: Command '['python']' returned non-zero exit status 1.", "exception"),
    (
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with exit code 3",
        "exception",
    ),
    ("RuntimeError: DataLoader worker (pid 5) is killed by signal: Bus error.", "worker_died"),
    ("RuntimeError: DataLoader worker (pid(s) 5, 6) exited unexpectedly", "worker_died"),
    ("concurrent.futures.process.BrokenProcessPool: A process was terminated abruptly", "worker_died"),
    (
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
        "out_of_memory",
    ),
    ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB", "out_of_memory"),
    ("MemoryError", "out_of_memory"),
    ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "gpu_out_of_memory"),
    ("jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", "gpu_out_of_memory"),
    ("tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph error", "gpu_out_of_memory"),
    (
        "RuntimeError: [gloo/unbound_buffer.cc:78] Timed out waiting 4000ms for recv operation",
        "collective_timeout",
    ),
    (PEER, "exception"),
    (
        "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:9, unhandled system error",
        "exception",
    ),
    ("RuntimeError: unable to write to file </torch_9_1>", "exception"),
    ("OSError: [Errno 28] No space left on device", "exception"),
    ("OSError: [Errno 24] Too many open files", "exception"),
    ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "exception"),
    ("RuntimeError: CUDA error: device-side assert triggered", "exception"),
    ("ValueError: loss is NaN", "exception"),
    ("ModuleNotFoundError: No module named 'timm'", "exception"),
    ("RuntimeError: out of memory", "exception"),
    ("AssertionError", "exception"),
    ("Diverged: too high", "exception"),
    ("mine.BadShard: the worker was killed", "exception"),
]
SAID = [
    (SLURM.format(" DUE TO TIME LIMIT"), "time_limit"),
    (SLURM.format(" DUE TO PREEMPTION"), "preempted"),
    (SLURM.format(" DUE TO NODE FAILURE"), "preempted"),
    (SLURM.format(""), "interrupted"),
    ("=>> PBS: job killed: walltime 3620 exceeded limit 3600", "time_limit"),
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "out_of_memory"),
    ("      Reason:       OOMKilled", "out_of_memory"),
    ("State: TIMEOUT (exit code 0)", "time_limit"),
    ("Reason:   DeadlineExceeded", "time_limit"),
    ("slurmstepd: error: Exceeded job memory limit", "out_of_memory"),
    ('"OOMKilled": true,', "out_of_memory"),
    ("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.", "out_of_memory"),
    ("Reason:   Evicted", "preempted"),
    (WATCHDOG.format(0), "collective_timeout"),
    ("W0506 api.py:7] Received Signals.SIGTERM death signal, shutting down workers", "interrupted"),
    ("Detected KeyboardInterrupt, attempting graceful shutdown ...", "interrupted"),
    ("*** SIGTERM received at time=1746523242 on cpu 3 ***", "interrupted"),
    ("Received SIGTERM, saving a checkpoint", "interrupted"),
    ("[rank: 0] Received SIGTERM: 15", "interrupted"),
    ("No improvement for 3 checks, early stopping", "completed"),
    ("Early stopping triggered at epoch 7", "completed"),
    ("Fatal Python error: Segmentation fault", "crashed"),
    ("ERROR: Unexpected bus error encountered in worker.", "worker_died"),
    ("Killed", "killed"),
    ("Segmentation fault      (core dumped) python train.py", "crashed"),
    ("Aborted (core dumped)", "crashed"),
    ("run.sh: line 4: 812 Killed                  python train.py", "killed"),
    ("zsh: killed     python train.py", "killed"),
    (torchrun(-11), "crashed"),
    ("[rank: 1] Child process with PID 9 terminated with code -9. Forcefully terminating all", "killed"),
    ("mpirun noticed that process rank 3 with PID 0 on node n1 exited on signal 11 (Segm", "crashed"),
    ("=   KILLED BY SIGNAL: 9 (Killed)", "killed"),
    ("srun: error: n1: task 2: Bus error", "crashed"),
    ("[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -9", "killed"),
    ("command terminated with exit code 137", "killed"),
    ("Process finished with exit code 139 (interrupted by signal 11)", "crashed"),
    ("The Kernel crashed while executing code in the current cell.", "unknown"),
    (
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc",
        "out_of_memory",
    ),
    ("`Trainer.fit` stopped: `max_epochs=3` reached.", "completed"),
    ("2025-05-06 09:20:42,101 - train - INFO - Training completed", "completed"),
]
EVERY = [(raised(error), id) for error, id in RAISED] + SAID
DEATHS = [text for text, id in EVERY if id not in ("completed", "unknown")]
LABELS = [
    "",
    "[rank3]: ",
    "[default0]:",
    " 2: ",
    "[1,0]<stderr>:",
    "2025-05-06T09:20:42.123456789Z ",
    "job-1  | ",
]


@pytest.mark.parametrize(("text", "id"), EVERY, ids=range(len(EVERY)))
def test_each_ending_is_named_under_any_label_and_each_death_has_a_fix(text, id):
    for label in LABELS:
        ending = end_of(labelled(label, steps(38) + text))
        assert (label, ending.id) == (label, id)
        assert bool(ending.fix) == ending.is_death


def test_each_row_of_the_table_has_an_example():
    lines = [line for text, _ in SAID for line in text.splitlines()]
    assert [row for row in ERRORS if not any(row.regex.search(error) for error, _ in RAISED)] == []
    assert [row for row in LINES if not any(map(row.regex.search, lines))] == []


def test_an_exception_has_its_type_its_message_and_the_users_line():
    ending = end_of(steps() + "\x1b[31m" + raised("KeyError: 'label'\x1b[0m"))
    assert ending.summary == "The job raised KeyError in `fit` (train.py:41): “'label'”."
    assert ending.where == Place("fit", "train.py", 41)


@pytest.mark.parametrize(
    "text",
    [
        "╭──── Traceback (most recent call last) ────╮\n│ /a/train.py:90 in <module>   │\n│ /a/train.py:41 in fit  │\n"
        f"│ ❱ 41 │ net(batch) │\n│ {SITE}/torch/x.py:7 in run │\n╰────╯\nKeyError: 'label'\n",
        "KeyError      Traceback (most recent call last)\nCell In[3], line 2\n----> 2 fit()\n"
        f"File /a/train.py:41, in fit(net)\n---> 41 net(batch)\nFile {SITE}/x.py:7, in run()\nKeyError: 'label'\n",
        raised("KeyError: Caught KeyError in DataLoader worker process 0.").replace("41", "12")
        + "Original "
        + raised("KeyError: 'label'", "_worker_loop", f"{SITE}/torch/worker.py"),
        raised("KeyError: 'label'", "main")
        + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + raised("OSError: closed").replace("41", "12"),
        "2025-05-06 09:20:42 ERROR Training failed\n" + raised("KeyError: 'label'", "main"),
        labelled("<odd label> ", raised("KeyError: 'label'")),
    ],
    ids=["rich", "ipython", "worker", "chained", "logged", "unknown label"],
)
def test_other_forms_of_a_traceback_give_the_same(text):
    assert end_of(steps() + text).summary.startswith(
        "The job raised KeyError in `fit` (train.py:41): “'label'”"
    )


def test_faulthandler_gives_the_line_of_a_crash():
    stack = f'Current thread 0x7f (most recent call first):\n  File "{SITE}/x.py", line 5 in f\n'
    stack += '  File "/a/train.py", line 41 in fit\n  File "/a/train.py", line 90 in <module>\n'
    ending = end_of(f"Fatal Python error: Segmentation fault\n\n{stack}Segmentation fault (core dumped)\n")
    assert (ending.signal, ending.where) == ("SIGSEGV", Place("fit", "train.py", 41))


OOM = labelled("[rank3]: ", raised("torch.OutOfMemoryError: CUDA out of memory."))
LOST = labelled("[rank0]: ", raised(PEER))
MIXED = "".join(a + b for a, b in zip(LOST.splitlines(True), OOM.splitlines(True), strict=True))


@pytest.mark.parametrize(
    ("text", "id", "rank"),
    [
        (LOST + torchrun(-9, local=1, rank=9), "killed", 9),
        (MIXED + torchrun(1, 0, 0), "gpu_out_of_memory", 3),
        (WATCHDOG.format(0) + WATCHDOG.format(1) + OOM, "gpu_out_of_memory", 3),
        (WATCHDOG.format(0) + WATCHDOG.format(1) + torchrun(-6), "collective_timeout", None),
        (WATCHDOG.format(0) + SLURM.format(" DUE TO TIME LIMIT"), "collective_timeout", None),
        (OOM + steps(41, 45) + torchrun(1, 3, 3), "gpu_out_of_memory", 3),
        (torchrun(-9) + "slurmstepd: error: Detected 1 oom-kill event(s)\n", "out_of_memory", 1),
        (raised("KeyboardInterrupt") + raised(RAISED[8][0]), "interrupted", None),
        ("Terminated\n" + SLURM.format(" DUE TO TIME LIMIT") + steps(41, 44), "time_limit", None),
        (SLURM.format(" DUE TO PREEMPTION") + torchrun(-9), "preempted", None),
        (OOM + torchrun(1) + "Resuming from step 40\n" + steps(41, 42) + "Killed\n", "killed", None),
        (raised("MemoryError") + "config: a\n" * 20 + raised("KeyError: 1"), "exception", None),
        (raised("KeyError: 1", "_run_module_as_main", "<frozen runpy>") + steps(41, 90), "exception", None),
        (raised("KeyError: 1") + "Training finished at 09:21\nDone\n", "exception", None),
    ],
    ids=range(14),
)
def test_the_first_cause_of_the_last_attempt_is_given(text, id, rank):
    ending = end_of(steps() + text)
    assert (ending.id, ending.rank) == (id, rank)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Exception ignored in: <function Loader.__del__ at 0x7f>\n" + raised("AssertionError: no", "__del__"),
        "Exception in thread Thread-3:\n"
        + raised("OSError: gone", "_bootstrap_inner", "/lib/python3/threading.py"),
        raised("OSError: gone", "_feed", "/usr/lib/python3.11/multiprocessing/queues.py"),
        raised("OSError: bad image", "load") + "Skipping this sample\n",
        raised("OSError: bad image", "load") + steps(41, 41),
        "WARNING: CUDA out of memory, skipping the batch\n",
        "sample: The dragon was Killed\nKilled by the knight, it fell.\nerror: 0.31 top1_error 0.2\n",
        "sample: def f():\nValueError: not a number\nTraceback (most recent call last):\n",
        'sample: "Traceback (most recent call last):\\n  File \\"a.py\\", line 1\\nKeyError: 1"\n',
        "on_error: Killed\nnccl_timeout: 1800\nKilled: 3\nstatus=Terminated\n",
        "Process finished with exit code 0\n",
        "Finished training epoch 3\n",
        "EarlyStopping counter: 1 out of 3\nearly stopping: patience 2 left\nusing early stopping\n",
        "2025-05-06 09:20:42 WARNING could not upload\n" + raised("OSError: gone", "upload"),
        "RuntimeError: CUDA out of memory.\nhalving the batch size\n",
        raised("OSError: gone", "upload")
        + "".join(f"Evaluating: 9%|#| {n}/9 [00:0{n}<00:09]\n" for n in (1, 2)),
        raised("KeyError: 1") + "Restarting the job\nLoading the model\n",
        raised("KeyError: 1") + "Loaded module: python/3.11\n",
    ],
    ids=range(19),
)
def test_no_death_is_invented(text):
    assert end_of(steps() + text, opening=b"Loaded module: python/3.11\n") is None


CHILD = "Process Process-3:\n" + raised("OSError: gone", "_bootstrap", "/lib/multiprocessing/process.py")
OVER = steps(861, 900) + "Training complete\n"


@pytest.mark.parametrize(
    ("text", "id"),
    [
        (steps() + "Generated text:\nKilled\n", None),
        (steps() + "=== sample 2 ===\nThe king was\nKilled\nby his own men\n", None),
        (steps() + "Sample:\n" + raised("KeyError: 1") + "How do I mend this?\n", None),
        (steps() + "```python\n" + raised("KeyError: 1") + "```\n", None),
        (steps() + CHILD + "Saving the model\n", None),
        (OVER + CHILD, "completed"),
        (OVER + "Sample: " + raised("KeyError: 1"), "completed"),
        (OVER + "Killed\nin the field\n", "completed"),
        (steps(861, 900) + "Killed\nTraining complete\n", "completed"),
        (steps() + CHILD + CHILD, "exception"),
        (steps() + CHILD + torchrun(1), "exception"),
        (steps() + "Sample:\n" + raised("KeyError: 1"), "exception"),
        (steps() + "Sample:\nOnce upon\n" + raised("KeyError: 1") + "Job ended\n", "exception"),
        (steps() + "Sample:\nOnce upon\nKilled\n(env) ann@box:~$ \n", "killed"),
        (steps() + "Generating samples...\nKilled\nTraining finished\n", "killed"),
        (OVER + "Saving the model\nKilled\n", "killed"),
        (OVER + raised("OSError: disk") + "Done\n", "exception"),
    ],
    ids=range(17),
)
def test_a_sample_or_a_childs_error_is_no_death_where_the_log_shows_that(text, id):
    assert (ending := end_of(text)) is id or ending.id == id


def printed_by(code):
    prelude = "import asyncio, atexit, concurrent.futures, logging, threading, weakref\ndef fail(*_): 1 / 0\n"
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "code",
    [
        "class A: __del__ = fail\nA()",
        "atexit.register(fail)",
        "threading.Thread(target=fail).start()",
        "weakref.finalize(fail, fail)",
        "f = concurrent.futures.Future()\nf.add_done_callback(fail)\nf.set_result(1)",
        "async def f(): fail()\nasync def m(): asyncio.create_task(f()); await asyncio.sleep(0)\nasyncio.run(m())",
    ],
    ids=["finalizer", "atexit", "thread", "weakref", "future", "task"],
)
def test_an_error_that_python_only_reports_is_no_death(code):
    text = printed_by(code)
    assert "ZeroDivisionError" in text
    assert end_of(steps() + text) is None
    assert end_of(OVER + text).summary == "The job finished."


LOGGED = "ERROR:root:upload failed\n"


def test_an_error_that_is_caught_after_the_training_is_told_beside_its_finish():
    text = OVER + LOGGED + raised("OSError: gone", "upload")
    assert end_of(text).id == "completed"
    assert "finished, and then raised OSError" in end_of(text).summary
    assert end_of(text, has_failed=True).id == "exception"


@pytest.mark.parametrize(
    ("text", "has_failed", "is_sure"),
    [
        (raised("OSError: gone", "upload"), False, False),
        (LOGGED + raised("OSError: gone"), False, False),
        (raised("OSError: gone"), False, True),
        (raised("OSError: gone", "upload"), True, True),
        (raised("OSError: gone", "upload") + torchrun(1), False, True),
        (LOGGED + raised("OSError: gone", "main") + raised("OSError: gone"), False, True),
    ],
    ids=range(6),
)
def test_a_last_error_that_may_have_been_caught_says_so(text, has_failed, is_sure):
    ending = end_of(steps() + text, has_failed=has_failed)
    assert (ending.id, "may have caught" not in ending.summary) == ("exception", is_sure)


@settings(max_examples=40, deadline=None)
@given(st.sampled_from(DEATHS), st.sampled_from(LABELS), st.integers(1, 41), st.sampled_from(["\n", "\r\n"]))
def test_a_death_that_steps_follow_is_no_ending(death, label, resumed_at, newline):
    text = labelled(label, f"{steps()}{death}\n{steps(resumed_at, resumed_at + 40)}")
    assert end_of(text.replace("\n", newline)) is None


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from("".join(DEATHS).splitlines()) | st.text(max_size=30), max_size=30), st.booleans()
)
def test_any_jumble_of_lines_gives_short_plain_text_or_nothing(lines, has_failed):
    ending = ending_in("\n".join(lines).encode(errors="replace"), has_failed)
    assert ending is None or (ending.summary.isprintable() and len(ending.summary) < 900)


@pytest.mark.parametrize(
    "message",
    [
        "cannot reach postgres://ann:{}@db:5432/x",
        "403 for https://bucket.example.com/a.tar?X-Amz-Signature={}&b=1",
        "bad header Authorization: Bearer {}",
        "{{'api_key': '{}'}}",
        "Command '['train', '--hf-token', '{}']' failed",
        "WANDB_API_KEY={}",
        "invalid token {}",
        "hf_{}AbCdEfGh is revoked",
        "refused a1B2c3D4e5F6{}",
    ],
)
def test_a_secret_in_a_message_is_masked(message):
    assert "s3cr3t9x" not in masked(message.format("s3cr3t9x"))


def test_an_ordinary_message_stays_whole_and_a_long_one_is_cut():
    message = "no file /data/imagenet2012/train/n01440764/shard00017.tar for Qwen2ForSequenceClassification"
    assert masked(message) == f"“{message}”"
    assert masked("\x07word " * 900) == f"“{('?word ' * 40)[:200]}...”"
