"""Warning when quantizing has made a model larger."""

from collections.abc import Sequence

from gate8.errors import warn
from gate8.reporting import LayerRecord

_SLACK_BYTES = 2048  # names and descriptions outweigh the weights of a toy


def warn_if_larger(records: Sequence[LayerRecord], stored: int, original: int) -> None:
    """`stored` and `original` are the bytes of the whole model, as it would be saved."""
    quantized = [record for record in records if record.scheme != "float"]
    if stored <= original + _SLACK_BYTES:
        stored, original = (sum(getattr(r, f) for r in records) for f in ("bytes", "float_bytes"))
        if stored <= original:
            return
    message = f"the quantized model takes {stored:,} bytes, and the original {original:,}."
    grown = max(quantized, key=lambda record: record.bytes - record.float_bytes, default=None)
    if grown and grown.bytes > grown.float_bytes:
        cure = f'{grown.name} grows most. Pass overrides={{"{grown.name}": "float"}}.'
    elif records:
        largest = max(records, key=lambda record: record.bytes)
        cure = (
            f"The original stores values more compactly, or computes them. {largest.name} is the "
            f'largest layer: pass overrides={{"{largest.name}": {{"weights": 4}}}}, or keep the '
            "original."
        )
    else:
        cure = "It has no layer to quantize, so keep the original."
    warn(f"{message} {cure}")
