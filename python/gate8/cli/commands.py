"""What each `gate8` command does. A command's docstring is its help text."""

import itertools
import json
import math
import os
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

import gate8
from gate8.calibration import audio
from gate8.calibration.stored import SUFFIXES, by_rows
from gate8.cli import data_files
from gate8.cli.recordings import Player
from gate8.display.json_values import json_value
from gate8.display.tables import Table
from gate8.errors import Error
from gate8.files import as_path, write_file, write_folder
from gate8.graph import Array, Graph, Port, ports_of
from gate8.graph.state import note_on_unpaired_state
from gate8.model import Model, Stream, is_onnx
from gate8.signature import named_sizes, shape_text

_LEAST_CALLS = 3


@dataclass(frozen=True)
class Result:
    """What a command has to say, to a person and to a program."""

    text: str
    facts: Mapping[str, Any]

    def json(self) -> str:
        """Strict JSON: an infinity or a NaN becomes null."""
        return json.dumps(json_value(self.facts, not_finite=lambda _: None), indent=2)


Command = Callable[[Namespace], Result]


def quantize(arguments: Namespace) -> Result:
    """Quantize a float model, write it, and list what became of each layer."""
    output = _target(arguments.output, [arguments.model, arguments.calibration])
    if not os.path.isdir(output.parent):  # found now, and not after a long calibration
        raise Error(f"{output}: cannot be written: make the folder {output.parent} first")
    given = {name: getattr(arguments, name) for name in ("scheme", "weights", "activations")}
    model = gate8.quantize(
        arguments.model if is_onnx(arguments.model) else _load(arguments, carry=False),
        arguments.calibration,
        state=arguments.state,
        fixed=arguments.fixed,
        carry=arguments.carry,
        min_snr_db=arguments.min_snr_db,
        strict=arguments.strict,
        overrides=arguments.override,
        **{name: value for name, value in given.items() if value is not None},
    )
    (model.export_onnx if is_onnx(output) else model.save)(output)
    layers, written = _layers(model), _written(output)
    measured = {"snr_db": gate8.report(model).snr_db}
    return Result(f"{layers.text}\n\n{written.text}", {**layers.facts, **measured, **written.facts})


def inspect(arguments: Namespace) -> Result:
    """List a model's inputs, outputs, state, layers and operators."""
    model = _load(arguments)
    note = note_on_unpaired_state(model.engine) if is_onnx(arguments.model) else None
    ports = {"inputs": model.inputs, "outputs": model.outputs, "states": model.states}
    rows = [
        [kind[:-1] + " (optional)" * spec.optional, spec.name, spec.dtype.name]
        + [shape_text(spec.shape) + (f", delay {spec.delay}" if spec.delay else "")]
        for kind, specs in ports.items()
        for spec in specs
    ]
    layers = _layers(model)
    counts = dict(sorted(Counter(node.op for node in Graph.of(model.engine).nodes).items()))
    listed = ", ".join(f"{count} {op}" for op, count in counts.items()) or "none"
    table = Table(["port", "name", "dtype", "shape"], rows).text()
    facts = {kind: [asdict(spec) for spec in specs] for kind, specs in ports.items()}
    return Result(
        f"{table}\n\n{layers.text}\n\noperators: {listed}" + (f"\n\n{note}" if note else ""),
        {**facts, **layers.facts, "operators": counts, "note": note},
    )


def run(arguments: Namespace) -> Result:
    """Run a model on arrays or audio from files, and write or summarise its outputs."""
    gate8.set_num_threads(arguments.threads)
    model = _load(arguments)
    sources = [arguments.model, *(data_files.split_name(word)[1] for word in arguments.inputs)]
    gives_audio = arguments.output is not None and audio.is_audio(arguments.output)
    takes_audio = bool(sources[1:]) and all(map(audio.is_audio, sources[1:]))
    if gives_audio and not takes_audio:
        raise Error(
            f"{arguments.output} needs a sample rate, so the inputs must be audio files too"
        )
    if gives_audio:
        target, player = _target(arguments.output, sources), Player(model, arguments.inputs)
        player.recording().write(target)
        return _written(target)
    files = {}
    if arguments.output is not None:
        names = [spec.name for spec in model.outputs]
        files = data_files.output_files(names, as_path(arguments.output))
        _protect(files.values(), sources)
    if takes_audio:
        outputs = Player(model, arguments.inputs).arrays()
    else:
        inputs = data_files.read_inputs(model, arguments.inputs)
        streams = arguments.stream or _counts_calls(model, inputs, sources[1:])
        outputs = _stream(model, _calls(inputs)) if streams else model.run(inputs)
    if files and as_path(arguments.output) in files.values():
        write_file(arguments.output, data_files.npz_bytes(outputs))
    elif files:
        contents = {path.name: data_files.npy_bytes(outputs[name]) for name, path in files.items()}
        write_folder(arguments.output, contents)
    return _summary(outputs, files)


