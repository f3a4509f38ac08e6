"""Each private PyTorch name that export uses. After an upgrade, these say which one has changed."""

import math
import threading

import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gate8.torch.capture import formulas
from gate8.torch.internals import capture_flag, eager, size_node, tracer

aten = torch.ops.aten


class Names(tracer.OperatorMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def call(self, operator, args, kwargs):
        self.seen.append(tracer.names_of(operator)[0])
        with tracer.real_arithmetic():
            return operator(*args, **kwargs)


class Algebra:
    apply, resolve = staticmethod(formulas.apply), staticmethod(formulas.resolve)
    value_of, truth_of = staticmethod(formulas.value_of), staticmethod(formulas.truth_of)

    def __init__(self):
        self.asked = []

    def branch(self, expr):
        self.asked.append(repr(expr))
        return formulas.value_of(expr)

    check = specialize = branch


def test_a_mode_gets_whole_operators_and_sets_no_shared_flag():
    x, weight = torch.ones(2, 3), torch.ones(4, 3)
    with tracer.whole_operators(), Names() as mode:
        nn.functional.linear(x, weight)
        assert not is_in_torch_dispatch_mode()
        with eager.untraced():
            x.sin()
    assert mode.seen == ["linear"]


def test_a_mode_computes_with_lazy_conjugates():
    z = torch.tensor([1 + 2j]).conj()
    with Names():
        assert (z + 0).tolist() == [1 - 2j]


def test_pytorch_hands_arithmetic_and_questions_to_the_algebra():
    algebra, symbol = Algebra(), formulas.Symbol("n", 6, ("x", 0), 1)
    size = size_node.symbolic(algebra, symbol)
    x = tracer.ShapeOnlyTensor.of_shape([size, 2], [2, 1], torch.float32)
    algebra.asked.clear()
    assert size_node.expression_of(x.numel()) is symbol * 2
    assert size_node.expression_of(math.ceil(x.shape[0] / 4)) is (symbol + 3) // 4
    assert type(size - size) is int and not algebra.asked
    assert x.shape[0] > 4 and range(size) == range(6)
    assert algebra.asked == ["4 < n", "n"]


def test_the_capture_flag_holds_in_one_thread():
    seen = []
    with capture_flag.capturing(True):
        other = threading.Thread(target=lambda: seen.append(eager.is_capturing()))
        other.start()
        other.join()
        seen.append(eager.is_capturing())
    assert seen == [False, True] and not eager.is_capturing()


def test_views_share_a_storage():
    x = torch.ones(4)
    assert tracer.storage_of(x) == tracer.storage_of(x[2:]) != tracer.storage_of(x.clone())


def test_derived_attributes_are_known():
    layer = prune.identity(nn.GRU(2, 2), "weight_hh_l0")
    keys = {*vars(layer), *dict(layer.named_parameters())}
    derived = {key for key in keys if tracer.is_derived(key, keys)}
    assert {"weight_hh_l0", "_flat_weights"} <= derived and "weight_ih_l0" not in derived


def test_schemas_tell_names_defaults_and_writes():
    assert tracer.names_of(aten.max.dim) == ("max", "dim")
    assert tracer.parameters_of(aten.max.dim) == {"self": None, "dim": None, "keepdim": False}
    assert [*map(tracer.written_by, (aten.add.Tensor, aten.add_.Tensor))] == [(), ("self",)]
    assert tracer.is_keyword_only(aten.add.out, "out")


def test_decompositions_are_found_in_cpp_and_in_python():
    x = torch.tensor([[1.0, 4.0]])
    assert torch.equal(tracer.decomposition_of(aten.fliplr.default)(x), x.flip(1))
    assert torch.equal(tracer.decomposition_of(aten.nansum.default)(x), x.sum())
    assert tracer.decomposition_of(aten.sin.default) is None
