"""Simulated logs in which the counter, its clock or its end could be mistaken."""

from datetime import datetime, timedelta
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import cloudpulse
from cloudpulse.steps.counters import CounterSet
from cloudpulse.steps.finished import training_in
from cloudpulse.steps.mark import Mark, Measure, Purpose, Timing
from cloudpulse.steps.reader import StepReader
from cloudpulse.steps.text.marks import MarkReader
from cloudpulse.steps.timing import rate_of
from tests.steps.draws import Screen, rates

START = datetime(2025, 6, 2, 9)


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.fixture
def analyze(tmp_path):
    def analyze(*lines):
        (tmp_path / "train.log").write_text("".join(f"{line}\n" for line in lines))
        return cloudpulse.analyze(tmp_path / "train.log")

    return analyze


def kinds(report):
    return [incident.kind for incident in report.incidents]


def live(timed_lines):
    reader = StepReader()
    return [r for seconds, line in timed_lines for r in reader.feed(f"{line}\n".encode(), seconds)]


def steady(total="/9000", first=0):
    """Ten steps a second, until 300 s after START."""
    return [f"{at(5 * n)} iter {first + 50 * n}{total} loss 0.4" for n in range(1, 61)]


@pytest.mark.parametrize(
    ("total", "later"),
    [
        ("/9000", [(1200, "rank 3 lost its connection")]),
        ("/9000", [(600, "still waiting for rank 3"), (1200, "still waiting for rank 3")]),
        ("", [(1200, "Watchdog caught collective operation timeout")]),
        ("/9000", [(301, "Saving checkpoint"), (1200, "barrier timed out")]),
    ],
)
def test_later_stamps_show_a_hang_at_the_end(analyze, total, later):
    (incident,) = analyze(*steady(total), *(f"{at(seconds)} {words}" for seconds, words in later)).incidents
    assert (incident.kind, incident.lost_seconds) == ("stall", approx(900, abs=10))


def test_a_last_line_with_no_line_end_shows_a_hang_too(tmp_path):
    (tmp_path / "train.log").write_text("\n".join([*steady(), f"{at(1200)} still waiting"]))
    assert kinds(cloudpulse.analyze(tmp_path / "train.log")) == ["stall"]


@pytest.mark.parametrize(
    ("total", "later"),
    [
        ("/3000", [(1200, "bye")]),
        ("", [(1200, "bye")]),
        ("/9000", [(301, "Early stopping"), (1200, "bye")]),
        ("/9000", [(301, "Running the final evaluation"), (1200, "top-1 0.81")]),
        ("/9000", [(1200, "Saved the model")]),
        ("/9000", [(302, "RuntimeError: no memory"), (1200, "starting, with a timeout of 30 min")]),
        ("/9000", [(90_000, "reading the settings")]),
    ],
)
def test_an_ordinary_ending_is_no_stall(analyze, total, later):
    assert not analyze(*steady(total), *(f"{at(seconds)} {words}" for seconds, words in later)).incidents


@pytest.mark.parametrize(
    "opening", ["Restoring from ckpt-5000", "resumed at epoch 3", "Loading checkpoint a.pt"]
)
@pytest.mark.parametrize("first", [5000, 900_000])
def test_a_resumed_run_can_start_slowly(analyze, opening, first):
    (incident,) = analyze(f"{at(-1000)} {opening}", *steady("", first)).incidents
    assert (incident.kind, incident.lost_seconds) == ("slow_start", approx(1000, abs=10))


@pytest.mark.parametrize("words", [("frozen step", "step"), ("stage one iter", "stage two iter")])
def test_a_count_goes_on_when_the_words_before_it_change(analyze, words):
    times = accumulate([5] * 60 + [20] * 30)
    lines = [
        (seconds, f"{at(seconds)} {words[n > 60]} {10 * n} loss 0.3") for n, seconds in enumerate(times, 1)
    ]
    (incident,) = analyze(*(line for _, line in lines)).incidents
    assert incident.start_step == approx(600, abs=10)
    assert rates(live(lines)) == approx([2] * 59 + [0.5] * 30)


def test_a_line_in_other_words_now_and_then_does_not_split_the_count(analyze):
    lines = steady("")
    lines.insert(29, f"{at(150)} reached iter 1500 loss 0.4")
    report = analyze(*lines)
    assert (report.progress.readings, report.warnings) == (60, ())


def test_live_a_bar_for_each_file_leaves_room_for_the_training():
    screen = Screen()
    for file in range(20):
        screen.bar([9] * int(30 * 1.3**file % 400 + 30 + file), "Downloading", total=int(500 * 1.3**file))
    for epoch in range(3):
        for step in range(1, 21):
            screen.now += 1
            screen.write(f"step {20 * epoch + step} loss 0.3\nEpoch {epoch}\n")
    assert rates(screen.live())[-50:] == approx([1] * 50)


