"""The choice of each layer's precision."""
