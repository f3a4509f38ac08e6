"""A whole model that runs in the C library, and its streams."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from gate8 import _core
from gate8.errors import Error, QuantizationWarning
from gate8.files import PathLike, as_path, write_file
from gate8.firmware.export import Footprint, export_c
from gate8.graph import SOURCE_NOTE, Array, metadata_of
from gate8.graph.profile import Profile, profile
from gate8.reporting import Measurement
from gate8.signature import Signature, Spec


class Session(Protocol):
    """What holds one stream's state: see `_core.Session`."""

    def run(self, *inputs: object) -> tuple[Array, ...]: ...
    def flush(self, *inputs: object) -> tuple[Array, ...]: ...
    def reset(self) -> None: ...
    def get_state(self) -> tuple[Array, ...]: ...
    def set_state(self, *states: object) -> None: ...
    def save_state(self) -> bytes: ...
    def restore_state(self, saved: bytes, /) -> None: ...


class Runner(Protocol):
    """What runs a model: its engine, or a wrapper that observes or records the runs."""

    def run(self, *inputs: object) -> tuple[Array, ...]: ...
    def session(self) -> Session: ...


class Model:
    """A model that needs neither PyTorch nor ONNX. It never changes, and threads may share it.

    `gate8.export`, `gate8.load` and `gate8.quantize` of an ONNX file make one.
    """

    __module__ = "gate8"
    measurement: Measurement | None = None  # by `gate8.quantize`, for the report; no file holds it

    def __init__(self, engine: _core.Engine, runner: Runner | None = None) -> None:
        if not isinstance(engine, _core.Engine):
            raise Error("a gate8.Model comes from gate8.load(path) or gate8.export(module, inputs)")
        self.engine = engine
        self.runner: Runner = runner or engine
        self._signature = Signature(engine)
        self._input_count = len(self._signature.inputs)
        self._run = self.runner.run

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The name, dtype and shape of each input, in order."""
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The name, dtype and shape of each output, in order."""
        return self._signature.outputs

    @property
    def states(self) -> tuple[Spec, ...]:
        """The name, dtype and shape of each piece of state that a stream carries."""
        return self._signature.states

    @property
    def chunk(self) -> int:
        """A stream takes a multiple of this many frames in each call."""
        return self._signature.timing.chunk

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the metadata of the ONNX file that the model came from. Exports keep it."""
        return {key: text for key, text in metadata_of(self.engine).items() if key != SOURCE_NOTE}

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Run once from the initial state. Returns one array, or a tuple of them."""
        if named or len(inputs) != self._input_count:
            inputs = tuple(self._signature.bind(inputs, named))
        outputs = self._run(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def run(self, inputs: object = ()) -> dict[str, Array]:
        """Run once from the initial state, on an array, a tuple in order or a dict by name."""
        signature = self._signature
        return signature.name_outputs(self._run(*signature.arrange(inputs)))

    def stream(self) -> "Stream":
        """A new stream, which carries the state from call to call."""
        if not self.states:
            warnings.warn(
                "this model has no state, so its stream remembers nothing between calls. Export it "
                "with carry=True, or pair inputs with outputs through state={input: output}.",
                QuantizationWarning,
                stacklevel=2,
            )
        return Stream(self)

    def run_streams(
        self, streams: Iterable["Stream"], inputs: Iterable[object]
    ) -> list[dict[str, Array]]:
        """Step many streams of this model at once: `[s.run(x) for s, x in zip(streams, inputs)]`.

        Each gets the bits that it would get alone. If the call fails, no stream has moved.
        """
        if not isinstance(streams, Iterable) or not isinstance(inputs, Iterable):
            raise Error("run_streams takes a list of streams, and a list with the inputs of each")
        if isinstance(inputs, Mapping):
            raise Error("run_streams takes a list with the inputs of each stream, not a dict")
        signature, streams = self._signature, tuple(streams)
        arranged = signature.arrange_each(tuple(inputs))
        if len(arranged) != len(streams):
            raise Error(f"run_streams got {len(streams)} streams but {len(arranged)} inputs")
        if self.runner is self.engine:
            return self.engine.run_streams(streams, arranged, signature.output_names)
        for index, one in enumerate(streams):
            if not isinstance(one, Stream) or one.model.runner is not self.runner:
                raise Error(f"streams[{index}] did not come from this model's stream()")
        return [one.run(step) for one, step in zip(streams, arranged, strict=True)]

    def as_module(self) -> Any:
        """The model as a `torch.nn.Module`, to call from a module that `gate8.export` then takes.

        Like a stream, it keeps its state between calls, until its `reset()`.
        """
        from gate8.nn_module import ModelModule

        return ModelModule(self.engine)

    def profile(self, inputs: object = (), seconds: float = 0.2) -> Profile:
        """Time each node of a call, for about `seconds`. The result prints as a table.

        `inputs` are as for `run`. No stream's state changes.
        """
        return profile(self.engine, self._signature.arrange(inputs), seconds)

    def to_bytes(self) -> bytes:
        """The contents of the model's .g8 file, which `gate8.load` also takes."""
        return _core.files.write(self.engine)

    def save(self, path: PathLike) -> None:
        """Write a .g8 file, atomically. The same model always gives the same bytes."""
        if as_path(path).suffix.lower() == ".onnx":
            raise Error(f"{path}: save writes a .g8 file. For ONNX, call export_onnx.")
        write_file(path, self.to_bytes())

    def export_onnx(self, path: PathLike, exact: bool = False) -> None:
        """Write an ONNX file of standard operators. `exact` writes out the integer arithmetic."""
        from gate8.onnx import writer

        writer.write(self.engine, path, exact)

    def export_c(
        self,
        folder: PathLike,
        name: str = "net",
        shapes: Mapping[str, Sequence[int] | None] | None = None,
    ) -> Footprint:
        """Write C sources for firmware, and return their flash, RAM and multiply-adds.

        `shapes` fixes the inputs' shapes, by name; the default is the example's.
        """
        return export_c(self.engine, folder, name, shapes)

    def __repr__(self) -> str:
        kinds = {"inputs": self.inputs, "outputs": self.outputs, "states": self.states}
        parts = [f"{kind}=[{', '.join(map(str, specs))}]" for kind, specs in kinds.items() if specs]
        return f"gate8.Model({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),)

    def __copy__(self) -> "Model":
        return Model(self.engine, self.runner)

    def __deepcopy__(self, _memo: object) -> "Model":
        return Model(self.engine, self.runner)


class Stream:
    """One signal's way through a model. It belongs to one thread at a time.

    A call that fails leaves the state as it was.
    """

    __module__ = "gate8"

    def __init__(self, model: Model) -> None:
        self.model = model
        self._signature = model._signature
        self._input_count = model._input_count
        self._session = model.runner.session()
        self._run = self._session.run

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Take one step. Returns one array, or a tuple of them."""
        if named or len(inputs) != self._input_count:
            inputs = tuple(self._signature.bind(inputs, named))
        outputs = self._run(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def run(self, inputs: object = ()) -> dict[str, Array]:
        """Take one step, on an array, a tuple in order or a dict by name."""
        signature = self._signature
        return signature.name_outputs(self._run(*signature.arrange(inputs)))

    def flush(self, /, *inputs: object, **named: object) -> Any:
        """End the signal, return the frames that are still to come, and reset the stream.

        Any inputs are the signal's last frames; if the model looks ahead, they need not fill a
        chunk. An output with no time axis gets its final value. Without inputs, a model that needs
        no look-ahead returns arrays with no frames.
        """
        if inputs or named:
            inputs = tuple(self._signature.bind(inputs, named))
        outputs = self._session.flush(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def reset(self) -> None:
        """Return to the initial state."""
        self._session.reset()

    def copy(self) -> "Stream":
        """A second stream that goes on from where this one is."""
        other = Stream(self.model)
        other.__setstate__(self.state)
        return other

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by name. Assign a whole dict to replace it."""
        return dict(zip(self._signature.state_names, self._session.get_state(), strict=True))

    @state.setter
    def state(self, state: Mapping[str, object]) -> None:
        self._session.set_state(*self._signature.arrange_state(state))

    def save_state(self) -> bytes:
        """The state as checksummed bytes, which the C library and gate8-run also read and write."""
        return self._session.save_state()

    def restore_state(self, saved: bytes) -> None:
        """Go on from what `save_state` gave, in any process and on any machine."""
        if not isinstance(saved, bytes | bytearray | memoryview):
            raise Error(f"restore_state takes the bytes of save_state, not {type(saved).__name__}")
        self._session.restore_state(bytes(saved))

    def __repr__(self) -> str:
        return f"gate8.Stream of {self.model!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.model,), self.state

    def __setstate__(self, state: dict[str, Array]) -> None:
        # A stream that is still at its start keeps its free sizes open.
        if not all(_same_bits(state[name], value) for name, value in self.state.items()):
            self.state = state

    def __copy__(self) -> "Stream":
        return self.copy()


def load(contents: bytes) -> Model:
    """The model in a .g8 file's bytes. Pickles name this function, so it must stay here."""
    return Model(_core.files.read(contents))


def is_onnx(source: object) -> bool:
    """Whether `source` is a ModelProto, or a path that ends in .onnx."""
    if isinstance(source, str | os.PathLike):
        return as_path(source).suffix.lower() == ".onnx"
    return type(source).__name__ == "ModelProto"


def _same_bits(first: Array, second: Array) -> bool:
    return first.shape == second.shape and first.tobytes() == second.tobytes()
