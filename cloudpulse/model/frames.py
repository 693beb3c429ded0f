"""What a Python stack frame is part of: the one place that knows the frameworks' files and functions."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache

from cloudpulse.model.budget import Phase
from cloudpulse.model.records import STANDARD_LIBRARY, Call, Frame

# The outermost call first.
Calls = tuple[Frame, ...]

# Every pattern here is searched for in `file:function`.
_TORCH_LOADER = r"torch/utils/data/|torchdata/"
_LOADER = (
    rf"{_TORCH_LOADER}|webdataset/|nvidia/dali/|tensorflow/python/data/|data_adapter|(^|/)datasets/(arrow|iter)"
    r"|fastai/data/|epoch_iterator|(?i:data_?loader)(s?/|\w*\.py:|\w*$)|:_?(next|load|get|fetch|read|make|produce)_(batch|sample|data|example)"
)
_COLLECTIVE = (
    r"torch/distributed/distributed_c10d|horovod/|mpi4py/|deepspeed/comm/"
    r"|torch/nn/parallel/distributed\.py:_distributed_broadcast"
)


def _named_for(words: str) -> str:
    """For that and nothing else: `run_validation_epoch` and `save_best_model`, but not urllib3's `_validate_conn`."""
    other = f"{words}|run|do|on|one|and|end|loop|step|epoch|batch|set|model|state|weights|pretrained|best|last|write"
    return rf":_?(({other})_)*({words})(_({other}))*$"


# A frame's first row counts.
PHASES = (
    # Gradient checkpointing saves no file.
    (Phase.MODEL, r"torch/utils/checkpoint\.py"),
    (Phase.CHECKPOINT, r"torch/serialization\.py:_?save|safetensors/.*:save|torch/distributed/checkpoint/"),
    (Phase.CHECKPOINT, r"model_checkpoint\.py|orbax/|torch/nn/modules/module\.py:state_dict$"),
    # What PIL saves is a picture.
    (Phase.CHECKPOINT, "^(?!.*PIL/).*" + _named_for("save|checkpoints?|ckpt|snapshot|resume|restore")),
    (Phase.EVALUATION, _named_for("eval(uate|uation)?|val(id|idate|idation)?|test|sanity")),
    # A bare `predict` is the forward pass of some models.
    (Phase.EVALUATION, r"evaluation_loop|:estimate_loss$|:_?(predict(ion)?|inference)_(step|loop|epoch)$"),
    (Phase.EVALUATION, r"^lightgbm/basic\.py:(_*inner_eval|eval_train)$"),
    (Phase.DATA, _LOADER),
    (Phase.DATA, r"^xgboost/data\.py|^lightgbm/basic\.py:(construct|_lazy_init)$"),
    (Phase.DATA, r"lightning/.*fetchers\.py|:batch_to_device$"),
    (Phase.COMMUNICATION, f"{_COLLECTIVE}|torch/distributed/algorithms/"),
    # The frameworks run the model itself through "hooks".
    (Phase.MODEL, r"torch/(nn|optim|autograd|amp|distributed|_dynamo|_inductor)/(?!profiler)"),
    (Phase.MODEL, r"^(xgboost/core|lightgbm/basic)\.py:(update|_*boost)$|^fastai/(optimizer|losses)\.py"),
    (Phase.MODEL, r"^fastai/learner\.py:_do_one_batch$|^tensorflow/python/eager/|^(jax|flax|optax)/"),
    (Phase.MODEL, r"(accelerate|deepspeed|diffusers)/.*hook|:_call_(strategy|lightning_module)_hook$"),
    (Phase.LOGGING, r"^(wandb|mlflow|tensorboardX?|comet_ml|neptune|clearml|aim|tqdm|rich|logging|loguru)/"),
    (Phase.LOGGING, r"torch/(utils/tensorboard|profiler)/|lightning/.*/(loggers|logger_connector|progress)/"),
    (Phase.LOGGING, r":_?on_\w+_(begin|start|end)$|:on_(log|step|(before|after)_\w+)$|:after_iteration$"),
    (
        Phase.LOGGING,
        r"^fastprogress/|^fastai/callback/(progress|tensorboard|wandb)|^(xgboost|lightgbm)/callback",
    ),
    (Phase.LOGGING, r"^keras/.*(callbacks/|progbar)|:_maybe_log_save_evaluate$|:after_(batch|epoch|step)$"),
    (Phase.LOGGING, r":(\w+_)?(callback|hook)(s|_fn)?$"),
    # Not every `log_`: `log_softmax` and `log_prob` are the model's.
    (Phase.LOGGING, r":_?log($|_(dict|metric|scalar|stat|hist|grad|weight|param|image|sample|prediction))"),
    (
        Phase.LOGGING,
        r":_?(post|send|push|upload|report|write|record|track|print|plot)_(metric|stats|scalar|hist)",
    ),
    (
        Phase.LOGGING,
        r":_?(log|post|send|report|write|print)_(logs?|loss|losses|progress|status|summary|step)$",
    ),
    (Phase.MODEL, r":(\w+_)?(forward|backward)(_\w+)?$|:_?(compute_loss|loss_fn|zero_grad|clip_grad\w*)$"),
    (Phase.MODEL, r":_?((train|training|optimizer|update)_?)?(one_)?step$|:_?train_on_batch$"),
    # In these frameworks `fit` is the whole loop, whose parts have frames of their own.
    (Phase.MODEL, r"^(?!\w*lightning|fastai/).*:_?(partial_)?fit$"),
    (Phase.MODEL, r"lightning/.*loops/optimization/"),
)
_SEARCHES = [(phase, re.compile(pattern).search) for phase, pattern in PHASES]
# These load batches and run the model too, so they claim all that they call.
ENCLOSING = (Phase.CHECKPOINT, Phase.EVALUATION)

