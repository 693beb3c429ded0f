"""On simulated stacks, whose true shares are known."""

import random
from collections import Counter

import pytest

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.budget import is_clear
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.findings import findings_of
from cloudpulse.diagnose.pauses import Pause, pauses_in
from cloudpulse.diagnose.stretch import Stretch, Summary
from cloudpulse.host.source import tags_in
from cloudpulse.model import signals
from cloudpulse.model.budget import Budget, Place
from cloudpulse.model.records import Frame, JobFacts, Profile, Records, Stack


def own(line, call=None, block=None, name="<module>"):
    return Frame(name, "/job/train.py", None, line, call, block)


def library(file, name):
    return Frame(name, file, file.partition("/")[0])


MODULE = library("torch/nn/modules/module.py", "_call_impl")
LOADER = library("torch/utils/data/dataloader.py", "__next__")
DATA = (own(10, "next"), LOADER, own(3, name="augment"))
FORWARD = (own(11), MODULE)
BACKWARD = (own(12), library("torch/_tensor.py", "backward"))
SAVE = (own(20, "save"), library("torch/serialization.py", "save"))
EVALUATE = (own(25, block="evaluation"), MODULE)


def profile(end, seconds, seen):
    frames, counted = [], []
    for calls, count in seen:
        counted.append(Stack(tuple(range(len(frames), len(frames) + len(calls))), count))
        frames += calls
    return Profile(end, seconds, tuple(frames), tuple(counted))


def change(profiles, seconds=5, pauses=(), values=None, records=()):
    summaries = {name: Summary.of([value]) for name, value in (values or {}).items()}
    during = Stretch(((0, seconds),), summaries, seconds, tuple(profiles), pauses=tuple(pauses))
    return Change(None, during, None, 10.0, None, Records(records))


def phases(*seen, **options):
    return change([profile(5, 5, seen)], **options).budget.phases


def about(**shares):
    return pytest.approx(shares, abs=0.02)


def test_lines_of_one_function_get_their_own_phases_and_places():
    found = change([profile(5, 5, [(DATA, 45), (FORWARD, 10), (BACKWARD, 20), (EVALUATE, 15), (SAVE, 10)])])
    assert found.budget.phases == about(data=0.45, model=0.3, evaluation=0.15, checkpoint=0.1)
    assert [(each.name, each.line, each.phase) for each in found.budget.functions[:2]] == [
        ("augment", 3, "data"),
        ("<module>", 12, "model"),
    ]
    assert stacks.where(found.during, lambda calls: MODULE in calls) == Place("<module>", "/job/train.py", 25)


def test_loader_claims_the_modules_that_it_runs_and_a_generator_of_any_name_is_data():
    transform, generator = (*DATA, MODULE), (own(10, "next"), own(5, name="stream"))
    assert phases((transform, 30), (generator, 30), (BACKWARD, 40)) == about(data=0.6, model=0.4)


def test_torn_stacks_count_for_nothing():
    assert phases((DATA, 45), (BACKWARD, 45), ((MODULE,), 10)) == about(data=0.5, model=0.5)


def test_wait_for_the_gpu_is_the_models_and_no_functions():
    logged = (own(13), own(30, "device", name="log_metrics"))
    busy = {signals.for_device(signals.GPU_UTIL, "0"): 95.0}
    found = change([profile(5, 5, [(logged, 80), (BACKWARD, 20)])], values=busy).budget
    assert found.phases == about(model=1.0)
    assert "log_metrics" not in [each.name for each in found.functions]
    assert phases((logged, 80), (BACKWARD, 20)) == about(logging=0.8, model=0.2)


@pytest.mark.parametrize(
    ("file", "name", "phase"),
    [
        ("transformers/trainer.py", "_inner_training_loop", "model"),
        ("torch/cuda/memory.py", "empty_cache", "other"),
        ("sklearn/metrics/_ranking.py", "roc_auc_score", "other"),
        ("accelerate/utils/memory.py", "release_memory", "other"),
    ],
)
def test_a_frameworks_line_waits_for_the_gpu_unless_it_is_a_chore(file, name, phase):
    busy = {signals.for_device(signals.GPU_UTIL, "0"): 50.0}
    assert phases(((own(13), library(file, name)), 100), values=busy) == about(**{phase: 1.0})


