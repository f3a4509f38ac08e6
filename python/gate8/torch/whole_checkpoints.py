"""What loading a checkpoint needs that no single layer can see: it gets only its own keys."""

from typing import Any

import torch
from torch import nn

from gate8.graph import Slot
from gate8.torch import storage
from gate8.torch.internals import eager
from gate8.torch.layers.attention import Attention
from gate8.torch.layers.base import Layer
from gate8.torch.training import buffers


def add_hook(model: nn.Module) -> None:
    """For a swapped model. It gets no hook if it needs none."""
    ours = [module for module in model.modules() if isinstance(module, Layer)]
    if any(layer.tied_layers or isinstance(layer, Attention) for layer in ours):
        model.register_load_state_dict_pre_hook(_before_loading)


def _before_loading(
    model: nn.Module,
    checkpoint: dict[str, Any],
    prefix: str,
    _metadata: Any,
    _strict: bool,
    missing: list[str],
    *_rest: Any,
) -> None:
    named = model.named_modules(prefix=prefix.removesuffix("."), remove_duplicate=False)
    layers = {f"{path}.".lstrip("."): one for path, one in named if isinstance(one, Layer)}
    missing += _fill_in_shared(layers, checkpoint)
    if any(key.endswith(buffers.PRECISION) for key in checkpoint):
        _keep_attention_float(layers, checkpoint)


def _fill_in_shared(layers: dict[str, Layer], checkpoint: dict[str, Any]) -> list[str]:
    """safetensors keeps one name for a tensor that has several. Returns those that it left out.

    They count as missing, as in a float model: `safetensors.torch.load_model` expects that.
    """
    groups: dict[int, list[list[str]]] = {}  # for each tensor, the keys of each layer that has it
    for path, layer in layers.items():
        own = {**eager.own_parameters(layer), **eager.own_buffers(layer)}
        for name in storage.tensor_names(layer.graph_template()) if layer.tied_layers else ():
            names = [name]
            if name in layer.weight_shapes:
                names += [storage.name_of(layer, name, slot) for slot in (Slot.WEIGHT, Slot.SCALE)]
            tensor = next((own[one] for one in names if own.get(one) is not None), None)
            if tensor is not None and "float_class" in vars(type(layer)):  # so not a weight call
                groups.setdefault(id(tensor), []).append([path + one for one in names])
    filled: dict[str, Any] = {}
    for group in groups.values():
        for keys in group:
            for index, key in enumerate(keys):
                saved = [other[index] for other in group if other[index] in checkpoint]
                has_other_form = any(
                    one in checkpoint for one in (keys[1:] if index == 0 else keys[:1])
                )
                if saved and key not in checkpoint and not has_other_form:
                    filled[key] = checkpoint[saved[0]]
    checkpoint.update(filled)
    return list(filled)


def _keep_attention_float(layers: dict[str, Layer], checkpoint: dict[str, Any]) -> None:
    """In a QAT checkpoint of gate8 0.1 attention was float, and so has no precision."""
    for path, attention in layers.items():
        for name, child in attention.named_children() if isinstance(attention, Attention) else ():
            start = f"{path}{name}."
            is_in_training = isinstance(child, Layer) and child.layer_trainer is not None
            is_saved = f"{path}out_proj.weight" in checkpoint
            if is_in_training and is_saved and start + buffers.PRECISION not in checkpoint:
                own = eager.own_buffers(child)
                checkpoint.update({start + key: own[key] for key in own if key.startswith("qat_")})
                checkpoint[start + buffers.PRECISION] = torch.tensor([2.0, 32, 32], device="cpu")
