"""Python loops over a free size, captured as loops of the graph: see docs/internals/loops.md."""
