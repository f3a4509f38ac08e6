"""Published models that spend their time in convolutions, on a chunk of frames from Python."""

from collections.abc import Iterator

import numpy as np

from bench.published import Network

from .models import beside_peers
from .timing import Row

_FSMN_STATE = {f"in_cache{index}": f"out_cache{index}" for index in range(4)}

# Each with the shape of one call's features.
NETWORKS = (
    (Network("BeatNet, 50 frames", "beatnet/beatnet_bda.onnx", {}), (1, 50, 272)),
    (Network("FSMN-VAD, 20 frames", "fsmn-vad/fsmnvad-online.onnx", _FSMN_STATE), (1, 20, 400)),
)


def against_peers(wanted: str) -> Iterator[Row]:
    """On random features: no contender's time depends on their values."""
    for network, shape in NETWORKS:
        if wanted in network.name:
            features = np.random.default_rng(0).standard_normal((8, *shape), np.float32)
            yield beside_peers(network, list(features))