def test_sleep_inside_backward_is_communication_only_among_ranks():
    values = {signals.MAIN_CPU: 0.45, signals.MAIN_WAIT: 0.0, signals.MAIN_IN_IO: 0.0}
    seen = (BACKWARD, 70), (FORWARD, 25), ((own(14, "sleep"),), 5)
    ranks = [JobFacts(0, 1, "train.py", environment={"WORLD_SIZE": "2"})]
    assert phases(*seen, values=values, records=ranks) == about(model=0.45, communication=0.5, other=0.05)
    assert phases(*seen, values=values) == about(model=0.95, other=0.05)


def test_without_stacks_the_log_or_else_the_kernel_gives_the_wait_for_data():
    polling = {signals.MAIN_IN_POLL: 70.0, signals.WORKERS: 2.0}
    assert change([], values=polling).budget == Budget(about(data=0.7, other=0.3), 0.1)
    assert change([], values={**polling, signals.DATA_WAIT: 90.0}).budget.phases == about(data=0.9, other=0.1)
    assert change([], values={**polling, signals.WORKERS: 0.0}).budget is None


@pytest.mark.parametrize(("cores", "has_a_budget"), [(0.0, False), (0.05, True)])
def test_a_shell_that_only_waits_for_its_children_does_not_wait_for_data(cores, has_a_budget):
    polling = {signals.MAIN_IN_POLL: 95.0, signals.WORKERS: 1.0, signals.MAIN_CPU: cores}
    with_no_steps = Change(None, change([], values=polling).during)
    assert (with_no_steps.budget is not None) == has_a_budget


def sampled(bursts, doing, seed):
    """`doing` gives the stacks that the job may be in at a time, each as likely."""
    chance = random.Random(seed)
    for start, seconds, rate in bursts:
        moments = (chance.uniform(start, start + seconds) for _ in range(seconds * rate))
        seen = [chance.choice(doing(moment)) for moment in moments]
        counts = Counter(map(id, seen))
        yield profile(
            start + seconds,
            seconds,
            [(calls, counts[key]) for key, calls in {id(c): c for c in seen}.items()],
        )


