"""Which weights `gate8.prepare_qat` prunes, and to what sparsity."""

import math

from torch import nn

from gate8.errors import warn
from gate8.options import Options
from gate8.torch import front_end, quantizer, storage
from gate8.torch.layers.base import Layer
from gate8.torch.training.pruning import Pool, Pruner
from gate8.torch.weight_calls.call_layer import CallLayer

# A smaller matrix has little to give, and loses much with each block.
_LEAST_OUTPUTS, _LEAST_WEIGHTS = 32, 4096


def start_pruning(model: nn.Module, options: Options) -> None:
    """For a model whose layers are in QAT. A layer with a sparsity of its own reaches it alone."""
    matchable = {layer.name: layer for layer in quantizer.matchable_layers(model)}
    pools: dict[tuple[str | None, float], Pool] = {}
    for layer in front_end.weighted_layers(model):
        for weight in layer.weight_shapes if layer.layer_name in matchable else ():
            own = options.own_sparsity(matchable[layer.layer_name], weight)
            obstacle = _obstacle(layer, weight)
            if own and obstacle:
                warn(f"{layer.layer_name}: {weight} is not pruned, since {obstacle}.")
            if obstacle or (own is None and _is_small(layer, weight)):
                continue
            key = (None, options.sparsity) if own is None else (layer.layer_name, own)
            pools.setdefault(key, Pool([], key[1])).weights.append((layer, weight))
    chosen = [pool for pool in pools.values() if pool.sparsity]
    if not chosen:
        if options.sparsity:
            warn(
                f"sparsity prunes nothing here. It takes Linear, convolution and recurrent layers "
                f"with at least {_LEAST_OUTPUTS} outputs and {_LEAST_WEIGHTS:,} weights. For a "
                'smaller one, pass overrides={name: {"sparsity": ...}}.'
            )
        return
    pruner = Pruner(model, chosen, options.sparsity_steps)
    for layer in front_end.weighted_layers(model):
        if layer.layer_trainer is not None and any(
            one is layer for p in chosen for one, _ in p.weights
        ):
            layer.layer_trainer.pruner = pruner


def _obstacle(layer: Layer, weight: str) -> str | None:
    if isinstance(layer, CallLayer):
        return "the model's own code multiplies by it"
    if layer.tied_layers:
        return "it is tied to another layer's"
    if layer.layer_trainer is None or not layer.layer_trainer.sums_integers(weight):
        return "its product is not one of integers"
    return None


def _is_small(layer: Layer, weight: str) -> bool:
    shape = storage.stored_shape(layer, weight)
    return shape[0] < _LEAST_OUTPUTS or math.prod(shape) < _LEAST_WEIGHTS
