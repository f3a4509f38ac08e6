"""Activations that a node names in an attribute, as recurrent and fused operators do."""

from collections.abc import Sequence

import numpy as np

from gate8.errors import Error
from gate8.onnx.reader.node import OnnxNode

# The parameters of each, in order, with their defaults.
_PARAMETERS: dict[str, dict[str, float]] = {
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "Clip": {"min": -np.inf, "max": np.inf},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "HardSwish": {},
    "LeakyRelu": {"alpha": 0.01},
    "ParametricSoftplus": {"alpha": 1.0, "beta": 1.0},
    "Relu": {},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "Selu": {"alpha": 1.67326319, "gamma": 1.05070102},
    "Sigmoid": {},
    "Softplus": {},
    "Softsign": {},
    "Tanh": {},
    "ThresholdedRelu": {"alpha": 1.0},
}
_BY_LOWER_CASE = {name.lower(): name for name in _PARAMETERS}


class Activation:
    """One of them. Its parameters start as the defaults."""

    def __init__(self, name: str, values: Sequence[float] = ()) -> None:
        if name.lower() not in _BY_LOWER_CASE:
            raise Error(f"the activation {name} is not supported")
        self.op = _BY_LOWER_CASE[name.lower()]
        defaults = _PARAMETERS[self.op]
        self.parameters = defaults | dict(zip(defaults, values, strict=False))

    def apply(self, node: OnnxNode, x: str) -> str:
        """Appends its nodes, under the name of `node`."""
        numbers = [np.float32(value) for value in self.parameters.values()]
        if self.op == "Clip":
            return node.emit("Clip", x, *numbers)
        if self.op == "Affine":
            return node.emit("Add", node.emit("Mul", x, numbers[0]), numbers[1])
        if inner := {"ScaledTanh": "Tanh", "ParametricSoftplus": "Softplus"}.get(self.op):
            return node.emit("Mul", node.emit(inner, node.emit("Mul", x, numbers[1])), numbers[0])
        return node.emit(self.op, x, **self.parameters)
