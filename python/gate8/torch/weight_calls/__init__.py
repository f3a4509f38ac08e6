"""Quantizes calls of `torch.einsum`, `matmul`, `F.linear` and the like that take a weight.

Nothing is traced or hooked. A weight is a tensor subclass (`tensors`) that keeps a recipe through
operations on weights alone. When it meets activations in a product (`products`), the module that
owns it (`owners`) finds the layer for that recipe (`call_layer`), or makes one. From then on
that is a layer like any other: it is calibrated, trained, reported, saved and exported.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from torch import nn
from torch.nn.utils import parametrize

from gate8 import options
from gate8.calibration.quantizer import quantize_engine
from gate8.errors import Error
from gate8.graph import Graph
from gate8.old_names import OWNER
from gate8.options import FLOAT, Precision
from gate8.reporting import LayerRecord
from gate8.torch import storage
from gate8.torch.internals.eager import own_parameters
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls import checkpoints, equations, user_code
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.owners import Owner, Registry, Source

# PyTorch's own modules that do nothing with the parameters that they hold.
_PLAIN_HOLDERS = (nn.Module, nn.ParameterList, nn.ParameterDict)


def attach(model: nn.Module) -> None:
    """Track the weights of a swapped float model, if its code can use them itself at all."""
    for source in _sources(model):
        raise Error(f"{source.name} has been through gate8 already. Pass the float model.")
    names = user_code.names_used(model)
    multiplies = not names.isdisjoint(equations.NAMES)
    registry, by_tensor = Registry(), dict[int, Source]()

    def add(path: str, module: nn.Module, attribute: str, is_bare: bool) -> None:
        if OWNER not in vars(module):
            vars(module)[OWNER] = Owner(module, path, registry)
            checkpoints.add_hooks(module)
        owner, tensor = vars(module)[OWNER], own_parameters(module).get(attribute)
        source = by_tensor.get(id(tensor)) or Source(owner, attribute, tensor if is_bare else None)
        if tensor is not None:
            by_tensor[id(tensor)] = source
        owner.sources[attribute] = registry.sources[source.name] = source

    for path, module, attribute in _bare_parameters(model) if multiplies else ():
        add(path, module, attribute, True)
    for path, module in model.named_modules():
        weights = module.weight_shapes if isinstance(module, Layer) else {}
        is_subclassed = weights and not user_code.is_library(_own_class(module))
        if multiplies or is_subclassed or not names.isdisjoint(weights):
            for attribute in weights:
                add(path, module, attribute, False)


def with_calls(model: nn.Module, layers: list[options.Layer]) -> list[options.Layer]:
    """What overrides can name, given the layers. Whatever matches a weight matches its calls."""
    found = [layer for layer in layers if layer.kind is not CallLayer]
    found += [
        options.Layer(source.name, type(source.owner.module), (source.owner.path,))
        for source in _sources(model)
        if source.parameter is not None
    ]
    return found + [
        options.Layer(call.layer_name, type(source.owner.module), source.names_for_options())
        for call, source in _calls(model)
        if not call.description.refusal
    ]


def set_precisions(model: nn.Module, precisions: Mapping[str, Precision], strict: bool) -> None:
    """A call that is met for the first time gets the precision of its weight."""
    for source in _sources(model):
        source.precision = precisions.get(source.names_for_options()[0], FLOAT)
        source.owner.registry.strict = strict


def observe(model: nn.Module, start: Callable[[Layer, Precision], None]) -> None:
    """From now on, pass each new call's float layer to `start`."""
    for owner in _owners(model):
        owner.registry.start = start


def train(model: nn.Module, *, is_calibrating: bool = False) -> None:
    """From now on, put each new call into QAT."""
    for owner in _owners(model):
        owner.registry.start = partial(_start_training, is_calibrating, owner.registry.strict)
        owner.registry.is_training = True


def trains(model: nn.Module) -> bool:
    """Whether the model is in QAT: one that has no layers of its own may not have met a call."""
    return any(owner.registry.is_training for owner in _owners(model))


def require_data(model: nn.Module) -> None:
    """For a model in QAT none of whose layers has seen data: a call is a sign of some."""
    for source in [] if _calls(model) else _sources(model):
        if source.precision.scheme == "static":
            raise Error(
                f"{source.name}: this model has seen no data in train mode, so it has no ranges to "
                "convert. Train it for a step first, or give gate8.prepare_qat calibration inputs."
            )


