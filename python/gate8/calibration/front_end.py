"""What calibration, the search and `compare` need of a model, whichever kind it is.

`gate8.api` puts the user's model behind a `FrontEnd`: `GraphFrontEnd` for a `gate8.Model`, and
`ModuleFrontEnd` for a PyTorch module. The code in between knows these protocols alone.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from gate8.calibration.counters import Counters
from gate8.calibration.parameters import Parameters
from gate8.graph import Array, Node
from gate8.reporting import LayerRecord, Measurement

Outputs: TypeAlias = dict[str, Array]


class Scores(np.ndarray[tuple[int, int], np.dtype[np.float32]]):
    """An output with a row for each step of a decoding loop, which chose the highest score."""


@dataclass(frozen=True)
class RecordedCall:
    """One call from outside the model."""

    target: str | int  # a module's path, or a stream's number; "" is the model itself
    method: str
    arguments: tuple[object, ...]
    keywords: Mapping[str, object] = field(default_factory=dict)


CallListener: TypeAlias = Callable[[RecordedCall, Outputs], None]
# Gets what a node gives in the reference, and what its counterpart gives for the same inputs.
LayerListener: TypeAlias = Callable[[Node, Array, Array], None]


class FrontEnd(Protocol):
    """A model, float or quantized. `record` and `count` may change it for good: use a `copy`."""

    @property
    def model(self) -> object:
        """The model as its user knows it."""

    def copy(self) -> "FrontEnd":
        """The same model for inference, with a state of its own."""

    def discard(self) -> None:
        """Free what a copy has built in order to run."""

    def parameters(self) -> Parameters:
        """What the model is called with."""

    def call(self) -> AbstractContextManager[Callable[[object], object]]:
        """Gives a function that runs the model on one input of a data set, carrying state on."""

    def record(self, listener: CallListener, *, outputs: bool = True) -> "Recorder":
        """Report each call of the model, with its float outputs if they are wanted."""

    def repeatably(self) -> AbstractContextManager[object]:
        """A model that draws random numbers draws the same in each such context."""

    def count(self) -> "tuple[FrontEnd, Counters]":
        """The model to run, and the counters of what then enters its layers."""

    def pair(self, quantized: "FrontEnd", replay: "Callable[[FrontEnd], None]") -> "Pair":
        """Match this reference's layers with those of `quantized`. `replay` runs the data."""

    def layer_records(self, *, by_product: bool = False) -> list[LayerRecord]:
        """The rows of the model's report. `by_product` splits a layer whose products differ."""

    def stored_bytes(self) -> int:
        """What saving it would take."""

    def keep(self, measurement: Measurement) -> None:
        """Keep with the model what was measured of it."""

    def measurement(self) -> Measurement | None:
        """What was kept, unless the model's weights have changed since."""


class Recorder(Protocol):
    """A model whose calls go to a listener."""

    @property
    def front_end(self) -> FrontEnd:
        """The model to run."""

    def replay(self, call: RecordedCall) -> None:
        """Make a recorded call."""

    def close(self) -> None:
        """Stop recording."""


class Pair(Protocol):
    """A reference whose layers are matched with their quantized counterparts."""

    names: set[str]  # of the layers that have a counterpart

    def alone(self, names: Collection[str]) -> FrontEnd:
        """The reference with only these layers quantized."""

    def side_by_side(self, listener: LayerListener) -> FrontEnd:
        """The reference, which reports each layer's output and its counterpart's as it runs."""


def floats_of(outputs: Outputs) -> Outputs:
    """The outputs whose closeness can be measured."""
    return {name: array for name, array in outputs.items() if array.dtype.kind == "f"}
