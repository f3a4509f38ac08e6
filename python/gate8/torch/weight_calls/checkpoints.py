"""Weight calls in a `state_dict`.

A call's layer is saved as any other, under `<module>.weight_calls.<key>.`, with its `description`.
Nothing is saved twice: not the integers that it shares with a layer, and not a parameter that
stands for its integers. `<module>.weight_calls.<weight>_bits` gives the bits of weights and
activations for calls that are yet to be met, unless both are 8 or the model has never read that
layer's weight.
"""

import posixpath
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gate8.errors import Error
from gate8.graph import Slot
from gate8.old_names import OWNER
from gate8.options import FLOAT, Precision
from gate8.torch import storage
from gate8.torch.internals.eager import own_parameters, plain_tensors
from gate8.torch.layers.base import Layer
from gate8.torch.training.buffers import PRECISION
from gate8.torch.weight_calls import recipes
from gate8.torch.weight_calls.call_layer import DESCRIPTION, CallLayer, Description
from gate8.torch.weight_calls.owners import CALLS, Owner
from gate8.torch.weight_calls.tensors import Weight
from gate8.torch.weight_calls.weights import Source

_USUAL_BITS = [8, 8]
_NEW_CALLS = "gate8_new_calls"  # in the metadata of a checkpoint: see `Owner.has_new_calls`


def add_hooks(module: nn.Module) -> None:
    module.register_state_dict_post_hook(_after_saving)
    module.register_load_state_dict_pre_hook(_before_loading)
    module.register_load_state_dict_post_hook(_after_loading)


def _prefix_of(call: CallLayer, prefix: str) -> str:
    return f"{prefix}{CALLS}.{call.key}."


def _after_saving(
    module: nn.Module, saved: dict[str, Any], prefix: str, metadata: dict[str, Any]
) -> None:
    owner: Owner = vars(module)[OWNER]
    if owner.has_new_calls:
        metadata[_NEW_CALLS] = True
    for attribute, source in owner.sources.items():
        value = saved.get(prefix + attribute)
        if source.stored_in is not None and source.parameter is own_parameters(module).get(
            attribute
        ):
            saved.pop(prefix + attribute, None)
        elif isinstance(value, Weight) and not value.is_parameter:
            saved[prefix + attribute] = value.plain()
    for source in owner.own_sources():
        bits = [source.precision.weights, source.precision.activations]
        is_read = source.layer is None or source.layer.weight_was_read
        if (is_read or not owner.has_new_calls) and source.is_weight and bits != _USUAL_BITS:
            saved[_bits_key(source, prefix)] = torch.tensor(bits, dtype=torch.uint8, device="cpu")
    for call in owner.calls.values():
        saved[_prefix_of(call, prefix) + DESCRIPTION] = call.description.to_tensor()
        for name in owner.shared_tensors(call):
            del saved[_prefix_of(call, prefix) + name]


def _before_loading(
    module: nn.Module, saved: dict[str, Any], prefix: str, metadata: dict[str, Any], *_rest: Any
) -> None:
    owner: Owner = vars(module)[OWNER]
    start, end = f"{prefix}{CALLS}.", f".{DESCRIPTION}"
    described = {
        key[len(start) : -len(end)]: saved.pop(key)
        for key in list(saved)
        if key.startswith(start) and key.endswith(end)
    }
    calls = [_make_call(owner, key, tensor) for key, tensor in described.items()]
    is_concerned = any(key.startswith(prefix + name) for name in owner.sources for key in saved)
    replaces = bool(described) or (is_concerned and not owner.registry.is_training)
    for source in owner.own_sources():
        source.origin.memo.clear()
    if replaces or prefix + PRECISION in saved:
        owner.has_new_calls = _NEW_CALLS in metadata or not metadata
    for source in owner.own_sources():
        if (bits := saved.pop(_bits_key(source, prefix), None)) is not None:
            _follow_bits(source, bits.tolist())
        elif source.layer is not None:
            _follow_layer(source, source.layer)
        elif replaces:
            _follow_bits(source, _USUAL_BITS)
    if replaces:
        for call in list(owner.calls.values()):
            owner.remove(call)
    for call in calls:
        owner.add(call)
        _fill_in(call, owner.source_of(call), saved, prefix)
    for attribute, source in owner.sources.items():
        if source.parameter is not None and source.stored_in is not None:
            with plain_tensors():  # `_after_loading` gives it its values
                saved.setdefault(
                    prefix + attribute, torch.zeros_like(source.parameter, device="cpu")
                )
    owner.is_loading = True


