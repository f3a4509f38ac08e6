"""Giving a copy of the user's model our layers, in float, and finding them again."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import MethodType

import torch
from torch import fx, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

from gate8.errors import Error
from gate8.torch import whole_checkpoints
from gate8.torch.borrowed import can_borrow
from gate8.torch.copying import Model, copy_model, in_eval_mode
from gate8.torch.internals import eager
from gate8.torch.layers import attention, convolution, embedding, linear, normalization, recurrent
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
    nn.MultiheadAttention: attention.Attention,
    nn.BatchNorm1d: normalization.BatchNorm1d,
    nn.BatchNorm2d: normalization.BatchNorm2d,
    nn.BatchNorm3d: normalization.BatchNorm3d,
    nn.SyncBatchNorm: normalization.SyncBatchNorm,
}

# PyTorch's other layers with weights. Each uses those of its children itself.
_UNSUPPORTED = (nn.Conv3d, nn.ConvTranspose3d, nn.Bilinear)

ADDED_LATER = "it joined the model after gate8 had swapped the layers"


@dataclass(frozen=True)
class Unsupported:
    """A layer with weights that stays PyTorch's, in float."""

    name: str
    module: nn.Module
    kind: str
    bytes: int
    reason: str


def swap(model: Model, *, for_training: bool = False, borrows: bool = False) -> Model:
    """A copy of `model` in eval mode, in which every layer that we know is one of ours.

    Layers that are ours already stay as they are. Pruning and `weight_norm` are made permanent,
    unless the copy is `for_training`; then it may also be on any device. A copy that
    `borrows` its layers' weights from `model` must not reach the user.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    inner: Model = eager.unwrap(model)  # type: ignore[assignment]
    for name, module in _named_modules(inner):
        _check(name, module, for_training)
    _require_swappable(inner)
    known = [module for module in inner.modules() if borrows and _family(module)]
    weights = (one for module in known for one in module.parameters(recurse=False))
    swapped = in_eval_mode(copy_model(inner, borrowing=filter(can_borrow, weights)))
    with torch.inference_mode(False):
        for name, module in _named_modules(swapped):
            eager.leave_fused_paths(module)
            family = _family(module)
            if family is not None and not isinstance(module, Layer):
                if for_training:
                    with torch.no_grad():  # a pruned weight is as old as the module's last call
                        eager.run_weight_hooks(module)
                else:
                    make_weights_plain(module)
                _change_class(module, family, name)
                if not for_training:
                    make_weights_plain(module)
    link_tied_layers(swapped)
    if not layers(inner):
        whole_checkpoints.add_hook(swapped)
    _rebind_methods(swapped)
    return swapped


def layers(model: nn.Module) -> dict[str, Layer]:
    """Our layers, each once, by their path in `model`. BatchNorm has no `weight_shapes`."""
    return {path: module for path, module in model.named_modules() if isinstance(module, Layer)}


def unsupported_layers(model: nn.Module) -> list[Unsupported]:
    """The layers with weights that a swapped model still has from PyTorch."""
    found = []
    inside: set[nn.Module] = set()
    for name, module in _named_modules(model):
        why = _why_unsupported(module)
        kind = next((one for one in FAMILIES if isinstance(module, one)), None)
        if why is None and kind and not isinstance(module, Layer | eager.BatchNormBase):
            why = "Conv" if kind in (nn.Conv1d, nn.Conv2d) else kind.__name__, ADDED_LATER
        if why is not None and module not in inside:
            inside.update(module.modules())
            size = sum(parameter.nbytes for parameter in module.parameters())
            found.append(Unsupported(name, module, why[0], size, why[1]))
    return found


def make_weights_plain(module: nn.Module) -> None:
    """Replace each weight that is computed from others by a parameter with its present value."""
    eager.remove_weight_hooks(module)
    if parametrize.is_parametrized(module):
        _remove_parametrizations(module)
    if isinstance(module, attention.Attention):
        module.split_weights()


def _remove_parametrizations(module: nn.Module) -> None:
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
        if isinstance(module, parametrize.ParametrizationList) or _why_unsupported(module):
            hidden.update(module.modules())
        yield path or parametrize.type_before_parametrizations(module).__name__, module


def _family(module: nn.Module) -> type[Layer] | None:
    if isinstance(module, eager.BatchNormBase) and module.running_mean is None:
        return None  # it has no fixed arithmetic
    if isinstance(module, nn.MultiheadAttention) and _why_unsupported(module):
        return None
    return next((FAMILIES[base] for base in type(module).__mro__ if base in FAMILIES), None)


def _why_unsupported(module: nn.Module) -> tuple[str, str] | None:
    """The kind and the reason, if the module has weights and stays as it is, with all its parts."""
    for kind in _UNSUPPORTED:
        if isinstance(module, kind):
            return kind.__name__, f"gate8 has no integer {kind.__name__}"
    if isinstance(module, torch.jit.ScriptModule) and any(x.dim() > 1 for x in module.parameters()):
        return "TorchScript", "it is TorchScript, whose layers cannot be swapped"
    if isinstance(module, fx.GraphModule) and _passes_weights_to_operators(module):
        return "Graph", "it is a traced graph, which has operators in place of layers"
    is_attention = isinstance(module, nn.MultiheadAttention) and not isinstance(module, Layer)
    if is_attention and any(hasattr(module, name) for name in attention.PROJECTIONS):
        return "MultiheadAttention", "it has a q_proj, k_proj or v_proj of its own"
    return None


def _passes_weights_to_operators(module: fx.GraphModule) -> bool:
    """As the graphs of `torch.export` do. `symbolic_trace` keeps PyTorch's layers whole."""
    weights = {name for name, tensor in module.named_parameters() if tensor.dim() > 1}
    nodes = module.graph.nodes
    has_layers = any(
        node.op == "call_module" and _family(module.get_submodule(node.target)) for node in nodes
    )
    return not has_layers and any(
        node.op == "get_attr" and node.target in weights for node in nodes
    )


def _require_swappable(model: nn.Module) -> None:
    """Refuses a model whose every weight lies in TorchScript, and one from `torch.export`."""
    named = list(_named_modules(model))
    if isinstance(model, torch.jit.ScriptModule) or not any(_family(one) for _, one in named):
        for name, module in named:
            is_script = isinstance(module, torch.jit.ScriptModule)
            if is_script and (module is model or _why_unsupported(module)):
                raise Error(
                    f"{name} is TorchScript, whose layers cannot be swapped. Pass the nn.Module."
                )
    if isinstance(model, fx.GraphModule) and "eval" in vars(model):
        raise Error(
            "the model comes from torch.export, and has operators in place of layers. Pass the "
            "module that was exported."
        )


def _check(name: str, module: nn.Module, any_device: bool) -> None:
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