def compare(arguments: Namespace) -> Result:
    """Show how far a quantized model is from float, for each output and each layer."""
    paths = [arguments.reference, arguments.quantized]
    page = None if arguments.output is None else _target(arguments.output, [*paths, arguments.data])
    reference, quantized = (
        _load(arguments, path)
        if is_onnx(path) or not any(map(is_onnx, paths))
        else gate8.load(path)
        for path in paths
    )
    comparison = gate8.compare(reference, quantized, arguments.data)
    if page:
        comparison.save(page)
    return Result(str(comparison), comparison.as_dict())


def bench(arguments: Namespace) -> Result:
    """Time one call of a model from Python, with its state carried on."""
    gate8.set_num_threads(arguments.threads)
    model = _load(arguments)
    if arguments.inputs and arguments.shape:
        raise Error("--shape is for random inputs: pass either it or input files")
    if arguments.inputs:
        inputs = data_files.read_inputs(model, arguments.inputs)
        if _counts_calls(model, inputs, arguments.inputs):
            inputs = _calls(inputs)[0]
    else:
        inputs = _random_inputs(model, arguments.shape or {})
    values = [inputs.get(spec.name) for spec in model.inputs]
    shapes = {name: value.shape for name, value in inputs.items()}
    listed = " ".join(f"{name}={shape_text(shape)}" for name, shape in shapes.items())
    step = Stream(model)
    try:
        step(*values)
    except Error as cause:
        if arguments.inputs:
            raise
        raise Error(f"{cause} (on random {listed}; pass --shape or input files)") from None
    times = _time(lambda: step(*values), arguments.seconds)
    low, median, high = np.percentile(times, [10, 50, 90]).tolist()
    facts = {"calls": len(times), "median_us": median, "p10_us": low, "p90_us": high}
    setting = {"isa": gate8.isa(), "threads": arguments.threads}
    row = [f"{len(times):,}", *(f"{value:,.1f}" for value in (median, low, high))]
    row += [*map(str, setting.values()), listed]
    headings = ["calls", "median us", "p10 us", "p90 us", "kernels", "threads", "inputs"]
    text = Table(headings, [row], range(4)).text()
    data: dict[str, object] = {**facts, **setting, "shapes": shapes}
    if arguments.profile:
        profile = model.profile(tuple(values), arguments.seconds)
        text += f"\n\n{profile}"
        data["profile"] = {**asdict(profile), "operators": list(map(asdict, profile.operators))}
    return Result(text, data)


def export(arguments: Namespace) -> Result:
    """Write a model as ONNX, or as C sources for firmware."""
    output = _target(arguments.output, [arguments.model])
    if arguments.c:
        footprint = _load(arguments).export_c(output, arguments.name or "net", arguments.shape)
        return Result(str(footprint), asdict(footprint))
    if arguments.name or arguments.shape:
        raise Error("--name and --shape go with --c; an ONNX file keeps its free sizes")
    if not (arguments.onnx or arguments.exact or is_onnx(output)):
        raise Error(f"{output} does not end in .onnx. Pass --c for a folder of C sources.")
    _load(arguments).export_onnx(output, exact=arguments.exact)
    return _written(output)


def _load(arguments: Namespace, path: str | None = None, carry: bool = True) -> Model:
    path = path or arguments.model
    if (arguments.state or arguments.fixed) and not is_onnx(path):
        raise Error(f"--state and --fixed are for ONNX models, and {path} already holds both")
    return gate8.load(
        path, state=arguments.state, fixed=arguments.fixed, carry=carry and arguments.carry
    )


def _target(output: str, sources: Iterable[str | None]) -> Path:
    """The path to write, checked before the work begins."""
    path = as_path(output)
    _protect([path], sources)
    return path


