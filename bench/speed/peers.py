"""PyTorch, ONNX Runtime, OpenVINO and LiteRT, each on one thread and at its best setting."""

import copy
import io
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from bench import published

from .timing import Call


def _openvino_request(model: bytes, feed: Mapping[str, Any]) -> Any:
    # Without this package OpenVINO sends no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in feed.items()})
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": "NO",
    }
    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # it would pick bfloat16 still, and fail
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    return core.compile_model(network, "CPU", settings).create_infer_request()


def quantized_by_ort(model: bytes) -> bytes:
    """Dynamic int8 for LSTM and MatMul only: its integer convolutions are slower than float."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        options = {"EnableSubgraph": True}
        quantization.quantize_dynamic(path, path, ["LSTM", "MatMul"], extra_options=options)
        return path.read_bytes()


def to_onnx(module: nn.Module, inputs: tuple[Tensor, ...]) -> bytes:
    file: Any = io.BytesIO()
    names = [f"input{index}" for index in range(len(inputs))]
    torch.onnx.export(module, inputs, file, input_names=names, dynamo=False)
    return bytes(file.getvalue())


def pytorch(module: nn.Module, inputs: tuple[Tensor, ...]) -> dict[str, Call]:
    holder = torch.ao.quantization.quantize_dynamic(nn.ModuleList([module]))
    calls: dict[str, Call] = {
        "PyTorch float32": partial(module, *inputs),
        "PyTorch int8": partial(holder[0], *inputs),
    }
    # Without instructions for it, bfloat16 is emulated, and one call can take minutes.
    if torch.ops.mkldnn._is_mkldnn_bf16_supported() or inputs[0].numel() < 200_000:
        halved = [one.bfloat16() for one in inputs]
        calls["PyTorch bfloat16"] = partial(copy.deepcopy(module).bfloat16(), *halved)
    return calls


def runtimes(module: nn.Module, inputs: tuple[Tensor, ...]) -> dict[str, Call]:
    model = to_onnx(module, inputs)
    feed = {f"input{index}": one.numpy() for index, one in enumerate(inputs)}
    request = _openvino_request(model, feed)
    return {
        "ONNX Runtime float32": partial(published.ort_session(model).run, None, feed),
        "ONNX Runtime int8": partial(
            published.ort_session(quantized_by_ort(model)).run, None, feed
        ),
        "OpenVINO": partial(request.infer, feed, share_inputs=True, share_outputs=True),
    }


def _openvino_step(network: published.Network, model: bytes, frame: Any) -> published.Step:
    feed = {}
    for port in onnx.load_from_string(model).graph.input:
        sizes = [max(size.dim_value, 1) for size in port.type.tensor_type.shape.dim]
        if port.name in network.state:
            feed[port.name] = np.zeros(sizes, np.float32)
        elif port.name in network.fixed:
            feed[port.name] = np.asarray(network.fixed[port.name])
        else:
            name, feed[port.name] = port.name, frame
    request = _openvino_request(model, feed)

    def step(frame: Any) -> Any:
        feed[name] = frame
        results = request.infer(feed, share_inputs=True)
        feed.update({state: results[source] for state, source in network.state.items()})
        return results[0]

    return step


def _litert_step(path: Path) -> published.Step:
    """For a file that takes a frame and its state, and gives them in that order."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path), num_threads=1)
    interpreter.allocate_tensors()
    ports = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    source, state, result, following = (port["index"] for port in ports)
    write, read = interpreter.set_tensor, interpreter.get_tensor
    write(state, np.zeros(ports[1]["shape"], np.float32))

    def step(frame: Any) -> Any:
        write(source, frame)
        interpreter.invoke()
        output = read(result)
        write(state, read(following))
        return output

    return step


def streams(network: published.Network, data: Path, frame: Any) -> dict[str, published.Step]:
    """A peer that cannot take the model says so, and is left out."""
    model = (data / network.file).read_bytes()
    makers: dict[str, Callable[[], published.Step]] = {
        "ONNX Runtime float32": lambda: network.reference(data),
        "ONNX Runtime int8": lambda: published.OrtStep(quantized_by_ort(model), **network.options),
        "OpenVINO": lambda: _openvino_step(network, model, frame),
    }
    if network.litert_file:
        makers["LiteRT int8"] = partial(_litert_step, data / network.litert_file)
    steps = {}
    for name, make in makers.items():
        try:
            step = make()
            step(frame)
            steps[name] = step
        except Exception as cause:  # each has its own kinds
            print(f"{name} cannot run {network.name}: {str(cause).strip()[-150:]}", file=sys.stderr)
    return steps
