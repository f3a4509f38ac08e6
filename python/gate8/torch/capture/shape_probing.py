"""Finds the axes that may vary, by calling the module at other sizes.

A trace alone cannot tell an axis that a layer fixes from one that a Python loop freezes. So it is
made from a sample in which every axis that can grow has grown, each to a size of its own; if the
code then needs such a size as a plain number, the trace would freeze it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice, product
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from gate8.errors import Error
from gate8.torch.capture.entry_point import CallResult, EntryPoint, Tensors

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]

_MOST_TRIALS = 48  # for one axis at one size


class Axis(NamedTuple):
    """One axis of an input or of a piece of state."""

    tensor: str
    number: int

    def size_in(self, sample: Mapping[str, Tensor]) -> int:
        return sample[self.tensor].shape[self.number]


Group: TypeAlias = Sequence[Axis]  # axes that change together


def axes_of(sample: Mapping[str, Tensor]) -> list[Axis]:
    return [Axis(name, number) for name, x in sample.items() for number in range(x.ndim)]


def stretched(tensor: Tensor, axis: int, size: int) -> Tensor:
    """Repeats or drops slices evenly, so that indices stay valid and sorted values sorted."""
    had = tensor.shape[axis]
    if not had:
        return tensor.new_zeros([*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]])
    return tensor.index_select(axis, torch.arange(size) * had // max(size, 1))


def randomized(sample: Mapping[str, Tensor], seed: int) -> Tensors:
    """Other floats of the same sign and range, with no two rows alike; noise in place of zeros."""
    generator = torch.Generator().manual_seed(seed)

    def vary(x: Tensor) -> Tensor:
        noise = torch.rand(x.shape, generator=generator)
        return x * (1 - noise / 2) if x.any() else noise - 0.5

    return {name: vary(x) if x.is_floating_point() else x for name, x in sample.items()}


def resizings(sample: Tensors, group: Group, size: int) -> Iterator[Tensors]:
    """The sample at another size: first with whatever may be lengths made to fit, then without."""
    had, plain = group[0].size_in(sample), dict(sample)
    for name, number in group:
        plain[name] = stretched(plain[name], number, size)
    lengths = {
        name: torch.linspace(size, (size + 1) // 2, len(x)).to(x.dtype)
        for name, x in sample.items()
        if x.ndim == 1 and x.dtype in (torch.int32, torch.int64) and Axis(name, 0) not in group
        if len(x) and 1 <= x.min() <= x.max() <= had
    }
    if lengths:
        yield plain | lengths
    yield plain


@dataclass(frozen=True)
class AcceptedSample:
    """A sample that the module accepts."""

    sample: Tensors
    group: Group
    result: CallResult

    def elements(self) -> int:
        return sum(output.numel() for output in self.result.outputs.values())


class ShapeProbe:
    """Tries the module at other sizes than the example's."""

    def __init__(self, entry: EntryPoint, pairs: Mapping[str, str], outputs: Tensors) -> None:
        """`pairs` names the inputs that are state, and which of the example's `outputs` follow."""
        self.entry, self.pairs = entry, pairs
        states = {entry.state_names()[name]: x for name, x in entry.state.layout.states.items()}
        self.example = entry.inputs | {name: state.initial for name, state in states.items()}
        self.growing = [Axis(name, a) for name, state in states.items() for a in state.growing]
        self.growing += [
            axis
            for axis in axes_of({name: self.example[name] for name in pairs})
            if axis.size_in(self.example) != outputs[pairs[axis.tensor]].shape[axis.number]
        ]
        # The other sizes of a state that the module was given are its own, and do not follow.
        self._adjustable = [
            axis
            for axis in axes_of(self.example)
            if axis not in self.growing
            if axis.tensor in entry.inputs
            or states[axis.tensor].made_on_first_call
            or axis.size_in(self.example) == 1
        ]
        self.leading = [axis for axis in axes_of(entry.inputs) if axis.tensor not in pairs]
        self.fixed: set[Axis] = set()

    def fix(self, sizes: Mapping[Axis, int]) -> None:
        """Fix these axes, and bring the example to these sizes."""
        for axis, size in sizes.items():
            if axis.size_in(self.example) != size:
                settled = {other for other in sizes if sizes[other] != size} | self.fixed
                trial = self._move(self.example, axis, size, settled)
                if trial is None:
                    raise Error(
                        f"shapes=: the model does not run with {size} on axis {axis.number} of "
                        f"{axis.tensor}. Pass an example of the shapes that you want."
                    )
                self.example = trial.sample
            self.fixed.add(axis)

    def grow(self) -> tuple[Tensors, list[Group]]:
        """A sample to trace, and the axes in which it differs from the example."""
        sample, groups = dict(self.example), []
        settled = set(self.fixed)
        # An axis of 1 multiplies the work of every later call when it grows, so those go last.
        for seed in sorted(self.leading, key=lambda axis: axis.size_in(self.example) == 1):
            if seed in settled:
                continue
            trials = (self._move(sample, seed, size, settled) for size in other_sizes(sample, seed))
            if trial := next(filter(None, trials), None):
                sample = trial.sample
                groups.append(trial.group)
                settled.update(trial.group)
        if growing := [axis for axis in self.growing if axis not in self.fixed]:
            trial = self.attempt(sample, growing, other_sizes(sample, growing[0])[0])
            sample = trial.sample if trial else sample
        return sample, groups

    def attempt(self, sample: Tensors, group: Group, size: int) -> AcceptedSample | None:
        """The sample with these axes at `size`, if the module accepts that."""
        for resized in resizings(sample, group, size):
            if result := self.accepts(resized):
                return AcceptedSample(resized, group, result)
        return None

    def accepts(self, sample: Tensors) -> CallResult | None:
        """The module's result, if it runs and its state keeps its shape."""
        try:
            result = self.entry.run(sample)
        except Exception:  # whatever the user's code raises, it does not take this size
            return None
        following = result.states | {name: result.outputs[out] for name, out in self.pairs.items()}
        kept = all(
            state.ndim == sample[name].ndim
            and all(
                axis in self.growing or axis.size_in(sample) == axis.size_in(following)
                for axis in axes_of({name: state})
            )
            for name, state in following.items()
        )
        return result if kept else None

    def _move(
        self, sample: Tensors, seed: Axis, size: int, settled: set[Axis]
    ) -> AcceptedSample | None:
        """Move one axis, and with it as many others of its size as the module lets follow."""
        options: dict[str, list[tuple[int, ...]]] = {}
        for name in sample:
            alike = [
                axis.number
                for axis in self._adjustable
                if axis.tensor == name and axis not in settled and axis != seed
                if axis.size_in(sample) == seed.size_in(sample)
            ]
            if alike and name != seed.tensor:
                square = [tuple(alike[-2:])] if len(alike) > 1 else []  # an attention mask
                alike.sort(key=lambda number: number != seed.number)
                options[name] = [(number,) for number in alike] + square
        tried = set()
        for choices in _choices(options, sample):
            groups = [
                (seed, *(Axis(name, number) for name in choice for number in choice[name]))
                for choice in islice(choices, _MOST_TRIALS)
            ]
            trials = [self.attempt(sample, group, size) for group in groups if group not in tried]
            tried.update(groups)
            if found := [trial for trial in trials if trial]:
                # A wrong pairing may still run, by broadcasting; its results are then larger.
                return min(found, key=lambda trial: (trial.elements(), -len(trial.group)))
        return None


