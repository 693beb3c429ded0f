"""A core of the scenarios, live. Each runs once, and every test here judges that one trial."""

from dataclasses import replace

import pytest

from tests.lab.scenarios import SCENARIOS
from tests.lab.score import Score, verdict
from tests.lab.trial import run_trial

pytestmark = pytest.mark.lab

# Deep faults and a paced healthy job, since a shared machine's speed wanders by a fifth or more.
CORE = ["healthy_paced", "quota", "neighbours", "threads", "callback_torch"]
LONGEST_FAULT_SECONDS = 30
ONSET_SECONDS = 4
RATE_ERROR = 0.35
# A trial ends some 7 s into its fault, when a bar that draws every third step may owe that many.
UNDRAWN_RATE = 0.5


@pytest.fixture(scope="module", params=CORE)
def score(request, tmp_path_factory):
    scenario, folder = SCENARIOS[request.param], tmp_path_factory.mktemp(request.param)
    if scenario.kind:
        scenario = replace(scenario, faulted_seconds=LONGEST_FAULT_SECONDS, ends_when_told=True)
    run_trial(scenario, folder)
    # pytest shows this beside a failure.
    print(f"Files: {folder}\nTruth: {(folder / 'truth.json').read_text()}")
    return Score.of(scenario, folder)


def test_watch_names_the_cause_while_the_fault_lasts(score):
    # A first alert may be provisional, so each incident is judged by the last word on it.
    incidents = {event["incident"]["id"]: event["incident"] for event in score.events[:-1]}
    assert [verdict(incident) for incident in incidents.values()] == score.expected
    assert len(score.alerts) == len(score.expected)


def test_analyze_gives_the_cause_the_onset_and_the_true_rates(score):
    assert score.verdicts == score.expected
    if score.expected:
        assert abs(score.onset_error) <= ONSET_SECONDS
        assert abs(score.rate_error("rate_before")) <= RATE_ERROR
        during = pytest.approx(score.truth["rate_during"], rel=RATE_ERROR, abs=UNDRAWN_RATE)
        assert score.incident["rate_during"] == during
    else:
        assert score.report["progress"]["median_rate"] == pytest.approx(
            score.truth["rate_overall"], rel=RATE_ERROR
        )


def test_watch_ends_with_the_report_that_analyze_gives(score):
    assert score.events[-1]["event"] == "report"
    assert score.events[-1]["report"]["incidents"] == score.report["incidents"]
