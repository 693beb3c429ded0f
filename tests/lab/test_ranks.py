"""Real torchrun ranks on loopback, watched from their launcher: now, and as they were recorded."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from cloudpulse.analysis.analyze import analyze_files
from tests.lab import storage
from tests.lab.faults import cpu_quota
from tests.lab.job import JOBS, LAB_CPUS, Job, environment, lab_cpus
from tests.lab.trial import watching
from tests.replay import replay_of

RECORDED = Path(__file__).parent / "ranks"
HEALTHY_SECONDS, LONGEST_FAULT_SECONDS = 10, 30
# Each recording's one incident or finding: its kind, cause, ranks and function.
TRUTHS = {
    "balanced": None,
    "balanced_large_model": None,
    "loader_turns_slow": ("drop", "input_starvation", [1], "load_batch"),
    "loader_always_slow": ("finding", "input_starvation", [1], "load_batch"),
    "code_always_slow": ("finding", "job_code", [1], "score_samples"),
    "larger_batches": ("finding", "straggler", [1], None),
    "uneven_batches": ("finding", "straggler", [], None),
    "pinned_beside_neighbours": ("drop", "cpu_affinity", [1], None),
    "always_pinned": ("finding", "cpu_affinity", [1], None),
    "hang": ("stall", "lock_contention", [1], "wait_for_shard"),
    "stopped": ("stall", "straggler", [0], "forward"),
    "four_with_a_stray_barrier": ("stall", "straggler", [2], "sync_metrics"),
    "four_with_two_slow": ("finding", "job_code", [2, 3], "upload_metrics"),
    "lightning_slow_loader": ("finding", "input_starvation", [1], "decode_image"),
    "lightning_slow_code": ("finding", "job_code", [1], "mine_negatives"),
}
# These are of medium confidence, which takes longer to be told than they were recorded for.
NOT_TOLD_LIVE = ("larger_batches", "uneven_batches")


def verdicts(incidents, findings):
    causes = [*((each.kind, each.causes[0]) for each in incidents), *(("finding", each) for each in findings)]
    return [(kind, cause.id, list(cause.ranks), cause.where and cause.where.name) for kind, cause in causes]


@pytest.mark.parametrize(("name", "truth"), TRUTHS.items())
def test_recorded_ranks_get_their_verdict_in_the_report_and_live(name, truth, tmp_path):
    recording = storage.unpacked(RECORDED / name, tmp_path) / "log.csv"
    report, expected = analyze_files([recording]), [truth] if truth else []
    assert verdicts(report.incidents, report.findings) == expected
    assert [row.rank for row in report.ranks if row.blamed] == (truth[2] if truth else [])

    replay = replay_of(recording)
    live = verdicts([incident for _, _, incident in replay.told_of], replay.findings)
    assert live == ([] if name in NOT_TOLD_LIVE else expected)


@contextmanager
def torchrun(folder, *options, ranks=2):
    """Yields the launcher and its ranks once they take steps."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    with (folder / "train.log").open("wb") as log:
        process = subprocess.Popen(
            [*command, JOBS / "ranks.py", *options],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env={**environment(), "GLOO_SOCKET_IFNAME": "lo"},
        )
    launcher = Job(process, folder)
    files = [folder / f"rank{rank}.pid" for rank in range(ranks)]
    with process:
        try:
            launcher.wait_until(lambda: all(file.exists() and file.read_text() for file in files))
            yield launcher, [Job(RankProcess(int(file.read_text())), folder) for file in files]
        finally:
            for member in launcher.processes() if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    member.kill()


class RankProcess(psutil.Process):
    def poll(self):
        return None if self.is_running() else 1


@contextmanager
def slow_loader(rank):
    yield (rank.folder / "rank1.loads").touch


@pytest.mark.lab
@pytest.mark.parametrize(
    ("options", "fault", "truth"),
    [
        (["--paced"], slow_loader, ("input_starvation", 1)),
        ([], lambda rank: cpu_quota(rank, 0.1), ("cpu_quota", 1)),
    ],
    ids=["loader", "quota"],
)
def test_a_silent_rank_that_turns_slow_is_named_from_the_launcher(tmp_path, options, fault, truth):
    if sys.platform != "linux" or len(lab_cpus()) < LAB_CPUS or not find_spec("torch"):
        pytest.skip(f"real ranks need Linux, {LAB_CPUS} CPUs and torch")
    (tmp_path / "job").mkdir()
    with (
        torchrun(tmp_path / "job", *options) as (launcher, ranks),
        fault(ranks[1]) as begin_fault,
        watching(launcher, tmp_path, HEALTHY_SECONDS + LONGEST_FAULT_SECONDS, ends_when_told=True),
    ):
        time.sleep(HEALTHY_SECONDS)
        begin_fault()

    *alerts, last = map(json.loads, (tmp_path / "watch.jsonl").read_text().splitlines())
    for incident in (alerts[-1]["incident"], *last["report"]["incidents"]):
        assert (incident["causes"][0]["id"], incident["causes"][0]["rank"]) == truth
    assert len(last["report"]["incidents"]) == 1
