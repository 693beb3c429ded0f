import json

import pytest

from cloudpulse.importers.tables.json_file import read_json
from cloudpulse.model.errors import CloudPulseError
from tests.importers.tables.samples import rates, read_with

ROWS = [{"_step": 20 * n, "_timestamp": 1.7e9 + 2 * n, "train": {"loss": 0.5}} for n in range(8)]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        as_lines(ROWS),
        as_lines(ROWS) + '{"_step": 160, "_time',
        "Loading data\n" + as_lines([{"config": {"epochs": 3}}, *ROWS]).replace("\n", "\nsaved\n"),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps([*ROWS, ROWS[0]], indent=2)[:-30],
        "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
        json.dumps({"name": "run", "history": ROWS[::-1]}),
        json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    ],
)
def test_rows_are_found_however_they_are_wrapped(tmp_path, text):
    run = read_with(read_json, tmp_path, text)
    assert rates(run) == [10] * 7
    assert run.columns["train/loss"].tolist() == [0.5] * 8


def test_mmcv_time_is_one_steps_and_its_evaluation_is_left_out(tmp_path):
    rows = [{"env_info": "Python", "seed": 1}]
    for epoch in (1, 2):
        rows += [
            {"mode": "train", "epoch": epoch, "iter": n, "time": 0.25, "data_time": 0.01}
            for n in (50, 100, 150)
        ]
        rows += [{"mode": "val", "epoch": epoch, "iter": 5000, "time": 9.0}]
    run = read_with(read_json, tmp_path, as_lines(rows))
    assert rates(run) == [4] * 4
    assert run.progress.steps[-1] == 300
    assert not run.has_clock


def trainer_state(*last):
    history = [{"epoch": n / 4, "step": 50 * n, "loss": 1.0} for n in range(1, 5)]
    history += [{"step": n, "eval_runtime": 3.0, "eval_steps_per_second": 90.0} for n in (100, 200)]
    return json.dumps({"global_step": 200, "log_history": [*history, *last]}, indent=2)


def test_a_finished_trainer_state_gives_its_average_and_says_so(tmp_path):
    text = trainer_state({"step": 200, "train_runtime": 80.0, "train_steps_per_second": 2.5})
    run = read_with(read_json, tmp_path, text)
    assert rates(run) == [2.5]
    assert "average" in run.warnings[0]


def test_a_checkpoints_trainer_state_is_said_to_have_no_times(tmp_path):
    with pytest.raises(CloudPulseError, match="has steps but no times"):
        read_with(read_json, tmp_path, trainer_state())


@pytest.mark.parametrize(
    "text",
    [
        'config {"epochs": 3}\nstep 1 took 2 s\nstep 2 took 2 s\n',
        "{'loss': 0.5, 'epoch': 0.1}\n{'loss': 0.4, 'epoch': 0.2}\n",
        as_lines({"time": f"2026-01-15T10:00:0{n}Z", "log": f"step {n}"} for n in range(5)),
    ],
)
def test_other_text_is_left_to_other_readers(tmp_path, text):
    assert read_with(read_json, tmp_path, text) is None
