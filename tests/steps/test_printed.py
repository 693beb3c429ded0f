"""What a job prints beside its steps. The logs are simulated, in the formats of real trainers."""

import json
import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloudpulse.analysis.one_run import analyze_run
from cloudpulse.importers.files import read_run
from cloudpulse.importers.hints import Hints
from cloudpulse.model.signals import DATA_WAIT, PRINTED, SAMPLE_RATE, STEP_SIZE, TOKEN_RATE
from cloudpulse.steps.reader import StepReader
from cloudpulse.steps.tables.stream import steps_in
from cloudpulse.steps.tables.tensorboard import checksum
from cloudpulse.steps.text.marks import MarkReader

START = datetime(2026, 1, 5)


def stamp(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S.%f}"


def finished(tmp_path, content):
    path = tmp_path / "train.log"
    path.write_bytes(content if isinstance(content, bytes) else "".join(content).encode())
    return read_run([path], Hints())


def means(run):
    return {name: np.nanmean(run.columns[name]) for name in PRINTED if name in run.columns}


def means_of(readings):
    told = [reading.printed for reading in readings if reading.printed]
    return {
        name: np.mean(seen) for name in PRINTED if (seen := [each[name] for each in told if name in each])
    }


def logged(layout):
    """A line each ten steps of half a second, and so each five seconds. A step has 64 samples of 100 tokens."""
    return [
        layout.format(step=step, at=stamp(step / 2), samples=64 * step, tokens=6400 * step, kilo=6.4 * step)
        + "\n"
        for step in range(10, 601, 10)
    ]


def live(lines, seconds=5):
    reader = StepReader()
    found = [each for at, line in enumerate(lines) for each in reader.feed(line.encode(), 1e9 + seconds * at)]
    return reader, found


WAITS = {DATA_WAIT: 40}
TOKENS = {TOKEN_RATE: 12_800, STEP_SIZE: 6400}
SAMPLES = {SAMPLE_RATE: 128, STEP_SIZE: 64}
LAYOUTS = [
    (
        "{at} - Epoch(train) [1][{step}/900] lr: 1e-3 eta: 1:00:00 time: 0.500 data_time: 0.200 loss: 1.2",
        WAITS,
    ),
    ("Epoch: [0][{step}/900]\tTime 0.500 (0.500)\tData 0.200 (0.200)\tLoss 1.7 (1.8)", WAITS),
    (
        "Epoch: [0]  [{step}/900]  eta: 0:25:54  loss: 6.9 (6.9)  time: 0.5000  data: 0.2000  max mem: 11557",
        WAITS,
    ),
    (
        "Train: 0 [{step}/900] Time: 0.500s, 128.00/s (0.500s, 128.00/s) LR: 1e-5 Data: 0.200 (0.200)",
        WAITS | SAMPLES,
    ),
    (
        "{at} | Train step {step} Data (t): 0.200 Batch (t): 0.500, 128.0/s, 16.0/s/gpu LR: 0.1",
        WAITS | SAMPLES,
    ),
    ("{at} step: {step} loss: 2.1 tps: 12,800 mfu: 4.8% time_metrics/data_loading(%): 40.0", WAITS | TOKENS),
    ("{at} iter {step}, time (data): 0.500 (0.200)", WAITS),
    ("{at} step {step} | data 200ms | forward 100ms | backward 200ms", WAITS),
    ("{at} step {step} data_wait_time_ms=200 data_load_time=3.1", WAITS),
    ("{at} step:{step} loss:0.3 updt_s:0.300 data_s:0.200", WAITS),
    ("{at} step {step} data_wait_frac 0.40", WAITS),
    ("{at} step {step} time: 5.0 data_time: 2.0", WAITS),
    ("{at} step {step} data_time: 2.0", WAITS),
    (
        " iteration {step}/ 900 | consumed samples: {samples} | elapsed time per iteration (ms): 500.0 |\n"
        "time (ms) | forward-compute: 100.0 | optimizer: 10.0 | batch-generator: 200.0",
        WAITS | SAMPLES,
    ),
    ("{at} step {step} loss 0.3 tok/s 12800 mfu 30", TOKENS),
    ("{at} step {step} | 12.8k tokens/s | 128 samples/s", TOKENS | {SAMPLE_RATE: 128}),
    ("{at} step {step} throughput: 128.0 img/s", SAMPLES),
    ("{at} step={step}, RunningAvgSamplesPerSec=99.0, CurrSamplesPerSec=128.0", SAMPLES),
    ("{at} step {step} | consumed tokens: {tokens}", TOKENS),
    ("{at} step {step} tokens {kilo:.1f}k", TOKENS),
    ("{at} step {step}\n{{'loss': 2.1, 'num_input_tokens_seen': {tokens}}}", TOKENS),
    ("{at} step {step} batch size: 64", {STEP_SIZE: 64}),
    # None of these is the steps' wait or their work.
    ("{at} step {step} loss_data: 0.2 data_loss: 0.2 time: 0.5", {}),
    ("{at} step {step} loss 0.3 data 0.2 pde 0.1", {}),
    ("{at} step {step} data 40% load 0.3 tokens: 6400", {}),
    ("{at} step {step} val_data_time: 0.2 eval_samples_per_second: 90 total_data_time: 0.3", {}),
    ("{at} step {step} worker_loading_s: 0.2 data_time: 900000 data 120 MB/s", {}),
    ("{at} step {step}\nValidation data_time: 0.2, 900 samples/s", {}),
]


