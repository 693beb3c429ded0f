"""Silences that are no stall: text on its way to the log, and a job between loops. The clock is simulated."""

import os

import pytest
from pytest import approx

from cloudpulse.attach import held_back, loops
from cloudpulse.attach.files.container_log import _RecordLog
from cloudpulse.attach.files.job_files import JobFiles
from cloudpulse.attach.files.metrics_tail import MetricsTail
from cloudpulse.attach.memory.prompt import Shell
from cloudpulse.attach.routes import Routes, Tier
from cloudpulse.attach.stack import MainStack
from cloudpulse.host import pyspy
from cloudpulse.host.pyspy import DumpedFrame, DumpedStack
from cloudpulse.model.episode import Event, Kind
from tests.agent.test_watcher import pytestmark, watch  # noqa: F401
from tests.attach.dockerd import Copier, CriCopier, iso
from tests.simulated import cloudpulse

RATE = 20


def draw(step, total, seconds, label=""):
    clock = f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"
    return f"\r{label}  1%|{'#' * 40}| {step}/{total} [{clock}<10:00, 20.00it/s, loss=0.123]"


def bar(*phases, total=None, label=""):
    """What tqdm draws in each second. A phase is (seconds, rate)."""
    total = total or sum(seconds * rate for seconds, rate in phases)
    step = 0
    for second, rate in enumerate(rate for seconds, rate in phases for _ in range(seconds)):
        draws = min(rate, 10)
        steps = [step + rate * n // draws for n in range(1, draws + 1)]
        step += rate
        text = "".join(draw(n, total, second + (place + 0.5) / draws, label) for place, n in enumerate(steps))
        yield draw(0, total, 0, label) * (second == 0) + text + "\n" * bool(text and step == total)


def timed_lines(*phases):
    step = 0
    for second, rate in enumerate(rate for seconds, rate in phases for _ in range(seconds)):
        yield "".join(
            f"{iso(1.8e9 + second + n / rate)} step {step + n} loss 1\n" for n in range(1, rate + 1)
        )
        step += rate


@pytest.fixture
def through(watch, monkeypatch, tmp_path):  # noqa: F811
    """Watch, without ptrace rights, text that takes a route to its log."""

    def through(route, texts, **options):
        writes = [1]
        monkeypatch.setattr(held_back, "write_calls", lambda *_: writes[0])
        find = Routes.find
        monkeypatch.setattr(Routes, "find", lambda self, _, in_folders: find(self, Tier.WRITTEN, False))
        if route in ("docker", "pod"):
            logs = [str(tmp_path / "train.log")]
            opened = (_RecordLog(os.open(path, os.O_RDONLY), path, None, 0) for path in logs)
            monkeypatch.setattr(JobFiles, "find", lambda _: list(opened))

        def delivered(started):
            copier, buffer = CriCopier() if route in ("cri", "pod") else Copier(), ""
            for second, text in enumerate(texts, start=1):
                if route == "buffer":
                    buffer += text
                    text, buffer = (buffer, "") if len(buffer) >= 8192 else ("", buffer)
                writes[0] += bool(text)
                yield text if route == "buffer" else copier.records(text.encode(), started + second - 0.01)

        return watch(delivered, **options)

    return through


def printed(route, *phases):
    return timed_lines(*phases) if route == "buffer" else bar(*phases, total=90_000)


ROUTES = pytest.mark.parametrize("route", ["docker", "cri", "pod", "buffer"])


@ROUTES
@pytest.mark.parametrize("attach_at", [0, 76, 87])
def test_text_that_comes_in_pieces_gives_the_true_rate_and_no_stall(through, route, attach_at):
    rig = through(route, printed(route, (190, RATE)), attach_at=attach_at)
    assert (rig.story, rig.kinds) == ([], [])
    assert rig.report["progress"]["median_rate"] == approx(RATE, rel=0.05)
    assert rig.rows.it_per_s.min() > 0
    assert rig.rows.step.max() > 165 * RATE
    assert rig.rows.time.min() >= iso(rig.started - 1)


def test_short_bars_that_docker_logs_as_each_ends_are_no_stall(through):
    texts = [text for epoch in range(12) for text in bar((12, RATE), label=f"Epoch {epoch}:")]
    rig = through("docker", texts[:-2], attach_at=45)
    assert (rig.story, rig.kinds) == ([], [])
    assert rig.report["progress"]["median_rate"] == approx(RATE, rel=0.1)


@ROUTES
def test_a_stall_behind_pieces_is_told(through, route):
    rig = through(route, printed(route, (90, RATE), (130, 0)), attach_at=40)
    assert rig.story == [(Event.INCIDENT, 1, Kind.STALL, True), (Event.UPDATE, 1, Kind.STALL, False)]
    assert rig.kinds == ["stall"]
    if route != "buffer":
        assert [second for second, *_ in rig.news] == approx([98, 150], abs=2)


def test_tqdms_own_redraw_does_not_hide_a_stall_behind_docker(through):
    texts = [*printed("docker", (90, RATE), (12, 0)), draw(1800, 90_000, 102), *[""] * 55]
    rig = through("docker", texts, attach_at=40)
    assert (rig.story[-1][2:], rig.kinds) == ((Kind.STALL, False), ["stall"])


@ROUTES
def test_a_stall_behind_pieces_ends_and_stays_in_the_report(through, route):
    rig = through(route, printed(route, (94, RATE), (130, 0), (60, RATE)), attach_at=40)
    assert [event for event, *_ in rig.story] == [Event.INCIDENT, Event.UPDATE, Event.RECOVERED]
    assert rig.news[-1][2].kind is Kind.STALL
    (incident,) = rig.report["incidents"]
    assert (incident["kind"], incident["lost_seconds"]) == ("stall", approx(130, abs=5))


@pytest.mark.parametrize(("route", "rate"), [("docker", 1), ("cri", 1), ("buffer", 5)])
def test_a_drop_behind_pieces_is_a_drop(through, route, rate):
    rig = through(route, printed(route, (90, RATE), (330, rate)), attach_at=40)
    assert {kind for _, _, kind, _ in rig.story} == {Kind.DROP}
    (incident,) = rig.report["incidents"]
    assert (incident["kind"], incident["rate_during"]) == ("drop", approx(rate, rel=0.1))


def quiet(seconds):
    return [""] * seconds


def epochs(done, of, label="Epoch {epoch}/{of}:"):
    return [text for n in range(1, done + 1) for text in bar((15, RATE), label=label.format(epoch=n, of=of))]


@pytest.mark.parametrize(
    "texts",
    [
        [*bar((30, RATE))],
        epochs(1, 3),
        epochs(3, 3),
        [*bar((30, RATE)), "", "", draw(0, 50, 0)],
    ],
    ids=["the first pass", "the first epoch", "the last epoch", "the next bar is drawn"],
)
def test_a_script_that_hangs_after_a_full_bar_is_stalled(watch, texts):  # noqa: F811
    rig = watch([*texts, *quiet(90)])
    assert (rig.story[-1][2:], rig.kinds) == ((Kind.STALL, False), ["stall"])


@pytest.fixture
def stack(monkeypatch):
    """The job's frames, the innermost first. What is asked for at one poll is there at the next."""
    frames = []

    def ask(self, now, waited=0.0):
        self._latest = now, tuple(frames)

    monkeypatch.setattr(MainStack, "ask", ask)
    return frames


def step_lines(seconds, first=0):
    return [f"step {RATE * (first + second)} loss 0.5\n" for second in range(1, seconds + 1)]


def paused(stack, seconds, line="", calls=(), counts=False):
    """`calls` begin with the innermost. With `counts`, a local in them rises."""
    *before, last = step_lines(20)
    yield from (*before, last + line)
    for second in range(seconds):
        stack[:] = [DumpedFrame(name, "train.py", 1, {"i": str(second * counts)}) for name in calls]
        yield ""
    stack.clear()
    yield from step_lines(20, first=20)


@pytest.mark.parametrize(
    "pause",
    [
        {"seconds": 11, "line": "Saving checkpoint to last.pt\n"},
        {"seconds": 40, "line": "Running evaluation... "},
        {"seconds": 25, "line": "=> validating\nfound 500 images\n"},
        {"seconds": 11, "calls": ["write", "save_checkpoint", "train"]},
        {"seconds": 30, "calls": ["forward", "run_validation_epoch", "train_model"]},
        {"seconds": 200, "calls": ["evaluate", "main"], "counts": True},
    ],
    ids=str,
)
def test_an_announced_pause_is_no_incident(watch, stack, pause):  # noqa: F811
    rig = watch(paused(stack, **pause))
    assert (rig.story, rig.kinds) == ([], [])
    assert rig.report["progress"]["median_rate"] == approx(RATE, rel=0.05)


@pytest.mark.parametrize("way", ["Saving model\n", "\r   \rEvaluating\n" + draw(600, 9000, 30)])
def test_an_announcement_beside_a_bar_counts(watch, way):  # noqa: F811
    *before, last = bar((30, RATE), total=9000)
    rig = watch([*before, last + way, *quiet(15), draw(620, 9000, 46), draw(640, 9000, 47)])
    assert (rig.story, rig.kinds) == ([], [])


@pytest.mark.parametrize("pause", [{"line": "Saving checkpoint\n"}, {"calls": ["evaluate"]}], ids=str)
def test_an_announced_pause_that_hangs_is_told_in_the_end(watch, stack, pause):  # noqa: F811
    rig = watch(paused(stack, 100, **pause))
    assert rig.story[0] == (Event.INCIDENT, 1, Kind.STALL, False)
    assert rig.news[0][0] == approx(20 + 60, abs=6)
    assert rig.kinds == ["stall"]


@pytest.mark.parametrize(
    "pause",
    [
        {"line": "Saving checkpoint\nstep 401 loss 0.5\n"},
        {"line": "step 401 loss 0.5 val_loss 0.6\n"},
        {"calls": ["connect", "_validate_conn", "train"]},
        {"calls": ["all_reduce", "train_one_epoch", "evaluate"]},
    ],
    ids=str,
)
def test_a_pause_that_only_resembles_an_announced_one_is_told_at_once(watch, stack, pause):  # noqa: F811
    rig = watch(paused(stack, 20, **pause))
    assert rig.news[0][0] < 20 + 10
    assert len(rig.kinds) == 1


@pytest.mark.parametrize(("seconds", "kinds"), [(30, []), (200, ["stall"])])
def test_a_save_that_is_far_slower_than_before_is_told_though_it_goes_on(watch, stack, seconds, kinds):  # noqa: F811
    def texts():
        for turn, length in enumerate((10, seconds)):
            yield from step_lines(60, first=60 * turn)
            for second in range(length):
                stack[:] = [DumpedFrame("save_checkpoint", "train.py", 1, {"shard": str(second)})]
                yield ""
            stack.clear()
        yield from step_lines(20, first=120)

    rig = watch(texts())
    assert rig.kinds == kinds
    assert rig.story[:1] == [(Event.INCIDENT, 1, Kind.STALL, False)] * len(kinds)


def in_turns(stack, training, evaluation):
    """Three epochs of 10 s, each with an evaluation of 30 s at a quarter of the rate."""
    for epoch in range(3):
        for function, texts in (("train", training(epoch)), ("evaluate", evaluation())):
            stack[:] = [DumpedFrame(function, "train.py", 1, {})]
            yield from texts


def cells(seconds, rate, total, first=0):
    """What memory holds of a rich bar."""
    return [f"{rate * (first + second)}/{total}\n" for second in range(1, seconds + 1)]


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [
        (lambda _: bar((10, RATE)), lambda: bar((30, 5))),
        (lambda epoch: step_lines(10, first=10 * epoch), lambda: bar((30, 5))),
        (lambda epoch: cells(10, RATE, 9000, first=10 * epoch), lambda: cells(30, 5, 150)),
        (lambda _: cells(10, RATE, 200), lambda: cells(30, 5, 150)),
        (lambda _: bar((10, RATE)), lambda: (f"batch {cell}" for cell in cells(30, 5, 150))),
    ],
    ids=["bars", "lines", "cells of one pass", "cells of epochs", "printed batches"],
)
def test_a_long_evaluation_with_no_label_adds_no_steps(watch, stack, training, evaluation):  # noqa: F811
    rig = watch(in_turns(stack, training, evaluation))
    assert (rig.story, rig.kinds) == ([], [])
    assert (rig.rows["step"].max(), rig.report["progress"]["median_rate"]) == (600, approx(RATE))


