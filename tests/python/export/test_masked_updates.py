"""`x[mask] = f(x[mask])` exports if `f` takes each chosen row by itself, and is refused if not."""

import pytest
import torch
from torch import nn

import gate8
from exporting import Net, assert_agrees


def updating(update, by_rows=False):
    def forward(net, x):
        y, mask = x.clone(), (x[..., 0] if by_rows else x) > 0
        y[mask] = update(net, y, mask)
        return y

    return Net(forward, fc=nn.Linear(16, 16), gain=torch.randn(16))


def in_place(_, x):
    y = x.clone()
    y[y > 0] *= 2
    y[x < 0] = x[x < 0].exp() - 1
    return y


@pytest.mark.parametrize(
    "build",
    [
        lambda: updating(lambda _, x, mask: x[mask].log() * 2),
        lambda: updating(lambda _, x, mask: torch.where(x[mask] > 1, x[mask], (-x)[mask])),
        lambda: updating(lambda net, x, mask: x[mask].tanh() * net.gain, by_rows=True),
        lambda: updating(lambda net, x, mask: net.fc(x[mask]).relu(), by_rows=True),
        lambda: gate8.quantize(updating(lambda net, x, mask: net.fc(x[mask]), by_rows=True)),
        lambda: Net(in_place),
    ],
)
def test_rows_that_are_updated_alone_export(build):
    module = build()
    exported = gate8.export(module, torch.randn(2, 5, 16))
    for x in (torch.randn(3, 40, 16), torch.rand(1, 1, 16), -torch.rand(2, 3, 16)):
        assert_agrees(exported, module, x)


@pytest.mark.parametrize(
    "update",
    [
        lambda _, x, mask: x[mask] - x[mask].mean(),
        lambda _, x, mask: x[mask].cumsum(0),
        lambda _, x, mask: x[mask].flip(0),
        lambda _, x, mask: x[mask] / x[mask].shape[0],
        lambda _, x, mask: x[mask.flip(1)],
        lambda _, x, mask: x[mask] + x[mask.flip(1)],
    ],
)
def test_rows_that_depend_on_the_choice_are_refused(update):
    with pytest.raises(gate8.Error, match="mask.*torch.where"):
        gate8.export(updating(update), torch.randn(2, 5, 16))


def test_an_update_may_stand_in_a_loop():
    def forward(_, x):
        state, states = torch.zeros_like(x[:, 0]), []
        for frame in x.unbind(1):
            state = state + frame
            state[state > 1] -= 1
            states.append(state)
        return torch.stack(states, 1)

    exported = gate8.export(Net(forward), torch.randn(2, 9, 16))
    assert_agrees(exported, Net(forward), torch.randn(3, 31, 16))
