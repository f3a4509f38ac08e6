"""The private names of `torch.onnx.export`. They need onnxscript, so import this late."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from torch.onnx._internal.exporter import _core, _registration


def add_translation(operator: Any, translate: Callable[..., Any]) -> None:
    """Tells the export that is running in this thread, if one is, how to write a layer's call.

    PyTorch takes translations only as an argument of the call, which its user would have to pass.
    `translate` gets the opset of the file, the layer's key and its inputs.
    """
    frame = inspect.currentframe()
    while frame:
        is_exporter = frame.f_globals.get("__name__", "").startswith("torch.onnx.")
        registry = frame.f_locals.get("registry") if is_exporter else None
        if isinstance(registry, _registration.ONNXRegistry):
            if not registry.is_registered(operator):
                registry.register_op(operator, _with_opset(translate, registry.opset_version))
            return
        frame = frame.f_back


def _with_opset(translate: Callable[..., Any], opset: int) -> Callable[..., Any]:
    def translation(key: str, inputs: Any) -> Any:
        return translate(opset, key, inputs)

    return translation


def append_nodes(nodes: Iterable[Any]) -> None:
    """Within a translation, adds `onnx_ir` nodes to the graph."""
    recorder: Any = _core.current_tracer
    recorder.nodes.extend(nodes)


def known_constants() -> dict[Any, Any]:
    """Within a translation, the constants that the graph has so far. Any new key may be added."""
    recorder: Any = _core.current_tracer
    constants: dict[Any, Any] = recorder.constant_farm
    return constants