def _protect(targets: Iterable[Path], sources: Iterable[str | None]) -> None:
    """Refuses to write over a file that the command reads, under whichever name."""
    existing = [target for target in targets if os.path.exists(target)]
    paths = [source for source in sources if existing and source and os.path.exists(source)]
    paths += [
        str(file)
        for path in paths
        for suffix in SUFFIXES
        for file in Path(path).rglob(f"*{suffix}")
    ]
    for model in list(filter(is_onnx, paths)):
        from gate8.onnx.reader.source import open_model

        paths += open_model(model).data_files()
    for target in existing:
        if any(os.path.samefile(target, path) for path in paths):
            raise Error(f"{target} is an input of this command. Pass another path to -o.")


def _written(path: Path) -> Result:
    size = path.stat().st_size
    return Result(f"wrote {path} ({size:,} bytes)", {"file": str(path), "file_bytes": size})


def _layers(model: Model) -> Result:
    report = gate8.report(model)
    totals = {"bytes": report.bytes, "float_bytes": report.float_bytes}
    layers = [{**asdict(layer), "density": layer.density} for layer in report.layers]
    return Result(str(report), {"layers": layers, **totals})


def _counts_calls(model: Model, inputs: Mapping[str, Array], paths: Iterable[str]) -> bool:
    """Whether an .npz file has an axis more than the model takes, as calibration data has."""
    ranks = {spec.name: len(spec.shape) for spec in model.inputs if spec.shape is not None}
    has_extra_axis = any(inputs[name].ndim == ranks[name] + 1 for name in ranks.keys() & inputs)
    return has_extra_axis and all(path.lower().endswith(".npz") for path in paths)


def _calls(inputs: Mapping[str, Array]) -> list[dict[str, Array]]:
    calls = cast(list[dict[str, Array]], list(by_rows(dict(inputs))))
    if not calls:
        raise Error("the first axis counts calls, but the input files hold none")
    return calls


def _stream(model: Model, calls: list[dict[str, Array]]) -> dict[str, Array]:
    stream = model.stream()
    results = [stream.run(call) for call in calls]
    for name, first in results[0].items():
        if any(result[name].shape != first.shape for result in results):
            raise Error(f"output {name!r} changes shape between calls. Stream it from Python.")
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def _summary(outputs: Mapping[str, Array], files: Mapping[str, Path]) -> Result:
    facts, rows = [], []
    for name, array in outputs.items():
        low, high = (float(array.min()), float(array.max())) if array.size else (math.nan,) * 2
        file = str(files.get(name, ""))
        layout = {"name": name, "dtype": array.dtype, "shape": array.shape}
        facts.append({**layout, "min": low, "max": high, "file": file or None})
        rows.append(
            [name, array.dtype.name, shape_text(array.shape), f"{low:.6g}", f"{high:.6g}", file]
        )
    headings = ["output", "dtype", "shape", "min", "max", "file"][: 6 if files else 5]
    table = Table(headings, [row[: len(headings)] for row in rows], (3, 4))
    return Result(table.text(), {"outputs": facts})


def _random_inputs(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    """Normal floats, and ones for any other type: that is a valid index and a valid length."""
    ports = ports_of(model.engine)[0]
    names = [port.name for port in ports]
    if unknown := sorted(shapes.keys() - names):
        raise Error(f"--shape names {unknown[0]!r}, but the inputs are {', '.join(names)}")
    axes, generator = named_sizes(ports, shapes), np.random.default_rng(0)

    def invent(port: Port) -> Array:
        if port.shape is None and port.name not in shapes:
            raise Error(f"the model does not say what shape {port.name!r} has. Pass --shape.")
        pairs = zip(port.shape or (), port.example or itertools.repeat(1), strict=False)
        sizes = [
            size if isinstance(size, int) else axes.get(str(size), usual) for size, usual in pairs
        ]
        shape = shapes.get(port.name, sizes)
        if port.dtype == "float32":
            return np.asarray(generator.standard_normal(shape, np.float32))
        return np.ones(shape, port.dtype)

    try:
        return {p.name: invent(p) for p in ports if not p.optional or p.name in shapes}
    except ValueError as cause:
        raise Error(f"--shape is too large: {cause}") from None


def _time(call: Callable[[], object], seconds: float) -> list[float]:
    """The microseconds that each call took."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _LEAST_CALLS:
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return times