def _choices(
    options: dict[str, list[tuple[int, ...]]], sample: Tensors
) -> Iterator[Iterable[dict[str, tuple[int, ...]]]]:
    """Ways to pick axes of the other tensors, in rounds: the likely ones first."""
    kinds = {(sample[name].shape, tuple(picks)): picks for name, picks in options.items()}

    def by_kind(extra: list[tuple[int, ...]]) -> Iterator[dict[str, tuple[int, ...]]]:
        for picks in product(*(picks + extra for picks in kinds.values())):
            chosen = dict(zip(kinds, picks, strict=True))
            yield {name: chosen[sample[name].shape, tuple(options[name])] for name in options}

    yield by_kind([])  # all follow, and tensors of one shape do the same
    yield [*islice(by_kind([()]), _MOST_TRIALS - 1), {}]
    each = product(*([*picks, ()] for picks in options.values()))
    yield (dict(zip(options, picks, strict=True)) for picks in each)


def other_sizes(sample: Mapping[str, Tensor], axis: Axis) -> list[int]:
    """Sizes to try for an axis: a new one; double, for strides; half, for a limit on length."""
    had, taken = axis.size_in(sample), {size for x in sample.values() for size in x.shape}
    new = (size for size in count(had + (4 if had > 1 else 2)) if size not in taken and size % 2)
    return [next(new), *([2 * had, had // 2] if had > 3 else [2 * had] if had > 1 else [next(new)])]


def read_shapes(shapes: Shapes | None, inputs: Tensors) -> dict[Axis, int]:
    """The sizes that `shapes=` fixes."""
    if not isinstance(shapes, Mapping | None):
        raise Error('shapes= takes a dict by input name, such as {"x": (1, None, 40)}')
    sizes = {}
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise Error(f"shapes= names {name!r}, but the inputs are {', '.join(inputs)}")
        if not isinstance(shape, Sequence) or len(shape) != inputs[name].ndim:
            raise Error(
                f"shapes= gives {shape!r} for {name}, which has {inputs[name].ndim} axes. Give a "
                "size for each, or None to leave it free."
            )
        for number, size in enumerate(shape):
            if size is None or isinstance(size, str) or size == -1:
                continue
            if not hasattr(size, "__index__") or size < 1:
                raise Error(f"shapes= gives the size {size!r} for {name}. Use 1 or more, or None.")
            sizes[Axis(name, number)] = int(size)
    return sizes
