from collections.abc import Callable, Container, Mapping
from typing import Any, Final, TypeAlias, final, type_check_only

import numpy as np
from numpy.typing import NDArray

version: Final[str]

MAX_RANK: Final[int]
MAX_THREADS: Final[int]
MAX_NODES: Final[int]
MAX_PORTS: Final[int]  # of each kind
MAX_STEPS: Final[int]  # of a loop
METADATA_NAME: Final[str]  # of the constant that holds a model's metadata
LEAST_DEPTH: Final[int]  # a product that sums fewer inputs keeps float activations
ACTIVATION16_MAX: Final[int]
TINY: Final[float]  # smaller magnitudes are flushed to zero
SCALE_FLOOR: Final[float]
WEIGHT_LIMITS: Final[Mapping[int, int]]  # the largest integer weight, by bits
RECURRENCES: Final[Mapping[str, int]]  # "GRU", "LSTM", "tanh", "relu": `training.backward`'s kinds

# A graph on its way to or from C. Values go by their index, and -1 is none.
_Sizes: TypeAlias = tuple[int, ...]
_Constant: TypeAlias = tuple[str, _Sizes, NDArray[Any]]  # dtype, shape, contents
_Value: TypeAlias = tuple[str, _Constant | None]
# op, name, inputs, outputs, attributes, guard
_Node: TypeAlias = tuple[str, str, list[int], list[int], list[tuple[str, str | NDArray[Any]]], int]
# name, dtype, shape, optional, example, value, next, initial
_Port: TypeAlias = tuple[
    str, str, tuple[int | str | None, ...] | None, bool, _Sizes | None, int, int, int
]
_TimeAxis: TypeAlias = tuple[int, int, int]  # axis, rate, delay

@final
class Session:
    """One stream's state and scratch memory. A second thread that enters it gets an error."""

    def run(self, *inputs: object) -> tuple[NDArray[Any], ...]: ...
    def flush(self, *inputs: object) -> tuple[NDArray[Any], ...]: ...
    def reset(self) -> None: ...
    def get_state(self) -> tuple[NDArray[Any], ...]: ...
    def set_state(self, *states: object) -> None: ...
    def save_state(self) -> bytes: ...
    def restore_state(self, saved: bytes, /) -> None: ...

@final
class Engine:
    """A model in C. Threads may share it. Inputs that do not fit go through `arrays.coerce`."""

    def run(self, *inputs: object) -> tuple[NDArray[Any], ...]:
        """Run once from the initial state. None leaves an optional input out."""
    def shapes(self, *inputs: object) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """The dtype and shape that `run` would give each output."""
    def session(self) -> Session: ...
    def run_streams(
        self, streams: tuple[object, ...], inputs: tuple[object, ...], names: tuple[str, ...], /
    ) -> list[dict[str, NDArray[Any]]]:
        """Step each `gate8.Stream` on its tuple of inputs, or its only input. Name the outputs."""
    def batch(self) -> str | None:
        """The name of the free size whose rows never mix, if there is one."""
    def carry(self) -> Engine | tuple[str, str, str]:
        """The streaming form; or a node's name, its first output's, and why it is refused."""
    def state_pairs(self) -> list[tuple[int, bool] | None]:
        """For each input that may be state: the output that it follows, and whether surely."""
    def timing(self) -> tuple[int, bool, bool, list[_TimeAxis | None], list[_TimeAxis | None]]:
        """What `Timing.of` decodes."""
    def describe(self, with_constants: bool) -> tuple[list[_Value], list[_Node], list[list[_Port]]]:
        """What `Graph.of` decodes. The metadata comes with or without the other constants."""

def build(
    values: list[_Value], nodes: list[_Node], ports: tuple[list[_Port], ...], simplify: bool
) -> Engine:
    """What `Graph.build` calls. It empties `values`, once it has copied them."""

def operators() -> list[tuple[str, int, int, int, int, str, int, int]]: ...
def product_activations(op: str, weight: _Sizes, group: int, activations: int, /) -> int:
    """The bits that the rows of a product with an integer weight of this shape are rounded to.

    It is 32, for float, if the product is depthwise or sums too few inputs.
    """

def isa() -> str: ...
def kernel_sets() -> list[str]:
    """Those that this CPU has, from portable C upwards."""

def cap_isa(name: str | None) -> None:
    """Cap the kernel set of engines that are built from now on; None returns to GATE8_ISA."""

def set_num_threads(threads: int) -> None: ...
def get_num_threads() -> int: ...

# Each class below stands for a submodule: the file of its name in python/binding.

@type_check_only
class ObserverHandle:
    """Opaque: what an observer has gathered."""

@type_check_only
class TunerHandle:
    """Opaque: what has been fitted to an observer's rows."""

@type_check_only
class TransposedWeight:
    """Opaque: a weight, packed for the backward pass."""

# id, name, bytes, elements
_Stored: TypeAlias = tuple[int, str, int, int, float]
# node, operator, index in the node, layer, kind, reason, bits of weights and activations,
# depth, slots
_Product: TypeAlias = tuple[
    int, str, int, str, str, str, int, int, int, tuple[_Stored | None, ...], str
]
# bits of the weights, bits of the activations, static or not, reason
_Request: TypeAlias = tuple[int, int, bool, str]

