"""Layer workloads: against the peers, and against themselves at other sizes and thread counts."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

import gate8
from bench import cases

from . import machine, peers
from .timing import Call, Row, side_by_side


@dataclass(frozen=True)
class Workload:
    name: str
    make: Callable[[], nn.Module]
    batch: int
    steps: int  # 0 for a cell, which takes its state as a second input
    features: int

    def instance(self) -> tuple[nn.Module, tuple[Tensor, ...]]:
        torch.manual_seed(0)
        module = self.make().eval()
        if not self.steps:
            return module, tuple(torch.randn(2, self.batch, self.features).tanh())
        time_first = isinstance(module, nn.RNNBase)
        rows = (self.steps, self.batch) if time_first else (self.batch, self.steps)
        return module, (torch.randn(*rows, self.features),)

    def bound(self, module: nn.Module) -> float | None:
        """Of the products alone. A hidden product waits for the step before; others do not."""
        limits, steps = machine.limits(), max(self.steps, 1)
        if limits is None:
            return None
        return sum(
            limits.microseconds(weight.numel(), self.batch, steps)
            if "weight_hh" in name
            else limits.microseconds(weight.numel(), self.batch * steps, 1)
            for name, weight in module.named_parameters()
            if weight.dim() > 1
        )


WORKLOADS = [
    Workload("LSTM 18 to 16, 64 x 100", partial(nn.LSTM, 18, 16), 64, 100, 18),
    Workload("GRUCell 128", partial(nn.GRUCell, 128, 128), 1, 0, 128),
    Workload("GRU 256, 2 layers, 1 x 200", partial(nn.GRU, 256, 256, 2), 1, 200, 256),
    Workload("LSTM 256, 2 layers, 1 x 200", partial(nn.LSTM, 256, 256, 2), 1, 200, 256),
    Workload("GRU 512, 32 x 100", partial(nn.GRU, 512, 512), 32, 100, 512),
    Workload(
        "LSTM 512, both ways, 32 x 100",
        partial(nn.LSTM, 512, 512, bidirectional=True),
        32,
        100,
        512,
    ),
    Workload("CRNN, 1 x 300", cases.Crnn, 1, 300, 80),
]


def _as_model(quantized: nn.Module, inputs: tuple[Tensor, ...]) -> Call:
    return partial(gate8.export(quantized, inputs), *(one.numpy() for one in inputs))


def against_peers(wanted: str) -> Iterator[Row]:
    for workload in (one for one in WORKLOADS if wanted in one.name):
        module, inputs = workload.instance()
        dynamic = gate8.quantize(module)
        ours: dict[str, Call] = {
            "dynamic": _as_model(dynamic, inputs),
            "static": _as_model(gate8.quantize(module, [inputs]), inputs),
            "in PyTorch": partial(dynamic, *inputs),
        }
        others = peers.pytorch(module, inputs) | peers.runtimes(module, inputs)
        row = side_by_side(workload.name, ours, others, rounds=21)
        row.bound = workload.bound(module)
        yield row


def _with_gradients(call: Call) -> None:
    torch.set_grad_enabled(True)
    call()
    torch.set_grad_enabled(False)


def calls_from_pytorch(wanted: str) -> Iterator[Row]:
    """Each takes its state as an argument, and so has the most tensors to pass."""
    for kind in (nn.GRUCell, nn.LSTMCell, nn.GRU, nn.LSTM):
        name = f"{kind.__name__} 128"
        if wanted not in name:
            continue
        module = gate8.quantize(kind(128, 128))
        x, *states = torch.randn(3, *([1, 1] if issubclass(kind, nn.RNNBase) else [1]), 128)
        states = states[: 2 if "LSTM" in name else 1]
        inputs = x, tuple(states) if len(states) == 2 else states[0]
        model = partial(gate8.export(module, inputs), *(one.numpy() for one in (x, *states)))
        call = partial(module, *inputs)
        ours = {"no_grad": call, "with gradients on": partial(_with_gradients, call)}
        yield side_by_side(name, ours, {"gate8.Model": model}, rounds=21)


def _on_threads(threads: int, call: Call) -> None:
    gate8.set_num_threads(threads)
    call()
    gate8.set_num_threads(1)


def _at_once(helper: ThreadPoolExecutor, first: Call, second: Call) -> None:
    pending = helper.submit(first)
    second()
    pending.result()


def two_threads(wanted: str) -> Iterator[Row]:
    """Two copies that share nothing show what the machine's second core is worth."""
    with ThreadPoolExecutor(1) as helper:
        for workload in (one for one in WORKLOADS if wanted in one.name):
            module, inputs = workload.instance()
            # A model plans anew when the threads change, so each side has its own.
            one, two, copy = (_as_model(gate8.quantize(module), inputs) for _ in range(3))
            ours: dict[str, Call] = {
                "two threads": partial(_on_threads, 2, two),
                "half of two copies at once": partial(_at_once, helper, copy, one),
            }
            row = side_by_side(
                workload.name, ours, {"one thread": partial(_on_threads, 1, one)}, rounds=21
            )
            row.ours["half of two copies at once"] /= 2
            yield row


def odd_sizes(wanted: str) -> Iterator[Row]:
    for kind in (nn.GRU, nn.LSTM):
        for width, batch in ((width, batch) for width in (22, 100, 257) for batch in (1, 32)):
            name, even = f"{kind.__name__} {width}, {batch} x 100", -(-width // 16) * 16
            if wanted not in name:
                continue
            odd, rounded = (
                _as_model(gate8.quantize(kind(size, size)), (torch.randn(100, batch, size),))
                for size in (width, even)
            )
            row = side_by_side(name, {"odd": odd}, {f"width {even}": rounded})
            row.scale = (width / even) ** 2
            yield row
