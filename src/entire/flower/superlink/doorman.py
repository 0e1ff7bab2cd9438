"""Who may come in: enrolling invited partners, letting them go, and noting who is there."""

import base64
import logging
import time
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from fastapi.responses import PlainTextResponse
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import NodeStatus
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, verify_signature

from entire.core.errors import InputError, StorageError
from entire.core.processes import ProcessMark
from entire.core.text import visible
from entire.flower.plan import Enrolment, Farewell, farewell
from entire.ledger.bookkeeper import read_books, read_on
from entire.ledger.folder import CERTIFICATE, has_run
from entire.ledger.keys import fingerprint, key_text
from entire.ledger.receipts import ReceiptSigner
from entire.ledger.roster import Partner, Presence, Roster

_COMMIT_SECONDS = 10
_log = logging.getLogger("flwr.entire")


class Doorman:
    """The routes that are ours and not Flower's. `own_key` signs receipts, if the operator has one."""

    def __init__(self, state: LinkState, roster: Roster, folder: Path, own_key: Path | None) -> None:
        self._folder, self._own_key = folder, own_key
        self._state, self._roster, self._presence = state, roster, Presence()
        self._process = ProcessMark.own()
        for partner in roster.partners():
            self._register(partner)

    def enrol(self, asked: Enrolment) -> PlainTextResponse:
        try:
            key = key_text(_plain_key(asked.public_key))
            self._register(self._roster.admit(asked.token, asked.invitation, key))
        except InputError as error:
            _log.warning("A node was turned away: %s.", visible(str(error)))
            return PlainTextResponse(str(error), 403)
        return PlainTextResponse("")

    def leave(self, asked: Farewell) -> PlainTextResponse:
        """It answers with the partner's last receipt."""
        partner = next((one for one in self._roster.partners() if one.public_key == asked.public_key), None)
        words = farewell((self._folder / CERTIFICATE).read_text())
        with suppress(ValueError):
            if partner and verify_signature(_plain_key(asked.public_key), words, base64.b64decode(asked.signature)):
                self._roster.change(partner.name, left=True)
                _log.info("%s has left.", visible(partner.name))
                return PlainTextResponse(self._last_receipt(fingerprint(asked.public_key)))
        return PlainTextResponse("That is no partner's signature", 403)

    def _last_receipt(self, client: str) -> str:
        """It waits a little for an open round, in which the partner may have delivered."""
        if not has_run(self._folder) or client not in (books := read_books(self._folder)).indexes:
            return ""
        end, last_round = time.monotonic() + _COMMIT_SECONDS, books.open_round
        while last_round and books.open_round == last_round and time.monotonic() < end:
            time.sleep(0.2)
            read_on(self._folder, books)
        return ReceiptSigner(books, self._folder, self._own_key).receipt("left", client)

    def look(self) -> None:
        online = sorted(node.name for node in self._state.get_node_info(statuses=[NodeStatus.ONLINE]))
        now = Presence(process=self._process, online=online, absent=self._roster.absent.copy())
        if now != self._presence:
            for name in sorted({*online} ^ {*self._presence.online}):
                _log.info("%s is %s.", visible(name), "online" if name in online else "offline")
            self._presence = now
            with suppress(StorageError):  # The run says so itself if the disk is full.
                self._roster.publish(now)

    def _register(self, partner: Partner) -> None:
        if partner.public_key:
            key = public_key_to_bytes(_plain_key(partner.public_key))
            with suppress(ValueError):  # It is registered already.
                self._state.create_node(
                    NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, HEARTBEAT_DEFAULT_INTERVAL, name=partner.name
                )


def _plain_key(text: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_ssh_public_key(text.encode()), ec.EllipticCurvePublicKey):
            return key
    raise InputError("The node's key is not one that `entire join` makes")
