"""Why a job's GPUs are mostly idle while it trains. A new reason is a function, and its place in `REASONS`."""

from __future__ import annotations

from typing import NamedTuple

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.stepping import Stepping
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import RUN_UNDER_CLOUDPULSE, Fix
from cloudpulse.model.frames import in_backward
from cloudpulse.model.text import duration

# The GPUs of a model that is split by layers work one at a time, so their use adds up to about this.
IN_TURN_PCT = (70, 115)
# Of a step. Starting its kernels takes up to three quarters, and a wait in NCCL keeps the GPU busy.
BEYOND_A_BACKWARD_PASS = 0.85
SEE_WHAT_IT_WAITS_FOR = (
    "Try more loader workers (num_workers) and pin_memory=True. If that changes nothing, try a larger batch, and "
    "fewer .item() calls. To see what it waits for, start its next run as:"
)

# The end of the finding's summary, and its fix.
Reason = tuple[str, Fix]


class Idling(NamedTuple):
    change: Change
    stepping: Stepping
    gpus: int
    # Shares of the time: in training, and with its pauses.
    share: float
    share_throughout: float


def _waits_in_a_rhythm(idle: Idling) -> Reason | None:
    rhythm = idle.stepping.rhythm
    if not rhythm or rhythm.share < idle.share / 2:
        return None
    return f", and once in {rhythm.period} steps it waits about {duration(rhythm.seconds)}", Fix(
        f"See what the loop does every {rhythm.period} steps, such as logging, saving or an optimizer on the CPU, "
        f"and do it less often. If its loader has {rhythm.period} workers, raise num_workers."
    )


def _seldom_trains(idle: Idling) -> Reason | None:
    if not (idle.stepping.share < 1 / 2 < idle.share_throughout and idle.change.rate_during):
        return None
    between = f"{1 - idle.stepping.share:.0%} of the time goes by between runs of steps"
    return _only_a_hint(f"{between}: set persistent_workers=True, and evaluate and save less often.")


def _take_turns(idle: Idling) -> Reason | None:
    if idle.gpus < 2 or not IN_TURN_PCT[0] <= 100 * (1 - idle.share) * idle.gpus <= IN_TURN_PCT[1]:
        return None
    return _only_a_hint(
        'If the model is split by layers (device_map="auto"), its GPUs take turns: use DDP or FSDP.'
    )


def _exchanges_through_the_host(idle: Idling) -> Reason | None:
    if not idle.change.peers or idle.change.samples.share(in_backward) < BEYOND_A_BACKWARD_PASS:
        return None
    return ": the backward pass waits, most likely while the ranks exchange gradients through the host", Fix(
        'Use init_process_group("nccl"), with a GPU for each rank, or accumulate gradients under no_sync().'
    )


def _shown_by_the_budget(idle: Idling) -> Reason | None:
    budget = idle.change.budget
    if not (budget and budget.samples):
        return None
    if budget.share(Phase.MODEL) - (1 - idle.share) < idle.share / 2:
        return "", Fix("Shorten what the budget shows beside the model, or do it while the GPU works.")
    return ": the model's Python code cannot start kernels fast enough", Fix(
        'Give each kernel more work with a larger batch, or use torch.compile(mode="reduce-overhead").'
    )


# The first that fits counts.
REASONS = (_waits_in_a_rhythm, _seldom_trains, _take_turns, _exchanges_through_the_host, _shown_by_the_budget)


def reason_for(idle: Idling) -> Reason:
    return next(filter(None, (reason(idle) for reason in REASONS)), _only_a_hint())


def _only_a_hint(*first: str) -> Reason:
    return "", Fix(" ".join((*first, SEE_WHAT_IT_WAITS_FOR)), RUN_UNDER_CLOUDPULSE)
