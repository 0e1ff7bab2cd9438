"""Check all of a run's folder, or a client's receipts, or the one against the other."""

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from entire.core.errors import InputError
from entire.core.files import given_path
from entire.ledger import migrations
from entire.ledger.bookkeeper import reading
from entire.ledger.books import Books
from entire.ledger.database import DamageError
from entire.ledger.entries import Posted
from entire.ledger.folder import LEDGER, PUBLIC_KEY, STATEMENT
from entire.ledger.keys import fingerprint, read_public_key
from entire.ledger.model_files import SavedModel
from entire.ledger.receipt_checks import ReceiptAudit, Receipts, read_receipts
from entire.ledger.statement import Statement, statement_of


@dataclass(frozen=True)
class Verification:
    """Whether books or receipts hold. `problem` names the first thing that is wrong, and `head` is the last hash.

    Of receipts, so many are `signed` by the `key` with this fingerprint. The latest gives the `client`'s account.
    """

    problem: str | None
    entries: int | None = None
    head: str | None = None
    format: int | None = None
    signed: int | None = None
    unsigned: int | None = None
    key: str | None = None
    client: str | None = None
    earned: Decimal | None = None
    held: Decimal | None = None
    paid: Decimal | None = None
    warnings: tuple[str, ...] = ()

    @property
    def holds(self) -> bool:
        return self.problem is None


def verify(
    path: str | os.PathLike[str],
    *,
    receipts: str | os.PathLike[str] | None = None,
    key: str | os.PathLike[str] | None = None,
) -> Verification:
    """Check the run's folder or the file of receipts at `path`. A folder is also set against a client's `receipts`.

    `key` is the operator's public key, as a file or as its line.
    """
    path = given_path(path)
    if path.is_file():
        if receipts is not None:
            raise InputError(f"{path} is a file. To set receipts against a ledger, name the run's folder first.")
        return _with_receipts(Verification(None), *_read(path, key))
    if receipts is None:
        if key is not None:
            raise InputError("A key is for checking receipts. Name those too.")
        return _verified_folder(path, None)
    found, trusted = _read(given_path(receipts), key or (path / PUBLIC_KEY if (path / PUBLIC_KEY).is_file() else None))
    return _with_receipts(_verified_folder(path, ReceiptAudit(found)), found, trusted)


def _read(path: Path, key: str | os.PathLike[str] | None) -> tuple[Receipts, bool]:
    return read_receipts(path, None if key is None else read_public_key(os.fspath(key))), key is not None


def _with_receipts(found: Verification, receipts: Receipts, has_key: bool) -> Verification:
    problem, latest, warnings = receipts.problem, receipts.latest, [*found.warnings, *receipts.notes]
    if latest is None:
        problem = problem or f"{receipts.path} has no signed receipt."
    else:
        account = {name: getattr(latest, name) for name in ("client", "earned", "held", "paid")}
        found = replace(found, key=fingerprint(latest.key), **account)
        if not has_key:
            warnings.append("The key is the one that the receipts name. Give the operator's, to be sure of it.")
    found = replace(found, signed=len(receipts.signed), unsigned=receipts.unsigned)
    return replace(found, problem=found.problem or problem, warnings=tuple(warnings))


def _verified_folder(folder: Path, audit: ReceiptAudit | None) -> Verification:
    books = Books()

    def audited(history: Iterable[Posted]) -> Iterator[Posted]:
        for posted in history:
            yield posted
            if audit:
                audit.note(books)

    try:
        with reading(folder) as ledger:
            books.read(audited(ledger.unread()))
            ledger.check_storage()
            model = SavedModel.of(ledger.state)
    except DamageError as error:
        return Verification(str(error))
    problem = (audit and audit.problem(books)) or _difference(folder / STATEMENT, statement_of(books))
    if not problem and model and (file := model.differing_file(folder)):
        problem = f"{file} is not the model that {LEDGER} holds. Resuming the run writes it again."
    unchained = tuple(migrations.hash_warnings(ledger))
    return Verification(problem, books.length, None if unchained else ledger.hash, ledger.format, warnings=unchained)


def _difference(path: Path, statement: Statement) -> str | None:
    """People read this file in place of the ledger, so it must say the same."""
    if not path.exists():
        return None
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            rows = list(csv.DictReader(file))
        except csv.Error:
            rows = []
    remedy = "The ledger holds, and `entire statement --csv` prints it again."
    if len(rows) != len(statement.clients) or not {"client", "earned"} <= rows[0].keys():
        return f"{path} differs from {LEDGER} in its rows or columns. {remedy}"
    for number, (row, account) in enumerate(zip(rows, statement.clients, strict=True), 2):
        for column, cell in row.items():
            true = statement.currency if column == "currency" else getattr(account, str(column), cell)
            if str(cell).lstrip("'") != _as_written(true).lstrip("'"):
                return f"{path} differs from {LEDGER} at row {number}, in {column}. {remedy}"
    return None


def _as_written(value: object) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else "" if value is None else str(value)