def test_an_evaluation_before_the_training_is_forgotten(watch, stack):  # noqa: F811
    def texts():
        stack.append(DumpedFrame("evaluate", "train.py", 1, {}))
        yield from bar((30, 5))
        yield from in_turns(stack, lambda _: bar((10, RATE)), lambda: bar((30, 5)))

    rig = watch(texts())
    assert (rig.story, rig.kinds, rig.report["progress"]["median_rate"]) == ([], [], approx(RATE))


def test_a_job_that_only_evaluates_has_a_rate_and_is_told_when_it_drops(watch, stack):  # noqa: F811
    stack.append(DumpedFrame("evaluate", "train.py", 1, {}))
    rig = watch(bar((40, RATE), (30, 5), total=9000))
    assert (rig.story[0], rig.kinds) == ((Event.INCIDENT, 1, Kind.DROP, False), ["drop"])


def test_an_evaluation_with_no_function_of_its_own_is_no_incident(watch, monkeypatch, tmp_path):  # noqa: F811
    script = tmp_path / "train.py"
    script.write_text("with torch.no_grad():\n    for x in val_loader:\n        model(x)\n")
    dumped = [DumpedStack(1, (DumpedFrame("<module>", str(script), 3, {}),))]
    monkeypatch.setattr(pyspy, "dump", lambda *_, **__: dumped)
    monkeypatch.setattr(MainStack, "ask", lambda self, now, waited=0.0: self._dump(now))
    rig = watch([*step_lines(20), *quiet(18), *step_lines(20, first=20)])
    assert (rig.story, rig.kinds) == ([], [])