def _bits_key(source: Source, prefix: str) -> str:
    return f"{prefix}{CALLS}.{source.attribute}_bits"


def _follow_bits(source: Source, bits: object) -> None:
    match bits:
        case [32, 32]:
            source.precision = FLOAT
        case [4 | 8 | 16 as weights, 8 | 16 as activations]:
            scheme = "dynamic" if source.precision == FLOAT else source.precision.scheme
            source.precision = Precision(scheme, weights, activations)
        case _:
            raise Error(f"{source.name}: the checkpoint's bits are damaged. Load another one.")


def _follow_layer(source: Source, layer: Layer) -> None:
    """New calls get the bits that the layer has taken from the checkpoint."""
    if layer.layer_trainer is not None:
        source.precision = layer.layer_trainer.precision
    elif source.is_quantized():
        activations = 16 if 16 in layer.own_tensor(storage.bits_name(layer)).tolist() else 8
        _follow_bits(source, [storage.weight_bits(layer, source.attribute), activations])
    else:
        source.precision = FLOAT


def _make_call(owner: Owner, key: str, tensor: Tensor) -> CallLayer:
    try:
        return owner.remake(_moved(Description.from_tensor(tensor), owner), key)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as cause:
        raise Error(
            f"{owner.path or type(owner.module).__name__}: the checkpoint's weight call {key} does "
            f"not fit this model ({cause}). Load a checkpoint that was saved from this model."
        ) from None


def _moved(description: Description, owner: Owner) -> Description:
    """A checkpoint may be of a part of a model, in which the same weights had other names."""
    old_path = description.sources[0].rpartition(".")[0]

    def move(name: str) -> str:
        relative = posixpath.relpath(_as_path(name), _as_path(old_path))
        return posixpath.normpath(f"{_as_path(owner.path)}/{relative}").strip("/").replace("/", ".")

    names = {name: move(name) for name in description.sources}
    recipe = description.recipe and recipes.renamed(description.recipe, names)
    return replace(description, recipe=recipe, sources=tuple(names.values()))


def _as_path(name: str) -> str:
    return "/" + name.replace(".", "/")


def _fill_in(call: CallLayer, source: Source, saved: dict[str, Any], prefix: str) -> None:
    """Puts back what `_after_saving` left out."""
    own = _prefix_of(call, prefix)
    if own + storage.bits_name(call) not in saved:
        return
    # With this buffer, a layer takes on whatever precision a checkpoint has.
    call.register_buffer(storage.bits_name(call), torch.zeros(1, dtype=torch.uint8, device="cpu"))
    if call.description.same_matrix and source.layer is not None:
        for slot in (Slot.WEIGHT, Slot.SCALE):
            if (theirs := prefix + storage.name_of(source.layer, source.attribute, slot)) in saved:
                saved.setdefault(own + storage.name_of(call, "weight", slot), saved[theirs])
    is_left_out = source.parameter is not None and prefix + source.attribute not in saved
    if is_left_out and call.description.rearranged and source.stored_in is None:
        source.stored_in = call


def _after_loading(module: nn.Module, _keys: Any) -> None:
    owner: Owner = vars(module)[OWNER]
    owner.is_loading = False
    for buffer in owner.buffers:
        buffer.look_again()
    for attribute, source in owner.sources.items():
        if source.parameter is not None:
            source.parameter = own_parameters(module)[attribute]  # `assign=True` replaces it
            source.track_parameter()
            if source.stored_in is not None:
                source.follow(source.stored_in)
