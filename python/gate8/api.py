"""The public functions that take any kind of model. Only this module picks a front end."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias, TypeVar, cast, overload

from numpy.typing import ArrayLike

from gate8 import _core
from gate8.calibration.audio import stated_rate
from gate8.calibration.data import Data, DataSet
from gate8.calibration.front_end import FrontEnd
from gate8.calibration.graph_front_end import GraphFrontEnd
from gate8.comparison import measuring
from gate8.comparison.measuring import Comparison
from gate8.containers import is_module
from gate8.errors import Error, warn
from gate8.files import as_path
from gate8.graph import Array, streaming
from gate8.graph.einsum import einsum_of_arrays
from gate8.graph.products import products_of
from gate8.graph.state import find_pairs, note_on_unpaired_state
from gate8.model import Model, is_onnx
from gate8.options import ActivationBits, Options, Overrides, Scheme, WeightBits, refuse_inplace
from gate8.precision.choice import choose_precisions
from gate8.precision.graph_quantizer import GraphQuantizer
from gate8.precision.size_check import warn_if_larger
from gate8.precision.trials import Quantizer
from gate8.reporting import Report

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import Tensor, nn

# The path of a .g8 or .onnx file, the bytes of a .g8 file, or an ONNX model in memory.
ModelFile: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"
State: TypeAlias = Mapping[str, str] | Literal["auto"] | None
Module = TypeVar("Module", bound="nn.Module")


@overload
def quantize(
    model: "Model | ModelFile",
    calibration: "Data | None" = None,
    *,
    scheme: Scheme | None = None,
    weights: WeightBits = 8,
    activations: ActivationBits = 8,
    min_snr_db: float | None = None,
    overrides: Overrides | None = None,
    strict: bool = False,
    state: State = None,
    fixed: Mapping[str, object] | None = None,
    carry: bool = False,
    inplace: Literal[False] = False,
) -> Model: ...
@overload
def quantize(
    model: Module,
    calibration: "Data | None" = None,
    *,
    scheme: Scheme | None = None,
    weights: WeightBits = 8,
    activations: ActivationBits = 8,
    min_snr_db: float | None = None,
    overrides: Overrides | None = None,
    strict: bool = False,
    inplace: Literal[False] = False,
) -> Module: ...
def quantize(
    model: "nn.Module | Model | ModelFile",
    calibration: "Data | None" = None,
    *,
    scheme: Scheme | None = None,
    weights: WeightBits = 8,
    activations: ActivationBits = 8,
    min_snr_db: float | None = None,
    overrides: Overrides | None = None,
    strict: bool = False,
    state: State = None,
    fixed: Mapping[str, object] | None = None,
    carry: bool = False,
    inplace: Literal[False] = False,
    **unknown: NoReturn,
) -> object:
    """Quantize a `torch.nn.Module`, an ONNX file or `ModelProto`, or a float `gate8.Model`.

    A module gives a copy of its own class, in eval mode; the others give a `gate8.Model`.

    Args:
        model: It is never changed.
        calibration: An iterable of inputs, one input, a .npy, .npz, .pt or audio file, a folder of
            those, or a function that drives the model that it is handed. With it, the result is
            measured on a part that is held back, and scales are static where they do well there.
        scheme: "dynamic" finds the scale of activations at run time; "static" fixes it from data.
        weights: The bits of each weight.
        activations: The bits of each activation that enters a product.
        min_snr_db: Raise the precision of layers until every output lies this close to float.
        overrides: Maps a glob of layer names, or a class, to "float" or to a dict of `scheme`,
            `weights` and `activations`.
        strict: Raise an error, not a warning, when a layer must stay float.
        state: For ONNX: pairs each input that is state with the output that follows it. "auto"
            finds the pairs.
        fixed: For ONNX: inputs to turn into constants.
        carry: For ONNX or a `gate8.Model`: let a model of whole clips run chunk by chunk.
        inplace: Only False.
        **unknown: Any other keyword is refused, with the nearest of those above.
    """
    refuse_inplace(inplace)
    keywords = {
        "scheme": scheme,
        "weights": weights,
        "activations": activations,
        "min_snr_db": min_snr_db,
        "overrides": overrides,
        "strict": strict,
        **unknown,
    }
    options = Options.parse(keywords, calibrated=calibration is not None)
    if is_module(model):
        if state or fixed or carry:
            raise Error(
                "state=, fixed= and carry= are for ONNX models. A module takes state= and carry= "
                "in gate8.export."
            )
        quantized = quantize_with(cast("nn.Module", model), calibration, options)
    else:
        if is_onnx(model):
            whole = _read_onnx(model, state, fixed, for_quantizing=True)
            options = replace(options, keeps_grids=True)
        else:
            whole = _as_model(model, "quantize", state, fixed)
        quantized = (_quantize_carried if carry else quantize_with)(whole, calibration, options)
        if state is None and is_onnx(model) and (note := note_on_unpaired_state(whole.engine)):
            warn(note)
        del whole  # measuring a file takes memory too
    if calibration is not None:
        result = _front_end(quantized)
        stored = result.stored_bytes()
        warn_if_larger(result.layer_records(), stored, _stored_bytes(model, enough=stored))
    return quantized


def _quantize_carried(whole: Model, calibration: "Data | None", options: Options) -> object:
    carried = _carried(whole)
    if not streaming.Timing.of(carried.engine).needs_flush:
        return quantize_with(carried, calibration, options)
    # Calibrating on clips keeps the frames of the warm-up out of the ranges.
    quantized = cast(Model, quantize_with(whole, calibration, options))
    carried = _carried(quantized)
    carried.measurement = quantized.measurement
    return carried


def quantize_with(
    model: "nn.Module | Model", calibration: "Data | None", options: Options
) -> object:
    """`quantize`, for options that have been checked."""
    quantizer: Quantizer
    if isinstance(model, Model):
        quantizer = GraphQuantizer(model, options)
    else:
        from gate8.torch.quantizer import ModuleQuantizer

        quantizer = ModuleQuantizer(model, options)
    if calibration is None:
        return quantizer.build(options.assign(quantizer.layers())).model
    precisions, measurement = choose_precisions(quantizer, options, DataSet(calibration))
    result = quantizer.build(precisions)
    result.keep(measurement)
    return result.model


def compare(
    reference: "nn.Module | Model | ModelFile",
    quantized: "nn.Module | Model | ModelFile",
    data: Data,
    *,
    state: State = None,
    fixed: Mapping[str, object] | None = None,
    max_runs: int | None = 12,
) -> Comparison:
    """Measure a quantized model against its reference, as a whole and layer by layer.

    Both are modules, or both are `gate8.Model`s or their files, or the second was exported from a
    quantized copy of the first. Neither is changed. `data` takes the forms of calibration data.
    `state` and `fixed` are for a reference that is an ONNX model.

    The data is run once for each layer, up to `max_runs` times. A model with more layers is
    measured in groups, its worst layers alone. None measures every layer alone.
    """
    if max_runs is not None and (type(max_runs) is not int or max_runs < 1):
        raise Error(f"max_runs must be a whole number from 1 up, or None, not {max_runs!r}")
    if not is_module(reference):
        reference = _as_model(reference, "compare", state, fixed)
    if is_module(quantized):
        from gate8.torch.qat import as_quantized

        quantized = as_quantized(cast("nn.Module", quantized))
    else:
        quantized = _as_model(quantized, "compare")
    if isinstance(reference, Model):
        _require_alike(reference, quantized)
        if any(streaming.Timing.of(cast(Model, quantized).engine).inputs):
            reference = _carried(reference)
    return measuring.compare(
        _front_end(reference), _front_end(quantized), DataSet(data, "data"), max_runs
    )


def report(model: "nn.Module | Model") -> Report:
    """The precision and size of each layer of a module or a `gate8.Model`, and its accuracy."""
    if not is_module(model) and not isinstance(model, Model):
        raise Error(
            f"gate8.report takes a torch.nn.Module or a gate8.Model, not {type(model).__name__}. "
            "Open a file with gate8.load first."
        )
    front_end = _front_end(model)
    return Report.of(front_end.layer_records(by_product=True), front_end.measurement())


def load(
    source: ModelFile,
    state: State = None,
    fixed: Mapping[str, object] | None = None,
    *,
    carry: bool = False,
) -> Model:
    """Read a .g8 file (a path or its bytes), or an ONNX model in float (a path or a ModelProto).

    For ONNX, `state` pairs inputs with the outputs that feed them on the next call, or is "auto"
    to find the pairs; `fixed` turns inputs into constants. `carry` lets a model of whole clips run
    chunk by chunk.
    """
    if carry:
        return _carried(load(source, state, fixed))
    if is_onnx(source):
        return _read_onnx(source, state, fixed)
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise Error(
            f"gate8.load takes a .g8 or .onnx file, not {type(source).__name__}. "
            "For a PyTorch module, call gate8.export."
        )
    if state or fixed:
        raise Error("state= and fixed= are for ONNX models: a .g8 file already holds both")
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_core.files.read(bytes(source)))
    return Model(_core.files.load(os.fsencode(as_path(source))))


@overload
def einsum(equation: str, first: "Tensor", second: "Tensor | ArrayLike", /) -> "Tensor": ...
@overload
def einsum(equation: str, first: ArrayLike, second: "Tensor", /) -> "Tensor": ...
@overload
def einsum(equation: str, first: ArrayLike, second: ArrayLike, /) -> Array: ...
@overload
def einsum(equation: str, operands: "Sequence[Tensor]", /) -> "Tensor": ...
@overload
def einsum(equation: str, operands: Sequence[Array], /) -> Array: ...
def einsum(equation: str, *operands: object) -> object:
    """`torch.einsum` of two operands, with int8 operands and int32 sums inside.

    Each row that is summed gets its own scale: with a zero point in the first operand, and without
    in the second, so pass the weight second. An equation that sums no index of both operands is
    computed in float. The result is float32: a tensor if either operand is one, else an array.
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or "\0" in equation:
        raise Error(f'gate8.einsum takes an equation first, such as "ij,jk->ik", not {equation!r}')
    if len(operands) != 2:
        raise Error(
            f"gate8.einsum takes two operands, not {len(operands)}. Multiply them a pair at a time."
        )
    torch = sys.modules.get("torch")
    if torch and any(isinstance(operand, torch.Tensor) for operand in operands):
        from gate8.torch.einsum import einsum_of_tensors

        return einsum_of_tensors(equation, *operands)
    return einsum_of_arrays(equation, *operands)


