"""gate8's FFT in ONNX's operators, one rounding to a node. It follows `src/ops/spectral/fft_run.c`.

Every value here is a matrix with a row for each frame, unless a function says otherwise.
"""

from dataclasses import dataclass

import numpy as np

from gate8 import _core
from gate8.graph import Array
from gate8.onnx.writer.expressions import Value


@dataclass(frozen=True)
class Plan:
    """See `g8_fft_plan`. A table of factors is [2, count], and empty where it is not needed."""

    points: int
    rows: int
    columns: int
    passes_before: int
    passes: list[Array]  # the twiddle factors of each: [groups, radix - 1, 2]
    twiddles: Array
    untangling: Array
    chirp: Array
    filter: Array


@dataclass(frozen=True)
class Complex:
    """Complex numbers, as two values."""

    real: Value
    imaginary: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, factor: float) -> "Complex":
        return Complex(self.real * factor, self.imaginary * factor)

    def times(self, factors: Array) -> "Complex":
        """The product with constants, whose first axis holds the two parts."""
        real, imaginary = map(np.ascontiguousarray, factors)
        return Complex(
            self.real * real - self.imaginary * imaginary,
            self.real * imaginary + self.imaginary * real,
        )

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imaginary)

    def swapped(self) -> "Complex":
        return Complex(self.imaginary, self.real)

    def each(self, op: str, *operands: list[int], **attributes: object) -> "Complex":
        """Applies an operator to both parts."""
        parts = self.real, self.imaginary
        return Complex(*(part.op(op, *operands, **attributes) for part in parts))

    def pick(self, columns: range) -> "Complex":
        """Some of the columns, in either direction."""
        end = columns.stop if columns.stop >= 0 else -(2**62)
        return self.each("Slice", [columns.start], [end], [1], [columns.step])


def _join(pieces: list[Complex], axis: int) -> Complex:
    builder = pieces[0].real.builder
    return Complex(
        builder.join([piece.real for piece in pieces], axis),
        builder.join([piece.imaginary for piece in pieces], axis),
    )


def _turn_both_ways(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """a - i * b and a + i * b."""
    return (
        Complex(a.real + b.imaginary, a.imaginary - b.real),
        Complex(a.real - b.imaginary, a.imaginary + b.real),
    )


def _butterfly(x: list[Complex]) -> list[Complex]:
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if len(x) == 3:
        total = x[1] + x[2]
        return [x[0] + total, *_turn_both_ways(x[0] - total * 0.5, (x[1] - x[2]) * 0.866025404)]
    if len(x) == 4:
        even, odd = x[0] + x[2], x[1] + x[3]
        first, third = _turn_both_ways(x[0] - x[2], x[1] - x[3])
        return [even + odd, first, even - odd, third]
    cos1, cos2, sin1, sin2 = 0.309016994, -0.809016994, 0.951056516, 0.587785252
    sum1, sum2, difference1, difference2 = x[1] + x[4], x[2] + x[3], x[1] - x[4], x[2] - x[3]
    first, fourth = _turn_both_ways(
        x[0] + sum1 * cos1 + sum2 * cos2, difference1 * sin1 + difference2 * sin2
    )
    second, third = _turn_both_ways(
        x[0] + sum1 * cos2 + sum2 * cos1, difference1 * sin2 - difference2 * sin1
    )
    return [x[0] + sum1 + sum2, first, second, third, fourth]


def _passes(x: Complex, passes: list[Array], size: int) -> Complex:
    for twiddles in passes:
        groups, radix = twiddles.shape[0], twiddles.shape[1] + 1
        x = x.each("Reshape", [-1, radix * groups, 1, size // (radix * groups)])
        y = _butterfly([*map(Complex, x.real.split(radix, 1), x.imaginary.split(radix, 1))])
        if groups > 1:
            y[1:] = map(Complex.times, y[1:], twiddles.transpose(1, 2, 0)[..., None, None])
        x = _join(y, 2)
    return x.each("Reshape", [-1, size])


def _core_fft(plan: Plan, x: Complex) -> Complex:
    size = plan.rows * plan.columns
    x = _passes(x, plan.passes[: plan.passes_before], size).times(plan.twiddles)
    x = x.each("Reshape", [-1, plan.rows, plan.columns]).each("Transpose", perm=[0, 2, 1])
    return _passes(x, plan.passes[plan.passes_before :], size)


def _transform(plan: Plan, x: Complex) -> Complex:
    if not plan.chirp.size:
        return _core_fft(plan, x)
    x = x.times(plan.chirp).each("Pad", [0, 0, 0, plan.rows * plan.columns - plan.points])
    x = _core_fft(plan, _core_fft(plan, x).times(plan.filter).swapped()).swapped()
    return x.pick(range(plan.points)).times(plan.chirp)


def _untangled(plan: Plan, x: Complex) -> list[Complex]:
    """The bins between the first and the last, if there are any."""
    if plan.points == 1:
        return []
    a, b = x.pick(range(1, plan.points)), x.pick(range(plan.points - 1, 0, -1)).conjugate()
    return [(a + b) * 0.5 + (a - b).times(plan.untangling)]


def _as_complex(real: Value) -> Complex:
    return Complex(real, real.builder.zeros(real.op("Shape")))


def _from_pairs(x: Value, count: int) -> Complex:
    return Complex(*(part.squeeze(2) for part in x.reshape(-1, count, 2).split(2)))


def _to_pairs(x: Complex) -> Value:
    return x.real.builder.join([x.real.unsqueeze(2), x.imaginary.unsqueeze(2)], 2)


def _with_real_first(x: Complex, count: int) -> Complex:
    return _join([_as_complex(x.real.slice(1, 0, 1)), x.pick(range(1, count))], 1)


def _real_forward(plan: Plan, x: Value, length: int) -> Complex:
    if length % 2:
        bins = _transform(plan, _as_complex(x.reshape(-1, length)))
        return _with_real_first(bins, length // 2 + 1)
    paired = _transform(plan, _from_pairs(x, plan.points))
    first = paired.pick(range(1))
    low, high = first.real + first.imaginary, first.real - first.imaginary
    return _join([_as_complex(low), *_untangled(plan, paired), _as_complex(high)], 1)


def _real_inverse(plan: Plan, bins: Complex, length: int) -> Value:
    scale = float(np.float32(1) / np.float32(plan.points))
    if length % 2:
        lower = _with_real_first(bins.conjugate(), length // 2 + 1)
        whole = _join([lower, bins.pick(range(length // 2, 0, -1))], 1)
        return _transform(plan, whole).real * scale
    low, high = bins.real.slice(1, 0, 1), bins.real.slice(1, plan.points, plan.points + 1)
    first = Complex(low + high, high - low) * 0.5
    paired = _join([first, *_untangled(plan, bins.conjugate())], 1)
    return _to_pairs(_transform(plan, paired).conjugate() * scale)


def dft(x: Value, length: int, *, is_real: bool, inverse: bool) -> Value:
    """The elements of a DFT node's output, in order but in any shape."""
    plan = Plan(*_core.fourier.plan(length, is_real))
    if is_real and inverse:
        return _real_inverse(plan, _from_pairs(x, length // 2 + 1), length)
    if is_real:
        return _to_pairs(_real_forward(plan, x, length))
    if not inverse:
        return _to_pairs(_transform(plan, _from_pairs(x, length)))
    scale = float(np.float32(1) / np.float32(length))
    return _to_pairs(_transform(plan, _from_pairs(x, length).conjugate()).conjugate() * scale)
