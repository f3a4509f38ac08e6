"""`carry=True`: a model of whole clips gives the same results in chunks, or is refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from bench.cases import Crnn, GruClassifier, GruWithHidden, PackedClassifier, packed_batch
from comparing import assert_same_bits, snr_db
from exporting import Net, shapes_of
from streams import streamed

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def causal_convolutions(net, x):
    y = net.padded(functional.pad(x.mT, (4, 0))).relu()
    y = y + net.trimmed(y)[..., :-2]
    y = net.late(y).relu()[..., : x.size(1)]
    y = net.joined(torch.cat([y.new_ones(len(y), 8, 1), y], 2))
    return functional.max_pool1d(functional.pad(y, (2, 0), value=-9), 3, 1).mT


def down_and_up(net, x):
    y = net.lstm(net.down(functional.pad(x.mT, (2, 0))).mT, net.start(len(x)))[0]
    return net.up(y.mT)[..., :-2].mT


def dual_path(net, x):
    batch, steps, _ = x.shape
    y = net.conv(functional.pad(x[:, None], (0, 0, 1, 0))).permute(0, 2, 3, 1)
    y = net.across(y.reshape(batch * steps, 8, 8))[0].reshape(batch, steps, 8, 8)
    y = net.along(y.transpose(1, 2).reshape(batch * 8, steps, 8))[0]
    return y.reshape(batch, 8, steps, 8).transpose(1, 2)


def learned_start():
    hidden = torch.randn(2, 1, 8)
    return lambda batch: (hidden.expand(-1, batch, -1), torch.zeros(2, batch, 8))


STREAMABLE = {
    "causal": lambda: Net(
        causal_convolutions,
        padded=nn.Conv1d(8, 8, 3, dilation=2),
        trimmed=nn.Conv1d(8, 8, 3, padding=2, groups=8),
        late=nn.Conv1d(8, 8, 2, padding=1),
        joined=nn.Conv1d(8, 8, 2),
    ),
    "strided": lambda: Net(
        down_and_up,
        down=nn.Conv1d(8, 8, 4, stride=2),
        lstm=nn.LSTM(8, 8, 2, batch_first=True),
        start=learned_start(),
        up=nn.ConvTranspose1d(8, 8, 4, stride=2),
    ),
    "dual path": lambda: Net(
        dual_path,
        conv=nn.Conv2d(1, 8, (2, 5), padding=(0, 2)),
        across=nn.GRU(8, 4, batch_first=True, bidirectional=True),
        along=nn.GRU(8, 8, batch_first=True),
    ),
}


@pytest.mark.parametrize("kind", STREAMABLE)
def test_chunks_of_any_size_give_the_bits_of_the_whole_clip(kind):
    module = gate8.quantize(STREAMABLE[kind]())
    exported = gate8.export(module, torch.randn(1, 12, 8), carry=True)
    assert exported.inputs[0].shape == ("batch", "time", 8)
    clip = torch.randn(3, 20, 8)
    sizes = [2, 2, 6, 10] if kind == "strided" else [1, 1, 2, 7, 1, 8]
    stream = exported.stream()
    joined = np.concatenate([stream(chunk) for chunk in clip.split(sizes, 1)], 1)
    np.testing.assert_array_equal(joined, module(clip))
    np.testing.assert_array_equal(exported(clip), module(clip))

    streams = [exported.stream() for _ in clip]
    for chunk in clip.split(10, 1):
        results = exported.run_streams(streams, chunk[:, None].unbind())
    np.testing.assert_array_equal([x["output_0"][0] for x in results], module(clip)[:, 10:])
    if kind == "strided":
        with pytest.raises(gate8.Error, match="multiples of 2 frames"):
            stream(clip[:, :3])


@pytest.mark.parametrize("scheme", ["dynamic", "static"])
def test_the_gru_classifier_ends_on_the_bits_of_the_whole_clip(scheme):
    clip = torch.randn(1, 50, 40)
    module = gate8.quantize(GruClassifier(), [clip] if scheme == "static" else None)
    exported = gate8.export(module, clip, carry=True)
    assert shapes_of(exported.states) == dict.fromkeys(
        ["gru.hidden", "gru.hidden_1"], (1, "batch", 128)
    )
    stream = exported.stream()
    frames = [stream(frame) for frame in clip.split(1, 1)]
    logits, steps, final = module(clip)
    np.testing.assert_array_equal(frames[-1][0], logits)
    np.testing.assert_array_equal(np.concatenate([frame[1] for frame in frames], 1), steps)
    np.testing.assert_array_equal(frames[-1][2], final)


def test_shapes_may_fix_the_chunk():
    module, clip = STREAMABLE["causal"](), torch.randn(1, 9, 8)
    exported = gate8.export(module, torch.randn(4, 9, 8), carry=True, shapes={"x": (1, 1, 8)})
    assert shapes_of(exported.inputs) == {"x": (1, 1, 8)}
    assert exported.states[0].shape == (1, 8, 4)
    stream = exported.stream()
    joined = np.concatenate([stream(frame) for frame in clip.split(1, 1)], 1)
    np.testing.assert_allclose(joined, module(clip), atol=1e-5)


def test_packed_chunks_are_carried():
    module = gate8.quantize(PackedClassifier(classes=3))
    stream = gate8.export(module, packed_batch(18), carry=True).stream()
    clip, lengths = torch.randn(2, 6, 18), torch.tensor([4, 6])
    stream(clip[:, :3], [3, 3])
    whole = nn.utils.rnn.pack_padded_sequence(clip, lengths, True, False)
    np.testing.assert_array_equal(stream(clip[:, 3:], lengths - 3), module(whole))


def test_a_model_that_takes_one_step_only_is_carried():
    module = Net(lambda net, x: net.gru(x)[0].squeeze(0), gru=nn.GRU(4, 4))
    stream, clip = (
        gate8.export(module, torch.randn(1, 2, 4), carry=True).stream(),
        torch.randn(5, 2, 4),
    )
    np.testing.assert_allclose([stream(x[None]) for x in clip], module(clip), atol=1e-6)


def after_gru(then, **layers):
    return Net(
        lambda net, x: then(net, net.gru(x)[0]), gru=nn.GRU(8, 8, batch_first=True), **layers
    )


def running_mean(y):
    return y - y.cumsum(1) / torch.arange(1, y.size(1) + 1)[:, None]


def upsampled(net, y):
    return net.conv(functional.interpolate(y.mT, scale_factor=3))[..., ::2].mT


# Each with its delay.
LOOKING_AROUND = {
    "centred convolutions": (lambda: Crnn(8, 8, 8, 4), 4),
    "centred padding": (
        lambda: after_gru(
            lambda net, y: net.conv(functional.pad(y.mT, (1, 1))).mT, conv=nn.Conv1d(8, 8, 3)
        ),
        1,
    ),
    "replicated padding": (
        lambda: after_gru(lambda _, y: functional.pad(y.mT, (1, 0), "replicate")[..., :-1].mT),
        0,
    ),
    "a shift": (
        lambda: after_gru(lambda _, y: y - torch.cat([torch.zeros_like(y[:, :1]), y[:, :-1]], 1)),
        0,
    ),
    "a difference": (lambda: after_gru(lambda _, y: y[:, 1:] - y[:, :-1]), 1),
    "unfolding": (lambda: after_gru(lambda _, y: y.unfold(1, 4, 2).amax(-1)), 1),
    "upsampling": (lambda: after_gru(upsampled, conv=nn.Conv1d(8, 8, 3, padding=1)), 0),
    "a running mean": (lambda: after_gru(lambda _, y: running_mean(y)), 0),
    "a mask and a cast": (lambda: after_gru(lambda _, y: y * (y > 0) + (4 * y).long()), 0),
    "a table of positions": (
        lambda: after_gru(lambda net, y: y + net.places[: y.size(1)], places=torch.randn(64, 8)),
        0,
    ),
}


@pytest.mark.parametrize("kind", LOOKING_AROUND)
def test_what_looks_a_few_frames_around_streams_with_the_least_delay(kind):
    build, delay = LOOKING_AROUND[kind]
    module, clip = build().eval(), torch.randn(2, 40, 8)
    exported = gate8.export(module, torch.randn(1, 6, 8), carry=True)
    assert exported.outputs[0].delay == delay
    assert snr_db(module(clip), exported(clip)) > 100
    assert_same_bits(exported(clip), streamed(exported, clip, exported.chunk))


def test_a_signal_that_outlasts_its_table_of_positions_is_an_error():
    module = LOOKING_AROUND["a table of positions"][0]()
    stream = gate8.export(module, torch.randn(1, 6, 8), carry=True).stream()
    stream(torch.randn(1, 64, 8))
    with pytest.raises(gate8.Error, match=r"net\.places"):
        stream(torch.randn(1, 1, 8))


def limiter(y):
    return y / y.abs().amax((1, 2), keepdim=True).clamp(min=1)


REFUSED = {
    "both.*backwards": lambda: after_gru(
        lambda net, y: net.both(y)[0], both=nn.LSTM(8, 4, batch_first=True, bidirectional=True)
    ),
    "norm.*future frames": lambda: after_gru(
        lambda net, y: net.norm(y.mT), norm=nn.GroupNorm(1, 8)
    ),
    r"y\.mean\(1\).*ReduceMean": lambda: after_gru(lambda _, y: y.mean(1).relu()),
    "amax.*ReduceMax": lambda: after_gru(lambda _, y: limiter(y)),
    "-3:.*future frames": lambda: after_gru(lambda _, y: y[:, -3:].sum(1).argmax(1)),
    "-500:.*future frames": lambda: after_gru(lambda _, y: y[:, -500:]),
    "end of the clip": lambda: after_gru(lambda _, y: y - y[:, -1:]),
    "length of the whole clip": lambda: after_gru(lambda _, y: y / y.size(1)),
    "flip.*backwards": lambda: after_gru(lambda _, y: y.flip(1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_needs_the_whole_clip_is_refused_with_its_line(message):
    with pytest.raises(gate8.Error, match=message):
        gate8.export(REFUSED[message](), torch.randn(1, 6, 8), carry=True)


def test_a_state_that_is_an_input_must_be_paired():
    module, example = GruWithHidden(), (torch.randn(1, 4, 22), torch.zeros(1, 1, 22))
    with pytest.raises(gate8.Error, match="gru.*comes from hidden.*state="):
        gate8.export(module, example, carry=True)
    exported = gate8.export(module, example, carry=True, state={"hidden": "output_1"})
    assert [spec.name for spec in exported.states] == ["hidden"]
