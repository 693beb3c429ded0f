"""What reports make of the figures that a job prints. The logs are simulated."""

import random
from datetime import datetime, timedelta

import pytest

from cloudpulse.agent.judge import Judge, StepNews
from cloudpulse.agent.step_cells import StepCells
from cloudpulse.analysis.compare import compare_runs
from cloudpulse.analysis.one_run import analyze_run
from cloudpulse.importers.files import read_run
from cloudpulse.importers.hints import Hints
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import CauseId
from cloudpulse.model.run import Sample
from cloudpulse.model.signals import JOB_CPU, STEP_COLUMNS
from cloudpulse.recording.writer import Recorder
from cloudpulse.steps.reader import StepReader

START = datetime(2026, 1, 5)
RATE, COUNT, AVERAGE = "tok/s {rate:.0f}", "consumed tokens: {tokens}", "tok/s {average:.0f}"
DATA = "data_time: {wait:.3f}"


def log(layout, *levels):
    """Each line's time and text. A level is the steps, and each one's seconds, tokens and wait for data."""
    lines, now, step, tokens, noise = [], 0.0, 0, 0, random.Random(0)
    for steps, seconds, size, wait in levels:
        for _ in range(0, steps, 10):
            took = seconds * noise.uniform(0.98, 1.02)
            now, step, tokens = now + 10 * took, step + 10, tokens + 10 * size
            told = layout.format(rate=size / took, tokens=tokens, average=tokens / now, wait=wait)
            at = START + timedelta(seconds=now)
            lines.append((at.timestamp(), f"{at:%Y-%m-%d %H:%M:%S.%f} step {step}/9000 | {told}\n"))
    return lines


def run_of(tmp_path, lines):
    (path := tmp_path / "train.log").write_text("".join(text for _, text in lines))
    return read_run([path], Hints())


def watch(tmp_path, lines):
    """The incidents as a watcher last told them, its remarks, and its recording."""
    reader, judge, cells, incidents, remarks = StepReader(), Judge([JOB_CPU]), StepCells(), {}, []
    recorder = Recorder.create(path := tmp_path / "log.csv", [*STEP_COLUMNS, JOB_CPU])
    waiting = lines[::-1]
    for now in range(int(lines[0][0]), int(lines[-1][0]) + 2):
        readings = []
        while waiting and waiting[-1][0] <= now:
            written, text = waiting.pop()
            readings += reader.feed(text.encode(), written)
        news = StepNews(now, readings, steps_left=reader.steps_left)
        judge.follow(news)
        values = {JOB_CPU: 1.0, **news.printed}
        incidents |= {each.id: each for _, each in judge.status(Sample(values)).told}
        remarks += filter(None, [judge.remark])
        for time, row in cells.rows(now, readings):
            recorder.write(time, {**values, **row})
    recorder.close()
    return list(incidents.values()), remarks, read_run([path], Hints())


def test_a_printed_wait_gives_a_budget_and_a_finding_with_no_place(tmp_path):
    lines = log(f"{DATA} | {RATE}", (1000, 0.2, 1000, 0.12))
    for run in (run_of(tmp_path, lines), watch(tmp_path, lines)[2]):
        report = analyze_run(run)
        assert report.budget.phases == pytest.approx({Phase.DATA: 0.6, Phase.OTHER: 0.4}, abs=0.02)
        (finding,) = report.findings
        assert (finding.id, finding.where) == (CauseId.INPUT_STARVATION, None)
        assert 1.5 < finding.gain < 2.6
        assert "num_workers=" not in finding.fix.text
        assert report.progress.tokens_per_second == pytest.approx(5000, rel=0.02)
        assert report.progress.steps_left == 8000


@pytest.mark.parametrize(("between", "share"), [("", 0.5), ("Evaluating\n", 0.25)])
def test_an_evaluation_dilutes_the_printed_wait_and_slow_steps_do_not(tmp_path, between, share):
    slow = (10, 20.2, 1, 0.1 if between else 10.1)
    lines = log(DATA, (500, 0.2, 1, 0.1), slow, (500, 0.2, 1, 0.1))
    lines.insert(50, (0, between))
    assert analyze_run(run_of(tmp_path, lines)).budget.share(Phase.DATA) == pytest.approx(share, abs=0.02)


