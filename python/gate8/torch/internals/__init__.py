"""Every use of a private PyTorch name, so that a new release has one place to be checked against.

`eager` has what quantizing, training and running a module need; `tracer`, what only export needs.
"""
