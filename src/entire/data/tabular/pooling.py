"""One column over all clients, from their summaries."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from entire.core.errors import InputError, suggestion
from entire.data.tabular.extremes import CLEAR_CODES
from entire.data.tabular.identifiers import FEW_VALUES
from entire.data.tabular.spelling import shared_names
from entire.data.tabular.summary import ColumnSummary, Kind, Moments, TableSummary
from entire.tables.options import header_key


@dataclass(frozen=True)
class PooledColumn:
    """A column's `parts` by client, beside each client's whole summary. No figure depends on the clients' order."""

    name: str
    parts: Mapping[str, ColumnSummary]
    tables: Mapping[str, TableSummary]

    @cached_property
    def rows(self) -> int:
        return sum(self.tables[client].rows for client in self.parts)

    @cached_property
    def moments(self) -> dict[str, Moments]:
        """By client. A small one cannot tell its slips from its other numbers, so the large ones do that."""
        told = {client: part.moments for client, part in self.parts.items() if part.moments}
        large = [own for own in told.values() if own.count >= FEW_VALUES and own.reach]
        if 2 * sum(own.count for own in large) <= sum(own.count for own in told.values()):
            return told
        low, high = _span(large)
        return {client: own for client, own in told.items() if own.count >= FEW_VALUES or own.reach < 10 * (high - low)}

    @cached_property
    def numbers(self) -> int:
        return sum(own.count for own in self.moments.values())

    @cached_property
    def mean(self) -> float:
        means = {own.mean for own in self.moments.values()}
        if len(means) < 2:  # Dividing could move a constant's last digit, and give it a deviation.
            return means.pop() if means else 0.0
        return math.fsum(own.count * own.mean for own in self.moments.values()) / self.numbers

    @cached_property
    def deviation(self) -> float:
        squares = (own.count * (own.deviation**2 + (own.mean - self.mean) ** 2) for own in self.moments.values())
        return math.sqrt(math.fsum(squares) / max(self.numbers, 1))

    @property
    def span(self) -> tuple[float, float]:
        """It holds every client's usual numbers."""
        return _span(list(self.moments.values())) if self.deviation else (self.mean - 1, self.mean + 1)

    @property
    def has_long_tail(self) -> bool:
        """A small client may have seen too little of it, so a third of the rows decide."""
        return 3 * sum(own.count for own in self.moments.values() if own.long_tail) > self.numbers

    @cached_property
    def listings(self) -> dict[str, dict[str, int]]:
        """The values of each client that lists its own, under the names that all share."""
        own = {client: part.values for client, part in self.parts.items() if part.values is not None}
        names = shared_names(own.values())
        return {client: {names[name]: rows for name, rows in values.items()} for client, values in own.items()}

    @cached_property
    def values(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for values in self.listings.values():
            counts.update(values)
        return counts

    @property
    def other(self) -> int:
        """The rows whose values are rare at their client."""
        return sum(part.other for part in self.parts.values()) + self._rows_of("names")

    @cached_property
    def codes(self) -> list[float]:
        """Likely codes for a gap. A 99 is none if it is an ordinary number at another client."""

        def is_ordinary(code: float) -> bool:
            others = (own for client, own in self.moments.items() if code not in self.parts[client].codes)
            return code > 0 and any(abs(code - own.mean) < 3 * own.deviation for own in others)

        return sorted(
            code for code in {code for part in self.parts.values() for code in part.codes} if not is_ordinary(code)
        )

    @property
    def clear_codes(self) -> list[float]:
        return [code for code in self.codes if code in CLEAR_CODES]

    def clients(self, kind: Kind) -> list[str]:
        return [client for client, part in self.parts.items() if part.kind == kind]

    @cached_property
    def kind(self) -> Kind:
        """A small client may take categories for names, so that goes by the number of rows."""
        if self.clients("date"):
            return "date"
        if 2 * (self._rows_of("names") + self._rows_of("ids")) > self.rows - self._rows_of("empty"):
            return "names"
        if self.clients("category") or self.clients("names"):
            return "category"
        return "unsure" if self.clients("unsure") else "number" if self.moments else "empty"

    def _rows_of(self, kind: Kind) -> int:
        return sum(self.tables[client].rows for client in self.clients(kind))


def _span(parts: Sequence[Moments]) -> tuple[float, float]:
    return min(own.mean - own.reach for own in parts), max(own.mean + own.reach for own in parts)


def pooled_label(tables: Mapping[str, TableSummary]) -> PooledColumn:
    parts = {client: table.label for client, table in tables.items()}
    return PooledColumn(next(iter(parts.values())).name, parts, tables)


def pooled_features(tables: Mapping[str, TableSummary]) -> list[PooledColumn]:
    """In the order and the spelling of the first client, whatever those of the others."""
    by_client = {client: {header_key(part.name): part for part in table.columns} for client, table in tables.items()}
    first = next(iter(by_client))
    for client in by_client:
        for has, lacks in ((first, client), (client, first)):
            if extra := [part.name for key, part in by_client[has].items() if key not in by_client[lacks]]:
                others = [part.name for key, part in by_client[lacks].items() if key not in by_client[has]]
                hint = f" {suggestion(extra[0], others[:10])}" if others else ""
                raise InputError(
                    f"The table of {has!r} has the column {extra[0]!r}, but that of {lacks!r} does not.{hint} "
                    "Give it one name in every file, or list it in data.ignore."
                )
    return [
        PooledColumn(part.name, {client: columns[key] for client, columns in by_client.items()}, tables)
        for key, part in by_client[first].items()
    ]
