"""The files that the commands and the console hand out from a finished model: predictions, and an export."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entire.core.errors import InputError
from entire.inference.model_card import CARD
from entire.ledger.folder import is_home, require_run
from entire.reporting.predictions import predictions_csv

if TYPE_CHECKING:
    from entire.inference.prediction import TrainedModel


def predict_file(folder: Path, file: Path, client: str | None, options: Mapping[str, Any]) -> tuple[bytes, list[str]]:
    """With warnings. `options` say how the table is written, or are None."""
    trained, warnings = _model_in(folder)
    from entire.inference.prediction import predictions

    made = predictions(trained, file, client, {name: value for name, value in options.items() if value is not None})
    predicted = {name: made.columns[name].tolist() for name in made.columns.columns}
    return predictions_csv(made.table.as_written() if made.table else {}, predicted), [*warnings, *made.warnings]


def export_file(folder: Path) -> tuple[bytes, list[str]]:
    """In XGBoost's JSON format, with warnings."""
    trained, warnings = _model_in(folder)
    from entire.inference.prediction import xgboost_file

    content, told = xgboost_file(trained)
    return content, [*warnings, *told]


def _model_in(folder: Path) -> "tuple[TrainedModel, list[str]]":
    """Of a run or a home."""
    if not is_home(folder):
        require_run(folder)
    elif not (folder / CARD).exists():
        raise InputError(f"{folder} has no model yet. `entire join` brings it at a period's end, if the plan says so.")
    from entire.inference.loading import reload  # It is slow to load.

    return reload(folder, None)
