"""Each private PyTorch name that quantizing uses does what gate8 relies on."""

import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.nn.utils import prune

from gate8.torch.internals import eager


def test_base_classes_cover_their_families():
    assert issubclass(nn.BatchNorm2d, eager.BatchNormBase)
    assert issubclass(nn.SyncBatchNorm, eager.BatchNormBase)
    assert issubclass(nn.ConvTranspose1d, eager.ConvBase)


def test_module_call_is_on_the_stack_in_forward():
    class Probe(nn.Module):
        def forward(self):
            return sys._getframe(1).f_code

    assert Probe()() is eager.MODULE_CALL


def test_version_counts_writes():
    x = torch.zeros(2)
    before = eager.version_of(x)
    x.add_(1)
    assert eager.version_of(x) == getattr(x, eager.VERSION) == before + 1


def test_the_backward_pass_is_noticed():
    x, answers = torch.zeros(1, requires_grad=True), [eager.is_in_backward()]
    x.register_hook(lambda _: answers.append(eager.is_in_backward()))
    x.sum().backward()
    assert answers == [False, True]


def test_exporting_is_told_from_compiling():
    class Probe(nn.Module):
        def forward(self, x):
            return x + eager.is_capturing() + eager.is_under_tracer()

    x = torch.zeros(1)
    assert Probe()(x) == 0
    assert torch.compile(Probe(), backend="eager", fullgraph=True)(x) == 1
    assert torch.export.export(Probe(), (x,)).module()(x) == 2


def test_a_functions_body_runs_with_its_subclasses():
    called = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args, kwargs=None):
            called.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    x, weight = torch.ones(2, 1, 4).as_subclass(Logged), torch.ones(12, 4)
    arguments = (x, x, x, 4, 1, weight, None, None, None, False, 0.0, weight[:4], None)
    eager.call_without_dispatch(nn.functional.multi_head_attention_forward, arguments, {})
    assert called.count("linear") == 2 and "multi_head_attention_forward" not in called


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases go through NumPy")
def test_dlpack_exchange_is_a_capsule():
    assert type(eager.DLPACK_EXCHANGE).__name__ == "PyCapsule"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_jit_tracing_is_noticed():
    answers = [eager.is_jit_tracing()]

    def function(x):
        answers.append(eager.is_jit_tracing())
        return x + 1

    torch.jit.trace(function, torch.zeros(1), check_trace=False)
    assert answers == [False, True]


def test_compiler_never_starts_in_a_marked_function():
    graphs = []

    @eager.compiled_only_inline
    def marked(x):
        return x + 1

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compile(marked, backend=backend)(torch.zeros(1))
    assert not graphs
    torch.compile(lambda x: marked(x), backend=backend, fullgraph=True)(torch.zeros(1))
    assert len(graphs) == 1


