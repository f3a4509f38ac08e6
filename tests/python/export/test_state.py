"""State that a module keeps, or that the caller passes round, becomes the state of a stream."""

import copy
import warnings
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import gate8
from bench.cases import GruWithHidden, StatefulCell
from exporting import Net, assert_agrees, shapes_of

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def made_on_first_call(net, x):
    y, net.state = net.lstm(x, net.state)
    return y


def made_when_the_batch_changes(net, x):
    if not hasattr(net, "hidden") or net.hidden.size(1) != len(x):
        net.hidden = x.new_zeros(1, len(x), 4)
    y, hidden = net.gru(x, net.hidden)
    net.hidden = hidden.detach()
    return y


def made_behind_a_flag(net, x):
    if not net.started:
        net.started, net.level = True, torch.zeros(len(x), 4)
    net.level = 0.9 * net.level + x.mean(1) * torch.arange(4)
    return net.level


def shifted_in_place(net, x):
    net.window[:, :-1] = net.window[:, 1:].clone()
    net.window[:, -1] = x.sum(1)
    net.frames += 1
    return net.window.sum(1) / net.frames


def written_through_data(net, x):
    net.peak.data = torch.maximum(net.peak.data * 0.9, x.amax(1))
    return x / (1 + net.peak[:, None])


def in_containers(net, x):
    y = x.mean(1) + net.delay[0] + net.helper.memory["sum"]
    net.delay.append(net.last)
    net.last = x[:, -1]
    net.helper.memory["sum"] = y.tanh()
    return y


def with_context(net, x):
    joined = torch.cat([net.context, x], 1)
    net.context = joined[:, -1:]
    return joined[:, 1:] - joined[:, :-1]


def growing(net, x):
    net.keys = x if net.keys is None else torch.cat([net.keys, x], 1)
    return (x @ torch.eye(4) @ net.keys.mT).softmax(-1) @ net.keys


def buffers(forward, **tensors):
    net = Net(forward)
    for name, tensor in tensors.items():
        net.register_buffer(name, tensor)
    return net


KEEPERS = {
    "none": (
        lambda: Net(made_on_first_call, lstm=nn.LSTM(4, 3, 2, batch_first=True), state=None),
        {"state_0": (2, "batch", 3), "state_1": (2, "batch", 3)},
    ),
    "missing": (
        lambda: Net(made_when_the_batch_changes, gru=nn.GRU(4, 4, batch_first=True)),
        {"hidden": (1, "batch", 4)},
    ),
    "flag": (lambda: Net(made_behind_a_flag, started=False), {"level": ("batch", 4)}),
    "in place": (
        lambda: buffers(shifted_in_place, window=torch.zeros(1, 3, 4), frames=torch.tensor(0)),
        {"window": ("batch", 3, 4), "frames": ()},
    ),
    "data": (lambda: buffers(written_through_data, peak=torch.zeros(1, 4)), {"peak": ("batch", 4)}),
    "containers": (
        lambda: Net(
            in_containers,
            last=torch.zeros(1, 4),
            delay=deque([torch.zeros(1, 4)] * 2, maxlen=2),
            helper=SimpleNamespace(memory={"sum": torch.zeros(1, 4)}),
        ),
        dict.fromkeys(["last", "delay_0", "delay_1", "helper.memory_sum"], ("batch", 4)),
    ),
    "context": (
        lambda: nn.Sequential(Net(with_context, context=torch.zeros(1, 1, 4))),
        {"0.context": ("batch", 1, 4)},
    ),
    "growing": (lambda: Net(growing, keys=None), {"keys": ("batch", None, 4)}),
}


@pytest.mark.parametrize("kind", KEEPERS)
def test_a_stream_follows_a_module_that_keeps_state(kind):
    build, states = KEEPERS[kind]
    module = build()
    exported = gate8.export(module, torch.randn(1, 1, 4))
    assert shapes_of(exported.states) == states
    stream = exported.stream()
    for steps in (1, 3, 1, 2, 5):
        assert_agrees(stream, module, torch.randn(1, steps, 4))


def test_state_follows_the_batch_and_rows_stay_apart():
    module = gate8.quantize(StatefulCell("LSTM", width=16))
    stream = gate8.export(module, torch.randn(1, 16)).stream()
    twins = [copy.deepcopy(module) for _ in range(3)]
    for x in torch.randn(4, 3, 16):
        expected = [twin(row[None]) for twin, row in zip(twins, x, strict=True)]
        np.testing.assert_array_equal(stream(x), torch.cat(expected))


def test_what_is_only_written_or_only_cached_is_no_state():
    def forward(net, x):
        if net.ramp is None or len(net.ramp) != x.size(1):
            net.ramp = torch.arange(x.size(1))[:, None]
        net.last = x * net.ramp
        net.log.append(net.last)
        return net.last

    module = Net(forward, ramp=None, log=[])
    exported = gate8.export(module, torch.randn(2, 3, 4))
    assert (module.ramp, module.log, exported.states) == (None, [], ())
    assert_agrees(exported, module, torch.randn(1, 6, 4))
    with pytest.warns(gate8.QuantizationWarning, match="no state"):
        exported.stream()


