"""The table of how each column was read, which an operator sees before any money is spent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from entire.config.schema import Config
from entire.core.text import Sheet, counted, listed, percent
from entire.data.corpus import load_corpus
from entire.data.rows import Corpus

if TYPE_CHECKING:  # It loads pandas.
    from entire.data.tabular.column_readings import ColumnReading

_MOST_LINES = 40


@dataclass(frozen=True)
class DataReport:
    """How a user's data was read.

    Tables have a `sheet` and the names of their `features`. `clients` has each named client's training rows.
    """

    sheet: Sheet | None
    warnings: list[str]
    clients: dict[str, int]
    features: list[str]


def read_data(config: Config) -> DataReport:
    """It refuses whatever a run would refuse in the files. A built-in data set is not loaded."""
    return DataReport(None, [], {}, []) if config.data.file is None else data_report(load_corpus(config))


def data_report(corpus: Corpus) -> DataReport:
    clients = {} if corpus.owners is None else dict(sorted(Counter(corpus.owners.tolist()).items()))
    note = f"{counted(len(corpus.train), 'row')} to train on, and {len(corpus.test or ()):,} held out."
    if clients:
        note += (
            f" {counted(len(clients), 'client')}: {listed([f'{name} ({rows:,})' for name, rows in clients.items()])}."
        )
    features = [feature["column"] for feature in corpus.preprocessing.get("features", ())]
    sheet = columns_sheet(corpus.columns, note) if corpus.columns else None
    return DataReport(sheet, corpus.warnings, clients, features)


def columns_sheet(columns: "Sequence[ColumnReading]", note: str = "") -> Sheet:
    rows = [[each.column, each.read_as, each.detail, percent(each.missing or None)] for each in columns[:_MOST_LINES]]
    if len(columns) > _MOST_LINES:
        note = f"And {counted(len(columns) - _MOST_LINES, 'more column')}. {note}".rstrip()
    return Sheet("How the columns were read", ["column", "read as", "values", "missing"], rows, note, text_columns=3)
