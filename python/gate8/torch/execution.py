"""Running a layer's engine on tensors."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, from_numpy, is_grad_enabled

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Graph, Port, packed_only
from gate8.torch import storage
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.deferred import WeightLike
from gate8.torch.internals import eager

Runner = Callable[..., tuple[Array, ...]]  # takes and gives what `Engine.run` does
FastPath = Callable[[tuple[object, ...]], tuple[Tensor, ...] | None]

_CPU = torch.device("cpu")
_DTYPES = {"float32": torch.float32, "int64": torch.int64}


class _Watched(NamedTuple):
    """One entry of a module's parameters or buffers, as it was. The binding reads it too."""

    table: dict[str, Any]
    name: str
    held: Tensor | None  # None if the table had no such entry
    alias: Tensor | None  # a plain tensor that shares its version, if it has one


def _watch(layer: AbstractLayer, name: str) -> _Watched:
    buffers = eager.own_buffers(layer)
    table: dict[str, Any] = buffers if name in buffers else eager.own_parameters(layer)
    if name in layer.weight_shapes and storage.is_quantized(layer, name):
        return _Watched(table, name, None, None)
    with eager.plain_tensors():
        tensor = layer.own_tensor(name)
        alias = None if tensor.is_inference() else tensor.detach()
    return _Watched(table, name, table.get(name), alias)


