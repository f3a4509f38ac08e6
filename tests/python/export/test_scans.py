"""Running results along an axis, at any length."""

import math

import pytest
import torch

import gate8
from exporting import Net, assert_agrees

SCANS = ["logcumsumexp", "cumprod", "cummax", "cummin"]


def scanning(name):
    return Net(lambda _, x: [getattr(x, name)(dim) for dim in (0, 1, -1)])


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_gives_what_pytorch_does(name):
    model = scanning(name)
    exported = gate8.export(model, torch.randn(2, 6, 3))
    for x in (torch.randn(1, 1, 1), torch.randn(3, 200, 5), torch.randn(4, 9, 3).round()):
        assert_agrees(exported, model, x)


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_takes_infinities_and_nan(name):
    edges = torch.tensor([-math.inf, -math.inf, -200, 0, 200, math.inf, math.inf, math.nan, 1])
    model = Net(lambda _, x: getattr(x, name)(1))
    exported = gate8.export(model, torch.randn(2, 6))
    assert_agrees(exported, model, torch.stack([edges, -edges]))


@pytest.mark.parametrize("name", SCANS[1:])
def test_a_scan_takes_integers(name):
    model, x = scanning(name), torch.randint(-3, 4, (2, 6, 3))
    assert_agrees(gate8.export(model, x), model, x, tolerance=0)
