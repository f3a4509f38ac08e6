"""Giving a copy of the user's model our layers, in float, and finding them again."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import MethodType

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

from gate8.errors import Error
from gate8.torch.copying import Model, copy_model
from gate8.torch.internals import eager
from gate8.torch.layers import convolution, embedding, linear, normalization, recurrent
from gate8.torch.layers.base import Layer, swapped_class

FAMILIES: dict[type[nn.Module], type[Layer]] = {
    nn.Linear: linear.Linear,
    nn.Conv1d: convolution.Conv1d,
    nn.Conv2d: convolution.Conv2d,
    nn.ConvTranspose1d: convolution.ConvTranspose1d,
    nn.ConvTranspose2d: convolution.ConvTranspose2d,
    nn.Embedding: embedding.Embedding,
    nn.EmbeddingBag: embedding.EmbeddingBag,
    nn.GRU: recurrent.GRU,
    nn.LSTM: recurrent.LSTM,
    nn.RNN: recurrent.RNN,
    nn.GRUCell: recurrent.GRUCell,
    nn.LSTMCell: recurrent.LSTMCell,
    nn.RNNCell: recurrent.RNNCell,
    nn.BatchNorm1d: normalization.BatchNorm1d,
    nn.BatchNorm2d: normalization.BatchNorm2d,
    nn.BatchNorm3d: normalization.BatchNorm3d,
    nn.SyncBatchNorm: normalization.SyncBatchNorm,
}

# PyTorch's other layers with weights. Each uses those of its children itself.
_UNSUPPORTED = (nn.Conv3d, nn.ConvTranspose3d, nn.Bilinear, nn.MultiheadAttention)

ADDED_LATER = "it joined the model after gate8 had swapped the layers"


@dataclass(frozen=True)
class Unsupported:
    """A layer with weights that stays PyTorch's, in float."""

    name: str
    module: nn.Module
    kind: str
    bytes: int
    reason: str


def swap(model: Model, *, for_training: bool = False) -> Model:
    """A copy of `model` in eval mode, in which every layer that we know is one of ours.

    Layers that are ours already stay as they are. Pruning and `weight_norm` are made permanent,
    unless the copy is `for_training`; then it may also be on any device.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    inner: Model = eager.unwrap(model)  # type: ignore[assignment]
    for name, module in _named_modules(inner):
        _check(name, module, for_training)
    swapped = copy_model(inner).eval()
    with torch.inference_mode(False):
        for name, module in _named_modules(swapped):
            eager.leave_fused_paths(module)
            family = _family(module)
            if family is not None and not isinstance(module, Layer):
                if not for_training:
                    make_weights_plain(module)
                _change_class(module, family, name)
    link_tied_layers(swapped)
    _rebind_methods(swapped)
    return swapped


def layers(model: nn.Module) -> dict[str, Layer]:
    """Our layers, each once, by their path in `model`. BatchNorm has no `weight_shapes`."""
    return {path: module for path, module in model.named_modules() if isinstance(module, Layer)}


def unsupported_layers(model: nn.Module) -> list[Unsupported]:
    """The layers with weights that a swapped model still has from PyTorch."""
    found = []
    for name, module in _named_modules(model):
        kind = next((k for k in (*_UNSUPPORTED, *FAMILIES) if isinstance(module, k)), None)
        if kind is None or isinstance(module, Layer | eager.BatchNormBase):
            continue
        size = sum(parameter.nbytes for parameter in module.parameters())
        reason = ADDED_LATER if kind in FAMILIES else f"gate8 has no integer {kind.__name__}"
        label = "Conv" if kind in (nn.Conv1d, nn.Conv2d) else kind.__name__
        found.append(Unsupported(name, module, label, size, reason))
    return found


def make_weights_plain(module: nn.Module) -> None:
    """Replace each weight that is computed from others by a parameter with its present value."""
    eager.remove_weight_hooks(module)
    if not parametrize.is_parametrized(module):
        return
    # PyTorch's own way edits the module's class, which the user's model shares.
    names = [name for name, _ in module.get_submodule("parametrizations").named_children()]
    with torch.enable_grad():
        values = {name: getattr(module, name) for name in names}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    with eager.plain_tensors():
        for name, value in values.items():
            eager.own_parameters(module)[name] = nn.Parameter(value.detach(), value.requires_grad)


def _named_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Each module once, the root by its class's name; none that only serves another's weights."""
    hidden: set[nn.Module] = set()
    for path, module in list(model.named_modules()):
        if module in hidden:
            continue
        if isinstance(module, (*_UNSUPPORTED, parametrize.ParametrizationList)):
            hidden.update(module.modules())
        yield path or parametrize.type_before_parametrizations(module).__name__, module


def _family(module: nn.Module) -> type[Layer] | None:
    if isinstance(module, eager.BatchNormBase) and module.running_mean is None:
        return None  # it has no fixed arithmetic
    return next((FAMILIES[base] for base in type(module).__mro__ if base in FAMILIES), None)


def _check(name: str, module: nn.Module, any_device: bool) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise Error(f"{name} is TorchScript, whose layers cannot be swapped. Pass the nn.Module.")
    if type(module).__module__.startswith("torch.ao.nn.quantized.") and module.state_dict():
        raise Error(f"{name} was quantized by torch.ao. Pass the float model.")
    if any(is_lazy(parameter) for parameter in module.parameters(recurse=False)):
        raise Error(f"{name} is lazy and has no weights yet. Run the model once first.")
    if _family(module) is None:
        return
    for parameter in module.parameters():
        if not (parameter.is_cpu or parameter.is_meta or any_device):
            raise Error(
                f"{name} is on {parameter.device}, and gate8 runs on the CPU. "
                "Call model.cpu() first."
            )
        if parameter.dtype != torch.float32:
            raise Error(f"{name} has {parameter.dtype} weights. Call model.float() first.")


def _change_class(module: nn.Module, family: type, name: str) -> None:
    new_class = swapped_class(parametrize.type_before_parametrizations(module), family)
    if parametrize.is_parametrized(module):
        # PyTorch keeps the computed weights as properties of a class on top, and expects it there.
        new_class = type(type(module).__name__, (new_class,), dict(vars(type(module))))
    module.__class__ = new_class
    assert isinstance(module, Layer)
    module.become_layer(name)


def _rebind_methods(model: nn.Module) -> None:
    """An attribute such as `self.step = self.cell.forward` still holds the float class's code."""
    for module in model.modules():
        for name, value in vars(module).items():
            if not (isinstance(value, MethodType) and isinstance(layer := value.__self__, Layer)):
                continue
            if getattr(layer.float_class, value.__name__, None) is value.__func__:
                vars(module)[name] = MethodType(getattr(type(layer), value.__name__), layer)


def link_tied_layers(model: nn.Module) -> None:
    """Tell each layer which others share a parameter with it."""
    owners: dict[int, list[Layer]] = {}
    for layer in layers(model).values():
        for parameter in layer.parameters(recurse=False):
            owners.setdefault(id(parameter), []).append(layer)
    for tied in owners.values():
        for layer in tied:
            layer.tied_layers += [o for o in tied if o is not layer and o not in layer.tied_layers]
