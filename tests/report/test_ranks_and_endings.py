"""What every format shows of a job's ranks and of its ending. The reports are made up."""

from dataclasses import replace

import pytest

from cloudpulse.analysis.analyze import analyze_files
from cloudpulse.analysis.page import page_of
from cloudpulse.endings.output import ending_in
from cloudpulse.endings.table import by_signal, ending
from cloudpulse.model.budget import Budget, FunctionShare, Phase, Place
from cloudpulse.model.cause import CauseId, Confidence
from cloudpulse.model.ending import EndingId
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import JobSummary, RankSummary, Report
from cloudpulse.report import answer
from cloudpulse.report.as_json import dumps, report_json
from cloudpulse.report.markdown import markdown
from cloudpulse.report.redact import Redactor
from cloudpulse.steps.text.own_lines import OwnLines
from tests.report.pages import HOSTILE, steady
from tests.report.test_answer import BUDGET, DROP, FILE, HELD_BACK, LOADER, QUOTA, STEADY, shown

TRACEBACK = f"""Traceback (most recent call last):
  File "{FILE}", line 41, in augment
    raise ValueError(label)
ValueError: patient Jones has no label
"""
RAISED = replace(ending_in(TRACEBACK.encode(), has_failed=True), step=14_926, exit_code=1)


def rank(number, waiting=0.6, **known):
    phases = {Phase.COMMUNICATION: waiting, Phase.MODEL: 0.98 - waiting, Phase.DATA: 0.02}
    return RankSummary(
        number, 4000 + number, f"gpubox{number // 8}", Budget(phases, samples=300), waiting, **known
    )


SLOW = replace(rank(41, 0.0, blamed=True), budget=BUDGET)
UNEVEN = tuple(SLOW if n == 41 else rank(n, 0.58 + n % 5 / 100) for n in range(64))
WAITS = {"stands": Place("train", "/home/maria/train.py", 70), "state": "waiting in `backward`"}
HUNG = tuple(
    replace(each, stands=LOADER.where, state="asleep") if each.blamed else replace(each, **WAITS)
    for each in UNEVEN
)


def table_in(report, **screen):
    lines = shown(report, **screen)
    return lines[next(n for n, line in enumerate(lines) if line.startswith("  Ranks")) :]


def test_a_death_leads_and_what_held_the_job_back_follows():
    assert shown(replace(HELD_BACK, ending=RAISED), width=110)[:6] == [
        "The job raised ValueError at step 14,926, in `augment` (data.py:41).",
        "  Ending    The job raised ValueError in `augment` (data.py:41): “patient Jones has no label”",
        "  Status    exit status 1",
        "  Fix       Mend the error, then resume from the last checkpoint.",
        "",
        "Until then, 9.1 it/s, and it could be up to 2.5x faster: data loading holds it back.",
    ]


@pytest.mark.parametrize("kind", [each for each in EndingId if each not in ("completed", "unknown")])
def test_each_death_heads_even_a_report_with_no_steps(kind):
    report = Report(None, (), ending=ending(kind, rank=1))
    text = " ".join(" ".join(shown(report)).split())
    assert text.startswith("Rank 1 ")
    assert report.ending.fix.text in text
    assert "No rate" not in text
    assert f"(`{kind}`)" in markdown(report)
    assert report_json(report)["ending"]["id"] == kind


def test_a_job_that_died_is_not_called_healthy_and_one_that_finished_keeps_its_verdict():
    healthy = replace(STEADY, budget=BUDGET)
    assert "healthy" not in "".join(shown(replace(healthy, ending=by_signal("SIGKILL"))))
    first, *rest = shown(replace(healthy, ending=ending(EndingId.COMPLETED, step=600)))
    assert first == shown(healthy)[0]
    assert "  Ending    The job finished (step 600)." in rest


