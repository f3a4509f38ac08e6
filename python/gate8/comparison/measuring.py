"""`gate8.compare`: where a quantized model loses its accuracy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gate8.calibration.attribution import Blame, attribute
from gate8.calibration.counters import Counts
from gate8.calibration.data import DataSet
from gate8.calibration.front_end import FrontEnd, Outputs, Pair, RecordedCall
from gate8.calibration.reference_run import (
    Deviation,
    ReferenceRun,
    energies,
    error_shares,
    share_in_decibels,
)
from gate8.comparison import page
from gate8.comparison.drift import Drift, Timeline
from gate8.display.json_values import json_value
from gate8.display.progress import Progress
from gate8.display.tables import Table
from gate8.errors import Error
from gate8.files import PathLike, write_file
from gate8.graph import Array, Node
from gate8.model import Model
from gate8.reporting import LayerRecord, decibel_text


@dataclass(frozen=True)
class LayerComparison:
    """One layer. A figure is None if the layer never ran, or the reference has none like it."""

    name: str
    kind: str
    scheme: str
    weights: int
    activations: int
    snr_db: float | None  # its own output, from the inputs that it has in the reference
    output_snr_db: float | None  # the model's worst output, when no other layer is quantized
    clipped: float  # the share of its inputs that lie outside a static range
    is_estimated: bool = False  # `output_snr_db` is its share of the error of a group of layers


@dataclass(frozen=True, repr=False)
class Comparison:
    """Prints as a table, shows in a notebook, and saves as a page. Higher dB is closer."""

    snr_db: dict[str, float]  # by output
    layers: list[LayerComparison]
    drift: list[Drift]

    def save(self, path: PathLike) -> None:
        """Write one HTML page, with plots, that needs no other file."""
        write_file(path, page.document("gate8 comparison", self._repr_html_()))

    def as_dict(self) -> dict[str, Any]:
        """Plain data for JSON, in which an infinite figure is the text "inf" or "-inf"."""
        return dict(json_value(asdict(self), not_finite=str))

    def __repr__(self) -> str:
        return f"{self._output_table().text()}\n\n{self._layer_table().text()}"

    def _repr_html_(self) -> str:
        bars = [
            (layer.name, layer.output_snr_db)
            for layer in self.layers
            if layer.output_snr_db is not None and layer.output_snr_db < math.inf
        ]
        return page.body(
            self._output_table(),
            self._layer_table(),
            sorted(bars, key=lambda bar: bar[1]),
            self.drift,
        )

    def _output_table(self) -> Table:
        ends = {drift.output: drift.ends_db() for drift in self.drift}
        rows = [
            [name, *map(decibel_text, (snr_db, *ends.get(name, (None, None))))]
            for name, snr_db in self.snr_db.items()
        ]
        return Table(["output", "SNR", "first tenth", "last tenth"], rows, range(1, 4))

    def _layer_table(self) -> Table:
        rows = [
            [layer.name, layer.kind, layer.scheme, f"{layer.weights}/{layer.activations}"]
            + [decibel_text(layer.snr_db), _effect_text(layer)]
            + [f"{layer.clipped:.3%}" if layer.scheme == "static" else "-"]
            for layer in self.layers
        ]
        headings = ["layer", "kind", "scheme", "bits", "own SNR", "output SNR", "clipped"]
        return Table(headings, rows, range(3, 7))


def compare(
    reference: FrontEnd, quantized: FrontEnd, data: DataSet, max_runs: int | None
) -> Comparison:
    """Measure a quantized model against its reference, as a whole and layer by layer."""
    with Progress("Comparing") as progress:
        run = ReferenceRun.of_data(reference.copy, data)
        pair = reference.pair(quantized, run.replay)
        records = quantized.layer_records()
        judged = [one.name for one in records if one.name in pair.names and one.scheme != "float"]
        errors = _LayerErrors()
        if pair.names:
            errors.measure(pair, run)
        progress.advance()
        streams = isinstance(quantized.model, Model) and bool(quantized.model.states)
        meter = _DriftMeter([] if streams else errors.sequences)
        whole, counts = _measure_whole(quantized, run, meter)

        def measure(names: Sequence[str]) -> Array:
            progress.advance(f"Comparing {names[0]}")
            return error_shares(run.measure(pair.alone(set(names))))

        noise = {name: min(errors.own.get(name, Deviation()).share, 1) for name in judged}
        effects = attribute(noise, measure, max_runs or len(judged))
    layers = [
        _layer(one, errors.own.get(one.name), effects.get(one.name), counts.get(one.name, Counts()))
        for one in records
    ]
    return Comparison({name: one.snr_db for name, one in whole.items()}, layers, meter.drift())


def _measure_whole(
    quantized: FrontEnd, run: ReferenceRun, meter: "_DriftMeter"
) -> tuple[dict[str, Deviation], dict[str, Counts]]:
    """The error of each output, and what entered each layer."""
    counted, counters = quantized.copy().count()
    return run.measure(counted, meter.add), counters.counts()


def _layer(
    record: LayerRecord, own: Deviation | None, blame: Blame | None, counts: Counts
) -> LayerComparison:
    effect = share_in_decibels(float(blame.errors.max())) if blame else None
    if record.scheme == "float":
        own, effect = Deviation(), math.inf
    elif own is None and (effect == math.inf or not (blame and blame.is_measured)):
        effect = None
    return LayerComparison(
        record.name,
        record.kind,
        record.scheme,
        record.weights,
        record.activations,
        own.snr_db if own else None,
        effect,
        counts.clipped / (counts.inputs or 1),
        effect is not None and blame is not None and not blame.is_measured,
    )


def _effect_text(layer: LayerComparison) -> str:
    text = decibel_text(layer.output_snr_db)
    return f"~{text}" if layer.is_estimated else text


@dataclass(frozen=True)
class _Sequences:
    """What a call's last recurrent layer ran over."""

    steps: int
    batch: int
    batch_first: bool

    def time_axis(self, shape: tuple[int, ...]) -> int | None:
        if len(shape) < (2 if self.batch == 1 else 3) or self.steps < 2:
            return None
        axes = [int(self.batch_first), *range(len(shape))]
        return next((axis for axis in axes if shape[axis] == self.steps), None)


