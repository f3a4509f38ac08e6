"""4-bit and block-sparse weights, against the same layers in dense int8."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

import gate8
from bench import cases, published

from . import peers
from .timing import Call, Row, side_by_side

STEPS = 64


def against_peers(wanted: str) -> Iterator[Row]:
    """ONNX Runtime stands among our own, so that each figure is a ratio to dense int8."""
    for kind, width, batch in itertools.product((nn.GRU, nn.LSTM), (256, 384, 640), (1, 16)):
        name = f"{kind.__name__} {width}, {batch} x {STEPS}"
        if wanted not in name:
            continue
        torch.manual_seed(0)
        module, x = kind(width, width).eval(), torch.randn(STEPS, batch, width)
        session = published.ort_session(peers.quantized_by_ort(peers.to_onnx(module, (x,))))
        dense, small = gate8.quantize(module), gate8.quantize(module, weights=4)
        cases.prune_at_random(module, 0.25)
        calls: list[Call] = [
            partial(gate8.export(one, (x[:2],)), x.numpy())
            for one in (dense, small, gate8.quantize(module))
        ]
        ours: dict[str, Call] = {
            "4 bits": calls[1],
            "a quarter of the blocks": calls[2],
            "ONNX Runtime int8": partial(session.run, None, {"input0": x.numpy()}),
        }
        yield side_by_side(name, ours, {"dense int8": calls[0]}, rounds=15)