def test_64_ranks_take_two_rows_and_the_odd_one_is_first():
    assert table_in(replace(STEADY, ranks=UNEVEN), width=110) == [
        "  Ranks     rank        host     waits  data  model  logging",
        "            41 (slow)   gpubox5     0%   58%    33%       7%",
        "            0-40,42-63  8 hosts    60%    2%    38%       0%",
    ]
    assert max(map(len, table_in(replace(STEADY, ranks=UNEVEN), width=50))) <= 50


def test_a_hang_shows_where_each_group_stands():
    assert table_in(replace(STEADY, ranks=HUNG)) == [
        "  Ranks     rank        host     stands",
        "            41          gpubox5  asleep, at `augment` (data.py:41)",
        "            0-40,42-63  8 hosts  waiting in `backward`, at `train` (train.py:70)",
    ]


def test_ranks_that_all_differ_still_fit_and_ranks_that_are_alike_take_a_line():
    spread = tuple(rank(n, n * 7 % 64 / 70) for n in range(64))
    apart = tuple(rank(n, stands=Place("f", "t.py", n + 1), state="asleep") for n in range(64))
    assert len(table_in(replace(STEADY, ranks=spread))) <= 5
    assert table_in(replace(STEADY, ranks=apart))[5:] == ["            and 60 more"]
    assert table_in(replace(STEADY, ranks=tuple(rank(n, 0.04) for n in range(8))), width=100) == [
        "  Ranks     8 ranks on gpubox0, all alike; each waits for the others 4% of the time"
    ]


@pytest.mark.parametrize(
    ("cause", "named"),
    [
        (replace(LOADER, rank=1, ranks=(1,)), "`augment` on rank 1"),
        (replace(QUOTA, rank=5, ranks=(4, 5, 6, 7)), "its CPU quota on ranks 4-7"),
        (replace(QUOTA, id=CauseId.STRAGGLER, rank=0), "rank 0"),
    ],
)
def test_the_verdict_names_the_rank(cause, named):
    assert answer.verdict(replace(STEADY, incidents=(replace(DROP, causes=(cause,)),))).endswith(f" {named}.")
    assert f": {named} holds it back" in answer.verdict(replace(STEADY, findings=(replace(cause, gain=2),)))


def test_every_format_can_be_redacted_and_keeps_outside_text_as_text(tmp_path):
    base = analyze_files([steady(tmp_path)])
    report = replace(base, ranks=HUNG, ending=RAISED, job=JobSummary("train.py", 7, "gpubox0"))
    redactor = Redactor(report)
    clean = redactor(report)
    for text in (
        "".join(shown(clean)),
        markdown(clean),
        dumps(report_json(clean)),
        page_of(report, redactor),
    ):
        assert "ValueError" in text
        assert "waiting in" in text
        assert [word for word in ("maria", "secret_project", "Jones", "gpubox") if word in text] == []
    hostile = replace(report, ending=replace(RAISED, summary=HOSTILE), ranks=(replace(SLOW, state=HOSTILE),))
    assert "<img" not in page_of(hostile)


def test_a_verdict_with_much_to_say_stays_within_100_columns():
    cause = replace(LOADER, confidence=Confidence.MEDIUM, rank=12)
    swings = replace(
        DROP, kind=Kind.FLAPPING, rate_before=2090, rate_during=683, lost_cost=12.5, causes=(cause,)
    )
    assert answer.verdict(replace(HELD_BACK, incidents=(swings,))) == (
        "Slowdown, on and off: 3.1x slower, 60 s ($12.50) lost so far, probably in `augment` on rank 12."
    )


def test_a_frameworks_part_of_the_model_is_not_among_the_costliest():
    inner = FunctionShare("forward", "transformers/pytorch_utils.py", None, "transformers", Phase.MODEL, 0.3)
    report = replace(STEADY, budget=replace(BUDGET, functions=(*BUDGET.functions, inner)))
    assert "  Costliest 55% `augment` (data.py:41)" in shown(report)


def test_a_log_that_holds_such_a_report_has_no_steps_or_errors_from_it():
    own = OwnLines()
    assert all(own.has(line) for line in shown(replace(HELD_BACK, ending=RAISED, ranks=UNEVEN)) if line)
