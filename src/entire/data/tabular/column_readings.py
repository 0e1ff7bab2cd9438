"""How each column was read, in words for its owner."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from entire.config.data import DataSection
from entire.data.tabular.encoding import OTHER, Encoding, Preprocessing
from entire.data.tabular.pooling import PooledColumn
from entire.data.tabular.spelling import value_key
from entire.tables.options import header_key

_LEFT_OUT = {"date": "dates that hardly vary", "names": "ids, names or rare values", "empty": "next to no values"}
_ROLES = {"time": ("time", "until the event or the censoring"), "group": ("group", "its rows are never split")}
_SHOWN = 6


@dataclass(frozen=True)
class ColumnReading:
    """One line of the table of columns. `missing` is a share of the training rows, where that is known."""

    column: str
    read_as: str
    detail: str
    missing: float | None = None


def column_readings(
    encoding: Preprocessing, pooled: Sequence[PooledColumn], ignored: Sequence[str], data: DataSection
) -> list[ColumnReading]:
    """The label, then the features, then what is left out."""
    unused = {header_key(column.name): column for column in pooled}
    readings = [_label(encoding.label, unused.pop(header_key(encoding.label.column), None))]
    readings += [ColumnReading(name, *_ROLES[key]) for key, name in data.roles.items() if key in _ROLES]
    for name, features in itertools.groupby(encoding.features, lambda feature: feature.column):
        feature, *others = features
        column = unused.pop(header_key(name), None)
        if feature.part:
            missing = max(0, 1 - column.numbers / column.rows) if column and column.numbers else None
            readings.append(
                ColumnReading(name, "date", ", ".join(one.part or "" for one in (feature, *others)), missing)
            )
        elif feature.categories is None:
            missing = max(0, 1 - column.numbers / column.rows) if column else None
            readings.append(ColumnReading(feature.column, "number", _moments(feature), missing))
        else:
            missing = column.values[""] / column.rows if column else None
            names = _some([_short(name) for name in feature.categories])
            readings.append(ColumnReading(feature.column, f"{feature.width:,} categories", names, missing))
    readings += [ColumnReading(each.name, "left out", _LEFT_OUT.get(each.kind, "")) for each in unused.values()]
    roles = set(map(header_key, data.roles.values()))
    return readings + [ColumnReading(name, "ignored", "") for name in ignored if header_key(name) not in roles]


def class_counts(label: Encoding, pooled: PooledColumn) -> list[int]:
    rows = Counter({OTHER: pooled.other})
    for name, count in pooled.values.items():
        rows[name if name in (label.categories or ()) else value_key(name)] += count
    return [rows[name] or rows[value_key(name)] for name in label.categories or ()]


def _label(label: Encoding, pooled: PooledColumn | None) -> ColumnReading:
    if label.time:
        share = f"{pooled.values['1'] / pooled.rows:.0%} events" if pooled else ""
        return ColumnReading(label.column, "label, an event", share)
    if label.categories is None:
        return ColumnReading(label.column, "label, an amount", _moments(label))
    counts = class_counts(label, pooled) if pooled else [0] * label.width
    shares = [f" ({count / pooled.rows:.0%})" if pooled else "" for count in counts]
    detail = _some([_short(name) + share for name, share in zip(label.categories, shares, strict=True)])
    rule = "" if label.threshold is None else f"; 1 is above {label.threshold:g}"
    return ColumnReading(label.column, f"label, {label.width:,} classes", detail + rule)


def _moments(column: Encoding) -> str:
    return f"mean {_figure(column.mean or 0)}, deviation {_figure(column.deviation or 1)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _short(name: str) -> str:
    return (name if len(name) <= 16 else f"{name[:13]}...") or "(empty)"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")
