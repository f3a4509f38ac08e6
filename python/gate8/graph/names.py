"""Hands out names that differ from one another."""

from collections.abc import Iterable


class Names:
    """The names that one graph has used so far."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._repeats = dict.fromkeys(["", *taken], 0)

    def fresh(self, wanted: str) -> str:
        """`wanted` itself if it is free, else with a number after it."""
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._repeats[name] = 0
        return name
