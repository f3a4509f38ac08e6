"""Published streaming models in WebAssembly, against the native library called from Python."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from bench import web

from . import models
from .timing import Row, bursts

# The median of some bursts, in microseconds for a frame, once the engine has optimised the code.
_TIME = """
const stream = (await load(given.model)).stream(), outputs = {}, times = [];
for (let burst = 0; burst < 21; burst++) {
  const start = performance.now();
  for (let turn = 0; turn < 8; turn++) for (const frame of given.frames) stream.run(frame, outputs);
  times.push((1000 * (performance.now() - start)) / (8 * given.frames.length));
}
return times.slice(10).sort((a, b) => a - b)[5];
"""


def against_native(wanted: str) -> Iterator[Row]:
    """Needs `make wasm`. The engines take turns, three times."""
    with web.example_page() as page:
        engines: dict[str, Callable[..., float]] = {
            "node": web.in_node,
            "Chromium": partial(web.in_page, page),
        }
        for network, frames in models.networks(wanted):
            model = models.quantized(network)
            times: dict[str, list[float]] = defaultdict(list)
            calls = [{model.inputs[0].name: frame} for frame in frames[:25]]
            native = {"native": models.in_a_cycle(model.stream(), frames[:25])}
            for _ in range(3):
                times["native"] += bursts(native, 7)["native"]
                for name, engine in engines.items():
                    times[name].append(engine(_TIME, model=model.to_bytes(), frames=calls))
            medians = {name: statistics.median(some) for name, some in times.items()}
            others = {"native": medians.pop("native")}
            yield Row(network.name, medians, others)
