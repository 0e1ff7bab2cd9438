"""From a client's rows to its summary. This is where `data.min_count` is kept.

A value with fewer rows is not named. Fewer rows are not counted on their own either, but with the commonest value,
so that no subtraction brings them back. With `data.group`, each such number of rows is one of groups.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from entire.config.data import DataSection
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.groups import count_groups, groups_at, groups_by_place
from entire.data.tabular.cells import GAPS, Cells
from entire.data.tabular.column_kinds import kind_of
from entire.data.tabular.dates import CYCLES, Dates
from entire.data.tabular.encoding import MAX_CATEGORIES
from entire.data.tabular.extremes import likely_codes, without_slips
from entire.data.tabular.file_rows import CORRECT_IT, LABEL_REMEDY, FileRows
from entire.data.tabular.identifiers import FEW_VALUES, are_ids, are_names, are_people
from entire.data.tabular.spelling import common_values, value_key
from entire.data.tabular.summary import MAX_TEXT, ColumnSummary, Kind, Moments, TableSummary
from entire.tables.options import header_key

_ROWS_COMPARED = 20_000
_EXPONENTIAL_KURTOSIS = 9


def summarise(
    rows: FileRows, clients: Mapping[str, Array], only: Collection[str] | None = None
) -> dict[str, TableSummary]:
    """`clients` has each one's rows of the file. One with too few gets no summary.

    `only` holds the keys of the features to tell about, if not all.
    """
    data, table = rows.data, rows.table
    if max(map(len, rows.headers)) > MAX_TEXT:
        raise InputError(f"{table.path} has a header of over {MAX_TEXT} letters. Shorten it.")
    training = {client: own[rows.training[own]] for client, own in clients.items()}
    if not (training := {client: own for client, own in training.items() if rows.count(own) >= data.min_count}):
        return {}
    theirs, listed = np.concatenate([clients[client] for client in training]), set(map(header_key, data.categorical))
    features = [
        (cells, "category" if key in listed else kind_of(table, cells, theirs, data, CORRECT_IT))
        for key, cells in rows.features.items()
        if only is None or key in only
    ]
    are_numbers = data.task == "regression" or (
        data.task is None
        and not data.time
        and kind_of(table, rows.label, theirs, data, LABEL_REMEDY) in ("number", "unsure")
    )
    return {client: _table(rows, own, features, are_numbers, len(clients) == 1) for client, own in training.items()}


def _table(
    rows: FileRows, own: Array, features: Sequence[tuple[Cells, Kind]], are_numbers: bool, is_whole_file: bool
) -> TableSummary:
    data = rows.data
    label = _label(rows.label.at(own), rows.written_label.at(own), data, are_numbers)
    # The keys' order is as good as random, and a group, or a record that is entered twice, counts once.
    compared = own[np.unique(rows.keys[own], return_index=True)[1]][:_ROWS_COMPARED]
    relation = _Relation.of(rows.label.at(compared), label, data.min_count)
    columns = []
    for cells, kind in features:
        if kind == "date":
            dates = rows.dates(cells)
            cells = replace(cells, numbers=dates.parts["trend"])
            told = _dates(cells.at(own), dates, own, data.min_count)
        else:
            told = _feature(cells.at(own), kind, data)
        if len(told.get("values") or ()) > MAX_CATEGORIES:
            raise InputError(
                f"{rows.table.path}: the column {cells.column!r} has {len(told['values']):,} categories; the limit is "
                f"{MAX_CATEGORIES:,}. Group them, raise data.min_count, or list the column in data.ignore."
            )
        if relation and (told["kind"] == "category" or told.get("moments")):
            told |= relation.to(cells.at(compared).with_gaps(told.get("codes", ())), told.get("moments"))
        columns.append(ColumnSummary(name=cells.column, **told))
    used = {label.name, *(column.name for column in columns)}
    return TableSummary(
        rows=len(own),
        groups=rows.count(own) if data.group else 0,
        unlabelled=rows.unlabelled if is_whole_file else 0,
        evidence=relation.evidence if relation else 0.0,
        label=label,
        columns=columns,
        ignored=[name for name in rows.headers if name not in used],
    )


def _label(cells: Cells, written: Cells, data: DataSection, are_numbers: bool) -> ColumnSummary:
    """Codes are looked for as it is `written`, since a threshold would hide them among the healthy."""
    told: dict[str, Any] = {"kind": "category", "codes": _codes(written, data)}
    if are_numbers:
        moments = _moments(cells, data.min_count, of_label=True)
        told |= {"kind": "number" if moments else "empty", "moments": moments}
    if not are_numbers or (data.task is None and moments and moments.whole and _are_few(cells)):
        told |= _values(cells, data.min_count, are_classes=not data.keeps(cells.column))
    if len(told.get("values", ())) > MAX_CATEGORIES:
        raise InputError(
            f"The label {cells.column!r} has {len(told['values']):,} classes; the limit is {MAX_CATEGORIES:,}."
        )
    return ColumnSummary(name=cells.column, **told)


def _feature(cells: Cells, kind: Kind, data: DataSection) -> dict[str, Any]:
    least, column = data.min_count, cells.column
    if kind == "unsure":
        return {"kind": kind}
    if cells.count(~cells.is_gap) < least:
        return {"kind": "empty", **_values(cells, least)}
    if kind == "category":
        told = _values(cells, least)
        common = {name: rows for name, rows in told["values"].items() if name.lower() not in GAPS}
        vouched = data.keeps(column) or header_key(column) in map(header_key, data.categorical)
        named = are_names(column, cells.at(~cells.is_gap).counts(), common, vouched=vouched)
        return {"kind": "names"} if named else {"kind": kind, **told}
    codes = _codes(cells, data)
    cells = cells.with_gaps(codes)
    if not (moments := _moments(cells, least)):
        return {"kind": "empty", "codes": codes}
    if moments.whole and not data.keeps(column) and are_ids(column, np.sort(cells.numbers[cells.is_number])):
        return {"kind": "ids"}
    # Another client's `4+` may make categories of a few numbers. Measurements are never listed.
    are_listed = moments.whole and _are_few(cells) and not are_people(column, len(cells.counts()))
    listed = _values(cells, least) if are_listed else {}
    return {"kind": "number", "moments": moments, "codes": codes, **listed}


def _dates(trend: Cells, dates: Dates, own: Array, min_count: int) -> dict[str, Any]:
    def varies(places: Array) -> bool:
        return (
            trend.count((places >= 0) & (places != np.bincount(places[places >= 0], minlength=1).argmax())) >= min_count
        )

    cycles = [cycle for cycle in CYCLES if varies(dates.parts[cycle][own])]
    if "weekday" in cycles and not varies(np.where(trend.is_number, dates.day[own], -1).astype(int)):
        cycles.remove("weekday")  # The first of each month stands for the month.
    day_first = dates.day_first if trend.count(dates.by_order[own]) >= min_count else None
    return {"kind": "date", "moments": _moments(trend, min_count), "cycles": cycles, "day_first": day_first}


def _values(cells: Cells, min_count: int, *, are_classes: bool = False) -> dict[str, Any]:
    counts = {name: rows for name, rows in cells.counts().items() if len(name) <= MAX_TEXT}
    values = common_values(counts, min_count, groups := cells.groups_by_name(), are_classes=are_classes)
    other, listed = len(cells) - sum(values.values()), set(map(value_key, values))
    rare = set().union(*(own for name, own in groups.items() if value_key(name) not in listed)) if groups else None
    if (other if rare is None else len(rare)) < min_count:
        values[max(values, key=values.__getitem__)] += other
        other = 0
    return {"values": values, "other": other}


def _moments(cells: Cells, min_count: int, *, of_label: bool = False) -> Moments | None:
    numbers, groups = _usual_numbers(cells, min_count)
    places = np.unique(numbers, return_inverse=True)[1]
    rare = groups_by_place(groups, places)[places] < min_count
    if count_groups(groups, rare) < min_count:  # Beside common values, the mean would give them away.
        numbers, groups = numbers[~rare], groups_at(groups, ~rare)
    if not len(numbers):
        return None
    mean = float(np.clip(numbers.mean(), numbers[0], numbers[-1]))
    deviation, reach, fourths = math.sqrt(np.square(numbers - mean).mean()), 0.0, 0.0
    if deviation:  # No term exceeds the fourth root of the sum of fourth powers, which all rows have a part in.
        fourths = float(np.sum(((numbers - mean) / deviation) ** 4))
        reach = 2.0 ** math.ceil(math.log2(deviation * fourths**0.25))
    count = int(cells.is_number.sum()) if cells.count(~cells.is_number) >= min_count else len(cells)
    whole = count_groups(groups, numbers % 1 != 0) < min_count and 4 * int(np.count_nonzero(numbers % 1)) < len(numbers)
    long_tail = of_label and fourths > _EXPONENTIAL_KURTOSIS * len(numbers)
    return Moments(count=count, mean=mean, deviation=deviation, reach=reach, whole=whole, long_tail=long_tail)


def _usual_numbers(cells: Cells, min_count: int) -> tuple[Array, Array | None]:
    """With their groups. They are sorted, so that the sums' last digits do not depend on the order of the rows."""
    order = np.argsort(cells.numbers)[: np.count_nonzero(cells.is_number)]
    numbers, groups = cells.numbers[order], groups_at(cells.groups, order)
    usual = without_slips(numbers, min_count)
    if groups is None or not len(numbers):
        return usual, None
    # A few groups that lie apart may have many rows.
    fewer = without_slips(numbers, 1 + int(np.sort(np.bincount(groups))[::-1][: min_count - 1].sum()))
    if count_groups(groups, (numbers < fewer[0]) | (numbers > fewer[-1])) < min_count:
        usual = min(usual, fewer, key=len)
    kept = (numbers >= usual[0]) & (numbers <= usual[-1])
    return numbers[kept], groups[kept]