def test_the_time_left_tells_growing_epochs_from_a_running_total(analyze):
    assert analyze(
        *(f"Epoch {n}/20 time {45.0 * n}s eta {45 * n * (20 - n)}s" for n in range(1, 16))
    ).incidents
    assert not analyze(
        *(f"Epoch {n}/20 time {45.0 * n}s eta {45 * (20 - n)}s" for n in range(1, 16))
    ).incidents


def test_durations_of_a_few_digits_are_called_rough(analyze):
    assert "rough" in analyze(*(f"Epoch {n} took 2s" for n in range(1, 30))).warnings[0]


def test_another_phase_that_is_left_out_is_named(analyze):
    first = [f"{at(5 * n)} pretrain step {10 * n} loss 0.3" for n in range(1, 100)]
    second = [f"{at(500 + 20 * n)} finetune step {10 * n} loss 0.3" for n in range(1, 20)]
    assert "another count of steps, at 0.5" in analyze(*first, *second).warnings[0]


@pytest.mark.parametrize(("ahead", "joins"), [(0, 0), (5000, 0), (0, 200)])
def test_two_writers_in_one_log_are_not_mixed(analyze, ahead, joins):
    fast = [(2.0 * n, ahead + 40 * n) for n in range(1, 300)]
    slow = [(joins + 0.5 + 5 * n, 20 * n) for n in range(1, 80)]
    lines = [(seconds, f"{at(seconds)} step {step} loss 0.3") for seconds, step in sorted(fast + slow)]
    report = analyze(*(line for _, line in lines))
    assert (report.progress.median_rate, kinds(report)) == (approx(20, rel=0.02), [])
    assert "another count of steps, at 4" in report.warnings[-1]
    assert rates(live(lines))[-200:] == approx([20] * 200)


@pytest.mark.parametrize("form", ["Epoch {n} epoch_time={s}", "[{n}/15] loss 0.2, time per epoch: {s} sec"])
def test_an_epochs_own_time_is_no_running_total_however_it_grows(analyze, form):
    assert analyze(*(form.format(n=n, s=45.0 * n) for n in range(1, 16))).incidents


def test_a_rising_time_whose_words_suggest_one_epoch_is_a_named_doubt(analyze):
    report = analyze(*(f"Epoch {n} took {45.0 * n}s" for n in range(1, 16)))
    assert "running total" in report.warnings[0]


@pytest.mark.parametrize(("each", "stride"), [(1.7, 50), (40.0, 1)])
def test_a_total_at_the_end_settles_what_a_plain_time_covers(analyze, each, stride):
    lines = [f"iter {50 * n} loss 0.3 time {each}" for n in range(1, 41)]
    report = analyze(*lines, f"Total training time: {40 * each * 50 / stride:.1f} s")
    assert (report.progress.median_rate, report.warnings) == (approx(stride / each), ())


def test_times_cannot_add_up_to_more_than_the_stamps_around_them(analyze):
    # A running total that goes on from an earlier run, too short to look like one.
    lines = [f"epoch {n} time {900 + 20 * n}.0" for n in range(1, 9)]
    report = analyze(f"{at(0)} starting", *lines, f"{at(170)} bye")
    assert report.progress.median_rate == approx(1 / 20)


@pytest.mark.parametrize("interval", [25, 80, 200])
def test_a_clock_of_whole_minutes_hides_no_drop_and_invents_none(analyze, interval):
    times = accumulate([interval] * 120 + [3 * interval] * 30)
    report = analyze(*(f"{at(s):%Y-%m-%d %H:%M} step {100 * n} loss 0.3" for n, s in enumerate(times, 1)))
    (incident,) = report.incidents
    assert (incident.start_step, incident.rate_before) == approx((12_000, 100 / interval), rel=0.05)


@pytest.mark.parametrize("form", ["Epoch {n} took {s}s", "Epoch {n}/200\n50/50 - {s}s - loss: 0.3"])
@pytest.mark.parametrize(("before", "after", "drops"), [(1, 2, 0), (2, 3, 0), (1, 4, 1), (9, 14, 1)])
def test_whole_seconds_show_only_a_change_that_rounding_cannot_make(analyze, form, before, after, drops):
    report = analyze(*(form.format(n=n, s=before if n < 100 else after) for n in range(1, 200)))
    assert len(report.incidents) == drops


