"""The processes that analyze: how they are set up, and work on many files spread over the cores."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from cloudpulse.cli.progress_bar import Tally
from cloudpulse.model.errors import CloudPulseError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from cloudpulse.analysis.run_list import Each

# Each holds one run, and a job may be training on this machine.
MOST_WORKERS = 4
# Just under DEFAULT_MMAP_THRESHOLD_MAX of mallopt(3).
LARGEST_REUSED_BYTES = 31 << 20


def prepare_to_analyze() -> None:
    """Before numpy is imported."""
    # Its pool would spin, perhaps on a job's cores, with nothing to do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Huge pages cost more time and memory than they save on arrays that live so briefly.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    # Once glibc has freed a block this large, it reuses smaller ones, and does not fault each array in anew.
    bytes(LARGEST_REUSED_BYTES)
    # Imports and a long sidecar make many objects and no garbage, so collections are wasted, the last one too.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def on_all_cores(tally: Tally) -> Iterator[Each]:
    """No process is started until there is work."""

    @cache
    def pool() -> Executor:
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from multiprocessing import get_context

        # Forking is safe only on Linux, and a spawned Python would import from the current folder.
        made: Executor = ThreadPoolExecutor(1)
        if sys.platform == "linux":
            workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
            made = ProcessPoolExecutor(workers, get_context("fork"), _end_with_parent)
        stack.callback(made.shutdown, cancel_futures=True)
        return made

    def each(doing: str, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        from concurrent.futures import BrokenExecutor

        tally.doing, tally.done, tally.total = doing, 0, len(items)
        try:
            for result in pool().map(work, items):
                tally.done += 1
                yield result
        except BrokenExecutor:
            raise CloudPulseError(
                "A worker was killed, perhaps for lack of memory. Name fewer files."
            ) from None

    with ExitStack() as stack:
        yield each


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()
