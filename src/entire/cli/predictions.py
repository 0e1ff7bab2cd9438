"""The commands that apply and export a finished run's model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from entire.cli.options import DecimalMark, Delimiter, Force, HeaderRow, RunFolder, SheetName
from entire.cli.terminal import save, warn
from entire.core.errors import InputError
from entire.inference.files import export_file, predict_file
from entire.ledger.folder import require_csv_name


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
    require_csv_name(out)
    flags = {"decimal": decimal, "delimiter": delimiter, "encoding": encoding, "header_row": header_row, "sheet": sheet}
    content, warnings = predict_file(folder, file, client, flags)
    warn(warnings)
    save(out, content, force=force)


def export(
    folder: RunFolder,
    out: Annotated[Path, Option(metavar="FILE", help="The JSON file to write.")],
    force: Force = False,
) -> None:
    """Write boosted trees in XGBoost's JSON format. They can then be served without this library."""
    if out.suffix != ".json":
        raise InputError(f"XGBoost reads JSON from a name that ends in .json, and {out.name} does not. Change it.")
    content, warnings = export_file(folder)
    warn(warnings)
    save(out, content, force=force)
