"""Quantization-aware training: `gate8.prepare_qat` and `gate8.convert`."""

from typing import Any, Literal, NoReturn

import torch
from torch import nn

from gate8.calibration.data import Data, DataSet
from gate8.containers import map_instances
from gate8.errors import Error, warn
from gate8.options import (
    ActivationBits,
    Options,
    Overrides,
    Scheme,
    WeightBits,
    refuse_inplace,
)
from gate8.precision.choice import choose_precisions
from gate8.torch import quantizer, weight_calls
from gate8.torch.copying import Model, copy_model, in_eval_mode
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.sparsity import start_pruning
from gate8.torch.swap import (
    ADDED_LATER,
    layers,
    link_tied_layers,
    make_weights_plain,
    swap,
    unsupported_layers,
)
from gate8.torch.training import buffers
from gate8.torch.training.frozen_ranges import FrozenRangeAlarm
from gate8.torch.training.stale_optimizer import notice_stale_optimizer
from gate8.torch.training.trainer import Trainer
from gate8.torch.weight_calls.call_layer import CallLayer

_NO_RANGE = "dynamic where no data, or only zeros, reached it"


def prepare_qat(
    model: Model,
    calibration: "Data | None" = None,
    *,
    scheme: Scheme | None = None,
    weights: WeightBits = 8,
    activations: ActivationBits = 8,
    sparsity: float = 0.0,
    sparsity_steps: int = 1000,
    min_snr_db: float | None = None,
    overrides: Overrides | None = None,
    strict: bool = False,
    inplace: Literal[False] = False,
    **unknown: NoReturn,
) -> Model:
    """A copy of `model`, in train mode, whose forward pass is that of the quantized model.

    Train it as you would the float model, with an optimizer over its own parameters, and pass it to
    `gate8.convert` whenever you like.

    Args:
        model: It is never changed. Its parameters keep their names in the copy.
        calibration: As for `gate8.quantize`, whose ranges, balance and rounding the copy starts
            from. Without it, ranges start from the first batch.
        scheme: Unless given, "static" wherever `gate8.quantize` would leave it so.
        weights: The bits of each weight.
        activations: The bits of each activation that enters a product.
        sparsity: The share of blocks of weights, 16 outputs by 4 inputs, to prune. It is spread
            over the larger matrices. An override gives a layer a sparsity of its own.
        sparsity_steps: The calls in train mode over which the sparsity rises to that.
        min_snr_db: As for `gate8.quantize`: the precisions are chosen before training.
        overrides: As for `gate8.quantize`.
        strict: Raise an error, not a warning, when a layer must stay float.
        inplace: Only False.
        **unknown: Any other keyword is refused, with the nearest of those above.
    """
    refuse_inplace(inplace)
    keywords = {
        "scheme": scheme,
        "weights": weights,
        "activations": activations,
        "sparsity": sparsity,
        "sparsity_steps": sparsity_steps,
        "min_snr_db": min_snr_db,
        "overrides": overrides,
        "strict": strict,
        **unknown,
    }
    options = Options.parse(keywords, calibrated=calibration is not None, training=True)
    quantizer.require_float(model, "prepare_qat")
    student = swap(model, for_training=True)
    weight_calls.attach(student)
    calibrated = None
    if calibration is None:
        precisions = options.assign(quantizer.matchable_layers(student))
    else:
        calibrated = quantizer.ModuleQuantizer(_running_on_cpu(model), options)
        data = DataSet(calibration)
        precisions, _ = choose_precisions(calibrated, options, data, for_training=True)
    quantizer.complain_of_unsupported(student, precisions, options.strict)
    for layer in layers(student).values():
        own = quantizer.own_precisions(layer, precisions)
        layer.start_training(list(own.values()), options.strict)
    weight_calls.set_precisions(student, precisions, options.strict)
    weight_calls.train(student)
    if calibrated is not None:
        calibrated.start_training_from(student, precisions)
    start_pruning(student, options)
    alarm = FrozenRangeAlarm()
    for trainer in _trainers(student).values():
        trainer.alarm = alarm
    notice_stale_optimizer(model, student)
    student.train()
    return student


