"""Prunes blocks of weights gradually, while a model trains.

A block's cost is its energy, as a share of the energy in it and in all larger blocks of its
matrix: the LAMP score of Lee et al. (2021). That compares matrices of any scale, and takes the
fewest blocks from those with little to spare. It depends on the weights alone, so all processes of
a distributed run choose alike. Gradients still reach a pruned block, which may come back until the
target is met.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gate8.errors import warn
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager
from gate8.torch.training import masks

_CHOICES = 20  # how often the masks are chosen anew on the way to the target


@dataclass(frozen=True)
class Pool:
    """Weights, each with its layer, that reach one sparsity between them."""

    weights: list[tuple[AbstractLayer, str]]
    sparsity: float


class Pruner:
    """Counts the model's calls in train mode, and moves the masks along with them."""

    def __init__(self, model: nn.Module, pools: list[Pool], steps: int) -> None:
        self._pools, self._steps = pools, steps
        self._counted: object = None  # the module whose calls count
        self._holder = pools[0].weights[0][0]
        with torch.inference_mode(False), eager.plain_tensors():
            for layer, weight in (pair for pool in pools for pair in pool.weights):
                kept = layer.own_tensor(weight).new_ones(_energies(layer, weight).shape)
                eager.own_buffers(layer)[masks.mask_name(layer, weight)] = kept
            eager.own_buffers(self._holder)[masks.CALLS] = kept.new_zeros(1, dtype=torch.int64)
        self._hook = model.register_forward_pre_hook(self.count_model_call)
        if not steps:
            self._choose_masks(1.0)

    def count_model_call(self, model: nn.Module, _inputs: object) -> None:
        """The model's hook."""
        if model.training:
            self._counted = self
            self._count()

    def count_layer_call(self, layer: AbstractLayer) -> None:
        """Training may call only methods or parts of the model. Then one pruned layer counts."""
        if layer.training and self._counted in (None, layer):
            self._counted = layer
            self._count()

    def finish(self) -> None:
        """For the copy that is being converted."""
        self._hook.remove()
        calls = int(self._holder.own_tensor(masks.CALLS))
        if calls < self._steps:
            target = max(pool.sparsity for pool in self._pools)
            warn(
                f"pruning has not reached its target: after {calls} of {self._steps} calls in "
                f"train mode, sparsity is about {target * _progress(calls / self._steps):.2f} and "
                f"not {target:g}. Train on, or pass fewer sparsity_steps to gate8.prepare_qat."
            )

    def _count(self) -> None:
        calls = self._holder.own_tensor(masks.CALLS)
        if eager.is_in_backward() or (count := int(calls) + 1) > self._steps:
            return
        calls.fill_(count)
        if count == self._steps or count % math.ceil(self._steps / _CHOICES) == 0:
            self._choose_masks(_progress(count / self._steps))

    def _choose_masks(self, progress: float) -> None:
        with eager.plain_tensors():
            for pool in self._pools:
                energies = [_energies(layer, weight) for layer, weight in pool.weights]
                kept = _keep_costliest(energies, pool.sparsity * progress)
                for (layer, weight), mask in zip(pool.weights, kept, strict=True):
                    layer.own_tensor(masks.mask_name(layer, weight)).copy_(mask)


def _progress(time: float) -> float:
    """Fast at first, while there is much to spare: the cubic of Zhu and Gupta (2017)."""
    return 1 - (1 - time) ** 3


def _energies(layer: AbstractLayer, weight: str) -> Tensor:
    return masks.block_energies(layer.to_stored_layout(layer.own_tensor(weight).detach().cpu()))


def _costs(energies: Tensor) -> Tensor:
    falling, order = energies.flatten().sort(descending=True, stable=True)
    return torch.empty_like(falling).scatter_(0, order, (falling / falling.cumsum(0)).nan_to_num(0))


def _keep_costliest(energies: list[Tensor], sparsity: float) -> Iterable[Tensor]:
    costs = torch.cat([_costs(one) for one in energies])
    kept = torch.ones_like(costs)
    kept[
        costs.argsort(stable=True)[: min(round(sparsity * len(costs)), len(costs) - len(energies))]
    ] = 0
    parts = kept.split([one.numel() for one in energies])
    return (part.view_as(one) for part, one in zip(parts, energies, strict=True))
