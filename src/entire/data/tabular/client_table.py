"""What a client does with its own table, on a node and in a simulation alike. No step needs another's rows.

summarise_file at each client → `agreement.agree` at the server → examples_of_file at each client
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from entire.config.data import DataSection
from entire.core.errors import InputError
from entire.data.examples import Examples
from entire.data.tabular.encoding import Preprocessing
from entire.data.tabular.rows import FileRows, following
from entire.data.tabular.summarising import summarise
from entire.data.tabular.summary import TableSummary


@dataclass(frozen=True)
class ClientExamples:
    """A client's rows to train on, and those to evaluate on: its validation rows if `[data]` asks for any."""

    train: Examples
    held_out: Examples | None
    notes: list[str]


def summarise_file(path: Path, data: DataSection, seed: int) -> TableSummary:
    rows = FileRows(path, data, seed)
    if not (summaries := summarise(rows, {"": np.arange(len(rows.keys))})):
        raise InputError(f"{path} has fewer training rows than min_count = {data.min_count}, so nothing is told of it.")
    return summaries[""]


def examples_of_file(path: Path, data: DataSection, seed: int, encoding: Preprocessing) -> ClientExamples:
    rows = FileRows(path, following(data, encoding), seed)
    encoded = rows.encoded(encoding, [np.arange(len(rows.keys))])
    whole = Examples(torch.from_numpy(encoded.inputs), torch.from_numpy(encoded.targets))
    held = ~rows.training & ~rows.tested if data.validation_share else rows.tested
    train = whole.subset(np.flatnonzero(rows.training & encoded.usable))
    return ClientExamples(train, whole.where(held & encoded.usable), encoded.notes)
