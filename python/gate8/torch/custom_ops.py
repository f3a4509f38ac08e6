"""How a layer appears under `torch.compile` and `torch.export`: as one call of `gate8::layer`."""

import sys
import uuid
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gate8.errors import Error
from gate8.torch import execution
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager

_LAYERS: WeakValueDictionary[str, AbstractLayer] = WeakValueDictionary()


def register(layer: AbstractLayer) -> str:
    """A new key for the layer. It is unique across processes, which share compiled programs."""
    key = uuid.uuid4().hex
    _LAYERS[key] = layer
    return key


def layer_of(key: str) -> AbstractLayer:
    """The layer that a traced call stands for."""
    if key not in _LAYERS:
        raise Error(
            "this traced program calls a gate8 layer that no longer exists. Keep the quantized "
            "model alive; to run it in another process, use gate8.export(model, inputs).save(path)."
        )
    return _LAYERS[key]


def no_torchscript(layer: AbstractLayer) -> Error:
    return layer.layer_error(
        "TorchScript cannot hold a gate8 layer. Use gate8.export(model, inputs), and then save or "
        "export_onnx on the result; or call torch.onnx.export with dynamo=True."
    )


def call(
    key: str, name: str, inputs: Sequence[Tensor | None], anchors: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The traced call of a layer. If any `anchors` need gradients, a backward pass raises."""
    detached = [None if x is None else x.detach() for x in inputs]
    outputs: Sequence[Tensor] = torch.ops.gate8.layer(key, detached)
    if anchors:
        return [torch.ops.gate8.block(name, y, anchors[0]) for y in outputs]
    return outputs


@torch.library.custom_op("gate8::layer", mutates_args=())
def _layer(key: str, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Takes the inputs of the layer's graph and gives its outputs, both in order."""
    with torch.no_grad():
        return list(layer_of(key).run_untraced(inputs))


@_layer.register_fake
def _shapes_only(key: str, inputs: Sequence[Any]) -> list[Tensor]:
    layer = layer_of(key)
    if torch.compiler.is_exporting():
        eager.keep_with_program(inputs[0], layer)
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        _offer_onnx_translation()
    execution.check_inputs(layer, layer.graph_template().inputs, inputs)
    shapes = layer.output_shapes(*inputs)
    return [inputs[0].new_empty(shape, dtype=torch.float32) for shape in shapes]


def _offer_onnx_translation() -> None:
    from gate8.torch.internals.onnx_exporter import add_translation
    from gate8.torch.onnx_translation import write_layer

    add_translation(
        torch.ops.gate8.layer.default,
        lambda opset, key, inputs: write_layer(layer_of(key), inputs, opset),
    )


@torch.library.custom_op("gate8::block", mutates_args=())
def _block(name: str, output: Tensor, anchor: Tensor) -> Tensor:
    """`output`, with a backward pass that raises: when it runs, not when it is compiled."""
    return output.clone()


@torch.library.custom_op("gate8::refuse", mutates_args=())
def _refuse(name: str, gradient: Tensor, anchor: Tensor) -> Tensor:
    raise execution.no_gradient(name)


def _save_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.layer_name = inputs[0]
    ctx.save_for_backward(inputs[2])


def _backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
    return None, None, _refuse(context.layer_name, gradient, *context.saved_tensors)


_block.register_fake(lambda name, output, anchor: torch.empty_like(output))
_refuse.register_fake(lambda name, gradient, anchor: torch.empty_like(anchor))
_block.register_autograd(_backward, setup_context=_save_context)
