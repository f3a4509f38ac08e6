"""Warns of an optimizer that holds the float model's parameters while its QAT copy is trained."""

from collections.abc import Iterable
from functools import cache
from weakref import WeakKeyDictionary, WeakValueDictionary

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gate8.errors import warn

# Each model in QAT that no optimizer has been seen to hold, with its original's parameters by id.
_WAITING: WeakKeyDictionary[nn.Module, WeakValueDictionary[int, Tensor]] = WeakKeyDictionary()


def notice_stale_optimizer(original: nn.Module, student: nn.Module) -> None:
    """Look at the steps of every optimizer, until one has the student's parameters."""
    _add_hook()
    _WAITING[student] = WeakValueDictionary({id(one): one for one in original.parameters()})


@cache
def _add_hook() -> None:
    register_optimizer_step_pre_hook(_before_step)


def _before_step(optimizer: Optimizer, *_arguments: object) -> None:
    for student, originals in list(_WAITING.items()):
        held = {id(one): one for group in optimizer.param_groups for one in group["params"]}
        stale = [one for key, one in held.items() if key in originals]
        if any(id(one) in held for one in student.parameters()):
            _WAITING.pop(student, None)
        elif stale and _have_gradients(student.parameters()) and not _have_gradients(stale):
            _WAITING.pop(student, None)
            warn(
                "this optimizer holds the parameters of the float model, so it does not train the "
                "copy that gate8.prepare_qat returned. Make a new one from that copy's parameters."
            )


def _have_gradients(parameters: Iterable[Tensor]) -> bool:
    return any(one.grad is not None and bool(one.grad.norm()) for one in parameters)
