"""Chores: what a job does beside training, how each kind shows in a stack, and how to do less of it.

A new kind is one row of `CHORES`, and one case in its test. Findings and incidents both read this table.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from cloudpulse.model.budget import Phase
from cloudpulse.model.frames import Calls, last_own, phase_of
from cloudpulse.model.records import Call, Frame, Switch


class Beside(IntEnum):
    """What else a job must be seen to do, for a chore not to be its very work."""

    NOTHING = 0
    OTHER_WORK = 1
    A_MODEL = 2
    # It takes a good part of the time. Beside a token one, a sleep stands for the model.
    A_REAL_MODEL = 3
    A_FRAMEWORK = 4


@dataclass(frozen=True, eq=False)
class Chore:
    """In a fix, `{it}` is the call, `{at}` and `{guard}` its line, `{n}` how many times less, `{step}` the counter."""

    # A sentence's subject.
    name: str
    fix: str
    # A stack shows it by any of: a frame's `file:function`, what its last line calls, its phase.
    frames: str = ""
    calls: tuple[Call, ...] = ()
    phase: Phase | None = None
    # It counts only where that frame calls the job's own code.
    calls_back: bool = False
    # Where a framework does it, by that framework's frames: the fix with its option. The first that fits counts.
    options: tuple[tuple[str, str], ...] = ()
    beside: Beside = Beside.NOTHING
    # It takes in whatever it calls, the model and the loader too, and is one chore wherever it is called from.
    encloses: bool = False
    # Every job does it now and then, so it must be seen to come back.
    must_recur: bool = False
    # Up to this share of the time it is no fault.
    ordinary: float = 0.0
    # Its fix goes no further than this many times less often.
    most: int = 100
    # It also takes about this share of the backward pass, in C++, where no stack shows it.
    of_backward: float = 0.0
    # The line that turns it on is the one to change, where the source shows it.
    switch: Switch | None = None

    def option_for(self, calls: Calls) -> str | None:
        return _first_fit((*self.options, *(() if self.encloses else _LOGGERS)), calls)


_LIGHTNINGS_LOGGER = r"logger_connector\.py:(log_metrics|update_train_step_metrics)$"
# What a framework's logger calls, of whatever kind, runs as often as the framework logs.
_LOGGERS = (
    (r":_maybe_log_save_evaluate$", "Log {n} times less often: multiply logging_steps by {n}."),
    (
        rf"{_LIGHTNINGS_LOGGER}|device_stats_monitor|lr_monitor",
        "Log {n} times less often: multiply Trainer's log_every_n_steps by {n}.",
    ),
)
# What the step's number is called in the code that a framework calls back.
_COUNTERS = (
    (r"^transformers/trainer_callback\.py", "state.global_step"),
    (r"lightning/.*:_call_callback_hooks$", "trainer.global_step"),
    (r"lightning/", "self.global_step"),
    (r"^fastai/", "self.train_iter"),
    (r"^xgboost/", "epoch"),
    (r"^lightgbm/", "env.iteration"),
)
_LESS_OFTEN = "Run {it} {n} times less often, as under `if {step} % {n} == 0:`{guard}"
_BOOSTERS_EVALUATION = r"xgboost/core\.py:eval_set$|lightgbm/basic\.py:(eval_(train|valid)|_+inner_eval)$"

# A stack's first row counts.
CHORES = (
    Chore(
        "Compiling again and again",
        "Give the compiled function the same shapes at every step, and compile it once, outside the loop.",
        frames=r"torch/_dynamo/(convert_frame|symbolic_convert|output_graph)|torch/_inductor/(compile_fx|graph)"
        r"|torch/jit/_(trace|script)\.py:(trace|script)$|triton/(compiler/|runtime/autotuner\.py:_bench)"
        r"|jax/_src/(compiler\.py|interpreters/(mlir\.py|pxla\.py:compile|partial_eval\.py:trace_to_jaxpr))"
        r"|:func_graph_from_py_func$|numba/core/dispatcher\.py:_compile_for_args$",
        options=(
            (
                r"torch/_(dynamo|inductor)/",
                "Pad the batches to one shape, or use torch.compile(model, dynamic=True), once, outside the "
                "loop. Pass numbers that change as tensors. TORCH_LOGS=recompiles says what changed each time.",
            ),
            (
                r"^jax/",
                "Pad the batches to one shape, call jax.jit once, outside the loop, and keep values that change "
                "out of static_argnums. JAX_EXPLAIN_CACHE_MISSES=1 says what changed each time.",
            ),
            (
                r"^tensorflow/",
                "Use tf.function(reduce_retracing=True) or an input_signature, once, outside the loop, and pass "
                "numbers that change as tensors.",
            ),
        ),
        encloses=True,
        must_recur=True,
    ),
    Chore(
        "Anomaly detection",
        "Turn it off: torch.autograd.set_detect_anomaly(False), and no `with detect_anomaly():`.",
        # It keeps a traceback of each operation.
        frames=r"torch/fx/traceback\.py:format_stack$",
        options=((r"lightning/", "Turn it off: Trainer(detect_anomaly=False)."),),
        encloses=True,
        of_backward=0.6,
        switch=Switch.MAYBE_ANOMALY,
    ),
    Chore(
        "Profiling",
        "Turn the profiler off, or give it a few steps only: schedule(wait=1, warmup=1, active=3, repeat=1).",
        frames=r"torch/(profiler/profiler|autograd/profiler_util)\.py|lightning/.*/profilers/(advanced|pytorch)",
        options=((r"lightning/.*/profilers/", "Turn it off: Trainer(profiler=None)."),),
        encloses=True,
    ),
    Chore(
        "Tracing memory",
        "Take out tracemalloc.start() and its snapshots, and unset PYTHONTRACEMALLOC.",
        frames=r"^tracemalloc\.py",
        encloses=True,
    ),
    Chore(
        "A debugger or tracer",
        "Run the job without it: no debugger attached, no sys.settrace, no @snoop or @profile.",
        frames=r":(trace_dispatch|_?trace_?(func(tion)?|calls|lines)|localtrace\w*)$|^(py)?snoop(er)?/tracer"
        r"|^memory_profiler\.py:trace",
        encloses=True,
    ),
    Chore(
        "Collecting garbage",
        "Take out the gc.collect(){at}. Python collects by itself.",
        frames=r"^(lightning|pytorch_lightning|accelerate)/.*:(garbage_collection_cuda|release_memory)$",
        calls=(Call.COLLECT,),
    ),
    Chore(
        "Emptying the GPU's cache",
        "Take out the empty_cache(){at}. It gives the job itself no more memory.",
        frames=r"^torch/.*:empty_cache$",
        calls=(Call.EMPTY_CACHE,),
        options=((r"accelerate/utils/memory\.py", "Unset torch_empty_cache_steps."),),
    ),
    Chore(
        "Averaging the weights",
        f"{_LESS_OFTEN}, with the decay raised to the power of {{n}}. Update in place, with torch._foreach_lerp_.",
        frames=r":(\w+_)?(ema|polyak)(_\w+)?$|(^|/)(\w+_)?ema(_\w+)?\.py:(update|step)|swa_utils\.py:update_param",
        beside=Beside.A_MODEL,
    ),
    Chore(
        "Saving checkpoints",
        "Save {n} times less often{at}, if you can afford to lose more work in a crash, or else to a faster disk.",
        calls=(Call.SAVE,),
        phase=Phase.CHECKPOINT,
        options=(
            (r":_maybe_log_save_evaluate$", "Save {n} times less often: multiply save_steps by {n}."),
            (
                r"model_checkpoint\.py:on_train_batch_end$",
                "Save {n} times less often: multiply ModelCheckpoint's every_n_train_steps by {n}.",
            ),
            (
                r"model_checkpoint\.py",
                "Save {n} times less often: multiply ModelCheckpoint's every_n_epochs by {n}.",
            ),
            (
                r"xgboost/callback\.py",
                "Save {n} times less often: multiply TrainingCheckPoint's interval by {n}.",
            ),
        ),
        encloses=True,
        must_recur=True,
        most=50,
    ),
    Chore(
        "A custom metric",
        "Use a built-in metric in place of the one{at}, or write it with array operations: it runs at every round.",
        frames=_BOOSTERS_EVALUATION,
        calls_back=True,
        encloses=True,
    ),
    Chore(
        "Evaluation",
        "Evaluate {n} times less often{at}, or on fewer samples.",
        frames=_BOOSTERS_EVALUATION,
        phase=Phase.EVALUATION,
        options=(
            (r":_maybe_log_save_evaluate$", "Evaluate {n} times less often: multiply eval_steps by {n}."),
            (
                r"lightning/.*evaluation_loop",
                "Evaluate {n} times less often: multiply val_check_interval, or check_val_every_n_epoch, by "
                "{n}. Or evaluate on fewer samples, with limit_val_batches.",
            ),
            (
                _BOOSTERS_EVALUATION,
                "It runs at every round. Evaluate on {n} times fewer rows, and not on the training set.",
            ),
        ),
        encloses=True,
        must_recur=True,
        ordinary=0.3,
        most=20,
    ),
    Chore(
        "Running another program",
        f"{_LESS_OFTEN}, or from a thread of its own.",
        frames=r"^subprocess\.py",
        calls=(Call.PROGRAM,),
        beside=Beside.OTHER_WORK,
    ),
    Chore(
        "Waiting for the network",
        f"{_LESS_OFTEN}, or from a thread of its own.",
        frames=r"^(socket|ssl|http/client|urllib/request)\.py|^(urllib3|httpcore|grpc|botocore|redis)/",
        calls=(Call.SOCKET,),
        beside=Beside.OTHER_WORK,
    ),
    Chore(
        "Drawing the progress bar",
        "Draw it less often{at}: tqdm(mininterval=1), and refresh=False in set_postfix and set_description.",
        frames=r"^tqdm/.*:(refresh|display|set_\w+)$|lightning/.*/progress/",
        options=(
            (r"lightning/.*/progress/", "Draw it {n} times less often: TQDMProgressBar(refresh_rate={n})."),
        ),
    ),
    Chore(
        "Computing metrics",
        f"{_LESS_OFTEN}, or compute it once an epoch.",
        frames=r"^(sklearn/metrics|torchmetrics|torcheval|sacrebleu|rouge_score|nltk/translate|scipy/stats)/"
        r"|:_?(compute|calc(ulate)?|update)_(metrics?|accuracy)$",
        beside=Beside.A_MODEL,
    ),
    Chore(
        "Copying objects",
        f"{_LESS_OFTEN}, or copy into tensors that you keep, with copy_().",
        frames=r"^copy\.py:deepcopy$",
        beside=Beside.A_MODEL,
    ),
    Chore(
        "Logging or a callback",
        f"{_LESS_OFTEN}.",
        frames=r"^(matplotlib|seaborn|plotly)/",
        calls=(Call.PRINT,),
        phase=Phase.LOGGING,
        options=(
            (r"wandb/.*torch", "Log {n} times less often: multiply wandb.watch's log_freq by {n}."),
            (
                r"clearml/binding/frameworks/fastai",
                'Turn off ClearML\'s logging of each batch: Task.init(auto_connect_frameworks={{"fastai": False}}).',
            ),
        ),
    ),
    Chore(
        "Waiting for files",
        f"{_LESS_OFTEN}. Or keep the file open, on a local disk, and do not sync it.",
        frames=r"^(shutil|gzip|zipfile|tarfile|glob)\.py|^pathlib.*:(read|write)_(text|bytes)$",
        calls=(Call.FLUSH, Call.FILE),
        beside=Beside.OTHER_WORK,
    ),
    Chore(
        "Sleeping",
        "Take out the sleep{at}. If it waits for something, wait in a thread of its own.",
        calls=(Call.SLEEP,),
        beside=Beside.A_REAL_MODEL,
    ),
)
# Only the GPU's use tells this from a wait for its work, so no stack alone shows it.
TRANSFERS = Chore(
    "Moving values between the GPU and the host",
    "Keep the work{at} on the GPU, on whole tensors: each .item(), .cpu() or .to() stops both. Read the result "
    "once in many steps.",
)
# Any other function. Nothing says whether training needs it.
OTHER = Chore(
    "Work outside the model",
    f"{_LESS_OFTEN}, if training can do without it on the other steps. "
    "If not, make it cheaper, as with array operations in place of Python loops.",
    beside=Beside.A_FRAMEWORK,
)


def chore_of(calls: Calls) -> Chore | None:
    own = last_own(calls)
    shown = {
        chore
        for place, frame in enumerate(calls)
        for chore in _shown_by(frame)
        if place < own or not chore.calls_back
    }
    phase = phase_of(calls)
    if phase is Phase.CHECKPOINT and any(fits(_LIGHTNINGS_LOGGER, frame) for frame in calls):
        # What a logger saves is no checkpoint.
        phase = Phase.LOGGING
    for chore in CHORES:
        if chore in shown or calls[-1].call in chore.calls or (phase and chore.phase is phase):
            return chore
    return None


def counter_for(calls: Calls) -> str:
    return _first_fit(_COUNTERS, calls) or "step"


def _first_fit(rows: tuple[tuple[str, str], ...], calls: Calls) -> str | None:
    return next((text for pattern, text in rows if any(fits(pattern, frame) for frame in calls)), None)


@lru_cache(maxsize=4096)
def _shown_by(frame: Frame) -> tuple[Chore, ...]:
    return tuple(chore for chore in CHORES if chore.frames and fits(chore.frames, frame))


@lru_cache(maxsize=8192)
def fits(pattern: str, frame: Frame) -> bool:
    return re.search(pattern, f"{frame.file}:{frame.name}") is not None
