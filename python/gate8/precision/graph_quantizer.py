"""Quantizing a whole graph: an ONNX model, or a float `gate8.Model`."""

from collections.abc import Mapping

from gate8 import _core
from gate8.calibration.data import DataSet
from gate8.calibration.front_end import CallListener
from gate8.calibration.graph_front_end import GraphFrontEnd
from gate8.calibration.quantizer import HoldBack, Observer, Tuner, quantize_engine
from gate8.errors import Error
from gate8.graph.products import products_of
from gate8.graph.transforms import transforms_of
from gate8.model import Model
from gate8.options import Layer, Options, Precision

_WHOLE = "graph"  # the key of the one engine


class GraphQuantizer:
    """The `Quantizer` of a `gate8.Model`."""

    def __init__(self, model: Model, options: Options) -> None:
        self._engine = model.engine
        self._options = options
        self._tuner: Tuner | None = None
        weights: dict[tuple[str, str], dict[str, None]] = {}
        for product in products_of(self._engine):
            if product.weights != 32:
                raise Error(
                    f"{product.layer} is quantized already. Pass the float model to gate8.quantize."
                )
            weights.setdefault((product.layer, product.kind), {})[product.weight] = None
        self._layers = [
            Layer(name, kind, weights=tuple(filter(None, own)))
            for (name, kind), own in weights.items()
        ]
        self._transforms = [Layer(one.layer, one.kind) for one in transforms_of(self._engine)]

    def layers(self) -> list[Layer]:
        return self._layers + self._transforms

    def observe(self, data: DataSet, listener: CallListener) -> bool:
        observer = Observer(self._engine, self._options.assign(self.layers()))
        observing = GraphFrontEnd(Model(self._engine, observer))
        data.drive(observing.record(listener, outputs=False).front_end)
        self._tuner = Tuner(observer, self._options.methods)
        return observer.runs > 0

    def tuners(self, hold_back: HoldBack | None = None) -> dict[str, Tuner]:
        if self._tuner is None or not self._layers:
            return {}
        return {_WHOLE: self._tuner.holding_back(hold_back)}

    def run_on(self, engines: Mapping[str, _core.Engine]) -> GraphFrontEnd:
        return GraphFrontEnd(Model(engines.get(_WHOLE, self._engine)))

    def build(self, precisions: Mapping[str, Precision]) -> GraphFrontEnd:
        source = self._tuner or self._engine
        return GraphFrontEnd(
            Model(
                quantize_engine(
                    source,
                    precisions,
                    strict=self._options.strict,
                    keeps_grids=self._options.keeps_grids,
                )
            )
        )
