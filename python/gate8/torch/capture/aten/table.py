"""The table of translators.

A translator takes the `Builder` and then the arguments of its ATen operator, with a `Value` for
each tensor and each free size, and returns a value for each result. Keywords that describe the
result (`dtype`, `device`, ...) are not passed: `Builder.dtype` is the type that is wanted, and the
caller casts to it. An operator with no entry is first decomposed by PyTorch. Give a new entry a
rule in `shape_rules.py` too, unless PyTorch tags the operator as pointwise.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from gate8.torch.internals import tracer

Translator = TypeVar("Translator", bound=Callable[..., Any])

TRANSLATORS: dict[str, Callable[..., Any]] = {}


def translator_of(operator: tracer.Operator) -> Callable[..., Any] | None:
    name, overload = tracer.names_of(operator)
    return TRANSLATORS.get(f"{name}.{overload}", TRANSLATORS.get(name))


def translates(*names: str) -> Callable[[Translator], Translator]:
    """Enter a function under operators ("add") or single overloads, which win ("max.dim")."""

    def enter(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return enter