class _LayerErrors:
    """Each layer's own error, and the sequences of each call."""

    def __init__(self) -> None:
        self.own: dict[str, Deviation] = {}
        self.sequences: list[_Sequences | None] = []
        self._latest: _Sequences | None = None

    def measure(self, pair: Pair, run: ReferenceRun) -> None:
        def finish_call(_call: RecordedCall, _outputs: Outputs) -> None:
            self.sequences.append(self._latest)
            self._latest = None

        run.replay(pair.side_by_side(self._add_layer), finish_call)

    def _add_layer(self, node: Node, expected: Array, actual: Array) -> None:
        self.own.setdefault(node.name, Deviation()).add(expected, actual)
        if node.op in ("GRU", "LSTM", "RNN"):
            first = bool(node.attributes.get("batch_first"))
            self._latest = _Sequences(expected.shape[first], expected.shape[not first], first)


class _DriftMeter:
    """Sorts each output's error by call, and by step where it has an axis of time."""

    def __init__(self, sequences: list[_Sequences | None]) -> None:
        self._sequences = sequences
        self._lines: dict[str, defaultdict[str, Timeline]] = {
            "call": defaultdict(Timeline),
            "step": defaultdict(Timeline),
        }

    def add(self, call: int, name: str, _own: Deviation, expected: Array, actual: Array) -> None:
        if min(expected.ndim, actual.ndim) > 1 and expected.shape[-1] != actual.shape[-1]:
            raise Error(
                f"{name} has shape {expected.shape} in the reference, but {actual.shape} in the "
                "quantized model. Pass the model that was quantized."
            )
        signal, noise = energies(expected, actual)
        line = self._lines["call"][name]
        line.add(line.length, np.atleast_1d(signal.sum()), np.atleast_1d(noise.sum()), signal.size)
        sequences = self._sequences[call] if call < len(self._sequences) else None
        axis = sequences.time_axis(signal.shape) if sequences else None
        if axis is not None:
            others = tuple(other for other in range(signal.ndim) if other != axis)
            each = signal.size // signal.shape[axis]
            self._lines["step"][name].add(0, signal.sum(others), noise.sum(others), each)

    def drift(self) -> list[Drift]:
        drifts = (
            line.drift(name, unit)
            for unit, lines in self._lines.items()
            for name, line in lines.items()
        )
        return [drift for drift in drifts if len(drift.starts) > 1]
