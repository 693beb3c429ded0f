"""Simulated runs, compared through the command."""

import json
import math
import random

import numpy as np
import pytest

from cloudpulse.analysis.compare import compare_runs
from cloudpulse.model.records import Gpus, HostFacts, Instance, JobFacts
from cloudpulse.model.run import Progress, Run
from tests.diagnose.changes import profile
from tests.simulated import HEALTHY, QUOTA, START, cloudpulse, write_recording

FORWARD = "train.py:main > train.py:forward"


@pytest.fixture
def run(tmp_path):
    def run(name, rate, values=HEALTHY, stacks=None, packages=None, environment=None, records=()):
        job = JobFacts(START, 7, "train.py", None, environment or {}, packages or {}, {"py-log": ("logs",)})
        profiles = [profile(START + 20, stacks)] if stacks else []
        return write_recording(tmp_path / name, (60, rate, values), records=[job, *profiles, *records])

    return run


def compared(*arguments):
    return json.loads(cloudpulse("compare", "--json", *arguments).stdout)


def named(comparison, kind):
    return {
        each["name"]: (each["a"], each["b"]) for each in comparison["differences"] if each["kind"] == kind
    }


def of_rates(rates):
    steps = np.r_[0, np.cumsum(rates)] + 1
    progress = Progress(np.arange(len(steps), dtype=float), steps, np.zeros(len(steps), dtype=bool))
    return Run("simulated", progress, np.array([]), {}, has_clock=False)


def wandering(seed, rate, seconds=60):
    """A shared machine: a level of its own for each run, and a drift that takes seconds to turn."""
    chance = random.Random(seed)
    level, drift, rates = chance.gauss(0, 0.03), 0.0, []
    for _ in range(seconds):
        drift = 0.9 * drift + chance.gauss(0, 0.015)
        rates.append(rate * math.exp(level + drift + chance.gauss(0, 0.03)))
    return of_rates(rates)


def test_healthy_runs_on_a_wandering_machine_pass_and_a_quarter_lost_fails():
    pairs = range(0, 100, 2)
    alarms = sum(compare_runs([wandering(seed, 20), wandering(seed + 1, 20)]).is_slowdown for seed in pairs)
    caught = sum(compare_runs([wandering(seed, 20), wandering(seed + 1, 15)]).is_slowdown for seed in pairs)
    assert alarms <= 1
    assert caught >= 48


def test_runs_that_could_hide_a_large_loss_say_so():
    comparison = compare_runs([of_rates([20, 12, 25, 14]), of_rates([21, 13, 19, 11])])
    assert not comparison.exceeds_noise
    assert "too short or unsteady" in comparison.warnings[0]


def test_warm_up_is_left_out():
    comparison = compare_runs([of_rates([20] * 30), of_rates([1] * 20 + [8, 14] + [20] * 20)])
    assert comparison.rate_ratio == pytest.approx(1)


def test_a_cost_that_comes_only_now_and_then_counts():
    comparison = compare_runs([of_rates([20] * 120), of_rates(([20] * 4 + [0] * 2) * 20)])
    assert comparison.rate_ratio == pytest.approx(2 / 3, rel=0.05)
    assert comparison.is_slowdown


def test_a_slowdown_within_a_run_is_a_loss_and_not_noise():
    comparison = compare_runs([of_rates([20] * 100), of_rates([20] * 60 + [2] * 40)])
    assert comparison.rate_ratio == pytest.approx(0.64, rel=0.02)
    assert comparison.is_slowdown
    assert "1 slowdown of its own" in comparison.notes[0]


@pytest.mark.parametrize(
    ("rate", "options", "status"),
    [(20, (), 0), (19, (), 0), (15, (), 1), (40, (), 0), (19, ("--wander=2%",), 1)],
)
def test_the_gate_fails_only_for_a_loss_beyond_the_noise(run, rate, options, status):
    result = cloudpulse("compare", "--fail-on-slowdown", *options, run("a.csv", 20), run("b.csv", rate))
    assert result.exit_code == status


