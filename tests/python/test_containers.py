"""The walker of nested arguments, results and state."""

from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from gate8.containers import copy_arrays, instances_in, leaves, map_instances

Pair = namedtuple("Pair", "hidden cell")


@dataclass(frozen=True)
class Result:
    scores: object
    label: str = "speech"


def nested(a, b, c, d):
    return OrderedDict(state=Pair(a, [b]), history=deque([c], maxlen=3), result=Result((d,)))


def test_each_leaf_comes_with_its_path():
    assert list(leaves(nested(1, 2, 3, 4))) == [
        (("state", 0), 1),
        (("state", 1, 0), 2),
        (("history", 0), 3),
        (("result", "scores", 0), 4),
        (("result", "label"), "speech"),
    ]


def test_a_container_can_count_as_a_leaf():
    found = leaves([Pair(1, 2), 3], is_leaf=lambda value: isinstance(value, Pair))
    assert list(found) == [((0,), Pair(1, 2)), ((1,), 3)]


def test_mapping_keeps_the_containers_and_leaves_the_original_alone():
    tree = nested(1, 2, 3, 4)
    mapped = map_instances(tree, int, lambda number: -number)
    assert mapped == nested(-1, -2, -3, -4)
    assert tree == nested(1, 2, 3, 4)
    assert (type(mapped), type(mapped["state"]), mapped["history"].maxlen) == (OrderedDict, Pair, 3)


def test_copies_share_no_memory():
    tree = MappingProxyType({"frames": [np.zeros(2)]})
    (copied,) = instances_in(copy_arrays(tree), np.ndarray)
    assert np.array_equal(copied, [0, 0])
    assert not np.shares_memory(copied, tree["frames"][0])
