"""What each ending is called, how a job's output shows it, and what to do. A new one is a row here."""

from __future__ import annotations

import re
import signal as signals
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from cloudpulse.diagnose.remedies import ASK_THE_KERNEL, IN_A_POD, IN_DOCKER, IN_SLURM, RESUME, remedy
from cloudpulse.model.cause import Fix, Need
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.model.site import Site

Id = EndingId

# What the job did, and the fix, where nothing more particular is known.
USUAL: dict[EndingId, tuple[str, Fix | None]] = {
    Id.COMPLETED: ("finished", None),
    Id.UNKNOWN: ("is gone, and nothing says how", None),
    Id.EXCEPTION: ("raised an error", Fix(f"Mend the error, then {RESUME}.")),
    Id.GPU_OUT_OF_MEMORY: (
        "ran out of GPU memory",
        Fix(
            "Lower the batch size and accumulate gradients, or use bf16 or activation checkpointing. If it ran "
            "for long first, look for an unusually large batch, or tensors kept across steps without detach(). "
            "On a shared GPU, see who else holds memory:",
            "nvidia-smi --query-compute-apps=pid,used_memory --format=csv",
        ),
    ),
    Id.OUT_OF_MEMORY: ("ran out of memory", remedy(Need.SOME_MEMORY)),
    Id.KILLED: ("was killed (SIGKILL)", remedy(Need.WHO_KILLED)),
    Id.INTERRUPTED: ("was interrupted", remedy(Need.WHO_STOPPED)),
    Id.CRASHED: (
        "crashed",
        Fix(
            "The fault is in native code. Run it with PYTHONFAULTHANDLER=1 to see the Python line, and check "
            "that its compiled packages were built for this PyTorch and CUDA."
        ),
    ),
    Id.TIME_LIMIT: ("reached its time limit", remedy(Need.TIME)),
    Id.PREEMPTED: (
        "was preempted",
        Fix(f"Nothing is wrong with the job. Save on SIGTERM, have it started again, and {RESUME}."),
    ),
    Id.COLLECTIVE_TIMEOUT: (
        "gave up waiting for another rank",
        Fix(
            "The ranks that say so only waited. Look at one that does not: it hung, died, or took another path "
            "(a save or an evaluation on one rank, fewer batches). `cloudpulse watch` shows where each stands."
        ),
    ),
    Id.WORKER_DIED: (
        "lost a loader worker",
        Fix(
            "Run it with num_workers=0 to see the worker's own error. One that was killed most often ran out of "
            "memory: use fewer workers or a lower prefetch_factor.",
            ASK_THE_KERNEL,
        ),
    ),
}
BY_SIGNAL = {
    "SIGKILL": Id.KILLED,
    **dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS"), Id.CRASHED),
    "SIGXCPU": Id.TIME_LIMIT,
}
MORE_SHARED_MEMORY = remedy(Need.SHARED_MEMORY)
FIX_OF_SIGNAL = {
    "SIGBUS": MORE_SHARED_MEMORY,
    "SIGHUP": Fix(f"Its terminal closed. Start it in tmux or under setsid, and {RESUME}."),
    "SIGINT": Fix(f"If that was not meant, {RESUME}."),
    "SIGILL": Fix("A compiled package needs instructions that this CPU lacks. Install a build for this CPU."),
}
# As shells, Slurm and faulthandler call them.
SIGNAL_WORDS = {
    "Killed": "SIGKILL",
    "Terminated": "SIGTERM",
    "Hangup": "SIGHUP",
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


class Voice(Enum):
    """Who says it, which decides what can overrule it."""

    # The job, or its shell, as it dies.
    JOB = auto()
    # Steps may go on for a while after a scheduler's word.
    SCHEDULER = auto()
    # Under `python -m`, the last lines of a buffered stdout come after the traceback.
    MODULE = auto()
    # Somebody who only saw that another had failed.
    WITNESS = auto()
    # The job may have caught it and gone on.
    DOUBTFUL = auto()


@dataclass(frozen=True)
class Clue:
    """A pattern may have the groups `rank`, `signal`, `status` and `time`. With no id, the signal decides."""

    id: EndingId | None
    pattern: str
    what: str | None = None
    fix: Fix | None = None
    voice: Voice = Voice.JOB
    signal: str | None = None
    details: str = ""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


LOST_A_RANK: dict[str, Any] = {
    "what": "lost another rank",
    "details": ", whose own error is not in this output",
    "fix": Fix("Read the end of each other rank's and host's output: the first to fail has the cause."),
    "voice": Voice.WITNESS,
}
_WORD = "|".join(SIGNAL_WORDS)
_SLURM = r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?CANCELLED AT (?P<time>\S+)"
_WATCHDOG = r"Watchdog caught collective operation timeout|[Ww]atchdog got stuck|Heartbeat monitor timed out"

# Searched for in an error's "Type: message". The first row that fits counts.
ERRORS = (
    Clue(Id.INTERRUPTED, r"^KeyboardInterrupt", signal="SIGINT"),
    Clue(None, r"SignalException: Process \d+ got signal: (?P<signal>\d+)"),
    Clue(Id.INTERRUPTED, r"^\S*SIGTERMException", signal="SIGTERM"),
    Clue(None, r"ProcessExitedException: process (?P<rank>\d+) terminated with signal (?P<signal>\w+)"),
    Clue(None, r"CalledProcessError: .* died with <Signals\.(?P<signal>\w+)"),
    Clue(
        Id.EXCEPTION, r"ChildFailedError|ProcessRaisedException|ProcessExitedException", voice=Voice.WITNESS
    ),
    Clue(Id.EXCEPTION, r"CalledProcessError: .*(?:python|torchrun|deepspeed)", voice=Voice.WITNESS),
    Clue(Id.WORKER_DIED, r"DataLoader worker .*(?:Bus error|shared memory)", fix=MORE_SHARED_MEMORY),
    Clue(Id.WORKER_DIED, r"DataLoader worker \(pid.*(?:killed by signal|exited unexpectedly)"),
    Clue(Id.WORKER_DIED, r"BrokenProcessPool|TerminatedWorkerError|subprocesses has abruptly died"),
    Clue(Id.OUT_OF_MEMORY, r"^ray\.\S*OutOfMemoryError|DefaultCPUAllocator: (?:can't allocate|not enough)"),
    Clue(
        Id.GPU_OUT_OF_MEMORY,
        r"(?i)\b(?:CUDA|HIP|MPS|XPU|NPU|GPU)\b.{0,40}out of memory|^(?:torch|cupy)\S*OutOfMemoryError"
        r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED"
        r"|RESOURCE_EXHAUSTED.{0,60}(?:memory|allocat)|ResourceExhaustedError|OOM when allocating",
    ),
    Clue(
        Id.OUT_OF_MEMORY, r"^(?:[\w.]*\.)?(?:_Array|Arrow)?MemoryError|Cannot allocate memory|std::bad_alloc"
    ),
    Clue(
        Id.COLLECTIVE_TIMEOUT,
        rf"{_WATCHDOG}|Timed out waiting \d+ms for (?:send|recv)|[Tt]imed out (?:initializing process group|after"
        r" \d+ seconds waiting for clients)|failed to pass monitoredBarrier|RendezvousTimeoutError"
        r"|Dist\w+Error: .*(?:[Tt]imeout|timed out)|^RuntimeError: .*Socket Timeout|Barrier timed out",
    ),
    Clue(
        Id.EXCEPTION,
        r"Connection closed by peer|(?:gloo|Dist\w+Error|NCCL).*(?:Connection reset|Broken pipe|[Ff]ailed to recv)"
        r"|NCCL communicator was aborted|ncclRemoteError|remote process exited|Rendezvous(?:Connection|Closed)Error",
        **LOST_A_RANK,
    ),
    Clue(
        Id.EXCEPTION,
        r"NCCL [Ee]rror|nccl\w+Error|Dist(?:Backend|Network)Error",
        fix=Fix(
            "If no other rank failed first, run it with NCCL_DEBUG=INFO, which names the link or the call."
        ),
        voice=Voice.WITNESS,
    ),
    Clue(Id.EXCEPTION, r"shared memory|write to file </torch_", fix=MORE_SHARED_MEMORY),
    Clue(
        Id.EXCEPTION,
        r"No space left|quota exceeded|PytorchStreamWriter failed|unexpected pos \d+ vs",
        fix=Fix(f"The disk or its quota is full. Free some, keep fewer checkpoints, and {RESUME}.", "df -h"),
    ),
    Clue(
        Id.EXCEPTION,
        r"Too many open files|received 0 items of ancdata",
        fix=Fix("Raise the limit on open files, or use fewer loader workers.", 'ulimit -n "$(ulimit -Hn)"'),
    ),
    Clue(
        Id.EXCEPTION,
        r"uncorrectable (?:ECC|NVLink)|fallen off the bus",
        fix=Fix("The GPU is faulty. Move the job to another machine, and report this one.", "nvidia-smi -q"),
    ),
    Clue(
        Id.EXCEPTION,
        r"device-side assert|illegal memory access|unspecified launch failure",
        fix=Fix(
            "A GPU's error shows after the line that caused it: CUDA_LAUNCH_BLOCKING=1 gives the true line. "
            "Most often a label or a token id is out of range."
        ),
    ),
    Clue(
        Id.EXCEPTION,
        r"(?i)\bnan\b|not finite|non-finite|loss scale",
        fix=Fix("Resume from before the loss rose, with a lower learning rate, gradient clipping, or bf16."),
    ),
    Clue(
        Id.EXCEPTION,
        r"^(?:ModuleNotFound|Import)Error",
        fix=Fix("Install it for the Python that runs the job."),
    ),
)

# Searched for in each line that is no part of a traceback, once its labels and stamps are off.
LINES = (
    Clue(Id.TIME_LIMIT, rf"{_SLURM} DUE TO TIME LIMIT", fix=remedy(Need.TIME, IN_SLURM), voice=Voice.SCHEDULER),
    Clue(Id.PREEMPTED, rf"{_SLURM} DUE TO (?:PREEMPTION|JOB REQUEUE)", voice=Voice.SCHEDULER),
    Clue(
        Id.PREEMPTED,
        rf"{_SLURM} DUE TO NODE FAILURE",
        "was ended by its scheduler",
        details=", as a node failed",
        voice=Voice.SCHEDULER,
    ),
    Clue(Id.INTERRUPTED, _SLURM, "was cancelled in Slurm", remedy(Need.WHO_STOPPED, IN_SLURM), voice=Voice.SCHEDULER),
    Clue(Id.TIME_LIMIT, r"^\s*State: TIMEOUT\b", fix=remedy(Need.TIME, IN_SLURM), voice=Voice.SCHEDULER),
    Clue(Id.TIME_LIMIT, r"^\s*Reason: +DeadlineExceeded", fix=remedy(Need.TIME, IN_A_POD), voice=Voice.SCHEDULER),
    Clue(Id.TIME_LIMIT, r"PBS: job killed: walltime|^TERM_RUNLIMIT: ", voice=Voice.SCHEDULER),
    *(
        Clue(
            Id.OUT_OF_MEMORY, pattern, None, remedy(Need.SOME_MEMORY, site), Voice.SCHEDULER, "SIGKILL",
            ", and was killed for it",
        )
        for site, pattern in (
            (IN_SLURM, r"Detected \d+ oom.kill event|^srun: error: .*: Out Of Memory"),
            (IN_SLURM, r"[Ee]xceeded (?:job|step) memory limit|^\s*(?:[Rr]eason|State): +OUT_OF_MEMORY"),
            (IN_A_POD, r"^\s*(?:[Rr]eason|State): +OOMKilled"),
            (IN_DOCKER, r'"OOMKilled": true'),
            (Site(), r"PBS: job killed: v?mem|^TERM_MEMLIMIT: |[Oo]ut of memory: Kill(?:ed)? process \d+"),
        )
    ),
    Clue(
        Id.PREEMPTED,
        r"^TERM_PREEMPT: |^\s*(?:Reason: +(?:Evicted|Preempt)|State: PREEMPTED)|^Host EC2 \(instance \S+ terminated"
        r"|(?i:^(?:received )?(?:an? )?(?:ec2 )?spot (?:instance )?(?:interruption|termination) (?:notice|warning)"
        r"(?: received| detected)?(?:[.:!,]|$))",
        voice=Voice.SCHEDULER,
    ),
    Clue(Id.COLLECTIVE_TIMEOUT, rf"{_WATCHDOG}|Some NCCL operations have failed or timed out"),
    Clue(None, r"Received (?:Signals\.)?(?P<signal>\w+) death signal"),
    Clue(Id.INTERRUPTED, r"^Detected KeyboardInterrupt|^(?:\^C)*KeyboardInterrupt$|\^C$", signal="SIGINT"),
    Clue(None, r"(?:^|SignalInfo: )\*\*\* (?P<signal>SIG[A-Z]+) (?:\(@\w+\) )?received"),
    Clue(
        None, r"(?i)^(?:received|caught|got) (?:signal:? )?(?P<signal>SIG(?:TERM|INT|HUP)|15)\b", voice=Voice.DOUBTFUL
    ),
    # Lightning ends its step, and then exits with no error and a status of 0.
    Clue(Id.INTERRUPTED, r"\[rank: \d+\] Received SIGTERM: 15$", voice=Voice.SCHEDULER, signal="SIGTERM"),
    Clue(None, rf"Fatal Python error: (?P<signal>{_WORD})|Caught signal \d+ \((?P<signal_>{_WORD})"),
    Clue(Id.WORKER_DIED, r"^(?:ERROR: )?Unexpected bus error encountered in worker", fix=MORE_SHARED_MEMORY),
    # A shell's word may follow a bar's last draw directly.
    Clue(None, rf"(?:^|(?<=[\d\]])|(?<=it/s))(?P<signal>{_WORD})(?: +\(core dumped\))?$"),
    Clue(None, rf"(?:: (?:line )?\d+: +\d+|^\[\d+\][+-]?(?: +\d+)?) +(?P<signal>{_WORD})(?:$|  | \(core| python)"),
    Clue(None, rf"^(?P<signal>{_WORD}) +(?:\(core dumped\) |   \S*(?:python|torchrun|accelerate|deepspeed))"),
    Clue(None, r"^zsh: (?P<signal>killed|terminated|segmentation fault|bus error)"),
    # torchrun, Lightning, MPI, srun, DeepSpeed, Docker and Kubernetes.
    Clue(None, r"failed \(exitcode: (?P<status>-?\d+)\) local_rank: (?P<rank>\d+)"),
    Clue(None, r"\[rank: (?P<rank>\d+)\] Child process with PID \d+ terminated with code (?P<status>-?\d+)"),
    Clue(None, r"noticed that process rank (?P<rank>\d+) .* exited on signal (?P<signal>\d+)"),
    Clue(None, r"^= +(?:KILLED BY SIGNAL: (?P<signal>\d+)|EXIT CODE: (?P<status>\d+))"),
    Clue(None, rf"^srun: error: \S+ tasks? \S+ (?:(?P<signal>{_WORD})|Exited with exit code (?P<status>\d+))"),
    Clue(None, r"\] exits with return code = (?P<status>-?\d+)"),
    Clue(None, r"^(?:\S+ exited with code|command terminated with exit code|\s*Exit Code: ) *(?P<status>\d+)$"),
    Clue(None, r"^Process finished with exit code (?P<status>\d+)"),
    Clue(Id.UNKNOWN, r"^The Kernel crashed while executing", "lost its notebook's kernel", voice=Voice.WITNESS),
)  # fmt: skip

# A framework's closing words.
FINISHED = re.compile(
    r"`Trainer\.fit` stopped: `?(?:max_|No training)|^\{'train_runtime': |^Training completed\. Do not forget"
    r"|^\d+ epochs completed in|^\[after training is done\]|^Epoch \d+: early stopping|^Early stopping, best iter"
    r"|^Did not meet early stopping|^Loss for final step|^Training time:? \d+:\d\d|^done training in \d"
)
# A script may say this whatever became of the job.
SAID_TO_BE_OVER = re.compile(
    r"(?i:^\W*(?:(?:training|fine-?tuning) (?:is |has |was )?(?:complete|completed|finished|done|ended)"
    r"|(?:finished|done|completed) training)(?: successfully)?(?:\W*$|[.!] | (?:in|after|at) \d))"
    r"|(?i:(?:^\W*|[,.:;] )(?:early[ -]stopp(?:ing|ed)|stopp(?:ing|ed) early)(?: (?:was )?triggered)?"
    r"(?:[.!]*$| (?:at|after) (?:epoch |step )?\d))"
)


def ending(
    id: EndingId, what: str | None = None, fix: Fix | None = None, details: str = "", **known: Any
) -> Ending:
    """`what` is what the job did, such as "was killed". `known` are the ending's other fields."""
    found = Ending(id, "", **known)
    usual, usual_fix = USUAL[id]
    if found.signal and id in (Id.INTERRUPTED, Id.CRASHED):
        usual += " (Ctrl-C)" if found.signal == "SIGINT" else f" ({found.signal})"
        usual_fix = FIX_OF_SIGNAL.get(found.signal, usual_fix)
    if id is Id.KILLED and not what:
        details = ", and nothing shows by whom"
    return replace(found, what=what or usual, details=details, fix=fix or usual_fix).worded()


def by_signal(name: str, **known: Any) -> Ending:
    return ending(BY_SIGNAL.get(name, Id.INTERRUPTED), signal=name, **known)


def signal_named(text: str) -> str | None:
    """From its name, its number or a shell's word for it."""
    if text.isdecimal():
        return next((each.name for each in signals.Signals if str(each.value) == text), None)
    return (
        text.upper() if text.upper() in signals.Signals.__members__ else SIGNAL_WORDS.get(text.capitalize())
    )
