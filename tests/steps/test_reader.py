from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from cloudpulse.model.run import Reading
from cloudpulse.steps.counters import MAX_LIVE_ROWS
from cloudpulse.steps.reader import StepReader
from cloudpulse.steps.text.marks import MarkReader
from tests.steps.draws import Screen, rates


def all_near(readings, rate, within=0.02):
    found = rates(readings)
    return len(found) >= 3 and found == approx([rate] * len(found), rel=within)


def test_the_last_draw_counts_before_its_line_ends():
    reader = StepReader()
    assert reader.feed(b"\r 12%|# | 12", 1.0) == []
    assert reader.feed(b"0/1000 [00:05<", 2.0) == [Reading(2.0, 120)]
    assert reader.feed(b"00:40, 22.00it/s]", 3.0) == []


def test_a_redraw_with_the_same_count_is_no_reading():
    reader = StepReader()
    reader.feed(b"\r120it [00:05, 22.00it/s]", 5.0)
    assert reader.feed(b"\r120it [00:15, 22.00it/s]", 15.0) == []
    assert reader.feed(b"\r121it [00:20, 21.00it/s]", 20.0) == [Reading(20.0, 121)]


def test_a_drop_shows_at_once():
    found = rates(Screen().bar([22] * 110 + [1] * 5).live())
    assert found[:3] == approx([22] * 3)
    assert found[-4:] == approx([1] * 4)


@pytest.mark.parametrize("leave", [True, False])
@pytest.mark.parametrize(
    ("train", "evaluation"), [("Epoch {}", "Validation"), ("", ""), ("resnet", ""), ("Epoch {}", "Epoch {}")]
)
@pytest.mark.parametrize("view", [Screen.live, Screen.at_once])
def test_steps_count_on_over_epochs_and_evaluations_are_breaks(train, evaluation, leave, view):
    screen = Screen()
    for epoch in range(4):
        screen.bar([22] * 200, train.format(epoch), leave).bar([8] * 25, evaluation.format(epoch), leave)
    readings = view(screen)
    assert readings[-1].step == approx(800, abs=2)
    assert all_near(readings, 22, within=0.15)


@pytest.mark.parametrize("epochs", [3, 100])
def test_an_outer_bar_is_not_the_counter_even_with_the_same_total(epochs):
    screen = Screen()
    began = screen.now
    for epoch in range(3):
        screen.draw(epoch, epochs, began, "Training")
        screen.bar([22] * 100)
    readings = screen.live()
    assert readings[-1].step == 300
    assert all_near(readings, 22, within=0.1)


def test_attaching_just_before_an_outer_draw_finds_the_inner_bar():
    screen = Screen()
    screen.draw(7, 10, 900)
    assert screen.bar([22] * 200).at_once()[-1].step == 200


def test_a_download_and_an_unlabelled_preparation_are_not_steps():
    screen = Screen().bar([900] * 2000, "model.bin", unit="B", unit_scale=True).bar([500] * 1000)
    readings = screen.bar([22] * 400).at_once()
    assert readings[-1].step == 400
    assert all_near(readings, 22, within=0.1)


def test_epochs_of_slightly_different_lengths_count_on():
    readings = Screen().bar([22] * 200).bar([22] * 197).bar([22] * 203).live()
    assert readings[-1].step == 600


def test_evaluating_lasts_until_the_next_step():
    reader = StepReader()
    seen = []
    for text in (b"\r 5%|| 5/100 [00:01<", b"\rValidation: 10%|| 1/10 [00:01<", b"\r 6%|| 6/100 [00:09<"):
        reader.feed(text, float(len(seen)))
        seen.append(reader.evaluating)
    assert seen == [False, True, False]


def test_epochs_shorter_than_the_polling_still_give_a_rate():
    screen = Screen()
    for _ in range(30):
        screen.bar([22] * 12)
    assert all_near(screen.live(), 22, within=0.15)


def test_history_is_dated_back_and_shows_where_the_drop_began():
    screen = Screen().bar([22] * 2200 + [0.8] * 80)
    readings = screen.at_once()
    assert readings[-1] == Reading(approx(1200), 2280)
    assert all_near([r for r in readings if r.step <= 2200], 22, within=0.1)
    assert all_near([r for r in readings if r.step > 2204], 0.8, within=0.12)
    assert max(r.time for r in readings if r.step <= 2200) == approx(1100, abs=1.5)


@pytest.mark.parametrize("fast_steps", range(440, 484, 7))
def test_history_blurs_a_drop_by_no_more_than_the_clocks_ticks_around_it(fast_steps):
    spans = [
        (b.time - a.time, b.step - a.step)
        for a, b in pairwise(Screen().bar([22] * fast_steps + [1] * 40).at_once())
    ]
    assert sum(seconds for seconds, steps in spans if 1.5 < steps / seconds < 19) <= 2.5


def test_history_that_ends_in_redraws_dates_the_last_step_before_them():
    text = b"\r100it [00:05, 20it/s]\r200it [00:10, 20it/s]\r200it [01:10, 20it/s]"
    assert StepReader().feed(text, 1000.0)[-1] == Reading(approx(940), 200)


def test_a_long_history_is_coarsened_and_keeps_its_rate():
    readings = Screen().bar([1] * 12_000).at_once()
    assert len(readings) <= MAX_LIVE_ROWS
    assert readings[0].step < 100
    assert all_near(readings, 1, within=0.1)


def steps_of(counts, form="step {}\n"):
    reader = StepReader()
    return [r.step for t, n in enumerate(counts) for r in reader.feed(form.format(n).encode(), float(t))]


def test_plain_steps_count_on_over_a_restart():
    assert steps_of([10, 20, 30, 10, 20]) == [10, 20, 30, 40, 50]


