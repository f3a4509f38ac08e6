"""Products that take a weight, in unchanged PyTorch models."""

import copy
import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from bench.cases import Fwfm
from comparing import snr_db
from weight_call_models import (
    CALLS,
    SCHEMES,
    Calling,
    TiedDecoder,
    call_records,
    quantized,
    rows,
    stored_bytes,
)

pytestmark = pytest.mark.filterwarnings(
    "error::gate8.QuantizationWarning",
    "ignore:.*too little to judge",  # a few rows are enough to meet a call
    "ignore:the quantized model is poor",  # at 4 bits
    "ignore:the quantized model takes",  # 16 bits beside a float parameter
)
both_owners = pytest.mark.parametrize("bare", [False, True], ids=["layer", "parameter"])
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def restored(model, fresh):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    fresh.load_state_dict(torch.load(file, weights_only=True))
    return fresh


@both_owners
@every_scheme
@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_quantized_listed_and_kept_by_every_copy(call, bare, scheme):
    model, x = Calling(call, bare), rows()
    small = quantized(model, scheme, [x, rows(), rows()])
    y = small(x)
    assert y.shape == model(x).shape and type(y) is torch.Tensor
    assert 28 < snr_db(model(x), y) < 70
    small(rows(7))
    (record,) = call_records(small)
    expected = "weight-only" if call == "nothing summed" else scheme.replace("qat", "static")
    assert (record.scheme, record.weights) == (expected, 8)
    fresh = restored(small, gate8.quantize(Calling(call, bare)))
    for other in (small, fresh, copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        assert torch.equal(other(x), y) and call_records(other) == [record]


@pytest.mark.parametrize("call", CALLS)
def test_a_call_exports_with_the_same_bits(call):
    small = gate8.quantize(Calling(call, bare=len(call) % 2 == 0), [rows()])
    exported, x = gate8.export(small, (rows(2),)), rows(4)
    assert [record.weights for record in gate8.report(exported).layers][-1] == 8
    if call == "three operands":  # its second sum is in float
        assert snr_db(small(x), exported(x)) > 110
    else:
        assert torch.equal(torch.tensor(exported(x)), small(x))


@every_scheme
def test_the_factorization_machine_runs_unchanged(scheme):
    model, index = Fwfm(rows=200), torch.randint(200, (40, 39))
    small = quantized(model, scheme, [index])
    assert 30 < snr_db(model(index), small(index)) < 70
    (record,) = call_records(small)
    assert (record.kind, record.scheme, record.weights) == ("Einsum", "weight-only", 8)
    assert "no index is summed" in record.reason


@every_scheme
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_table_that_is_also_the_decoder_is_stored_once(scheme, bits):
    model, tokens = TiedDecoder(), torch.randint(300, (4, 9))
    small = quantized(model, scheme, [tokens], weights=bits)
    y = small(tokens)
    for one in (small, restored(small, gate8.quantize(TiedDecoder()))):
        assert torch.equal(one(tokens), y)
        assert stored_bytes(one) < (bits / 32 + 0.07) * stored_bytes(model)
        assert call_records(one)[0].bytes <= 8
    if bits == 8:
        assert gate8.report(gate8.export(small, (tokens,))).bytes <= gate8.report(small).bytes


@every_scheme
def test_a_parameter_that_is_only_a_factor_is_saved_as_integers_alone(scheme):
    small = quantized(Calling("groups", bare=True), scheme, [rows()])
    small(rows())
    assert "w" not in small.state_dict()
    assert torch.equal(restored(small, gate8.quantize(Calling("groups", True))).w, small.w)


@both_owners
@pytest.mark.parametrize("scheme", ["dynamic", "static"])
def test_a_weight_that_is_also_used_in_float_gives_the_same_bits_throughout(bare, scheme):
    model = Calling(
        lambda w, v, x: (x + w[:5]) @ w.t() + functional.conv1d(x.mT, w[..., None]).mT, bare
    )
    x = rows()
    student = gate8.prepare_qat(model, [x], scheme=scheme).eval()
    assert torch.equal(student(x), gate8.convert(student)(x))
    small = gate8.quantize(model, [x] if scheme == "static" else None)
    assert torch.equal(small(x), small(x))
    assert ("keeps w in float" in (call_records(small)[0].reason or "")) == bare


@every_scheme
def test_a_layers_own_function_runs_the_layer(scheme):
    class Causal(nn.Conv1d):
        def forward(self, x):
            return functional.conv1d(x, self.weight, self.bias, padding=2)[..., :-2]

    class Table(nn.Embedding):
        def forward(self, tokens):
            return functional.embedding(tokens, self.weight).mT

    class Head(nn.Linear):
        def forward(self, x):
            return nn.Linear.forward(self, x.mT)

    model = nn.Sequential(Table(50, 16), Causal(16, 8, 3), Head(8, 20))
    tokens = torch.randint(50, (4, 9))
    small = quantized(model, scheme, [tokens])
    schemes = [record.scheme for record in gate8.report(small).layers]
    assert schemes[1:] == [scheme.replace("qat", "static")] * 2
    assert 30 < snr_db(model(tokens), small(tokens)) < 60
    exported = gate8.export(small, (tokens,))
    assert [record.weights for record in gate8.report(exported).layers] == [8, 8, 8]
    assert torch.equal(torch.tensor(exported(tokens)), small(tokens))


class Attending(nn.Module):
    """Parameters that go to layers and to float code, beside one that is a factor."""

    def __init__(self):
        super().__init__()
        self.start, self.query = nn.Parameter(torch.randn(1, 1, 32)), nn.Parameter(torch.randn(32))
        self.places, self.gru = nn.Embedding(9, 32), nn.GRU(32, 32, batch_first=True)

    def forward(self, x):
        start = self.start.to(x.device).expand(-1, x.size(0), -1).contiguous()
        steps, _ = self.gru(x + self.places.weight[:5], start)
        return (steps @ self.query.type_as(x)).softmax(1).unsqueeze(1) @ steps


@every_scheme
def test_a_tracked_weight_serves_every_other_use_too(scheme):
    model, x = Attending(), rows(4)
    small = quantized(model, scheme, [x])
    assert 25 < snr_db(model(x), small(x)) < 60 and len(call_records(small)) == 1
    assert snr_db(small(x), gate8.export(small, (rows(2),))(x)) > 110
    with pytest.raises(gate8.Error, match="already"):
        gate8.quantize(small)


def test_a_checkpoint_from_before_the_first_use_sets_the_bits():
    small, x = gate8.quantize(Calling("operator", bare=True), weights=4), rows()
    fresh = restored(small, gate8.quantize(Calling("operator", bare=True)))
    assert torch.equal(fresh(x), small(x)) and call_records(fresh)[0].weights == 4


@both_owners
def test_loading_replaces_the_calls_of_the_old_weights(bare):
    used, unused = (gate8.quantize(Calling("computed", bare)) for _ in range(2))
    x = rows()
    used(x)
    assert torch.equal(restored(unused, used)(x), unused(x))


def test_a_part_of_a_model_loads_by_itself():
    small, x = gate8.quantize(nn.Sequential(Calling("computed", bare=False)), [rows()]), rows()
    assert torch.equal(restored(small[0], gate8.quantize(Calling("computed", False)))(x), small(x))


@pytest.mark.parametrize(
    "old, new", [(b"{", b"["), (b"torch.Tensor.t", b"torch.load"), (b"24", b"25")]
)
def test_a_damaged_checkpoint_is_refused(old, new):
    saved = gate8.quantize(Calling("operator", bare=True), [rows()]).state_dict()
    key = "weight_calls.matmul_w.description"
    saved[key] = torch.tensor(list(bytes(saved[key]).replace(old, new)), dtype=torch.uint8)
    with pytest.raises(gate8.Error, match="matmul_w does not fit"):
        gate8.quantize(Calling("operator", bare=True)).load_state_dict(saved)


def test_an_edit_of_a_parameter_reaches_its_calls():
    small, x = gate8.quantize(Calling("operator", bare=True)), rows()
    before = small(x)
    small.w.data.mul_(2)
    assert torch.equal(small(x), 2 * before)
    with torch.no_grad():
        torch._foreach_mul_([small.v, small.w], 2)
    assert torch.equal(small(x), 4 * before)
    nn.init.constant_(small.w, 0)
    assert not small(x).any()


@both_owners
@pytest.mark.parametrize("settings", ["float", {"weights": 16, "activations": 16}])
def test_an_override_of_the_weight_holds_for_its_calls(bare, settings):
    model, x = Calling("computed", bare), rows()
    for scheme in SCHEMES:
        small = quantized(model, scheme, [x], overrides={"w" if bare else "layer": settings})
        assert snr_db(model(x), small(x)) > 70
        assert call_records(small)[0].weights == (32 if settings == "float" else 16)


@both_owners
def test_the_search_and_the_comparison_see_calls(bare):
    model, data = Calling("operator", bare), [rows(20)]
    small = gate8.quantize(model, data, min_snr_db=60)
    assert snr_db(model(data[0]), small(data[0])) >= 60
    assert torch.equal(
        restored(small, gate8.quantize(Calling("operator", bare)))(data[0]), small(data[0])
    )
    assert call_records(small)[0].name in str(gate8.compare(model, small, data))


def edited_through_a_view(w, v, x):
    square = w.t() @ w
    square.diagonal().zero_()
    return x @ square


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda w, v, x: x @ functional.dropout(w, 0.5).t(), "random"),
        (edited_through_a_view, "through a view"),
        (lambda w, v, x: x.double() @ w.double().t(), "float64"),
    ],
)
def test_a_call_that_must_stay_float_says_so(call, reason):
    model, x = Calling(call, bare=True), rows()
    small = gate8.quantize(model)
    with pytest.warns(gate8.QuantizationWarning, match=f"w stays float.*{reason}"):
        small(x)
    torch.manual_seed(1)
    expected = model(x)
    torch.manual_seed(1)
    assert torch.equal(small(x), expected)
    (record,) = call_records(small)
    assert record.scheme == "float" and reason in record.reason
    with pytest.raises(gate8.Error, match=reason):
        gate8.quantize(model, [x], strict=True)