def test_quantizing_needs_neither_dynamo_nor_the_tracer():
    script = """
import sys, torch, gate8
del torch._C._dynamo.eval_frame.set_code_exec_strategy
gate8.quantize(torch.nn.GRU(8, 8))
assert not {"torch._dynamo", "gate8.torch.internals.tracer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tables_are_the_modules_own():
    module = nn.Module()
    eager.own_parameters(module)["a"] = nn.Parameter(torch.zeros(1))
    eager.own_buffers(module)["b"] = torch.zeros(1)
    eager.own_children(module)["c"] = nn.Linear(1, 1, bias=False)
    assert list(module.state_dict()) == ["a", "b", "c.weight"]


def test_hook_tables_hold_every_kind_of_hook():
    module = nn.ReLU()
    module.register_forward_pre_hook(min)
    module.register_forward_hook(max)
    module.register_full_backward_pre_hook(any)
    module.register_full_backward_hook(all)
    hooks = [hook for table in eager.hook_tables(module) for hook in table.values()]
    assert hooks == [min, max, any, all]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_weight_hooks_run_and_are_removed(wrap):
    layer = wrap(nn.Linear(4, 4)).eval()
    layer(torch.zeros(4))
    expected = layer.weight.detach().clone()
    layer.weight = torch.zeros(4, 4)
    eager.run_weight_hooks(layer)
    torch.testing.assert_close(layer.weight, expected)
    eager.remove_weight_hooks(layer)
    torch.testing.assert_close(layer.weight, expected)
    assert set(layer.state_dict()) == {"weight", "bias"}
    layer.load_state_dict(nn.Linear(4, 4).state_dict())


def test_unwrap_finds_the_users_model():
    model = nn.Linear(2, 2)
    assert eager.unwrap(nn.DataParallel(torch.compile(model, backend="eager"))) is model


@torch.no_grad()
def test_transformer_calls_its_linear_layers_off_the_fused_path():
    calls = []
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    encoder.layers[0].linear1.forward = lambda x: calls.append(x.is_nested) or x
    for module in encoder.modules():
        eager.leave_fused_paths(module)
    encoder(torch.zeros(1, 3, 8), src_key_padding_mask=torch.tensor([[False, False, True]]))
    assert calls == [False]


def test_switches_of_torch_ao_reach_a_registered_class():
    class Switched(nn.Module):
        def disable_observer(self):
            self.was_reached = True

    eager.register_fake_quantizer(Switched)
    assert Switched().apply(torch.ao.quantization.disable_observer).was_reached


def test_plain_code_is_not_being_captured():
    assert not eager.is_capturing()


def test_module_events_come_before_conversion_and_loading():
    events = []

    class Watched(eager.ModuleEvents):
        def before_conversion(self, convert):
            events.append(convert(torch.zeros(1)).dtype)

        def before_loading(self, checkpoint, prefix):
            events.append(prefix)

    nn.Sequential(Watched()).double().load_state_dict({})
    assert events == [torch.float64, "0."]


def test_convolution_events_take_the_place_of_the_product():
    class Replaced(eager.ConvolutionEvents, nn.Conv1d):
        def convolve(self, x, weight, bias):
            return x

    x = torch.zeros(1, 2, 5)
    assert Replaced(2, 3, 3)(x) is x


def test_output_padding_reaches_the_size():
    assert eager.output_padding(nn.ConvTranspose1d(1, 1, 3, 2), torch.zeros(1, 1, 4), [10]) == [1]


def test_flat_weights_are_what_the_kernel_takes():
    class Zeroed(eager.FlatWeightEvents, nn.GRU):
        def flat_weights(self, names):
            return [torch.zeros_like(getattr(self, name)) for name in names]

    layer = nn.GRU(2, 2)
    layer.__class__ = Zeroed
    layer.drop_flat_weights()
    assert not layer(torch.ones(3, 1, 2))[0].any()


def test_functional_call_sets_attributes_from_its_home():
    homes = []

    class Probe(nn.ReLU):
        gain = torch.ones(1)

        def __setattr__(self, name, value):
            homes.append(sys._getframe(1).f_globals["__name__"])
            super().__setattr__(name, value)

    torch.func.functional_call(Probe(), {"gain": torch.zeros(1)}, torch.zeros(1))
    assert homes[-1] == eager.FUNCTIONAL_CALL_HOME


def test_tensor_without_memory_has_a_shape():
    class Hollow(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    assert eager.without_memory(Hollow, (2**20, 2**20), torch.device("cpu")).shape == (2**20, 2**20)


def test_tensors_of_a_tracer_are_known_and_keep_things_alive():
    thing = nn.Module()
    with FakeTensorMode():
        traced = torch.ones(1)
    assert eager.is_traced(traced) and not eager.is_traced(torch.ones(1))
    eager.keep_with_program(traced, thing)
    reference = weakref.ref(thing)
    del thing
    assert reference() is not None


def test_parameter_of_the_subclass_is_plain():
    assert type(nn.Parameter(torch.zeros(2).as_subclass(eager.PlainAsParameter))) is nn.Parameter


def test_the_constructor_of_parameters_asks_a_subclass_to_detach():
    callers = []

    class Probe(torch.Tensor):
        def detach(self):
            callers.append(sys._getframe(1).f_code)
            return super().detach()

    nn.Parameter(torch.zeros(2).as_subclass(Probe))
    assert callers == [eager.PARAMETER_CONSTRUCTOR]


def test_alias_means_the_same_storage():
    x = torch.zeros(4)
    assert eager.is_alias(x[2:], x) and not eager.is_alias(x.clone(), x)


def test_autocast_is_noticed_and_left():
    x = torch.ones(2, 2)
    assert not eager.is_autocasting()
    with torch.autocast("cpu"):
        assert eager.is_autocasting()
        with eager.without_autocast(x.device):
            assert (x @ x).dtype == torch.float32


def test_plain_tensors_skip_a_subclass():
    class Refusing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_arguments):
            raise AssertionError

    x = torch.ones(1).as_subclass(Refusing)
    with eager.plain_tensors():
        assert type(x + 1) is torch.Tensor


def test_direct_apply_keeps_the_backward_pass():
    class Tripled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: 3 * gradient)

    x = torch.ones((), requires_grad=True)
    eager.direct_apply(Tripled)(x).backward()
    assert x.grad == 3


def test_untraced_operations_are_real():
    with FakeTensorMode(), eager.untraced():
        assert not is_fake(torch.ones(1))


def test_assumptions_that_are_false_are_refused():
    assert eager.assume_equal(2, 2) and not eager.assume_equal(2, 3)
    with pytest.raises(RuntimeError):
        eager.assume(False)


def test_every_name_has_a_test():
    tests = Path(__file__).read_text()
    homes = {name: getattr(value, "__module__", None) for name, value in vars(eager).items()}
    ours = [name for name, home in homes.items() if home == eager.__name__ or name.isupper()]
    assert [name for name in ours if name[0] != "_" and f"eager.{name}" not in tests] == []
