"""Predictions for a file of rows, as the CSV file that `entire predict` and the console hand out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entire.core.errors import InputError
from entire.inference.model_card import CARD
from entire.ledger.folder import is_home, require_run
from entire.reporting.predictions import predictions_csv


def predict_file(folder: Path, file: Path, client: str | None, options: Mapping[str, Any]) -> tuple[bytes, list[str]]:
    """By the model of a run or a home, with warnings. `options` say how the table is written, or are None."""
    if not is_home(folder):
        require_run(folder)
    elif not (folder / CARD).exists():
        raise InputError(f"{folder} has no model yet. `entire join` brings it at a period's end, if the plan says so.")
    from entire.inference.loading import reload
    from entire.inference.prediction import predictions  # These are slow to load.

    trained, warnings = reload(folder, None)
    made = predictions(trained, file, client, {name: value for name, value in options.items() if value is not None})
    predicted = {name: made.columns[name].tolist() for name in made.columns.columns}
    return predictions_csv(made.table.as_written() if made.table else {}, predicted), [*warnings, *made.warnings]
