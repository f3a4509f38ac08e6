"""The keywords of `quantize` and `prepare_qat`, and the precision that they give each layer."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import IntFlag
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias, TypedDict

from gate8.errors import Error

Scheme: TypeAlias = Literal["dynamic", "static"]
WeightBits: TypeAlias = Literal[4, 8, 16]
ActivationBits: TypeAlias = Literal[8, 16]


class LayerOptions(TypedDict, total=False):
    """What an override can set for the layers that it matches."""

    scheme: Scheme
    weights: WeightBits
    activations: ActivationBits
    sparsity: float  # for `prepare_qat` only


# The keys are globs of layer names, or classes. A union of both would refuse a dict of either.
Overrides: TypeAlias = Mapping[Any, Literal["float"] | LayerOptions]


class Method(IntFlag):
    """The ways in which observed rows improve a layer: see `src/quantize/tuning.h`."""

    CLIP = 1
    BALANCE = 2
    ROUND_FOR_DATA = 4


ALL_METHODS = ~Method(0)

_CHOICES: dict[str, tuple[Any, ...]] = {
    "scheme": ("dynamic", "static"),
    "weights": (8, 4, 16),
    "activations": (8, 16),
}
_KEYWORDS = (*_CHOICES, "min_snr_db", "strict", "overrides")
_PRUNING_KEYWORDS = ("sparsity", "sparsity_steps")


@dataclass(frozen=True)
class Precision:
    """What a layer, or one product of it, is asked to become. `reason` goes into the report."""

    scheme: str = "dynamic"  # or "static", or "float"
    weights: int = 8
    activations: int = 8
    reason: str = field(default="", compare=False)
    # An override chose the weights' bits, so they hold for a table of sines or a filterbank too.
    rounds_tables: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        if self.scheme == "float":
            return "float"
        return f"{self.scheme} w{self.weights}a{self.activations}"


FLOAT = Precision("float", 32, 32)


def precision_of(precisions: Mapping[str, Precision], layer: str, product: str) -> Precision:
    """A product's own entry, or else its layer's. One with neither stays float."""
    return precisions.get(product) or precisions.get(layer, FLOAT)


@dataclass(frozen=True)
class Layer:
    """What an override can match: a name, any other names of the same layer, or a class."""

    name: str
    kind: str | type  # the layer's class, or for a graph the report's kind
    aliases: tuple[str, ...] = ()
    part_of: type | None = None  # for a projection, the class of its attention layer
    weights: tuple[str, ...] = ()  # of a recurrent layer, each of which can be named alone


@dataclass(frozen=True)
class _Override:
    pattern: str | type
    settings: Mapping[str, Any] | None  # None keeps the layer in float
    sparsity: float | None = None

    def matches(self, layer: Layer, weight: str = "") -> bool:
        """Whether it applies to the whole layer, or else to this one of its weights."""
        if self._matches_layer(layer):
            return True
        if not weight or not isinstance(self.pattern, str):
            return False
        scope, _, own = self.pattern.rpartition(".")
        if not own.startswith("weight_") or not fnmatchcase(weight, own):
            return False
        return any(
            name == scope or fnmatchcase(name, scope) for name in (layer.name, *layer.aliases)
        )

    def _matches_layer(self, layer: Layer) -> bool:
        if isinstance(self.pattern, str):
            names = (layer.name, *layer.aliases)
            return self.pattern == layer.kind or any(_covers(self.pattern, n) for n in names)
        if isinstance(layer.kind, type):
            kinds = layer.kind, layer.part_of or layer.kind
            return any(issubclass(kind, self.pattern) for kind in kinds)
        return self.pattern.__name__.removesuffix("1d").removesuffix("2d") == layer.kind


@dataclass(frozen=True)
class Options:
    """Checked keywords. `default` is the precision of a layer that no override matches."""

    default: Precision = Precision()
    scheme_given: bool = False
    min_snr_db: float | None = None
    strict: bool = False
    overrides: tuple[_Override, ...] = ()
    keeps_grids: bool = False  # no keyword: for ONNX files, whose weights may be integers in floats
    methods: Method = ALL_METHODS  # no keyword: the benchmark measures each by leaving it out
    sparsity: float = 0.0
    sparsity_steps: int = 0

    @staticmethod
    def parse(
        keywords: Mapping[str, object], *, calibrated: bool, training: bool = False
    ) -> "Options":
        """Check a user's keywords. `calibrated` says that data came with them."""
        _check_names(keywords, _KEYWORDS, "", _PRUNING_KEYWORDS, training)
        settings = _settings(keywords, "")
        overrides = _overrides(keywords.get("overrides"), training)
        target = keywords.get("min_snr_db")
        strict = keywords.get("strict", False)
        if strict not in (True, False):
            raise Error(f"strict must be True or False, not {strict!r}")
        if target is not None:
            if isinstance(target, bool) or not isinstance(target, numbers.Real):
                raise Error(f"min_snr_db must be a number of decibels, such as 30, not {target!r}")
            if not math.isfinite(target):
                raise Error(f"min_snr_db must be finite, not {target!r}")
            if not calibrated:
                raise Error("min_snr_db is measured on data: pass calibration inputs as well")
        schemes = [
            part.get("scheme") for part in (settings, *(o.settings for o in overrides)) if part
        ]
        if "static" in schemes and not calibrated and not training:
            raise Error(
                'scheme="static" fixes its scales from data: pass calibration inputs as the '
                'second argument, or use scheme="dynamic"'
            )
        scheme = "static" if calibrated or training else "dynamic"
        return Options(
            replace(Precision(scheme), **settings),
            "scheme" in settings,
            None if target is None else float(target),
            bool(strict),
            overrides,
            sparsity=_sparsity(keywords, "") or 0.0,
            sparsity_steps=_sparsity_steps(keywords.get("sparsity_steps", 0)),
        )

    def precision(self, layer: Layer, weight: str = "") -> Precision:
        """Every override that matches applies, in the order given."""
        precision, keeps_float = self.default, False
        for override in self.overrides:
            if override.matches(layer, weight):
                keeps_float = override.settings is None
                precision = replace(precision, **(override.settings or {}))
                if "weights" in (override.settings or {}):
                    precision = replace(precision, rounds_tables=True)
        return FLOAT if keeps_float else precision

    def own_sparsity(self, layer: Layer, weight: str = "") -> float | None:
        """That of the last override which matches and sets one."""
        matching = (one.sparsity for one in reversed(self.overrides) if one.matches(layer, weight))
        return next((sparsity for sparsity in matching if sparsity is not None), None)

    def pinned(self, layers: Iterable[Layer]) -> dict[str, set[str]]:
        """For each product, the fields of its precision that the user chose, and that must stay."""
        pinned = {}
        for layer in layers:
            for weight in layer.weights or ("",):
                matching = (one for one in self.overrides if one.matches(layer, weight))
                fields = {name for override in matching for name in override.settings or ()}
                name = f"{layer.name}.{weight}" if weight else layer.name
                pinned[name] = fields | {"scheme"} if self.scheme_given else fields
        return pinned

    def assign(self, layers: Iterable[Layer]) -> dict[str, Precision]:
        """The precision of each layer, and of each product that differs from its layer.

        Every override must match something.
        """
        layers = list(layers)
        for override in self.overrides:
            if not any(override.matches(one, w) for one in layers for w in ("", *one.weights)):
                raise Error(_unmatched(override.pattern, layers))
        precisions = {}
        for layer in layers:
            precisions[layer.name] = self.precision(layer)
            for weight in layer.weights:
                if (own := self.precision(layer, weight)) != precisions[layer.name]:
                    precisions[f"{layer.name}.{weight}"] = own
        return precisions


