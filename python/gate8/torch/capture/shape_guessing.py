"""The shapes of the results of an operator that has no rule."""

from collections.abc import Sequence
from typing import Any

import torch

from gate8.torch.capture import formulas
from gate8.torch.capture.formulas import Formula, Size, value_of
from gate8.torch.capture.program import TensorType, flatten, map_items


def guess_shapes(
    operator: Any, args: Any, kwargs: Any, results: Sequence[tuple[int, ...]]
) -> list[list[Size | None]] | None:
    """Runs the operator on shapes alone, at other sizes.

    A size that keeps its value, or that follows an argument's, is taken to do so always, and the
    caller must have the graph check that. Any other is None. The whole is None if shapes alone do
    not tell, since the data decides.
    """
    given = [x for item in flatten([args, kwargs]) for x in getattr(item, "shape", [item])]
    free = [size for size in given if isinstance(size, Formula)]
    symbols = sorted(formulas.symbols_in(free), key=lambda symbol: symbol.serial)
    values = sorted({symbol.value for symbol in symbols})
    trials = [{x: x.value * (n + 2 * values.index(x.value)) for x in symbols} for n in (2, 3)]
    if _shapes_at(operator, args, kwargs, {x: x.value for x in symbols}) is None:
        return None
    found = [_shapes_at(operator, args, kwargs, trial) for trial in trials] if free else []

    def guess(index: int, axis: int) -> Size | None:
        candidates: list[Size] = [results[index][axis], *free]
        for size in candidates:
            if value_of(size) == results[index][axis] and all(
                shapes and shapes[index][axis] == formulas.substitute(size, trial)
                for shapes, trial in zip(found, trials, strict=False)
            ):
                return size
        return None

    if any(shapes and [*map(len, shapes)] != [*map(len, results)] for shapes in found):
        return [[None] * len(shape) for shape in results]
    return [[guess(i, axis) for axis in range(len(shape))] for i, shape in enumerate(results)]


def _shapes_at(operator: Any, args: Any, kwargs: Any, values: Any) -> list[tuple[int, ...]] | None:
    def concrete(item: Any) -> Any:
        if isinstance(item, TensorType):
            return torch.empty([*map(concrete, item.shape)], dtype=item.dtype, device="meta")
        if isinstance(item, torch.device):
            return torch.device("meta")
        return formulas.substitute(item, values) if isinstance(item, Formula) else item

    try:
        results = operator(*map_items(args, concrete), **map_items(kwargs, concrete))
    except Exception:  # each operator refuses in its own way
        return None
    return [tuple(x.shape) for x in flatten(results) if isinstance(x, torch.Tensor)]
