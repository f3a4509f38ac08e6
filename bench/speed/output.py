"""Results as Markdown tables, and as the README's chart."""

from pathlib import Path

from .timing import Row, Section


def _time(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.1f}"


def _line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _cells(row: Row, with_bound: bool) -> list[str]:
    cells = [row.name, f"{_time(row.others[row.fastest_peer])} ({row.fastest_peer})"]
    cells += [f"{_time(time)} ({row.ratio(name):.2f}x)" for name, time in row.ours.items()]
    if with_bound and row.bound:
        median = next(iter(row.ours.values()))
        shares = f"{row.bound / median:.0%}, {row.bound / (row.best or median):.0%}"
        cells.append(f"{_time(row.bound)} ({shares})")
    return cells


def tables(section: Section) -> str:
    """Ours beside the fastest of the others; then all of the others, if there are several."""
    ours, with_bound = list(section.rows[0].ours), bool(section.rows[0].bound)
    headings = ["microseconds", "against", *ours, *(["bound (median, best)"] * with_bound)]
    lines = [f"### {section.title}", "", _line(headings), _line(["---"] * len(headings))]
    lines += [_line(_cells(row, with_bound)) for row in section.rows]
    if section.has_mean:
        means = [f"**{section.mean(name):.2f}x**" for name in ours]
        lines.append(_line(["geometric mean", "", *means, *([""] * with_bound)]))
    if any(len(row.others) > 1 for row in section.rows):
        others = list(dict.fromkeys(name for row in section.rows for name in row.others))
        lines += ["", _line(["each peer", *others]), _line(["---"] * (1 + len(others)))]
        lines += [
            _line([row.name, *(_time(row.others[n]) if n in row.others else "" for n in others)])
            for row in section.rows
        ]
    return "\n".join(lines) + "\n"


def chart(sections: list[Section], machine: str, path: Path) -> None:
    """A bar for each workload: dynamic int8 against its fastest peer."""
    import matplotlib
    from matplotlib.figure import Figure

    shown = [one for one in sections if one.has_mean and "dynamic" in one.rows[0].ours]
    figure = Figure(
        figsize=(8, 1.4 + 0.3 * sum(len(one.rows) for one in shown)), layout="constrained"
    )
    heights = [len(section.rows) for section in shown]
    panels = figure.subplots(len(shown), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, section in zip(panels, shown, strict=True):
        rows = section.rows[::-1]
        bars = panel.barh([row.name for row in rows], [row.ratio("dynamic") for row in rows])
        labels = [f"{row.ratio('dynamic'):.1f}x {row.fastest_peer}" for row in rows]
        panel.bar_label(bars, labels, padding=4, fontsize=9)
        panel.axvline(1, color="white", linewidth=1)
        panel.set_title(section.title, loc="left", fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlim(0, 1.45 * panels[-1].get_xlim()[1])
    figure.supxlabel(f"times as fast as the fastest peer, on {machine.split(';')[0]}", fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gate8"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
