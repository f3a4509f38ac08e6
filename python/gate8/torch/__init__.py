"""The PyTorch front: swaps a model's layers for ones that run on the C core."""
