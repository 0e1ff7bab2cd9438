"""Receipts as lines of JSON. The `signature` covers every other field of its line."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ValidationError

from entire.core.errors import InputError
from entire.core.files import owners_alone, storage_errors
from entire.ledger import signatures

MAX_BYTES, _TAIL_BYTES = 2**30, 2**16
_PURPOSE = "entire receipt 1"


class ReceiptError(ValueError):
    """A line is no receipt, or not the one that was signed."""


class Signed(BaseModel):
    """What a signed receipt vouches for: a client's account when the ledger ended at `head`.

    Under `[privacy]` it lacks `entry` and `time`, which would tell of other clients' rounds.
    """

    programme: str
    client: str
    period: int
    head: str
    entry: int | None = None
    time: str | None = None
    terms: dict[str, Any] | None = None
    earned: Decimal
    held: Decimal
    paid: Decimal
    key: str

    def contradicts(self, earlier: "Signed") -> bool:
        """Whether no one ledger could have given both, in this order."""
        if self.entry and earlier.entry and self.entry <= earlier.entry:
            return self.head != earlier.head
        return self.earned < earlier.earned or self.paid < earlier.paid or self.period < earlier.period

    def precedes(self, other: "Signed") -> bool:
        """Messages may overtake each other."""
        return bool(self.time and other.time and self.time < other.time)


@dataclass(frozen=True)
class Receipt:
    """A line's fields, and what they vouch for. A line with nothing but an `event` vouches for nothing."""

    fields: dict[str, Any]
    signed: Signed | None


def signed_line(fields: Mapping[str, Any], key: Ed25519PrivateKey) -> str:
    return json.dumps(signatures.signed(fields, key, _PURPOSE), separators=(",", ":"))


def read_line(line: str) -> Receipt:
    fields = signatures.parsed(line)
    if fields is None or "event" not in fields:
        raise ReceiptError("is no receipt")
    if fields.keys() == {"event"}:
        return Receipt(fields, None)
    if "signature" not in fields:
        raise ReceiptError("is unsigned, so it proves nothing")
    if not signatures.is_intact(fields, _PURPOSE):
        raise ReceiptError("does not match its signature, so it was changed")
    del fields["signature"]
    try:
        return Receipt(fields, Signed.model_validate(fields))
    except ValidationError:
        raise ReceiptError("lacks a field of a signed receipt") from None


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """With their numbers."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 GiB for receipts.")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())


def last_receipt(path: Path) -> Receipt | None:
    """The last that is signed."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        for line in reversed(file.read().decode(errors="replace").splitlines()):
            with suppress(ReceiptError):
                if (receipt := read_line(line)).signed:
                    return receipt
    return None


def add_line(path: Path, line: str) -> None:
    """A line that a crash cut short is not glued to it. A new file is its owner's alone."""
    with storage_errors(path), open(path, "ab+", opener=owners_alone) as file:
        file.seek(max(0, file.tell() - 1))
        file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + line.encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
