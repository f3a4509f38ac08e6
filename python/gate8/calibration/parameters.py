"""Binds one input of a data set to the parameters of a model, and notices doubtful bindings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gate8.calibration.audio import stated_rate
from gate8.containers import is_array, is_packed
from gate8.model import Model
from gate8.signature import Signature


@dataclass(frozen=True)
class Parameters:
    """What a model is called with."""

    ordered: tuple[str, ...]  # those that can be passed by position
    keyword_only: tuple[str, ...] = ()
    optional: frozenset[str] = frozenset()
    any_count: bool = False  # it has *args
    any_name: bool = False  # it has **kwargs
    sample_rate: int | None = None  # that the model states
    signature: Signature | None = None  # of a `gate8.Model`

    @staticmethod
    def of(model: Model) -> "Parameters":
        """Those of a `gate8.Model`."""
        inputs, rate = model.inputs, stated_rate(model.metadata)
        optional = frozenset(spec.name for spec in inputs if spec.optional)
        return Parameters(
            tuple(spec.name for spec in inputs),
            optional=optional,
            sample_rate=rate,
            signature=Signature(model.engine),
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Of them all."""
        return self.ordered + self.keyword_only

    @property
    def required(self) -> int:
        """How many have no default."""
        return len(self.names) - len(self.optional)

    def select(self, item: object) -> tuple[object, ...] | dict[str, object]:
        """The arguments that the model takes from `item`. Labels and the like are left out."""
        if isinstance(item, Mapping):
            known = {key: item[key] for key in item if self.any_name or key in self.names}
            return known or (item,)  # with no key known, the model takes the dict itself
        if isinstance(item, tuple | list) and not is_packed(item):
            return tuple(item) if self.any_count else tuple(item)[: len(self.ordered)]
        return (item,)

    def doubt(self, item: object) -> str | None:
        """Why a part of `item` may reach the wrong parameter, or miss the right one."""
        chosen = self.select(item)
        if isinstance(chosen, dict):
            assert isinstance(item, Mapping)
            unknown = [key for key in item if key not in chosen]
            unset = [name for name in self.names if name in self.optional and name not in chosen]
            if unknown and unset:
                return (
                    f"the model takes no {quoted(unknown)}, which is left out, and gets nothing "
                    f"for its {quoted(unset)}. Rename the key if it is meant for that, or drop it."
                )
            return None
        for name, value in list(zip(self.ordered, chosen, strict=False))[1:]:
            # A DataLoader yields lists, and people write their arguments as tuples.
            is_suspect = value is not None and (isinstance(item, list) or _is_like_labels(value))
            if name in self.optional and is_suspect:
                return (
                    f"its item {self.ordered.index(name)} goes to the optional parameter {name!r}. "
                    "If that item holds labels, leave it out; if not, pass dicts by name."
                )
        return None


def quoted(names: Iterable[object], most: int = 6) -> str:
    """The first few names, for a message."""
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def _is_like_labels(value: object) -> bool:
    """One integer, or a vector of them."""
    if is_array(value):
        return getattr(value, "ndim", 0) <= 1 and "int" in str(getattr(value, "dtype", ""))
    return hasattr(value, "__index__") and not isinstance(value, bool)
