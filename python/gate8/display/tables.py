"""One table as plain text or as HTML, for a terminal or a notebook."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Table:
    """Rows of text under headings. The columns in `numeric` align right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Collection[int] = ()

    def text(self) -> str:
        """Never cut to a width, so that a layer's name can be copied into `overrides`."""
        widths = [max(map(len, column)) for column in zip(self.headings, *self.rows, strict=True)]
        lines = [self.headings, ["-" * width for width in widths], *self.rows]
        return "\n".join(
            "  ".join(
                cell.rjust(width) if index in self.numeric else cell.ljust(width)
                for index, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        )

    def html(self) -> str:
        """A <table>, with every cell escaped."""
        body = "".join(self._html_row(row, "td") for row in self.rows)
        head = self._html_row(self.headings, "th")
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"

    def _html_row(self, row: Sequence[str], tag: str) -> str:
        sides = ("right" if index in self.numeric else "left" for index in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"
