"""The C quantizer: observing an engine's products, and making a quantized engine.

Products are numbered as `[product for node in graph.nodes for product in node.products()]`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gate8 import _core
from gate8.errors import Error, NotFiniteError, warn
from gate8.graph import Array, Constant, Int4
from gate8.graph.products import Product, products_of
from gate8.graph.streaming import Timing
from gate8.options import ALL_METHODS, FLOAT, Method, Precision, precision_of

Precisions = Precision | Mapping[str, Precision]  # for all products, or see `precision_of`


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
        self._idle: list[_core.Session] = []

    def run(self, *inputs: object) -> tuple[Array, ...]:
        """Run once from the initial state."""
        session = self._idle.pop() if self._idle else _core.quantizing.session(self.handle)
        session.reset()
        if self._needs_flush:  # a stream's outputs would lag
            self.counted(session.flush(*inputs))
            outputs = self.engine.run(*inputs)
        else:
            outputs = self.counted(session.run(*inputs))
        self._idle.append(session)
        return outputs

    def session(self) -> "ObservedSession":
        """A stream whose rows are observed too."""
        return ObservedSession(self)

    def ranges(self) -> Array:
        """float32 [products, 2]: the extremes, less outliers; (inf, -inf) where no row came."""
        ranges: Array = _core.quantizing.ranges(self.handle)
        return ranges

    def counts(self) -> Array:
        """int64 [products, 3]: inputs seen, those that a static range clipped, multiply-adds."""
        counts: Array = _core.quantizing.counts(self.handle)
        return counts

    def counted(self, outputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Pass a run's outputs on, or raise if a static layer has met a NaN or an infinity."""
        self.runs += 1
        faulty = []
        while (index := _core.quantizing.take_fault(self.handle)) is not None:
            faulty.append(self.products[index])
        for product in faulty:
            if _precision_of(self.precisions, product).scheme == "static":
                raise NotFiniteError(product.layer)
        return outputs

    @cached_property
    def _needs_flush(self) -> bool:
        return Timing.of(self.engine).needs_flush

    @cached_property
    def products(self) -> list[Product]:
        """Those of its engine."""
        return products_of(self.engine)


class ObservedSession:
    """A session of an observer."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._session: _core.Session = _core.quantizing.session(observer.handle)
        self.reset = self._session.reset
        self.get_state = self._session.get_state
        self.set_state = self._session.set_state
        self.save_state = self._session.save_state
        self.restore_state = self._session.restore_state

    def run(self, *inputs: object) -> tuple[Array, ...]:
        """Run once and carry the state on."""
        return self._observer.counted(self._session.run(*inputs))

    def flush(self, *inputs: object) -> tuple[Array, ...]:
        """End the signal."""
        return self._observer.counted(self._session.flush(*inputs))


@dataclass(frozen=True)
class HoldBack:
    """Rows that a tuner leaves out: spans of each product's rows, as shares of their count."""

    spans: tuple[tuple[float, float], ...] = ()
    loudest: bool = False  # the stretch that has each product's largest input, too


class Tuner:
    """Fits ranges, balance and rounding to an observer's rows, and remembers the results."""

    def __init__(
        self, observer: Observer, methods: Method = ALL_METHODS, hold_back: HoldBack | None = None
    ) -> None:
        self.observer, self.methods = observer, methods
        hold_back = hold_back or HoldBack()
        spans = np.array(hold_back.spans, np.float32)
        self.handle = _core.quantizing.tuner(observer.handle, methods, spans, hold_back.loudest)

    def holding_back(self, hold_back: HoldBack | None) -> "Tuner":
        """A tuner like this one that leaves those rows out. For None, this very one."""
        return self if hold_back is None else Tuner(self.observer, self.methods, hold_back)

    def live(self) -> "Tuner":
        """Itself: see `replaying.ReplayingTuner`."""
        return self

    def trial(self, precisions: Mapping[str, Precision]) -> _core.Engine:
        """A quantized engine that is only to be measured."""
        return quantize_engine(self, precisions, quiet=True)

    def noise(self, precisions: Precisions) -> list[float]:
        """For each product, the share of noise in its sums: see `src/quantize/noise.h`."""
        requests = requests_for(self.observer.products, precisions)
        shares = _core.quantizing.noise(self.observer.engine, requests, self.handle).tolist()
        # Without rows there is only the rounding of weights, whose peak is taken as 3.5 sigma.
        return [
            share if share >= 0 else _core.WEIGHT_LIMITS[bits] ** -2.0
            for share, (bits, *_) in zip(shares, requests, strict=True)
        ]


def quantize_engine(
    source: _core.Engine | Tuner,
    precisions: Precisions,
    *,
    strict: bool = False,
    quiet: bool = False,
    keeps_grids: bool = False,
) -> _core.Engine:
    """A copy of a float engine with its products quantized. Nodes keep their order and names.

    Given a tuner, it fits them to the observed rows. Given an engine, it rounds to nearest. A
    static product with no rows becomes dynamic and warns; a layer that must stay float warns, or
    raises if `strict`. `quiet` drops the warnings and keeps the reasons. With `keeps_grids`,
    weights that were 8-bit integers once get those back in place of the nearest ones.
    """
    if isinstance(source, Tuner):
        engine, products, tuner = source.observer.engine, source.observer.products, source.handle
    else:
        engine, products, tuner = source, products_of(source), None
    result, complaints = _core.quantizing.quantize(
        engine, requests_for(products, precisions), tuner, keeps_grids
    )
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
    """The integers and scales that `quantize_engine` gives a weight when it has no tuner.

    A channel that is not finite gets a NaN scale.
    """
    rounded, scales = _core.quantizing.round_weights(weight, bits)
    return Int4(rounded, tuple(weight.shape)) if bits == 4 else rounded, scales


def static_quantizer(low: float, high: float, bits: int) -> Array:
    """float32 [2]: the scale and zero point that `quantize_engine` gives a range."""
    return np.array(_core.quantizing.static_quantizer(low, high, bits), np.float32)


def requests_for(
    products: Sequence[Product], precisions: Precisions
) -> list[tuple[int, int, bool, str]]:
    """For each product: the bits of weights and activations, whether it is static, and why."""
    asked = (_precision_of(precisions, product) for product in products)
    return [(one.weights, one.activations, one.scheme == "static", one.reason) for one in asked]


def sparing_tables(asked: Precision, product: Product) -> Precision:
    """A table of sines or a filterbank stays float, unless the user chose its bits."""
    if product.fixed_table and asked != FLOAT and not asked.rounds_tables:
        return replace(FLOAT, reason=product.fixed_table)
    return asked


def _precision_of(precisions: Precisions, product: Product) -> Precision:
    if not isinstance(precisions, Precision):
        precisions = precision_of(precisions, product.layer, product.name)
    return sparing_tables(precisions, product)
