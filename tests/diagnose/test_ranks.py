"""Simulated ranks, by their stacks."""

from dataclasses import replace
from functools import partial

import pytest

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.ranks.level import Level
from cloudpulse.diagnose.ranks.straggler import blame
from cloudpulse.diagnose.ranks.table import table_of
from cloudpulse.diagnose.ranks.view import RankView
from cloudpulse.diagnose.verdict import judge
from cloudpulse.model.episode import Kind
from cloudpulse.model.records import HostFacts, JobFacts, Records
from cloudpulse.report.answer import held_back
from tests.diagnose.changes import profile, stretch

MAIN = "train.py:<module> > train.py:main"
FORWARD = f"{MAIN} > torch/nn/modules/module.py:_call_impl > torch/nn/modules/linear.py:forward"
BACKWARD = f"{MAIN} > torch/_tensor.py:backward > torch/autograd/graph.py:_engine_run_backward"
LOAD = f"{MAIN} > torch/utils/data/dataloader.py:__next__ > data.py:load_batch"
MINE = f"{MAIN} > train.py:mine_negatives"
VALIDATE = f"{MAIN} > train.py:validate > torch/nn/modules/linear.py:forward"
BARRIER = f"{MAIN} > train.py:save > torch/distributed/distributed_c10d.py:barrier"
REDUCE = f"{MAIN} > train.py:log_metrics > torch/distributed/distributed_c10d.py:all_reduce"


def rank(number, stacks, running, size, kind=None, host="a", **signals):
    """`stacks` gives each one's percent of the time, or a list of those for its six profiles."""
    turns = stacks if isinstance(stacks, list) else [stacks] * 6
    records = [
        HostFacts(0, host, "Linux"),
        JobFacts(0, 100 + number, "train.py", None, {"RANK": str(number), "WORLD_SIZE": str(size)}),
        *(profile(35 + 5 * place, turn) for place, turn in enumerate(turns) if turn),
    ]
    values = {"main_cpu_cores": running, "main_wait_cores": 0, "main_in_io_pct": 0, "cpu_count": 64}
    values |= {"job_cpu_cores": running, "job_wait_cores": 0, **signals}
    rates = {None: (None, 10), Kind.DROP: (30, 10), Kind.STALL: (30, 0)}[kind]
    return Change(None, stretch(values, 30, records), *rates, kind, Records(records))


def on_cpus(*extras, hosts=None, kind=None, **signals):
    """Each rank has 30% of model, and its extra stacks. It sleeps in backward for the rest of the time."""
    return [
        rank(
            number,
            {FORWARD: 10, BACKWARD: 90 - sum(extra.values()), **extra},
            (30 + sum(extra.values()) - 10 * (FORWARD in extra)) / 100,
            len(extras),
            kind,
            hosts[number] if hosts else "a",
            **signals,
        )
        for number, extra in enumerate(extras)
    ]


def views_of(changes):
    return [RankView.of(change, partial(judge, change)) for change in changes]


def verdicts(causes):
    return [(cause.id, cause.ranks, cause.where and cause.where.name) for cause in causes]


def test_the_gain_of_a_slow_rank_is_bounded_by_the_next_slowest():
    (found,) = Level(on_cpus({}, {MINE: 70}, {}, {MINE: 35})).findings
    assert (found.id, found.rank, found.ranks, found.where.name) == ("job_code", 1, (1,), "mine_negatives")
    assert found.gain == pytest.approx(1 / 0.65, rel=0.02)


def test_a_slow_host_is_named_with_its_ranks():
    (found,) = Level(on_cpus({}, {}, {LOAD: 70}, {LOAD: 70}, hosts="aabb")).findings
    assert (found.id, found.host, found.ranks) == ("input_starvation", "b", (2, 3))
    assert found.summary.startswith("Ranks 2-3, all on b: ")


def test_two_ranks_that_are_slow_for_different_reasons_each_get_their_own():
    found = Level(on_cpus({}, {}, {LOAD: 70}, {MINE: 68})).findings
    assert verdicts(found) == [("input_starvation", (2,), "load_batch"), ("job_code", (3,), "mine_negatives")]
    assert (found[0].gain, found[1].gain) == (pytest.approx(1, abs=0.05), None)


def test_what_every_rank_suffers_is_one_finding_with_no_rank():
    (found,) = Level(on_cpus({LOAD: 70}, {LOAD: 66}, {LOAD: 69})).findings
    assert (found.id, found.rank, found.host) == ("input_starvation", None, None)


def test_a_rank_is_not_blamed_for_being_the_only_one_that_was_sampled():
    stacks = {FORWARD: 10, BACKWARD: 20, LOAD: 70}
    (found,) = Level([rank(n, stacks if n == 1 else None, 1.0, 8) for n in range(8)]).findings
    assert (found.id, found.rank) == ("input_starvation", None)


def test_a_chore_of_a_rank_that_waits_all_the_same_is_no_finding():
    assert verdicts(Level(on_cpus({MINE: 30}, {LOAD: 70})).findings) == [
        ("input_starvation", (1,), "load_batch")
    ]


def test_a_rank_whose_model_takes_longer_is_a_straggler():
    fast, slow = {FORWARD: 10, BACKWARD: 90}, {FORWARD: 33, BACKWARD: 67}
    (found,) = Level([rank(0, fast, 0.3, 2), rank(1, slow, 1.0, 2)]).findings
    assert (found.id, found.rank, found.gain) == ("straggler", 1, pytest.approx(3.3, rel=0.05))


