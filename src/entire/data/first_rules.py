"""A table as version 0.1.0 read and split it. Only the runs that it started are still read in this way."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from entire.arrays import Array
from entire.data.examples import Corpus, Examples
from entire.data.own_arrays import is_classification
from entire.data.partitions import held_out
from entire.data.preprocessing import Encoding, Preprocessing, read_preprocessing
from entire.settings.schema import Config
from entire.tables.reader import read_rows
from entire.tables.table import Table


def load_table(config: Config, path: Path, rng: np.random.Generator) -> Corpus:
    """The run's digest of its examples shows whether the file is still the same, so little is checked here."""
    data = config.data
    table = read_rows(path, data.options("data."))
    label = table.column(data.label or "", "data.label")
    client = table.column(data.client, "data.client") if data.client else None
    owners = table.text(client) if client else None
    given = read_preprocessing(config.locate(data.preprocessing)) if data.preprocessing else None
    targets = _targets(table, label, given.task if given else data.task)
    tested = held_out(len(table), data.test_share, rng, owners, targets if targets.dtype == object else None)

    if given:
        numeric = {table.column(f.column, "data.preprocessing"): f.categories is None for f in given.features}
    else:
        listed = {table.column(name, "data.categorical") for name in data.categorical}
        skipped = {label, client, *(table.column(name, "data.ignore") for name in data.ignore)}
        numeric = {name: name not in listed and table.is_numeric(name) for name in table.columns if name not in skipped}
    columns = {
        name: table.numbers(name, empty_allowed=data.fill_missing) if plain else table.text(name, empty_allowed=True)
        for name, plain in numeric.items()
    }
    features = [] if given else [_fit(name, cells[~tested]) for name, cells in columns.items()]
    fitted = given or Preprocessing(features=features, label=_fit(label, targets[~tested]))
    inputs = np.hstack(list(map(_inputs, fitted.features, columns.values())), dtype=np.float32)
    whole = Examples(torch.from_numpy(inputs), torch.from_numpy(_encoded(fitted.label, targets)))
    return Corpus(
        train=whole.subset(np.flatnonzero(~tested)),
        test=whole.where(tested),
        classes=len(fitted.label.categories or ()) or None,
        preprocessing=fitted.model_dump(exclude_none=True),
        owners=None if owners is None else owners[~tested],
        test_owners=owners[tested] if owners is not None and tested.any() else None,
        label_deviation=fitted.label.deviation or 1,
    )


def _targets(table: Table, label: str, task: str | None) -> Array:
    if task == "regression" or (task is None and table.is_numeric(label)):
        numbers = table.numbers(label)
        return numbers.astype(np.int64).astype(str).astype(object) if is_classification(numbers, task) else numbers
    return table.text(label)


def _fit(column: str, cells: Array) -> Encoding:
    if cells.dtype != object:
        known = cells[~np.isnan(cells)] if not np.isnan(cells).all() else np.zeros(1)
        return Encoding(column=column, mean=known.mean(), deviation=(known.std() or 1) if np.ptp(known) else 1)
    categories = sorted(set(cells.tolist()))
    if all(name.isdecimal() for name in categories):
        categories.sort(key=int)
    return Encoding(column=column, categories=categories)


def _encoded(encoding: Encoding, cells: Array) -> Array:
    if encoding.categories is None:
        return encoding.standardised(cells)
    return pd.Index(encoding.categories).get_indexer(pd.Index(cells)).astype(np.int64)


def _inputs(encoding: Encoding, cells: Array) -> Array:
    encoded = _encoded(encoding, cells)
    return encoded if encoding.categories is None else encoded[:, None] == np.arange(encoding.width)
