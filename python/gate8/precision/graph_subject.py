"""Quantizing an ONNX model or a float `gate8.Model`: `gate8.quantize` comes here."""

import os
from collections.abc import Mapping
from typing import Any

from gate8.calibration.data import Feed
from gate8.calibration.quantizer import Observer, quantize_engine
from gate8.errors import Error
from gate8.graph.products import products_of
from gate8.model import Model, is_onnx, load
from gate8.options import Layer, Options, Precision


class GraphSubject:
    """The `gate8.quantization.Subject` of a whole graph."""

    def __init__(
        self,
        model: Any,
        options: Options,
        state: Mapping[str, str] | None,
        fixed: Mapping[str, Any] | None,
    ) -> None:
        self._engine = as_model(model, "quantize", state, fixed).engine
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

    def observe(self, feed: Feed) -> None:
        self._observer = Observer(self._engine, self._options.assign(self._layers))
        feed.drive(Model(self._engine, self._observer))

    def build(self, precisions: Mapping[str, Precision], *, quiet: bool = False) -> Model:
        source = self._observer or self._engine
        return Model(quantize_engine(source, precisions, strict=self._options.strict, quiet=quiet))


def as_model(
    source: Any,
    function: str,
    state: Mapping[str, str] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Model:
    """`source` if it is a `gate8.Model`, or else the one that it names or holds."""
    if isinstance(source, Model):
        if state or fixed:
            raise Error("state= and fixed= are for ONNX models: a gate8.Model already holds both")
        return source
    if not isinstance(source, str | os.PathLike | bytes) and not is_onnx(source):
        raise Error(
            f"gate8.{function} takes a torch.nn.Module, an ONNX model or a gate8.Model, "
            f"not {type(source).__name__}"
        )
    return load(source, state, fixed)
