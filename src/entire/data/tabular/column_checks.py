"""What stops a run before sign-up: a column that would have the operator pay for a wrong model.

Each message ends with the line to add. `data.keep` overrules every one of them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from entire.config.data import DataSection
from entire.core.errors import InputError
from entire.data.tabular.cells import GAPS
from entire.data.tabular.encoding import Encoding, Preprocessing
from entire.data.tabular.identifiers import FEW_VALUES
from entire.data.tabular.pooling import PooledColumn
from entire.data.tabular.summary import Moments
from entire.tables.numbers import are_numbers
from entire.tables.options import header_key

_MOST_FAULTS = 5
_UNKNOWN = tuple(mark for mark in GAPS if mark != "none")  # A grade may be None.
_TRUTHS = {"yes", "no", "y", "n", "true", "false", "t", "f", "1", "0"}
_DEVIATIONS = 5  # Of a statistic, past which chance is ruled out.


def refuse_wrong_columns(
    features: Sequence[PooledColumn], label: PooledColumn, encoding: Preprocessing, data: DataSection
) -> None:
    used = {header_key(feature.column): feature for feature in encoding.features}
    faults = [] if data.keeps(label.name) else list(_label_faults(label, features, encoding.label, data))
    for column in features:
        if (feature := used.get(header_key(column.name))) and not data.keeps(column.name):
            if feature.is_amount and not feature.part:
                faults += _number_faults(column, feature, data)
            if len(used) > 1 and _gives_away(column, encoding.label):
                faults.append(
                    f"The column {column.name!r} alone gives the label away. If it is not known when a prediction is "
                    f"needed, {_add('ignore', data.ignore, column)}. {_or_keep(column, data)}"
                )
    if faults:
        raise InputError("\n".join(faults[:_MOST_FAULTS]))


def unsure_error(column: PooledColumn, data: DataSection) -> InputError:
    return InputError(
        f"The column {column.name!r} has two spellings of one number, as 345.1 and 345.10 are, at "
        f"{column.clients('unsure')[0]!r}. If it holds codes, {_add('categorical', data.categorical, column)}. "
        f"If it holds amounts, {_add('keep', data.keep, column)}."
    )


def _number_faults(column: PooledColumn, encoding: Encoding, data: DataSection) -> Iterator[str]:
    if codes := [code for code in column.codes if code not in (encoding.missing or ())]:
        yield _is_it_a_gap(column, codes, data)
    elif pair := _other_units(
        {client: own for client, own in column.moments.items() if column.tables[client].cases >= FEW_VALUES}
    ):
        one, other = (f"{column.moments[client].mean:.3g} at {client!r}" for client in pair)
        way_out = "" if encoding.column == data.label else f", or {_add('ignore', data.ignore, column)}"
        yield (
            f"The column {column.name!r} is about {one}, but {other}, as if in another unit. Convert one of "
            f"them{way_out}. {_or_keep(column, data)}"
        )


def _label_faults(
    label: PooledColumn, features: Sequence[PooledColumn], encoding: Encoding, data: DataSection
) -> Iterator[str]:
    recode = f"Give it the same codes in every table. {_or_keep(label, data)}"
    if encoding.is_amount:
        yield from _number_faults(label, encoding, data)
    elif marks := list[float | str]((*label.codes, *(name for name in label.values if name.lower() in _UNKNOWN))):
        yield _is_it_a_gap(label, marks, data)
    elif len(label.values) > 2 and {name.lower() for name in label.values} <= _TRUTHS:
        yield f"The label {label.name!r} spells yes and no in several ways: {sorted(label.values)!r}. {recode}"
    elif pair := _other_classes(label, vouched=data.task is not None):
        one, other = (f"{sorted(label.listings[client])!r:.100} at {client!r}" for client in pair)
        yield f"The label {label.name!r} has the classes {one}, but {other}. {recode}"
    elif client := _swapped_classes(label, features):
        yield (
            f"At {client!r} the columns go with the label {label.name!r} the other way round, as if its two classes "
            f"were swapped. {recode}"
        )


def _gives_away(column: PooledColumn, label: Encoding) -> bool:
    evidence = sum(table.evidence for table in column.tables.values())
    left = sum(part.unexplained * column.tables[client].evidence for client, part in column.parts.items())
    if label.is_amount:
        return evidence >= 15 and left < 0.005 * evidence
    # However well a column sorts them, each client's rows pass from one class to the next.
    passes = max(1, label.width - 1)
    left -= passes * sum(table.evidence > 0 for table in column.tables.values())
    is_enough = evidence >= 15 * passes * len(column.tables) ** 0.5
    return is_enough and left < max(0.5, 0.15 * evidence - 12)  # In a small table, an honest column can come close.


def _other_units(moments: Mapping[str, Moments]) -> tuple[str, str] | None:
    """A client whose numbers differ from a middling client's as a change of unit would make them."""
    clients = [client for client, own in moments.items() if own.count >= FEW_VALUES and own.deviation]
    clients.sort(key=lambda client: moments[client].deviation)
    for client in clients:
        pair = client, clients[len(clients) // 2]
        narrow, wide = sorted(map(moments.__getitem__, pair), key=lambda own: own.deviation)
        ratio, apart = wide.deviation / narrow.deviation, abs(wide.mean - narrow.mean)
        is_scaled = 0.75 * abs(wide.mean) < ratio * abs(narrow.mean) < abs(wide.mean) / 0.75
        # A few far cells widen the deviation, and move the mean by less than another unit would.
        is_moved = apart / wide.deviation >= 0.4 * abs(narrow.mean) / narrow.deviation
        is_sure = apart / wide.deviation >= 3 / min(narrow.count, wide.count) ** 0.5  # Few rows can miss a long tail.
        if (
            ((is_moved or is_sure) and ratio >= 50)
            or (is_sure and min(ratio, apart / narrow.deviation) >= 8)  # As shares beside percentages.
            or (ratio >= 1.9 and is_scaled and apart >= 1.5 * wide.deviation)  # As pounds beside kilograms.
            or (ratio >= 1.5 and apart >= 8 * wide.deviation)  # As Fahrenheit beside Celsius.
        ):
            return pair
    return None


def _other_classes(label: PooledColumn, *, vouched: bool) -> tuple[str, str] | None:
    """Two clients of which each has classes that the other lacks, and nobody has them all.

    With a `vouched` task, clients may well hold some of many classes each. Then only two codings of two classes count.
    """
    own = {
        client: frozenset(values)
        for client, values in label.listings.items()
        if (len(values) > 1 or not vouched)
        and label.tables[client].rows >= FEW_VALUES
        and not label.parts[client].other
    }
    if max(map(len, own.values()), default=0) < 2 or any(
        len(classes) == len(label.values) for classes in label.listings.values()
    ):
        return None
    sets = set(own.values())
    mixed = len({bool(are_numbers(list(classes)).all()) for classes in sets}) > 1
    if vouched and not mixed and (len(sets) > 2 or max(map(len, sets)) > 2):
        return None
    first = max(own, key=lambda client: len(own[client]))
    return next(((first, client) for client in own if not own[client] <= own[first]), None)


def _swapped_classes(label: PooledColumn, features: Sequence[PooledColumn]) -> str | None:
    if len(label.values) != 2 or len(label.parts) < 2 or not features:
        return None
    rows = np.array([table.cases for table in label.tables.values()], float)[:, None]
    trends = np.array([[column.parts[client].trend for column in features] for client in label.tables])
    others = ((rows * trends).sum(axis=0) - rows * trends) / (rows.sum() - rows)
    lengths, agreement = np.linalg.norm(others, axis=1), (trends * others).sum(axis=1)
    cosines = agreement / np.maximum(lengths * np.linalg.norm(trends, axis=1), 1e-12)
    fewer = np.minimum(rows, rows.sum() - rows)[:, 0]
    sure = np.minimum(lengths, -agreement / np.maximum(lengths, 1e-12)) * np.sqrt(fewer) > _DEVIATIONS
    swapped = np.flatnonzero(sure & (cosines < -0.7))
    return list(label.tables)[swapped[rows[swapped, 0].argmin()]] if len(swapped) else None


def _is_it_a_gap(column: PooledColumn, marks: Sequence[float | str], data: DataSection) -> str:
    known = data.missing if isinstance(data.missing, dict) else {"*": data.missing}
    codes = {name: own for name, own in known.items() if own} | {column.name: [*known.get(column.name, ()), *marks]}
    table = ", ".join(f"{_toml(name)} = {_toml(own)}" for name, own in codes.items())
    return (
        f"{marks[0]!r} in {column.name!r} looks like a code for a missing value. If it is one, add this line to "
        f"[data]: missing = {{ {table} }} (the setting data.missing). {_or_keep(column, data)}"
    )


def _or_keep(column: PooledColumn, data: DataSection) -> str:
    return f"If it is right as it is, {_add('keep', data.keep, column)}."


def _add(key: str, listed: Sequence[str], column: PooledColumn) -> str:
    return f"add this line to [data]: {key} = {_toml([*listed, column.name])} (the setting data.{key})"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
