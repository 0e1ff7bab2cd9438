"""Who has been invited to a programme, and who is there now. It lies beside the ledger, and holds no money.

Each invitation is a file of its own, so `entire invite` can add one while the server runs.
"""

import hashlib
import hmac
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

from pydantic import BaseModel, ValidationError

from entire.core.errors import InputError, StorageError
from entire.core.files import make_folder, write_whole
from entire.core.processes import ProcessMark
from entire.ledger.folder import PARTNERS
from entire.ledger.members import Member

Absence: TypeAlias = Literal["waiting", "declined"]
_PRESENCE, _LAUNCH = "presence.json", "launch.json"


class Partner(BaseModel):
    """An invited partner. `token` and `invitation` are digests, and `examples` is the size that is vouched for.

    It has a `public_key` once it has joined. `told` marks the last outcome that it acknowledged.
    """

    name: str
    token: str
    invitation: str
    expires: datetime
    examples: int | None = None
    public_key: str | None = None
    left: bool = False
    told: str | None = None

    def awaits_outcome(self, member: Member, period: int) -> bool:
        """Whether it is in the period, and its account has changed since it was last told."""
        return not (self.left or member.left) and self.told != outcome_mark(member, period)


def outcome_mark(member: Member, period: int) -> str:
    return f"{period} {member.status} {member.earned} {member.held} {member.paid}"


class Launch(BaseModel):
    """How `entire invite` or `serve` was last called, so that the console can do the same.

    `settings` are those of --set. Paths are as seen from the programme's folder, so that a project can be moved.
    """

    config: Path | None = None
    settings: list[str] = []
    tables: dict[str, Path] = {}


class Presence(BaseModel):
    """What the server's `process` knows: who is online, and who did not sign the latest menu, by name."""

    process: ProcessMark | None = None
    online: list[str] = []
    absent: dict[str, Absence] = {}


def digest(secret: str | bytes) -> str:
    return hashlib.sha256(secret.encode(errors="replace") if isinstance(secret, str) else secret).hexdigest()


class Roster:
    """The partners of the programme in `folder`. Several threads may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder / PARTNERS, threading.RLock()
        self.absent: dict[str, Absence] = {}  # Who has said no to the latest menu.
        self.expected_again: set[str] = set()  # Those of them whom sign-up waits for all the same.

    def partners(self) -> list[Partner]:
        found = []
        for path in self._folder.glob("partner-*.json"):
            try:
                found.append(Partner.model_validate_json(path.read_bytes()))
            except ValidationError:
                raise StorageError(
                    f"{path} is damaged. Restore it, or remove it and invite that partner again."
                ) from None
        return sorted(found, key=lambda partner: partner.name)

    @property
    def has_partners(self) -> bool:
        return any(self._folder.glob("partner-*.json"))

    def named(self, name: str) -> Partner | None:
        return next((one for one in self.partners() if one.name.casefold() == name.casefold()), None)

    def save(self, partner: Partner) -> None:
        make_folder(self._folder)
        write_whole(self._folder / f"partner-{digest(partner.name.casefold())[:16]}.json", partner.model_dump_json())

    def change(self, name: str, **changes: object) -> None:
        with self._lock:
            if partner := self.named(name):
                self.save(partner.model_copy(update=changes))

    def admit(self, token: str, invitation: str, public_key: str) -> Partner:
        """Bind an invitation to the first key that brings it. That key may come again, with or without it."""
        with self._lock:
            partners = self.partners()
            own = next((one for one in partners if one.public_key == public_key), None)
            invited = next((one for one in partners if hmac.compare_digest(one.token, digest(token))), own)
            if invited is None:
                raise InputError("The server does not know this invitation, or has replaced it with a newer one")
            if own is None:
                if invited.public_key:
                    raise InputError("This invitation has been used already, with another key")
                if invited.invitation != invitation:
                    raise InputError("This invitation is not as the server wrote it, so it was altered")
                if invited.expires < datetime.now(UTC):
                    raise InputError(f"This invitation expired on {invited.expires:%Y-%m-%d at %H:%M} UTC")
            elif own is not invited:
                raise InputError(f"This key has joined as {own.name!r}, and the invitation is for another partner")
            if own is None or own.left:
                self.change(invited.name, public_key=public_key, left=False)
            return invited.model_copy(update={"public_key": public_key, "left": False})

    def publish(self, presence: Presence) -> None:
        write_whole(self._folder / _PRESENCE, presence.model_dump_json())

    def presence(self) -> Presence:
        with suppress(OSError, ValidationError):
            return Presence.model_validate_json((self._folder / _PRESENCE).read_bytes())
        return Presence()

    def note_launch(
        self, config: Path | None, settings: Sequence[str], tables: Mapping[str, Path | None] | None = None
    ) -> None:
        """`tables` are the server's own, by their options. Without any word of them, they stay as they were."""

        def seen(path: Path) -> Path:
            return Path(os.path.relpath(path.resolve(), self._folder.parent.resolve()))

        earlier = self.launch() or Launch()
        own = earlier.tables if tables is None else {name: seen(path) for name, path in tables.items() if path}
        if self._folder.is_dir():
            launch = Launch(config=config and seen(config), settings=list(settings), tables=own)
            write_whole(self._folder / _LAUNCH, launch.model_dump_json())

    def launch(self) -> Launch | None:
        with suppress(OSError, ValidationError):
            return Launch.model_validate_json((self._folder / _LAUNCH).read_bytes())
        return None
