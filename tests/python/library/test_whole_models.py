"""What the file and the library promise, on models of the kinds and sizes that people deploy."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gate8
from bench import cases, published
from gate8.graph import ports_of
from native import CountedSession, gate8_run


def exported(module, *example, **options):
    return gate8.export(gate8.quantize(module), example, **options)


def inputs_for(model, sizes):
    """Ones, which are also valid lengths and indices."""
    shapes = [[sizes.get(size, size) for size in spec.shape] for spec in model.inputs]
    return [np.ones(shape, spec.dtype) for shape, spec in zip(shapes, model.inputs, strict=True)]


def assert_reserve_covers_smaller_inputs(model):
    free = {size for spec in model.inputs for size in spec.shape if isinstance(size, str)}
    with CountedSession(model) as session:
        session.reserve(*inputs_for(model, dict.fromkeys(free, 33)))
        reserved = session.requests
        for sizes in itertools.product([1, 2, 7, 16, 32, 33], repeat=len(free)):
            session.reset()
            for _ in range(2):
                session.run(*inputs_for(model, dict(zip(sorted(free), sizes, strict=True))))
            assert session.requests == reserved, sizes


@pytest.mark.parametrize("case", cases.CASES[:6], ids=str)
def test_no_case_allocates_after_reserve(case):
    assert_reserve_covers_smaller_inputs(exported(case.build(), *case.inputs()))


@pytest.mark.parametrize("width", [12, 32, 100])
def test_reserving_for_two_sequences_covers_a_lone_one(width):
    model = exported(torch.nn.LSTM(64, width), torch.randn(70, 2, 64))
    with CountedSession(model) as session:
        session.reserve(np.ones((70, 2, 64), "f"))
        reserved = session.requests
        session.run(np.ones((70, 1, 64), "f"))
        assert session.requests == reserved


@pytest.mark.parametrize("network", published.NETWORKS, ids=lambda network: network.name)
def test_a_published_model_allocates_in_its_first_frame_only(data, network):
    model = gate8.quantize(data / network.file, **network.options)
    audio = np.random.default_rng(0).uniform(-0.1, 0.1, 4096).astype(np.float32)
    frames = np.ascontiguousarray(network.frames(data, audio), np.float32)
    expected = published.run_frames(model.stream(), frames)
    with CountedSession(model) as session:
        session.run(frames[0])
        after_first = session.requests
        assert [session.run(frame) for frame in frames[1:]] == [y.tobytes() for y in expected[1:]]
        assert session.requests == after_first
    assert_array_equal(gate8_run(model, [frames], "--stream")[0], expected)


def test_a_long_stream_allocates_once_and_goes_on_in_another_process(tmp_path):
    model = exported(cases.StatefulCell(), torch.randn(1, 128))
    assert model.states
    frames = np.random.default_rng(0).standard_normal((1000, 1, 128), np.float32)
    with CountedSession(model) as session:
        outputs = [session.run(frames[0])]
        after_first = session.requests
        for index in range(1, 100_000):
            outputs[index % 1000 :] = [session.run(frames[index % 1000])]
        assert session.requests == after_first

    stream = model.stream()
    for index in range(99_000):
        stream(frames[index % 1000])
    (tmp_path / "state").write_bytes(stream.save_state())
    (last,) = gate8_run(model, [frames], "--stream", "--load-state", tmp_path / "state")
    assert last.tobytes() == b"".join(outputs)


@pytest.fixture(scope="module")
def crnn():
    module = cases.Crnn(80, 512, 256, 5768)
    return module, exported(module, torch.randn(1, 30, 80))


def test_the_file_of_the_crnn_is_under_27_percent_of_its_float_weights(crnn):
    module, model = crnn
    assert len(model.to_bytes()) < 0.27 * sum(weight.nbytes for weight in module.parameters())


def test_a_file_keeps_the_shape_of_its_example(crnn):
    assert ports_of(gate8.load(crnn[1].to_bytes()).engine)[0][0].example == (1, 30, 80)


def test_memory_is_linear_in_length():
    model = exported(cases.Crnn(16, 32, 24, 40), torch.randn(1, 20, 16))

    def peak(steps):
        with CountedSession(model) as session:
            session.run(np.ones((1, steps, 16), np.float32))
            return session.peak_bytes

    short, middle, long = map(peak, [1000, 10_000, 100_000])
    assert (long - middle) / 90_000 == pytest.approx((middle - short) / 9000, rel=0.05)