@pytest.mark.parametrize("as_buffer", [False, True])
def test_a_warm_state_is_the_initial_one_and_the_module_is_left_alone(as_buffer):
    module, x = StatefulCell("GRU", as_buffer, 8).train(), torch.randn(1, 8)
    cold = copy.deepcopy(module)
    with torch.enable_grad():  # so that it is no leaf
        warm = module(x)
    values, random_state = warm.detach().clone(), torch.get_rng_state()
    with pytest.warns(gate8.QuantizationWarning, match="hidden: this state is not zero"):
        exported = gate8.export(module, x)
    assert module.hidden is warm and torch.equal(warm, values) and module.training
    assert type(module.cell) is nn.GRUCell and torch.equal(torch.get_rng_state(), random_state)
    np.testing.assert_array_equal(exported.stream().state["hidden"], values)
    assert_agrees(gate8.export(module, x, initial_state="zeros"), cold, x)
    np.testing.assert_array_equal(gate8.export(module, x, initial_state="current")(x), exported(x))
    given = gate8.export(cold, x, initial_state={"hidden": values})
    np.testing.assert_array_equal(given(x), exported(x))
    assert_agrees(exported, module, x)


def test_a_pair_leaves_the_inputs_and_outputs():
    module, example = GruWithHidden(), (torch.randn(1, 1, 22), torch.randn(1, 1, 22))
    exported = gate8.export(module, example, output_names=["y", "h"], state={"hidden": "h"})
    assert shapes_of(exported.inputs) == {"x": ("batch", "time", 22)}
    assert shapes_of(exported.outputs) == {"y": ("batch", "time", 22)}
    assert shapes_of(exported.states) == {"hidden": (1, "batch", 22)}
    stream, clip = exported.stream(), torch.randn(3, 6, 22)
    streamed = np.concatenate([stream(chunk) for chunk in clip.split(2, 1)], 1)
    np.testing.assert_allclose(streamed, module(clip, None)[0], atol=1e-6)


def test_a_paired_cache_keeps_the_length_of_the_example():
    def forward(net, x, cache):
        joined = torch.cat([cache, x], 2)
        return net.conv(joined), joined[..., -2:]

    module = Net(forward, conv=nn.Conv1d(3, 5, 3))
    example = torch.randn(2, 3, 2), torch.randn(2, 3, 2)
    exported = gate8.export(module, example, state={"others_0": "output_1"})
    assert shapes_of(exported.states) == {"others_0": ("batch", 3, 2)}
    stream, clip = exported.stream(), torch.randn(1, 3, 5)
    streamed = np.concatenate([stream(frame) for frame in clip.split(1, 2)], 2)
    np.testing.assert_allclose(streamed, module(clip, torch.zeros(1, 3, 2))[0], atol=1e-6)


def test_a_python_counter_is_never_frozen_in_silence():
    def counts(net, x):
        net.calls += 1
        return x * (net.calls if net.matters else 2)

    with pytest.warns(gate8.QuantizationWarning, match="calls: Python changes this"):
        gate8.export(Net(counts, calls=0, matters=False), torch.randn(3))
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(gate8.Error, match="calls on each"),
    ):
        gate8.export(Net(counts, calls=0, matters=True), torch.randn(3))


def test_state_that_cannot_be_carried_is_refused_by_name():
    def appends(net, x):
        net.past.append(x)
        return torch.stack(net.past).mean(0)

    def starts_from_the_input(net, x):
        net.level = x if net.level is None else 0.5 * (net.level + x)
        return net.level

    with pytest.raises(gate8.Error, match="past holds more tensors after each call"):
        gate8.export(Net(appends, past=[]), torch.randn(3))
    with pytest.raises(gate8.Error, match="level: the first call"):
        gate8.export(Net(starts_from_the_input, level=None), torch.randn(3))


def writes_one_of_two_views(net, x):
    net.window[:, 0] += x
    return net.window.sum(1) + net.other.sum(1)


def test_state_that_shares_memory_is_refused():
    window = torch.zeros(1, 4, 2)
    module = Net(writes_one_of_two_views, window=window, other=window[:, :2])
    with pytest.raises(gate8.Error, match="window and other share memory"):
        gate8.export(module, torch.randn(1, 2))


def test_separate_parts_of_one_tensor_are_separate_state():
    window, other = torch.zeros(1, 4, 4).chunk(2, 2)
    module = Net(writes_one_of_two_views, window=window, other=other)
    stream = gate8.export(module, torch.randn(1, 2)).stream()
    for x in torch.randn(3, 1, 2):
        assert_agrees(stream, module, x)


@pytest.mark.parametrize("sets_it_anyway", [False, True])
def test_state_that_only_another_branch_uses_is_not_frozen(sets_it_anyway):
    def forward(net, x):
        y = x + net.last if x.size(1) == 2 else x
        if sets_it_anyway or x.size(1) == 2:
            net.last = x.mean()
        return y

    exported = gate8.export(Net(forward, last=torch.zeros(())), torch.randn(1, 20))
    with pytest.raises(gate8.Error, match=r"test_state\.py:\d+.* != 2"):
        exported(torch.randn(1, 2))