def quantize(model: nn.Module) -> None:
    """For a model whose layers are quantized: from now on, so is each new call."""
    for owner in _owners(model):
        owner.registry.start = partial(_quantize, owner.registry.strict)
        owner.registry.is_training = False
    for call, source in _calls(model):
        source.offer_integers(call)


def _start_training(is_calibrating: bool, strict: bool, layer: Layer, precision: Precision) -> None:
    layer.start_training(precision, strict).is_calibrating = is_calibrating


def _quantize(strict: bool, layer: Layer, precision: Precision) -> None:
    layer.adopt_graph(Graph.of(quantize_engine(layer.to_engine(), precision, strict=strict)))


def copy_calls(observed: nn.Module, model: nn.Module) -> None:
    """Give `model` a layer for each call that a copy of it has met."""
    owners = {owner.path: owner for owner in _owners(model)}
    for met in _owners(observed):
        owner = owners[met.path]
        for source in met.own_sources():
            owner.sources[source.attribute].used_in_float = source.used_in_float
        for call in met.calls.values():
            owner.add(owner.remake(call.description, call.key))


def complete_records(model: nn.Module, records: list[LayerRecord]) -> list[LayerRecord]:
    """Adds what the records of the layers leave out: the parameters that stay float."""
    notes, taken = {}, set()
    for call, first in _calls(model):
        sources = [first.owner.registry.sources[name] for name in call.description.sources]
        taken |= {id(source.parameter) for source in sources}
        kept = [one.name for one in sources if one.parameter is not None and one.stored_in is None]
        if kept and call.is_quantized():
            notes[call.layer_name] = f"the module also keeps {', '.join(kept)} in float"
    records = [
        replace(one, reason="; ".join(filter(None, (one.reason, notes.get(one.name)))) or None)
        for one in records
    ]
    for path, module, attribute in (*_bare_parameters(model), *_parametrized_parameters(model)):
        tensor, name = module.get_parameter(attribute), f"{path}.{attribute}".lstrip(".")
        if id(tensor) not in taken and sum(size > 1 for size in tensor.shape) > 1:
            taken.add(id(tensor))
            size, reason = 4 * tensor.numel(), "no product has taken it as an operand so far"
            records.append(LayerRecord(name, "Parameter", "float", 32, 32, size, size, reason))
    return records


def _bare_parameters(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """Those that the user's code uses itself, since no layer of PyTorch's or ours does."""
    for path, module in model.named_modules():
        if not _may_use_parameters(module):
            continue
        taken = storage.tensor_names(module.graph_template()) if isinstance(module, Layer) else []
        for attribute, tensor in own_parameters(module).items():
            is_weight = tensor is not None and tensor.is_floating_point() and tensor.numel() > 1
            if is_weight and not any(attribute.startswith(name) for name in taken):
                yield path, module, attribute


def _parametrized_parameters(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """What would be bare parameters, had a parametrization not taken them. They are not tracked."""
    for path, module in model.named_modules():
        if _may_use_parameters(module) and parametrize.is_parametrized(module):
            taken = (
                storage.tensor_names(module.graph_template()) if isinstance(module, Layer) else []
            )
            for name, holder in module.get_submodule("parametrizations").named_children():
                for original in () if name in taken else own_parameters(holder):
                    yield path, module, f"parametrizations.{name}.{original}"


def _may_use_parameters(module: nn.Module) -> bool:
    """Whether the module is the user's, or only holds parameters for the user's code."""
    own_class = _own_class(module)
    return not user_code.is_library(own_class) or own_class in _PLAIN_HOLDERS


def _own_class(module: nn.Module) -> type:
    found: type = getattr(module, "float_class", parametrize.type_before_parametrizations(module))
    return found


def _owners(model: nn.Module) -> list[Owner]:
    return [vars(module)[OWNER] for module in model.modules() if OWNER in vars(module)]


def _sources(model: nn.Module) -> list[Source]:
    return [source for owner in _owners(model) for source in owner.own_sources()]


def _calls(model: nn.Module) -> list[tuple[CallLayer, Source]]:
    return [
        (call, owner.source_of(call)) for owner in _owners(model) for call in owner.calls.values()
    ]