def refuse_inplace(inplace: bool) -> None:
    """`inplace` exists so that code written for `torch.ao` gets this message."""
    if inplace:
        raise Error("gate8 never changes the original: drop inplace=True and use the result")


def _covers(pattern: str, name: str) -> bool:
    """Whether the pattern names the layer, or a module or ONNX scope that holds it."""
    scopes = [name, *(name[:end] for end, mark in enumerate(name) if mark in "./" and end)]
    return any(scope == pattern or fnmatchcase(scope, pattern) for scope in scopes)


def _unmatched(pattern: str | type, layers: list[Layer]) -> str:
    if isinstance(pattern, str):
        label, noun, known = repr(pattern), "layers", [layer.name for layer in layers]
        weights = [f"{layer.name}.{weight}" for layer in layers for weight in layer.weights]
        known = get_close_matches(pattern, known + weights, 3) or known
    else:
        label, noun = pattern.__name__, "kinds"
        known = [getattr(layer.kind, "__name__", str(layer.kind)) for layer in layers]
    known = list(dict.fromkeys(known))
    listed = ", ".join(map(repr, known[:12])) + (", ..." if len(known) > 12 else "")
    hint = f"The model's {noun} include {listed}" if known else "The model has none"
    return f"overrides: {label} matches no layer with weights. {hint}; correct it or remove it."


def _check_names(
    given: Mapping[str, Any],
    always: Iterable[str],
    place: str,
    pruning: Iterable[str],
    training: bool,
) -> None:
    allowed = [*always, *(pruning if training else ())]
    for name in given:
        if name in pruning and not training:
            raise Error(
                f"{place}{name} is an option of gate8.prepare_qat, since pruning needs training. "
                "gate8.quantize finds the blocks that are zero already."
            )
        if name not in allowed:
            close = get_close_matches(str(name), allowed, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options: {', '.join(allowed)}."
            raise Error(f"{place}{name!r} is not an option. {hint}")


def _settings(given: Mapping[str, Any], place: str) -> dict[str, Any]:
    """The fields of a precision that `given` sets."""
    settings = {}
    for name, choices in _CHOICES.items():
        value = given.get(name)
        if value is None:
            continue
        if not isinstance(value, str | numbers.Integral) or value not in choices:
            listed = " or ".join(map(repr, choices))
            raise Error(f"{place}{name} must be {listed}, not {value!r}")
        settings[name] = choices[choices.index(value)]
    return settings


def _sparsity(given: Mapping[str, Any], place: str) -> float | None:
    value = given.get("sparsity")
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise Error(
            f"{place}sparsity is the share of blocks to prune, from 0 up to but not including 1, "
            f"such as 0.66. It cannot be {value!r}."
        )
    return float(value)


def _sparsity_steps(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 0:
        raise Error(f"sparsity_steps must be a count of training calls, such as 200, not {value!r}")
    return int(value)


def _overrides(given: Any, training: bool) -> tuple[_Override, ...]:
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise Error(f'overrides must be a dict, such as {{"head": "float"}}, not {given!r}')
    overrides = []
    for pattern, value in given.items():
        if not isinstance(pattern, str | type):
            raise Error(
                "overrides: a key must be a glob of layer names or a class, "
                f"not an object of type {type(pattern).__name__}"
            )
        place = f"overrides[{getattr(pattern, '__name__', repr(pattern))}]: "
        if isinstance(value, Mapping):
            _check_names(value, _CHOICES, place, ["sparsity"], training)
            overrides.append(_Override(pattern, _settings(value, place), _sparsity(value, place)))
        elif isinstance(value, str) and value == "float":
            overrides.append(_Override(pattern, None))
        else:
            raise Error(f'{place}give "float" or a dict such as {{"weights": 16}}, not {value!r}')
    return tuple(overrides)
