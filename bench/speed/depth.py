"""How the time of calibration, `compare` and the search grows with the number of layers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

import gate8

from .timing import Call, Row, side_by_side

FEW, MANY = 10, 100
WIDTH = 32


def _jobs(layers: int, data: list[Tensor], as_graph: bool) -> dict[str, Call]:
    """The goal falls with the depth, so that the same share of the layers must be raised."""
    torch.manual_seed(0)
    module = nn.Sequential()
    for _ in range(layers):
        linear = nn.Linear(WIDTH, WIDTH, bias=False)
        nn.init.orthogonal_(linear.weight)
        module.append(linear)
    model = gate8.export(module, (data[0],)) if as_graph else module
    return {
        "quantize with data": partial(gate8.quantize, model, data),
        "compare": partial(gate8.compare, model, gate8.quantize(model), data),
        "the search": partial(gate8.quantize, model, data, min_snr_db=44 - 10 * math.log10(layers)),
    }


def scaling(wanted: str) -> Iterator[Row]:
    """A ratio of 1 is linear time, and 0.1 quadratic."""
    data = list(torch.randn(4, 64, WIDTH))
    for kind in ("module", "graph"):
        few, many = (_jobs(layers, data, kind == "graph") for layers in (FEW, MANY))
        for job in (job for job in few if wanted in f"{job}, {kind}"):
            ours, others = {f"{MANY} layers": many[job]}, {f"{FEW} layers": few[job]}
            row = side_by_side(f"{job}, {kind}", ours, others, rounds=3)
            yield replace(row, scale=MANY / FEW)
