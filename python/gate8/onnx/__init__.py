"""ONNX in and out: `reader` turns a file into a graph, and `writer` a model into a file."""

from importlib.util import find_spec

from gate8.errors import Error

if find_spec("onnx") is None:
    raise Error("ONNX files need the onnx package: pip install onnx")
