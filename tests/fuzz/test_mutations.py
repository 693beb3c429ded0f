"""Damaged files get a report or one clear message. `python -m tests.fuzz.mutate` tries many more."""

import pytest

from tests.fuzz.mutate import analyzed, mutated
from tests.fuzz.samples import SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_is_read_when_whole_and_never_crashes_when_damaged(tmp_path, name):
    report = analyzed(tmp_path, name, SAMPLES[name])
    assert report["progress"] or report["signals"]
    for seed in range(6):
        analyzed(tmp_path, name, mutated(name, seed))


def test_unix_times_of_which_none_is_near_the_median_are_no_clock(tmp_path):
    table = b"timestamp,it/s\n" + b"1,20\n" * 5 + b"3535200000,20\n" * 5
    report = analyzed(tmp_path, "rates.csv", table)
    assert report["progress"]["median_rate"] == 20


def test_an_infinite_run_time_is_no_time(tmp_path):
    state = b'{"log_history": [{"step": 750, "train_runtime": Infinity}]}'
    assert analyzed(tmp_path, "trainer_state.json", state) is None


def test_a_step_older_than_any_job_is_dated_by_its_row(tmp_path):
    recording = SAMPLES["log.csv"].replace(b",0.01,", b",99999999999999,", 1)
    (incident,) = analyzed(tmp_path, "log.csv", recording)["incidents"]
    assert (incident["rate_before"], incident["rate_during"]) == pytest.approx((20, 5), rel=0.01)


def test_durations_too_small_to_divide_by_time_nothing(tmp_path):
    rows = b"".join(b'{"_timestamp": 1e-320, "step": %d}\n' % step for step in range(60))
    assert analyzed(tmp_path, "metrics.jsonl", rows) is None


def test_a_flipped_bit_in_an_events_time_is_skipped_and_told(tmp_path):
    events = bytearray(SAMPLES["events.out.tfevents"])
    events[events.index(b"\x09", len(events) // 6) + 6] ^= 0x40
    report = analyzed(tmp_path, "events.out.tfevents", bytes(events))
    assert report["progress"]["median_rate"] == pytest.approx(20, rel=0.02)
    assert "damaged" in report["warnings"][0]


@pytest.mark.parametrize(
    ("name", "seed"), [("trainer_state.json", 76), ("sadf.csv", 92), ("day.csv", 154), ("sar.log", 346)]
)
def test_no_rows_of_steps_or_an_absurd_value_or_hour_is_no_crash(tmp_path, name, seed):
    report = analyzed(tmp_path, name, mutated(name, seed))
    assert report is None or report["incidents"] == []
