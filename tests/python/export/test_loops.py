"""Python loops over a free size: right at every length, or refused with the reason."""

import gc
import itertools
from collections import defaultdict, deque

import numpy as np
import pytest
import torch
from torch import nn

import gate8
from comparing import snr_db
from exporting import Net, assert_agrees
from gate8.graph import Graph

WIDTH = 8


def net(forward, **attributes):
    return Net(forward, mix=nn.Linear(WIDTH, WIDTH), cell=nn.LSTMCell(WIDTH, WIDTH), **attributes)


def clip(steps, batch=2):
    return torch.randn(batch, steps, WIDTH)


def zeros(x):
    return x.new_zeros(x.size(0), WIDTH)


def step(m, frame, h):
    return 0.5 * h + torch.sin(frame + m.mix(h))


def operators(exported):
    return [node.op for node in Graph.of(exported.engine).nodes]


# Loops in which every step does the same, so that they stream too.


def by_index(m, x):
    h, steps = zeros(x), []
    for t in range(x.size(1)):
        h = step(m, x[:, t, :], h)
        steps.append(h)
    return torch.stack(steps, dim=1)


def by_frame(m, x):
    state = {"h": zeros(x), "steps": []}
    for frame in x.transpose(0, 1):
        state["h"] = step(m, frame, state["h"])
        state["steps"] += [state["h"].unsqueeze(1)]
    return torch.cat(state["steps"], 1)


def into_a_slice(m, x):
    h, out = zeros(x), torch.empty_like(x)
    for t, (frame, gate) in enumerate(zip(x.unbind(1), x.sigmoid().unbind(1), strict=True)):
        h = step(m, frame * gate, h)
        out[:, t] = h
    return out


def by_windows_of_one(m, x):
    h, out = zeros(x)[:, None], torch.zeros(x.shape)
    for t in range(len(x[0])):
        out[:, t : t + 1] = h = step(m, x[:, t : t + 1], h)
    return out


def from_none(m, x):
    state, steps = None, []
    for frame in x.split(1, dim=1):
        state = m.cell(frame.squeeze(1), state)
        steps.append(state[0].exp() + state[1])
    return torch.stack(steps).transpose(0, 1)


def made_in_the_first_step(m, x):
    h, steps = None, []
    for t in range(x.shape[1]):
        if h is None:
            h = torch.ones(x.shape[0], WIDTH)
        h = step(m, x[:, t], h)
        steps.append(h)
    return torch.stack(steps, 1)


def from_a_number(m, x):
    total, steps = 0, []
    for frame in x.chunk(x.size(1), 1):
        total = total + m.mix(frame)
        steps.append(total)
    return torch.cat(steps, 1)


def in_place(m, x):
    h, steps = zeros(x), []
    for frame in x.unbind(1):
        h.mul_(0.5).add_(m.mix(frame))
        steps.append(h.clone())
    return torch.stack(steps, 1)


def from_the_last_result(m, x):
    steps = []
    for frame in x.unbind(1):
        steps.append(step(m, frame, steps[-1] if steps else zeros(x)))
    return torch.stack(steps, 1)


def layer_by_layer(m, x):
    frames = list(x.unbind(1))
    for _ in range(2):
        h, results = zeros(x), []
        for frame in frames:
            h = step(m, frame, h)
            results.append(h)
        frames = results
    return torch.stack(frames, 1)


def step_by_step(m, x):
    states, steps = [zeros(x)] * 2, []
    for frame in x.unbind(1):
        for layer in range(2):
            frame = states[layer] = step(m, frame, states[layer])
        steps.append(frame)
    return torch.stack(steps, 1)


def comprehension(m, x):
    return torch.stack([m.mix(x[:, t]).softmax(1) for t in range(x.size(1))], 1)


def complex_state(m, x):
    h, steps = torch.complex(zeros(x), zeros(x)), []
    for frame in x.unbind(1):
        h = h * (0.6 + 0.7j) + frame
        steps.append(h.real)
    return torch.stack(steps, 1)


