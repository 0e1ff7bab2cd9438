"""Check a client's receipts: by themselves, and against the ledger that they speak of."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from entire.core.errors import InputError
from entire.ledger.books import Books
from entire.ledger.keys import fingerprint
from entire.ledger.receipt_file import ReceiptError, Signed, lines_of, read_line
from entire.ledger.receipts import head_told, programme_id, vouched


@dataclass
class Receipts:
    """A file's signed receipts by their lines' numbers, up to the first `problem`."""

    path: Path
    signed: dict[int, Signed] = field(default_factory=dict)
    unsigned: int = 0
    problem: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def latest(self) -> Signed | None:
        return max(reversed(self.signed.values()), key=_order, default=None)


def read_receipts(path: Path, key: str | None) -> Receipts:
    """Without the operator's `key`, those of one run must all have the key of its first."""
    if not path.is_file():
        raise InputError(f"{path} is no file. Name a client's receipts.")
    found, keys = Receipts(path), dict[str, str]()
    for number, line in lines_of(path):
        try:
            receipt = read_line(line)
        except ReceiptError as error:
            if line.startswith('{"') and not line.rstrip().endswith("}"):
                found.notes.append(f"Line {number} is cut short, as a crash leaves one, and does not count.")
                continue
            if not (found.signed or found.unsigned or line.lstrip().startswith("{")):
                raise InputError(f"{path} holds no receipts. Name a run's folder, or a client's receipts.") from None
            found.problem = f"Line {number} of {path} {error}."
            return found
        if receipt.signed is None:
            found.unsigned += 1
        elif receipt.signed.key != (wanted := key or keys.setdefault(receipt.signed.programme, receipt.signed.key)):
            theirs = fingerprint(receipt.signed.key)
            found.problem = f"Line {number} of {path} is signed by the key {theirs}, and not by {fingerprint(wanted)}."
            return found
        else:
            found.signed[number] = receipt.signed
    if not (found.signed or found.unsigned):
        raise InputError(f"{path} holds no receipts. Name a run's folder, or a client's receipts.")
    if (runs := len({receipt.programme for receipt in found.signed.values()})) > 1:
        found.notes.append(f"The receipts are of {runs} ledgers: of several runs, or of one that was begun again.")
    found.problem = _contradiction(found)
    return found


def _order(receipt: Signed) -> tuple[str, int]:
    """Messages may overtake each other. Those of a private run have no time, and stay in the file's order."""
    return receipt.time or "", receipt.entry or 0


def _contradiction(receipts: Receipts) -> str | None:
    last: dict[tuple[str, str], int] = {}
    for number in sorted(receipts.signed, key=lambda number: _order(receipts.signed[number])):
        receipt = receipts.signed[number]
        earlier = last.get(account := (receipt.programme, receipt.client))
        if earlier and receipt.contradicts(receipts.signed[earlier]):
            return (
                f"Lines {earlier} and {number} of {receipts.path} are both the operator's, and contradict each other: "
                "between them, the ledger was rolled back or rewritten."
            )
        last[account] = number
    return None


class ReceiptAudit:
    """Sets receipts against the books at each entry that one of them names."""

    def __init__(self, receipts: Receipts) -> None:
        self._receipts, self._wrong = receipts, dict[int, str]()
        self._unseen: dict[str, list[int]] = defaultdict(list)
        for number, receipt in receipts.signed.items():
            self._unseen[receipt.head].append(number)

    def note(self, books: Books) -> None:
        """Call it after each entry."""
        for number in self._unseen.pop(head_told(books), ()):
            receipt = self._receipts.signed[number]
            if receipt.client not in books.indexes:
                self._wrong[number] = f"it has no client {receipt.client!r} at entry {books.length}"
                continue
            true = Signed.model_validate(vouched(books, books.indexes[receipt.client]) | {"key": receipt.key})
            for name in ("earned", "held", "paid", "terms"):
                if (there := getattr(true, name)) != (here := getattr(receipt, name)):
                    self._wrong.setdefault(number, f"at entry {books.length} it has {name} {there}, and not {here}")

    def problem(self, books: Books) -> str | None:
        """Call it once all entries are read."""
        wrong = dict(self._wrong)
        for number in (number for numbers in self._unseen.values() for number in numbers):
            receipt = self._receipts.signed[number]
            if receipt.programme != programme_id(books):
                wrong[number] = "it has another first entry, so it is another run's, or was rewritten from the start"
            else:
                entry = f"entry {receipt.entry}" if receipt.entry else "the entry"
                wrong[number] = f"it lacks {entry} that was signed, so it was rolled back or rewritten"
        if not wrong:
            return None
        first, most = min(wrong), max(self._receipts.signed[number].earned for number in wrong)
        return (
            f"The ledger does not bear out line {first} of {self._receipts.path}: {wrong[first]}. "
            f"That goes for {len(wrong):,} of the receipts, which show up to {most:f} as earned."
        )