@pytest.mark.parametrize("ticks_at", [1, 9])
def test_the_first_draws_after_a_pause_do_not_turn_it_into_a_crawl(watch, ticks_at):  # noqa: F811
    rates = ["2.31s/it", "1.52s/it", "1.03s/it", " 1.40it/s", " 1.98it/s", " 2.75it/s", " 3.74it/s"]
    resumed = "".join(
        draw(601 + 3 * place, 9000, 47 + (place >= ticks_at)).replace("20.00it/s", rate)
        for place, rate in enumerate(rates)
    )
    later = [draw(619 + RATE * second, 9000, 48 + second) for second in range(1, 20)]
    rig = watch([*bar((30, RATE), total=9000), *quiet(18), resumed, *later])
    assert {(kind, provisional) for *_, kind, provisional in rig.story} == {(Kind.STALL, True)}


def test_steps_that_a_bar_draws_late_do_not_put_off_the_news_of_a_hung_save(watch, stack):  # noqa: F811
    def texts():
        yield from bar((30, RATE), total=9000)
        stack.append(DumpedFrame("save_checkpoint", "train.py", 1, {}))
        yield from (*quiet(14), draw(601, 9000, 45), *quiet(60))

    rig = watch(texts())
    assert (rig.story, rig.kinds) == ([(Event.INCIDENT, 1, Kind.STALL, False)], ["stall"])