def lists_made_on_the_way(m, x):
    h, results = zeros(x), defaultdict(list)
    for frame in x.unbind(1):
        h = step(m, frame, h)
        results["h"].append(h)
    return torch.stack(results["h"], 1)


def growing(m, x):
    h, out = zeros(x), None
    for frame in x.unbind(1):
        h = step(m, frame, h)
        out = h[:, None] if out is None else torch.cat([out, h[:, None]], dim=1)
    return out


def starts_from_the_first_frame(m, x):
    h, steps = None, []
    for t in range(x.size(1)):
        h = x[:, t].cos() if h is None else step(m, x[:, t], h)
        steps.append(h)
    return torch.stack(steps, 1)


STREAMING = [
    *(by_index, by_frame, into_a_slice, by_windows_of_one, from_none, made_in_the_first_step),
    *(from_a_number, in_place, from_the_last_result, layer_by_layer, step_by_step, comprehension),
    *(complex_state, lists_made_on_the_way, growing, starts_from_the_first_frame),
]


def both_ways(m, x):
    h, g, forward, backward = zeros(x), zeros(x), [], []
    for t in reversed(range(x.size(1))):
        h = step(m, x[:, t], h)
        backward.insert(0, h)
    for frame in reversed(x.unbind(1)):
        g = step(m, -frame, g)
        forward.append(g)
    return torch.stack(backward, 1), torch.stack(forward[::-1], 1), h, forward[-1], backward[0]


def first_step_differs(m, x):
    steps = []
    for t in range(x.size(1)):
        h = x[:, 0].cos() if t == 0 else step(m, x[:, t] - x[:, t - 1], h)  # noqa: F821
        steps.append(h)
    return torch.stack(steps, 1), h


def from_the_second_step(m, x):
    steps = [x[:, 0]]
    for t in range(1, x.size(1)):
        steps.append(step(m, x[:, t], steps[t - 1]))
    return torch.stack(steps, 1)


