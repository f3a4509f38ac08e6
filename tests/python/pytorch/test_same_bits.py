"""A module's results do not depend on the kernel set, the threads, the batch or the chunks."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

import gate8
from bench.cases import CASES
from comparing import assert_same_bits
from gate8 import _core
from torch_layers import FAMILIES, options, sequence_layers


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield
    _core.cap_isa(None)
    gate8.set_num_threads(1)


def on_every_machine(model, inputs):
    for name in _core.kernel_sets():
        for threads in (1, 3):
            _core.cap_isa(name)
            gate8.set_num_threads(threads)
            yield copy.deepcopy(model)(*inputs)


def each(state, change):
    return tuple(map(change, state)) if isinstance(state, tuple) else change(state)


@given(st.one_of(*FAMILIES.values()), options)
def test_layers_on_every_kernel_set_and_thread_count(example, options):
    small = gate8.quantize(example.layer, example.calibration(), **options)
    first, *others = on_every_machine(small, example.inputs())
    for other in others:
        assert_same_bits(first, other)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_cases_on_every_kernel_set_and_thread_count(case):
    first, *others = on_every_machine(gate8.quantize(case.build()), case.inputs())
    for other in others:
        assert_same_bits(first, other)


@given(sequence_layers(forms=["packed"]), options)
def test_sequence_alone_and_in_a_packed_batch(example, options):
    small = gate8.quantize(example.layer, example.calibration(), **options)
    batch, *state = example.inputs()
    outputs, final = small(batch, *state)
    for index, (x, y) in enumerate(zip(*map(unpack_sequence, (batch, outputs)), strict=True)):

        def own(tensor, index=index):
            return tensor[:, index]

        assert_same_bits((y, each(final, own)), small(x, *(each(one, own) for one in state)))


@given(sequence_layers(forms=["batch"]), options)
def test_batch_padded_and_packed(example, options):
    small = gate8.quantize(example.layer, example.calibration(), **options)
    x, *state = example.inputs()
    axis = 0 if small.batch_first else 1
    outputs, final = small(pack_sequence(x.unbind(axis)), *state)
    assert_same_bits(small(x, *state), (torch.stack(unpack_sequence(outputs), axis), final))


@given(sequence_layers(bidirectional=False, forms=["batch"]), options, st.integers(1, 4))
def test_sequence_whole_and_in_chunks(example, options, chunk):
    small = gate8.quantize(example.layer, example.calibration(), **options)
    x, *state = example.inputs()
    axis, whole, parts = int(small.batch_first), small(x, *state), []
    for part in x.split(chunk, axis):
        output, *state = small(part, *state)
        parts.append(output)
    assert_same_bits(whole, (torch.cat(parts, axis), *state))


@pytest.mark.parametrize("scheme", ["dynamic", "static"])
def test_crnn_clip_alone_and_beside_a_loud_one_and_a_nan(scheme):
    (case,) = (case for case in CASES if case.name == "crnn")
    small = gate8.quantize(case.build(), case.calibration(), scheme=scheme)
    clip = torch.randn(1, 20, 16)
    together = small(torch.cat([100 * clip, clip, clip * torch.nan]))
    assert_same_bits(small(clip), together[1:2])
    assert together[2].isnan().all()