@pytest.mark.parametrize(("layout", "expected"), LAYOUTS)
def test_a_logs_figures_are_the_same_live_and_finished(tmp_path, layout, expected):
    lines = logged(layout)
    assert means(finished(tmp_path, lines)) == pytest.approx(expected, rel=0.02)
    assert means_of(live(lines)[1]) == pytest.approx(expected, rel=0.02)
    assert means_of(StepReader().feed("".join(lines).encode(), 2e9)) == pytest.approx(expected, rel=0.02)


def bar(done, total, label="", added=""):
    clock = f"{done // 120:02}:{done // 2 % 60:02}"
    return f"\r{label}{100 * done // total}%|#| {done}/{total} [{clock}<01:00, 2.00it/s{added}]"


def test_figures_may_follow_a_bars_rate(tmp_path):
    draws = [bar(done, 900, added=", data_time=0.2, loss=1, tok/s=1.28e+4") for done in range(2, 400, 2)]
    assert means(finished(tmp_path, draws)) == pytest.approx(WAITS | TOKENS, rel=0.03)


@pytest.mark.parametrize(("every", "first"), [(1, 0), (20, 0), (20, 1)])
@pytest.mark.parametrize("has_average", [True, False])
def test_a_wait_on_each_fourth_step_counts_by_its_time(tmp_path, every, first, has_average):
    waits = np.array([2.0, 0, 0, 0] * 500)
    averages, ends = np.cumsum(waits) / np.arange(1, 2001), np.cumsum(waits + 0.2)
    if not has_average and every > 1:
        waits = np.convolve(waits, np.ones(every) / every)
    lines = [
        f"{stamp(ends[at])} Epoch: [0][{at}/2000] Time {waits[at] + 0.2:.3f} Data {waits[at]:.3f}"
        + f" ({averages[at]:.3f})" * has_average
        + "\n"
        for at in range(first, 2000, every)
    ]
    assert means(finished(tmp_path, lines))[DATA_WAIT] == pytest.approx(100 * 0.5 / 0.7, abs=3)


def test_an_epochs_first_batch_does_not_stand_for_the_steps_before_it(tmp_path):
    lines = [
        f"Epoch: [{epoch}][{at}/391] Time 0.025 ({0.025 + 0.13 / (at + 1):.3f}) "
        f"Data {0.13 * (not at):.3f} ({0.13 / (at + 1):.3f})\n"
        for epoch in range(9)
        for at in range(0, 391, 50)
    ]
    assert means(finished(tmp_path, lines))[DATA_WAIT] < 5


def record(body):
    length = struct.pack("<Q", len(body))
    return length + checksum(length) + body + checksum(body)


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def event(second, step, tag, value, as_tensor):
    number = struct.pack("<f", value)
    scalar = field(8, b"\x08\x01" + field(4, number)) if as_tensor else b"\x15" + number
    counted = bytes([0x10, step & 0x7F | 0x80, step >> 7])
    summary = field(5, field(1, field(1, tag.encode()) + scalar))
    return record(b"\x09" + struct.pack("<d", 1.8e9 + second) + counted + summary)


def metrics(kind):
    rows = [
        {
            "step": step,
            "timestamp": 1.8e9 + step / 2,
            "loss": 1.5,
            "perf/data_time_ms": 200,
            "tokens": 6400 * step,
        }
        for step in range(10, 601, 10)
    ]
    if kind == "csv":
        return "".join(
            ",".join(map(str, cells)) + "\n" for cells in (rows[0], *map(dict.values, rows))
        ).encode()
    if kind == "json":
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    return b"".join(
        event(row["step"] / 2, row["step"], tag, row[tag], kind == "tensors")
        for row in rows
        for tag in list(row)[2:]
    )


@pytest.mark.parametrize("kind", ["csv", "json", "scalars", "tensors"])
def test_a_metrics_files_figures_are_the_same_live_and_finished(tmp_path, kind):
    content, reader = metrics(kind), StepReader()
    assert means(finished(tmp_path, content)) == pytest.approx(WAITS | TOKENS, rel=0.02)
    for mark in steps_in(content).feed(content):
        reader.see("", mark)
    assert means_of(reader.readings(2e9, 0.0)) == pytest.approx(WAITS | TOKENS, rel=0.02)


def passes(draw, epochs, last, header=""):
    ends = [(epoch, 100 if epoch < epochs[-1] else last) for epoch in epochs]
    return [
        text
        for epoch, end in ends
        for text in (header.format(epoch), *(draw(epoch, done) + "\n" for done in range(10, end + 1, 10)))
    ]


