"""`run_streams` gives each stream the bits that it gets alone, as one batch or not."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gate8
from bench import published
from comparing import assert_same_bits
from gate8.graph import Graph, Node, Port
from products import floats


def assert_as_if_alone(model, frames_by_step):
    """Each step lists its streams' inputs; a shorter list leaves the later streams waiting."""
    count = max(map(len, frames_by_step))
    together, apart = ([model.stream() for _ in range(count)] for _ in range(2))
    for frames in frames_by_step:
        results = model.run_streams(together[: len(frames)], frames)
        for result, joined, alone, frame in zip(results, together, apart, frames, strict=False):
            for name, expected in (alone.run(frame) | alone.state).items():
                assert_same_bits((result | joined.state)[name], expected)


def accumulator(*nodes, **constants):
    """Adds `mixed`, which the nodes make of x, to a state whose batch is its second axis."""
    nodes = [*nodes, Node("Add", ["total", "mixed"], ["next"]), Node("Tanh", ["next"], ["y"])]
    state = Port("total", "float32", (2, "batch", 3), next="next")
    ports = [Port("x", "float32", ("batch", 3))], [Port("y", "float32")], [state]
    return gate8.Model(Graph(*ports, constants, nodes).build())


@pytest.mark.parametrize("axis", [1, 0], ids=["rows apart", "rows mix"])
@pytest.mark.parametrize("batches", [[1] * 5, [2] * 5, [1, 3, 2, 1, 1]], ids=str)
def test_streams_never_touch_each_other(axis, batches):
    rng = np.random.default_rng(0)
    model = accumulator(Node("Softmax", ["x"], ["mixed"], {"axis": axis}))
    steps = [[floats(rng, batch, 3) for batch in batches[:count]] for count in (3, 5, 5, 1, 4)]
    steps[2][1][0, 0] = np.nan
    assert_as_if_alone(model, steps)


def test_indices_that_count_across_the_batch_stay_each_streams_own():
    node = Node("MaxPool", ["x"], ["y", "indices"], {"kernel_shape": [2]})
    outputs = [Port("y", "float32"), Port("indices", "int64")]
    model = gate8.Model(
        Graph([Port("x", "float32", ("batch", 1, 4))], outputs, nodes=[node]).build()
    )
    frames = floats(np.random.default_rng(0), 3, 1, 1, 4)
    results = model.run_streams([gate8.Stream(model) for _ in frames], frames)
    for result, frame in zip(results, frames, strict=True):
        assert_same_bits(result["indices"], model.run(frame)["indices"])


def test_a_fault_names_its_stream_and_moves_none():
    nodes = Node("Cast", ["x"], ["index"], {"to": 7}), Node("Gather", ["table", "index"], ["mixed"])
    model = accumulator(*nodes, table=np.arange(4, dtype=np.float32))
    streams, frames = [model.stream() for _ in range(3)], np.ones((3, 1, 3), np.float32)
    model.run_streams(streams, frames)
    frames[2, 0, 1] = 9
    with pytest.raises(gate8.Error, match="stream 2: .*9"):
        model.run_streams(streams, frames)
    with pytest.raises(gate8.Error, match="twice"):
        model.run_streams([streams[0], streams[0]], frames[:2])
    assert all((stream.state["total"] == 1).all() for stream in streams)


def test_threads_serve_thousands_of_streams_in_batches_of_changing_size():
    """A stream goes to another thread in each round, and is called alone or among others."""
    rng = np.random.default_rng(0)
    model = accumulator(Node("Linear", ["x", "weight"], ["mixed"]), weight=floats(rng, 3, 3))
    streams, all_in_one = [model.stream() for _ in range(4000)], model.stream()

    def serve(indices):
        if len(indices) < 10:
            return [streams[index].run(frames[index]) for index in indices]
        return model.run_streams([streams[index] for index in indices], list(frames[indices]))

    with ThreadPoolExecutor(6) as threads:
        for _ in range(3):
            frames, order = floats(rng, len(streams), 1, 3), rng.permutation(len(streams))
            batches = np.split(order, np.sort(rng.choice(len(streams), 150)))
            served = [result["y"] for batch in threads.map(serve, batches) for result in batch]
            assert_same_bits(np.concatenate(served, 1), all_in_one(frames[:, 0])[:, order])


@pytest.mark.parametrize("network", published.NETWORKS, ids=lambda network: network.name)
def test_published_models_step_together_as_they_do_alone(data, network):
    frames = network.frames(data, published.recording(data / "gtcrn/mix.wav")[16000:48000])
    model = gate8.quantize(data / network.file, **network.options)
    assert_as_if_alone(model, [list(frames[step : step + 50 : 5]) for step in range(5)])
