"""Quantization-aware training: `gate8.prepare_qat` and `gate8.convert`."""

from typing import Any

import torch
from torch import nn

from gate8.api import choose_precisions
from gate8.calibration.data import Feed
from gate8.errors import Error, warn
from gate8.options import FLOAT, Options, Precision
from gate8.torch import subject, weight_calls
from gate8.torch.copying import Model, copy_model
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.swap import (
    ADDED_LATER,
    layers,
    link_tied_layers,
    make_weights_plain,
    swap,
    unsupported_layers,
)
from gate8.torch.training.trainer import BUFFERS, USES, Trainer

_NO_RANGE = "dynamic where no data, or only zeros, reached it"


def prepare_qat(
    model: Model, calibration: Any = None, *, inplace: bool = False, **keywords: Any
) -> Model:
    """A copy of `model`, in train mode, whose forward pass is that of the quantized model.

    Train it as you would the float model, with an optimizer over its own parameters, and pass it to
    `gate8.convert` whenever you like.

    Args:
        model: It is never changed. Its parameters keep their names in the copy.
        calibration: As for `gate8.quantize`. Without it, ranges start from the first batch.
        inplace: Only False.
        **keywords: As for `gate8.quantize`, but the scheme is "static" unless given.
    """
    _refuse_inplace(inplace)
    options = Options.parse(keywords, calibrated=calibration is not None, training=True)
    subject.require_float(model, "prepare_qat")
    student = swap(model, for_training=True)
    weight_calls.attach(student)
    if options.min_snr_db is None:
        precisions = options.assign(subject.matchable_layers(student))
        feed = None if calibration is None else Feed(calibration)
    else:
        untrained = subject.ModuleSubject(model, options)
        precisions, feed = choose_precisions(untrained, options, calibration), untrained.feed
    subject.complain_of_unsupported(student, precisions, options.strict)
    for layer in layers(student).values():
        start_training(layer, precisions.get(layer.layer_name, FLOAT), options.strict)
    weight_calls.set_precisions(student, precisions, options.strict)
    weight_calls.train(student)
    if feed is not None:
        _calibrate(student, feed)
    return student.train()


def convert(model: Model, *, inplace: bool = False) -> Model:
    """The quantized model, on the CPU and in eval mode, that a QAT model stands for now.

    `model` is left as it is, and its training may go on. In eval mode on the CPU, it gives the same
    bits as the result.
    """
    _refuse_inplace(inplace)
    if not isinstance(model, nn.Module) or not (_trainers(model) or weight_calls.trains(model)):
        raise Error(
            "this model has no layer in QAT. Pass gate8.convert what gate8.prepare_qat returned; "
            "to quantize a float model without training, call gate8.quantize."
        )
    _require_data(model)
    inner: Model = eager.unwrap(model)  # type: ignore[assignment]
    result = copy_model(inner).eval().cpu()
    for module in result.modules():  # `cpu` misses a state that is kept in a plain attribute
        kept = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        vars(module).update({name: value.cpu() for name, value in kept.items() if not value.is_cpu})
    for other in unsupported_layers(result):
        if other.reason == ADDED_LATER:
            warn(f"{other.name} stays float: {other.reason}. Add it before gate8.prepare_qat.")
    trainers = _trainers(result)
    with torch.inference_mode(False):
        for layer in trainers:
            make_weights_plain(layer)
    link_tied_layers(result)
    for layer in trainers:
        finish_training(layer)
    weight_calls.quantize(result)
    result.zero_grad()
    return result


def start_training(layer: Layer, precision: Precision, strict: bool = False) -> None:
    """Put one float layer into QAT."""
    with torch.inference_mode(False):
        Trainer(layer).start(layer, precision, strict)


def finish_training(layer: Layer) -> None:
    """Make one layer in QAT, with plain weights on the CPU, a quantized one."""
    assert layer.layer_trainer is not None
    if layer.layer_trainer.lacks_ranges(layer):
        layer.layer_reasons = [reason or _NO_RANGE for reason in layer.layer_reasons]
        warn(
            f"{layer.layer_name} is {_NO_RANGE}. Train or calibrate on inputs that use it, or pass "
            f'overrides={{"{layer.layer_name}": {{"scheme": "dynamic"}}}} to gate8.prepare_qat.'
        )
    graph = layer.to_graph()
    layer.layer_trainer = None
    for name in BUFFERS:
        eager.own_buffers(layer).pop(name, None)
    layer.adopt_graph(graph)


def simulate(model: nn.Module, enabled: bool = True) -> None:
    """Make a QAT model use, on the CPU too, the fake quantization that serves other devices."""
    for trainer in _trainers(model).values():
        trainer.simulates = enabled


def _trainers(model: nn.Module) -> dict[Layer, Trainer]:
    return {one: one.layer_trainer for one in layers(model).values() if one.layer_trainer}


def _calibrate(student: nn.Module, feed: Feed) -> None:
    """Drives a copy, so that the student's own state stays as it is."""
    observing = copy_model(student)
    for trainer in _trainers(observing).values():
        trainer.is_calibrating = True
    weight_calls.train(observing, is_calibrating=True)
    feed.drive(observing)
    weight_calls.copy_calls(observing, student)
    seen = observing.state_dict()
    student.load_state_dict(
        {key: tensor for key, tensor in seen.items() if key.endswith(BUFFERS)}, strict=False
    )


def _require_data(model: nn.Module) -> None:
    trainers = {one: trainer for one, trainer in _trainers(model).items() if one.weight_shapes}
    if any(layer.own_tensor(USES).any() for layer in trainers):
        return
    for layer, trainer in trainers.items():
        if trainer.precision.scheme == "static":
            raise layer.layer_error(
                "this model has seen no data in train mode, so it has no ranges to convert. Train "
                "it for a step first, or pass calibration inputs to gate8.prepare_qat."
            )
    weight_calls.require_data(model)


def _refuse_inplace(inplace: bool) -> None:
    if inplace:
        raise Error("gate8 never changes the original: drop inplace=True and use the result")
