"""Quantizing a whole graph: an ONNX model, or a float `gate8.Model`."""

from collections.abc import Mapping

from gate8.calibration.data import DataSet
from gate8.calibration.graph_front_end import GraphFrontEnd
from gate8.calibration.quantizer import Observer, quantize_engine
from gate8.errors import Error
from gate8.graph.products import products_of
from gate8.model import Model
from gate8.options import Layer, Options, Precision


class GraphQuantizer:
    """The `Quantizer` of a `gate8.Model`."""

    def __init__(self, model: Model, options: Options) -> None:
        self._engine = model.engine
        self._options = options
        self._observer: Observer | None = None
        products = products_of(self._engine)
        for product in products:
            if product.weights != 32:
                raise Error(
                    f"{product.layer} is quantized already. Pass the float model to gate8.quantize."
                )
        self._layers = list(dict.fromkeys(Layer(one.layer, one.kind) for one in products))

    def layers(self) -> list[Layer]:
        return self._layers

    def observe(self, data: DataSet) -> bool:
        self._observer = Observer(self._engine, self._options.assign(self._layers))
        data.drive(GraphFrontEnd(Model(self._engine, self._observer)))
        return self._observer.runs > 0

    def build(self, precisions: Mapping[str, Precision], *, quiet: bool = False) -> GraphFrontEnd:
        source = self._observer or self._engine
        options = self._options
        engine = quantize_engine(
            source, precisions, methods=options.methods, strict=options.strict, quiet=quiet
        )
        return GraphFrontEnd(Model(engine))
