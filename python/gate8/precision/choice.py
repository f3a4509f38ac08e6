"""What each layer is to become, from the options and the data."""

from collections.abc import Mapping
from functools import partial
from typing import Protocol

from gate8.calibration.data import Data, DataSet
from gate8.calibration.front_end import FrontEnd
from gate8.errors import Error
from gate8.options import Layer, Options, Precision
from gate8.precision.search import Goal, search


class Quantizer(Protocol):
    """A float model on its way to being quantized. The user's own is never changed."""

    def layers(self) -> list[Layer]:
        """Those with weights. `observe` may find more."""

    def observe(self, data: DataSet) -> bool:
        """Drive an observing float copy with the data, once. Says whether any layer ran."""

    def build(self, precisions: Mapping[str, Precision], *, quiet: bool = False) -> FrontEnd:
        """A fresh quantized copy, in its first state. The search builds many, with `quiet`."""


def choose_precisions(
    quantizer: Quantizer, options: Options, data: DataSet | None
) -> dict[str, Precision]:
    """Observe the data, if there is any, and say what each layer is to become."""
    if data is None:
        return options.assign(quantizer.layers())
    has_run = quantizer.observe(data)
    if data.function and quantizer.layers() and not has_run:
        raise Error(
            "the calibration function never ran the model. It must call the model that it is "
            "handed, as in `lambda model: [model(x) for x in inputs]`."
        )
    precisions = options.assign(quantizer.layers())
    if options.min_snr_db is None:
        return precisions
    pinned = {layer.name: options.pinned(layer) for layer in quantizer.layers()}
    goal = Goal(options.min_snr_db, precisions, pinned, options.strict)
    return search(partial(quantizer.build, quiet=True), data, goal)


def calibration_data(calibration: "Data | None", options: Options) -> DataSet | None:
    """The user's data, ready for as many passes as the options need."""
    if calibration is None:
        return None
    return DataSet(calibration, repeat=options.min_snr_db is not None)
