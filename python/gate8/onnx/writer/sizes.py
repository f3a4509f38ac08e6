"""Converts the operators that compute with doubles, and the check of a condition on sizes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gate8.errors import Error
from gate8.graph.size_formula import Step, number_of
from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import Converter, GraphNode
from gate8.onnx.writer.weightless import as_it_stands

_RENAMED = {Step.EQ: "Equal", Step.LT: "Less", Step.LE: "LessOrEqual"}


def _requirement(node: GraphNode) -> list[Value]:
    """ONNX has no assertion. This gives 1, or reads out of range in a node named by the message."""
    index = node.input(0).op("Not").cast(np.int64).reshape()
    name = f"{node.name}: {node.attribute('message', 'other sizes are required')}"
    return [node.builder.op("Gather", np.ones(1, np.int64), index, name=name)]


def after_checks(result: Value, checks: Iterable[Value]) -> Value:
    """`result`, made to depend on converted `Require` nodes, so that a runtime keeps them."""
    one = None
    for check in checks:
        one = check if one is None else one * check
    if one is None:
        return result
    return result & one.cast(bool) if result.dtype == bool else result * one.cast(result.dtype)


def _size_formula(node: GraphNode) -> list[Value]:
    stack: list[Value] = []
    program = iter(node.ints("program"))
    for step in map(Step, program):
        op = _RENAMED.get(step, step.name.title())
        if step is Step.INPUT:
            value = node.input(next(program)).reshape()
        elif step is Step.NUMBER:
            value = node.builder.constant(np.float64(number_of(next(program))))
        elif step is Step.TRUNC:
            value = stack.pop().cast(np.int64)
        elif step < Step.ADD:
            value = stack.pop().op(op)
        else:
            right = stack.pop()
            value = stack.pop().op(op, right)
        stack.append(value.cast(np.float64))
    return [stack.pop().cast(node.attribute("dtype", "int64"))]


def _running_sum(node: GraphNode) -> list[Value]:
    settings: dict[str, Any] = dict(node.stored.attributes)
    is_wide = settings.pop("wide", 0)
    if not is_wide or node.input(0).dtype != np.float32:
        return as_it_stands(replace(node, stored=replace(node.stored, attributes=settings)))
    axis = node.input(1).cast(np.int64).reshape()
    sums = node.input(0).cast(np.float64).op("CumSum", axis, **settings)
    if not any(node.outputs[1:]):
        return [sums.cast(np.float32)]
    if (along := node.contents(1)) is None or settings.get("exclusive") or settings.get("reverse"):
        raise Error("its total is written only for a plain sum along a constant axis")
    total = sums.op("Slice", [-1], [np.iinfo(np.int64).max], axis.unsqueeze(0))
    high = total.cast(np.float32)
    rest = (high.op("Abs") < np.inf).where(total - high.cast(np.float64), np.float64(0))
    middle = rest.cast(np.float32)
    low = (rest - middle.cast(np.float64)).cast(np.float32)
    return [sums.cast(np.float32), node.builder.join([high, middle, low], along.item())]


CONVERTERS: dict[str, Converter] = {
    "CumSum": _running_sum,
    "Require": _requirement,
    "SizeFormula": _size_formula,
}
