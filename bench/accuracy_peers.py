"""PyTorch's and ONNX Runtime's own quantizers, on the tasks of `accuracy_tasks.py`.

Each returns an outcome and the share of float's tensor bytes that remains, or None if the peer
cannot take the task.
"""

import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import nn

from bench import published
from bench.accuracy_tasks import Array, ModuleTask, Outcome, StreamTask, Task

Result = tuple[Outcome, float] | None


def _module_bytes(value: Any) -> int:
    """Of the tensors in a state dict, however PyTorch has packed them."""
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, torch.ScriptObject):
        return _module_bytes(value.__getstate__())
    if isinstance(value, dict):
        return _module_bytes(list(value.values()))
    return sum(map(_module_bytes, value)) if isinstance(value, list | tuple) else 0


def torch_dynamic(task: Task, _data: Path) -> Result:
    """`quantize_dynamic`, on the layers that it takes by default."""
    if not isinstance(task, ModuleTask):
        return None
    model: nn.Module = torch.ao.quantization.quantize_dynamic(task.model)
    try:
        outcome = task.evaluate(model)
    except (AttributeError, TypeError):  # it turns `.weight` into a method
        return None
    return outcome, _module_bytes(model.state_dict()) / _module_bytes(task.model.state_dict())


def _graph_bytes(graph: onnx.GraphProto) -> int:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(one.t for one in attributes if one.HasField("t"))]
    own = sum(
        math.prod(one.dims) * onnx.helper.tensor_dtype_to_np_dtype(one.data_type).itemsize
        for one in tensors
        if one.data_type != onnx.TensorProto.INT64  # shapes and indices
    )
    return own + sum(_graph_bytes(one.g) for one in attributes if one.HasField("g"))


class _Reader:
    """What `quantize_static` takes its inputs from."""

    def __init__(self, feeds: Iterator[dict[str, Array]]) -> None:
        self.get_next = lambda: next(feeds, None)


def _quantized(source: Path, feeds: Iterator[dict[str, Array]] | None) -> tuple[bytes, Array]:
    """The file, and its bytes of tensors after and before."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        # It writes beside its input, and needs opset 13 for a scale for each channel.
        path, model = Path(folder, "model.onnx"), onnx.load(source)
        if model.opset_import[0].version < 13:
            model = onnx.version_converter.convert_version(model, 13)
        onnx.save(model, path)
        options = {"per_channel": True, "extra_options": {"EnableSubgraph": True}}
        if feeds is None:
            quantization.quantize_dynamic(
                path, path, ["MatMul", "LSTM"], reduce_range=True, **options
            )
        else:
            kinds = ["MatMul", "Gemm", "Conv"]  # it fails on GTCRN's ConvTranspose
            quantization.quantize_static(
                path, path, _Reader(feeds), op_types_to_quantize=kinds, **options
            )
        sizes = [_graph_bytes(one.graph) for one in (onnx.load(path), model)]
        return path.read_bytes(), np.array(sizes)


def _stream_feeds(network: Any, frames: Array, data: Path) -> Iterator[dict[str, Array]]:
    """Each frame, with the state that the float network has by then."""
    step = network.reference(data)
    for frame in frames:
        yield step.feed(frame)
        step(frame)


def _ort_streams(task: StreamTask, data: Path, static: bool) -> Result:
    files = [
        _quantized(data / network.file, _stream_feeds(network, frames, data) if static else None)
        for network, frames in zip(task.networks, task.calibration, strict=True)
    ]
    steps = [
        published.OrtStep(file, network.state, network.fixed)
        for (file, _), network in zip(files, task.networks, strict=True)
    ]
    after, before = np.sum([sizes for _, sizes in files], 0)
    return task.evaluate(steps), float(after / before)


def _ort_module(task: ModuleTask, static: bool) -> Result:
    if task.example is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "float.onnx")
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            task.model, (task.example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        feeds = ({"x": batch.numpy()} for batch in task.calibration)
        file, (after, before) = _quantized(path, feeds if static else None)
    session = published.ort_session(file)

    def run(x: torch.Tensor) -> Any:
        results = [torch.tensor(one) for one in session.run(None, {"x": x.numpy()})]
        return results if len(results) > 1 else results[0]

    return task.evaluate(run), float(after / before)


def ort(task: Task, data: Path, static: bool) -> Result:
    """`quantize_static` on MatMul, Gemm and Conv; or `quantize_dynamic` on MatMul and LSTM, with
    the 7-bit weights that no CPU saturates on."""
    if isinstance(task, ModuleTask):
        return _ort_module(task, static)
    return _ort_streams(task, data, static)
