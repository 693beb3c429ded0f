"""`compare` puts a changed option first, and blames no code for a larger batch."""

import json

import pytest

from cloudpulse import compare
from cloudpulse.model.records import JobFacts, StepSource
from tests.diagnose.changes import profile
from tests.simulated import HEALTHY, QUOTA, START, cloudpulse, write_recording

FORWARD = "train.py:main > train.py:forward"


@pytest.fixture
def compared(tmp_path):
    def compared(a, b, *flags):
        files = []
        for name, (rate, options, *rest) in zip("ab", (a, b), strict=True):
            values, stacks = rest or (HEALTHY, {FORWARD: 50})
            records = [JobFacts(START, 7, "train.py", options=options), profile(START + 20, stacks)]
            files.append(write_recording(tmp_path / f"{name}.csv", (60, rate, values), records=records))
        return json.loads(cloudpulse("compare", "--json", *flags, *files).stdout)

    return compared


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("--batch-size", "32", "64"),
        ("--per_device_train_batch_size", "4", "8"),
        ("data.max_seq_length", "512", "1024"),
        ("--gradient_accumulation_steps", "1", "2"),
    ],
)
def test_steps_twice_as_large_are_no_fault_of_the_code(compared, name, a, b):
    small, large = (20, {"--seed": "1", name: a}), (11, {"--seed": "2", name: b})
    found = compared(small, large)
    assert found["differences"][0] == {"kind": "option", "name": name, "a": a, "b": b}
    assert found["verdict"].startswith(
        f"B's steps are 2x as large ({name} {a} -> {b}), so it gets 10% more done"
    )
    (cause,) = found["causes"]
    assert (cause["gain"], cause["where"], found["lost_seconds"]) == (None, None, 0)
    assert compared(large, small)["verdict"].startswith("A's steps are 2x as large")


@pytest.mark.parametrize(
    ("rate", "a", "b"),
    [
        (4, {"--batch-size": "32"}, {"--batch-size": "64"}),
        (10, {"--batch-size": "64"}, {"--batch-size": "32"}),
        (10, {"--eval-batch-size": "32"}, {"--eval-batch-size": "64"}),
        (10, {"--bs": "32", "--accum": "2"}, {"--bs": "64", "--accum": "1"}),
        (10, {"--compile": None}, {}),
    ],
)
def test_an_option_that_does_not_account_for_the_gap_is_first_but_no_excuse(compared, rate, a, b):
    found = compared((20, a), (rate, b))
    assert "slower than A" in found["verdict"]
    assert found["differences"][0]["name"] == next(iter(a))
    assert "A's" in found["causes"][0]["fix"]["text"]


def test_a_quota_stays_the_cause_and_a_seed_does_not_lead(compared):
    found = compared((24, {"--seed": "1"}), (3, {"--seed": "2"}, QUOTA, {FORWARD: 50}))
    assert (found["causes"][0]["id"], found["differences"][0]["kind"]) == ("cpu_quota", "signal")
    assert "--seed" in [each["name"] for each in found["differences"]]


def test_options_that_one_run_did_not_record_do_not_differ(compared):
    assert compared((20, None), (20, {"--batch-size": "64"}))["differences"] == []


def test_redaction_takes_the_options_names(compared):
    found = compared((20, {"--acme-batch": "32"}), (11, {"--acme-batch": "64"}), "--redact")
    assert "acme" not in json.dumps(found)


@pytest.mark.parametrize(
    ("rate", "printed", "unit", "is_slowdown"),
    [
        (11, {}, "it", False),
        (9.5, {}, "it", False),
        # Twice the batch accounts for most of this, and a sixth of the work a second is lost all the same.
        (8.3, {}, "it", True),
        # An epoch is no larger for a larger batch, and a size that is printed says more than an option.
        (11, {}, "epoch", True),
        (11, {"items_per_step": 32}, "it", True),
    ],
)
def test_a_larger_batch_fails_the_gate_only_if_less_gets_done(tmp_path, rate, printed, unit, is_slowdown):
    files = []
    for name, its_rate, size in (("a.csv", 20, "32"), ("b.csv", rate, "64")):
        job = JobFacts(START, 7, "train.py", options={"--batch-size": size})
        records = [job, StepSource(START, "its output", unit=unit)]
        files.append(write_recording(tmp_path / name, (60, its_rate, HEALTHY | printed), records=records))
    result = cloudpulse("compare", "--fail-on-slowdown", "--json", *files)
    assert (result.exit_code, json.loads(result.stdout)["slowdown"]) == (int(is_slowdown), is_slowdown)
    state = "Slower" if is_slowdown else "Larger steps"
    assert f"<b>{state}</b>" in compare(*files).to_html()


def test_longer_sequences_count_where_only_the_samples_are_printed(compared):
    printed = (HEALTHY | {"items_per_step": 32}, {FORWARD: 50})
    found = compared((20, {"--seq-len": "512"}, *printed), (11, {"--seq-len": "1024"}, *printed))
    assert not found["slowdown"]


def test_a_batch_a_hundred_times_larger_is_told_in_plain_digits(compared):
    found = compared((200, {"--batch-size": "1"}), (10, {"--batch-size": "128"}))
    assert found["verdict"].startswith("B's steps are 128x as large")
