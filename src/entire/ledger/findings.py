"""An auditor's signed word on a spot check, and whether a ruling may rest on it."""

import json
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ValidationError

from entire.core.errors import InputError
from entire.ledger import signatures
from entire.ledger.books import Books
from entire.ledger.keys import fingerprint, read_public_key
from entire.ledger.past_periods import screening_of
from entire.ledger.receipts import programme_id

_PURPOSE = "entire finding 1"


class Finding(BaseModel):
    """Whether the work in the file with the checksum `work` matched its repetition."""

    programme: str
    client: str
    period: int
    work: str
    match: bool
    reason: str

    def signed_by(self, key: Ed25519PrivateKey) -> str:
        return json.dumps(signatures.signed(self.model_dump(), key, _PURPOSE), indent=1) + "\n"


class SignedFinding(Finding):
    """A finding whose signature by `key` holds. `trusted` is the auditor's key, if the operator has just named one."""

    key: str
    text: str
    trusted: str | None

    @classmethod
    def read(cls, path: Path, auditor_key: str | None) -> "SignedFinding":
        document = signatures.read_signed(path, _PURPOSE, "finding")
        trusted = auditor_key and read_public_key(auditor_key)
        try:
            return cls.model_validate(document | {"text": json.dumps(document, sort_keys=True), "trusted": trusted})
        except ValidationError:
            raise InputError(f"{path} lacks a field of a finding. Have `entire replay` write it again.") from None

    @property
    def as_reason(self) -> str:
        return f"the auditor found: {self.reason[:1000]}"

    def check_against(self, books: Books, index: int, period: int | None) -> None:
        """It must be the agreed auditor's, and of the very work that the ledger has out to be checked."""
        if self.programme != programme_id(books) or not 1 <= self.period <= len(books.periods):
            raise InputError("The finding is of another run. Use one on work that `entire spot-check` wrote for this.")
        agreed = screening_of(books.periods[self.period - 1]).auditor_key
        if not (auditor := read_public_key(agreed) if agreed else self.trusted):
            raise InputError("The period's settings name no screening.auditor_key. Give the auditor's with --key.")
        if self.key != auditor:
            raise InputError(
                f"The finding is signed by {fingerprint(self.key)}, and the auditor's key is {fingerprint(auditor)}."
            )
        if self.client != books.members[index].client:
            raise InputError(f"The finding is on another client's work: {self.client!r:.80}.")
        if period not in (None, self.period):
            raise InputError(
                f"The finding covers period {self.period}, and no other. Have period {period} checked too."
            )
        if any(ruling.finding == self.text for ruling in books.rulings):
            raise InputError("The finding has been used already, and a ruling is final.")
        if (sampled := books.sampled.get((index, self.period))) is None or sampled.checksum != self.work:
            raise InputError(
                f"The finding is not on the work of period {self.period} that is out to be checked: that was ruled on, "
                "or written again since. Have the latest file of `entire spot-check` repeated."
            )
