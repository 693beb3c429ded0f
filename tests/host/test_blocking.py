import threading

import pytest

from cloudpulse.host.blocking import Blocked, is_working, unless_blocked


def test_a_calls_result_and_its_error_reach_the_caller():
    assert unless_blocked("sum", lambda: 1 + 1, 60) == 2
    with pytest.raises(ZeroDivisionError):
        unless_blocked("sum", lambda: 1 / 0, 60)


def test_a_subject_that_hangs_costs_one_thread_however_often_it_is_asked():
    answers, calls = threading.Event(), []
    with pytest.raises(Blocked):
        unless_blocked(answers, answers.wait, 0.05)
    with pytest.raises(Blocked):
        unless_blocked(answers, lambda: calls.append(1), 60)
    answers.set()
    assert not calls


def test_a_caller_does_not_look_hung_while_it_waits():
    caller = threading.get_native_id()
    assert unless_blocked("caller", lambda: all(is_working(caller) for _ in range(1000)), 60)