def _codes(cells: Cells, data: DataSection) -> list[float]:
    numbers = np.empty(0) if data.keeps(cells.column) else np.sort(cells.numbers[cells.is_number])
    return [code for code in likely_codes(numbers) if cells.count(cells.numbers == code) >= data.min_count]


def _are_few(cells: Cells) -> bool:
    return len(np.unique(cells.numbers[cells.is_number])) <= FEW_VALUES


@dataclass(frozen=True)
class _Relation:
    """How a column goes with the `labels`, which are numbers or the places of classes."""

    labels: Array
    classes: int
    min_count: int

    @classmethod
    def of(cls, cells: Cells, label: ColumnSummary, min_count: int) -> "_Relation | None":
        """None if the label varies in too few rows."""
        if label.values is not None:
            keys = sorted(set(map(value_key, label.values)))
            known = {key: place for place, key in enumerate(keys)}
            places = np.array([known.get(value_key(name), -1) for name in cells.spellings.names])
            relation = cls(places[cells.places], len(keys), min_count) if len(keys) > 1 else None
        elif moments := label.moments:
            relation = cls(cells.numbers.clip(moments.mean - moments.reach, moments.mean + moments.reach), 0, min_count)
        else:
            return None
        return relation if relation and relation.evidence >= min_count else None

    @property
    def evidence(self) -> float:
        return float(np.count_nonzero(np.diff(self.labels)))

    def to(self, cells: Cells, moments: Moments | None) -> dict[str, float]:
        order = np.lexsort((cells.places * (moments is None), np.nan_to_num(cells.numbers), cells.is_gap))
        by_chance = self._differences(self.labels)
        left = self._differences(self.labels[order]) / by_chance if by_chance else 1.0
        return {"unexplained": round(min(1.0, left), 3), "trend": self._trend(cells, moments)}

    def _differences(self, labels: Array) -> float:
        return float(np.count_nonzero(np.diff(labels)) if self.classes else np.square(np.diff(labels)).sum())

    def _trend(self, cells: Cells, moments: Moments | None) -> float:
        if self.classes != 2 or not (moments and moments.deviation):
            return 0.0
        usual = np.abs(cells.numbers - moments.mean) <= moments.reach
        first, second = (cells.numbers[usual & (self.labels == place)] for place in (0, 1))
        if min(len(first), len(second)) < self.min_count:
            return 0.0
        balance = math.sqrt(len(first) * len(second)) / (len(first) + len(second))
        return round(float(np.clip(balance * (second.mean() - first.mean()) / moments.deviation, -1, 1)), 2)
