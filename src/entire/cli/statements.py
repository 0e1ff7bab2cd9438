"""The command that shows who is owed what: all clients or one, over all time or a span of it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from entire.cli.options import Force, Json, RunFolder
from entire.cli.terminal import save, show, show_json, warn
from entire.core.errors import InputError
from entire.ledger.dates import Span
from entire.ledger.extracts import extract
from entire.ledger.folder import check_destination, is_home
from entire.ledger.receipts import statement_receipt
from entire.reporting.accounts import holds_sheets, statement_csv, statement_document, statement_sheet


def statement(
    folder: RunFolder,
    client: Annotated[str | None, Option(metavar="NAME", help="Only this client.")] = None,
    start: Annotated[str | None, Option("--from", metavar="DATE", help="From this day, month or year, in UTC.")] = None,
    end: Annotated[str | None, Option("--to", metavar="DATE", help="To the end of this day, month or year.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="With --client, write a page to send to it.")] = None,
    receipt: Annotated[Path | None, Option(metavar="FILE", help="With --client, write a signed receipt.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Show who is owed what."""
    if csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    if (out or receipt) and client is None:
        raise InputError("--out and --receipt write a file for one client. Name it with --client.")
    if out and out.suffix.lower() in (".csv", ".json", ".pdf", ".xlsx"):
        raise InputError(f"--out writes an HTML page, and {out} is not named like one. For a table, use --csv.")
    span = Span.between(start, end, ("--from", "--to"))
    found = extract(folder, client, span)
    warn(found.warnings)
    for path in filter(None, (out, receipt)):
        check_destination(path, force=force)
    if out and client is not None:
        from entire.reporting.client_page import client_page

        save(out, client_page(found, client), force=force)
    if receipt and client is not None:
        save(receipt, statement_receipt(found.books, client, folder), force=force)

    owed, part = found.statement, " ".join(filter(None, [client and f"of {client}", span.words]))
    if csv:
        if not owed.finished and not end:
            warn(["The run is not finished, so these amounts may still rise."])
        typer.echo(statement_csv(owed), nl=False)
    elif as_json:
        show_json(statement_document(owed))
    else:
        show(statement_sheet(owed, part=part), *holds_sheets(owed))


def status(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder, or a partner's home.")], as_json: Json = False
) -> None:
    """Show how a run or a partner stands. It never disturbs either."""
    from entire.reporting.status import home_blocks, run_status, status_blocks

    if is_home(folder):
        from entire.flower.node.home import Home

        document, blocks = Home(folder).status(), home_blocks
    else:
        document, blocks = run_status(folder), status_blocks
    if as_json:
        show_json(document)
    else:
        show(*blocks(document))
