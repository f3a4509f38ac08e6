"""The benchmarks of speed and accuracy, and their models, which the tests use too."""
