"""`gate8.export`: a whole module as one graph.

`exporting` runs the steps: `memory` finds the state, `sizes` finds the axes that may vary,
`tracing` records ATen operators, `translation` and `aten` turn them into ours, `ports` and `carry`
shape the interface, and `checking` compares the result with the module.
"""

from gate8.torch.capture.exporting import export

__all__ = ["export"]
