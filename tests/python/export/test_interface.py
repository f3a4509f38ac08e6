"""Names, free sizes, methods, packed sequences and weights of an exported model."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gate8
from bench.cases import Crnn, GruClassifier, GruWithHidden, PackedClassifier, packed_batch
from exporting import Net, assert_agrees, shapes_of

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


@dataclass
class Extras:
    gain: torch.Tensor
    offset: float


class Flexible(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3)

    def forward(self, x, hidden=None, *, extras, square=False):
        y, state = self.lstm(x, hidden)
        y = y * extras.gain + extras.offset
        return {"y": y * y if square else y, "state": state, "nothing": None}


def test_inputs_take_the_names_of_the_arguments():
    module = Flexible()

    def arguments(steps, batch):
        hidden = torch.randn(1, batch, 3), torch.randn(1, batch, 3)
        return {"x": torch.randn(steps, batch, 4), "hidden": hidden}

    extras = Extras(torch.randn(3), 0.5)
    exported = gate8.export(module, {**arguments(1, 1), "extras": extras, "square": True})
    state = (1, "batch", 3)
    assert shapes_of(exported.inputs) == {
        "x": ("time", "batch", 4),
        "hidden_0": state,
        "hidden_1": state,
        "extras_gain": (3,),
    }
    assert shapes_of(exported.outputs) == {
        "y": ("time", "batch", 3),
        "state_0": state,
        "state_1": state,
    }
    given = arguments(6, 2)
    expected = module(**given, extras=extras, square=True)["y"]
    np.testing.assert_allclose(exported(*given.values(), extras.gain)[0], expected, atol=1e-6)


def test_two_lengths_stay_apart_though_the_example_has_them_equal():
    module = Net(lambda _, x, memory: (x @ memory.mT).softmax(-1) @ memory)
    exported = gate8.export(module, (torch.randn(4, 4, 4), torch.randn(4, 4, 4)))
    assert_agrees(exported, module, torch.randn(2, 3, 5), torch.randn(2, 7, 5))


def test_an_axis_whose_rows_mix_is_not_called_batch():
    module = Net(lambda net, x: net.gru(x)[0], gru=nn.GRU(4, 4))
    assert gate8.export(module, torch.randn(3, 4)).inputs[0].shape == ("time", 4)


def test_a_bare_squeeze_keeps_free_axes_and_a_named_one_fixes_its_axis():
    module = PackedClassifier(classes=3).eval()
    exported = gate8.export(module, packed_batch(18, (1,)))
    assert shapes_of(exported.outputs) == {"output_0": ("batch", 3)}
    assert exported(packed_batch(18, (4,))).shape == (1, 3)
    assert_agrees(exported, module, packed_batch(18))
    step = Net(lambda net, x: net.gru(x)[0].squeeze(1), gru=nn.GRU(4, 4, batch_first=True))
    exported = gate8.export(step, torch.randn(1, 1, 4))
    assert shapes_of(exported.inputs) == {"x": ("batch", 1, 4)}
    assert_agrees(exported, step, torch.randn(3, 1, 4))


def test_shapes_fix_sizes_and_others_follow():
    module, example = GruWithHidden(), (torch.randn(1, 1, 22), torch.zeros(1, 1, 22))
    exported = gate8.export(module, example, shapes={"x": (2, None, 22)})
    assert shapes_of(exported.inputs) == {"x": (2, "time", 22), "hidden": (1, 2, 22)}
    assert_agrees(exported, module, torch.randn(2, 5, 22), torch.randn(1, 2, 22))
    with pytest.raises(gate8.Error, match="x"):
        exported(torch.randn(3, 5, 22), torch.randn(1, 3, 22))


def test_a_method_a_child_or_a_function_is_exported_in_place_of_forward():
    module, batch = PackedClassifier().eval(), packed_batch(18)
    assert_agrees(gate8.export(module, batch, method="evaluate"), module.evaluate, batch)
    x = np.ones((2, 16))
    assert_agrees(
        gate8.export(module, x, method=module.head[1].forward), module.head[1], torch.ones(1, 16)
    )
    with pytest.raises(gate8.Error, match="must use the model that it is handed"):
        gate8.export(module, x, method=lambda _, rows: module.head(rows))
    assert_agrees(gate8.export(module, x, method="head"), module.head, torch.randn(5, 16))
    exported = gate8.export(module, [x], method=lambda net, rows: net.head[1](rows).argmax(1))
    assert [(spec.name, spec.dtype) for spec in exported.inputs] == [("rows", "float32")]
    assert_agrees(exported, lambda rows: module.head[1](rows).argmax(1), torch.randn(5, 16))


def masked_attention(net, x, lengths):
    packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    y, counts = pad_packed_sequence(net.gru(packed)[0], batch_first=True, padding_value=-1)
    inside = torch.arange(y.size(1)) < counts[:, None]
    weights = net.score(y)[..., 0].masked_fill(~inside, -torch.inf).softmax(1)
    return torch.bmm(weights[:, None], y)[:, 0], net.conv(y.mT), y


def sorted_by_hand(net, x, lengths):
    lengths, order = lengths.sort(descending=True)
    packed = rnn.pack_padded_sequence(x[order].transpose(0, 1), lengths.tolist())
    packed = packed._replace(data=packed.data.tanh())
    y, hidden = net.gru(packed)
    y = rnn.pad_packed_sequence(y, total_length=x.size(1))[0]
    return y[:, order.argsort()], hidden[:, order.argsort()]


@pytest.mark.parametrize("forward", [masked_attention, sorted_by_hand])
def test_packing_and_unpacking_inside_forward(forward):
    gru = nn.GRU(4, 3, 2, batch_first=True, bidirectional=True)
    module = Net(forward, gru=gru, score=nn.Linear(6, 1), conv=nn.Conv1d(6, 2, 3, padding=1))
    exported = gate8.export(module, (torch.randn(1, 1, 4), torch.tensor([1])))
    for steps, lengths in [(7, [2, 7, 4]), (9, [3, 1, 5, 5]), (2, [2])]:
        assert_agrees(exported, module, torch.randn(len(lengths), steps, 4), torch.tensor(lengths))


def test_a_packed_argument_and_a_packed_result_are_two_ports_each():
    lstm = gate8.quantize(nn.LSTM(8, 8, proj_size=4))
    exported = gate8.export(lstm, packed_batch(8))
    assert [(spec.name, spec.dtype) for spec in exported.inputs] == [
        ("input", "float32"),
        ("input_lengths", "int64"),
    ]
    batch = packed_batch(8, (1, 6, 3))
    results = exported.run(pad_packed_sequence(batch, batch_first=True))
    y, (_, cell) = lstm(batch)
    padded, lengths = pad_packed_sequence(y, batch_first=True)
    np.testing.assert_array_equal(results["output_0"], padded)
    np.testing.assert_array_equal(results["output_0_lengths"], lengths)
    np.testing.assert_array_equal(results["output_2"], cell)


def records(model):
    return sorted((x.name, x.kind, x.scheme, x.bytes) for x in gate8.report(model).layers)


def test_a_float_export_is_quantized_as_the_module_would_be():
    module, x = Crnn(16, 32, 24, 40).eval(), torch.randn(2, 9, 16)
    quantized = gate8.quantize(module)
    afterwards = gate8.quantize(gate8.export(module, x))
    assert records(afterwards) == records(quantized) == records(gate8.export(quantized, x))
    assert_agrees(afterwards, quantized, x, tolerance=0)


def test_a_model_in_training_is_exported_as_its_conversion():
    x = torch.randn(2, 9, 20)
    training = gate8.prepare_qat(GruClassifier(20, 16), [x])
    assert_agrees(gate8.export(training, x), gate8.convert(training), x, tolerance=0)
    assert training.training


def test_weights_that_are_tied_or_used_twice_are_stored_once():
    def forward(net, tokens):
        return net.head(net.mix(net.mix(net.table(tokens))))

    module = Net(forward, table=nn.Embedding(500, 64), mix=nn.Linear(64, 64))
    module.head = nn.Linear(64, 500, bias=False)
    module.head.weight = module.table.weight
    module, tokens = gate8.quantize(module), torch.randint(500, (2, 3))
    exported = gate8.export(module, tokens)
    assert len(exported.to_bytes()) < 1.15 * (500 + 64) * 64
    assert_agrees(exported, module, tokens, tolerance=0)


def test_a_weight_that_a_function_uses_keeps_its_name():
    module = Net(lambda net, x: functional.linear(x, net.mixing.tanh()))
    module.mixing = nn.Parameter(torch.randn(16, 16))
    [layer] = gate8.report(gate8.export(module, torch.randn(2, 16))).layers
    assert (layer.name, layer.scheme) == ("mixing", "float")


def test_a_product_that_the_module_has_not_met_yet_is_quantized_in_the_export():
    module = gate8.quantize(
        Net(lambda net, x: x @ net.mixing, mixing=nn.Parameter(torch.randn(16, 16)))
    )
    exported = gate8.export(module, torch.randn(2, 16))
    assert_agrees(exported, module, torch.randn(3, 16), tolerance=0)
    assert [record[:3] for record in records(exported)] == [x[:3] for x in records(module)]


def test_the_same_module_gives_the_same_file():
    module, x = gate8.quantize(GruClassifier(20, 16)), torch.randn(1, 3, 20)
    with torch.inference_mode():
        first = gate8.export(module, x.clone())
    assert first.to_bytes() == gate8.export(module, x).to_bytes()