def test_a_resume_from_a_checkpoint_does_not_count_its_steps_twice():
    assert steps_of([4970, 4980, 4990, 5000, 4510, 4520])[-2:] == [5010, 5020]


def test_ranks_that_lag_each_other_are_not_restarts():
    assert steps_of([100, 101, 100, 102, 101, 103]) == [100, 101, 102, 103]


def test_a_setting_that_looks_like_a_step_is_not_one():
    reader = StepReader()
    lines = [b"batch 512\n", b"step 1\n", b"step 2\n", b"step 3\n"]
    assert [r.step for t, line in enumerate(lines) for r in reader.feed(line, float(t))] == [1, 2, 3]


def test_half_a_number_is_not_read():
    reader = StepReader()
    assert reader.feed(b"step 118\nstep 119\nstep 12", 1.0) == [Reading(1.0, 119)]
    assert reader.feed(b"0\n", 2.0) == [Reading(2.0, 120)]


def test_printed_rates_become_steps():
    reader = StepReader(r"(?P<rate>[\d.]+) img/s")
    readings = [r for t, rate in enumerate([20, 20, 5]) for r in reader.feed(b"%d img/s\n" % rate, 2.0 * t)]
    assert rates(readings) == [20, 5]
    assert not reader.has_counter


COUNTS = st.integers(0, 30)
PIECES = st.one_of(
    st.binary(max_size=20),
    COUNTS.map(lambda n: b"step %d\n" % n),
    st.tuples(st.sampled_from([b"", b"val", b"Epoch 1"]), COUNTS, st.sampled_from([10, 30]), COUNTS).map(
        lambda draw: b"\r%s: 1%%|#| %d/%d [00:%02d<00:01, 2it/s]" % draw
    ),
)


@given(st.lists(st.tuples(st.lists(PIECES, max_size=12), st.floats(0, 100)), max_size=12))
def test_readings_rise_whatever_the_text_and_its_times(chunks):
    reader = StepReader()
    readings = []
    for pieces, arrived in chunks:
        readings += reader.feed(b"".join(pieces), arrived)
    assert all(a.time < b.time and a.step < b.step for a, b in pairwise(readings))


@given(st.integers(1, 200))
def test_where_chunks_are_cut_does_not_change_the_steps(size):
    screen = Screen().bar([22] * 30, "Epoch 1").bar([9] * 4, "Validation").bar([22] * 30, "Epoch 2")
    text = b"".join(data for _, data in screen.writes)
    reader = StepReader()
    readings = [r for at in range(0, len(text), size) for r in reader.feed(text[at : at + size], float(at))]
    assert readings[-1].step == 60


def each_second(writes, is_recent):
    reader, readings = StepReader(), []
    for _, group in groupby(writes, key=lambda write: int(write[0])):
        times, texts = zip(*group, strict=True)
        reader.absorb(b"".join(texts), is_recent)
        readings += reader.readings(times[-1])
    return readings


@given(st.floats(4, 300), st.integers(3, 9), st.booleans(), st.booleans())
def test_leaping_over_steady_lines_changes_no_reading(rate, epoch_seconds, is_bar, evaluates):
    screen, steps = Screen(), round(rate * epoch_seconds)
    for epoch, speed in enumerate((rate, rate, rate / 4)):
        if is_bar:
            screen.bar([speed] * steps)
        for step in range(0 if is_bar else steps):
            screen.now += 1 / speed
            screen.write(f"epoch {epoch} step {step + 1}/{steps} loss {1 / (step + 1):.3g}\n")
        if evaluates:
            screen.bar([10] * 17, desc="Validation")
    assert each_second(screen.writes, is_recent=True) == each_second(screen.writes, is_recent=False)


def test_of_a_steady_second_only_the_last_lines_are_parsed(monkeypatch):
    parsed, read = [], MarkReader.read
    monkeypatch.setattr(MarkReader, "read", lambda *given: parsed.append(given[1]) or read(*given))
    readings = each_second([(step / 100, b"step %d\n" % step) for step in range(1, 1000)], is_recent=True)
    assert (readings[-1].step, all_near(readings, 100)) == (999, True)
    assert len(parsed) < 300


@pytest.mark.parametrize(("rate", "steps"), [("32.04", []), ("2.41", [498])])
def test_a_bar_that_closes_only_as_the_job_exits_says_nothing_of_its_last_steps(rate, steps):
    """A draw in the course of a slow step has a smoothed rate, and the closing one the mean."""
    reader = StepReader()
    for count in range(5, 500, 5):
        reader.feed(f"\r{count}it [00:{count // 50:02}, 49.37it/s]".encode(), count / 50)
    last = reader.feed(f"\r498it [00:15, {rate}it/s]\n".encode(), 15.5)
    assert [reading.step for reading in last] == steps


def test_a_count_drawn_late_does_not_hide_the_evaluation_after_it():
    lines = [f"{step}/550" for step in (239, 259, 279, 299, 300)]
    lines += [*(f"{batch}/180" for batch in range(40, 180, 40)), "340/550", "360/550"]
    reader = StepReader()
    readings = [each for at, line in enumerate(lines) for each in reader.feed(f"{line}\n".encode(), at)]
    assert [each.step for each in readings if each.after_break] == [340]


def test_a_samplers_time_steps_do_not_displace_the_training():
    screen, reader = Screen(), StepReader()
    began = screen.now
    for step in range(1, 500):
        screen.now += 0.1
        screen.draw(step, 900, began)
        if step % 170 == 0:
            screen.bar([25] * 250, "sampling loop time step", leave=False)
    assert (screen.live(reader)[-1].step, reader.corrections) == (499, 0)
