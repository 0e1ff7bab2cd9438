"""Clients' sizes, as the menus count them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError

MOST_EXACT = 200  # Of clients. Among more, sizes keep so many bits, which leaves 16 for each doubling.
_BITS = 5
_MOST_EXAMPLES = 10**15
_HEADERS = ("examples", "rows", "size", "number_of_examples", "number_of_rows")


@dataclass(frozen=True)
class Sizes:
    """What each vouched client counts for. Any other counts for the `typical` size, which is their mean."""

    counted: Mapping[str, int] = field(default_factory=dict)
    typical: float = 1

    @classmethod
    def of(cls, vouched: Mapping[str, int]) -> "Sizes":
        """Sizes that are at most one apart, as those of evenly dealt examples are, count as equal."""
        if not vouched:
            return cls()
        if (most := max(vouched.values())) > _MOST_EXAMPLES:
            raise InputError(f"{most:,} examples are too many to vouch for. Give at most {_MOST_EXAMPLES:,}.")
        sizes = np.array(list(vouched.values()), dtype=np.int64)
        if np.ptp(sizes) <= 1:
            sizes[:] = sizes.max()
        elif len(sizes) > MOST_EXACT:
            spare = np.maximum(0, np.frexp(sizes)[1] - _BITS)
            sizes = sizes >> spare << spare
        return cls(dict(zip(vouched, sizes.tolist(), strict=True)), float(sizes.mean(dtype=float)))

    @property
    def differ(self) -> bool:
        return len(set(self.counted.values())) > 1

    def size_of(self, client: str) -> float:
        return self.counted.get(client, self.typical)

    def tally(self, clients: int) -> tuple[Array, Array]:
        """The distinct sizes with the typical one, rising, and how many of at least `clients` clients have each."""
        examples, which = np.unique([self.typical, *self.counted.values()], return_inverse=True)
        counts = np.bincount(which[1:], minlength=len(examples))
        counts[which[0]] += max(0, clients - len(self.counted))
        return examples, counts


def listed_sizes(config: Config) -> dict[str, int]:
    """What the operator vouches for in `contracts.sizes`, by name. An empty cell vouches for nothing."""
    return {} if config.contracts.sizes is None else _read(config.locate(config.contracts.sizes), config)


def _read(path: Path, config: Config) -> dict[str, int]:
    from entire.contracts.terms_file import client_column  # These load pandas.
    from entire.tables.reader import read_table
    from entire.tables.summary_rows import refuse_summaries

    table = read_table(path, config.contracts.menu_format.options("contracts.menu_format."))
    client, column = client_column(table), table.find(_HEADERS)
    if column is None:
        raise InputError(f"{path} has no column named examples; its columns are {table.columns}. Rename one.")
    names, sizes = table.text(client), table.numbers(column, empty_allowed=True, largest=_MOST_EXAMPLES)
    first = np.isin(np.arange(len(names)), np.unique(names, return_index=True)[1])
    table.require(client, first, "is in an earlier row too. Give each client one row")
    given = ~np.isnan(sizes)
    table.require(column, ~given | ((sizes >= 1) & (sizes % 1 == 0)), "is no size. Give a whole number of examples")
    refuse_summaries(table, {column: sizes})
    return {name: int(size) for name, size in zip(names[given].tolist(), sizes[given].tolist(), strict=True)}
