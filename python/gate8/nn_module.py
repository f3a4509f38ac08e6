"""`Model.as_module()`: a model as an `nn.Module`, whose call is one operator, `gate8::model`."""

import re
import threading
import uuid
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array
from gate8.graph.names import Names
from gate8.signature import Signature


class Wrapped:
    """An engine as a pure function: inputs and state in, outputs and the next state out."""

    def __init__(self, engine: _core.Engine) -> None:
        self.engine, self.signature = engine, Signature(engine)
        self.initial = [torch.from_numpy(x.copy()) for x in engine.session().get_state()]
        self.key = uuid.uuid4().hex  # stands for it in a traced call
        self._of_thread = threading.local()
        _WRAPPED[self.key] = self

    def run(self, arguments: Sequence[object]) -> tuple[Array, ...]:
        if not hasattr(self._of_thread, "session"):
            self._of_thread.session = self.engine.session()
        session, count = self._of_thread.session, len(self.signature.inputs)
        session.set_state(*arguments[count:])
        return (*session.run(*arguments[:count]), *session.get_state())

    def __deepcopy__(self, _memo: object) -> "Wrapped":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (_core.files.write(self.engine),)


_WRAPPED: WeakValueDictionary[str, Wrapped] = WeakValueDictionary()


def _unpickle(contents: bytes) -> Wrapped:
    """Pickles name this function, so it must stay here."""
    return Wrapped(_core.files.read(contents))


def wrapped_of(key: str) -> Wrapped:
    """The model that a traced call stands for."""
    if key not in _WRAPPED:
        raise Error(
            "this traced program calls an as_module() that no longer exists. Keep it alive."
        )
    return _WRAPPED[key]


@torch.library.custom_op("gate8::model", mutates_args=())
def _call(key: str, arguments: Sequence[Tensor | None]) -> list[Tensor]:
    return [torch.from_numpy(x.copy()) for x in wrapped_of(key).run(arguments)]


@_call.register_fake
def _shapes_only(key: str, arguments: Sequence[Any]) -> list[Tensor]:
    """Runs the model on ones, which are valid as lengths too."""
    ones = [None if x is None else _ones_like(x) for x in arguments]
    given = next(x for x in arguments if x is not None)
    return [
        given.new_empty(x.shape, dtype=getattr(torch, x.dtype.name))
        for x in wrapped_of(key).run(ones)
    ]


def _ones_like(x: Tensor) -> Array:
    return np.ones([int(size) for size in x.shape], str(x.dtype).removeprefix("torch."))


class ModelModule(nn.Module):
    """Runs a gate8 model on tensors. Like a stream, it keeps the state from call to call.

    It has no gradients. `gate8.export` of a module that holds it copies the model's graph.
    """

    def __init__(self, engine: _core.Engine) -> None:
        super().__init__()
        self.wrapped = Wrapped(engine)
        names = Names(dir(self))
        self.buffer_names = [
            names.fresh(re.sub(r"\W", "_", name)) for name in self.wrapped.signature.state_names
        ]
        self.reset()

    def reset(self) -> None:
        """Return to the initial state."""
        for name, initial in zip(self.buffer_names, self.wrapped.initial, strict=True):
            # For export, None is zeros of whatever batch comes.
            self.register_buffer(name, initial.clone() if initial.any() else None, persistent=False)

    def forward(self, /, *inputs: object, **named: object) -> Any:
        """Take one step. Returns one tensor, or a tuple of them."""
        signature = self.wrapped.signature
        tensors = [
            None if x is None else torch.as_tensor(x).detach()
            for x in signature.bind(inputs, named)
        ]
        results = torch.ops.gate8.model(self.wrapped.key, [*tensors, *self._state_for(tensors)])
        count = len(signature.outputs)
        for name, state in zip(self.buffer_names, results[count:], strict=True):
            setattr(self, name, state)
        return results[0] if count == 1 else tuple(results[:count])

    def _state_for(self, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """The initial state has one row, which each row of a batch starts from."""
        signature = self.wrapped.signature
        sizes: dict[object, int] = {
            axis: size
            for spec, x in zip(signature.inputs, inputs, strict=True)
            if x is not None
            for axis, size in zip(spec.shape or (), x.shape, strict=False)
            if isinstance(axis, str)
        }
        kept = zip(self.buffer_names, self.wrapped.initial, strict=True)
        states = [first if (x := getattr(self, name)) is None else x for name, first in kept]
        try:
            return [
                x.expand([sizes.get(axis, -1) for axis in spec.shape]) if spec.shape else x
                for spec, x in zip(signature.states, states, strict=True)
            ]
        except RuntimeError as cause:
            raise Error(
                "the inputs' sizes do not fit the state that earlier calls have left. Call reset()."
            ) from cause

    def extra_repr(self) -> str:
        signature = self.wrapped.signature
        inputs, outputs = (", ".join(map(str, x)) for x in (signature.inputs, signature.outputs))
        return f"{inputs} -> {outputs}"
