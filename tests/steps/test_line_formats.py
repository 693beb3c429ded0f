import pytest
from tqdm import tqdm

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.steps.mark import Purpose, role_of
from cloudpulse.steps.text.lines import MAX_LINE_BYTES, LineSplitter
from cloudpulse.steps.text.pattern import pattern_format
from cloudpulse.steps.text.step_line import read_step_line
from cloudpulse.steps.text.tqdm_bar import read_bar


def test_lines_end_at_returns_newlines_and_nuls_and_lose_their_colours():
    splitter = LineSplitter()
    assert splitter.split(b"a\r\n\x1b[32mb\x1b[0m\0\0c\xff\rd\xe2\x96") == ["a", "b", "c\ufffd"]
    assert splitter.split(b"\x88\x1b[A\n") == ["d█"]


def test_a_line_without_end_is_held_only_in_part():
    splitter = LineSplitter()
    for _ in range(100):
        splitter.split(b"x" * 1000)
    assert len(splitter.unfinished) <= MAX_LINE_BYTES


@pytest.mark.parametrize(
    ("n", "total", "elapsed", "options", "expected"),
    [
        (129, 500, 7.9, {}, (129, 500, 7, "it")),
        (129, None, 7, {"prefix": "Epoch 1"}, (129, None, 7, "it")),
        (3, 500, 3725, {"unit": "batch"}, (3, 500, 3725, "batch")),
        (12_300, 1_000_000, 5, {"unit_scale": True}, (12_300, 1e6, 5, "it")),
        (12_300, None, 5, {"unit_scale": True}, (12_300, None, 5, "it")),
        (129, 500, 7, {"ncols": 0}, (129, 500, 7, "it")),
        (129, 500, 7, {"ncols": 30}, (129, 500, 7, None)),
        (129, 500, 7, {"ncols": 14}, (129, None, None, None)),
        (129, 500, 7, {"ascii": True, "postfix": "top1=5/7"}, (129, 500, 7, "it")),
    ],
)
def test_tqdm_draws_give_count_total_elapsed_and_unit(n, total, elapsed, options, expected):
    mark = read_bar(tqdm.format_meter(n, total, elapsed, **options), True)
    assert (mark.value, mark.total, mark.elapsed, mark.unit) == expected


@pytest.mark.parametrize("label", ["Validation", "Epoch 3 [val]", "eval_step", "Loading train set", "Map"])
def test_other_work_is_known_by_its_label(label):
    assert role_of(label) is Purpose.ASIDE


@pytest.mark.parametrize("label", ["Epoch 3 val_loss=0.3", "train | test acc 0.9", "Training interval 2"])
def test_a_validation_metric_in_the_label_does_not_make_an_evaluation(label):
    assert role_of(label) is Purpose.TRAINING


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step 120", (120, None)),
        ("iter 120/500: loss 3", (120, 500)),
        ("Epoch 2, Step [1,200/5,000], Loss: 0.3", (1200, 5000)),
        ('{"global_step": 120, "loss": 1}', (120, None)),
        ("Epoch: [40][50/391]\tTime 0.1", (50, 391)),
        ("iteration      120/  500 |", (120, 500)),
        ("max_step=120", None),
        ("45 ms/step 120", None),
        ("step 12.5", None),
        ("step 120 ms", None),
        ("batch_size 32, max_steps 100", None),
    ],
)
def test_plain_lines_name_their_counter(line, expected):
    mark = read_step_line(line, True)
    assert ((mark.value, mark.total) if mark and mark.name else None) == expected


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(", "not a regular expression"), (r"(\d+)", "named step or rate")]
)
def test_a_bad_pattern_is_explained(pattern, cause):
    with pytest.raises(CloudPulseError, match=cause):
        pattern_format(pattern)


@pytest.mark.parametrize(
    ("text", "value"), [("1,200", 1200), ("2,5", 2.5), ("nan", None), ("-3", None), ("x", None)]
)
def test_a_pattern_takes_only_usable_numbers(text, value):
    mark = pattern_format(r"v=(?P<rate>\S+)")(f"v={text}", True)
    assert (mark and mark.value) == value
