"""Accuracy and size on real tasks: the tables of docs/guides/accuracy.md.

python -m bench.accuracy schemes|peers|methods|methods4|hour [TASK ...]
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gate8
from bench import accuracy_peers, published
from bench.accuracy_peers import Result
from bench.accuracy_tasks import TASKS, Array, ModuleTask, Outcome, StreamTask, Task, snr_db
from gate8.api import quantize_with
from gate8.options import ALL_METHODS, Method, Options

Column = Callable[[Task, Path], Result]


def _quantize(task: Task, data: Path, calibrated: bool, options: Options) -> list[Any]:
    if isinstance(task, ModuleTask):
        return [quantize_with(task.model, task.calibration if calibrated else None, options)]
    return [
        quantize_with(
            gate8.load(data / network.file, **network.options),
            list(frames) if calibrated else None,
            options,
        )
        for network, frames in zip(task.networks, task.calibration, strict=True)
    ]


def ours(
    task: Task,
    data: Path,
    calibrated: bool = True,
    methods: Method = ALL_METHODS,
    **options: Any,
) -> Result:
    chosen = replace(Options.parse(options, calibrated=calibrated), methods=methods)
    models = _quantize(task, data, calibrated, chosen)
    reports = list(map(gate8.report, models))
    size = sum(one.bytes for one in reports) / sum(one.float_bytes for one in reports)
    if isinstance(task, ModuleTask):
        return task.evaluate(models[0]), size
    return task.evaluate([model.stream() for model in models]), size


def _ablations() -> dict[str, Column]:
    everything = ALL_METHODS
    names = {
        "clipping": Method.CLIP,
        "balancing": Method.BALANCE,
        "rounding": Method.ROUND_FOR_DATA,
    }
    chosen = {"no method": Method(0)}
    chosen |= {f"all but {name}": everything & ~bit for name, bit in names.items()}
    chosen["all"] = everything
    return {
        name: partial(ours, scheme="static", methods=methods) for name, methods in chosen.items()
    }


TABLES: dict[str, dict[str, Column]] = {
    "schemes": {
        "no data": partial(ours, calibrated=False),
        "default": ours,
        "static": partial(ours, scheme="static"),
        "dynamic": partial(ours, scheme="dynamic"),
        "`min_snr_db=40`": partial(ours, min_snr_db=40),
    },
    "peers": {
        "PyTorch dynamic": accuracy_peers.torch_dynamic,
        "ONNX Runtime dynamic": partial(accuracy_peers.ort, static=False),
        "ONNX Runtime static": partial(accuracy_peers.ort, static=True),
    },
    "methods": _ablations(),
    "methods4": {
        "no method": partial(ours, scheme="static", weights=4, methods=Method(0)),
        "all": partial(ours, scheme="static", weights=4),
    },
}
HOUR_SCHEMES = {
    "dynamic": Options.parse({}, calibrated=False),
    "static": Options.parse({"scheme": "static"}, calibrated=True),
}


def _cell(result: Result, reference: Outcome, with_size: bool) -> str:
    if result is None:
        return "n/a"
    outcome, size = result
    parts = [f"{outcome.score:.2f}"]
    if outcome.outputs is not None and reference.outputs is not None:
        parts.append(f"{snr_db(reference.outputs, outcome.outputs):.1f} dB")
    return " / ".join([*parts, f"{size:.0%}"] if with_size else parts)


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def tabulate(table: str, tasks: Iterator[tuple[str, Task]], data: Path) -> None:
    """Each cell has the score, the SNR of the outputs against float, and perhaps the size."""
    columns = TABLES[table]
    _row("task", "float", *columns)
    _row(*["---"] * (2 + len(columns)))
    for name, task in tasks:
        if isinstance(task, ModuleTask):
            reference = task.evaluate(task.model)
        else:
            reference = task.evaluate([network.reference(data) for network in task.networks])
        cells = [
            _cell(one(task, data), reference, table in ("schemes", "peers"))
            for one in columns.values()
        ]
        _row(f"{name} ({task.measure})", f"{reference.score:.2f}", *cells)


def _minutes(system: Any, models: list[Any], audio: Array) -> tuple[Array, Array]:
    """The first and the last of 60 passes over a minute of audio, with the state never reset."""
    streams = [model.stream() for model in models]
    first = system.process(streams, audio)
    for _ in range(58):
        system.process(streams, audio)
    return first, system.process(streams, audio)


def stream_for_an_hour(tasks: Iterator[tuple[str, Task]], data: Path) -> None:
    """Every minute has 20 s of sound, 20 s of zeros, and 20 s of sound again."""
    _row("task", "scheme", "first minute", "last minute")
    _row(*["---"] * 4)
    for name, task in tasks:
        if not isinstance(task, StreamTask):
            continue
        system = next(one for one in published.SYSTEMS if one.name == name)
        sound = np.resize(published.recording(data / "speech/noisy.wav"), 20 * 16000)
        audio = np.concatenate([sound, 0 * sound, sound])
        floats = [gate8.load(data / one.file, **one.options) for one in task.networks]
        expected = _minutes(system, floats, audio)
        for scheme, options in HOUR_SCHEMES.items():
            actual = _minutes(system, _quantize(task, data, scheme == "static", options), audio)
            _row(name, scheme, *(f"{one:.1f} dB" for one in map(snr_db, expected, actual)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*TABLES, "hour"])
    parser.add_argument("tasks", nargs="*", help=f"of {', '.join(TASKS)}; all by default")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / "build/accuracy")
    arguments = parser.parse_args()
    data = Path(
        os.environ.get("GATE8_DATA") or parser.error("set GATE8_DATA: see docs/internals/data.md")
    )
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {min(unknown)}")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    warnings.simplefilter("default", gate8.QuantizationWarning)
    streams = [system.name for system in published.SYSTEMS]
    names = arguments.tasks or (streams if arguments.table == "hour" else list(TASKS))
    tasks = ((name, TASKS[name](data, arguments.cache)) for name in names)
    if arguments.table == "hour":
        stream_for_an_hour(tasks, data)
    else:
        tabulate(arguments.table, tasks, data)


if __name__ == "__main__":
    main()
