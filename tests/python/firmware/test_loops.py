"""Loops in exported C give the desktop's bits."""

import pytest

import firmware_harness as harness
import gate8
from gate8.graph import Port
from gate8.graph.loops import Scanned, begin_loop
from loop_graphs import EXAMPLES, WEIGHT, WIDTH, Builder
from node_graphs import floats

CALLS = [(floats(2, 5, WIDTH, seed=seed),) for seed in range(3)]
SANITIZED = "-fsanitize=address,undefined"


@pytest.mark.parametrize("name", ["limited", "swapping", "nested", "stopping"])
def test_a_loop_runs_in_exported_c(name, tmp_path):
    model = gate8.Model(EXAMPLES[name].graph().build())
    model.export_c(tmp_path / "c")
    harness.run_stream(model, tmp_path / "c", harness.GCC, CALLS, SANITIZED)


def test_state_that_every_step_reads_is_overwritten_only_after_the_loop(tmp_path):
    b = Builder()
    state = b.fresh("state")
    loop = begin_loop(b, [state], [Scanned("x", 1)])
    driven = b.op("Add", b.op("Linear", loop.current[0], WEIGHT), loop.slices[0])
    end = loop.end([b.op("Tanh", b.op("Add", driven, state))], [Scanned(driven, 1)])
    b.graph.states.append(Port(state, "float32", ("batch", WIDTH), next=end.final[0]))
    model = gate8.quantize(gate8.Model(b.finish(end.stacks[0]).build()))
    assert model.export_c(tmp_path / "c").multiply_adds == 2 * 5 * WIDTH * WIDTH
    harness.run_stream(model, tmp_path / "c", harness.M4, CALLS, "-O1")
