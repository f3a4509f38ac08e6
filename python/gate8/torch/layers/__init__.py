"""The swapped layers: `base` has what they share, and each other file one family."""