def test_a_checkpoint_at_every_step_is_a_drop(watch, stack):  # noqa: F811
    slow = [text for step in range(401, 415) for text in (f"step {step}\nSaving checkpoint\n", *quiet(4))]
    assert watch([*step_lines(20), *slow]).kinds == ["drop"]


@pytest.fixture
def table(watch, monkeypatch, tmp_path):  # noqa: F811
    def table(texts):
        found = [[MetricsTail(os.open(tmp_path / "train.log", os.O_RDONLY | os.O_CREAT), "metrics.csv")]]
        monkeypatch.setattr(JobFiles, "find", lambda _: found.pop() if found else [])
        return watch(texts)

    return table


def rows_of_fifty_steps(*waits):
    yield "epoch,step,train_loss\n"
    for row, wait in enumerate(waits, start=1):
        yield from (*quiet(wait - 1), f"0,{50 * row - 1},0.5\n")


@pytest.mark.parametrize(("before", "after"), [(1, 10), (2, 50)])
def test_a_drop_behind_a_row_every_fifty_steps_is_a_drop(table, before, after):
    rig = table(rows_of_fifty_steps(*[before] * 15, *[after] * 4))
    assert ({kind for _, _, kind, _ in rig.story}, rig.kinds) == ({Kind.DROP}, ["drop"])
    assert rig.news[0][0] < 15 * before + 20
    assert rig.report["incidents"][0]["rate_during"] == approx(50 / after, rel=0.1)


def test_a_hang_behind_a_row_every_fifty_steps_is_told(table):
    rig = table([*rows_of_fifty_steps(*[1] * 15), *quiet(70)])
    assert (rig.story[-1][2:], rig.kinds) == ((Kind.STALL, False), ["stall"])


def test_the_wait_for_a_tables_buffer_is_no_stall(table):
    def flushes(started):
        yield "time,step,loss\n"
        for last in range(31, 160, 30):
            yield from quiet(29)
            yield "".join(f"{iso(started + step - 0.5)},{step},0.5\n" for step in range(last - 29, last + 1))

    rig = table(flushes)
    assert (rig.story, rig.kinds) == ([], [])
    assert rig.report["progress"]["median_rate"] == approx(1, rel=0.05)


@pytest.fixture
def notebook(watch, stack, monkeypatch):  # noqa: F811
    def notebook(*cells):
        """A cell is its texts, and a number is that many seconds at the prompt."""
        state = {}
        monkeypatch.setattr(loops, "shell_of", lambda *_: Shell.IPYTHON)
        monkeypatch.setattr(loops, "is_at_prompt", lambda *_: state["at prompt"])

        def texts():
            for number, cell in enumerate(cells):
                stack[:] = [DumpedFrame("<module>", f"/tmp/ipykernel_7/{number}.py", 1, {})]
                state["at prompt"] = isinstance(cell, int)
                yield from quiet(cell) if isinstance(cell, int) else cell

        return watch(texts())

    return notebook


