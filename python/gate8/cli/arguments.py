"""The `gate8` command: its arguments, and how it ends. `commands.py` does the work."""

import argparse
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gate8
from gate8.cli import commands
from gate8.errors import Error

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141

_INPUTS_HELP = "a .npy file for each input, in order or as NAME=FILE; or one .npz file of them all"
_CALLS_HELP = "a .npy, .npz, .pt or audio file of inputs, or a folder of such files"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"gate8: error: {message}. See `{self.prog} --help`.\n")


class _Pairs(argparse.Action):
    """Gathers each NAME=VALUE into a dict. `const` converts the value."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, *_: Any
    ) -> None:
        name, equals, value = text.partition("=")
        pairs = dict(getattr(namespace, self.dest) or {})
        if name in pairs:
            raise argparse.ArgumentError(self, f"{name} is given twice")
        try:
            if not (name and equals and value):
                raise ValueError(text)
            pairs[name] = self.const(value)
        except ValueError:
            raise argparse.ArgumentError(self, f"expected {self.metavar}, not {text!r}") from None
        setattr(namespace, self.dest, pairs)


class _StatePairs(_Pairs):
    """The same, or the one word "auto"."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, *_: Any
    ) -> None:
        earlier = getattr(namespace, self.dest)
        if earlier and "auto" in (text, earlier):
            raise argparse.ArgumentError(self, "give either auto or the pairs")
        if text == "auto":
            setattr(namespace, self.dest, text)
        else:
            super().__call__(parser, namespace, text)


def _sizes(text: str) -> tuple[int, ...]:
    sizes = tuple(int(size) for size in text.replace("x", ",").split(","))
    if min(sizes) < 0:
        raise ValueError(text)
    return sizes


def _override(text: str) -> str | dict[str, int | str]:
    if text == "float":
        return text
    settings = dict(setting.split("=") for setting in text.split(","))
    return {name: int(value) if value.isdigit() else value for name, value in settings.items()}


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a time above zero, not {text!r}")


def _add_pairs(parser: Any, flag: str, form: str, convert: Callable[[str], Any], help: str) -> None:
    parser.add_argument(
        flag, action=_Pairs, const=convert, metavar=form, help=f"{help}; may repeat"
    )


def _add_command(
    subparsers: Any, function: commands.Command, example: str
) -> argparse.ArgumentParser:
    """A command is named for its function, and described by that one's docstring."""
    description = function.__doc__ or ""
    parser: argparse.ArgumentParser = subparsers.add_parser(
        function.__name__,
        help=description.partition("\n")[0],
        description=description,
        epilog=f"example: gate8 {function.__name__} {example}",
        allow_abbrev=False,
    )
    parser.set_defaults(command=function)
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument(
        "--carry", action="store_true", help="let a model of whole clips run chunk by chunk"
    )
    onnx = parser.add_argument_group("for ONNX models")
    what = "feed output OUT to input IN on the next call; may repeat. `auto` finds the pairs"
    onnx.add_argument("--state", action=_StatePairs, const=str, metavar="IN=OUT", help=what)
    _add_pairs(onnx, "--fixed", "NAME=VALUE", json.loads, "make an input a constant, as sr=16000")
    return parser


def _add_quantize(subparsers: Any) -> None:
    example = "vad.onnx -o vad.g8 --state state=stateN --fixed sr=16000"
    parser = _add_command(subparsers, commands.quantize, example)
    add = parser.add_argument
    add("model", help="an .onnx file, or a .g8 file in float")
    add("-o", "--output", required=True, metavar="FILE", help="the .g8 (or .onnx) file to write")
    add("--calibration", metavar="DATA", help=f"{_CALLS_HELP}, to fit and check the result")
    add("--scheme", choices=("dynamic", "static"), help="default: chosen on the calibration data")
    add("--weights", type=int, choices=(4, 8, 16), help="bits of each weight (default: 8)")
    add("--activations", type=int, choices=(8, 16), help="bits of each activation (default: 8)")
    add("--min-snr-db", type=float, metavar="DB", help="raise precisions until this close to float")
    add("--strict", action="store_true", help="fail if a layer cannot be quantized")
    what = "for the layers that match: float, or options such as weights=16,scheme=dynamic"
    _add_pairs(parser, "--override", "GLOB=SETTINGS", _override, what)


