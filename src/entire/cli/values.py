"""The command that shows what each partner adds to the model."""

from typing import Annotated

from typer import Option

from entire.cli.options import Json, RunFolder
from entire.cli.terminal import only_json, show, show_json
from entire.core.processes import loading_modules
from entire.ledger.bookkeeper import read_books
from entire.ledger.values import needs_working_out, refuse_values, repeats_of, values_of


def value(
    folder: RunFolder,
    retrain: Annotated[
        bool, Option("--retrain", help="In a simulation, train the model again without each client.")
    ] = False,
    repeats: Annotated[
        int | None, Option(help="How often to retrain without each. By default up to 8, and fewer for over 8 clients.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what each partner adds to the model. It moves no money."""
    from entire.reporting.values import value_lines, values_document, values_sheet

    books = read_books(folder)
    refuse_values(books, wanted := repeats_of(books, retrain, repeats))
    if needs_working_out(books, wanted):
        with loading_modules():
            from entire.runs import valuing
        with only_json(as_json):
            values = valuing.value(folder, retrain=retrain, repeats=repeats, progress=True)
    else:
        values = values_of(books)
    if as_json:
        show_json(values_document(values))
    else:
        show(values_sheet(values), "", *value_lines(values))
