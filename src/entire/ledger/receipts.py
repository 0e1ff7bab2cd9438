"""Receipts: a client's terms and balance at the ledger's head, under the operator's signature."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entire.contracts.money import amount
from entire.core.errors import InputError
from entire.ledger.books import Books
from entire.ledger.past_periods import settings_of
from entire.ledger.rulings import find_client

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


class ReceiptSigner:
    """Signs what the books say of a client. Ask it only between transactions, when all that they hold is committed.

    `own_key` is the operator's key file, if she has one. The key is made or read when it is first needed.
    """

    def __init__(self, books: Books, folder: Path, own_key: Path | None) -> None:
        self._books, self._folder, self._own_key = books, folder, own_key

    def receipt(self, event: str, client: str) -> str:
        from entire.ledger.receipt_file import signed_line

        books = self._books
        invited = {"round": books.open_round.round} if event == "invited" and books.open_round else {}
        return signed_line({"event": event, **invited, **vouched(books, books.indexes[client])}, self.key)

    @cached_property
    def key(self) -> "Ed25519PrivateKey":
        from entire.ledger.keys import signing_key

        return signing_key(self._folder, self._own_key)


def vouched(books: Books, index: int) -> dict[str, Any]:
    member, decimals, public = books.members[index], books.opened.decimals, not _is_private(books)
    fields = {
        "terms": None if member.left else _terms(books, index),
        **{name: f"{amount(getattr(member, name), decimals):f}" for name in ("earned", "held", "paid")},
        "status": member.status,
        "judged": member.judged,
        "verdict": member.verdict,
        "reason": member.suspended or (member.fault if member.verdict == "failed" else None),
        "client": member.client,
        "programme": programme_id(books),
        "period": books.period.number,
        "entry": books.length if public else None,
        "time": books.time.isoformat(timespec="milliseconds") if public else None,
        "head": head_told(books),
    }
    return {name: value for name, value in fields.items() if value is not None}


def programme_id(books: Books) -> str:
    return hashlib.sha256(f"programme\n{books.first_hash}".encode()).hexdigest()[:32]


def head_told(books: Books) -> str:
    """From two plain heads, a client of a private run could search for the entries between, and who they name."""
    if _is_private(books):
        return hashlib.sha256(f"head\n{books.first_hash}\n{books.head}".encode()).hexdigest()
    return books.head


def _is_private(books: Books) -> bool:
    return bool(books.periods and books.period.opened.noise)


def _terms(books: Books, index: int) -> dict[str, Any]:
    terms, opened = books.members[index].terms, books.period.opened
    market, privacy = opened.menus[0].market, opened.settings.get("privacy")
    basis = {"rounds": opened.rounds, "currency": books.opened.currency}
    basis |= {name: market[name] for name in ("sensitivity", "cost_exponent")}
    told = {
        "basis": {name: value for name, value in basis.items() if value is not None},
        "participation": terms.participation,
        "reward": terms.reward,
        "price": terms.shown_price(books.opened.decimals),
    }
    if not privacy or privacy["insecure_repeatable"]:  # Noise that anyone can remove promises nothing.
        return told
    return told | {"epsilon": terms.epsilon} | ({"delta": terms.delta} if terms.delta else {})


def statement_receipt(books: Books, client: str, folder: Path) -> str:
    """A line that vouches for the account of `client`, given by its id or its name, as the books stand."""
    if not books.head:
        raise InputError(
            f"The ledger has format 1, without a hash to sign. `entire stop {folder}` brings it up to date."
        )
    own_key = settings_of(books.period, Path(books.opened.project.absolute)).own_key
    member = books.members[find_client(books, client)]
    return ReceiptSigner(books, folder, own_key).receipt("statement", member.client) + "\n"