def _carried(model: Model) -> Model:
    return Model(streaming.carry(model.engine))


def _front_end(model: object) -> FrontEnd:
    if isinstance(model, Model):
        return GraphFrontEnd(model)
    from gate8.torch.front_end import ModuleFrontEnd

    return ModuleFrontEnd(cast("nn.Module", model))


def _read_onnx(
    source: object,
    state: State,
    fixed: Mapping[str, object] | None,
    *,
    for_quantizing: bool = False,
) -> Model:
    from gate8.onnx.reader import read

    if isinstance(state, str):
        if state != "auto":
            raise Error(f'state= takes "auto", or a dict from inputs to outputs, not {state!r}')
        # As it was written: simplifying drops the empty slices that tie a cache to its signal.
        state = find_pairs(read(source, None, fixed).build(release=True))
    graph = read(source, state, fixed, for_quantizing=for_quantizing)
    if rate := stated_rate(fixed or {}):
        graph.metadata.setdefault("sample_rate", str(rate))
    return Model(graph.build(simplify=True, release=True))


def _as_model(
    source: object,
    function: str,
    state: State = None,
    fixed: Mapping[str, object] | None = None,
) -> Model:
    """`source` if it is a `gate8.Model`, or else the one that it names or holds."""
    if isinstance(source, Model):
        if state or fixed:
            raise Error("state= and fixed= are for ONNX models: a gate8.Model already holds both")
        return source
    is_file = isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)
    if not is_file and not is_onnx(source):
        raise Error(
            f"gate8.{function} takes a torch.nn.Module, an ONNX model or a gate8.Model, "
            f"not {type(source).__name__}"
        )
    return load(cast(ModelFile, source), state, fixed)