def test_a_quota_is_the_cause_and_not_a_package_that_changed_with_it(run):
    a = run("a.csv", 24, HEALTHY, {FORWARD: 40, "logs/x.py:log": 10}, {"py-log": "1"})
    b = run("b.csv", 3, QUOTA, {FORWARD: 40, "logs/x.py:log": 10}, {"py-log": "2"})
    comparison = compared(a, b)
    assert comparison["rate_ratio"] == 0.125
    assert comparison["causes"][0]["id"] == "cpu_quota"
    assert comparison["differences"][0]["kind"] == "signal"
    assert named(comparison, "signal")["cgroup_cpu_limit_cores"] == (None, 0.125)
    assert comparison["time_split"]["throttled"]["during"] == pytest.approx(0.875 / 3, rel=1e-3)
    backwards = compared(b, a)
    assert (backwards["rate_ratio"], backwards["causes"]) == (8, comparison["causes"])


@pytest.mark.parametrize(
    ("gained", "first"),
    [
        ("logs/x.py:on_step > logs/x.py:flush", "py-log"),
        ("logs/x.py:on_step > yaml/x.py:dump", "py-log"),
        ("logs/x.py:on_step > train.py:my_hook", "my_hook"),
        ("other/x.py:report", "report"),
    ],
    ids=["its function", "what it calls", "our callback", "another package"],
)
def test_an_upgrade_leads_only_where_it_answers_for_the_function_that_gained(run, gained, first):
    same = {"yaml": "6", "other": "1"}
    a = run("a.csv", 20, HEALTHY, {FORWARD: 50}, {"py-log": "1", "aaa": "1", **same})
    stacks = {FORWARD: 25, f"train.py:main > {gained}": 25}
    comparison = compared(a, run("b.csv", 10, HEALTHY, stacks, {"py-log": "2", "aaa": "2", **same}))
    assert comparison["differences"][0]["name"] == first
    assert ("py-log" in comparison["causes"][0]["summary"]) == (first == "py-log")


def test_settings_and_machines_are_listed_and_lead_where_nothing_else_does(run):
    def machine(type, gpu):
        host = HostFacts(START, type, "Linux 6.8", "Xeon", 8)
        return [host, Instance(START, f"i-{type}", type), Gpus(START, (gpu, gpu), "550")]

    a = run("a.csv", 20, environment={"OMP_NUM_THREADS": "8"}, records=machine("p4d", "A100"))
    comparison = compared(a, run("b.csv", 10, records=machine("g4dn", "T4")))
    assert named(comparison, "env") == {"OMP_NUM_THREADS": ("8", None)}
    assert named(comparison, "host") == {"instance_type": ("p4d", "g4dn"), "gpu": ("2 x A100", "2 x T4")}
    assert "instance_type is p4d in A and g4dn in B" in comparison["causes"][0]["summary"]


def test_packages_that_only_one_run_recorded_do_not_differ(run):
    comparison = compared(run("a.csv", 20), run("b.csv", 20, packages={"torch": "2"}))
    assert (comparison["differences"], comparison["causes"]) == ([], [])
    assert comparison["notes"] == ["A has no record of its packages, so they are not compared."]


def test_hundreds_of_differences_fit_one_screen_as_plain_text(run):
    def packages(version):
        return {f"package\x1b[2J-{number}": version for number in range(300)}

    a, b = run("a.csv", 24, packages=packages("1")), run("b.csv", 3, QUOTA, packages=packages("2"))
    output = cloudpulse("compare", a, b).stdout
    assert output.startswith("B is 8.0x slower than A: 24 -> 3 it/s.")
    assert len(output.splitlines()) < 24
    assert "\x1b" not in output


def test_epochs_are_not_compared_with_iterations(run, tmp_path):
    epochs = tmp_path / "epochs.log"
    epochs.write_text("".join(f"Epoch {epoch}.000, lr 0.00100, time 87{epoch}.5\n" for epoch in range(1, 6)))
    result = cloudpulse("compare", run("a.csv", 20), epochs)
    assert result.exit_code == 2
    assert "in epoch/s, so their rates cannot be compared" in result.stderr


def test_a_file_without_steps_is_refused(run, tmp_path):
    host = tmp_path / "host.csv"
    host.write_text(
        "time,cpu_steal_pct\n" + "".join(f"2026-01-05T14:00:0{second}Z,1\n" for second in range(9))
    )
    result = cloudpulse("compare", run("a.csv", 20), host)
    assert result.exit_code == 2
    assert "host.csv has no steps" in result.stderr
