"""gate8: int8 recurrent networks in one call, with the same bits everywhere.

Importing it needs NumPy alone; PyTorch and ONNX load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gate8 import _core, old_names
from gate8.errors import Error, QuantizationWarning
from gate8.machine import get_num_threads, isa, set_num_threads

if TYPE_CHECKING:
    from gate8.api import compare, einsum, load, quantize, report
    from gate8.c_library import get_include, get_library_dir
    from gate8.model import Model, Stream
    from gate8.torch.capture import export
    from gate8.torch.qat import convert, prepare_qat

old_names.install(import_module)

__version__ = _core.version
__all__ = [
    "Error",
    "Model",
    "QuantizationWarning",
    "Stream",
    "compare",
    "convert",
    "einsum",
    "export",
    "get_include",
    "get_library_dir",
    "get_num_threads",
    "isa",
    "load",
    "prepare_qat",
    "quantize",
    "report",
    "set_num_threads",
]

_HOMES = {
    "Model": "model",
    "Stream": "model",
    "compare": "api",
    "convert": "torch.qat",
    "einsum": "api",
    "export": "torch.capture",
    "get_include": "c_library",
    "get_library_dir": "c_library",
    "load": "api",
    "prepare_qat": "torch.qat",
    "quantize": "api",
    "report": "api",
}

# What to write in place of the functions of torch.ao.quantization.
_ADVICE = {
    "quantize_dynamic": "gate8.quantize(model)",
    "prepare": "gate8.quantize(model, calibration_inputs), which calibrates and converts too",
    "fuse_modules": "gate8.quantize(model, calibration_inputs), with nothing fused",
    "quantize_qat": "gate8.prepare_qat(model), train the result, and pass it to gate8.convert",
}


def _load_on_first_use(name: str) -> object:
    if name in _ADVICE:

        def advise(*_arguments: object, **_options: object) -> None:
            raise Error(f"gate8 has no {name}. Call {_ADVICE[name]}.")

        return advise
    if name not in _HOMES:
        raise AttributeError(f"module 'gate8' has no attribute {name!r}")
    try:
        home = import_module(f"gate8.{_HOMES[name]}")
    except ModuleNotFoundError as missing:
        if missing.name != "torch":
            raise

        def needs_torch(*_arguments: object, **_options: object) -> None:
            raise Error(f"gate8.{name} needs PyTorch: pip install torch")

        return needs_torch
    globals()[name] = getattr(home, name)
    return globals()[name]


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _load_on_first_use


def __dir__() -> list[str]:
    return __all__
