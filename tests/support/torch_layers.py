"""Random PyTorch layers with inputs for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_sequence


@dataclass
class Example:
    """`inputs()` gives a fresh tuple of the layer's arguments."""

    layer: nn.Module
    inputs: Callable[[], tuple[Any, ...]]
    form: str = ""

    def __repr__(self):
        return f"{self.layer} {self.form}"

    def calibration(self):
        return [self.inputs() for _ in range(4)]


sizes = st.sampled_from([8, 11, 16, 33, 5])
options = st.fixed_dictionaries(
    {
        "scheme": st.sampled_from(["static", "dynamic"]),
        "weights": st.sampled_from([8, 4, 16]),
        "activations": st.sampled_from([8, 16]),
    }
)


def seeded(draw):
    torch.manual_seed(draw(st.integers(0, 1000)))


@st.composite
def sequence_layers(draw, bidirectional=None, forms=("batch", "packed", "sorted", "one")):
    seeded(draw)
    kind = draw(st.sampled_from([nn.GRU, nn.LSTM, nn.RNN]))
    features, width = draw(sizes), draw(sizes)
    settings = {name: draw(st.booleans()) for name in ("bias", "batch_first")}
    settings["bidirectional"] = draw(st.booleans()) if bidirectional is None else bidirectional
    if kind is nn.RNN:
        settings["nonlinearity"] = draw(st.sampled_from(["tanh", "relu"]))
    if kind is nn.LSTM:
        settings["proj_size"] = draw(st.sampled_from([0, width - 2]))
    layer = kind(features, width, draw(st.integers(1, 3)), **settings)
    form, has_state = draw(st.sampled_from(forms)), draw(st.booleans())
    lengths = draw(st.lists(st.integers(1, 9), min_size=1, max_size=5))

    def inputs():
        batch = () if form == "one" else (len(lengths),)
        if form in ("packed", "sorted"):
            order = sorted(lengths, reverse=True) if form == "sorted" else lengths
            x = pack_sequence([torch.randn(n, features) for n in order], form == "sorted")
        else:
            x = torch.randn(max(lengths), *batch, features)
            x = x.transpose(0, 1) if batch and layer.batch_first else x
        rows = layer.num_layers * (1 + layer.bidirectional)
        hidden = torch.randn(rows, *batch, layer.proj_size or width)
        state = (hidden, torch.randn(rows, *batch, width)) if kind is nn.LSTM else hidden
        return (x, state) if has_state else (x,)

    return Example(layer, inputs, f"{form} {lengths} state={has_state}")


@st.composite
def cells(draw):
    seeded(draw)
    kind = draw(st.sampled_from([nn.GRUCell, nn.LSTMCell, nn.RNNCell]))
    features, width = draw(sizes), draw(sizes)
    extra = {"nonlinearity": draw(st.sampled_from(["tanh", "relu"]))} if kind is nn.RNNCell else {}
    layer = kind(features, width, draw(st.booleans()), **extra)
    batch, has_state = draw(st.sampled_from([(3,), (1,), ()])), draw(st.booleans())

    def inputs():
        x, hidden, cell = (torch.randn(*batch, size) for size in (features, width, width))
        return (x, (hidden, cell) if kind is nn.LSTMCell else hidden) if has_state else (x,)

    return Example(layer, inputs, f"{batch} state={has_state}")


@st.composite
def linears(draw):
    seeded(draw)
    layer = nn.Linear(draw(sizes), draw(sizes), draw(st.booleans()))
    batch = draw(st.sampled_from([(4,), (2, 3), ()]))
    return Example(layer, lambda: (torch.randn(*batch, layer.in_features),), str(batch))


@st.composite
def convolutions(draw):
    seeded(draw)
    kind = draw(st.sampled_from([nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d]))
    axes = 1 if kind in (nn.Conv1d, nn.ConvTranspose1d) else 2

    def per_axis(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(axes))

    groups, channels = draw(st.sampled_from([(1, 9), (2, 16), (6, 6)]))
    settings = {"stride": per_axis(1, 2), "dilation": per_axis(1, 2), "padding": per_axis(0, 2)}
    if kind in (nn.Conv1d, nn.Conv2d):
        modes = ["zeros", "reflect", "replicate", "circular"]
        settings["padding_mode"] = draw(st.sampled_from(modes))
        if draw(st.booleans()):
            settings |= {"stride": 1, "padding": draw(st.sampled_from(["same", "valid"]))}
    else:
        settings["output_padding"] = tuple(draw(st.integers(0, n - 1)) for n in settings["stride"])
    layer = kind(channels, 6, per_axis(1, 4), groups=groups, bias=draw(st.booleans()), **settings)
    shape = (*draw(st.sampled_from([(2,), ()])), channels, *per_axis(7, 10))
    return Example(layer, lambda: (torch.randn(shape),), str(shape))


@st.composite
def tables(draw):
    seeded(draw)
    settings = {
        "padding_idx": draw(st.sampled_from([None, 0, 3])),
        "max_norm": draw(st.sampled_from([None, 2.0])),
    }
    width = draw(st.sampled_from([16, 11, 1]))
    if draw(st.booleans()):
        layer = nn.Embedding(9, width, scale_grad_by_freq=draw(st.booleans()), **settings)
        return Example(layer, lambda: (torch.randint(9, (4, 5)),))
    mode = draw(st.sampled_from(["sum", "mean", "max"]))
    if draw(st.booleans()):
        layer = nn.EmbeddingBag(9, width, mode=mode, **settings)
        return Example(layer, lambda: (torch.randint(9, (4, 5)),))
    layer = nn.EmbeddingBag(
        9, width, mode=mode, include_last_offset=draw(st.booleans()), **settings
    )
    offsets = torch.tensor([0, 4, 4, 9, 12])
    return Example(
        layer, lambda: (torch.randint(9, (12,)), offsets, torch.rand(12) if mode == "sum" else None)
    )


FAMILIES = {
    "sequences": sequence_layers(),
    "cells": cells(),
    "linears": linears(),
    "convolutions": convolutions(),
    "tables": tables(),
}