def _add_inspect(subparsers: Any) -> None:
    parser = _add_command(subparsers, commands.inspect, "vad.g8")
    parser.add_argument("model", help="a .g8 or .onnx file")


def _add_run(subparsers: Any) -> None:
    add = _add_command(subparsers, commands.run, "denoise.g8 noisy.wav -o clean.wav").add_argument
    add("model", help="a .g8 or .onnx file")
    add("inputs", nargs="*", metavar="INPUT", help=f"{_INPUTS_HELP}; or an audio file to stream")
    add("-o", "--output", metavar="PATH", help="a folder of .npy files, an .npz or an audio file")
    add("--stream", action="store_true", help="the first axis counts calls, and state carries on")
    add("--threads", type=int, default=1, metavar="N", help="default: 1")


def _add_compare(subparsers: Any) -> None:
    example = "vad.onnx vad.g8 data.npz --state state=stateN --fixed sr=16000 -o report.html"
    add = _add_command(subparsers, commands.compare, example).add_argument
    add("reference", help="the float model: an .onnx or .g8 file")
    add("quantized", help="the .g8 file that was made from it")
    add("data", help=_CALLS_HELP)
    add("-o", "--output", metavar="FILE", help="also write an HTML page with plots")


def _add_bench(subparsers: Any) -> None:
    parser = _add_command(subparsers, commands.bench, "vad.g8 --shape input=1,576")
    add = parser.add_argument
    add("model", help="a .g8 or .onnx file")
    add("inputs", nargs="*", metavar="INPUT", help=f"{_INPUTS_HELP} (default: random values)")
    _add_pairs(parser, "--shape", "NAME=SIZES", _sizes, "the shape of a random input, as x=1,576")
    add("--seconds", type=_seconds, default=1.0, help="how long to keep calling (default: 1)")
    add("--threads", type=int, default=1, metavar="N", help="default: 1")
    add("--profile", action="store_true", help="also show the time of each node and operator")


def _add_export(subparsers: Any) -> None:
    example = "vad.g8 --c -o firmware --shape input=1,576"
    parser = _add_command(subparsers, commands.export, example)
    parser.add_argument("model", help="a .g8 or .onnx file")
    what = "the .onnx file to write, or with --c the folder"
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help=what)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--onnx", action="store_true", help="ONNX with integer weights, for any runtime (default)")
    form("--exact", action="store_true", help="ONNX that spells out gate8's integer arithmetic")
    form("--c", action="store_true", help="C sources for firmware")
    parser.add_argument("--name", help="with --c: the prefix of files and functions (default: net)")
    _add_pairs(parser, "--shape", "NAME=SIZES", _sizes, "with --c: fix an input, as x=1,576")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gate8",
        description="Quantize, inspect, run and export recurrent networks.",
        epilog="`gate8 COMMAND --help` lists a command's options.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gate8 {gate8.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_add_quantize, _add_inspect, _add_run, _add_compare, _add_bench, _add_export):
        add(subparsers)
    return parser


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    """Unlike `parse_args`, this also takes input files that come after an option."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(words)
    if "inputs" in arguments and not any(word.startswith("-") for word in rest):
        arguments.inputs += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _say(kind: str, message: object) -> None:
    print(f"gate8: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    """Runs the command line `words` (default: the process's own), and returns the exit status."""
    try:
        arguments = _parse(words)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", gate8.QuantizationWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            result = arguments.command(arguments)
        print(result.json() if arguments.json else result.text, flush=True)
    except Error as error:
        _say("error", error)
        return _FAILED
    except MemoryError:
        _say("error", "out of memory. Try smaller inputs.")
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return 0