class Executor:
    """Runs a layer's engine, or a `runner` in its place, until one of its tensors changes."""

    def __init__(self, layer: AbstractLayer, runner: Runner | None, lean: bool = False) -> None:
        """With `lean`, the engine keeps its weights only as they are packed."""
        graph = layer.to_graph()
        self._ports, self._node_count = graph.inputs, len(graph.nodes)
        self.names = frozenset(graph.constants) - set(layer.graph_template().constants)
        tensors = [layer.own_tensor(name) for name in self.names]
        self._parameters = [tensor for tensor in tensors if tensor.is_floating_point()]
        self._watched = tuple(_watch(layer, name) for name in {*self.names, *layer.weight_shapes})
        self._versions = self._versions_now()
        self._variants: dict[tuple[str, ...], FastPath] = {}
        self.is_float = not storage.has_integers(layer) and runner is None
        self.engine: _core.Engine | None = None
        # `Layer.run_graph` without gradients, all in C. It gives None unless the inputs are dense
        # and of the right type, and the layer's tensors are unchanged.
        self.fast_path: FastPath = _no_fast_path
        if runner is None:
            self.engine = packed_only(graph.build()) if lean else graph.build()
            runner, self.fast_path = self.engine.run, self._make_fast_path(self.engine)
        self._runner = runner
        self._has_variants = not lean and self.fast_path is not _no_fast_path

    def is_stale(self) -> bool:
        """Whether a tensor was written to, or replaced as `torch.func.functional_call` does it."""
        is_replaced = any(one.table.get(one.name) is not one.held for one in self._watched)
        return is_replaced or self._versions_now() != self._versions

    def fast_path_with(self, *flags: str) -> FastPath:
        """`fast_path`, with these attributes of each node set to 1."""
        if flags not in self._variants and self._has_variants and self.engine is not None:
            graph = Graph.of(self.engine)
            for node in graph.nodes:
                node.attributes |= dict.fromkeys(flags, 1)
            self._variants[flags] = self._make_fast_path(graph.build(release=True))
        return self._variants.get(flags, _no_fast_path)

    def needs_gradients(self, inputs: Sequence[object]) -> bool:
        """Whether the float layer's outputs would."""
        return needs_gradients(self._parameters) or needs_gradients(inputs)

    def run(self, layer: AbstractLayer, inputs: Sequence[Any]) -> Sequence[Tensor]:
        """Checks and converts the inputs that `fast_path` declines, and runs on those."""
        arrays = to_arrays(check_inputs(layer, self._ports, inputs))
        try:
            outputs = tuple(map(from_numpy, self._runner(*arrays)))
        except Error as error:
            raise layer.located(error) from None
        return self.block_backward(layer, inputs, outputs)

    def block_backward(
        self, layer: AbstractLayer, inputs: Sequence[Any], outputs: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """The outputs need gradients if the float layer's would, and raise when they get them."""
        if not self.needs_gradients(inputs):
            return outputs
        # A module may keep a result as its state, which PyTorch would then refuse to copy.
        for output in outputs:
            copier = partial(copy.deepcopy, output.detach())
            vars(output).update(__deepcopy__=copier, __getstate__=dict)
        attached: Sequence[Tensor] = _block(_ANCHOR, layer.layer_name, outputs)
        return attached

    def _versions_now(self) -> tuple[int, ...]:
        aliases = (one.alias for one in self._watched)
        return tuple(0 if alias is None else eager.version_of(alias) for alias in aliases)

    def _make_fast_path(self, engine: _core.Engine) -> FastPath:
        caller = _core.tensors.caller(
            engine.session(),
            self._node_count,
            Tensor,
            eager.DLPACK_EXCHANGE,
            eager.VERSION,
            self._watched,
            self._versions,
        )
        return caller or _no_fast_path


def _no_fast_path(inputs: tuple[object, ...]) -> None:
    return None


def needs_gradients(tensors: Iterable[object]) -> bool:
    if is_grad_enabled():
        for x in tensors:
            if isinstance(x, Tensor) and x.requires_grad:
                return True
    return False


def as_operands(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The inputs, with a plain tensor in place of any that is a weight."""
    return tuple(x.as_operand() if isinstance(x, WeightLike) else x for x in inputs)


def made_dense(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Copies of the tensors that `Executor.fast_path` declined for their strides."""
    return tuple(
        x.contiguous() if isinstance(x, Tensor) and x.layout is torch.strided else x for x in inputs
    )


with torch.inference_mode(False):
    _ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


class _BlockedBackward(torch.autograd.Function):
    """Hangs from `_ANCHOR`, not from the inputs, so that a stream builds up no history."""

    @staticmethod
    def forward(context: Any, anchor: Tensor, name: str, outputs: Sequence[Tensor]) -> Any:
        context.layer_name = name
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        raise no_gradient(context.layer_name)


_block = eager.direct_apply(_BlockedBackward)


def no_gradient(name: str) -> Error:
    return Error(
        f"{name}: a quantized layer has no backward pass. Train gate8.prepare_qat(model), then "
        "gate8.convert it; to train only what follows this layer, call requires_grad_(False) on it."
    )


def check_inputs(
    layer: AbstractLayer, ports: Sequence[Port], inputs: Sequence[Any], device: torch.device = _CPU
) -> list[Tensor | None]:
    """The inputs in the graph's dtypes, or an error for one that the float layer would refuse."""
    checked: list[Tensor | None] = []
    for port, x in zip(ports, inputs, strict=True):
        if x is None and port.optional:
            checked.append(None)
            continue
        require_tensor(layer, port.name, x)
        if x.device != device and not (x.is_cpu and port.name == "lengths"):
            raise layer.layer_error(
                f"{port.name} is on {x.device}, and this layer runs on {device}. "
                f'Call .to("{device}") on it.'
            )
        if x.layout != torch.strided or x.is_nested:
            raise layer.layer_error(f"{port.name} is sparse or nested. Make it a dense tensor.")
        wanted = _DTYPES[port.dtype]
        if wanted.is_floating_point:
            fits = x.dtype in (torch.float16, torch.bfloat16) and eager.is_autocasting()
        else:
            fits = x.dtype == torch.int32
        if x.dtype != wanted and not fits:
            cure = ".float()" if wanted.is_floating_point else ".long()"
            raise layer.layer_error(
                f"{port.name} must be {port.dtype}, not {x.dtype}. Call {cure} on it."
            )
        checked.append(x.to(wanted) if x.dtype != wanted else x)
    return checked


def require_tensor(layer: AbstractLayer, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise layer.layer_error(
            f"{name} must be a tensor, not {type(value).__name__}. Pass a torch.Tensor."
        )


def to_arrays(tensors: Sequence[Tensor | None]) -> list[Array | None]:
    return [None if tensor is None else tensor.numpy(force=True) for tensor in tensors]
