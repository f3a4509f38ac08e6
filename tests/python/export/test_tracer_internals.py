"""Each private PyTorch name that export uses. After an upgrade, these say which one has changed."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils import prune
from torch.overrides import TorchFunctionMode

from gate8.torch.internals import tracer


def traced(function, size=6):
    class Module(nn.Module):
        def forward(self, x):
            return function(x)

    with tracer.sizes_stay_symbolic():
        return torch.export.export(Module(), (torch.ones(size),), dynamic_shapes=([Dim.AUTO],))


def test_a_free_size_is_a_formula_and_may_be_one():
    seen = {}

    def function(x):
        seen.update(size=tracer.formula_of(x.shape[0]), double=tracer.formula_of(2 * x.shape[0]))
        seen.update(free=tracer.value_if_fixed(x.shape[0]), traced=tracer.is_traced(x))
        return x + 1

    traced(function, size=1)
    assert seen["double"] == 2 * seen["size"] and seen["size"].is_symbol
    assert seen["free"] is None and seen["traced"]
    assert tracer.formula_of(3) == 3 and not tracer.is_traced(torch.ones(1))


def test_conditions_on_sizes_are_reported():
    conditions = []

    def function(x):
        tracer.watch_conditions(x, conditions.append)
        return x + 1 if x.shape[0] > 4 else x

    traced(function)
    [condition] = conditions
    [size] = condition.free_symbols
    assert [bool(condition.subs(size, n)) for n in (4, 5)] == [False, True]


def test_a_branch_on_data_has_an_error_of_its_own():
    with pytest.raises(tracer.DataDependentError):
        traced(lambda x: x + 1 if x.sum() > 0 else x)


def test_nodes_keep_their_tags():
    def function(x):
        with tracer.keep_tags(), tracer.tag_nodes(7):
            return x.sin()

    [node] = traced(function).graph.find_nodes(
        op="call_function", target=torch.ops.aten.sin.default
    )
    assert tracer.tag_of(node) == 7


def test_tolist_can_be_answered():
    def function(x):
        with tracer.replaced_tolist(lambda _: [2.5]):
            return x * x.tolist()[0]

    assert traced(function).module()(torch.ones(3)).tolist() == [2.5] * 3


def test_switches_of_mode_reach_a_function_mode():
    names = []

    class Names(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            names.append(func.__name__)
            return func(*args, **(kwargs or {}))

    with Names(), torch.no_grad():
        pass
    assert names and set(names) <= tracer.MODE_SWITCHES


def test_derived_attributes_are_known():
    layer = prune.identity(nn.GRU(2, 2), "weight_hh_l0")
    keys = {*vars(layer), *dict(layer.named_parameters())}
    derived = {key for key in keys if tracer.is_derived(key, keys)}
    assert {"weight_hh_l0", "_flat_weights"} <= derived and "weight_ih_l0" not in derived


def test_operators_give_their_names_and_whether_they_write():
    aten = torch.ops.aten
    assert tracer.names_of(aten.max.dim) == ("max", "dim")
    assert tracer.writes_in_place(aten.add_.Tensor) and not tracer.writes_in_place(aten.add.Tensor)
