"""Files that have steps and times in them, and are no record of a run."""

import json
import random
from datetime import datetime, timedelta

import pytest

from cloudpulse.importers.files import read_file
from cloudpulse.importers.hints import Hints
from cloudpulse.model.errors import CloudPulseError
from tests.importers.tables.samples import rates

MODELS = ["resnet", "vit", "bert", "gpt", "swin", "deit", "mixer", "convnext"]
STEPS = [4100, 900, 7300, 2250, 8000, 150, 6420, 3900]
LOG = "".join(f"step {10 * n} loss 0.3 step time 0.25s\n" for n in range(1, 9))
LONG_LOG = [f"step {10 * n} loss 0.3 step time 0.25s" for n in range(1, 30)]
PROSE = "A line that tells of nothing.\n" * 40


def table(header, row):
    days = (datetime(2026, 1, 5) + timedelta(n) for n in range(8))
    rows = zip(MODELS, STEPS, days, strict=True)
    lines = (row.format(model=m, steps=s, day=day, n=n + 1) for n, (m, s, day) in enumerate(rows))
    return "\n".join([header, *lines, ""]).lstrip()


@pytest.fixture
def read(tmp_path):
    def read(name, text, **hints):
        (path := tmp_path / name).write_text(text)
        return read_file(path, Hints(**hints))

    return read


NO_RUNS = {
    "results.csv": (table("model,steps,it_per_s", "{model},{steps},{n}.5"), "each row is of another .model"),
    "sorted.csv": (table("model,epoch,time", "{model},{n}{n}{n}.{steps},{steps}"), "another .model"),
    "export.csv": (table("name,created,global_step", "{model},{day},{steps}"), "another .name"),
    "songs.csv": (table("title,duration,year", "{model},{steps},199{n}"), "another .title"),
    "walks.csv": (table("date,steps", "{day},{steps}"), "do not count on"),
    "euro.csv": (table("date,rate", "{day},1.0{n}"), "days apart"),
    "sweep.csv": (table("batch_size,step_time", "{n}6,0.{steps}"), "different batch sizes"),
    "calls.csv": (table("age,duration", "3{n},{steps}"), "none of its columns names a step"),
    "manifest.json": (json.dumps([{"note": "epoch 64 took 11 s"}], indent=1), "JSON with no list of steps"),
    "lock.json": (json.dumps({"a": {"integrity": "step 3 dt 5ms"}}), "JSON with no list of steps"),
    "train.py": (f'"""Prints:\n{LOG}"""\n', "its name is that of code"),
    "config.yaml": (table("", "{model}:\n  epoch: {n}\n  time: 5.{steps}"), "its name is that of code"),
    "README": (f"{LOG}Traceback (most recent call last):\nValueError: no\n", "its name is that of code"),
    "trials.yaml": ("".join(f"- epoch: {n}, time: {n * 7 % 31 + 1}s\n" for n in range(30)), "that of code"),
    "zoo.csv": (
        "model,step_time,top1\n" + "".join(f"net{n},{1.2**n:.2f},80\n" for n in range(30)),
        "another .model",
    ),
    "notes.txt": (f"At step 40 we saw dt: 500ms.\n{PROSE}", "Found no progress"),
    "speeds.txt": (f"It did 3.1 it/s\nIt did 9.5 it/s\n{PROSE}", "Found no progress"),
    "audio.jsonl": (table("", '{{"path": "a/{n}.wav", "duration": 3.{steps}, "text": "hi"}}'), "Found no"),
}


@pytest.mark.parametrize("name", NO_RUNS)
def test_a_file_that_is_no_run_gets_a_reason_and_no_rate(read, name):
    text, reason = NO_RUNS[name]
    with pytest.raises(CloudPulseError, match=reason):
        read(name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("events.json", json.dumps({"events": [{"message": line} for line in LOG.splitlines()]}, indent=1)),
        ("lines.json", json.dumps(LOG.splitlines(), indent=1)),
        ("train.py.log", json.dumps({"lr": 0.1}, indent=1) + f"\n{LOG}{PROSE}"),
        ("begun.log", f"{PROSE}step 40 | loss 0.3 | dt: 250ms\n"),
        ("saves.csv", table("step,step_time,saved", "{n}00,0.25,{model}.pt")),
        ("steps.md", table("| step | step_time |\n|---|---|", "| {n}0 | 0.25 |")),
        ("insights.json", json.dumps([{"@message": line} for line in LONG_LOG], indent=1)),
        ("search.json", json.dumps({"hits": {"hits": [{"_source": [line]} for line in LONG_LOG]}}, indent=1)),
        ("issue.md", "\n".join(["It is slow:", "```", *LONG_LOG, "```"])),
        ("once.log", f"step 40 loss 0.3 4.0 it/s\n{PROSE}"),
        ("shards.csv", "file,batch_time,loss\n" + "".join(f"shard{n}.tar,0.25,2\n" for n in range(30))),
        ("summed.csv", "file,step_time,loss\n" + "a.tar,0.25,2\n" * 30 + "Total,7.5,60\n"),
        ("packed.csv", "batch_size,step_time\n" + "".join(f"{20 + n % 7},0.25\n" for n in range(30))),
        ("bare.csv", table("duration,loss", "0.25,0.{steps}")),
        (
            "shuffled.csv",
            "step,step_time\n" + "".join(f"{n},0.25\n" for n in random.Random(0).sample(range(30), 30)),
        ),
    ],
    ids=lambda each: each if len(each) < 15 else "",
)
def test_a_run_that_looks_like_one_of_those_keeps_its_rate(read, name, text):
    assert set(map(round, rates(read(name, text)))) == {4}


def test_a_column_that_the_user_names_is_believed(read):
    assert rates(read("a.csv", table("date,rate", "{day},4"), rate_column="rate")) == pytest.approx([4] * 7)