def test_work_beside_backward_in_one_function_is_not_hidden_by_the_others_wait():
    step = f"{MAIN} > train.py:train_step"
    forward, backward = (each.replace(MAIN, step) for each in (FORWARD, BACKWARD))
    fast, slow = {forward: 20, backward: 80}, {forward: 20, backward: 30, step: 50}
    found = Level([rank(0, fast, 0.5, 2), rank(1, slow, 1.0, 2)]).findings
    assert verdicts(found) == [("job_code", (1,), "train_step")]


def test_a_wait_in_the_jobs_own_logging_is_not_put_down_to_logging():
    model = {FORWARD: 10, BACKWARD: 20}
    level = Level([rank(0, {**model, REDUCE: 70}, 0.3, 2), rank(1, {**model, LOAD: 70}, 1.0, 2)])
    assert verdicts(level.findings) == [("input_starvation", (1,), "load_batch")]


@pytest.mark.parametrize(("exchanging", "expected"), [(0.02, [("straggler", (), None)]), (0.35, [])])
def test_ranks_that_all_wait_take_turns_unless_the_exchange_explains_it(exchanging, expected):
    changes = [rank(n, {FORWARD: 20, BACKWARD: 80}, 0.6, 2, sibling_cpu_cores=exchanging) for n in (0, 1)]
    assert verdicts(Level(changes).findings) == expected


def test_an_evaluation_that_only_one_ranks_turns_saw_blames_no_rank():
    step = {FORWARD: 33, BACKWARD: 67}
    turns = [step, {VALIDATE: 100}, step, step, {VALIDATE: 100}, step]
    assert {cause.rank for cause in Level([rank(0, turns, 1.0, 2), rank(1, step, 1.0, 2)]).findings} <= {None}


@pytest.mark.parametrize("kind", [None, Kind.DROP])
def test_under_nccl_the_rank_that_does_not_spin_in_the_model_is_named(kind):
    def on_a_gpu(number, stacks, use):
        gpu = {f"gpu{number}_util_pct": use, f"gpu{number}_has_job": 1}
        return rank(number, stacks, 1.0, 4, kind, **gpu)

    changes = [on_a_gpu(n, {FORWARD: 5, BACKWARD: 95}, 100) for n in range(3)]
    changes.append(on_a_gpu(3, {FORWARD: 5, BACKWARD: 30, LOAD: 65}, 40))
    found = blame(views_of(changes)).causes[:1] if kind else Level(changes).findings
    assert verdicts(found) == [("input_starvation", (3,), "load_batch")]


def hung(*stacks, size=None):
    return views_of(
        rank(n, at and {at: 20}, 0, size or len(stacks), Kind.STALL) for n, at in enumerate(stacks)
    )


@pytest.mark.parametrize(
    ("stacks", "expected", "told"),
    [
        ((BACKWARD, MINE), ("job_code", (1,), "mine_negatives"), "rank 0 is waiting in `backward`"),
        ((MINE, MINE, MINE, REDUCE), ("job_code", (0, 1, 2), "mine_negatives"), "rank 3 is waiting"),
        ((REDUCE, BARRIER, REDUCE), ("straggler", (1,), "save"), "ranks 0,2 are waiting in `all_reduce`"),
        ((BARRIER, BACKWARD), ("straggler", (0,), "save"), "waiting in `barrier`"),
        ((BARRIER, REDUCE), ("straggler", (), None), "different calls"),
        ((REDUCE, REDUCE), ("straggler", (), "log_metrics"), "none keeps the others waiting"),
        ((BACKWARD, None), ("straggler", (1,), None), "could not be read"),
    ],
)
def test_in_a_hang_the_odd_rank_is_named_and_the_others_are_grouped(stacks, expected, told):
    (cause,) = blame(hung(*stacks)).causes
    assert verdicts([cause]) == [expected]
    assert told in cause.summary


@pytest.mark.parametrize(
    ("waiting", "is_hung"), [({BACKWARD: 100}, True), ({BACKWARD: 96, FORWARD: 4}, False)]
)
def test_a_job_that_hung_before_it_was_watched_is_told_by_its_stacks(waiting, is_hung):
    ranks = [rank(0, waiting, 0, 2), rank(1, {MINE: 100}, 0, 2)]
    level = Level([replace(change, rate_during=None) for change in ranks])
    assert verdicts(level.findings) == [("job_code", (1,), "mine_negatives")]
    assert level.findings[0].summary.startswith("The job seems hung") == is_hung
    assert (held_back(None, level.findings) == "The job seems hung: look at rank 1.") == is_hung
    assert level.table(level.findings)[0].state == ("waiting in `backward`" if is_hung else None)


def test_a_hang_without_stacks_does_not_clear_the_ranks():
    (cause, *_) = blame(hung(None, None)).causes
    assert (cause.id, cause.rank) == ("straggler", None)
    assert cause.fix.command.startswith("for pid in 100 101; do")


def test_ranks_that_wait_for_another_host_blame_none_of_their_own():
    (cause,) = blame(hung(BACKWARD, BACKWARD, size=4)).causes
    assert (cause.rank, "wait for one that was not" in cause.summary) == (None, True)


def test_the_table_says_where_each_of_64_ranks_stands():
    views = hung(*(MINE if number == 41 else BACKWARD for number in range(64)))
    incident = blame(views)
    assert "ranks 0-40,42-63 are waiting" in incident.causes[0].summary
    odd = [row for row in table_of(views, (), incident, views) if row.blamed or row.stands.name != "main"]
    assert [(row.rank, row.stands.name, row.state) for row in odd] == [(41, "mine_negatives", "asleep")]
