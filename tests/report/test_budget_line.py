import re

from hypothesis import example, given
from hypothesis import strategies as st

from cloudpulse.model.budget import Budget, Phase
from cloudpulse.model.cause import Part
from cloudpulse.report import budget, wording


def told(*texts):
    return [int(each) for each in re.findall(r"(\d+)%", " ".join(texts))]


@given(st.lists(st.floats(6, 150), min_size=1, max_size=len(Phase)))
@example([206, 326, 468])
@example([6, 6, 6, 982])
@example([334, 333, 333])
def test_shares_add_up_to_a_hundred_and_are_the_same_in_a_table(weights):
    shares = [weight / sum(weights) for weight in weights]
    whole = Budget(dict(zip(Phase, shares, strict=False)), samples=1000)
    line = told(*budget.bar(whole))
    assert (sum(line), min(line) > 0) == (100, True)
    assert line == told(*(budget.part(whole, phase) for phase in whole.phases))


def test_the_shares_that_are_nearest_to_the_next_percent_get_it():
    shares = (0.468, 0.327, 0.205)
    assert told(*budget.bar(Budget(dict(zip(Phase, shares, strict=False))))) == [47, 33, 20]
    assert told(wording.time_shares(dict(zip(Part, (0.468, 0.3265, 0.2055), strict=False)))) == [47, 33, 20]
