"""Starting a layer's QAT from what calibration fitted: its ranges, balance and rounding."""

import numpy as np
import torch

from gate8.calibration.quantizer import Precisions, Tuner, quantize_engine
from gate8.graph import Array, Graph
from gate8.graph.products import products_of
from gate8.options import Method
from gate8.torch import storage
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager
from gate8.torch.training import buffers, ranges
from gate8.torch.training.rounding import Activations


@torch.inference_mode(False)
@torch.no_grad()
def start_from(layer: AbstractLayer, tuner: Tuner, precisions: Precisions, was_read: bool) -> None:
    """`layer` is in QAT, and then computes what `gate8.quantize` would make of it."""
    engine = quantize_engine(tuner, precisions, quiet=True)
    graph = Graph.of(engine)
    slots = [slots for node in graph.nodes for _, slots in node.products()]
    observed = tuner.observer.ranges()
    fits_weights = tuner.methods & (Method.BALANCE | Method.ROUND_FOR_DATA)
    known = []
    for position, product in enumerate(products_of(engine)):
        integers, scale, _, quantizer, balance = (graph.constants.get(n) for n in slots[position])
        if isinstance(quantizer, np.ndarray) and (position or observed[position].any()):
            known.append(Activations(product.activations, tuple(quantizer.tolist())).span())
        else:
            known.append(ranges.EMPTY)
        # Whether the buffers exist must not depend on the data, which differs between processes.
        if (
            fits_weights
            and product.depth
            and integers is not None
            and isinstance(scale, np.ndarray)
        ):
            factors = balance if isinstance(balance, np.ndarray) else _ones(product.depth)
            floats = storage.to_floats(
                storage.to_tensor(integers), torch.from_numpy(scale), tuple(integers.shape)
            )
            _add_fit(layer, position, floats, torch.from_numpy(factors))
    if any(one != ranges.EMPTY for one in known):
        buffers.write_ranges(layer, known)
    uses = layer.own_tensor(buffers.USES)
    uses[buffers.CALLS], uses[buffers.READS] = tuner.observer.runs, int(was_read)


def _ones(count: int) -> Array:
    return np.ones(count, np.float32)


def _add_fit(
    layer: AbstractLayer, position: int, rounded: torch.Tensor, balance: torch.Tensor
) -> None:
    with eager.plain_tensors():
        weight = layer.own_tensor(list(layer.weight_shapes)[position])
        stored = layer.to_stored_layout(weight.detach())
        wanted = buffers.Fit(rounded, balance).undo_balance(rounded)
        offset = (wanted.to(stored.device) - stored).contiguous()
    tensors = offset, balance.to(stored.device, copy=True)
    eager.own_buffers(layer).update(zip(buffers.fit_names(position), tensors, strict=True))
