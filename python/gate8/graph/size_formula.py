"""The programs of `SizeFormula` nodes: see `src/ops/control/sizes.h`."""

import struct
from enum import IntEnum

Step = IntEnum(
    "Step", "INPUT NUMBER FLOOR CEIL TRUNC ROUND SQRT ADD SUB MUL DIV MIN MAX EQ LT LE", start=0
)


def bits_of(number: float) -> int:
    """The operand of `Step.NUMBER` that stands for a double."""
    return int(struct.unpack("q", struct.pack("d", number))[0])


def number_of(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])
