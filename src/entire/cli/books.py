"""Commands on a run's books. They need neither its data nor PyTorch."""

from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from entire.cli.options import Force, Json, RunFolder
from entire.cli.terminal import complain, save, show, show_json, warn
from entire.contracts.money import amount
from entire.core.errors import InputError
from entire.core.text import counted, money
from entire.ledger import rulings
from entire.ledger.bookkeeper import read_books
from entire.ledger.folder import check_destination
from entire.reporting.payouts import payout_document, payout_line
from entire.screening.spot_checks import write_sampled_work

Client = Annotated[str, Argument(metavar="CLIENT", help="The client's id or, on Flower, its name.")]


def pay(
    folder: RunFolder,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the list for finance, as CSV.")],
    payout: Annotated[int | None, Option(metavar="N", help="Write this past payout again, and pay nothing.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Record a payout of all that is due, and write its list. Held pay is never in it."""
    from entire.runs import payouts as paying

    made = paying.pay(folder, out, payout=payout, force=force)
    if as_json:
        show_json(payout_document(made, out))
    else:
        show(payout_line(made, out) if made else "Nothing is due in whole coins, so nothing was recorded or written.")
    if made and not made.is_new and payout is None:
        warn(["An earlier call was cut off after it had recorded this payout. Call again for what fell due since."])


def verify(
    path: Annotated[Path, Argument(help="A run's folder, or a client's file of receipts.")],
    receipts: Annotated[Path | None, Option(metavar="FILE", help="Receipts to check the ledger against.")] = None,
    key: Annotated[str | None, Option(metavar="FILE", help="The operator's public key, operator.pub.")] = None,
    as_json: Json = False,
) -> None:
    """Check a run's ledger, or a client's receipts. Every balance is recomputed. Exits 1 if they do not hold."""
    from entire.ledger import verification

    found = verification.verify(path, receipts=receipts, key=key)
    if as_json:
        exact = {f"{name}_exact": f"{value:f}" for name, value in vars(found).items() if isinstance(value, Decimal)}
        show_json({"holds": found.holds} | asdict(found) | exact)
    warn(found.warnings)
    if found.problem:
        complain(found.problem)
        raise typer.Exit(1)
    if as_json:
        return
    if found.head:
        show(f"The ledger holds: {found.entries:,} entries, and every balance follows from the terms.")
        show(f"Its last hash is {found.head}.")
    elif found.format:
        show("Every balance follows from the terms.")
    if found.signed:
        borne_out = ", and the ledger bears each out" if found.format else ""
        show(f"The receipts hold: the key {found.key} signed {counted(found.signed, 'line')}{borne_out}.")
        show(
            f"By the latest, {found.client} has earned {found.earned:f}, of which {found.paid:f} is paid. "
            f"Held: {found.held:f}."
        )


def spot_check(
    folder: RunFolder,
    client: Client,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the work.")],
    period: Annotated[int | None, Option(min=1, help="The period; by default, the latest with pay held.")] = None,
    force: Force = False,
) -> None:
    """Write a client's sampled work to a file. An auditor repeats it where its data is."""
    work, period = write_sampled_work(folder, client, period, out, force=force, on_wait=_tell_of_waiting)
    show(
        f"{out} holds {counted(len(work.samples), 'update')} of {client} from period {period}. Where that client's "
        f"examples are, run `entire replay` on it, or entire.replay({str(out)!r}, model, dataset). "
        "Then decide with `entire rule`."
    )


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="The work that `entire spot-check` wrote.")],
    data: Annotated[Path, Option(metavar="TABLE", help="The partner's table.")],
    key: Annotated[Path, Option(metavar="FILE", help="The auditor's private Ed25519 key.")],
    out: Annotated[Path, Option(metavar="FINDING", help="Where to write the signed finding.")],
    home: Annotated[Path | None, Option(metavar="DIR", help="The partner's home, for its options and code.")] = None,
    force: Force = False,
) -> None:
    """Repeat a partner's sampled work, and sign what is found. Exits 1 on a mismatch."""
    from entire.flower.node.auditing import audit
    from entire.ledger.keys import read_private_key

    auditor = read_private_key(key)
    check_destination(out, force=force)
    finding = audit(file, data, home)
    save(out, finding.signed_by(auditor), force=force)
    show(f"{'Match' if finding.match else 'Mismatch'} in period {finding.period}: {finding.reason}")
    if not finding.match:
        raise typer.Exit(1)


def _tell_of_waiting(number: int) -> None:
    complain(f"Round {number} is open. If the run is live, this command may have to wait for that round's end.")


def rule(
    folder: RunFolder,
    client: Client,
    release: Annotated[bool, Option("--release", help="The client earns what is held, and is not suspended.")] = False,
    forfeit: Annotated[bool, Option("--forfeit", help="The client loses what is held, and is suspended.")] = False,
    reason: Annotated[str | None, Option(help="Why, for the ledger. A forfeit needs one.")] = None,
    period: Annotated[int | None, Option(min=1, help="The period; by default, the one that was spot-checked.")] = None,
    finding: Annotated[Path | None, Option(metavar="FILE", help="An auditor's signed finding, which decides.")] = None,
    key: Annotated[str | None, Option(metavar="FILE", help="The auditor's public key, if no setting has it.")] = None,
    as_json: Json = False,
) -> None:
    """Decide on a client's held pay. A ruling is final."""
    found = None
    if finding:
        from entire.ledger.findings import SignedFinding

        found = SignedFinding.read(finding, key)
        if forfeit if found.match else release:
            raise InputError(
                f"The finding is a {'match' if found.match else 'mismatch'}. To overrule it, leave it out."
            )
        release, forfeit, reason = found.match, not found.match, reason or found.as_reason
    if release == forfeit:
        raise InputError("Give one of --release, --forfeit and --finding.")
    decision: rulings.Decision = "release" if release else "forfeit"
    if reason is None:
        reason = "released by the operator" if release else ""
    try:
        ruling, books = rulings.rule(folder, client, decision, reason, _tell_of_waiting, period, found)
    except InputError:
        _bring_files_up_to_date(folder)  # So repeating a ruling that was killed halfway finishes it.
        raise
    member, decided = books.members[ruling.index], amount(ruling.amount, books.opened.decimals)
    if as_json:
        document = {
            "client": member.client,
            "decision": ruling.decision,
            "reason": ruling.reason,
            "period": ruling.period,
        }
        show_json(document | {"amount": decided, "amount_exact": f"{decided:f}", "status": member.status})
    else:
        outcome = "earns" if release else "forfeits"
        held = "that was held" + (f" for period {ruling.period}" if ruling.period else "")
        show(f"{client} {outcome} the {money(decided, books.opened.currency)} {held}, and is {member.status}.")
        if rest := amount(member.held, books.opened.decimals):
            show(f"{money(rest, books.opened.currency)} stays held for other periods.")
    if books.is_real and books.period.closed:
        complain("The run is over, so its nodes have not been told. Start the server again to send their totals.")
    _bring_files_up_to_date(folder)


def _bring_files_up_to_date(folder: Path) -> None:
    from entire.runs.outputs import refresh_outputs

    books = read_books(folder)
    if books.rulings:
        refresh_outputs(folder, books, "The ruling is in the ledger")
