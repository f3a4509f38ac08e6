"""`torch.fft`, the STFT and complex tensors export, and agree with PyTorch at other sizes."""

import pytest
import torch
import torch.nn.functional as F

import gate8
from comparing import assert_same_bits, snr_db
from exporting import Net
from onnx_models import exported, run_ort

WINDOW = torch.hann_window(16) + 0.1
WEIGHTS = torch.view_as_complex(torch.linspace(-1, 2, 72).reshape(6, 6, 2).sin().exp())


def real(results):
    return tuple(torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results)


def assert_exports(function, *shapes):
    """`function` gives several tensors, so that one export serves them all."""
    torch.manual_seed(0)
    module = Net(lambda _, x: real(function(x)))
    model = gate8.export(module, torch.randn(shapes[0]))
    for x in map(torch.randn, shapes):
        for index, (expected, actual) in enumerate(zip(module(x), model(x), strict=True)):
            assert expected.shape == actual.shape, index
            assert snr_db(expected.float().resolve_neg(), actual.astype("f")) > 100, index


def on_complex(function):
    assert_exports(lambda x: function(torch.view_as_complex(x)), (2, 5, 6, 2), (3, 9, 6, 2))


def stft(x, *arguments, **options):
    return torch.stft(x, *arguments, return_complex=True, **options)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_each_fft_takes_its_lengths_axes_and_norms(kind):
    one, two, many = (getattr(torch.fft, kind + ending) for ending in ("", "2", "n"))

    def transforms(z):
        x = z.real if kind in ("rfft", "ihfft") else z
        return (
            *(one(x), one(z.imag), one(x, 9, norm="ortho"), one(x, 4, norm="forward")),
            *(one(x, dim=1, norm="ortho"), two(x), many(x, s=(4, 7), dim=(2, 1), norm="forward")),
        )

    on_complex(transforms)


@pytest.mark.filterwarnings("ignore:.*window|.*return_complex")
def test_stft_takes_all_its_arguments():
    def spectra(x):
        return (
            stft(x, 16),
            stft(x[0], 16, 5, window=WINDOW, normalized=True, pad_mode="constant"),
            stft(x, 21, 4, 16, WINDOW, center=False, onesided=False),
            stft(x, 20, 4, 16, WINDOW, center=False, align_to_window=True),
            stft(x, 20, 7, 11, pad_mode="replicate"),
            stft(torch.complex(x, x.flip(1)), 16, 8, window=WINDOW * (1 + 2j), center=False),
            torch.stft(x, 16, 8, window=WINDOW, return_complex=False),
        )

    assert_exports(spectra, (2, 64), (3, 101))


@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_istft_takes_all_its_arguments():
    def signals(x):
        half, whole = (
            stft(x, 16, 4, window=WINDOW, onesided=one) * (1 + 1j) for one in (True, False)
        )
        return (
            torch.istft(half, 16, window=WINDOW),
            torch.istft(half[0], 16, 6, window=WINDOW, center=False, normalized=True),
            torch.istft(half, 16, 4, window=WINDOW, length=x.shape[1]),
            torch.istft(half, 16, 4, window=WINDOW, length=x.shape[1] + 20),
            half.istft(17, 4, 16, WINDOW, length=30),
            torch.istft(whole, 16, 4, window=WINDOW),
            torch.istft(whole, 16, 4, window=WINDOW, return_complex=True),
        )

    assert_exports(signals, (2, 64), (3, 101))


def test_complex_arithmetic_exports():
    def results(z):
        x, w = z.real, z.flip(1)
        return (
            *(z * w, z / w, z + w, 2 - z, z * x, x / z, z * (1 - 2j), z + 1j, x * 1j, -z.conj()),
            *(z.abs(), z.angle(), x.angle(), z.sgn(), z.exp(), z.log(), z.sqrt(), z**2, z**0.3),
            *(torch.polar(x.abs(), z.imag), torch.complex(x, x[:1]), z.conj().imag, z == w),
            *(z.mean(1), z.sum(), z.cumsum(1), torch.linalg.vector_norm(z, dim=2), 1 / z),
        )

    on_complex(results)


def test_complex_tensors_are_moved_and_chosen_as_real_ones_are():
    def results(z):
        edited = z.clone()
        edited[..., 1:3] = 2j
        return (
            *(z.permute(2, 0, 1), z[:, 1:, ::2], z[..., [4, 0]], z.flatten(1), *z.chunk(2, -1)),
            *(torch.cat([z, z.real], -1), torch.stack([z, z], -1), F.pad(z, (1, 2), value=3)),
            *(torch.where(z.real > 0, z, 1), z.masked_fill(z.imag > 0, 0), torch.ones_like(z)),
            *(z.unfold(1, 2, 1), z.real.to(torch.complex64), torch.fft.fftshift(z, -1), edited),
        )

    on_complex(results)


def test_complex_products_export():
    def results(z):
        chain = torch.einsum("bti,ij,btj->bt", z, WEIGHTS, z.conj())
        layer = F.linear(z, WEIGHTS, WEIGHTS[0])
        return layer, z @ WEIGHTS, z @ z.mH, torch.einsum("bti,btj->bij", z, z), chain

    on_complex(results)


def test_fold_and_unfold_export():
    def results(x):
        settings = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}
        columns = F.unfold(x, **settings)
        frames = x[:, 0].transpose(1, 2)
        signal = F.fold(frames, (1, (x.shape[2] - 1) * 3 + 8), (1, 8), stride=(1, 3))
        return columns, F.fold(columns, x.shape[2:], **settings), signal

    assert_exports(results, (2, 3, 5, 8), (3, 3, 9, 8))


def test_complex_inputs_outputs_and_state_become_pairs():
    def smooth(self, bins):
        self.mean = self.mean * (0.5 + 0.1j) + bins
        return self.mean.conj()

    module = Net(smooth, mean=torch.zeros(1, 5, dtype=torch.complex64))
    frames = torch.randn(3, 1, 5, dtype=torch.complex64)
    model = gate8.export(module, frames[0])
    assert [spec.shape[1:] for spec in (*model.inputs, *model.outputs, *model.states)] == [
        (5, 2)
    ] * 3
    stream = model.stream()
    for frame in frames:
        assert snr_db(real([module(frame)])[0], stream(torch.view_as_real(frame))) > 120


@torch.no_grad()
def test_a_quantized_denoiser_keeps_its_results_in_both_onnx_forms():
    def denoise(self, wave):
        bins = stft(wave, 16, 4, window=WINDOW)
        mask = self.gru(bins.abs().mT)[0].mT
        return torch.istft(bins * mask, 16, 4, window=WINDOW, length=wave.shape[1])

    module = gate8.quantize(Net(denoise, gru=torch.nn.GRU(9, 9, batch_first=True)))
    model, wave = gate8.export(module, torch.randn(1, 64)), torch.randn(2, 101).numpy()
    assert_same_bits(model(wave), run_ort(exported(model, exact=True), {"x": wave})[0])
    close = run_ort(exported(model), {"x": wave})[0]
    assert snr_db(model(wave), close) > 30
    assert snr_db(close, gate8.load(exported(model))(wave)) > 90


def test_an_operator_with_no_complex_form_is_named():
    module = Net(lambda _, x: torch.fft.rfft(x).tanh().abs())
    with pytest.raises(gate8.Error, match="tanh on complex numbers"):
        gate8.export(module, torch.randn(2, 8))
