"""The benchmark behind docs/reference/performance.md: python -m bench.speed --help."""
