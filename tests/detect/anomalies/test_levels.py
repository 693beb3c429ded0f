import numpy as np
from sklearn.tree import DecisionTreeRegressor

from cloudpulse.detect.anomalies.signal import MOST_LEVELS, SHORTEST_LEVEL, level_cuts


def test_levels_are_cut_as_scikit_learns_tree_cuts_them():
    random = np.random.default_rng(0)
    tree = DecisionTreeRegressor(max_leaf_nodes=MOST_LEVELS, min_samples_leaf=SHORTEST_LEVEL)
    for size in range(12, 200, 3):
        values = np.repeat(random.integers(0, 9, 4), size)[::4] + random.normal(size=size)
        places = np.arange(size).reshape(-1, 1)
        leaves = tree.fit(places, values).apply(places)
        assert level_cuts(values) == [0, *(np.flatnonzero(np.diff(leaves)) + 1), size]


def test_a_flat_level_is_not_cut():
    assert level_cuts(np.repeat([0.1, 0.7], 30)) == [0, 30, 60]
