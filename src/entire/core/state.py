"""Arrays that outlive a round. The ledger keeps them, and commits them together with the round's pay."""

from dataclasses import dataclass
from typing import Protocol

from entire.core.arrays import Array


class State(Protocol):
    """Arrays by name. What is read must not be changed in place."""

    def get(self, name: str, /) -> Array | None: ...
    def __setitem__(self, name: str, array: Array, /) -> None: ...


@dataclass(frozen=True)
class Scope:
    """The names under one prefix, so that no part can overwrite another's state."""

    whole: State
    prefix: str

    def get(self, name: str, /) -> Array | None:
        return self.whole.get(f"{self.prefix}/{name}")

    def __setitem__(self, name: str, array: Array, /) -> None:
        self.whole[f"{self.prefix}/{name}"] = array
