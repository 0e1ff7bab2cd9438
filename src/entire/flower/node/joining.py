"""`entire join` and `entire leave`: approval first, and then one long-lived node."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from flwr.app import Message

from entire.core.errors import InputError
from entire.core.processes import ProcessMark
from entire.flower import messages
from entire.flower.node.connection import Connection, LostError
from entire.flower.node.home import Home
from entire.flower.node.partner import Partner
from entire.flower.node.receipts import keep
from entire.flower.node.sent_log import note_sent
from entire.ledger.folder import locked

_RETRY_SECONDS, _IDLE_SECONDS = 1, 60
_REPLIES = {
    messages.SURVEY: "Your answer to the survey of your table",
    messages.MENU: "Your answer to the menu",
    messages.TRAIN: "A round's work",
    messages.ASSESS: "Scores on your held-out rows",
    messages.VALUE: "Sums that tell what you add to the model",
}
Tell = Callable[[str], None]


def run_node(home: Home, tell: Tell, *, stay: bool) -> str:
    """Until the period has nothing more for the node, which is then returned as a word. It outlasts the server."""
    with locked(home.folder):
        before = home.state.stage
        home.note(process=ProcessMark.own(), stage="online" if before == "left" else before)
        invitation, partner = home.invitation, Partner(home, tell)
        connection, is_told = Connection(invitation, home.key()), False
        # After a period's end the server may never come back.
        give_up = time.monotonic() + _IDLE_SECONDS

        def is_done() -> bool:
            return home.state.stage == "left" or (partner.ending is not None and not stay)

        while not is_done():
            try:
                connection.enrol()
                if not home.state.enrolled:
                    note_sent(home.folder, "The invitation's token, and your public key")
                home.note(enrolled=True)
                with connection.online():
                    tell(f"Connected to {invitation.address} as {invitation.name}.")
                    is_told = False
                    while not is_done():
                        with suppress(LostError):
                            message, give_up = connection.receive(), time.monotonic() + _IDLE_SECONDS
                            if message:
                                connection.send(_noted(home, partner.answer(message)))
            except httpx.HTTPError:
                if is_done():
                    break
                if home.state.stage == "finished" and not stay and time.monotonic() > give_up:
                    tell("The period is over, and the server has not come back with another.")
                    break
                if not is_told:
                    tell(f"The server at {invitation.address} does not answer. Trying until it does.")
                    is_told = True
                time.sleep(_RETRY_SECONDS)
        return home.state.stage


def _noted(home: Home, reply: Message) -> Message:
    if reply.has_error():
        note_sent(home.folder, "A refusal", reply.error.reason or "")
        return reply
    groups = reply.content.array_records.items()
    arrays = {f"{group}/{name}": len(array.data) for group, record in groups for name, array in record.items()}
    what = _REPLIES.get(reply.metadata.message_type.partition(".")[2], "An acknowledgement")
    note_sent(home.folder, what, messages.text_of(reply.content), arrays)
    return reply


def leave(home: Home) -> None:
    """A node that is running sees the note, and ends."""
    invitation = home.invitation
    if not home.state.enrolled:
        raise InputError(f"The node of {home.folder} has never reached the server, so there is nothing to leave.")
    home.note(stage="left", pending=None)
    connection = Connection(invitation, home.key())
    end = time.monotonic() + _IDLE_SECONDS
    while (process := home.state.process) and process.is_alive and time.monotonic() < end:
        time.sleep(0.1)  # Its last reply still counts, and it must not come online again afterwards.
    try:
        receipt = connection.leave()
    except httpx.HTTPError:
        raise InputError(
            f"The node has stopped, but the server at {invitation.address} does not answer and has not been told. "
            "Run this again later."
        ) from None
    note_sent(home.folder, "Your word that you leave")
    if receipt:
        keep(messages.Notice(receipt=receipt), home.receipt_keeping)
