"""How a layer appears under `torch.compile` and `torch.export`: as one call of `gate8::layer`."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gate8.errors import Error
from gate8.torch import calling

if TYPE_CHECKING:
    from gate8.torch.layers.base import Layer

_LAYERS: "WeakValueDictionary[str, Layer]" = WeakValueDictionary()


def register(layer: "Layer") -> str:
    """A new key for the layer. It is unique across processes, which share compiled programs."""
    key = uuid.uuid4().hex
    _LAYERS[key] = layer
    return key


def layer_of(key: str) -> "Layer":
    """The layer that a traced call stands for."""
    if key not in _LAYERS:
        raise Error(
            "this traced program calls a gate8 layer that no longer exists. Keep the quantized "
            "model alive; to run it in another process, use gate8.export(model, inputs).save(path)."
        )
    return _LAYERS[key]


def run(layer: "Layer", inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
    if layer.layer_trainer is not None and not torch.compiler.is_exporting():
        trained: Sequence[Tensor] = _run_untraced(layer, inputs)
        return trained
    detached = [None if x is None else x.detach() for x in inputs]
    outputs: Sequence[Tensor] = torch.ops.gate8.layer(layer.layer_key, detached)
    return outputs


def _run_eagerly(layer: "Layer", inputs: Sequence[Tensor | None]) -> Any:
    return layer.run_graph(*inputs)


def _run_untraced(layer: "Layer", inputs: Sequence[Tensor | None]) -> Any:
    return torch.compiler.disable(_run_eagerly)(layer, inputs)


@torch.library.custom_op("gate8::layer", mutates_args=())
def _layer(key: str, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Takes the inputs of the layer's graph and gives its outputs, both in order."""
    with torch.no_grad():
        return list(layer_of(key).run_graph(*inputs))


@_layer.register_fake
def _shapes_only(key: str, inputs: Sequence[Any]) -> list[Tensor]:
    layer = layer_of(key)
    calling.check_inputs(layer, layer.outline().inputs, inputs)
    shapes = layer.output_shapes(*inputs)
    return [inputs[0].new_empty(shape, dtype=torch.float32) for shape in shapes]