# These do the work that they are given. Whoever calls them chose it.
WORKHORSES = frozenset(
    (STANDARD_LIBRARY, "numpy", "scipy", "pandas", "torch", "jax", "jaxlib", "tensorflow", "keras", "PIL", "tqdm")
)  # fmt: skip
# What these do, where no row above says otherwise, is the training itself.
FRAMEWORKS = frozenset((
    "torch", "torchvision", "transformers", "accelerate", "peft", "trl", "diffusers", "timm", "deepspeed",
    "megatron", "apex", "flash_attn", "xformers", "bitsandbytes", "triton", "einops", "torch_geometric",
    "lightning", "pytorch_lightning", "lightning_fabric", "fastai", "ignite", "composer", "mmengine",
    "ultralytics", "sentence_transformers", "stable_baselines3", "tensorflow", "keras", "tf_keras", "jax",
    "jaxlib", "flax", "optax", "equinox", "haiku", "xgboost", "lightgbm", "catboost", "sklearn",
))  # fmt: skip


def phase_of_frame(frame: Frame) -> Phase | None:
    return _phase_by_name(frame.file, frame.name)


@lru_cache(maxsize=4096)
def _phase_by_name(file: str, name: str) -> Phase | None:
    text = f"{file}:{name}"
    return next((phase for phase, search in _SEARCHES if search(text)), None)


def phase_of(calls: Calls) -> Phase | None:
    """The innermost frame that has a phase decides, unless an outer one claims all that it calls.

    Lightning runs the whole step inside the optimizer, and a loader runs modules that are not the model.
    """
    # Whoever makes the call, its time is the other ranks' doing.
    if _ends_in_a_collective(calls):
        return Phase.COMMUNICATION
    # A progress bar that wraps the job's generator, or a sweep's agent its training, does not make that logging.
    own = last_own(calls)
    found: list[Phase] = []
    claim = None
    for place, frame in enumerate(calls):
        # A script's name says nothing of its parts.
        phase = _phase_by_name(
            "" if frame.file == calls[0].file and not frame.package else frame.file, frame.name
        )
        wraps = place < own or (frame.name == "__iter__" and place < len(calls) - 1)
        # The job's own `fit` is the whole loop, unless it does the work itself.
        is_the_loop = wraps and frame.name == "fit" and not frame.package
        if phase and not is_the_loop and not (phase is Phase.LOGGING and frame.package and wraps):
            found.append(phase)
            if phase is Phase.DATA or (phase is Phase.LOGGING and frame.package is None):
                claim = claim or phase
        if claim is None and (frame.block or frame.call == Call.SAVE) and not _in_a_module(calls[:place]):
            found.append(Phase.CHECKPOINT if frame.call == Call.SAVE else Phase.EVALUATION)
    if enclosing := next((phase for phase in ENCLOSING if phase in found), None):
        return enclosing
    if claim and not trains(calls):
        return claim
    if calls and calls[-1].call in (Call.PRINT, Call.FLUSH):
        return Phase.LOGGING
    if not found and _runs_callbacks(calls[:own]):
        return Phase.LOGGING
    if not found and calls and calls[own].call == Call.COMPUTE:
        return Phase.MODEL
    return found[-1] if found else None


def last_own(calls: Calls) -> int:
    """The place of the innermost call that is the job's own."""
    return max((place for place, frame in enumerate(calls) if frame.package is None), default=0)