def reads_what_it_wrote(m, x):
    out = x.clone()
    for t in range(x.size(1)):
        out[:, t] = step(m, out[:, t // 2], out[:, t - 1])
    return out


def uses_the_number(m, x):
    mean, seen, steps = zeros(x), 0, []
    for t in range(x.size(1) - 1, -1, -1):
        seen += 1
        mean = mean + (x[:, t] - mean) * (1 / seen)
        last = mean * t
        steps.append(last)
    return mean / seen, last + t, sum(steps) / len(steps)


def by_windows(m, x):
    padded, h = nn.functional.pad(x, (0, 0, 3, 0)), zeros(x)
    for start in range(0, padded.size(1) - 3, 2):
        h = step(m, padded[:, start : start + 4].mean(1), h)
    return h


def in_blocks(m, x):
    h, steps = zeros(x), []
    for start in range(0, x.size(1), 4):
        block = x[:, start : start + 4] + h[:, None]
        h = step(m, block.mean(1), h)
        steps.append(block)
    return torch.cat(steps, 1)


def in_pieces(m, x):
    return torch.stack([m.mix(piece.amax(1)) for piece in x.split(16, 1)])


def nested(m, x):
    h, rows = zeros(x)[0], []
    for clip in x:
        steps = []
        for frame in clip:
            h = step(m, frame, h)
            steps.append(h)
        rows.append(torch.stack(steps))
    return torch.stack(rows)


def in_a_closure(m, x):
    h, past = zeros(x), deque([zeros(x)] * 2, 2)

    def advance(frame):
        nonlocal h
        h = step(m, frame + past[0], h)
        past.append(h)

    for frame in x.unbind(1):
        advance(frame)
    return h


def changes_after_the_first_step(m, x):
    h, out, steps = zeros(x), torch.empty(0), [x[:, 0]]
    for t, frame in enumerate(x.unbind(1)):
        if t > 0:
            h = step(m, frame, h)
            steps.append(h)
        out = torch.cat((out, h + frame), -1)
    return out, torch.stack(steps)


OTHERS = [
    *(both_ways, first_step_differs, from_the_second_step, reads_what_it_wrote, uses_the_number),
    *(by_windows, in_blocks, in_pieces, nested, in_a_closure, changes_after_the_first_step),
]


@pytest.mark.parametrize("forward", [*STREAMING, *OTHERS], ids=lambda f: f.__name__)
def test_a_loop_is_right_at_every_length(forward):
    model = net(forward)
    exported = gate8.export(model, clip(6))
    for x in (clip(1, 1), clip(2), clip(7), clip(32), clip(130, 3)):
        assert_agrees(exported, model, x, tolerance=5e-4)


COLLECTIONS = []


def test_what_a_garbage_collection_calls_is_no_state_of_the_loop():
    def count(phase, details):
        COLLECTIONS.append(phase)

    def forward(m, x):
        h = zeros(x)
        for frame in x.unbind(1):
            gc.collect(0)
            h = step(m, frame, h)
        return h

    model = net(forward)
    gc.callbacks.append(count)
    try:
        assert_agrees(gate8.export(model, clip(6)), model, clip(9), tolerance=5e-4)
    finally:
        gc.callbacks.remove(count)


@pytest.mark.parametrize("forward", STREAMING, ids=lambda f: f.__name__)
@torch.no_grad()
def test_a_loop_streams(forward):
    model, x = net(forward), clip(9, 1)
    stream = gate8.export(model, x, carry=True).stream()
    parts = [stream(part) for part in x.split([1, 3, 1, 4], 1)]
    assert snr_db(model(x), np.concatenate(parts, 1)) > 100


def test_a_count_may_come_from_an_input():
    def forward(m, x, lengths):
        h = zeros(x)
        for t in range(lengths.max()):
            h = torch.where((t < lengths)[:, None], step(m, x[:, t], h), h)
        return h

    model = net(forward)
    exported = gate8.export(model, (clip(6), torch.tensor([6, 4])))
    assert_agrees(exported, model, clip(20, 3), torch.tensor([3, 17, 1]))


def test_a_file_does_not_depend_on_the_length_of_its_example():
    model = net(by_index)
    assert len({len(gate8.export(model, clip(steps)).to_bytes()) for steps in (3, 200)}) == 1


class HandWrittenGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input = nn.Linear(WIDTH, 3 * WIDTH)
        self.from_hidden = nn.Parameter(torch.randn(WIDTH, 3 * WIDTH) / 3)

    def forward(self, x):
        h, steps = zeros(x), []
        for sums in self.from_input(x).unbind(1):
            (x_r, x_z, x_n), (h_r, h_z, h_n) = sums.chunk(3, 1), (h @ self.from_hidden).chunk(3, 1)
            r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
            h = (1 - z) * torch.tanh(x_n + r * h_n) + z * h
            steps.append(h)
        return torch.stack(steps, 1)


def over_a_cell(m, x):
    state, steps = None, []
    frames = x.transpose(0, 1)
    for t in range(len(frames)):
        state = m.cell(frames[t], state)
        steps.append(m.mix(state[0]))
    return torch.stack(steps, 1)


@pytest.mark.parametrize("scheme", ["float", "dynamic", "static"])
@pytest.mark.parametrize(
    ("build", "layer"), [(HandWrittenGru, "GRU"), (lambda: net(over_a_cell), "LSTM")]
)
@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
@torch.no_grad()
def test_a_plain_cell_in_a_loop_becomes_its_layer(build, layer, scheme):
    model, x = build(), clip(30)
    if scheme != "float":
        model = gate8.quantize(model, [x] if scheme == "static" else None)
    exported = gate8.export(model, clip(6))
    assert layer in operators(exported)
    assert not {"LoopBegin", "LSTMCell", "Tanh"} & set(operators(exported))
    assert snr_db(model(x), exported(x)) > (100 if scheme == "float" else 45)


CALLS = 0


def count_calls():
    global CALLS
    CALLS += 1
    return CALLS


def every_hundredth(m, x):
    h = zeros(x)
    for t in range(x.size(1)):
        h = step(m, x[:, t], h * 0 if t % 100 == 99 else h)
    return h


def counted_in_an_attribute(m, x):
    h, m.since = zeros(x), 0
    for frame in x.unbind(1):
        m.since = (m.since + 1) % 100
        h = step(m, frame, h if m.since else h * 0)
    return h


def counted_in_a_global(m, x):
    h, first = zeros(x), count_calls()
    for frame in x.unbind(1):
        h = step(m, frame, h * 0 if count_calls() - first == 100 else h)
    return h


def counted_by_an_iterator(m, x):
    h, numbers = zeros(x), itertools.count()
    for frame in x.unbind(1):
        h = step(m, frame, h * 0 if next(numbers) == 100 else h)
    return h


def decaying(m, x):
    h, weight = zeros(x), 1.0
    for frame in x.unbind(1):
        h, weight = h + weight * frame, weight * 0.9
    return h


def looks_far_back(m, x):
    steps = [zeros(x)] * 2
    for frame in x.unbind(1):
        steps.append(step(m, frame, steps[-2]))
    return steps[-1]


def attends_to_the_past(m, x):
    return torch.stack([x[:, : t + 1].amax(1) for t in range(x.size(1))], 1)


def shares_what_it_writes(m, x):
    h, steps = zeros(x), []
    for frame in x.unbind(1):
        h += frame
        steps.append(h)
    return torch.stack(steps)


def keeps_a_hundred(m, x):
    return torch.stack([m.mix(frame) for frame in x.unbind(1)][:100])


def in_a_generator(m, x):
    return sum(m.mix(frame) for frame in x.unbind(1))


def breaks(m, x):
    for t, frame in enumerate(x.unbind(1)):  # noqa: B007
        if t > 0:
            break
    return frame


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (every_hundredth, "branches on the step's number"),
        (counted_in_an_attribute, "branches on the step's number"),
        (counted_in_a_global, "CALLS` changes from step to step"),
        (counted_by_an_iterator, "`numbers` changes from step to step"),
        (decaying, "`weight` changes from step to step"),
        (looks_far_back, "reads results from before the last step"),
        (attends_to_the_past, "shape changes from step to step"),
        (shares_what_it_writes, "writes in place"),
        (keeps_a_hundred, "only stack and cat take whole"),
        (in_a_generator, "in a generator"),
        (breaks, "left before its end"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
def test_a_loop_that_one_body_cannot_stand_for_is_refused_until_its_length_is_fixed(
    forward, reason
):
    model, x = net(forward), clip(4)
    with pytest.raises(gate8.Error, match=rf"test_loops.py:\d+.*{reason}.*shapes="):
        gate8.export(model, x)
    assert_agrees(gate8.export(model, x, shapes={"x": (None, 4, WIDTH)}), model, x)


def test_a_step_that_the_example_does_not_reach_is_a_condition():
    def forward(m, x):
        h = zeros(x)
        for t in range(x.size(1)):
            h = step(m, x[:, t], h * 0 if t == 100 else h)
        return h

    model = net(forward)
    exported = gate8.export(model, clip(6))
    assert_agrees(exported, model, clip(100))
    with pytest.raises(gate8.Error, match="t == 100.*holds only where"):
        exported(clip(101))


def test_a_branch_on_data_in_a_loop_is_an_error_with_its_line():
    def forward(m, x):
        for frame in x.unbind(1):
            if frame.sum() > 100:
                break
        return frame

    with pytest.raises(gate8.Error, match=r"if frame.sum\(\) > 100.*depends on the data"):
        gate8.export(net(forward), clip(6))
