"""What each of PyTorch's functions does with a weight."""

from enum import Enum, auto
from functools import cache
from typing import Any

from torch.nn import functional

from gate8.torch.weight_calls import equations


class Role(Enum):
    IGNORES_VALUES = auto()
    MULTIPLIES = auto()
    HOLDS_PRODUCTS = auto()  # it is written in Python, and calls product functions
    WRITES = auto()
    REARRANGES = auto()
    REPEATS = auto()
    DROPS_OUT = auto()
    COMPUTES = auto()


_NAMES = {
    Role.IGNORES_VALUES: "size dim numel stride data_ptr is_contiguous is_floating_point __len__ "
    "__hash__ requires_grad_ register_hook retain_grad share_memory_",
    Role.WRITES: "__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ipow__ data.set",
    Role.REARRANGES: "t T.get mT.get data.get detach transpose swapaxes swapdims permute movedim "
    "moveaxis view reshape flatten unflatten squeeze unsqueeze contiguous clone",
    Role.REPEATS: "expand broadcast_to repeat tile",
}


_RUN_TIME_OPERATORS = frozenset(
    [
        "add",
        "radd",
        "iadd",
        "sub",
        "rsub",
        "isub",
        "mul",
        "rmul",
        "imul",
        "div",
        "truediv",
        "neg",
        "getitem",
        "index_select",
        "gather",
        "narrow",
        "select",
        "embedding",
        "cat",
        "stack",
        "where",
        "expand",
        "expand_as",
        "repeat",
        "chunk",
        "split",
    ]
)


@cache
def role_of(function: Any) -> Role:
    if function in equations.READERS:
        return Role.MULTIPLIES
    if function is functional.multi_head_attention_forward:
        return Role.HOLDS_PRODUCTS
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        name = f"{getattr(function.__self__, '__name__', '')}.{name.strip('_')}"
    for role, names in _NAMES.items():
        if name in names.split():
            return role
    if "." in name or name.startswith("new") or name.endswith("_like"):
        return Role.IGNORES_VALUES
    if name.endswith("_") and not name.endswith("__"):
        return Role.WRITES
    return Role.DROPS_OUT if "dropout" in name else Role.COMPUTES


def is_run_time_operator(function: Any) -> bool:
    """Whether an exported graph has the function for operands that it computes itself."""
    return role_of(function) is Role.REARRANGES or (
        getattr(function, "__name__", "").strip("_") in _RUN_TIME_OPERATORS
    )


def is_masking(function: Any) -> bool:
    """Whether it is one of the ways in which a model applies a mask or a fixed factor."""
    return getattr(function, "__name__", "").strip("_") in ("mul", "rmul", "masked_fill", "where")


@cache
def reshapes_in_place(function: Any) -> bool:
    """Whether a function that writes to a tensor changes its shape, or gives it other memory."""
    name = getattr(function, "__name__", "")
    views = (*_NAMES[Role.REARRANGES].split(), "resize", "resize_as", "as_strided", "set")
    return name == "__set__" or name.removesuffix("_") in views
