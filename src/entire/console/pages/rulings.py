"""One case of held pay: its evidence, and the operator's ruling."""

from collections.abc import Sequence

from entire.console.confirmations import Confirmation
from entire.console.forms import Field, Form
from entire.console.jobs import OWN_FOLDER
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.pages.partners import standing_of
from entire.console.visits import Answer, Download, Go, Visit
from entire.console.workspace import Run
from entire.core.text import Sheet
from entire.ledger.books import Books
from entire.ledger.client_history import ClientHistory
from entire.ledger.dates import Span
from entire.ledger.findings import SignedFinding
from entire.ledger.members import Member
from entire.ledger.past_periods import screening_of
from entire.ledger.rulings import MAX_REASON, Decision, planned_ruling, rule
from entire.reporting.page import Card, Part
from entire.reporting.screening import scores_charts
from entire.runs.outputs import refresh_outputs
from entire.screening.spot_checks import write_sampled_work

_DECISIONS = {"release": "Release: the partner earns it", "forfeit": "Forfeit: the partner loses it, and is suspended"}


def ruling(visit: Visit) -> Answer:
    run, standing = visit.run, standing_of(visit)
    books, member = run.books(), standing.member
    if books is None or member is None or not (member.open_periods or member.suspended):
        return Go(f"{run.url}/decisions", [Notice("plain", f"No pay is held for {standing.name}.")])
    periods = member.open_periods or [member.period]
    form = visit.filled(_form(run, member, periods))
    if form.is_sent:
        with form.checking("--reason"):
            values = form.values()
            return _asked(
                run, books, member, values["decision"], values["--reason"], int(values.get("--period", periods[0]))
            )
    panels = _evidence(visit, books, member)
    if member.holds and any(screening_of(books.periods[one - 1]).spot_checks for one in periods):
        if not isinstance(answer := _spot_check(visit, books, member), Panel):
            return answer
        panels.append(answer)
    cards = [
        Card("Held", run.money(member.held), bad=True),
        Card("Earned", run.money(member.earned), "final, whatever you rule"),
        Card("Failed the screen", f"{member.failed:,} of {member.delivered:,}", "updates"),
    ]
    history = Link("See all its work", run.address("/partners/one", standing.name))
    return Page(f"Held pay of {standing.name}", [*panels, Panel("Your ruling", forms=[form], links=[history])], cards)


def _form(run: Run, member: Member, periods: Sequence[int]) -> Form:
    hint = f"It goes into the ledger, and into the partner's statement. Up to {MAX_REASON:,} characters."
    fields = [
        Field("decision", "Decision", "radio", choices=_DECISIONS, required=True),
        Field("--reason", "Reason", "long", hint=hint, required=True),
    ]
    if len(periods) > 1:
        choices = {str(one): f"Period {one}: {run.money(member.held_in(one))}" for one in periods}
        fields.insert(0, Field("--period", "Period", "radio", choices=choices, required=True))
    return Form("ruling", "Review the ruling", fields)


def _evidence(visit: Visit, books: Books, member: Member) -> list[Part]:
    index = books.indexes[member.client]
    history = ClientHistory.of(books, index, Span())
    lines = [f"Pay is held because {member.held_for}." if member.held_for else f"It is suspended: {member.suspended}."]
    lines += [f"{one.time:%Y-%m-%d}: {one.what}." for one in history.events[-5:]]
    lines.append("The screen looks for signs that an update was not trained. Honest work fails it now and then.")
    rows = [
        [one.verdict or "not screened", f"{one.round:,}", visit.run.money(one.pay)] for one in history.work if one.held
    ]
    sheets = [Sheet("Rounds whose pay was held", ["verdict", "round", "pay"], rows, text_columns=1)] if rows else []
    return [visit.paged("rounds", Part("The evidence", lines, scores_charts(books, [index]), sheets))]


def _spot_check(visit: Visit, books: Books, member: Member) -> Panel | Download | Confirmation:
    run = visit.run
    work = visit.filled(Form("work", "Download the sampled work", tone="plain"))
    upload = visit.filled(
        Form(
            "finding",
            "Review the finding",
            [Field("file", "The auditor's finding", "file", required=True)],
            tone="plain",
        )
    )
    if work.is_sent:
        with work.checking():
            file = run.folder / OWN_FOLDER / "work.safetensors"
            sampled, _ = write_sampled_work(run.folder, member.client, None, file, force=True, on_wait=lambda _: None)
            file.unlink()
            return Download(file.name, sampled.to_bytes())
    if upload.is_sent:
        with upload.checking("file"):
            with upload.values()["file"].lying_in(run.folder) as file:
                found = SignedFinding.read(file, None)
            return _asked(run, books, member, "release" if found.match else "forfeit", found.as_reason, None, found)
    lines = [
        "An auditor repeats the sampled work at the partner's site, with `entire replay`. Its finding then decides."
    ]
    return Panel("Spot check", lines, forms=[work, upload])


def _asked(
    run: Run,
    books: Books,
    member: Member,
    decision: Decision,
    reason: str,
    period: int | None,
    finding: SignedFinding | None = None,
) -> Confirmation:
    planned = planned_ruling(books, member.client, decision, reason, period, finding)
    name, amount, is_release = member.name or member.client, run.money(planned.amount), decision == "release"

    def act() -> str:
        _, after = rule(run.folder, member.client, decision, reason, period=period, finding=finding, shown=planned)
        refresh_outputs(run.folder, after, "The ruling is in the ledger")
        return f"{name} {'earns' if is_release else 'forfeits'} {amount}, and is {after.members[planned.index].status}."

    lifts = bool(member.suspended) and planned.period in (None, member.period)
    gain, loss = (planned.amount, 0) if is_release else (0, planned.amount)
    effect = (
        f"{name} earns {amount}, which falls due with the next payout." + " Its suspension ends." * lifts
        if is_release
        else f"{name} loses {amount}, and is invited no more in this period. The money is yours, outside the budget."
    )
    return Confirmation(
        f"{decision.capitalize()} {amount} of {name}?",
        f"{decision.capitalize()} {amount}",
        f"{run.url}/decisions",
        act,
        basis=lambda: (now := run.books()) and sum(one.index == planned.index for one in now.rulings),
        cards=[
            Card("Held afterwards", run.money(member.held - planned.amount), f"now {run.money(member.held)}"),
            Card("Earned afterwards", run.money(member.earned + gain), f"now {run.money(member.earned)}"),
            Card("Forfeited afterwards", run.money(member.forfeited + loss), f"now {run.money(member.forfeited)}"),
        ],
        panels=[Part("What happens", [effect, f"Reason: {planned.reason}", "A ruling is final."])],
        is_grave=not is_release,
    )
