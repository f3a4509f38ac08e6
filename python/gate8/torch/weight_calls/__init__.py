"""Quantizes calls of `torch.einsum`, `matmul`, `F.linear` and the like that take a weight.

Nothing is traced or hooked. A weight is a tensor subclass (`tensors`) that keeps a recipe through
operations on weights alone. When it meets activations in a product (`products`), the module that
owns it (`owners`) finds the layer for that recipe (`call_layer`), or makes one. From then on
that is a layer like any other: it is calibrated, trained, reported, saved and exported.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor, nn
from torch.nn.utils import parametrize

from gate8 import options
from gate8.calibration.quantizer import quantize_engine
from gate8.errors import Error, warn
from gate8.graph import Graph
from gate8.old_names import OWNER
from gate8.options import FLOAT, Precision
from gate8.reporting import LayerRecord
from gate8.torch import storage, swap
from gate8.torch.internals.eager import own_buffers, own_parameters
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls import checkpoints, user_code
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.owners import Owner
from gate8.torch.weight_calls.weights import Buffer, Registry, Source, is_matrix

# PyTorch's own modules that do nothing with the parameters that they hold.
_PLAIN_HOLDERS = (nn.Module, nn.ParameterList, nn.ParameterDict)


def attach(model: nn.Module) -> None:
    """Track the weights of a swapped float model. Its calls are found as they run."""
    for call, _ in _calls(model):
        raise Error(f"{call.layer_name} has been through gate8 already. Pass the float model.")
    registry, by_tensor = Registry(), dict[int, Source]()

    def owner_of(path: str, module: nn.Module) -> Owner:
        known: Owner | None = vars(module).get(OWNER)
        if known is None:
            checkpoints.add_hooks(module)
        if known is None or known.registry is not registry:
            known = vars(module)[OWNER] = Owner(module, path, registry)
        return known

    def add(path: str, module: nn.Module, attribute: str, is_bare: bool) -> None:
        owner, tensor = owner_of(path, module), own_parameters(module).get(attribute)
        source = by_tensor.get(id(tensor)) or Source(owner, attribute, tensor if is_bare else None)
        if tensor is not None:
            by_tensor[id(tensor)] = source
        owner.sources[attribute] = registry.sources[source.name] = source

    for path, module, attribute in _bare_parameters(model):
        add(path, module, attribute, True)
    for path, module in model.named_modules():
        for attribute in module.weight_shapes if isinstance(module, Layer) else ():
            add(path, module, attribute, False)
    if not registry.sources and not swap.unsupported_layers(model):
        warn(f"{type(model).__name__} has no weights that gate8 can quantize, and stays as it is.")
    for path, module, attribute in _buffers(model):
        owner = owner_of(path, module)
        owner.buffers.append(buffer := Buffer(owner, attribute))
        registry.sources[buffer.name] = buffer


def with_calls(model: nn.Module, layers: list[options.Layer]) -> list[options.Layer]:
    """What overrides can name, given the layers. Whatever matches a weight matches its calls."""
    found = [layer for layer in layers if layer.kind is not CallLayer]
    found += [
        options.Layer(source.name, type(source.owner.module), (source.owner.path,))
        for source in _sources(model)
        if source.parameter is not None and source.is_weight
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
    """From now on, pass each new call's float layer to `start`.

    So too a layer that is being observed, when the model's code has given it other weights.
    """
    for owner in _owners(model):
        owner.registry.start = start
        if isinstance(layer := owner.module, Layer) and layer.layer_runner is not None:
            owner.observed = {name: layer.own_tensor(name) for name in layer.weight_shapes}


def train(model: nn.Module) -> None:
    """From now on, put each new call into QAT."""
    for owner in _owners(model):
        owner.registry.start = partial(_start_training, False, owner.registry.strict)
        owner.registry.is_training = True


def trains(model: nn.Module) -> bool:
    """Whether the model is in QAT: one that has no layers of its own may not have met a call."""
    return any(owner.registry.is_training for owner in _owners(model))


def require_data(model: nn.Module) -> None:
    """For a model in QAT none of whose layers has seen data: a call is a sign of some."""
    for source in [] if _calls(model) else _sources(model):
        is_factor = not source.used_in_float and sum(size > 1 for size in source.shape()) > 1
        if is_factor and source.precision.scheme == "static":
            raise Error(
                f"{source.name}: this model has seen no data in train mode, so it has no ranges to "
                "convert. Train it for a step first, or give gate8.prepare_qat calibration inputs."
            )


def quantize(model: nn.Module) -> None:
    """For a model whose layers are quantized: from now on, so is each new call."""
    for owner in _owners(model):
        owner.registry.start = partial(_quantize, owner.registry.strict)
        owner.registry.is_training = False
        for source in owner.own_sources():
            source.track_parameter()
            if source.layer is not None:
                source.track_computed()
    for call, source in _calls(model):
        source.offer_integers(call)


def _start_training(_: bool, strict: bool, layer: Layer, precision: Precision) -> None:
    """Pickles hold it with two arguments bound, of which the first means nothing any more."""
    layer.start_training(precision, strict)


def _quantize(strict: bool, layer: Layer, precision: Precision) -> None:
    layer.adopt_graph(Graph.of(quantize_engine(layer.to_engine(), precision, strict=strict)))


def copy_calls(observed: nn.Module, model: nn.Module) -> None:
    """Give `model` a layer for each call that a copy of it has met."""
    owners = {owner.path: owner for owner in _owners(model)}
    for met in _owners(observed):
        owner = owners[met.path]
        for source in met.own_sources():
            owner.sources[source.attribute].used_in_float = source.used_in_float
            owner.sources[source.attribute].meets_activations = source.meets_activations
            owner.sources[source.attribute].leaves_python = source.leaves_python
        for buffer, observed_buffer in zip(owner.buffers, met.buffers, strict=True):
            buffer.varies = observed_buffer.varies
        if isinstance(owner.module, Layer) and isinstance(met.module, Layer):
            owner.module.weights_are_assigned = met.module.weights_are_assigned
            owner.module.weights_vary = met.module.weights_vary
    for met in _owners(observed):
        owner = owners[met.path]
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
        if id(tensor) not in taken and is_matrix(tensor):
            taken.add(id(tensor))
            size, reason = 4 * tensor.numel(), "no product has taken it as an operand so far"
            records.append(LayerRecord(name, "Parameter", "float", 32, 32, size, size, reason))
    return records


def _bare_parameters(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """Those that the user's code uses itself, since no layer of PyTorch's or ours does."""
    for path, module in _holders(model):
        taken = module.tensors_in_use() if isinstance(module, Layer) else []
        # Pruning and `weight_norm` compute a layer's tensor from these.
        taken += [f"{name}_{end}" for name in taken for end in ("orig", "g", "v")]
        for attribute, tensor in own_parameters(module).items():
            if attribute in taken or not isinstance(tensor, nn.Parameter):
                continue
            if tensor.is_floating_point() and tensor.numel():
                yield path, module, attribute


def _buffers(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """The buffers and tensor attributes that the user's code may use as masks."""
    for path, module in _holders(model):
        if isinstance(module, Layer) and user_code.is_library(_own_class(module)):
            continue
        taken = module.tensors_in_use() if isinstance(module, Layer) else []
        for attribute, value in {**vars(module), **own_buffers(module)}.items():
            if type(value) is Tensor and attribute not in taken:
                yield path, module, attribute


def _holders(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The modules that may hold tensors for the user's code: also a layer, under weight dropout."""
    opaque = {part for one in swap.unsupported_layers(model) for part in one.module.modules()}
    for path, module in model.named_modules():
        is_layer = isinstance(module, Layer) and not isinstance(module, CallLayer)
        if module not in opaque and (is_layer or _may_use_parameters(module)):
            yield path, module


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
