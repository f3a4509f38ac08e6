"""The settings under which export calls the model. No other thread is touched by them."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from gate8.containers import is_packed
from gate8.errors import Error
from gate8.torch import qat
from gate8.torch.copying import copy_model
from gate8.torch.internals import eager
from gate8.torch.swap import layers


def private_copy(model: nn.Module) -> nn.Module:
    """What export runs and compares with: in eval mode, and converted if it is in training."""
    model = eager.unwrap(model)
    in_training = any(layer.layer_trainer is not None for layer in layers(model).values())
    copy = qat.convert(model) if in_training else copy_model(model).eval()
    for module in copy.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False  # that shortcut gives zeros for padded frames
        if isinstance(module, nn.LSTM):
            module.register_forward_pre_hook(_check_packed_features)
    return copy


def _check_packed_features(layer: nn.LSTM, arguments: tuple[Any, ...]) -> None:
    """PyTorch does not, and would read past its weights when export probes other sizes."""
    if arguments and is_packed(arguments[0]):
        features = arguments[0].data.shape[-1]
        if not eager.assume_equal(features, layer.input_size):
            raise RuntimeError(f"an LSTM takes {layer.input_size} features, not {features}")


@contextmanager
def plain_evaluation() -> Iterator[None]:
    """No gradients and no autocast, and no warnings from the calls that export makes up."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        # `catch_warnings` would hide every thread's, so this filter matches in one thread only.
        filters: Any = warnings.filters
        ignored = "ignore", _InThisThread(), Warning, None, 0
        filters.insert(0, ignored)
        try:
            yield
        finally:
            with suppress(ValueError):  # someone has reset the filters
                filters.remove(ignored)


class _InThisThread:
    """Stands for the pattern that a filter matches against a warning's text."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, _text: str) -> bool:
        return threading.get_ident() == self._thread


@contextmanager
def original_protected(model: nn.Module, method: object) -> Iterator[None]:
    """Raises if `method=` calls the user's own model, and not the copy that it is handed."""
    modules = {id(module) for module in model.modules()} if callable(method) else set()
    thread = threading.get_ident()

    def refuse(module: nn.Module, _inputs: object) -> None:
        if id(module) in modules and threading.get_ident() == thread:
            raise Error(
                "method= must use the model that it is handed, as in lambda m, x: m.step(x)"
            )

    with register_module_forward_pre_hook(refuse) if modules else nullcontext():
        yield