def step_line(layout):
    return lambda epoch, done: (
        layout.format(epoch=epoch, done=done, whole=100 * (epoch - 1) + done) + " dt 500ms"
    )


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (logged("{at} step {step}/5000"), 4400),
        (logged("{at} step {step}/600"), None),
        (logged("{at} step {step}"), None),
        ([bar(done, 900) for done in range(2, 401, 2)], 500),
        (
            [bar(done, 900) + "\n{'loss': 1, 'epoch': 1.0}\n" * (done == 200) for done in range(2, 401, 2)],
            500,
        ),
        (passes(lambda _, done: bar(done, 100), [1, 2, 3], 40), None),
        (passes(lambda epoch, done: bar(done, 100, f"Epoch {epoch}: "), [0], 40), None),
        (passes(lambda _, done: bar(done, 100), [1], 40, "Starting epoch {}\n"), None),
        ([bar(0, 9) + "\n", *passes(lambda _, done: bar(done, 100), [1], 40)], None),
        (passes(lambda epoch, done: bar(done, 100, f"Epoch {epoch}/10: "), [1, 2, 3], 40), 760),
        (passes(lambda epoch, done: bar(done, 100, f"Epoch {epoch}/9: "), [0, 1, 2], 40), 760),
        (passes(lambda epoch, done: bar(done, 100, f"Epoch {epoch}/10: "), [0, 1, 2], 40), 760),
        (passes(lambda epoch, done: bar(done, 100, f"Epoch {epoch}/3: "), [0, 1], 40), None),
        (passes(lambda _, done: bar(done, 100), [1, 2, 3], 40, "Epoch {}/10\n"), 760),
        (passes(step_line("Epoch [{epoch}/10], Step [{done}/100]"), [1], 40), 960),
        (passes(step_line("Epoch [{epoch}/10], Step [{whole}/1000]"), [1], 40), None),
        (passes(step_line("Epoch [{epoch}/10], Step [{whole}/1000]"), [1, 2, 3], 40), 760),
        (passes(step_line("Epoch [{epoch}][{done}/100]"), [1, 2, 3], 40), None),
        ([f"Epoch {epoch}/50 took 5.0s\n" for epoch in range(1, 11)], 40),
    ],
)
def test_steps_are_left_only_by_a_total_that_is_the_runs(tmp_path, lines, left):
    assert analyze_run(finished(tmp_path, lines)).progress.steps_left == left
    assert live(lines)[0].steps_left == left


WORDS = "step data data_time time tok/s tokens samples /s batch size ms s % ( ) : = , | b k avg loss 0 1 0.5 1e9 10/20"


@given(
    st.lists(st.lists(st.sampled_from(WORDS.split()), max_size=12), max_size=3), st.sampled_from(["", " "])
)
def test_any_line_gives_only_signals_that_can_be_true(lines, joint):
    text = "\n".join(joint.join(words) for words in lines)
    _, readings = live([f"step {step} {text}\n" for step in range(10, 80, 10)])
    for printed in filter(None, (reading.printed for reading in readings)):
        assert all(0 <= value < np.inf for value in printed.values())
        assert printed.get(DATA_WAIT, 0) <= 100


@given(
    st.sampled_from(["data_time", "Data time", "dataloading", "data wait", "time/data", "avg_reader_cost"]),
    st.sampled_from(["{0}: {1}{2}", "{0}={1} {2}", "{0} ({2}): {1}", "{0}_{2} {1}"]),
    st.sampled_from([("s", 1), ("ms", 1e-3)]),
    st.integers(1, 999),
)
def test_a_wait_is_read_in_any_spelling_and_unit(name, layout, unit, value):
    mark = MarkReader().read(f"step 5 | {layout.format(name, value, unit[0])} | loss 0.3")
    assert mark.figures[0][1] == pytest.approx(value * unit[1])


@pytest.mark.parametrize(
    "layout",
    ["{0},{1},{2}\n", "{1} step {0} data_time: {2:.3f}\n", "{1} step {0} time: {3:.3f} data: {2:.3f}\n"],
)
def test_a_long_file_is_not_read_in_step_with_the_loaders_workers(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("cloudpulse.importers.printed.MOST_ROWS", 1000)
    monkeypatch.setattr("cloudpulse.importers.text_log.SKIM_FROM_BYTES", 0)
    monkeypatch.setattr("cloudpulse.steps.text.skim.WANTED_READINGS", 1000)
    waits = [0.8, 0, 0, 0] * 2000
    ends = np.cumsum(np.add(waits, 0.3))
    lines = [layout.format(10_000 + at, stamp(ends[at]), wait, wait + 0.3) for at, wait in enumerate(waits)]
    run = finished(tmp_path, ["step,timestamp,data_time\n" * ("," in layout), *lines])
    assert means(run)[DATA_WAIT] == pytest.approx(40, abs=5)


def test_a_share_in_percent_is_read_as_one_in_a_growing_table():
    text = b"step,data_wait_share,loss\n1,35%,0.5\n2,35%,0.4\n3,35%,0.3\n"
    assert [mark.figures[0][1] for mark in steps_in(text).feed(text)] == pytest.approx([0.35] * 3)