def watched(seconds):
    return [
        *((start, 3, 30) for start in range(0, 54, 3)),
        *((start, 6, 7) for start in range(220, seconds - 6, 170)),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_rare_pauses_count_by_the_timeline_however_they_were_sampled(seed):
    """A checkpoint of 60 s each ten minutes, and an evaluation of 10 s each two. Some are looked at closely."""
    saves = [Pause(start, start + 60, 60) for start in range(500, 3600, 600)]
    scores = [Pause(start, start + 10, 10) for start in range(80, 3600, 120)]
    pauses = sorted(saves + scores)

    def doing(moment):
        pause = next((pause for pause in pauses if pause.start <= moment < pause.end), None)
        return [DATA, BACKWARD] if pause is None else [SAVE if pause in saves else EVALUATE]

    close = [(int(pause.start) + later, 2, 14) for pause in saves + scores[:4] for later in (3, 6)]
    profiles = sorted(sampled(watched(3600) + close, doing, seed), key=lambda each: each.time)
    found = change(profiles, 3600, pauses).budget.phases
    expected = {"checkpoint": 0.1, "evaluation": 0.083, "data": 0.408, "model": 0.408}
    assert found == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_pause_between_rare_readings_is_not_put_down_to_the_steps_around_it(seed):
    """A line each 9 s, and in every third wait an evaluation of 5 s."""
    pauses = [Pause(start, start + 14, 5) for start in range(9, 320, 32)]
    profiles = sampled(
        watched(320), lambda moment: [EVALUATE] if 13 <= moment % 32 < 18 else [DATA, BACKWARD], seed
    )
    assert change(profiles, 320, pauses).budget.share("evaluation") == pytest.approx(50 / 320, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_pause_that_every_burst_holds_is_counted_once(seed):
    """Workers that restart: a wait of 0.8 s each 2 s."""
    pauses = [Pause(start, start + 1.2, 0.8) for start in range(0, 54, 2)]
    profiles = sampled(watched(54), lambda moment: [DATA if moment % 2 < 0.8 else BACKWARD], seed)
    assert change(profiles, 54, pauses).budget.share("data") == pytest.approx(0.4, abs=0.03)


def test_pause_that_no_stack_saw_is_not_guessed():
    profiles = sampled(watched(60), lambda moment: [BACKWARD], 0)
    assert change(profiles, 100, [Pause(70, 100, 30)]).budget.phases == about(model=0.7, other=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_few_late_samples_neither_drown_the_opening_nor_are_drowned_by_it(seed):
    steady = sampled(watched(420), lambda moment: [DATA, BACKWARD], seed)
    assert change(steady, 420).budget.phases == pytest.approx({"data": 0.5, "model": 0.5}, abs=0.05)
    cached = sampled(watched(1400), lambda moment: [DATA] if moment < 140 else [BACKWARD], seed)
    assert change(cached, 1400).budget.phases == about(data=0.1, model=0.9)


def test_pauses_are_the_time_beyond_what_the_steps_needed():
    times, steps = [0, 1, 2, 8, 9, 10.2, 11], [0, 10, 20, 30, 40, 50, 58]
    assert pauses_in(times, steps) == [Pause(2, 8, pytest.approx(5))]


def test_look_is_clear_sooner_where_one_phase_takes_nearly_all():
    even, lopsided = {"data": 0.5, "model": 0.5}, {"data": 0.9, "model": 0.1}
    assert is_clear(Budget(lopsided, 0.1, samples=220), 4)
    assert not is_clear(Budget(even, 0.1, samples=220), 4)
    assert is_clear(Budget(even, 0.1, samples=450), 8)
    assert not is_clear(Budget(even, 2.0, samples=450), 8)


def test_a_printed_wait_names_the_time_that_stacks_cannot_and_takes_none_of_the_models():
    printed = {signals.DATA_WAIT: 50.0}
    assert phases(((own(5),), 60), (FORWARD, 40), values=printed) == about(data=0.5, model=0.4, other=0.1)
    assert phases((FORWARD, 100), values=printed) == about(model=1)


def tagged(code, name="<module>"):
    return Frame(name, "/job/train.py", None, 1, **tags_in(code, [1])[1]._asdict())


ON_AN_IDLE_GPU = {signals.for_device(signals.GPU_UTIL, "0"): 20.0}


@pytest.mark.parametrize("values", [{}, ON_AN_IDLE_GPU])
@pytest.mark.parametrize(
    "code",
    [
        "x = torch.from_numpy(make(n))",
        "x = torch.from_numpy(make(n)).to(device)",
        "x, y = make(n).cuda()",
        "batch = make(file.read())",
    ],
)
def test_function_that_makes_the_batch_is_data_whatever_else_its_line_calls(code, values):
    found = change(
        [profile(5, 5, [((tagged(code), own(3, name="make")), 80), (BACKWARD, 20)])], values=values
    )
    assert found.budget.phases == about(data=0.8, model=0.2)
    assert [(each.id, each.where.name) for each in findings_of(found)] == [("input_starvation", "make")]


@pytest.mark.parametrize(
    "callees",
    [
        (),
        (library("transformers/tokenization_utils_base.py", "to"),),
        (tagged("batch = {k: v.to(device) for k, v in make(n).items()}", "<dictcomp>"),),
    ],
)
def test_copy_of_a_batch_still_waits_for_a_busy_gpu(callees):
    copying = (tagged("batch = make(n).to(device)"), *callees)
    busy = {signals.for_device(signals.GPU_UTIL, "0"): 95.0}
    assert phases((copying, 80), (BACKWARD, 20), values=busy) == about(model=1.0)


def test_own_loss_is_no_chore_though_its_line_moves_the_labels():
    scoring = (tagged("loss = score(out, y.to(device))"), own(3, name="score"))
    assert findings_of(change([profile(5, 5, [(scoring, 60), (FORWARD, 15), (BACKWARD, 25)])])) == ()