def test_a_short_wait_is_in_the_budget_and_no_finding(tmp_path):
    report = analyze_run(run_of(tmp_path, log(DATA, (1000, 0.2, 1000, 0.02))))
    assert report.budget.share(Phase.DATA) == pytest.approx(0.1, abs=0.01)
    assert not report.findings


@pytest.mark.parametrize(("wait", "cause"), [(0.41, CauseId.INPUT_STARVATION), (0.01, CauseId.UNKNOWN)])
def test_a_drop_is_the_loaders_only_if_the_printed_wait_rose(tmp_path, wait, cause):
    lines = log(DATA, (1000, 0.2, 1000, 0.01), (300, 0.6, 1000, wait))
    (told,), _, recorded = watch(tmp_path, lines)
    assert told.causes[0].id is cause
    for run in (run_of(tmp_path, lines), recorded):
        (incident,) = analyze_run(run).incidents
        assert incident.causes[0].id is cause
        assert incident.budget_before.share(Phase.DATA) == pytest.approx(0.05, abs=0.02)
        assert incident.budget_during.share(Phase.DATA) == pytest.approx(wait / 0.6, abs=0.03)


JUMP = [(1000, 0.2, 1000, 0), (400, 0.7, 4000, 0)]
RAMP = [(600, 0.2, 1000, 0), *((100, 0.2 + 0.04 * rung, 1000 + 250 * rung, 0) for rung in range(1, 13))]


@pytest.mark.parametrize("layout", [RATE, COUNT])
@pytest.mark.parametrize("levels", [JUMP, RAMP])
def test_larger_steps_with_more_tokens_a_second_are_a_note(tmp_path, layout, levels):
    lines = log(layout, *levels)
    incidents, remarks, recorded = watch(tmp_path, lines)
    assert not incidents and "no slowdown" in remarks[0]
    for run in (run_of(tmp_path, lines), recorded):
        report = analyze_run(run)
        assert not report.incidents and not report.shifts
        assert "more tokens a second" in report.notes[0]


@pytest.mark.parametrize("layout", [RATE, COUNT])
def test_a_drop_after_the_steps_grew_is_still_an_incident(tmp_path, layout):
    lines = log(layout, *JUMP, (150, 1.75, 4000, 0))
    (told,), _, _ = watch(tmp_path, lines)
    (found,) = analyze_run(run_of(tmp_path, lines)).incidents
    for incident in (told, found):
        assert incident.start_step == pytest.approx(1400, abs=20)
        assert incident.rate_during == pytest.approx(1 / 1.75, rel=0.1)


@pytest.mark.parametrize("layout", [RATE, COUNT, AVERAGE, "tok/s 5000"])
def test_a_throughput_does_not_excuse_a_true_drop_even_if_it_lags(tmp_path, layout):
    lines = log(layout, (5000, 0.2, 1000, 0), (200, 0.5, 1000, 0))
    incidents, remarks, recorded = watch(tmp_path, lines)
    assert len(incidents) == 1 and not remarks
    for run in (run_of(tmp_path, lines), recorded):
        assert [each.start_step for each in analyze_run(run).incidents] == [pytest.approx(5000, abs=20)]


@pytest.mark.parametrize(("seconds", "size", "ratio"), [(0.5, 4000, 1.6), (0.4, 2000, 1), (0.1, 250, 0.5)])
def test_runs_whose_steps_differ_in_size_are_compared_in_tokens(tmp_path, seconds, size, ratio):
    a, b = (run_of(tmp_path, log(RATE, level)) for level in ((600, 0.2, 1000, 0), (600, seconds, size, 0)))
    comparison = compare_runs([a, b])
    assert (comparison.unit, comparison.is_slowdown) == ("token", ratio < 1)
    assert comparison.rate_ratio == pytest.approx(ratio, rel=0.03)
    assert "compared in tokens" in comparison.notes[0]


def test_the_gap_between_two_logs_has_their_budgets_and_a_gain(tmp_path):
    a, b = (run_of(tmp_path, log(DATA, level)) for level in ((600, 0.2, 1, 0.01), (600, 0.5, 1, 0.31)))
    gap = compare_runs([a, b]).gap
    shares = [budget.share(Phase.DATA) for budget in (gap.budget_before, gap.budget_during)]
    assert shares == pytest.approx([0.05, 0.62], abs=0.02)
    assert gap.causes[0].id is CauseId.INPUT_STARVATION
    assert gap.causes[0].gain == pytest.approx(2.5, rel=0.1)
