"""`Model.as_module()`: a finished model inside a module, and exported with it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import gate8
from streams import streamed


class Core(nn.Module):
    def __init__(self, padding=0):
        super().__init__()
        self.conv = nn.Conv1d(4, 8, 3 if padding else 1, padding=padding)
        self.gru = nn.GRU(8, 4, batch_first=True)

    def forward(self, x):
        return self.gru(self.conv(x.transpose(1, 2)).transpose(1, 2))[0]


class Around(nn.Module):
    def __init__(self, *inner):
        super().__init__()
        self.inner = nn.ModuleList(inner)

    def forward(self, x):
        for one in self.inner:
            x = one(x * 2)
        return -x


def core(padding=0, carry=True):
    torch.manual_seed(0)
    return gate8.export(gate8.quantize(Core(padding)), torch.randn(2, 5, 4), carry=carry)


@pytest.fixture(scope="module")
def stateful():
    return core()


def test_it_steps_like_a_stream_until_it_is_reset(stateful):
    module, stream, chunks = stateful.as_module(), stateful.stream(), torch.randn(3, 2, 5, 4)
    for x in chunks:
        assert np.array_equal(module(x), stream(x))
    with pytest.raises(gate8.Error, match="reset"):
        module(torch.randn(3, 5, 4))
    module.reset()
    assert np.array_equal(module(x=chunks[0, :1]), stateful(chunks[0, :1]))


def test_copies_go_on_from_the_same_state(stateful):
    module, x = stateful.as_module(), torch.randn(2, 5, 4)
    module(x)
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    expected = module(x)
    del module
    assert all(torch.equal(one(x), expected) for one in copies)


def test_a_wrong_input_is_named_and_leaves_the_state(stateful):
    module, x = stateful.as_module(), torch.randn(2, 5, 4)
    with pytest.raises(gate8.Error, match="'x'"):
        module(torch.randn(2, 5, 3))
    assert np.array_equal(module(x), stateful(x))


@pytest.mark.parametrize("padding", [0, 1])
def test_export_takes_the_graph_and_the_state_along(padding):
    inner = core(padding)
    outer = gate8.export(Around(inner.as_module()), torch.randn(2, 5, 4))
    outer = gate8.load(outer.to_bytes())
    assert len(outer.states) == len(inner.states)
    whole, part = outer.stream(), inner.stream()
    for frames in (1, 7, 2):
        x = torch.randn(3, frames, 4)
        assert np.array_equal(whole(x), -part(x * 2))


def test_a_model_that_is_called_twice_is_stored_once():
    torch.manual_seed(0)
    inner = gate8.export(gate8.quantize(nn.Linear(200, 200)), torch.randn(1, 200))
    module, x = inner.as_module(), torch.randn(1, 200)
    outer = gate8.export(Around(module, module), x)
    assert np.array_equal(outer(x), -inner(inner(x * 2) * 2))
    assert len(outer.to_bytes()) < 1.1 * len(inner.to_bytes())


def test_carry_reaches_into_the_model():
    inner = core(padding=1, carry=False)
    outer = gate8.export(Around(inner.as_module()), torch.randn(2, 5, 4), carry=True)
    x = torch.randn(1, 9, 4)
    assert outer.outputs[0].delay == 1
    assert np.array_equal(streamed(outer, x, 2), -inner(x * 2))
