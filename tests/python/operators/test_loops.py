"""Loops in the graph: what they compute, and what is refused."""

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits, snr_db
from gate8.graph.loops import Scanned, begin_loop
from loop_graphs import EXAMPLES, WIDTH, Builder
from native import CountedSession
from node_graphs import floats


@pytest.mark.parametrize("simplify", [False, True])
@pytest.mark.parametrize("name", EXAMPLES)
def test_one_body_serves_any_length(name, simplify):
    example = EXAMPLES[name]
    model = gate8.load(gate8.Model(example.graph().build(simplify=simplify)).to_bytes())
    for batch, time in [(2, 5), (1, 1), (3, 40), (2, 0), (0, 3), (2, 5)]:
        x = floats(batch, time, WIDTH)
        for actual, expected in zip(model.run(x).values(), example.expected(x), strict=True):
            np.testing.assert_allclose(actual, expected, 2e-5, 2e-4, strict=True)


def test_a_steady_run_allocates_nothing():
    with CountedSession(gate8.Model(EXAMPLES["nested"].graph().build())) as session:
        for _ in range(2):
            session.run(floats(2, 9, WIDTH))
        before = session.requests
        session.run(floats(2, 9, WIDTH, seed=1))
        assert session.requests == before


def test_a_body_is_calibrated_reported_and_compared():
    model, x = gate8.Model(EXAMPLES["forward"].graph().build()), floats(4, 50, WIDTH)
    small = gate8.quantize(model, [x], scheme="static")
    [layer] = gate8.report(small).layers
    assert (layer.kind, layer.scheme) == ("Linear", "static")
    closeness = snr_db(model(x)[0], small(x)[0])
    assert 35 < closeness < 70
    comparison = gate8.compare(model, small, [x])
    assert comparison.snr_db["y0"] == pytest.approx(closeness, abs=0.01)
    assert 30 < comparison.layers[0].snr_db < 70


@pytest.mark.filterwarnings("ignore:this model has no state")
@pytest.mark.parametrize("name", EXAMPLES)
def test_streams_that_run_together_get_their_own_bits(name):
    model = gate8.Model(EXAMPLES[name].graph().build())
    inputs = [floats(1, 9, WIDTH, seed=seed) for seed in range(3)]
    results = model.run_streams([model.stream() for _ in inputs], inputs)
    for result, x in zip(results, inputs, strict=True):
        assert_same_bits(list(result.values()), list(model.run(x).values()))


def escaping(b):
    loop = begin_loop(b, [], [Scanned("x")])
    inner = b.op("Neg", loop.slices[0])
    return b.op("Add", loop.end([], [Scanned(inner)]).stacks[0], inner)


def unfinished(b):
    return begin_loop(b, ["x"], count=b.value(2)).current[0]


def crossed(b):
    first, second = (begin_loop(b, ["x"], count=b.value(2)) for _ in range(2))
    return b.op("Add", *(loop.end(loop.current).final[0] for loop in (first, second)))


def shaped_by_the_step(b):
    loop = begin_loop(b, [], count=b.value(2))
    past = b.op("Slice", "x", [0], b.op("Unsqueeze", loop.step, [0]))
    return loop.end([], [Scanned(past)]).stacks[0]


def growing(b):
    loop = begin_loop(b, ["x"], count=b.value(2))
    return loop.end([b.op("Concat", loop.current[0], "x", axis=1)]).final[0]


def uneven(b):
    loop = begin_loop(b, [], [Scanned("x", 0), Scanned("x", 1)])
    return loop.end([], [Scanned(loop.slices[0])]).stacks[0]


def counted(count):
    def build(b):
        loop = begin_loop(b, ["x"], count=b.value(count))
        return loop.end([b.op("Neg", loop.current[0])]).final[0]

    return build


def too_deep(b):
    loops = [begin_loop(b, ["x"], count=b.value(1)) for _ in range(9)]
    value = loops[-1].current[0]
    for loop in reversed(loops):
        [value] = loop.end([value]).final
    return value


def endless(b):
    loop = begin_loop(b, [b.op("ReduceMax", "x")])
    return loop.end(loop.current, go_on=b.value(True)).final[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (escaping, "read outside the loop"),
        (unfinished, "has no end"),
        (crossed, "does not match"),
        (shaped_by_the_step, "changes from step to step"),
        (growing, r"from float32 \(2, 5, 8\) into float32 \(2, 10, 8\)"),
        (uneven, "has 2 steps, but runs along axis 1"),
        (counted(-1), "cannot have -1 steps"),
        (counted(2**24 + 1), "the limit is 16777216"),
        (too_deep, "at most 8 deep"),
        (endless, r"steps of 16777217 is out of range"),
    ],
)
def test_a_bad_loop_is_refused(build, message):
    b = Builder()
    with pytest.raises(gate8.Error, match=message):
        b.finish(build(b)).build().run(floats(2, 5, WIDTH))