def test_a_value_that_depends_on_the_input_is_no_weight():
    def call(w, v, x):
        changed = w.clone()
        changed += x[0, 0]
        return x @ changed.t() + x @ (w * x[0, 1]).t()

    model = Calling(call, bare=True)
    small = gate8.quantize(model)
    for x in (rows(), rows()):
        assert torch.equal(small(x), model(x))
    assert [(one.name, one.kind, one.scheme) for one in gate8.report(small).layers] == [
        ("w", "Parameter", "float")
    ]


def test_a_call_that_calibration_missed_is_dynamic_with_a_warning():
    model = Calling(lambda w, v, x: x @ w.t() if len(x) > 1 else x @ v, bare=True)
    small = gate8.quantize(model, [rows()])
    with pytest.warns(gate8.QuantizationWarning, match="matmul_v"):
        small(rows(1))
    assert [record.scheme for record in call_records(small)] == ["static", "dynamic"]


def test_a_weight_with_endless_forms_stops_gaining_layers():
    model = Calling(lambda w, v, x: x @ (v * x.sum().item()), bare=True)
    small = gate8.quantize(model)
    with pytest.warns(gate8.QuantizationWarning, match="more than 256 forms") as caught:
        results = [(x, small(x)) for x in (rows() for _ in range(260))]
    assert len(caught) == 1 and len(small.weight_calls._modules) == 257
    assert all(snr_db(model(x), y) > 28 for x, y in results)


