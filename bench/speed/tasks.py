"""Einsum, a ranking model, loading a file, and a training step."""

import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.ao import quantization

import gate8
from bench import cases, published

from . import peers
from .timing import Row, side_by_side


def _einsum(name: str) -> Row:
    operands = "btgi,gih->btgh", torch.randn(1, 500, 8, 64), torch.randn(8, 64, 64)
    ours = {"gate8": partial(gate8.einsum, *operands)}
    return side_by_side(
        name, ours, {"PyTorch float32": partial(torch.einsum, *operands)}, rounds=21
    )


def _ranking(name: str) -> Row:
    module, index = cases.Fwfm().eval(), torch.randint(1024, (256, 39))
    model = gate8.load(gate8.export(gate8.quantize(module), (index,)).to_bytes())
    ours = {"gate8": partial(model, index.numpy())}
    return side_by_side(name, ours, {"PyTorch float32": partial(module, index)})


def _loading(name: str) -> Row:
    module, inputs = cases.Crnn().eval(), (torch.randn(1, 300, 80),)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs, small = (Path(folder, name) for name in ("a.g8", "float.onnx", "int8.onnx"))
        gate8.export(gate8.quantize(module), inputs).save(ours)
        theirs.write_bytes(peers.to_onnx(module, inputs))
        small.write_bytes(peers.quantized_by_ort(theirs.read_bytes()))
        others = {
            "ONNX Runtime float32": partial(published.ort_session, theirs),
            "ONNX Runtime int8": partial(published.ort_session, small),
        }
        return side_by_side(name, {"gate8": partial(gate8.load, ours)}, others)


def others(wanted: str) -> Iterator[Row]:
    rows = {
        "einsum btgi,gih->btgh": _einsum,
        "FwFM from its file, batch 256": _ranking,
        "opening the CRNN's file": _loading,
    }
    return (measure(name) for name, measure in rows.items() if wanted in name)


def _train(module: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor) -> None:
    with torch.enable_grad():
        optimizer.zero_grad()
        outputs = module(x)
        (outputs[0] if isinstance(outputs, tuple) else outputs).square().mean().backward()
        optimizer.step()


def _torch_ao_qat(module: nn.Module) -> nn.Module:
    holder = nn.Sequential(module).train()
    holder.qconfig = quantization.get_default_qat_qconfig()
    prepared: nn.Module = quantization.prepare_qat(holder)
    return prepared


def _training_step(
    name: str, ours: Mapping[str, nn.Module], others: Mapping[str, nn.Module], x: Tensor
) -> Row:
    steps = [
        {
            label: partial(_train, module, torch.optim.SGD(module.parameters(), 1e-3), x)
            for label, module in side.items()
        }
        for side in (ours, others)
    ]
    return side_by_side(name, steps[0], steps[1], rounds=7)


def training(wanted: str) -> Iterator[Row]:
    x = torch.randn(100, 32, 256)
    for kind in (kind for kind in (nn.GRU, nn.LSTM) if wanted in kind.__name__):
        ours = {"gate8 QAT": gate8.prepare_qat(kind(256, 256))}
        others: dict[str, nn.Module] = {"PyTorch float32": kind(256, 256)}
        if kind is nn.LSTM:  # torch.ao has no such GRU
            others["torch.ao QAT"] = _torch_ao_qat(kind(256, 256))
        yield _training_step(f"{kind.__name__} 256, 32 x 100", ours, others, x)
    for batch in (32, 256) if wanted in "FwFM" else ():
        module, index = cases.Fwfm(), torch.randint(1024, (batch, 39))
        student: dict[str, nn.Module] = {"gate8 QAT": gate8.prepare_qat(module, [index])}
        yield _training_step(f"FwFM, batch {batch}", student, {"PyTorch float32": module}, index)
