"""A finished run's files, written from its ledger alone."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from entire.core.errors import StorageError
from entire.core.files import write_whole
from entire.ledger.bookkeeper import read_on, reading
from entire.ledger.books import Books
from entire.ledger.folder import PERSONAL, PREPROCESSING, STATEMENT, BusyError, locked
from entire.ledger.model_files import SavedModel
from entire.ledger.result import Result, result_of
from entire.ledger.state import MODEL_FILE
from entire.reporting.page import figure_path
from entire.reporting.run_files import write_run_files
from entire.reporting.values import VALUE_CHART

_CLOSING_SECONDS = 30  # A run that has just closed may still be writing its files.


def has_model_file(out: Path) -> bool:
    with reading(out) as ledger:
        return ledger.state.read_file(MODEL_FILE) is not None


def write_outputs(out: Path, *, report: bool) -> Result:
    with reading(out) as ledger:
        books, model = Books().read(ledger.unread()), SavedModel.of(ledger.state)
    try:
        if model:
            model.write(out)
        if books.period.closed and (personal := books.period.closed.personal):
            tensors = {client: np.array(part, np.float32) for client, part in personal.items()}
            write_whole(out / PERSONAL, safetensors.numpy.save(tensors))
        else:
            (out / PERSONAL).unlink(missing_ok=True)  # An earlier period's parts do not fit this model.
        if books.opened.encoding is not None:
            write_whole(out / PREPROCESSING, json.dumps(books.opened.encoding, indent=2, ensure_ascii=False))
        if report:
            write_run_files(out, books)
    except StorageError as error:
        raise StorageError(f"{error} The ledger is complete: `entire resume {out}` writes the rest.") from error
    return result_of(books)


def refresh_outputs(folder: Path, books: Books, done: str, *, same_earnings: bool = False) -> None:
    """After a ruling, a payout or a valuation, which is `done`. An open period writes its files when it closes."""
    if not books.period.closed:
        return
    try:
        with locked(folder, _CLOSING_SECONDS):
            if read_on(folder, books).period.closed:
                if not same_earnings:
                    figure_path(folder, VALUE_CHART).unlink(missing_ok=True)
                write_run_files(folder, books, redraw=False)
    except BusyError:
        return  # A further period has begun.
    except StorageError as error:
        raise StorageError(f"{done}, but {STATEMENT} is missing. {error} Then repeat this command.") from error
