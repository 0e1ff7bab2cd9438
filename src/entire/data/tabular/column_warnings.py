"""What the operator is told about columns: how an odd one was read, and what she may want to look at."""

import re
from collections.abc import Iterable, Iterator, Sequence

from entire.config.data import DataSection
from entire.data.tabular.cells import GAPS, in_one_spelling
from entire.data.tabular.column_kinds import RANGE
from entire.data.tabular.encoding import OTHER, Encoding, Preprocessing
from entire.data.tabular.identifiers import FEW_VALUES
from entire.data.tabular.pooling import PooledColumn
from entire.data.tabular.spelling import value_key
from entire.tables.numbers import are_numbers
from entire.tables.options import header_key

_WITH_A_UNIT = re.compile(r"-?[\d.,]+ ?[^\d\s.,]+")
_GARBLED = re.compile("[ÂÃ][\u0080-\u00bf\u0152-\u2122]")
_LEFT_OUT = {
    "date": "holds dates or times that hardly vary, and is left out. Fill it in",
    "names": "holds ids, names or other values that seldom repeat, and is left out. If they are amounts, take any "
    "units off and name it in data.keep. If only its header suggests people, rename it",
    "empty": "has fewer than data.min_count values at every client, and is left out. Fill it in",
}


def column_warnings(
    features: Sequence[PooledColumn], label: PooledColumn, encoding: Preprocessing, data: DataSection
) -> list[str]:
    used = {header_key(feature.column): feature for feature in encoding.features}
    warnings, coded = [], dict[float, list[str]]()
    for column in features:
        if (feature := used.get(header_key(column.name))) is None:
            if why := _LEFT_OUT.get(column.kind):  # Otherwise a given encoding does without it.
                warnings.append(f"The column {column.name!r} {why}; or else list it in data.ignore.")
            continue
        if feature.part:
            continue
        for code in column.codes:
            coded.setdefault(code, []).append(column.name)
        warnings += _sameness(column)
        if feature.categories is not None:
            warnings += _categories(column, feature, header_key(column.name) in map(header_key, data.categorical))
    gaps = [
        f"{code} in {some(names)} is read as a missing value. If it is a real one, list the column in data.keep."
        for code, names in sorted(coded.items())
    ]
    return [*gaps, *warnings, *_label(label, encoding.label, data)]


def _sameness(column: PooledColumn) -> Iterator[str]:
    if not column.deviation and len(column.values) < 2 and not column.other:
        yield f"The column {column.name!r} has one value only, and tells nothing. List it in data.ignore."
        return
    large = [client for client, table in column.tables.items() if table.rows >= FEW_VALUES]
    if empty := [client for client in large if column.parts[client].kind == "empty"]:
        yield f"The column {column.name!r} has next to no values at {some(empty)}."
    # Among a few values, or at most clients, a constant is no surprise.
    constant = [client for client in large if client in column.moments and not column.moments[client].deviation]
    measured = [client for client, own in column.moments.items() if own.deviation and not column.parts[client].values]
    if constant and len(constant) <= len(measured):
        yield (
            f"The column {column.name!r} is always {column.moments[constant[0]].mean:g} at {constant[0]!r}, but varies "
            "elsewhere. If that means it was not measured, give this column the code in data.missing."
        )


def _categories(column: PooledColumn, encoding: Encoding, confirmed: bool) -> Iterator[str]:
    yield from _garbled(column)
    known = {"", *map(value_key, in_one_spelling(encoding.categories or ()))}
    if unknown := [value for value in column.values if value_key(value) not in known]:
        yield f"The column {column.name!r} has {some(unknown)}, which the encoding lacks. They count as {OTHER}."
    if confirmed:
        return
    if len(with_units := list(filter(_WITH_A_UNIT.fullmatch, column.values))) > FEW_VALUES // 2:
        yield (
            f"The column {column.name!r} has texts such as {with_units[0][:30]!r}, and each becomes an input. Take "
            "units off numbers, or confirm it in data.categorical."
        )
    # As when one client writes M and F, and another 1 and 0.
    values = [value for value in column.values if value.lower() not in GAPS and not RANGE.fullmatch(value)]
    texts = [value for value, is_number in zip(values, are_numbers(values), strict=True) if not is_number]
    if texts and (column.moments or 2 * sum(column.values[name] for name in set(values) - set(texts)) > column.rows):
        yield (
            f"The column {column.name!r} has {some(texts)} among numbers, so each value is a category. Correct it or "
            "name it in data.missing, or confirm the column in data.categorical."
        )


def _garbled(column: PooledColumn) -> Iterator[str]:
    if text := next(filter(_GARBLED.search, column.values), None):
        yield (
            f"The column {column.name!r} has {text[:40]!r}, which looks like UTF-8 read in another encoding. "
            "Save all the files as UTF-8, and remove data.encoding."
        )


def _label(label: PooledColumn, encoding: Encoding, data: DataSection) -> Iterator[str]:
    if unlabelled := sum(table.unlabelled for table in label.tables.values()):
        yield f"Rows without a label in {label.name!r} are left out: {unlabelled:,}."
    if encoding.categories is None:
        return
    yield from _garbled(label)
    if OTHER in encoding.categories:
        yield f"Classes of {label.name!r} with fewer than data.min_count rows at every client share the class {OTHER}."
    counts = label.values
    are_grades = len(counts) > 2 and counts["0"] >= 1.5 * max(rows for name, rows in counts.items() if name != "0")
    if data.task is None and label.kind == "number" and are_grades:  # As for none, mild and severe.
        yield (
            f"The label {label.name!r} is read as {len(counts)} classes, of which 0 is by far the commonest. For "
            '0 against the rest, set data.label_threshold = 0; or confirm them with data.task = "classification".'
        )


def some(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:10]) + (f" and {len(shown) - 10:,} more" if len(shown) > 10 else "")