@type_check_only
class _Quantizing:
    def observer(
        self, engine: Engine, samples: bool, counts_clipping: bool, /
    ) -> ObserverHandle: ...
    def session(self, observer: ObserverHandle, /) -> Session:
        """A session of the observer's engine, whose rows it observes."""
    def ranges(self, observer: ObserverHandle, /) -> NDArray[np.float32]:
        """For each product: the low and high end of its inputs."""
    def counts(self, observer: ObserverHandle, /) -> NDArray[np.int64]:
        """For each product: its inputs, those that were clipped, and its multiply-adds."""
    def take_fault(self, observer: ObserverHandle, /) -> int | None:
        """The first product that has met a NaN or an infinity since it was last returned."""
    def products(self, engine: Engine, /) -> list[_Product]: ...
    def tuner(
        self, observer: ObserverHandle, methods: int, spans: object, loudest: bool, /
    ) -> TunerHandle:
        """It leaves out `spans` of the rows, float32 [n, 2], and perhaps the loudest."""
    def quantize(
        self,
        engine: Engine,
        requests: list[_Request],
        tuner: TunerHandle | None,
        keeps_grids: bool = False,
        /,
    ) -> tuple[Engine, list[tuple[str, str, bool]]]:
        """Takes a request for each product.

        Also returns each layer that got something else: its name, why, and whether it stays float.
        """
    def noise(
        self, engine: Engine, requests: list[_Request], tuner: TunerHandle, /
    ) -> NDArray[np.float32]:
        """For each product, the share of noise in its sums; -1 if it is not fitted to rows."""
    def round_weights(
        self, weight: object, bits: int, /
    ) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """The nearest integers, and a scale for each index of the first axis."""
    def static_quantizer(self, low: float, high: float, bits: int, /) -> tuple[float, int]:
        """The scale and zero point for a range."""

@type_check_only
class _Files:
    def write(self, engine: Engine, /) -> bytes: ...
    def read(self, contents: bytes, /) -> Engine: ...
    def load(self, path: bytes, /) -> Engine: ...

@type_check_only
class _Sparsity:
    BLOCK_OUTPUTS: int
    BLOCK_INPUTS: int
    def compress(self, dense: bytes, bits: int, outputs: int, inputs: int, /) -> bytes | None:
        """None unless the sparse form is the one to store."""
    def expand(self, sparse: bytes, bits: int, outputs: int, inputs: int, /) -> NDArray[Any] | None:
        """None if the bytes are no sparse form of such a matrix."""

@type_check_only
class _Training:
    def transpose(self, weight: object, /) -> TransposedWeight: ...
    def backward(
        self,
        kind: int,
        steps_batch_width: tuple[int, int, int],
        directions_direction: tuple[int, int],
        batch_first: bool,
        hidden: tuple[object, float, float],
        projection: tuple[object, float, float],
        arrays: dict[str, NDArray[Any]],
        /,
    ) -> None:
        """A product is its `TransposedWeight` or None, and the range in which gradients pass."""

@type_check_only
class _Contraction:
    def explicit_form(self, equation: str, ranks: bytes, /) -> str:
        """The equation with an output, and with letters in place of ellipses."""

@type_check_only
class _Fourier:
    def plan(
        self, length: int, is_real: bool, /
    ) -> tuple[
        int,
        int,
        int,
        int,
        list[NDArray[Any]],
        NDArray[Any],
        NDArray[Any],
        NDArray[Any],
        NDArray[Any],
    ]:
        """The fields of `gate8.onnx.writer.exact_fft.Plan`, in order."""

@type_check_only
class _Firmware:
    mark: Final[str]  # how every exported file begins

    def export_c(
        self, engine: Engine, name: bytes, shapes: tuple[_Sizes | None, ...], /
    ) -> tuple[list[tuple[str, str]], list[str], int, int, int, int]:
        """The files, the parts used, the bytes of constants, state and arena, and multiply-adds."""

@type_check_only
class _Tensors:
    def caller(
        self,
        session: Session,
        nodes: int,
        tensor_type: type,
        dlpack_exchange: object,
        version_attribute: str,
        watched: tuple[object, ...],
        versions: tuple[int, ...],
        /,
    ) -> Callable[[tuple[object, ...]], tuple[Any, ...] | None] | None:
        """A fast way to run a layer on PyTorch's tensors. It gives None for an unusual call."""

# layer, operator, shapes of the first input and output, integer and float multiply-adds, seconds
_NodeRecord: TypeAlias = tuple[str, str, _Sizes, _Sizes, int, int, float]

@type_check_only
class _Profiling:
    def time_nodes(
        self, session: Session, inputs: tuple[object, ...], /
    ) -> list[_NodeRecord | None]:
        """One call. A node that computed nothing has None."""
    def inner_values(
        self, session: Session, inputs: tuple[object, ...], wanted: Container[str] | None, /
    ) -> tuple[tuple[NDArray[Any], ...], list[tuple[str, NDArray[Any]]]]:
        """One call: its outputs, and the nodes' outputs of these names, in the order computed."""
    def unfused(self, engine: Engine, /) -> Engine:
        """The same model, running each node of its stored graph as it stands."""

profiling: _Profiling
quantizing: _Quantizing
files: _Files
training: _Training
contraction: _Contraction
firmware: _Firmware
fourier: _Fourier
sparsity: _Sparsity
tensors: _Tensors
