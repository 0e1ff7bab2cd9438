"""Arrays that outlive a round. The ledger keeps them, and commits them together with the round's pay."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from entire.core.arrays import Array


class State(Protocol):
    """Arrays by name. What is read must not be changed in place."""

    def get(self, name: str, /) -> Array | None: ...
    def __setitem__(self, name: str, array: Array, /) -> None: ...


class WholeState(State, Protocol):
    """A run's own, from which arrays can also be taken away."""

    def drop(self, prefix: str, /) -> None: ...


@dataclass(frozen=True)
class Scope:
    """The names under one prefix, so that no part can overwrite another's state."""

    whole: State
    prefix: str

    def get(self, name: str, /) -> Array | None:
        return self.whole.get(f"{self.prefix}/{name}")

    def __setitem__(self, name: str, array: Array, /) -> None:
        self.whole[f"{self.prefix}/{name}"] = array


@dataclass
class Draft:
    """What is written reaches the `kept` state only with `keep`."""

    kept: State
    _written: dict[str, Array] = field(default_factory=dict)

    def get(self, name: str, /) -> Array | None:
        return self._written[name] if name in self._written else self.kept.get(name)

    def __setitem__(self, name: str, array: Array, /) -> None:
        self._written[name] = np.array(array)

    def keep(self) -> None:
        for name in list(self._written):
            self.kept[name] = self._written.pop(name)

    def discard(self) -> None:
        self._written.clear()
