"""A partner's folder: its key, what it has approved, its receipts and its model."""

import json
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_ssh_private_key,
)
from pydantic import BaseModel, ValidationError

from entire.core.errors import InputError, StorageError
from entire.core.files import keep_private, make_folder, write_whole
from entire.core.processes import ProcessMark
from entire.flower.plan import Invitation, Plan, Proposal
from entire.inference.model_card import CARD
from entire.ledger.entries import ClientScores
from entire.ledger.folder import HOME_INVITATION, PUBLIC_KEY, has_run, locked
from entire.ledger.keys import fingerprint, key_text
from entire.ledger.receipt_file import last_receipt

KEY, RECEIPTS = "node.key", "receipts.jsonl"
Record = TypeVar("Record", bound=BaseModel)


class Contract(BaseModel):
    """One item of a menu, with its `price` for a round. Menus by size may lower that to `least_price`."""

    level: float
    reward: float
    price: float
    rounds: int
    currency: str | None
    cost_exponent: float
    epsilon: float | None
    delta: float | None
    by_size: bool = False
    least_price: float | None = None


class Approval(BaseModel):
    """What the owner has said yes to. `contract` is None if no item covered its cost.

    Of its table's `headers`, the plan reads `columns`, less the `withheld`, which name people. `settings`
    are the node's own, as a Flower node's configuration has them. `min_price` is its standing rule for later terms.
    """

    proposal: Proposal
    contract: Contract | None
    headers: list[str]
    columns: list[str]
    withheld: list[str]
    settings: dict[str, Any]
    min_price: float | None = None


class Signature(BaseModel):
    """What the node last signed. It holds to the period's end, whatever is approved meanwhile for the next."""

    approval: Approval
    contract: Contract
    encoding: dict[str, Any] | None
    is_open: bool = True
    updates: int = 0
    valuations: int = 0


class NodeState(BaseModel):
    """Where the node has got to. `pending` waits for approval. `encodings` were signed since the last."""

    process: ProcessMark | None = None
    enrolled: bool = False
    stage: str = "waiting"
    pending: Proposal | None = None
    signed: Signature | None = None
    encodings: int = 0
    scores: ClientScores | None = None


@dataclass(frozen=True)
class Home:
    """Every file is written whole, so a kill leaves the old or the new."""

    folder: Path

    @property
    def invitation(self) -> Invitation:
        if not (self.folder / HOME_INVITATION).exists():
            raise InputError(f"{self.folder} is no partner's home. Name the folder that `entire join` was given.")
        return Invitation.read(self.folder / HOME_INVITATION)

    @property
    def approval(self) -> Approval | None:
        return self._read("approval.json", Approval)

    @property
    def state(self) -> NodeState:
        return self._read("state.json", NodeState) or NodeState()

    @property
    def receipt_keeping(self) -> dict[str, Any]:
        """The keys of a node's configuration that say where receipts go, and whose they must be."""
        return {"receipts": str(self.folder / RECEIPTS), "operator_key": str(self.folder / PUBLIC_KEY)}

    def note(self, **changes: object) -> None:
        with locked(self.folder, 10, name=".noting"):  # `entire leave` writes beside a running node.
            state = self.state
            if state.stage == "left" and "process" not in changes:  # Only starting the node again undoes that.
                changes.pop("stage", None)
            write_whole(self.folder / "state.json", state.model_copy(update=changes).model_dump_json(indent=1))

    def is_new_here(self, invitation: Invitation) -> bool:
        """The server's keys are pinned from the first invitation, so a later one must have the same."""
        if self.folder.is_file() or has_run(self.folder):
            raise InputError(f"{self.folder} is a file or an operator's run. Name a folder of the partner's own.")
        if not (self.folder / HOME_INVITATION).exists():
            return True
        own = self.invitation
        if (own.key, own.certificate, own.name) != (invitation.key, invitation.certificate, invitation.name):
            raise InputError(
                f"{self.folder} is the home of {own.name!r} at {own.address}, and this invitation has another name or "
                "other keys. If it really is for another programme, give that a home of its own."
            )
        return invitation.token not in self._tokens()

    def approve(self, invitation: Invitation, approval: Approval) -> None:
        make_folder(self.folder)
        write_whole(self.folder / PUBLIC_KEY, invitation.key + "\n")
        write_whole(self.folder / "approval.json", approval.model_dump_json(indent=1))
        if self.is_new_here(invitation):
            write_whole(self.folder / HOME_INVITATION, invitation.text())
            write_whole(self.folder / "tokens.json", json.dumps([*self._tokens(), invitation.token]))
        keep_private(self.folder, ["*.json", "*.jsonl", PUBLIC_KEY, KEY, "code"])

    def key(self) -> ec.EllipticCurvePrivateKey:
        """It is made here, and never leaves."""
        if not (path := self.folder / KEY).exists():
            if self.state.enrolled:
                raise StorageError(f"{path} is missing, and the server pays that key. Restore it from a backup.")
            made = ec.generate_private_key(ec.SECP384R1())
            write_whole(path, made.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        with suppress(ValueError):
            if isinstance(key := load_ssh_private_key(path.read_bytes(), None), ec.EllipticCurvePrivateKey):
                return key
        raise StorageError(f"{path} is damaged, and the server pays that key. Restore it from a backup.")

    @property
    def client(self) -> str:
        """The node's id in the ledger."""
        return fingerprint(key_text(self.key().public_key()))

    def code_folder(self, plan: Plan) -> Path | None:
        """Where the operator's code lies to be read. Writing it there runs nothing."""
        if plan.code_digest is None:
            return None
        folder = self.folder / "code" / plan.code_digest
        for name, source in plan.code.items():
            if not (path := folder / name).exists() or path.read_bytes() != source.encode():
                make_folder(self.folder)
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, source.encode())
        return folder.resolve()

    def status(self) -> dict[str, Any]:
        """The partner's own side. Its money is that of the latest signed receipt."""
        invitation, standing, receipt = self.invitation, self.state, last_receipt(self.folder / RECEIPTS)
        fields, live = receipt.fields if receipt else {}, bool(standing.process and standing.process.is_alive)
        state = "offline" if standing.stage == "online" and not live else standing.stage
        return {
            "name": invitation.name,
            "address": invitation.address,
            "live": live,
            "state": "suspended" if fields.get("status") == "suspended" else state,
            "awaits_approval": standing.pending is not None,
            "period": fields.get("period"),
            "contract": standing.signed and standing.signed.contract.model_dump(),
            **{name: Decimal(fields.get(name, 0)) for name in ("earned", "held", "paid")},
            **{f"{name}_exact": fields.get(name, "0") for name in ("earned", "held", "paid")},
            "currency": invitation.proposal.prices.basis.currency,
            "scores": standing.scores and standing.scores.model_dump(exclude={"client", "name"}),
            "has_model": (self.folder / CARD).exists(),
        }

    def _tokens(self) -> list[str]:
        """Of the invitations that were answered, so that an old file does not undo a later approval."""
        with suppress(FileNotFoundError, ValueError):
            return list(json.loads((self.folder / "tokens.json").read_bytes()))
        return []

    def _read(self, name: str, kind: type[Record]) -> Record | None:
        try:
            return kind.model_validate_json((self.folder / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise StorageError(f"{self.folder / name} is damaged. Remove it, and run `entire join` again.") from None