@pytest.mark.parametrize("shown", [round, int])
@pytest.mark.parametrize(("first", "stride"), [(0, 200), (0, 250), (41_300, 100), (7000, 400), (0, 2000)])
def test_a_rounded_counter_gives_the_true_rate_throughout(shown, first, stride):
    counters = CounterSet()
    for step in range(first + stride, first + 100 * stride, stride):
        value, grain = (step, 1) if step < 1000 else (1000 * shown(step / 1000), 1000)
        counters.see("", Mark("step", value, stamp=step / 7, grain=grain))
    readings = training_in(counters).readings
    assert rate_of(readings) == approx(7, rel=0.05)
    assert min(rates(readings)) > 7 * 0.75


def test_a_bar_that_prepares_gives_way_to_lines_that_count_steps(analyze):
    screen = Screen().bar([50] * 30_000)
    for n in range(1, 30):
        screen.now += 5
        screen.write(f"{at(5 * n)} step {10 * n} loss 0.3\n")
    assert analyze(b"".join(text for _, text in screen.writes).decode()).progress.median_rate == approx(2)
    assert rates(screen.live())[-20:] == approx([2] * 20)


@pytest.mark.parametrize(("between", "total"), [(10, 100), (40, 4000)])
def test_long_evaluations_within_one_bar_never_pass_for_the_training(analyze, between, total):
    screen, reader = Screen(), StepReader()
    began = screen.now
    for step in range(1, 4 * between + 1):
        screen.now += 1
        screen.draw(step, total, began)
        if step % between == 0:
            screen.bar([2] * 300)
    found = rates(screen.live(reader))
    assert (found, reader.corrections) == (approx([1] * len(found)), 0)
    assert analyze(b"".join(text for _, text in screen.writes).decode()).progress.median_rate == approx(
        1, rel=0.05
    )


def test_live_the_time_of_an_announced_checkpoint_is_no_steps():
    lines = [(n + 11.0 * (n > 20), f"step {10 * n}") for n in range(1, 40)]
    lines.insert(20, (20.1, "Saving checkpoint"))
    assert rates(live(lines)) == approx([10] * 37)


def test_columns_are_ranked_as_lines_are():
    counters, rows = CounterSet(), range(1, 2001)
    checks = rows[99::100]
    counters.see_column(Mark("epoch", 0), checks, [row // 100 for row in checks], [row / 4 for row in checks])
    counters.see_column(
        Mark("step", 0, role=Purpose.ASIDE), rows, [9 * r for r in rows], [r / 4 for r in rows]
    )
    counters.see_column(Mark("batch", 0), rows, [(r - 1) % 100 + 1 for r in rows], [r / 4 for r in rows])
    training = training_in(counters)
    assert (training.counter.first.name, training.readings[-1].step) == ("batch", 2000)
    assert rate_of(training.readings) == approx(4)


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(1, 12)), min_size=1, max_size=6), st.integers(0, 30)
)
def test_a_column_gives_the_rows_that_its_sightings_would_one_by_one(passes, pause):
    counts = [first + 5.0 * n for first, rows in passes for n in range(rows)]
    places, took = range(1, len(counts) + 1), Timing(Measure.STEP, "time")
    whole, singly = CounterSet(), CounterSet()
    whole.see_column(Mark("step", 0), places, counts, places, {took: (places, 0.1)}, pauses=[pause])
    for place, count in zip(places, counts, strict=True):
        singly.pass_over(0, of_other_work=place == pause + 1)
        singly.see("", Mark("step", count, stamp=place, timings=((took, place, 0.1),)))
    rows = [
        [(c.series.steps, c.series.gaps, c.series.column(took)) for c in each] for each in (whole, singly)
    ]
    assert rows[0] == rows[1]


def analyzed(analyze, screen):
    return analyze(b"".join(data for _, data in screen.writes).decode())


@pytest.mark.parametrize(("rate", "batches"), [(4, 64), (100, 400)], ids=["slow", "many"])
def test_an_evaluation_with_no_label_may_be_longer_or_larger_than_an_epoch(analyze, rate, batches):
    screen = Screen()
    for _ in range(3):
        screen.bar([10] * 110).bar([rate] * batches)
    assert analyzed(analyze, screen).progress.median_rate == approx(10, rel=0.05)


def test_a_bar_that_leaps_from_zero_to_a_checkpoint_counts_no_steps_for_that():
    screen = Screen().bar([10] * 230, total=550)
    began = screen.now
    for step in (0, *range(202, 551)):
        screen.now += 0.1
        screen.draw(step, 550, began)
    assert screen.live()[-1].step == approx(230 + 350, abs=2)
    counters, marks = CounterSet(), MarkReader()
    for _, data in screen.writes:
        counters.see(data.decode(), marks.read(data.decode().strip()))
    assert training_in(counters).readings[-1].step == 550
