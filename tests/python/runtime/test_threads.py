"""Threads change no bit, survive a fork, and sleep when idle."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits
from products import FLOAT, Precision, floats, layer, product

X = {"x": "float32"}
RECURRENT = {"x": "float32", "lengths": "int64", "hidden": "float32", "cell": "float32"}


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    gate8.set_num_threads(1)


def large(op, precision):
    """An engine and inputs that are worth several threads."""
    rng = np.random.default_rng(0)
    if op == "LSTM":
        products = [product(rng, (256, 64), precision) for _ in range(2)]
        slots = [*products, None, *products[::-1]]
        engine = layer(op, RECURRENT, slots, precision, 3, direction="bidirectional")
        return engine, (floats(rng, 30, 37, 64), rng.integers(0, 31, 37), None, None)
    if op == "Linear":
        return layer(op, X, [product(rng, (300, 200), precision)], precision), (
            floats(rng, 501, 200),
        )
    weights = product(rng, (128, 3, 64), precision, depth=64 if op == "ConvTranspose" else None)
    return layer(op, X, [weights], precision, strides=[2]), (floats(rng, 5, 64, 700),)


@pytest.mark.parametrize("op", ["LSTM", "Linear", "Conv", "ConvTranspose"])
@pytest.mark.parametrize("precision", [FLOAT, Precision(), Precision(16, 16, static=True)], ids=str)
def test_any_thread_count_gives_the_same_bits(op, precision):
    engine, inputs = large(op, precision)
    expected = engine.run(*inputs)
    for threads in (2, 3, 7):
        gate8.set_num_threads(threads)
        for actual, wanted in zip(engine.run(*inputs), expected, strict=True):
            assert_same_bits(actual, wanted)


def test_callers_on_many_threads_share_one_pool():
    engine, inputs = large("Linear", Precision())
    (expected,) = engine.run(*inputs)
    gate8.set_num_threads(3)
    with ThreadPoolExecutor(4) as callers:
        for (actual,) in callers.map(lambda _: engine.run(*inputs), range(24)):
            assert_same_bits(actual, expected)


def test_a_fault_on_any_thread_reaches_the_caller():
    engine, (x, lengths, *state) = large("LSTM", Precision())
    gate8.set_num_threads(4)
    lengths[-1] = 31
    with pytest.raises(gate8.Error, match="length 31"):
        engine.run(x, lengths, *state)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_gets_workers_of_its_own():
    engine, inputs = large("Linear", Precision())
    gate8.set_num_threads(2)
    (expected,) = engine.run(*inputs)
    child = os.fork()
    if not child:
        same = engine.run(*inputs)[0].tobytes() == expected.tobytes()
        os._exit(0 if same and len(os.listdir("/proc/self/task")) == 2 else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_idle_workers_sleep():
    before = set(os.listdir("/proc/self/task"))
    gate8.set_num_threads(5)
    workers = set(os.listdir("/proc/self/task")) - before
    engine, inputs = large("Linear", Precision())
    engine.run(*inputs)

    def states():
        return [Path(f"/proc/self/task/{one}/stat").read_text().split()[2] for one in workers]

    deadline = time.monotonic() + 30
    while states() != ["S"] * 4 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert states() == ["S"] * 4


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", None, 257])
def test_a_wrong_thread_count_is_refused(threads):
    with pytest.raises(gate8.Error, match="from 1 to 256"):
        gate8.set_num_threads(threads)
    assert gate8.get_num_threads() == 1


@pytest.mark.parametrize(
    ("cap", "printed"),
    [("scalar", "scalar"), ("sse9", "GATE8_ISA is 'sse9', which is no kernel set")],
)
def test_the_environment_caps_the_kernel_set(cap, printed):
    command = [sys.executable, "-c", "import gate8; print(gate8.isa())"]
    done = subprocess.run(
        command, env=os.environ | {"GATE8_ISA": cap}, capture_output=True, text=True
    )
    assert printed in done.stdout + done.stderr
