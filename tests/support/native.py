"""gate8-run and libgate8.so, as tests reach them: from the same build as the imported package."""

import ctypes
import subprocess
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from gate8 import _core

_PACKAGE = Path(_core.__file__).parent
_INSTALLED = (_PACKAGE / "lib").is_dir()
BUILD = Path(__file__).parents[2] / "build/dev"
PROGRAM = (Path(sysconfig.get_path("scripts")) if _INSTALLED else BUILD) / "gate8-run"
LIBRARY = (_PACKAGE / "lib" if _INSTALLED else BUILD) / "libgate8.so"
_DTYPES = ["", "float32", "int64", "int32", "bool", "int8", "uint8", "int16"]


def command(*arguments, **options):
    """Runs gate8-run, whatever becomes of it."""
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, **options)


def gate8_run(model, inputs, *options):
    """Saves a gate8.Model and its inputs (in order), and returns gate8-run's outputs in order."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.g8")
        for index, value in enumerate(inputs):
            np.save(f"{folder}/{index}.npy", np.asarray(value))
        files = [f"{index}.npy" for index in range(len(inputs))]
        done = command("model.g8", *files, "-o", "out", *options, cwd=folder)
        assert done.returncode == 0, done.stderr
        written = [line.split(": ")[0] for line in done.stdout.splitlines()]
        return [np.load(f"{folder}/{name}") for name in written]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_size_t * 8),
        ("data", ctypes.c_void_p),
    ]


_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Options(ctypes.Structure):
    _fields_ = [
        ("allocate", _Allocate),
        ("release", _Release),
        ("context", ctypes.c_void_p),
        ("memory_limit", ctypes.c_size_t),
        ("isa", ctypes.c_char_p),
    ]


@cache
def _library():
    return ctypes.CDLL(str(LIBRARY))


class CountedSession:
    """A session of the C library, on an allocator that counts. Use it in a `with`."""

    def __init__(self, model):
        self.requests, self.peak_bytes, self._blocks = 0, 0, {}
        self._options = Options(_Allocate(self._allocate), _Release(self._release))
        self._model, self._session = ctypes.c_void_p(), ctypes.c_void_p()
        self._error = ctypes.create_string_buffer(512)
        self._outputs = (Tensor * len(model.outputs))()
        file = model.to_bytes()
        options, loaded = ctypes.byref(self._options), ctypes.byref(self._model)
        self._call("g8_model_load_memory", file, ctypes.c_size_t(len(file)), options, loaded)
        self._call("g8_session_create", self._model, ctypes.byref(self._session))

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        _library().g8_session_free(self._session)
        _library().g8_model_free(self._model)
        assert not self._blocks, "the library leaked"

    def reserve(self, *inputs):
        self._call("g8_session_reserve", self._session, *self._tensors(inputs))

    def reset(self):
        _library().g8_session_reset(self._session)

    def run(self, *inputs):
        """Returns the bytes of the first output."""
        outputs = self._outputs, ctypes.c_size_t(len(self._outputs))
        self._call("g8_session_run", self._session, *self._tensors(inputs), *outputs)
        first = self._outputs[0]
        size = np.dtype(_DTYPES[first.dtype]).itemsize
        for extent in first.shape[: first.rank]:
            size *= extent
        return ctypes.string_at(first.data, size)

    def _call(self, function, *arguments):
        assert getattr(_library(), function)(*arguments, self._error) == 0, self._error.value

    @staticmethod
    def _tensors(arrays):
        assert all(array.flags.c_contiguous for array in arrays)
        tensors = [Tensor(_DTYPES.index(a.dtype), a.ndim, a.shape, a.ctypes.data) for a in arrays]
        return (Tensor * len(arrays))(*tensors), ctypes.c_size_t(len(arrays))

    def _allocate(self, _context, size):
        block = np.empty(size, np.uint8)
        self._blocks[block.ctypes.data] = block
        self.requests += 1
        self.peak_bytes = max(self.peak_bytes, sum(map(len, self._blocks.values())))
        return block.ctypes.data

    def _release(self, _context, address):
        del self._blocks[address]
