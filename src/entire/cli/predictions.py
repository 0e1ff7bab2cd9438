"""The command that applies a finished run's model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from entire.cli.options import DecimalMark, Delimiter, Force, HeaderRow, RunFolder, SheetName
from entire.cli.terminal import save, warn
from entire.core.errors import InputError
from entire.inference.model_card import CARD
from entire.ledger.folder import is_home, require_csv_name, require_run
from entire.reporting.predictions import predictions_csv


def predict(
    folder: RunFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="The rows: CSV, .xlsx or Parquet; .npz for arrays.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    client: Annotated[str | None, Option(metavar="NAME", help="Predict with this client's personal part.")] = None,
    force: Force = False,
    decimal: DecimalMark = None,
    delimiter: Delimiter = None,
    encoding: Annotated[str | None, Option(help="The table's text encoding.")] = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
) -> None:
    """Write the model's prediction for each row of a table. Classes get their probabilities too."""
    if not is_home(folder):
        require_run(folder)
    elif not (folder / CARD).exists():
        raise InputError(f"{folder} has no model yet. `entire join` brings it at a period's end, if the plan says so.")
    require_csv_name(out)
    from entire.inference.loading import reload
    from entire.inference.prediction import predictions  # These load PyTorch.

    flags = {"decimal": decimal, "delimiter": delimiter, "encoding": encoding, "header_row": header_row, "sheet": sheet}
    trained, warnings = reload(folder, None)
    made = predictions(trained, file, client, {name: value for name, value in flags.items() if value is not None})
    warn([*warnings, *made.warnings])
    predicted = {name: made.columns[name].tolist() for name in made.columns.columns}
    save(out, predictions_csv(made.table.as_written() if made.table else {}, predicted), force=force)
