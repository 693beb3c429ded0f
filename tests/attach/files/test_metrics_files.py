import json
import os
import subprocess
import sys
import threading
import time
from importlib.util import find_spec

import pytest

from cloudpulse.attach.files.metrics_files import MetricsFiles
from cloudpulse.attach.files.metrics_tail import MetricsTail, is_metrics_file
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot

RATE = 20
LOOP = f"""
began = time.time()
for step in range(1, 2000):
    time.sleep(max(0, began + step / {RATE} - time.time()))
    """
WRITERS = {
    "events": (
        "from torch.utils.tensorboard import SummaryWriter; writer = SummaryWriter()",
        "writer.add_scalar('loss', 0.5, step); writer.add_scalar('val/loss', 0.5, 7 * step)",
    ),
    "csv held open": (
        "file = open('metrics.csv', 'w', buffering=1); file.write('epoch,step,loss\\n')",
        "file.write(f'0,{step},0.5\\n')",
    ),
    "json lines opened each time": (
        "os.makedirs('out/run')",
        "open('out/run/log.jsonl', 'a').write(json.dumps({'iter': step, 'ts': time.time()}) + '\\n')",
    ),
    "nothing": ("", "pass"),
    "weights": ("", "open('weights.bin', 'wb').write(bytes(4000))"),
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def start(tmp_path):
    processes = []

    def start_job(writer, *arguments, cwd=tmp_path):
        before, each = WRITERS[writer]
        code = f"import json, os, time\n{before}{LOOP}{each}"
        processes.append(subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=cwd))
        return Job.attach(processes[-1].pid, HostRoot())

    yield start_job
    for process in processes:
        process.kill()
        process.wait()


def follow(job, seconds, enough=3 * RATE):
    finder, outputs, readings = MetricsFiles(job), [], []
    deadline = time.time() + seconds
    while time.time() < deadline and not (readings and readings[-1].step - readings[0].step >= enough):
        outputs += finder.find()
        readings += [reading for output in outputs for reading in output.poll(time.time())]
        time.sleep(0.1)
    for output in outputs:
        output.close()
    return readings


@on_linux
@pytest.mark.parametrize("writer", ["events", "csv held open", "json lines opened each time"])
def test_a_silent_jobs_rate_comes_from_its_metrics_file(start, writer):
    if writer == "events" and not (find_spec("torch") and find_spec("tensorboard")):
        pytest.skip("needs torch and tensorboard")
    first, *_, last = follow(start(writer), seconds=60)
    assert (last.step - first.step) / (last.time - first.time) == pytest.approx(RATE, rel=0.1)


@on_linux
@pytest.mark.parametrize("writer", ["csv held open", "json lines opened each time"])
@pytest.mark.parametrize("own", ["nothing", "weights"])
def test_another_jobs_file_in_the_same_folder_is_not_followed(start, writer, own):
    job = start(own)
    start(writer)
    time.sleep(0.3)
    assert follow(job, seconds=0.8) == []


@on_linux
def test_an_idle_job_in_the_same_folder_does_not_cost_this_one_its_file(start):
    start("nothing")
    assert follow(start("json lines opened each time"), seconds=20, enough=5)


@on_linux
def test_a_folder_that_does_not_answer_holds_up_no_search_and_is_read_once_it_does(
    start, tmp_path, monkeypatch
):
    scandir, answers, waited = os.scandir, threading.Event(), []
    finder = MetricsFiles(start("nothing"))
    (tmp_path / "metrics.csv").write_text("step,loss\n1,0.5\n")
    monkeypatch.setattr(os, "scandir", lambda path: waited.append(answers.wait(10)) or scandir(path))
    assert (finder.find(), finder.find(), waited) == ([], [], [])
    answers.set()
    (output,) = next(filter(None, (time.sleep(0.05) or finder.find() for _ in range(200))))
    output.close()
    assert output.description == str(tmp_path / "metrics.csv")


@pytest.fixture
def tail(tmp_path):
    """Writes a file at a made-up time, and gives the readings that follow."""
    path = tmp_path / "metrics"
    path.touch()
    output = MetricsTail(os.open(path, os.O_RDONLY), "metrics")

    def write(text, now, mode="a"):
        with path.open(mode) as file:
            file.write(text)
        os.utime(path, (now, now))
        return [reading[:3] for reading in output.poll(now)]

    write.output = output
    yield write
    output.close()


NOW = 1_700_000_000


def timed(*pairs):
    return "".join(json.dumps({"step": step, "time": NOW + seconds}) + "\n" for step, seconds in pairs)


def test_history_keeps_its_own_times_and_a_torn_line_waits(tail):
    text = timed((10, -20), (20, -10), (30, 0))
    assert tail(text[:-9], NOW) == [(NOW - 20, 10, False), (NOW - 10, 20, False)]
    assert tail(text[-9:], NOW + 1) == [(NOW, 30, False)]


def test_history_without_a_clock_is_dated_back_by_its_step_times(tail):
    assert tail("step,step_time\n10,0.1\n20,0.1\n30,0.5\n", NOW) == [
        (NOW - 6, 10, False),
        (NOW - 5, 20, False),
        (NOW, 30, False),
    ]


def test_steps_that_restart_count_on(tail):
    assert tail(timed((90, -40), (5, -20), (15, 0)), NOW) == [
        (NOW - 40, 90, False),
        (NOW - 20, 95, True),
        (NOW, 105, False),
    ]


def test_a_file_written_again_with_a_new_column_is_not_counted_twice(tail):
    tail("step,loss\n10,1\n20,1\n", NOW)
    assert tail("acc,step,loss\n,10,1\n,20,1\n0.5,30,1\n", NOW + 1, mode="w") == [(NOW + 1, 30, False)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch,step,loss\n0,1,0.5\n", True),
        ("time,step,it_per_s,step_age_s\n2026-01-15T10:00:00.000Z,1,2,0\n", False),
        ("Epoch 1, step 5, loss 0.5\nEpoch 1, step 6, loss 0.5\n", False),
    ],
)
def test_recordings_and_logs_are_no_metrics_files(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    with (tmp_path / "a.csv").open() as file:
        assert is_metrics_file(file.fileno(), "a.csv") is expected


def test_the_span_with_a_validation_row_gives_no_rate(tmp_path):
    rows = ["50,1,", "100,1,", "100,,1", "150,1,", "200,1,"]
    dated = [f"{1_799_999_965 + 10 * second},{row}\n" for second, row in enumerate(rows)]
    path = tmp_path / "metrics.csv"
    path.write_text("time,step,train_loss,val_loss\n" + "".join(dated))
    os.utime(path, (1_800_000_005, 1_800_000_005))
    tail = MetricsTail(os.open(path, os.O_RDONLY), "metrics.csv")
    assert [reading.step for reading in tail.poll(1_800_000_006) if reading.after_break] == [150]
    tail.close()


@on_linux
def test_a_recording_in_the_jobs_folder_is_not_its_metrics_file(start, tmp_path):
    job = start("weights")
    for name in ("task0.csv", "task0.meta.jsonl", "metrics.csv"):
        (tmp_path / name).write_text("time,step\n1,1\n")
    assert [output.description for output in MetricsFiles(job).find()] == [str(tmp_path / "metrics.csv")]
