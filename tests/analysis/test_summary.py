"""The overall rate: steps over the wall time."""

from datetime import datetime, timedelta

import pytest

import cloudpulse
from cloudpulse.analysis.one_run import analyze_run
from cloudpulse.importers.files import read_run
from cloudpulse.importers.hints import Hints


def lines(steps, start):
    """Ten steps a second."""
    began = datetime(2026, 1, 5) + timedelta(seconds=start)
    return [f"{began + timedelta(seconds=(s - steps[0]) / 10)} step {s} loss 0.5\n" for s in steps]


def progress(tmp_path, *logs):
    paths = [tmp_path / f"{number}.log" for number in range(len(logs))]
    for path, log in zip(paths, logs, strict=True):
        path.write_text("".join(log))
    return analyze_run(read_run(paths, Hints())).progress


def test_evaluations_count_in_the_overall_rate_and_not_in_the_median(tmp_path):
    log = []
    for part in range(4):
        log += [*lines(range(part * 1000 + 10, part * 1000 + 1001, 10), part * 200), "Evaluating\n"]
    found = progress(tmp_path, log)
    assert found.median_rate == pytest.approx(10, rel=0.01)
    assert found.overall_rate == pytest.approx(3990 / 699, rel=0.01)


@pytest.mark.parametrize(("resumed_at", "later"), [(810, 900), (1010, 40_000)])
def test_the_time_until_a_restart_is_not_the_jobs(tmp_path, resumed_at, later):
    first, second = lines(range(10, 1001, 10), 0), lines(range(resumed_at, 3000, 10), later)
    for logs in ([[*first, "Resuming from last.ckpt\n", *second]], [first, second]):
        assert progress(tmp_path, *logs).overall_rate == pytest.approx(10, rel=0.02)


def test_a_log_with_no_clock_gives_the_mean_of_its_steps(tmp_path):
    log = [f"step {step} step_time {0.5 if step % 10 else 5.5}\n" for step in range(201)]
    assert progress(tmp_path, log).overall_rate == pytest.approx(1, rel=0.02)


def write_steps(path, first_day, steps):
    began = datetime(2026, 1, 1) + timedelta(days=first_day)
    path.write_text("".join(f"{began + timedelta(seconds=n):%F %T} step {n} loss 0.5\n" for n in steps))
    return path


@pytest.mark.parametrize(("days_later", "is_one_run"), [(2, True), (400, False)])
def test_logs_whose_counts_fit_are_one_run_unless_they_are_months_apart(tmp_path, days_later, is_one_run):
    first = write_steps(tmp_path / "a.log", 0, range(1, 100))
    second = write_steps(tmp_path / "b.log", days_later, range(100, 200))
    assert isinstance(cloudpulse.analyze(first, second), cloudpulse.Report) is is_one_run


@pytest.mark.parametrize(("last_words", "steps_left"), [("", 900), ("{'train_runtime': 100.0}\n", None)])
def test_a_job_that_finished_early_has_no_steps_left(tmp_path, last_words, steps_left):
    bars = (f"\r{n / 10:3.0f}%| | {n}/1000 [{n // 60:02}:{n % 60:02}<15:00,  1.00it/s]" for n in range(101))
    (log := tmp_path / "train.log").write_text("".join(bars) + "\n" + last_words)
    assert cloudpulse.analyze(log).progress.steps_left == steps_left


@pytest.mark.parametrize(("silence", "ends"), [(1, "over 30 s."), (6, ", but then no step for 6 s.")])
def test_a_silence_at_the_end_that_is_too_short_for_a_stall_is_still_told(tmp_path, silence, ends):
    rows = (f"2026-01-05T10:00:{n:02}Z,{20 * min(n, 30)},{max(n - 30, 0)}\n" for n in range(31 + silence))
    (path := tmp_path / "log.csv").write_text("time,step,step_age_s\n" + "".join(rows))
    report = cloudpulse.analyze(path).to_dict()
    assert report["incidents"] == [] and report["verdict"].endswith(ends)
