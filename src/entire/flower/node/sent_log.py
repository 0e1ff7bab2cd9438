"""A partner's own record of all that its node has sent. A reply's line is written before it leaves."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from entire.ledger.receipt_file import add_line, lines_of

SENT = "sent.jsonl"


class Sent(BaseModel):
    """One message: `what` it is, in words; its `text`, whole; and the size in bytes of each of its `arrays`."""

    time: datetime
    what: str
    text: str = ""
    arrays: dict[str, int] = {}


def note_sent(home: Path, what: str, text: str = "", arrays: dict[str, int] | None = None) -> None:
    add_line(home / SENT, Sent(time=datetime.now(UTC), what=what, text=text, arrays=arrays or {}).model_dump_json())


def sent_from(home: Path) -> list[Sent]:
    found = []
    for _, line in lines_of(home / SENT) if (home / SENT).exists() else ():
        with suppress(ValidationError):  # A crash may cut a line short.
            found.append(Sent.model_validate_json(line))
    return found
