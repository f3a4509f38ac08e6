"""`gate8.export`: a whole module as one graph. docs/internals/capture.md describes the steps."""

from gate8.torch.capture.exporting import export

__all__ = ["export"]
