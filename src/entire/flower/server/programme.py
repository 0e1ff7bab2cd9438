"""`entire serve`: the gate, the SuperLink and the programme in one process, and the outcome for each partner."""

import logging
import time
from pathlib import Path

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid

from entire.config.resolved import TableTask
from entire.config.schema import Config
from entire.core.errors import InputError
from entire.core.text import listed, money, visible
from entire.evaluation.assessment import Request
from entire.flower import messages
from entire.flower.plan import Plan
from entire.flower.server.builder import FlowerBuilder, run_logged
from entire.flower.server.inbox import Allowance
from entire.flower.server.invitations import Invited, address_of, books_in, prepare_folder
from entire.flower.server.transport import Outgoing, Transport
from entire.flower.superlink.embedded import embedded_link
from entire.ledger.bookkeeper import read_books
from entire.ledger.books import Books
from entire.ledger.folder import MODEL, has_run
from entire.ledger.members import Member
from entire.ledger.past_periods import settings_of
from entire.ledger.paymaster import Failure
from entire.ledger.receipts import ReceiptSigner
from entire.ledger.result import Progress, Result
from entire.ledger.roster import Roster, outcome_mark
from entire.server.recipes import training_alone

_LINGER_SECONDS, _RETRY_SECONDS = 60, 2
_log = logging.getLogger("flwr.entire")


def serve_programme(config: Config, out: Path, reference: Path | None, validation: Path | None) -> Result:
    """Run or resume the period that the settings name. `reference` and `validation` are the server's own tables."""
    address, books = address_of(config), books_in(out)
    invited = Invited(Roster(out), Plan.of(config, books))
    if not invited.roster.partners():
        raise InputError(f"Nobody has been invited to {out}. Do that first, with `entire invite`.")
    prepare_folder(config, books, out)
    if books and books.period.number == config.period.number:
        invited.roster.absent.update(invited.roster.presence().absent)
    own = {
        "test": None,
        "reference": reference and reference.resolve(),
        "validation": validation and validation.resolve(),
    }
    with embedded_link(out, config.federation.listen or address, invited.roster, config.own_key) as grid:
        _log.info("Partners reach the server at %s. Waiting for them.", address)
        builder = FlowerBuilder(config, grid, None, own, None, {}, invited=invited)
        result = _signed_and_run(builder, invited.roster, out)
        _send_outcomes(grid, config, invited.roster, out)
    return result


def _signed_and_run(builder: FlowerBuilder, roster: Roster, out: Path) -> Result:
    """If nobody signs since approvals are pending, waiting for those costs nobody anything."""
    config, told = builder.config, False
    end = time.monotonic() + config.federation.signup_seconds

    def show(progress: Progress) -> None:
        scores = "".join(f", {name} {value:.4g}" for name, value in progress.metrics.items())
        spent = money(progress.spent, config.contracts.currency)
        _log.info(
            "Round %d: %d of %d delivered, %s spent%s.",
            progress.round,
            progress.accepted,
            progress.invited,
            spent,
            scores,
        )

    while True:
        try:
            return run_logged(builder, out, resume=True, on_round=show)
        except InputError as error:
            waiting = sorted(name for name, why in roster.absent.items() if why == "waiting")
            if not waiting or (has_run(out) and read_books(out).period.number >= config.period.number):
                raise
            news = visible(f"{listed(waiting)} must first approve the plan or the terms, with `entire join`.")
            if time.monotonic() > end:
                raise InputError(f"{error} {news}") from error
            if not told:
                told = True
                _log.warning("Sign-up has failed: %s %s Waiting for that.", error, news)
        time.sleep(_RETRY_SECONDS)
        roster.expected_again.update(waiting)


def _send_outcomes(grid: Grid, config: Config, roster: Roster, out: Path) -> None:
    """To each partner that is online. One that is away has a minute to come, if its account has changed."""
    books, transport = read_books(out), Transport(grid, Allowance(size=2**16, objects=10))
    signer, partners = ReceiptSigner(books, out, config.own_key), {one.name: one for one in roster.partners()}

    members = {one.client: one for one in books.members if one.name in partners}
    due = {
        client for client, one in members.items() if partners[str(one.name)].awaits_outcome(one, books.period.number)
    }
    seconds, present = config.federation.round_seconds, transport.online()
    due |= members.keys() & present.keys()
    over = messages.Notice(refusal="the period is over")
    others = (Outgoing(client, present[client], messages.pack(over)) for client in present.keys() - members.keys())
    for _ in transport.exchange(f"query.{messages.NOTICE}", others, min(seconds, _RETRY_SECONDS)):
        pass
    end = time.monotonic() + min(seconds, _LINGER_SECONDS)
    while due and (left := end - time.monotonic()) > 0:
        online = transport.online(lambda online: not due.isdisjoint(online), left)
        letters = (
            Outgoing(client, online[client], _outcome(books, members[client], signer, out))
            for client in due & online.keys()
        )
        for client, reply in transport.exchange(f"query.{messages.OUTCOME}", letters, seconds):
            if not isinstance(reply, Failure):
                due.remove(client)
                roster.change(str(members[client].name), told=outcome_mark(members[client], books.period.number))
        time.sleep(_RETRY_SECONDS if due else 0)
    if due:
        names = visible(listed(sorted(str(members[client].name) for client in due)))
        _log.warning("The outcome has not reached %s. Run this command again when they are online.", names)


def _outcome(books: Books, member: Member, signer: ReceiptSigner, out: Path) -> RecordDict:
    config, closed, signed = settings_of(books.period, out), books.period.closed, books.period.signed
    assert closed
    assert signed
    is_entitled = config.federation.shares_model and member.status == "active"
    outcome = messages.Outcome(
        table=TableTask.of(config, books.opened.encoding),
        notice=messages.Notice(receipt=signer.receipt("settled", member.client)),
        request=Request(
            local=config.training.local,
            min_count=config.data.min_count,
            slopes=True,
            alone=training_alone(config, signed),
        ),
        personal=closed.personal.get(member.client) if is_entitled else None,
    )
    return messages.pack(outcome, model={"file": np.fromfile(out / MODEL, np.uint8)} if is_entitled else {})
