"""From the clients' summaries to one encoding, with an account of how each column was read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from entire.config.data import DataSection
from entire.core.errors import InputError, suggestion
from entire.data.tabular.cells import as_numbers
from entire.data.tabular.column_checks import refuse_wrong_columns, unsure_error
from entire.data.tabular.column_readings import ColumnReading, class_counts, column_readings
from entire.data.tabular.column_warnings import column_warnings
from entire.data.tabular.dates import CYCLES
from entire.data.tabular.encoding import MAX_CATEGORIES, OTHER, Encoding, Preprocessing
from entire.data.tabular.identifiers import FEW_VALUES
from entire.data.tabular.pooling import PooledColumn, pooled_features, pooled_label
from entire.data.tabular.summary import TableSummary
from entire.tables.options import header_key

_RARE = 0.3  # Of an even share.
_LOWER_IT = "If the rows are yours to show, lower data.min_count"


@dataclass(frozen=True)
class Agreement:
    """The encoding that all clients use, how it reads each column, and what its owner should look at."""

    encoding: Preprocessing
    columns: list[ColumnReading]
    warnings: list[str]
    class_counts: list[int] | None = None


def agree(summaries: Mapping[str, TableSummary], data: DataSection, given: Preprocessing | None = None) -> Agreement:
    """`summaries` is by client. With a `given` encoding they are only checked against it, and may be absent."""
    tables = dict(sorted(summaries.items()))
    if not tables:
        if given is None:
            raise InputError(
                f"No client has data.min_count = {data.min_count} training {data.counted}, so none has described its "
                f"table. {_LOWER_IT}; or set data.preprocessing."
            )
        encoding = with_codes(given, data)
        return Agreement(encoding, column_readings(encoding, [], [], data), [])
    label, features = pooled_label(tables), pooled_features(tables)
    ignored = list({header_key(name): name for table in tables.values() for name in table.ignored}.values())
    if given is None:
        _check_names(data, [label.name, *(column.name for column in features), *ignored])
        used = [feature for column in features for feature in _features(column, data)]
        if not used:
            raise InputError(
                "The data has no column to learn from, besides the label, the client, ids, and columns whose "
                f"values have fewer than data.min_count = {data.min_count} {data.counted}. A column that only looks "
                "like an id can be named in data.keep."
            )
        orders = {part.day_first for column in features for part in column.parts.values()} - {None}
        day_first = orders.pop() if len(orders) == 1 else data.day_first
        given = Preprocessing(features=used, label=_label(label, data), day_first=day_first)
    encoding = with_codes(given, data)
    refuse_wrong_columns(features, label, encoding, data)
    readings = column_readings(encoding, [*features, label], ignored, data)
    warnings = column_warnings(features, label, encoding, data)
    return Agreement(encoding, readings, warnings, class_counts(encoding.label, label) or None)


def _check_names(data: DataSection, headers: list[str]) -> None:
    """A name that only some clients have is no slip."""
    keys = set(map(header_key, headers))
    coded = [name for name in data.missing if name != "*"] if isinstance(data.missing, dict) else []
    named = {"ignore": data.ignore, "categorical": data.categorical, "keep": data.keep, "missing": coded}
    for key, names in named.items():
        for name in names:
            if header_key(name) not in keys:
                raise InputError(f"data.{key} names {name!r}, but there is no such column. {suggestion(name, headers)}")


def with_codes(encoding: Preprocessing, data: DataSection) -> Preprocessing:
    """Predictions need the codes, the threshold and the task too."""

    def coded(column: Encoding) -> Encoding:
        codes = list(dict.fromkeys([*(column.missing or ()), *data.codes(column.column)]))
        return column.model_copy(update={"missing": codes or None})

    label = coded(encoding.label)
    for key in data.roles.keys() & {"time", "group"}:
        if header_key(name := data.roles[key]) in (header_key(feature.column) for feature in encoding.features):
            raise InputError(f"data.{key} names {name!r}, which the encoding has as a feature. Take it out there.")
    if data.time:
        label = Encoding(column=label.column, missing=label.missing, threshold=label.threshold, time=data.time)
    if data.label_threshold is not None:
        if label.categories != ["0", "1"] and not data.time:
            raise InputError('data.label_threshold makes the classes ["0", "1"], but the encoding has others.')
        label = label.model_copy(update={"threshold": data.label_threshold})
    return encoding.model_copy(update={"features": list(map(coded, encoding.features)), "label": label})


def _features(column: PooledColumn, data: DataSection) -> list[Encoding]:
    if column.kind in ("names", "empty"):
        return []
    if column.kind == "date":
        return _parts_of_dates(column)
    if column.kind == "unsure":
        raise unsure_error(column, data)
    if column.kind == "number":
        return [_numbers(column).model_copy(update={"missing": list(map(float, column.clear_codes)) or None})]
    return [_categories(column, "list it in data.categorical or data.ignore", with_other=column.other > 0)]


def _parts_of_dates(column: PooledColumn) -> list[Encoding]:
    """Those that vary."""
    if others := [client for client, part in column.parts.items() if part.kind not in ("date", "empty")]:
        raise InputError(
            f"The column {column.name!r} holds dates at {column.clients('date')[0]!r}, but not at {others[0]!r}. Write "
            "them as in 2024-12-31, not as a spreadsheet's day numbers; or list the column in data.ignore."
        )
    cycles = {cycle for part in column.parts.values() for cycle in part.cycles}
    trend = [_numbers(column).model_copy(update={"part": "trend"})] if column.deviation else []
    return trend + [Encoding(column=column.name, part=cycle) for cycle in CYCLES if cycle in cycles]


def _numbers(column: PooledColumn) -> Encoding:
    return Encoding(column=column.name, mean=column.mean, deviation=column.deviation or 1, range=list(column.span))


def _label(label: PooledColumn, data: DataSection) -> Encoding:
    if data.time:
        if not (label.values["1"] or label.other):
            raise InputError(
                f"The label {label.name!r} has an event in fewer than data.min_count = {data.min_count} training "
                f"{data.counted} at every client. So there is nothing to learn."
            )
        return Encoding(column=label.name, time=data.time)
    if label.kind == "empty":
        raise InputError(f"The label {label.name!r} has too few usual numbers at every client. {_LOWER_IT}.")
    if label.kind == "number":
        are_fractions = not all(own.whole for own in label.moments.values())
        are_many = (
            len(label.listings) < len(label.moments) or len(label.values) > FEW_VALUES or 5 * label.other > label.rows
        )
        if data.task == "regression" or are_fractions or (are_many and label.has_long_tail):
            return _numbers(label).model_copy(update={"long_tail": label.has_long_tail or None})
        if are_many:
            raise InputError(
                "The label has many different whole numbers, which could be classes or amounts. "
                'Set data.task to "classification" or "regression".'
            )
    if len(label.values) < 2:
        side = "" if data.label_threshold is None else f" with data.label_threshold = {data.label_threshold:g}"
        raise InputError(
            f"The label column {label.name!r} has one value only{side}, or its others have fewer than data.min_count "
            f"= {data.min_count} training {data.counted} at every client. So there is nothing to learn. "
            f"{_LOWER_IT}; or name the classes in data.preprocessing."
        )
    # A small client's rare rows may all be of classes that the others name. Then `(other)` would be an empty class.
    unnamed = {client: len(label.values) - len(label.listings.get(client, ())) for client in label.parts}
    rare = {client: label.parts[client].other * table.cases / table.rows for client, table in label.tables.items()}
    is_needed = any(rare[client] > (data.min_count - 1) * unnamed[client] for client in label.parts)
    classes = _categories(label, 'set data.task = "classification"', with_other=is_needed)
    shares = [float(f"{count / label.rows:.3g}") for count in class_counts(classes, label)]
    has_rare_class = 0 < min(shares) < _RARE / len(shares) and not data.class_weights
    return classes.model_copy(update={"shares": shares}) if has_rare_class else classes


def _categories(column: PooledColumn, remedy: str, *, with_other: bool) -> Encoding:
    for client in sorted((column.moments.keys() - column.listings.keys()) | {*column.clients("unsure")}):
        other = [*column.clients("category"), *column.clients("names")][0]
        example = next(filter(None, column.listings.get(other, ())), None)
        raise InputError(
            f"The column {column.name!r} holds numbers at {client!r}, but texts or codes"
            f"{f' such as {example[:30]!r}' if example else ''} at {other!r}. Write it in one way, or {remedy}."
        )
    if len(column.values) > MAX_CATEGORIES:
        raise InputError(
            f"The column {column.name!r} has {len(column.values):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Group them, raise data.min_count, or list the column in data.ignore."
        )
    rare = [OTHER] if with_other else []
    return Encoding(column=column.name, categories=[*_in_order(column.values.keys() - set(rare)), *rare])


def _in_order(values: Iterable[str]) -> list[str]:
    """Numbers by size, and then texts."""
    texts = sorted(values)
    return [texts[place] for place in np.argsort(as_numbers(texts), kind="stable")]