def convert(model: Model, *, inplace: Literal[False] = False) -> Model:
    """The quantized model, on the CPU and in eval mode, that a QAT model stands for now.

    `model` is left as it is, and its training may go on. In eval mode on the CPU, it gives the same
    bits as the result.
    """
    refuse_inplace(inplace)
    if not isinstance(model, nn.Module) or not (_trainers(model) or weight_calls.trains(model)):
        raise Error(
            "this model has no layer in QAT. Pass gate8.convert what gate8.prepare_qat returned; "
            "to quantize a float model without training, call gate8.quantize."
        )
    _require_data(model)
    inner: Model = eager.unwrap(model)  # type: ignore[assignment]
    result = in_eval_mode(_copy_to_cpu(inner))
    for other in unsupported_layers(result):
        if other.reason == ADDED_LATER:
            warn(f"{other.name} stays float: {other.reason}. Add it before gate8.prepare_qat.")
    trainers = _trainers(result)
    for pruner in {trainer.pruner for trainer in trainers.values() if trainer.pruner}:
        pruner.finish()
    with torch.inference_mode(False):
        for layer in trainers:
            make_weights_plain(layer)
    link_tied_layers(result)
    # A call may compute its weight from the floats of a layer, which are gone once that is done.
    for layer in sorted(trainers, key=lambda one: not isinstance(one, CallLayer)):
        finish_training(layer)
    weight_calls.quantize(result)
    result.zero_grad()
    return result


def as_quantized(model: nn.Module) -> nn.Module:
    """What a model in QAT would become now. Any other model is returned as it is."""
    return convert(model) if _trainers(model) else model


def finish_training(layer: Layer) -> None:
    """Make one layer in QAT, with plain weights on the CPU, a quantized one."""
    assert layer.layer_trainer is not None
    layer.enable_fake_quant()
    if layer.layer_trainer.lacks_ranges(layer):
        layer.layer_reasons = [reason or _NO_RANGE for reason in layer.layer_reasons]
        warn(
            f"{layer.layer_name} is {_NO_RANGE}. Train or calibrate on inputs that use it, or pass "
            f'overrides={{"{layer.layer_name}": {{"scheme": "dynamic"}}}} to gate8.prepare_qat.'
        )
    graph = layer.to_graph()
    layer.layer_trainer = None
    buffers.remove_buffers(layer)
    layer.adopt_graph(graph)


def simulate(model: nn.Module, enabled: bool = True) -> None:
    """Make a QAT model use, on the CPU too, the fake quantization that serves other devices."""
    for trainer in _trainers(model).values():
        trainer.simulates = enabled


def _trainers(model: nn.Module) -> dict[Layer, Trainer]:
    return {one: one.layer_trainer for one in layers(model).values() if one.layer_trainer}


def _copy_to_cpu(model: Model) -> Model:
    result = copy_model(model)
    result.cpu()
    for module in result.modules():  # `cpu` misses a state that is kept in a plain attribute
        kept = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        vars(module).update({name: value.cpu() for name, value in kept.items() if not value.is_cpu})
    return result


def _running_on_cpu(model: nn.Module) -> nn.Module:
    """Calibration runs on the CPU. For a model elsewhere: a copy that takes its inputs there."""
    if all(parameter.is_cpu or parameter.is_meta for parameter in model.parameters()):
        return model
    result = _copy_to_cpu(eager.unwrap(model))
    for module in result.modules():
        module.register_forward_pre_hook(_inputs_to_cpu, prepend=True, with_kwargs=True)
    return result


def _inputs_to_cpu(_module: nn.Module, *inputs: Any) -> Any:
    return map_instances(inputs, torch.Tensor, torch.Tensor.cpu)


def _require_data(model: nn.Module) -> None:
    trainers = {one: trainer for one, trainer in _trainers(model).items() if one.weight_shapes}
    if any(
        one.own_tensor(name).any() for one in trainers for name in (buffers.USES, buffers.RANGES)
    ):
        return
    for layer, trainer in trainers.items():
        if trainer.is_static:
            raise layer.layer_error(
                "this model has seen no data in train mode, so it has no ranges to convert. Train "
                "it for a step first, or pass calibration inputs to gate8.prepare_qat."
            )
    weight_calls.require_data(model)
