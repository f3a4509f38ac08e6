"""Rewrites the table in docs/reference/operators.md from the C core's table of operators."""

from pathlib import Path

from gate8.graph import operators

PAGE = Path(__file__).parents[1] / "docs/reference/operators.md"
HEAD = "| operator | inputs | outputs | attributes |\n|---|---|---|---|\n"


def _count(required: int, optional: int) -> str:
    return f"{required} to {required + optional}" if optional else str(required)


def updated(page: str) -> str:
    """The page with its last table, which ends it, made afresh."""
    rows = [
        f"| {name} | {_count(op.inputs, op.optional_inputs)}"
        f" | {_count(op.outputs, op.optional_outputs)}"
        f" | {', '.join(f'`{word}`' for word in sorted(op.attributes.split()))} |\n"
        for name, op in sorted(operators().items())
    ]
    return page[: page.index(HEAD)] + HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
