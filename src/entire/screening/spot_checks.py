"""Write a client's sampled work out of a run's folder, and note what the check of it will cover."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from entire.config.resolved import TableTask
from entire.core.errors import InputError
from entire.core.files import write_whole
from entire.ledger import migrations
from entire.ledger.bookkeeper import keeping_books, reading
from entire.ledger.books import Books
from entire.ledger.entries import Sampled
from entire.ledger.folder import check_destination, require_writable
from entire.ledger.model_files import FrozenNote
from entire.ledger.past_periods import screening_of, settings_of
from entire.ledger.receipts import programme_id
from entire.ledger.rulings import find_client
from entire.screening.sample_file import Heading, SampleFile
from entire.screening.samples import kept_samples, period_prefix


def write_sampled_work(
    folder: Path, client: str, number: int | None, out: Path, *, force: bool, on_wait: Callable[[int], None]
) -> tuple[SampleFile, int]:
    """Returns it with its period. `on_wait` is told the round that may hold up the note in the ledger."""
    work, sampled, books = _sampled_work(folder, client, number)
    check_destination(out, force=force)
    if awaits_ruling := sampled.period in books.members[sampled.index].open_periods:
        require_writable(folder, "the ledger cannot note which work is checked")
    write_whole(out, work.to_bytes())
    if awaits_ruling:
        if books.open_round:
            on_wait(books.open_round.round)
        with keeping_books(folder) as keeper, keeper.transaction():
            keeper.post(sampled)
    return work, sampled.period


def _sampled_work(folder: Path, client: str, number: int | None) -> tuple[SampleFile, Sampled, Books]:
    """Of the period with this `number`; or else of the latest that awaits a ruling, or of the latest at all."""
    with reading(folder) as ledger:
        books = Books().read(ledger.unread())
        if not any(screening_of(one).spot_checks for one in books.periods):
            raise InputError(
                f"The run in {folder} kept no work to check. Set screening.spot_checks before a period starts, so "
                "that clients commit to their examples when they sign."
            )
        index, state = find_client(books, client), ledger.state
        kept = [one for one in books.periods if state.get(f"{period_prefix(one.number)}{index}") is not None]
        member = books.members[index]
        kept.sort(key=lambda one: one.number in member.open_periods)
        if not member.delivered:
            raise InputError(f"{client!r} has delivered no update, so there is no work to check and no pay for any.")
        if (period := next((one for one in reversed(kept) if number in (None, one.number)), None)) is None:
            have = ", ".join(str(one.number) for one in kept) or "none"
            raise InputError(
                f"No work of {client!r} is kept for that period. Work is dropped when the next period opens, unless "
                f"pay is held. The periods that have some: {have}."
            )
        migrations.refuse_unrepeatable(period)
        buffers, config = state.names("model/buffers/"), settings_of(period, folder)
        samples = list(kept_samples(state, index, buffers, period.number))
        frozen = {name: np.asarray(state.get(f"model/frozen/{name}")) for name in state.names("model/frozen/")}
        note = FrozenNote.of(state)
    assert period.signed
    encoding = books.opened.encoding
    heading = Heading(
        client=member.client,
        commitment=period.signed.commitments[member.client],
        examples=period.signed.examples[period.signed.clients.index(member.client)],
        local=config.training.local,
        shapes={name: tuple(form.shape) for name, form in books.opened.tensors.items() if form.trained},
        buffers=buffers,
        frozen=list(frozen),
        frozen_digest=note.digest if note and note.apart else None,
        samples=len(samples),
        table=TableTask.of(config, encoding) if encoding and "features" in encoding else None,
        programme=programme_id(books),
        period=period.number,
    )
    work = SampleFile(heading, samples, frozen)
    return (
        work,
        Sampled(index=index, period=period.number, through=books.rounds_completed, checksum=work.checksum),
        books,
    )
