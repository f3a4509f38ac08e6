"""What every swapped layer shares: it describes itself as a graph, and runs that graph.

A layer is swapped by giving the module a new class, which has one of ours between the user's class
and PyTorch's. So it keeps its settings, hooks and methods, and is still an `nn.GRU`, say.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, Protocol, cast

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_compiling

from gate8 import _core, old_names
from gate8.errors import warn
from gate8.graph import Graph, Slot
from gate8.options import Precision
from gate8.torch import custom_ops, execution, sparse_checkpoints, storage
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.deferred import resolved
from gate8.torch.execution import Runner
from gate8.torch.internals import eager
from gate8.torch.internals.eager import is_capturing, is_under_tracer
from gate8.torch.training.trainer import Trainer


class _Executor(execution.Executor):
    # Gives a layer that was left in float its gradients. It is made when they are first needed.
    trainer: Trainer | None = None


class WeightOwner(Protocol):
    """What `weight_calls` keeps on a layer, to follow the uses of its weights."""

    def read(self, attribute: str) -> Tensor:
        """The weight, as the caller is to see it."""

    def assign(self, attribute: str, value: object) -> bool:
        """Make a quantized weight follow `value`, or None for a deletion. False if it may not."""

    def note_assignment(self, attribute: str) -> None:
        """A float weight has been set to another tensor."""

    def follow_weights(self) -> None:
        """The layer is about to run, and a weight may have been replaced behind its back."""


class Layer(AbstractLayer):
    """A module that runs on the C engine. A family supplies its template and output shapes."""

    # The attributes that `graph_template` reads: setting one rebuilds the engine.
    TEMPLATE_SETTINGS: ClassVar[frozenset[str]] = frozenset()
    # The class that the module had before it was swapped.
    float_class: ClassVar[type[nn.Module]]

    layer_trainer: Trainer | None
    layer_runner: Runner | None  # takes the engine's place
    weight_was_read: bool  # by the user's code, as an attribute
    layer_key: str  # finds the layer from a traced program
    layer_executor: _Executor | None  # made on first use
    # What calibration found: the model's code sets a weight, and to other values from call to call.
    weights_are_assigned = weights_vary = False
    layer_is_lean = False  # in a copy that is only measured: its engine saves memory, and not time

    def become_layer(self, name: str) -> None:
        """Stands in for `__init__`, once the module has its new class."""
        self.layer_name = name
        self.layer_trainer = None
        self.layer_runner = None
        self.weight_was_read = False
        self.layer_executor = None
        self.layer_key = custom_ops.register(self)
        self.tied_layers = []
        self.weight_shapes = {}
        nodes = self.graph_template().nodes
        self.layer_reasons = [""] * len(nodes)
        weights = [slots[Slot.WEIGHT] for node in nodes for _, slots in node.products()]
        for weight in weights:
            if not self._has_tensor(weight):  # as with weight dropout, before the first call
                eager.own_parameters(self).pop(weight, None)
                vars(self)[weight] = torch.zeros(self.expected_shape(weight), dtype=torch.float32)
        self.weight_shapes = {weight: tuple(self.own_tensor(weight).shape) for weight in weights}
        storage.avoid_taken_names(self)

    def _has_tensor(self, name: str) -> bool:
        try:
            return isinstance(self.own_tensor(name), Tensor)
        except AttributeError:
            return False

    def to_graph(self) -> Graph:
        with eager.plain_tensors():
            if self.layer_trainer is not None:
                return self.layer_trainer.to_graph(self)
            return storage.read_graph(self)

    def adopt_graph(self, graph: Graph) -> None:
        """Take over the constants and precision of `graph`, a quantized `to_graph()`."""
        storage.write_graph(self, graph)
        self._forget()

    def start_training(
        self, precisions: Precision | Sequence[Precision], strict: bool = False
    ) -> Trainer:
        """Put this float layer into QAT. Each weight may have its own precision."""
        trainer = Trainer(self)
        with torch.inference_mode(False):
            trainer.start(self, precisions, strict)
        self.layer_trainer = trainer
        return trainer

    def enable_observer(self, enabled: bool = True) -> None:
        """In QAT: whether the ranges follow the data in train mode."""
        if self.layer_trainer is not None:
            self.layer_trainer.follows_data = enabled

    def disable_observer(self) -> None:
        """In QAT: the ranges stand still, in train mode too."""
        self.enable_observer(False)

    def enable_fake_quant(self, enabled: bool = True) -> None:
        """In QAT: whether weights and activations are rounded."""
        if self.layer_trainer is not None:
            self.layer_trainer.rounds = enabled
            self._forget()
        elif not enabled and self.is_quantized():
            warn(
                f"{self.layer_name} is quantized, and has no float weights to go back to. Call "
                "disable_fake_quant on the model from gate8.prepare_qat."
            )

    def disable_fake_quant(self) -> None:
        """In QAT: the layer computes in float, and its ranges still follow the data."""
        self.enable_fake_quant(False)

    def to_engine(self) -> _core.Engine:
        """The built `to_graph()`."""
        engine = None if self.layer_trainer else self._current_executor().engine
        return engine or self.to_graph().build()

    def run_through(self, runner: Runner | None) -> None:
        """Run on `runner` in place of the engine; None undoes that."""
        self.layer_runner = runner
        self.layer_executor = None

    @eager.compiled_only_inline
    def run_graph(self, *inputs: Tensor | None) -> Sequence[Tensor]:
        """The one way in which a layer runs. Takes every input of the graph, in order.

        Only the states of a recurrent layer's nodes go in and out stacked, as PyTorch has them.
        """
        if is_under_tracer():
            return self.join_outputs(self._run_traced(self.split_inputs(inputs)))
        executor, has_gradients = self.layer_executor, is_grad_enabled()
        if executor is not None and not (has_gradients and executor.is_float):
            outputs = executor.fast_path(inputs)
            if not outputs:
                inputs = execution.as_operands(inputs)
                outputs = executor.fast_path(execution.made_dense(inputs))
            if outputs:
                return executor.block_backward(self, inputs, outputs) if has_gradients else outputs
        else:
            inputs = execution.as_operands(inputs)
        return self.join_outputs(self.run_untraced(self.split_inputs(inputs)))

    def split_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """From those of `run_graph` to those of the graph, with any checks that can wait."""
        return inputs

    def join_outputs(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """From those of the graph to those of `run_graph`."""
        return outputs

    def run_untraced(self, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        if self.layer_trainer is not None:
            return self.layer_trainer.run(self, inputs)
        executor = self._current_executor()
        if executor.is_float and executor.needs_gradients(inputs):
            executor.trainer = executor.trainer or Trainer(self)
            return executor.trainer.run(self, inputs)
        return executor.run(self, inputs)

    def _run_traced(self, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        """Runs the graph for a tracer. What has real gradients stays out of a compiled graph."""
        if not (is_compiling() or is_capturing()):
            raise custom_ops.no_torchscript(self)
        anchors = []
        was_assigned = self._has_assigned_weights()
        if is_capturing():
            inputs = execution.as_operands(inputs)
            if was_assigned:
                self._follow_weights()
        if is_grad_enabled() and not is_capturing():
            tensors = [*eager.own_parameters(self).values(), *inputs]
            anchors = [x for x in tensors if x is not None and x.requires_grad]
        in_training = self.layer_trainer is not None and not is_capturing()
        has_gradients = anchors and self.weight_shapes and not self.is_quantized()
        if in_training or has_gradients or (was_assigned and not is_capturing()):
            outputs: Sequence[Tensor] = torch.compiler.disable(type(self).run_untraced)(
                self, inputs
            )
            return outputs
        return custom_ops.call(self.layer_key, self.layer_name, inputs, anchors)

    def _forget(self) -> None:
        """Drop all that was built from the layer's tensors and settings."""
        self.__dict__["layer_executor"] = None
        if trainer := self.__dict__.get("layer_trainer"):
            trainer.forget()

    def _current_executor(self) -> _Executor:
        if self.layer_executor is None or self.layer_executor.is_stale():
            self._follow_weights()
        if self.layer_executor is None or self.layer_executor.is_stale():
            self.layer_executor = _Executor(self, self.layer_runner, self.layer_is_lean)
        return self.layer_executor

    def _has_assigned_weights(self) -> bool:
        """Whether the model's code has put a quantized weight among the parameters."""
        parameters = eager.own_parameters(self)
        return any(
            name in parameters and storage.is_quantized(self, name) for name in self.weight_shapes
        )

    def _follow_weights(self) -> None:
        owner: WeightOwner | None = self.__dict__.get(old_names.OWNER)
        if owner is not None:
            owner.follow_weights()

    def replace_integers(self, weight: str, integers: Tensor, scale: Tensor) -> None:
        """Give a quantized weight other values. Its ranges and its bias stay."""
        eager.own_buffers(self)[storage.name_of(self, weight, Slot.WEIGHT)] = integers
        name = storage.name_of(self, weight, Slot.SCALE)
        eager.own_parameters(self)[name] = cast(nn.Parameter, scale)
        self._forget()

    def tensors_in_use(self) -> list[str]:
        """The names of the module's tensors that are the layer's own, in any precision."""
        return [*storage.tensor_names(self.graph_template()), *storage.keys(self)]

    def expected_shape(self, weight: str) -> tuple[int, ...]:
        """The shape that the layer's settings give a weight."""
        raise NotImplementedError

    def is_quantized(self) -> bool:
        """Whether any weight is stored as integers."""
        return storage.has_integers(self)

    def weight_values(self, name: str) -> Tensor:
        """A weight as a plain float tensor: the parameter, or else what its integers stand for."""
        if storage.is_quantized(self, name):
            return storage.dequantize(self, name)
        return self.own_tensor(name)

    def before_conversion(self, convert: Callable[[Tensor], Tensor]) -> None:
        self._forget()
        probe = convert(torch.empty(0, dtype=torch.float32, device="cpu"))
        if self.is_quantized() and not (probe.is_cpu and probe.dtype == torch.float32):
            raise self.layer_error(
                f"a quantized layer runs in float32 on the CPU, and cannot become {probe.dtype} on "
                f"{probe.device}. Leave the quantized model as it is, and convert its inputs."
            )
        if self.layer_trainer is not None and probe.dtype != torch.float32:
            raise self.layer_error(
                f"QAT keeps float32 weights, and cannot have {probe.dtype}. Use torch.autocast."
            )

    def before_loading(self, checkpoint: dict[str, Any], prefix: str) -> None:
        self._forget()
        if self.layer_trainer is None:
            sparse_checkpoints.expand(self, checkpoint, prefix)
            storage.follow_checkpoint(self, checkpoint, prefix)
        else:
            self.layer_trainer.follow_checkpoint(self, checkpoint, prefix)

    def after_saving(self, checkpoint: dict[str, Any], prefix: str) -> None:
        sparse_checkpoints.compress(self, checkpoint, prefix)

    def extra_repr(self) -> str:
        trainer = self.layer_trainer
        precision = f"QAT {trainer.precision}" if trainer else storage.describe(self)
        parts = [super().extra_repr(), f"gate8: {precision}" if self.weight_shapes else ""]
        return ", ".join(filter(None, parts))

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("weight_shapes", ()):
            self.__dict__["weight_was_read"] = True
            owner: WeightOwner | None = self.__dict__.get(old_names.OWNER)
            return self.weight_values(name) if owner is None else owner.read(name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("weight_shapes", ()):
            self._set_weight(name, value)
            return
        executor = self.__dict__.get("layer_executor")
        if name in self.TEMPLATE_SETTINGS or (executor is not None and name in executor.names):
            self._forget()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self.__dict__.get("weight_shapes", ()) and storage.is_quantized(self, name):
            self._set_weight(name, None)
        else:
            super().__delattr__(name)

    def _set_weight(self, name: str, value: Any) -> None:
        owner: WeightOwner | None = self.__dict__.get(old_names.OWNER)
        if storage.is_quantized(self, name):
            if owner is None or not owner.assign(name, value):
                raise self.layer_error(
                    f"{name} is quantized and cannot be replaced. Set it in the float model, and "
                    "quantize that again."
                )
            return
        self.__dict__["layer_executor"] = None
        value = resolved(value)
        if isinstance(value, Tensor) and name in eager.own_parameters(self):
            eager.own_parameters(self)[name] = cast(nn.Parameter, value)
        else:
            super().__setattr__(name, value)
        if owner is not None:
            owner.note_assignment(name)

    def __prepare_scriptable__(self) -> None:
        raise custom_ops.no_torchscript(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**cast(Any, super()).__getstate__(), "layer_executor": None, "layer_runner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        cast(Any, super()).__setstate__(old_names.renamed_attributes(state, "layer_call"))
        self.layer_key = custom_ops.register(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "float_class" not in vars(type(self)):
            return super().__reduce_ex__(protocol)
        return _blank_layer, (self.float_class, type(self).__bases__[-1]), self.__getstate__()


eager.register_fake_quantizer(Layer)


@cache
def swapped_class(float_class: type, family: type) -> type[Layer]:
    """The class of a `float_class` once it is swapped. A subclass's own methods come first."""
    bases = (family,) if issubclass(family, float_class) else (float_class, family)
    # torch.fx decides by `__module__` whether to keep a layer whole.
    namespace = {"float_class": float_class, "__module__": float_class.__module__}
    return type(float_class.__name__, bases, namespace)


def _blank_layer(float_class: type, family: type) -> Layer:
    return object.__new__(swapped_class(float_class, family))
