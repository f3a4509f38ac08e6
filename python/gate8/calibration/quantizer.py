"""The C quantizer: observing an engine's products, and making a quantized engine.

Products are numbered as `[product for node in graph.nodes for product in node.products()]`.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from gate8 import _core
from gate8.errors import Error, NotFiniteError, warn
from gate8.graph import Array, Constant, Int4
from gate8.graph.products import Product, products_of
from gate8.options import ALL_METHODS, FLOAT, Method, Precision

Precisions = Precision | Mapping[str, Precision]  # for all layers, or by name; the rest stay float


class Observer:
    """Runs like its engine, float or quantized, and observes the rows that enter each product.

    Its memory is bounded. `precisions` says what the layers will become: a static one raises
    `NotFiniteError` on a NaN or an infinity, where others skip the row. With `sample=False` it
    keeps ranges alone, which is cheap. With `tally` it counts clipped inputs too.
    """

    def __init__(
        self,
        engine: _core.Engine,
        precisions: Precisions = FLOAT,
        *,
        sample: bool = True,
        tally: bool = False,
    ) -> None:
        self.engine = engine
        self.precisions = precisions
        self.handle = _core.quantizing.observer(engine, sample, tally)
        self.runs = 0  # of all its sessions
        self._idle: list[ObservedSession] = []

    def run(self, *inputs: object) -> tuple[Array, ...]:
        """Run once from the initial state."""
        session = self._idle.pop() if self._idle else self.session()
        session.reset()
        outputs = session.run(*inputs)
        self._idle.append(session)
        return outputs

    def session(self) -> "ObservedSession":
        """A stream whose rows are observed too."""
        return ObservedSession(self)

    def run_streams(
        self, sessions: Sequence["ObservedSession"], inputs: Sequence[Sequence[object]]
    ) -> list[tuple[Array, ...]]:
        """One step of each session."""
        return [session.run(*step) for session, step in zip(sessions, inputs, strict=True)]

    def ranges(self) -> Array:
        """float32 [products, 2]: the least and greatest input; (inf, -inf) where none came."""
        ranges: Array = _core.quantizing.ranges(self.handle)
        return ranges

    def counts(self) -> Array:
        """int64 [products, 3]: inputs seen, those that a static range clipped, multiply-adds."""
        counts: Array = _core.quantizing.counts(self.handle)
        return counts

    def check(self) -> None:
        """Raise if a static layer has met a NaN or an infinity since the last check."""
        layers = []
        while (index := _core.quantizing.take_fault(self.handle)) is not None:
            layers.append(self._products[index].layer)
        for layer in layers:
            if _precision_of(self.precisions, layer).scheme == "static":
                raise NotFiniteError(layer)

    @cached_property
    def _products(self) -> list[Product]:
        return products_of(self.engine)


class ObservedSession:
    """A session of an observer."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._session: _core.Session = _core.quantizing.session(observer.handle)
        self.flush = self._session.flush
        self.reset = self._session.reset
        self.get_state = self._session.get_state
        self.set_state = self._session.set_state
        self.save_state = self._session.save_state
        self.restore_state = self._session.restore_state

    def run(self, *inputs: object) -> tuple[Array, ...]:
        """Run once and carry the state on."""
        outputs = self._session.run(*inputs)
        self._observer.runs += 1
        self._observer.check()
        return outputs


def quantize_engine(
    source: _core.Engine | Observer,
    precisions: Precisions,
    *,
    ranges: Array | None = None,
    methods: Method = ALL_METHODS,
    strict: bool = False,
    quiet: bool = False,
) -> _core.Engine:
    """A copy of a float engine with its layers quantized. Nodes keep their order and names.

    Given an observer, it chooses ranges, balance and rounding from the observed rows.
    Given an engine, it rounds to nearest and takes static scales from `ranges`, which are like
    `Observer.ranges`. A static layer with no range becomes dynamic and warns; a layer that must
    stay float warns, or raises if `strict`. `quiet` drops the warnings and keeps the reasons.
    """
    engine, handle = (
        (source.engine, source.handle) if isinstance(source, Observer) else (source, None)
    )

    def request(layer: str) -> tuple[int, int, bool, str]:
        asked = _precision_of(precisions, layer)
        return asked.weights, asked.activations, asked.scheme == "static", asked.reason

    result, complaints = _core.quantizing.quantize(engine, request, handle, methods, ranges)
    for layer, reason, stays_float in dict.fromkeys(complaints):
        if stays_float:
            complain_of_float(layer, reason, strict=strict, quiet=quiet)
        elif not quiet:
            warn(
                f"{layer or 'the model'}: {reason}. Add calibration inputs that use it, or pass "
                f'overrides={{"{layer}": {{"scheme": "dynamic"}}}}.'
            )
    return result


def complain_of_float(layer: str, reason: str, *, strict: bool, quiet: bool = False) -> None:
    """Say that a layer cannot be quantized: a warning, or with `strict` an error."""
    cure = f'Pass overrides={{"{layer}": "float"}} to accept that.'
    if strict:
        raise Error(f"{layer or 'the model'} cannot be quantized: {reason}. {cure}")
    if not quiet:
        warn(f"{layer or 'the model'} stays float: {reason}. {cure}")


def round_weights(weight: Array, bits: int) -> tuple[Constant, Array]:
    """The integers and scales that `quantize_engine` gives a weight when it has no observer.

    A channel that is not finite gets a NaN scale.
    """
    rounded, scales = _core.quantizing.round_weights(weight, bits)
    return Int4(rounded, tuple(weight.shape)) if bits == 4 else rounded, scales


def static_quantizer(low: float, high: float, bits: int) -> Array:
    """float32 [2]: the scale and zero point that `quantize_engine` gives a range."""
    return np.array(_core.quantizing.static_quantizer(low, high, bits), np.float32)


def _precision_of(precisions: Precisions, layer: str) -> Precision:
    return precisions if isinstance(precisions, Precision) else precisions.get(layer, FLOAT)
