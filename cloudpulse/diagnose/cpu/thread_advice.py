"""How to give a job fewer threads. A count in its code overrides the environment."""

from __future__ import annotations

import math

from cloudpulse.diagnose.change import Change
from cloudpulse.model import signals
from cloudpulse.model.cause import Fix

SET_IN_CODE = {
    "xgboost": "XGBoost's nthread={n} or n_jobs={n}",
    "lightgbm": "LightGBM's num_threads={n} or n_jobs={n}",
    "catboost": "CatBoost's thread_count={n}",
    "sklearn": "n_jobs={n}",
    "joblib": "n_jobs={n}",
    "torch": "torch.set_num_threads({n})",
    "tensorflow": "tf.config.threading.set_intra_op_parallelism_threads({n})",
}
IN_ANY_LIBRARY = "torch.set_num_threads({n}), or n_jobs, nthread or num_threads={n}"
# Their pools are not OpenMP's.
IGNORE_THE_VARIABLES = frozenset(("catboost", "joblib", "tensorflow"))
# A pool of this many times the threads that the environment gives was sized somewhere else.
BEYOND_THE_SETTING = 1.5


def thread_settings(cores: float) -> str:
    threads = whole(cores)
    return f"OMP_NUM_THREADS={threads} MKL_NUM_THREADS={threads} OPENBLAS_NUM_THREADS={threads}"


def whole(cores: float) -> int:
    return max(1, math.floor(cores + 0.05))


def setting_in_code(change: Change, threads: int) -> str:
    return SET_IN_CODE.get(_library(change) or "", IN_ANY_LIBRARY).format(n=threads)


def fewer_threads(change: Change, cores: float | None, busy: float | None) -> Fix:
    """For a job with that many busy threads, which are a library's."""
    if cores is None:
        return Fix(
            "Keep its threads to its cores: with OMP_NUM_THREADS, unless the code sets a count "
            "(torch.set_num_threads, n_jobs, nthread, num_threads)."
        )
    workers = round(change.level(signals.WORKERS))
    in_workers = change.level(signals.WORKER_CPU) + change.level(signals.WORKER_WAIT)
    pool, threads = None if busy is None else busy - in_workers, whole(cores)
    if busy and workers and in_workers > busy / 2:
        pool, threads = in_workers / workers, whole(cores / workers)
        if pool < BEYOND_THE_SETTING:
            return Fix(f"Start fewer worker processes (num_workers, n_jobs): at most {whole(cores)} in all.")
    # Unset, a pool has at most a thread for each of the machine's CPUs.
    given = change.job.count("OMP_NUM_THREADS") or change.level(signals.CPU_COUNT, math.inf)
    in_code = setting_in_code(change, threads)
    if (
        given <= threads
        or (pool or 0.0) > BEYOND_THE_SETTING * given
        or _library(change) in IGNORE_THE_VARIABLES
    ):
        return Fix(f"Lower the thread count in the code, where OMP_NUM_THREADS has no say: {in_code}.")
    return Fix(
        f"If the code sets a thread count, lower it there: {in_code}. If not, before the next start:",
        f"export {thread_settings(threads)}",
    )


def _library(change: Change) -> str | None:
    """The one with a pool that the job is in most, and of two in one stack the inner."""
    for calls, _ in change.samples.counts.most_common():
        for frame in reversed(calls):
            if frame.package in SET_IN_CODE:
                return frame.package
    return None
