"""Published streaming models, frame by frame from Python."""

import os
from collections.abc import Iterator
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gate8
from bench import published
from bench.published import Network, Step

from . import peers
from .timing import Call, Row, side_by_side
from .transforms import FromSamples


def _data() -> Path:
    if not os.environ.get("GATE8_DATA"):
        raise SystemExit("the streaming models need GATE8_DATA: see docs/internals/data.md")
    return Path(os.environ["GATE8_DATA"])


@cache
def _frames(name: str) -> list[Any]:
    """What the network of that name is fed for five seconds of noisy speech."""
    network = next(network for network in published.NETWORKS if network.name == name)
    return list(network.frames(_data(), published.recording(_data() / "gtcrn/mix.wav")[:80_000]))


def quantized(network: Network, calibrated: bool = False, **options: Any) -> Any:
    frames = _frames(network.name) if calibrated else None
    return gate8.quantize(_data() / network.file, frames, **network.options, **options)


def in_a_cycle(step: Step, frames: list[Any]) -> Call:
    return map(step, cycle(frames)).__next__


def networks(wanted: str) -> Iterator[tuple[Network, list[Any]]]:
    return ((one, _frames(one.name)) for one in published.NETWORKS if wanted in one.name)


def beside_peers(network: Network, frames: list[Any]) -> Row:
    quantize = partial(gate8.quantize, _data() / network.file, **network.options)
    ours = {
        "dynamic": quantize(),
        "static": quantize(frames),
        "min_snr_db=40": quantize(frames, min_snr_db=40),
        "float": gate8.load(_data() / network.file, **network.options),
    }
    steps = {name: model.stream() if network.state else model for name, model in ours.items()}
    others = peers.streams(network, _data(), frames[0])
    return side_by_side(
        network.name,
        {name: in_a_cycle(step, frames) for name, step in steps.items()},
        {name: in_a_cycle(step, frames) for name, step in others.items()},
        rounds=21,
    )


def against_peers(wanted: str) -> Iterator[Row]:
    return (beside_peers(network, frames) for network, frames in networks(wanted))


def waveforms(wanted: str) -> Iterator[Row]:
    network = published.GTCRN_STREAM
    if wanted in network.name:
        on_spectra, hop = quantized(network), torch.randn(1, 256) / 10
        on_samples = gate8.export(FromSamples(on_spectra), hop)
        spectrum = torch.view_as_real(torch.fft.rfft(hop, 512))[:, :, None].contiguous()
        yield side_by_side(
            network.name,
            {"from samples": partial(on_samples.stream(), hop.numpy())},
            {"from spectra": partial(on_spectra.stream(), spectrum.numpy())},
            rounds=41,
        )


def silence(wanted: str) -> Iterator[Row]:
    for network, frames in networks(wanted):
        model, zeros = quantized(network), np.zeros_like(frames[0])
        quiet = {"zeros": [zeros], "subnormal values": [zeros + np.float32(1e-40)]}
        ours = {name: in_a_cycle(model.stream(), signal) for name, signal in quiet.items()}
        yield side_by_side(
            network.name, ours, {"speech": in_a_cycle(model.stream(), frames)}, rounds=21
        )


def many_streams(wanted: str) -> Iterator[Row]:
    for network, frames in networks(wanted):
        model, inputs = quantized(network), frames[:64]
        together, apart = ([model.stream() for _ in inputs] for _ in range(2))

        def one_by_one(streams: list[Any] = apart, inputs: list[Any] = inputs) -> object:
            return [stream.run(frame) for stream, frame in zip(streams, inputs, strict=True)]

        ours = {"run_streams": partial(model.run_streams, together, inputs)}
        yield side_by_side(network.name, ours, {"64 calls": one_by_one}, rounds=21)