def purpose_of(line: Frame, calls: Calls) -> str | None:
    """What a line of this stack spends the time on. In `x = make(n).to(device)` that is the batch while `make` runs."""
    callees = calls[len(calls) - calls[::-1].index(line) :]
    is_in_own_code = any(frame.package is None for frame in callees) and callees[-1].call != line.call
    return line.also if line.also and is_in_own_code else line.call


def _in_code(pattern: str, innermost: int = 0) -> Callable[[Calls], bool]:
    """Whether a stack has such a call: anywhere, or among that many of its innermost."""
    search = re.compile(pattern).search
    matches = lru_cache(maxsize=512)(lambda file, name: search(f"{file}:{name}") is not None)
    return lambda calls: any(matches(frame.file, frame.name) for frame in calls[-innermost:])


# What a thread does or waits on, whatever the phase.
is_importing = _in_code(r"^<frozen importlib\.")
# Without the copy to the device, which also waits for the GPU.
in_a_loader = _in_code(_LOADER)
in_a_torch_loader = _in_code(_TORCH_LOADER)
fetches_samples = _in_code(r"torch/utils/data/_utils/fetch\.py")
takes_a_batch_over = _in_code(r"multiprocessing/reductions?\.py|resource_sharer\.py")
starts_or_ends_workers = _in_code(r"dataloader\.py:_shutdown_workers$|multiprocessing/process\.py:start$")
in_the_trainer = _in_code(r"transformers/trainer\.py")
in_a_collective = _in_code(_COLLECTIVE, 4)
_ends_in_a_collective = _in_code(_COLLECTIVE, 1)
_ends_in_backward = _in_code(r"torch/autograd/(graph|__init__)\.py:\w*backward$", 1)
_ends_in_a_wrapper = _in_code(r"torch/nn/parallel/distributed\.py|torch/distributed/(?!checkpoint)", 1)
in_a_pool_map = _in_code(r"pool\.py:(star)?map$", 5)
in_an_event_loop = _in_code(r"asyncio/base_events\.py:_run_once", 2)
on_a_queue = _in_code(r"queues?\.py:(get|recv)|connection\.py:(_?recv|_?poll)|pool\.py:(next|get)$", 5)
on_a_socket = _in_code(r"(^|/)(socket|ssl|http/client)\.py:|urllib3/|aiohttp/|httpcore/|grpc/", 3)
awaits_a_program = _in_code(r"subprocess\.py:", 4)
talks_to_other_programs = _in_code(r"subprocess\.py|socket\.py|ssl\.py|distributed/")
in_backward = _in_code(r"torch/(_tensor|autograd/__init__)\.py:backward$")
trains = _in_code(r"torch/(_tensor|autograd/__init__)\.py:backward$|torch/optim/.*:(step|wrapper)$")
in_data_parallel = _in_code(r"torch/nn/parallel/distributed\.py")
# LightGBM calls plain functions, of any name, straight from its loop.
_runs_callbacks = _in_code(r"^lightgbm/engine\.py:(train|cv)$")
_in_a_module = _in_code(r"torch/nn/modules/module\.py:_call_impl$")
_reads_a_tensor = _in_code(
    r"lightning\w*/.*:(to_item|_?batch_to(_device)?|move_data_to_device)$|:(_prepare_input|send_to_device|to_detach)$"
    r"|torch/_tensor\.py:__(format|repr|array)__$|torch/_tensor_str|:(synchronize|_maybe_opt_step|block_until_ready)$",
    4,
)
_blocks = _in_code(r"(threading|selectors|subprocess|socket|ssl|popen_fork)\.py:", 1)


def waits_for_the_device(calls: Calls) -> bool:
    """With a GPU, such a call carries the time of all the work that was queued before it."""
    if not calls or in_a_torch_loader(calls):
        return False
    return calls[-1].call == Call.DEVICE or _reads_a_tensor(calls)


def may_meet_other_ranks(calls: Calls) -> bool:
    """With no frame that shows it."""
    return in_backward(calls) or (_ends_in_a_wrapper(calls) and not in_a_collective(calls))


def collective_in(calls: Calls) -> str | None:
    """The call in which a rank that is stuck here waits for the others. DDP's are inside `backward` and `forward`."""
    if in_a_collective(calls):
        called = next(frame for frame in calls if _ends_in_a_collective((frame,)))
        return "forward" if in_data_parallel((called,)) else called.name
    return "backward" if _ends_in_backward(calls) else "forward" if _ends_in_a_wrapper(calls) else None


def is_asleep(calls: Calls) -> bool:
    """As far as a stack shows."""
    return bool(calls) and (calls[-1].call == Call.SLEEP or _blocks(calls) or in_a_collective(calls))
