"""`gate8.quantize`: the same steps for a module, an ONNX file and a float `gate8.Model`."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any, Protocol

from gate8.calibration.data import Feed
from gate8.calibration.quantizer import Observer
from gate8.containers import is_module
from gate8.errors import Error
from gate8.options import Layer, Options, Precision
from gate8.precision.graph_subject import GraphSubject
from gate8.precision.search import Goal, search


class Subject(Protocol):
    """A float model on its way to being quantized. The user's own is never changed."""

    def layers(self) -> list[Layer]:
        """Those with weights. `observe` may find more."""

    def observe(self, feed: Feed) -> None:
        """Drive an observing float copy with the data. Called once at most."""

    def build(self, precisions: Mapping[str, Precision], *, quiet: bool = False) -> Any:
        """A fresh quantized copy, in its first state. The search builds many, with `quiet`."""


def quantize(
    model: Any,
    calibration: Any = None,
    *,
    inplace: bool = False,
    state: Mapping[str, str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Any:
    """Quantize a `torch.nn.Module`, an ONNX file or `ModelProto`, or a float `gate8.Model`.

    A module gives a copy of its own class, in eval mode; the others give a `gate8.Model`.

    Args:
        model: It is never changed.
        calibration: An iterable of inputs, one input, an .npz file, or a function that drives the
            model that it is handed. With it, scales are static unless `scheme` says otherwise.
        inplace: Only False.
        state: For ONNX: pairs each input that is state with the output that follows it.
        fixed: For ONNX: inputs to turn into constants.
        **keywords: `scheme="dynamic"|"static"`, `weights=8|4|16`, `activations=8|16`,
            `min_snr_db=None`, `strict=False`, and
            `overrides={glob of layer names, or a class: "float" | {options}}`.
    """
    if inplace:
        raise Error("gate8 never changes the original: drop inplace=True and use the result")
    options = Options.parse(keywords, calibrated=calibration is not None)
    subject: Subject
    if is_module(model):
        if state or fixed:
            raise Error(
                "state= and fixed= are for ONNX models. A module takes state= in gate8.export."
            )
        subject = import_module("gate8.torch.subject").ModuleSubject(model, options)
    else:
        subject = GraphSubject(model, options, state, fixed)
    return subject.build(choose_precisions(subject, options, calibration))


def choose_precisions(subject: Subject, options: Options, calibration: Any) -> dict[str, Precision]:
    """Observe the calibration data, if it is not None, and say what each layer is to become."""
    if calibration is None:
        return options.assign(subject.layers())
    feed = Feed(calibration, repeat=options.min_snr_db is not None)
    runs = Observer.runs
    subject.observe(feed)
    if feed.function and subject.layers() and Observer.runs == runs:
        raise Error(
            "the calibration function never ran the model. It must call the model that it is "
            "handed, as in `lambda model: [model(x) for x in inputs]`."
        )
    precisions = options.assign(subject.layers())
    if options.min_snr_db is None:
        return precisions
    pinned = {layer.name: options.pinned(layer) for layer in subject.layers()}
    goal = Goal(options.min_snr_db, precisions, pinned, options.strict)
    return search(partial(subject.build, quiet=True), feed, goal)
