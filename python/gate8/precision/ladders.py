"""The precisions that each product may climb to, what each costs, and the noise that it leaves."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gate8.graph import Slot
from gate8.options import FLOAT, Precision, precision_of
from gate8.precision.trials import Mix, ProductUse, Trials

_TIME_WEIGHT = 0.25  # doubling the whole model's time costs as much as a quarter more bytes
_DYNAMIC_TIME = 1.1  # of a static product's
_RANKS: dict[str, tuple[Any, ...]] = {
    "weights": (4, 8, 16),
    "activations": (8, 16),
    "scheme": ("static", "dynamic"),
}


class Ladders:
    """Every mix here has each quantized product by name, and nothing else.

    A step is the part of a mix that changes. The products of one node share the bits of their
    activations, so a step that changes those takes them all along.
    """

    def __init__(
        self, trials: Trials, asked: Mapping[str, Precision], pinned: Mapping[str, set[str]]
    ) -> None:
        every_use = trials.uses(asked)
        self._uses = {name: use for name, use in every_use.items() if use.product.weights != 32}
        self._all_bytes = sum(_bytes_of(use) for use in every_use.values()) or 1
        self._all_work = sum(use.work for use in every_use.values()) or 1
        self.nodes: dict[object, list[str]] = {}
        for name, use in self._uses.items():
            self.nodes.setdefault(use.node, []).append(name)
        self.start = {name: _granted(asked, use) for name, use in self._uses.items()}
        self._rungs = {name: self._ladder(name, pinned) for name in self._uses}
        self.top = {name: rungs[-1] for name, rungs in self._rungs.items()}
        self._noise: dict[tuple[str, Precision], float] = {}
        for rung in dict.fromkeys(itertools.chain(*self._rungs.values())):
            mix = {name: rung for name, rungs in self._rungs.items() if rung in rungs}
            shares = trials.noise(mix)
            self._noise |= {(name, rung): shares[name] for name in mix}

    def _ladder(self, name: str, pinned: Mapping[str, set[str]]) -> list[Precision]:
        """The product's start and all that is more precise, the most precise last."""
        start, fixed = self.start[name], set(pinned[name])
        if self._is_weight_only(name):
            fixed |= {"activations", "scheme"}
        if any("activations" in pinned[other] for other in self.nodes[self._uses[name].node]):
            fixed.add("activations")
        choices = []
        for field, ranks in _RANKS.items():
            own = getattr(start, field)
            choices.append([own] if field in fixed else ranks[ranks.index(own) :])
        ladder = [
            replace(start, weights=weights, activations=activations, scheme=scheme, reason="")
            for weights, activations, scheme in itertools.product(*choices)
        ]
        # Beside a 16-bit product a dynamic scale costs next to nothing, and it never clips.
        return [
            one
            for one in ladder
            if one == start or one.activations == 8 or one.scheme == ladder[-1].scheme
        ]

    def _is_weight_only(self, name: str) -> bool:
        return self._uses[name].product.activations == 32

    def layer_of(self, name: str) -> str:
        return self._uses[name].product.layer

    def noise(self, name: str, precision: Precision) -> float:
        """Its share of the product's own sums."""
        return self._noise[name, precision]

    def unclipped(self, mix: Mix) -> Mix:
        """The mix with dynamic scales wherever they are allowed."""
        dynamic = {name: replace(one, scheme="dynamic") for name, one in mix.items()}
        return mix | {name: rung for name, rung in dynamic.items() if rung in self._rungs[name]}

    def steps(self, mix: Mix, node: object) -> Iterator[Mix]:
        """Each way to move one product of the node, up or down. That product comes first."""
        names = self.nodes[node]
        for name in names:
            for rung in self._rungs[name]:
                if rung == mix[name]:
                    continue
                step = {name: rung}
                if rung.activations != mix[name].activations:
                    others = (one for one in names if one != name and not self._is_weight_only(one))
                    step |= {
                        one: self._following(one, mix[one], rung.activations) for one in others
                    }
                yield step

    def _following(self, name: str, own: Precision, activations: int) -> Precision:
        """The rung nearest to its own that has these activations."""
        wanted = replace(own, activations=activations)
        return wanted if wanted in self._rungs[name] else replace(wanted, scheme="dynamic")

    def price(self, mix: Mix, step: Mix) -> float:
        """Below zero for a step down."""
        return sum(
            self._cost(name, new) - self._cost(name, mix[name]) for name, new in step.items()
        )

    def _cost(self, name: str, precision: Precision) -> float:
        """Shares of the first model's bytes and time. Each byte plane takes a pass."""
        use = self._uses[name]
        weight = use.product.slots[Slot.WEIGHT]
        size = (weight.elements if weight else 0) * precision.weights / 8
        passes = math.ceil(precision.weights / 8) * precision.activations / 8
        time = passes * (_DYNAMIC_TIME if precision.scheme == "dynamic" else 1)
        if self._is_weight_only(name):
            time = 1  # its sums are float at any precision
        share_of_work = use.work / self._all_work + 1e-3 / len(self.nodes[use.node])
        return (size + 1) / self._all_bytes + _TIME_WEIGHT * time * share_of_work


def _bytes_of(use: ProductUse) -> int:
    return sum(slot.bytes for slot in use.product.slots if slot)


def _granted(asked: Mapping[str, Precision], use: ProductUse) -> Precision:
    """Another product of the node may have raised its activations."""
    product = use.product
    precision = precision_of(asked, product.layer, product.name)
    assert precision != FLOAT
    return replace(precision, activations=16) if product.activations == 16 else precision