@pytest.mark.parametrize(
    ("first_total", "idle", "second"),
    [(600, 75, (30, 8)), (600, 0, (30, 8)), (600, 3, (120, 5)), (5000, 75, (30, 8))],
    ids=["after a rest", "run all", "the same bar again", "after an interrupt"],
)
def test_a_second_cell_is_a_loop_of_its_own(notebook, first_total, idle, second):
    rig = notebook(bar((30, RATE), total=first_total), idle, bar(second), 70)
    assert (rig.story, rig.kinds) == ([], [])
    assert rig.rows.step.max() == 600 + second[0] * second[1]
    assert rig.rows.evaluating.sum() <= 2
    assert rig.report["progress"]["median_rate"] in (approx(RATE, rel=0.1), approx(second[1], rel=0.1))
    assert rig.report["progress"]["readings"] >= 25 + second[0]


def test_a_long_cell_without_a_loop_is_no_stall(notebook):
    rig = notebook(epochs(2, 9), 5, quiet(90))
    assert (rig.story, rig.kinds) == ([], [])


def test_a_cell_that_hangs_after_drawing_its_bar_is_a_stall(notebook):
    rig = notebook(bar((30, RATE)), 5, [draw(0, 50, 0), *quiet(90)])
    assert rig.story[-1][2:] == (Kind.STALL, False)


def test_unlabelled_training_and_validation_bars_in_one_cell_are_one_loop(notebook, tmp_path):
    notebook([text for _ in range(3) for text in (*bar((15, RATE)), *bar((5, 40)))], 5)
    assert '"loop"' not in "".join(path.read_text() for path in tmp_path.glob("*.meta.jsonl"))


def test_each_cells_slowdown_is_told_and_reaches_the_report(notebook):
    rig = notebook(bar((30, RATE), (20, 4)), 90, bar((30, 10), (20, 2)), 90)
    assert rig.story == [(Event.INCIDENT, number, Kind.DROP, False) for number in (1, 2)]
    found = [rate for each in rig.report["incidents"] for rate in (each["rate_before"], each["rate_during"])]
    assert found == approx([RATE, 4, 10, 2], rel=0.1)


@pytest.mark.parametrize(
    ("cells", "outcome"),
    [
        ([[(30, RATE), (20, 4)]], "lasted until its loop ended"),
        ([[(30, RATE), (20, 4)], [(30, 8)]], "lasted until its loop ended"),
        ([[(30, RATE), (20, 4), (30, RATE)]], "recovered"),
    ],
)
def test_a_slowdown_that_lasts_to_its_cells_end_has_not_recovered(notebook, tmp_path, cells, outcome):
    notebook(*(each for phases in cells for each in (bar(*phases), 5)))
    assert f", step 600; {outcome} at " in " ".join(
        cloudpulse("analyze", tmp_path / "log.csv").stdout.split()
    )


@pytest.mark.parametrize(
    "after", [[], [30], [30, [*bar((30, 8))]]], ids=["open", "interrupted", "then another"]
)
def test_a_cell_that_hangs_is_a_stall(notebook, after):
    rig = notebook(bar((20, 10)), 10, bar((30, RATE), (80, 0), total=5000), *after)
    assert rig.story == [(Event.INCIDENT, 1, Kind.STALL, True), (Event.UPDATE, 1, Kind.STALL, False)]
    (incident,) = rig.report["incidents"]
    assert (incident["kind"], incident["lost_seconds"]) == ("stall", approx(80, abs=3))


def test_a_loop_on_a_thread_can_stall_while_the_kernel_is_at_its_prompt(notebook, monkeypatch):
    def cell():
        monkeypatch.setattr(loops, "is_at_prompt", lambda *_: True)
        yield from bar((30, RATE), (80, 0), total=5000)

    assert notebook(cell()).kinds == ["stall"]


def test_a_cell_of_epochs_with_plain_bars_settles_on_its_training(notebook):
    first = [draw(0, 1, 0), *bar((20, RATE)), draw(1, 1, 20)]
    second = [text for rate in (10, 10, 10, 2) for text in (*bar((300 // rate, rate)), *bar((5, RATE)))]
    rig = notebook(first, 5, second, 5)
    (incident,) = rig.report["incidents"]
    assert (incident["rate_before"], incident["rate_during"]) == approx((10, 2), rel=0.1)
    assert rig.story == [(Event.INCIDENT, 1, Kind.DROP, False)]
