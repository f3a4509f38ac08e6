"""Export depends on what the code does and not on how it is written, and nobody sees it at work."""

import builtins
import functools
import logging
import math
import sys
import threading
import warnings
from math import sqrt as root

import numpy as np
import pytest
import torch
from torch import nn

import gate8
from exporting import Net, assert_agrees


def typed_at_the_prompt(body):
    names = {"torch": torch}
    exec("def forward(net, x):\n " + body.replace("\n", "\n "), names)
    return Net(names["forward"])


@pytest.mark.parametrize(
    "check",
    [
        "assert x.isfinite().all()",
        "assert not x.isnan().any(), f'bad: {x}'",
        "assert (x > 50).any() or (x < 50).all()",
        "assert x.max().item() < 50 and torch.equal(x, x)",
        "if x.isnan().any():\n raise ValueError(x.shape)",
        "if x.min() < -50 or x.max() > 50:\n print('oh')\n raise ValueError",
    ],
)
def test_a_check_of_the_data_is_left_out_however_it_is_written(check):
    module = typed_at_the_prompt(f"{check}\nreturn x * 2")
    assert_agrees(gate8.export(module, torch.randn(2, 3)), module, torch.randn(4, 5))


@pytest.mark.parametrize(
    "branch",
    [
        "if x.max() > 50:\n x.clamp_(max=50)",
        "if x.max() > 50:\n x = x / 2\n assert x.max() < 50",
        "try:\n assert x.max() < 50\nexcept AssertionError:\n x = x / 2",
    ],
)
def test_a_branch_on_the_data_is_not_taken_for_a_check(branch):
    with pytest.raises(gate8.Error, match="depends on the data"):
        gate8.export(typed_at_the_prompt(f"{branch}\nreturn x"), torch.randn(2, 3))


def test_builtins_stay_themselves_and_sizes_pass_for_integers():
    def forward(_, x):
        rows, width = len(x), x.shape[1]
        assert isinstance(width, int) and type(rows) is int and type(x) is torch.Tensor
        assert int is builtins.int and {int: 1, float: 2}[float] == 2 and "len" not in globals()
        steps = torch.arange(rows, dtype=int) + torch.from_numpy(np.ones(1, float)).float()
        return x * steps[:, None] / root(width) + math.log(width) + sum(map(len, [x, x.T]))

    code = forward.__code__
    assert_agrees(gate8.export(Net(forward), torch.randn(2, 3)), Net(forward), torch.randn(7, 5))
    assert forward.__code__ is code


def test_another_thread_notices_nothing():
    layer, x = gate8.quantize(nn.Linear(8, 8)), torch.randn(2, 8)
    seen = []

    def look():
        warnings.warn("from another thread", stacklevel=1)
        compiling = torch.compiler.is_compiling(), torch.compiler.is_exporting()
        settings = torch.backends.mha.get_fastpath_enabled(), logging.root.manager.disable
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 1, 1, 1, 1, 1, 1, 1]).data.tolist()
        results = layer(x).tolist(), packed, len(x), torch.initial_seed()
        seen.append((compiling, settings, results, sys.stderr, sorted(globals())))

    def forward(_, x):
        other = threading.Thread(target=look)
        other.start()
        other.join()
        return x[: len(x) // 2 + 1]

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        look()
        gate8.export(Net(forward), torch.randn(4))
    assert all(one == seen[0] for one in seen) and len(heard) == len(seen) > 3


def test_a_constant_that_the_model_caches_stays_a_plain_tensor():
    cache = {}

    def forward(_, x):
        cache["window"] = torch.hann_window(3) * 2
        return x * cache["window"]

    gate8.export(Net(forward), torch.randn(2, 3))
    assert type(cache["window"]) is torch.Tensor


def test_a_terminal_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    gate8.export(nn.Linear(8, 8), torch.randn(2, 8))
    assert "Finding the state" in capsys.readouterr().err


@functools.lru_cache
def ramp(length):
    return torch.arange(length) / 10


@torch.jit.script
def flat_sine(x):
    return x.reshape(x.size(0), -1).sin()


def test_cached_and_scripted_functions_and_a_scripted_child_are_traced():
    def forward(net, x):
        return net.child(flat_sine(x + ramp(x.size(1))[:, None])), ramp.cache_info().maxsize

    module = Net(forward, child=torch.jit.script(nn.Tanh()))
    exported, x = gate8.export(module, torch.randn(2, 3, 4)), torch.randn(5, 9, 4)
    np.testing.assert_allclose(exported(x)[0], module(x)[0], atol=1e-6)


def test_a_shortcut_that_code_skips_for_a_tracer_is_skipped():
    def forward(_, x, mask):
        return x if not torch.compiler.is_compiling() and mask.all() else x * mask

    exported = gate8.export(Net(forward), (torch.randn(2, 3), torch.ones(2, 3).bool()))
    assert_agrees(exported, Net(forward), torch.randn(2, 3), torch.eye(2, 3).bool())
    assert not torch.compiler.is_compiling()
