"""Forms that few files have. All are simulated."""

import json
from datetime import datetime, timedelta
from itertools import product

import numpy as np
import pytest
from pytest import approx

from cloudpulse.importers import text_log
from cloudpulse.importers.files import read_file
from cloudpulse.importers.hints import Hints
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError

pytestmark = pytest.mark.usefixtures("zone")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "file").write_text(text, encoding)
        return read_file(path, Hints())

    return read


def at(seconds):
    return f"{datetime(2026, 1, 5, 12) + timedelta(seconds=seconds):%F %T}"


def rate(run):
    return np.ptp(run.progress.steps) / np.ptp(run.progress.times)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_log_is_read_in_any_encoding(read, encoding):
    text = "".join(f"{at(20 * n)} step {100 * n} coût 0.3\n" for n in range(1, 20))
    assert rate(read(text, encoding)) == approx(5)


def test_skimming_finds_steps_among_lines_that_are_all_different(read, monkeypatch):
    monkeypatch.setattr(text_log, "SKIM_FROM_BYTES", 0)
    words = map("".join, product("ghjkmnqr", repeat=4))
    lines = [
        f"{at(n)} step {n} loss 0.3 {next(words)}\n" if n % 20 == 0 else f"{next(words)}\n"
        for n in range(999)
    ]
    run = read("".join(lines))
    assert (rate(run), run.progress.steps[-1]) == (approx(1), 980)


def test_a_loss_in_a_table_that_turns_to_nan_is_noted(read):
    rows = (f"{at(n)},{n},{'nan' if n >= 30 else 0.5}\n" for n in range(1, 90))
    (note,) = read("time,step,loss\n" + "".join(rows)).notes
    assert "step 30" in note


def test_a_broken_line_of_json_is_left_out_and_named(read):
    lines = [json.dumps({"step": 10 * n, "timestamp": at(n)}) for n in range(1, 20)]
    lines[4] = lines[4][:20]
    run = read("\n".join(lines) + "\n")
    assert rate(run) == approx(10)
    assert any("line 5 is not valid JSON" in warning for warning in run.warnings)


def test_gpus_with_no_index_and_no_time_are_told_apart_by_their_names(read):
    run = read("name, utilization.gpu [%]\n" + "Tesla T4, 90 %\nNVIDIA A10G, 10 %\n" * 4)
    assert [run.columns[signals.for_device(signals.GPU_UTIL, gpu)].mean() for gpu in "01"] == [90, 10]


def test_an_old_sar_has_its_spare_memory_added_up(read):
    head = "Linux 3.10.0 (box) \t2026-01-05 \t_x86_64_\t(8 CPU)\n\n12:00:00 kbmemfree kbbuffers kbcached\n"
    run = read(head + "12:10:00 1024 2048 4096\n12:20:00 1024 2048 1024\n")
    assert run.columns[signals.MEM_AVAILABLE].tolist() == [7, 4]


def results(*labels):
    series = [{"Label": label, "Timestamps": [f"{at(0)}Z"], "Values": [1]} for label in labels]
    return json.dumps({"MetricDataResults": series})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (results("i-0a CPUCreditBalance", "i-0b CPUCreditBalance"), "mixes several instances"),
        ('[{"Timestamp": "2026-01-05T12:00:00Z", "Average": 1, "Unit": "Count"}]', "without --query"),
        ("# hostname;interval;timestamp;CPU;%user[...]\n", "sadf -h"),
        ("time,step\n" + "".join(f"{at(0)},{n}\n" for n in range(9)), "has the same time"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_reason(read, text, reason):
    with pytest.raises(CloudPulseError, match=reason):
        read(text)