def test_a_wrong_size_names_the_call():
    small = gate8.quantize(Calling("operator", bare=False))
    with pytest.raises(
        gate8.Error, match=r"layer.weight_calls.matmul_weight: .*size 32 in place of 1"
    ):
        small(torch.randn(3, 1))


def test_threads_may_race_to_the_first_use():
    small, x = gate8.quantize(Calling("computed", bare=False)), rows()
    with ThreadPoolExecutor(4) as pool, torch.inference_mode():
        results = list(pool.map(small, [x] * 8))
    assert all(torch.equal(y, small(x)) for y in results) and len(call_records(small)) == 1


@both_owners
def test_it_works_under_inference_mode_and_compile(bare):
    small, x = gate8.quantize(Calling("computed", bare)), rows()
    with torch.inference_mode():
        y = small(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert torch.equal(torch.compile(small, backend="eager")(x), y)


def test_code_outside_the_model_sees_plain_floats_and_changes_nothing():
    small, x = gate8.quantize(Calling("groups", bare=False), [rows()]), rows()
    before = gate8.report(small).layers
    weight = torch.tensor(small.layer.weight.tolist())
    assert torch.equal(functional.linear(x, small.layer.weight), functional.linear(x, weight))
    assert gate8.report(small).layers == before


@pytest.mark.parametrize(
    "preamble, body",
    [
        ("from torch import matmul as times", "times(x, self.w)"),
        ("def helper(a, b): return a @ b", "helper(x, self.w)"),
        ("import functools; mix = functools.partial(torch.einsum, 'bi,io')", "mix(x, self.w)"),
        ("import operator", "operator.matmul(x, self.w)"),
        ("", "getattr(torch, 'mm')(x, self.w)"),
        ("", "sum([x @ w for w in self.more])"),
    ],
)
def test_a_call_is_found_however_the_code_spells_it(preamble, body):
    namespace = {"torch": torch}
    source = f"""{preamble}
class Net(torch.nn.Module):
    def score(self, x): return {body}"""
    exec(source, namespace)
    model = namespace["Net"]()
    model.w = nn.Parameter(torch.randn(16, 4))
    model.more = nn.ParameterList([torch.randn(16, 4)])
    small = gate8.quantize(model)
    small.score(torch.randn(2, 16))
    assert [record.scheme for record in call_records(small)] == ["dynamic"]


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.gain = nn.Linear(32, 32), nn.Parameter(torch.ones(32))

    def forward(self, x):
        return functional.relu(self.linear(x * self.gain.exp()))


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
def test_a_tracked_parameter_is_a_parameter(start):
    small = start(Plain())
    small(rows())
    assert all(isinstance(one, nn.Parameter) for one in small.parameters())
    assert repr(small.gain) == repr(Plain().gain)
    for made in (nn.Parameter(small.gain), nn.Parameter(2 * small.gain), copy.deepcopy(small.gain)):
        assert type(made) is nn.Parameter


@torch.no_grad()
def test_a_parameter_in_no_product_does_not_stop_the_compiler():
    small, x = gate8.quantize(Plain()), rows()
    assert torch.equal(torch.compile(small, backend="eager", fullgraph=True)(x), small(x))


def test_a_pickle_of_a_part_leaves_out_the_rest():
    small = gate8.quantize(nn.Sequential(Calling("computed", False), nn.Linear(512, 512)))
    x = rows()
    y, data = small[0](x), pickle.dumps(small[0])
    assert len(data) < 512 * 512 / 4 and torch.equal(pickle.loads(data)(x), y)


def test_nothing_runs_that_the_code_only_mentions():
    class Trap:
        def __getattr__(self, name):
            raise AssertionError(name)

    trap = Trap()

    class Mentioning(nn.Linear):
        def unused(self):
            return trap

    assert gate8.report(gate8.quantize(Mentioning(16, 16))).layers[0].weights == 8


@torch.no_grad()
def test_a_view_that_is_kept_follows_its_weight():
    model, x = Calling(lambda w, v, x: x.sum() * w.t(), bare=True), rows()
    small = gate8.quantize(model)
    changes = [
        lambda w: None,
        lambda w: w.mul_(2),
        lambda w: w.t().unsqueeze_(0),
        lambda w: setattr(w, "data", torch.ones(24, 32)),
    ]
    for change in changes:
        for one in (model, small):
            one(x)
            change(one.w)
        assert torch.equal(small(x), model(x))


def test_a_bias_is_left_plain_once_it_has_met_activations():
    small = gate8.quantize(Calling(lambda w, v, x: (x + v) @ w.t(), bare=True))
    small(rows())
    assert type(small.v) is type(copy.deepcopy(small).v) is nn.Parameter


def test_a_call_that_is_repeated_takes_the_short_way(monkeypatch):
    class Indexing(nn.Module):
        def __init__(self):
            super().__init__()
            self.decay, self.conv = nn.Parameter(torch.randn(16, 8)), nn.Conv1d(16, 16, 3)

        def forward(self, x, start):
            x = functional.conv1d(x, self.conv.weight, self.conv.bias, padding=1)
            return self.decay[None, ..., start : start + 4] * x

    model, x = Indexing(), torch.randn(2, 16, 4)
    small = gate8.quantize(model)
    with torch.no_grad():
        for start in (0, 3, 0, 3):
            small(x, start)
        monkeypatch.delattr("gate8.torch.weight_calls.tensors._dispatch")
        for start in (0, 3):
            assert snr_db(model(x, start), small(x, start)) > 35
