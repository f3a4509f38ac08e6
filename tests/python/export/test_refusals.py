"""What a graph cannot hold is never frozen in silence: the message names the line and the cure."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from bench.cases import GruWithHidden
from exporting import Net, assert_agrees, shapes_of

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def loops_by_iteration(net, x):
    return sum(net.cell(frame) for frame in x.unbind(1))


@pytest.mark.parametrize(
    ("forward", "line"),
    [
        (loops_by_iteration, "for frame in x.unbind"),
    ],
)
def test_python_that_depends_on_a_free_size_is_named_with_its_cure(forward, line):
    module = Net(forward, cell=nn.GRUCell(4, 4))
    pattern = rf"test_refusals\.py:\d+ .*{line}.* axis 1 of x.* one step.*\(None, 1, None\)"
    with pytest.raises(gate8.Error, match=pattern):
        gate8.export(module, torch.randn(1, 1, 4))
    exported = gate8.export(module, torch.randn(1, 1, 4), shapes={"x": (None, 3, None)})
    assert_agrees(exported, module, torch.randn(2, 3, 4))


def test_python_that_holds_at_every_size_is_no_obstacle():
    def forward(net, x):
        assert x.size(1) <= 50 and torch.isfinite(x).all()
        if x.size(2) != 2:
            raise ValueError("two channels, please")
        for channel in range(x.size(2)):
            x = x + x[..., channel, None]
        return x * float(net.gain) if net.gain > 0 else x

    module = Net(forward, gain=torch.tensor(3.0))
    exported = gate8.export(module, torch.randn(1, 1, 2))
    assert shapes_of(exported.inputs) == {"x": ("batch", "time", 2)}
    assert_agrees(exported, module, torch.randn(3, 8, 2))


@pytest.mark.parametrize(
    "forward",
    [
        lambda _, x: x if x.sum() > 0 else -x,
        lambda _, x: x * 2 if x.max().item() > 1 else x,
        lambda _, x: torch.from_numpy(x.numpy() * 2),
    ],
)
def test_python_that_depends_on_data_is_named_with_its_cure(forward):
    with pytest.raises(gate8.Error, match=r"test_refusals\.py:\d+ .*lambda.*data.*one step"):
        gate8.export(Net(forward), torch.randn(2, 3))


def test_unsupported_operators_are_listed_all_at_once():
    def forward(_, x):
        spectrum = torch.special.i0(x)
        noisy = spectrum + torch.randn_like(spectrum)
        return functional.dropout(noisy, 0.5).lgamma()

    with pytest.raises(gate8.Error) as refusal:
        gate8.export(Net(forward), torch.randn(2, 8))
    for word in ("i0", "randn_like", "dropout", "lgamma", "test_refusals.py", "method="):
        assert word in str(refusal.value)


def test_a_size_that_an_operator_fixes_is_a_warning():
    module = Net(lambda _, x: functional.adaptive_avg_pool1d(x, x.size(2) // 2))
    with pytest.warns(gate8.QuantizationWarning, match="adaptive_avg_pool1d.*axis 2 of x.* at 6"):
        exported = gate8.export(module, torch.randn(1, 2, 6))
    assert_agrees(exported, module, torch.randn(3, 2, 6))


def test_the_result_is_checked_against_the_module():
    counter = itertools.count(1)
    with pytest.raises(gate8.Error, match="differs from the module.*output_0 is off"):
        gate8.export(Net(lambda _, x: x * 2 ** (next(counter) % 7)), torch.randn(2, 3))


X, HIDDEN = torch.zeros(1, 2, 22), torch.zeros(1, 1, 22)


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        ((X,), {}, r"does not fit the parameters \(x, hidden\)"),
        ((X[..., :5], HIDDEN), {}, "fails on the example"),
        ((X.double(), HIDDEN), {}, "input 'x' is float64"),
        ((X, HIDDEN), {"method": "decode"}, "no such method"),
        ((X, HIDDEN), {"method": lambda net, x, h: "text"}, "only tensors"),
        ((X, HIDDEN), {"output_names": ["y"]}, "returns 2 tensors"),
        ((X, HIDDEN), {"shapes": {"y": (1,)}}, "the inputs are x, hidden"),
        ((X, HIDDEN), {"shapes": {"x": (1, 2)}}, "3 axes"),
        ((X, HIDDEN), {"shapes": {"x": (1, 2, 9)}}, "does not run with 9 on axis 2 of x"),
        ((X, HIDDEN), {"state": {"h": "output_1"}}, "inputs are x, hidden"),
        ((X, HIDDEN), {"state": {"hidden": "h"}}, "outputs are output_0, output_1"),
        ((X, HIDDEN), {"state": {"x": "output_1"}}, "cannot be its next value"),
        ((X, HIDDEN), {"initial_state": "ones"}, '"zeros"'),
        ((X, HIDDEN), {"initial_state": {"hidden": HIDDEN}}, "the state is empty"),
    ],
)
def test_a_wrong_argument_is_explained(example, options, message):
    with pytest.raises(gate8.Error, match=message):
        gate8.export(GruWithHidden(), example, **options)


def test_torchscript_is_refused_by_name():
    with pytest.raises(gate8.Error, match="TorchScript"):
        gate8.export(torch.jit.script(nn.Linear(8, 8)), (torch.zeros(1, 8),))
