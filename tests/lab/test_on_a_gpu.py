"""Recordings of real jobs on an H100. The always-slow jobs of `scripts/scorecard-findings 'gpu_*'` are kept apart."""

from pathlib import Path

import pytest

from cloudpulse.analysis.analyze import analyze_files
from cloudpulse.report.as_json import report_json
from tests.lab import storage
from tests.replay import replayed


@pytest.fixture
def recording(tmp_path):
    return lambda name: storage.unpacked(Path(__file__).with_name("on_a_gpu") / name, tmp_path) / "log.csv"


@pytest.fixture
def report(recording):
    return lambda name: report_json(analyze_files([recording(name)]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        # Another process multiplies matrices. The card then reaches its power cap, which is no cause.
        ("neighbour", "gpu_contention"),
        ("neighbour_after_a_rest", "gpu_contention"),
        # Each sample sleeps for 20 ms, under pin_memory.
        ("loader_sleeps_no_stacks", "input_starvation"),
        ("cpu_neighbours", "cpu_contention"),
        # A metric begins to call .item() 4,000 times a step.
        ("begins_to_read_items", "job_code"),
    ],
)
def test_a_slowdown_gets_its_cause_live_and_afterwards(recording, report, name, cause):
    said = report(name)
    assert [incident["causes"][0]["id"] for incident in said["incidents"]] == [cause]
    assert said["findings"] == []
    assert {told.causes[0].id for _, _, told in replayed(recording(name))} == {cause}


@pytest.mark.parametrize("name", ["healthy_no_stacks", "program_behind_the_gpu", "nccl_one_rank"])
def test_a_job_that_keeps_its_gpu_busy_is_left_alone(report, name):
    said = report(name)
    assert (said["incidents"], said["findings"]) == ([], [])


def test_the_wait_for_pinned_batches_shows_without_stacks(report):
    said = report("few_workers_no_stacks")
    assert [finding["id"] for finding in said["findings"]] == ["input_starvation"]
    # By the job's own timers.
    assert said["budget"]["phases"]["data"] == pytest.approx(0.885, abs=0.05)


@pytest.mark.parametrize(("name", "words"), [("reads_items", "on whole tensors"), ("gloo", '"nccl"')])
def test_an_idle_gpu_is_not_always_put_down_to_small_kernels(report, name, words):
    assert words in report(name)["findings"][0]["fix"]["text"]


def test_a_full_gpu_is_the_ending(report):
    assert report("out_of_memory")["ending"]["id"] == "gpu_out_of_memory"
