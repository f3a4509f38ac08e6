"""A comparison as HTML. Its plots are inline SVG, so the page stands alone and names stay text."""

import math
from collections.abc import Sequence
from html import escape

from gate8.comparison.drift import Drift
from gate8.display.tables import Table

_WIDTH = 880
_SIGNAL, _NOISE = "#2a78c2", "#d9622b"
_STYLE = """
.gate8 { font: 14px/1.45 system-ui, sans-serif; max-width: 64rem }
.gate8 h2 { font-size: 1.15rem; margin: 1.6rem 0 .3rem }
.gate8 h3 { font-size: 1rem; margin: 1rem 0 0; overflow-wrap: anywhere }
.gate8 p { margin: .3rem 0 .7rem; opacity: .8 }
.gate8 table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.gate8 th, .gate8 td { padding: .2rem .7rem; border-bottom: 1px solid #8884; white-space: nowrap }
.gate8 td:first-child { white-space: normal; overflow-wrap: anywhere; min-width: 8rem }
.gate8 svg { display: block; width: 100%; max-width: 880px; font-size: 12px }
.gate8 text { fill: currentColor }
"""


def document(title: str, content: str) -> str:
    """A whole page around `content`."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>:root {{ color-scheme: light dark }} "
        "body { margin: 2rem; font-family: system-ui, sans-serif }</style></head>\n"
        f"<body><h1>{escape(title)}</h1>\n{content}</body></html>\n"
    )


def body(
    outputs: Table, layers: Table, effects: Sequence[tuple[str, float]], drifts: Sequence[Drift]
) -> str:
    """What a notebook shows. `effects` pairs layers with their output SNR, the worst first."""
    parts = [
        f'<div class="gate8"><style>{_STYLE}</style><h2>Outputs</h2>',
        "<p>SNR is the reference's energy over the error's. Higher is closer: "
        "20 dB is an error of 10%, and 40 dB of 1%.</p>",
        outputs.html(),
    ]
    if effects:
        parts += [
            "<h2>Where the error comes from</h2>",
            "<p>The worst output's SNR with one layer quantized and all others as in the "
            "reference. Shorter bars do more harm.</p>",
            _bars(effects),
        ]
    if drifts:
        parts += [
            "<h2>Error against time</h2>",
            "<p>The gap between the two lines is the SNR. If it narrows, errors are piling up.</p>",
            *(f"<h3>{escape(one.output)}, by {one.unit}</h3>{_lines(one)}" for one in drifts),
        ]
    parts += [
        "<h2>Layers</h2>",
        "<p>Bits are those of weights and activations. Own SNR is that of the layer's output, for "
        "the inputs that it has in the reference. Clipped is the share of its inputs that fell "
        "outside a static range. A figure with ~ is estimated from a group of layers.</p>",
        layers.html(),
        "</div>",
    ]
    return "\n".join(parts)


def _svg(height: float, label: str, shapes: Sequence[str]) -> str:
    head = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(label)}">'
    return f"{head}{''.join(shapes)}</svg>"


def _text(x: float, y: float, text: str, anchor: str = "start", tip: str = "") -> str:
    title = f"<title>{escape(tip)}</title>" if tip else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}{title}</text>'


def _bars(effects: Sequence[tuple[str, float]]) -> str:
    longest, pitch = 56, 20
    left = 12 + 7 * min(longest, max(len(name) for name, _ in effects))
    scale = (_WIDTH - left - 70) / max(10.0, *(value for _, value in effects))
    shapes = []
    for row, (name, value) in enumerate(effects):
        top, length = row * pitch, max(1.0, value * scale)
        color = _NOISE if value <= effects[0][1] + 6 else _SIGNAL
        label = name if len(name) <= longest else f"…{name[1 - longest :]}"
        shapes += [
            _text(left - 8, top + 14, label, "end", name),
            f'<rect x="{left}" y="{top + 3}" width="{length:.1f}" height="14" fill="{color}"/>',
            _text(left + length + 6, top + 14, f"{value:.1f} dB"),
        ]
    return _svg(len(effects) * pitch, "Output SNR with each layer alone quantized", shapes)


def _ticks(low: float, high: float) -> list[int]:
    """Up to six round whole numbers within the range."""
    steps = (unit * 10**power for power in range(19) for unit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step < 6)
    return list(range(math.ceil(low / step) * step, math.floor(high) + 1, step))


def _lines(drift: Drift) -> str:
    left, right, top, bottom = 62, _WIDTH - 24, 26, 196
    curves = {"reference": (_SIGNAL, drift.signal), "error": (_NOISE, drift.noise)}
    levels = [10 * math.log10(e) for e in (*drift.signal, *drift.noise) if 0 < e < math.inf] or [0]
    high = max(levels) + 3
    low = max(min(levels), high - 160) - 3

    def across(position: int) -> float:
        return left + (right - left) * position / drift.starts[-1]

    def down(level: float) -> float:
        return bottom - (bottom - top) * (min(max(level, low), high) - low) / (high - low)

    shapes = [_text((left + right) / 2, bottom + 34, drift.unit, "middle")]
    shapes += [
        _text(across(x), bottom + 17, f"{x:,}", "middle") for x in _ticks(0, drift.starts[-1])
    ]
    for level in _ticks(low, high):
        shapes.append(f'<path d="M{left} {down(level):.1f}H{right}" stroke="#8884"/>')
        shapes.append(_text(left - 8, down(level) + 4, f"{level} dB", "end"))
    for index, (label, (color, energies)) in enumerate(curves.items()):
        points = " ".join(
            f"{across(start):.1f},{down(10 * math.log10(energy) if energy else low):.1f}"
            for start, energy in zip(drift.starts, energies, strict=True)
        )
        key = left + 110 * index
        shapes += [
            f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="1.5"/>',
            f'<path d="M{key} 12h20" stroke="{color}" stroke-width="3"/>',
            _text(key + 26, 16, label),
        ]
    return _svg(bottom + 40, f"Level of {drift.output} and of its error, by {drift.unit}", shapes)
