"""What every swapped layer shares: it describes itself as a graph, and runs that graph.

A layer is swapped by giving the module a new class, which has one of ours between the user's class
and PyTorch's. So it keeps its settings, hooks and methods, and is still an `nn.GRU`, say.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_compiling

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Graph, Slot
from gate8.torch import calling, storage, tracing
from gate8.torch.internals import eager
from gate8.torch.internals.eager import is_jit_tracing
from gate8.torch.training.trainer import Trainer

Runner = Callable[..., tuple[Array, ...]]


class Layer(eager.ModuleEvents):
    """A module whose work is a graph. A family supplies `outline` and `output_shapes`."""

    # The attributes that `outline` reads: setting one rebuilds the engine.
    OUTLINE_SETTINGS: ClassVar[frozenset[str]] = frozenset()
    # The class that the module had before it was swapped.
    float_class: ClassVar[type[nn.Module]]

    layer_name: str  # for messages and the report
    weight_shapes: dict[
        str, tuple[int, ...]
    ]  # each weight that can be quantized, as PyTorch has it
    layer_reasons: list[str]  # for each node, why it did not get the precision that was asked for
    tied_layers: list["Layer"]  # the others that share a parameter with this one
    layer_trainer: Trainer | None
    layer_runner: Runner | None  # takes the engine's place
    weight_was_read: bool  # by the user's code, as an attribute
    layer_key: str  # finds the layer from a traced program
    layer_call: calling.Call | None  # made on first use

    def outline(self) -> Graph:
        """The float graph less its constants, whose names are those of this module's tensors.

        The first input is required; a float32 one has the dtype "float32", and any other "int64".
        """
        raise NotImplementedError

    def output_shapes(self, *inputs: Any) -> list[Sequence[Any]]:
        """The shape of each output, from the shapes of the inputs, which may be symbolic."""
        raise NotImplementedError

    def to_stored_layout(self, weight: Tensor) -> Tensor:
        """A weight as the operator takes it."""
        return weight

    def from_stored_layout(self, weight: Tensor) -> Tensor:
        """The inverse of `to_stored_layout`."""
        return weight

    def become_layer(self, name: str) -> None:
        """Stands in for `__init__`, once the module has its new class."""
        self.layer_name = name
        self.layer_trainer = None
        self.layer_runner = None
        self.weight_was_read = False
        self.layer_call = None
        self.layer_key = tracing.register(self)
        self.tied_layers = []
        self.weight_shapes = {}
        nodes = self.outline().nodes
        self.layer_reasons = [""] * len(nodes)
        weights = [slots[Slot.WEIGHT] for node in nodes for _, slots in node.products()]
        self.weight_shapes = {weight: tuple(self.own_tensor(weight).shape) for weight in weights}

    def to_graph(self) -> Graph:
        """What this layer computes now. The constants may share memory with its tensors."""
        with eager.plain_tensors():
            if self.layer_trainer is not None:
                return self.layer_trainer.to_graph(self)
            return storage.read_graph(self)

    def adopt_graph(self, graph: Graph) -> None:
        """Take over the constants and precision of `graph`, a quantized `to_graph()`."""
        storage.write_graph(self, graph)
        self._forget()

    def to_engine(self) -> _core.Engine:
        """The built `to_graph()`."""
        return self.to_graph().build() if self.layer_trainer else self._current_call().engine

    def run_through(self, runner: Runner | None) -> None:
        """Run on `runner`, which takes and gives what `Engine.run` does; None undoes that."""
        self.layer_runner = runner
        self.layer_call = None

    @eager.compiled_only_inline
    def run_graph(self, *inputs: Tensor | None) -> Sequence[Tensor]:
        """The one way in which a layer runs. Takes every input of the graph, in order.

        Only the states of a recurrent layer's nodes go in and out stacked, as PyTorch has them.
        """
        if is_compiling() or is_jit_tracing():
            return self.join_outputs(tracing.run(self, self.split_inputs(inputs)))
        call, has_gradients = self.layer_call, is_grad_enabled()
        if call is not None and not (has_gradients and call.is_float):
            outputs = call.shortcut(inputs) or call.shortcut(calling.made_dense(inputs))
            if outputs:
                return call.attach(self, inputs, outputs) if has_gradients else outputs
        return self.join_outputs(self.run_untraced(self.split_inputs(inputs)))

    def split_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """From those of `run_graph` to those of the graph, with any checks that can wait."""
        return inputs

    def join_outputs(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """From those of the graph to those of `run_graph`."""
        return outputs

    def run_untraced(self, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        """Runs the graph on real tensors."""
        if self.layer_trainer is not None:
            return self.layer_trainer.run(self, inputs)
        call = self._current_call()
        if call.is_float and call.needs_gradients(inputs):
            call.trainer = call.trainer or Trainer(self)
            return call.trainer.run(self, inputs)
        return call.run(self, inputs)

    def _forget(self) -> None:
        """Drop all that was built from the layer's tensors and settings."""
        self.__dict__["layer_call"] = None
        if trainer := self.__dict__.get("layer_trainer"):
            trainer.forget()

    def _current_call(self) -> calling.Call:
        if self.layer_call is None or self.layer_call.is_stale():
            self.layer_call = calling.Call(self)
        return self.layer_call

    def is_quantized(self) -> bool:
        """Whether any weight is stored as integers."""
        return any(storage.is_quantized(self, name) for name in self.weight_shapes)

    def own_tensor(self, name: str) -> Tensor:
        """A parameter, a buffer or a computed weight, as a plain module would give it."""
        for table in (eager.own_parameters(self), eager.own_buffers(self)):
            if (tensor := table.get(name)) is not None:
                return tensor
        computed: Tensor = object.__getattribute__(self, name)
        return computed

    def weight_values(self, name: str) -> Tensor:
        """A weight as a plain float tensor: the parameter, or else what its integers stand for."""
        if storage.is_quantized(self, name):
            return storage.dequantize(self, name)
        return self.own_tensor(name)

    def layer_error(self, message: str) -> Error:
        return Error(f"{self.layer_name}: {message}")

    def require_size(self, tensor: Tensor | None, axis: int, size: Any) -> None:
        """For `output_shapes`: checks a size, or tells the tracer what a symbolic one must be."""
        if tensor is not None and not eager.assume_equal(tensor.shape[axis], size):
            raise self.layer_error(
                f"an input has shape {tuple(tensor.shape)}. Pass one with {size} on axis {axis}."
            )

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
            storage.follow_checkpoint(self, checkpoint, prefix)
        else:
            self.layer_trainer.follow_checkpoint(self, checkpoint, prefix)

    def extra_repr(self) -> str:
        trainer = self.layer_trainer
        precision = f"QAT {trainer.precision}" if trainer else storage.describe(self)
        parts = [super().extra_repr(), f"gate8: {precision}" if self.weight_shapes else ""]
        return ", ".join(filter(None, parts))

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("weight_shapes", ()):
            self.__dict__["weight_was_read"] = True
            host = self.__dict__.get("weight_host")  # see gate8.torch.weight_calls
            return self.weight_values(name) if host is None else host.read(name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("weight_shapes", ()) and storage.is_quantized(self, name):
            raise self.layer_error(
                f"{name} is quantized and cannot be replaced. Set it in the float model, and "
                "quantize that again."
            )
        call = self.__dict__.get("layer_call")
        if name in self.OUTLINE_SETTINGS or (call is not None and name in call.names):
            self._forget()
        super().__setattr__(name, value)
        host = self.__dict__.get("weight_host")
        if host is not None and name in self.weight_shapes:
            host.note_assignment(name)

    def __prepare_scriptable__(self) -> None:
        raise tracing.no_torchscript(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**cast(Any, super()).__getstate__(), "layer_call": None, "layer_runner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        cast(Any, super()).__setstate__(state)
        self.layer_key = tracing.register(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "float_class" not in vars(type(self)):
            return super().__reduce_ex__(protocol)
        return _blank_layer, (self.float_class, type(self).__bases__[-1]), self.__getstate__()


@cache
def swapped_class(float_class: type, family: type) -> type[Layer]:
    """The class of a `float_class` once it is swapped. A subclass's own methods come first."""
    bases = (family,) if issubclass(family, float_class) else (float_class, family)
    # torch.fx decides by `__module__` whether to keep a layer whole.
    namespace = {"float_class": float_class, "__module__": float_class.__module__}
    return type(float_class.__name__, bases, namespace)


def _blank_layer(float_class: type, family: type) -> Layer:
    return object.__new__(swapped_class(float_class, family))