def _stored_bytes(model: object, enough: int) -> int:
    """Of what the user passed; past `enough`, counting may stop. ONNX may have several files."""
    if isinstance(model, Model):
        slots = (slot for product in products_of(model.engine) for slot in product.slots)
        if (least := sum({slot.id: slot.bytes for slot in slots if slot}.values())) >= enough:
            return least
    if is_module(model) or isinstance(model, Model):
        return _front_end(model).stored_bytes()
    if isinstance(model, bytes | bytearray | memoryview):
        return len(model)
    if not isinstance(model, str | os.PathLike):
        return int(cast("ModelProto", model).ByteSize())
    paths = [os.fspath(model)]
    if is_onnx(model):
        from gate8.onnx.reader.source import open_model

        paths += open_model(model).data_files()
    return sum(map(os.path.getsize, paths))


def _require_alike(reference: Model, quantized: object) -> None:
    if not isinstance(quantized, Model):
        raise Error("a module can be compared only with a module: pass the float one first")
    for kind in ("inputs", "outputs"):
        first, second = ([one.name for one in getattr(m, kind)] for m in (reference, quantized))
        if len(first) != len(second):
            raise Error(
                f"the reference's {kind} are {first}, but the quantized model's are {second}. "
                "Pass the model that was quantized, with the same state= and fixed=."
            )
