"""A run's partners: the list, invitations, and each one's page."""

from dataclasses import replace
from pathlib import Path

from starlette.exceptions import HTTPException

from entire.console.confirmations import Confirmation
from entire.console.forms import Field, Form
from entire.console.jobs import OWN_FOLDER
from entire.console.layout import Badge, Link, Notice, Page, Panel, Tone
from entire.console.visits import Answer, Download, Go, Visit
from entire.console.workspace import Run, Upload
from entire.core.errors import InputError
from entire.core.text import Sheet, counted, number, percent
from entire.ledger.books import Books
from entire.ledger.dates import Span
from entire.ledger.extracts import Extract
from entire.ledger.members import Member
from entire.ledger.receipts import statement_receipt
from entire.ledger.roster import Partner, digest
from entire.ledger.statement import statement_of
from entire.ledger.values import Worth, has_values, values_of
from entire.reporting.accounts import statement_csv
from entire.reporting.client_page import client_page, client_statement
from entire.reporting.estimates import brief
from entire.reporting.page import Card, Part
from entire.reporting.status import Standing, standings
from entire.reporting.values import ADVICE, value_text

_DAYS = 14
_CONTRACT = "A contract is the share of the rounds to which a partner is invited, and its pay for each."
_VALUE = "A value is the rise in the model's loss without the partner. It changes nobody's pay."
_STATES: dict[str, tuple[Tone, str]] = {
    "waiting": ("plain", "It has not joined yet, or must approve a change."),
    "online": ("good", "It is connected."),
    "active": ("good", "It has signed."),
    "offline": ("plain", "It is not connected, and no round needs it."),
    "late": ("warn", "It missed its last round, or is offline during the rounds."),
    "declined": ("plain", "It found no contract that covers its cost, or cannot do the work."),
    "suspended": ("bad", "It is invited to no more rounds."),
    "left": ("plain", "It is no longer in the period, and keeps what it has earned."),
}


def partners(visit: Visit) -> Answer:
    run = visit.run
    books, everyone = run.books(), standings(run.folder, run.books())[1]
    export = visit.filled(Form("statement", "Download the statement", tone="plain"))
    if books and export.is_sent:
        return Download("statement.csv", statement_csv(statement_of(books)))
    shown, pager = visit.page_of("partners", everyone, lambda one: f"{one.name} {one.state} {_flags(one.member)}")
    columns = ["partner", "state", "flags", "rows vouched", "contract", "rounds done", "earned", "held"]
    rows, note = [_row(run, books, one) for one in shown], _CONTRACT
    if worths := _worths(books):
        columns, note = [*columns, "value"], f"{note} {_VALUE}"
        for row, one in zip(rows, shown, strict=True):
            value = worths[one.member.client].value if one.member else None
            row.append("–" if value is None else brief(value))
    sheet = Sheet("All partners", columns, rows, note, text_columns=3)
    panels = [
        Panel(sheet.title, sheets=[sheet], pager=pager, forms=[export] if books else [])
        if everyone
        else Panel(sheet.title, ["Nobody is here yet." + " Invite your first partner below." * run.is_real])
    ]
    if run.roster.launch():  # A Flower app registers its nodes itself.
        rows_hint = "The rows that you know it to have. A larger partner is offered more; no claim of its own counts."
        name = Field("name", "Partner's name", required=True)
        form = visit.filled(
            Form(
                "invite",
                "Make the invitation",
                [name, Field("examples", "Rows that you vouch for (optional)", "number", hint=rows_hint)],
            )
        )
        if form.is_sent:
            with form.checking("name"):
                return _first_invitation(run, form)
        panels.append(
            Panel("Invite a partner", ["An invitation is a file that you send. It works once."], forms=[form])
        )
    return Page("Partners", panels, live=True)


def _worths(books: Books | None) -> dict[str, Worth]:
    return {one.client: one for one in values_of(books).clients} if books and has_values(books) else {}


def _flags(member: Member | None) -> str:
    if member is None:
        return ""
    missed = member.invited - member.delivered - member.rejected
    counts = {"failed the screen": member.failed, "missed": missed, "malformed": member.rejected}
    flags = [f"{count:,} {what}" for what, count in counts.items() if count]
    return ", ".join([*flags, *["spot check failed"] * (member.check is False), *["pay held"] * bool(member.held)])


def _row(run: Run, books: Books | None, one: Standing) -> list[str]:
    vouched = f"{one.invited.examples:,}" if one.invited and one.invited.examples else "–"
    row = [
        Link(one.name, run.address("/partners/one", one.name)),
        Badge(one.state, _STATES[one.state][0]),
        _flags(one.member) or "–",
        vouched,
    ]
    if books is None or (member := one.member) is None:
        return [*row, *"–" * 4]
    contract = f"{member.terms.participation:.0%} at {_price(books, member)}"
    return [
        *row,
        contract,
        f"{member.delivered:,} of {member.invited:,}",
        run.money(member.earned),
        run.money(member.held),
    ]


def _price(books: Books, member: Member) -> str:
    return f"{number(member.terms.shown_price(books.opened.decimals))} {books.opened.currency or ''}".rstrip()


def _first_invitation(run: Run, form: Form) -> Go:
    """Sending the form again must not replace an invitation that may be on its way."""
    values = form.values()
    name, examples = values["name"], values["examples"]
    if examples is not None and not (isinstance(examples, int) and examples >= 1):
        form["examples"].error = "Give a whole number of at least 1."
        raise InputError("")
    if (earlier := run.roster.named(name)) and earlier.name == name:
        return Go(run.address("/partners/one", name), [Notice("plain", f"{name} is invited. That invitation stands.")])
    return Go(run.address("/partners/one", name), [Notice("good", _invite(run, name, examples))])


def _invite(run: Run, name: str, examples: int | None = None) -> str:
    from entire.flower.server.invitations import invite

    invite(run.config, name, run.folder, _invitation_file(run, name), examples=examples, days=_DAYS, force=True)
    return f"{name} is invited. Download the invitation, and send it by a way that you both trust."


def _invitation_file(run: Run, name: str) -> Path:
    return run.folder / OWN_FOLDER / f"invitation-{digest(name)[:16]}.json"


def standing_of(visit: Visit) -> Standing:
    run, name = visit.run, visit.query.get("name")
    if found := next((one for one in standings(run.folder, run.books())[1] if one.name == name), None):
        return found
    raise HTTPException(404)


def partner(visit: Visit) -> Answer:
    run, one = visit.run, standing_of(visit)
    books, member, stem = run.books(), one.member, Upload(f"{one.name}.x", b"").plain_name.stem
    tone, meaning = _STATES[one.state]
    notices, cards = [Notice(tone, meaning, title=one.state.capitalize())], list[Card]()
    panels: list[Part] = []
    if books and member:
        extract = Extract(statement_of(books, [member]), books, Span())
        page = visit.filled(Form("page", "Download its statement", tone="plain"))
        receipt = visit.filled(Form("receipt", "Download a signed receipt", tone="plain"))
        if page.is_sent:
            return Download(f"{stem}.html", client_page(extract, member.client).encode())
        if receipt.is_sent:
            return Download(f"{stem}.jsonl", statement_receipt(books, member.client, run.folder).encode())
        cards, (summary, *parts) = client_statement(extract, member.client)
        lines = [
            f"It is invited to {percent(member.terms.participation)} of the rounds, for {_price(books, member)} each, "
            f"and counts with {counted(member.examples, 'row')}.",
            *summary.lines,
            *([f"Flags: {flags}."] if (flags := _flags(member)) else []),
        ]
        panels = [Panel("Contract and work", lines, forms=[page, receipt])]
        if (worth := _worths(books).get(member.client)) and worth.value is not None:
            panels.append(Part("What it adds", [f"Its value is {value_text(worth)}: {ADVICE[worth.advice]}.", _VALUE]))
        panels += [visit.paged(f"list{place}", part) for place, part in enumerate(parts) if part.sheets]
        case = Link("Review the case", run.address("/decisions/ruling", one.name))
        if member.suspended:
            notices = [replace(notices[0], link=case)]
        elif member.held:
            notices.append(Notice("warn", f"{run.money(member.held)} is held.", case))
    if one.invited:
        answer = _invitation(visit, one.invited, stem)
        if not isinstance(answer, Panel):
            return answer
        panels.insert(1, answer)
    return Page(one.name, panels, cards, notices, live=True)


def _invitation(visit: Visit, invited: Partner, stem: str) -> Panel | Download | Confirmation:
    run, name = visit.run, invited.name
    file, forms = _invitation_file(run, name), []
    if file.exists():
        from entire.flower.plan import Invitation

        if digest(Invitation.read(file).token) == invited.token:  # `entire invite` may have replaced it.
            forms.append(
                visit.filled(
                    Form("invitation", "Download the invitation", tone="plain" if invited.public_key else "primary")
                )
            )
            if forms[0].is_sent:
                return Download(f"{stem}.json", file.read_bytes())
    forms.append(visit.filled(Form("again", "Make a new invitation", tone="plain")))
    if forms[-1].is_sent:
        lines = [
            f"The new one has today's plan and terms, and is good for {_DAYS} days. The earlier one stops working."
        ]
        return Confirmation(
            f"Invite {name} anew?",
            "Replace the invitation",
            run.address("/partners/one", name),
            act=lambda: _invite(run, name),
            basis=lambda: (one := run.roster.named(name)) and one.token,
            panels=[Part("What happens", lines)],
        )
    if invited.public_key:
        lines = ["It has joined, so an invitation now works with its own key alone."]
    else:
        lines = [
            f"It is good until {invited.expires:%Y-%m-%d %H:%M} UTC. Whoever has the file can join under this name.",
            f"The partner opens it with the command: entire console {stem}.json",
        ]
    lines += [f"You vouch for {counted(invited.examples, 'row')}."] if invited.examples else []
    return Panel("Invitation", lines, forms=forms, links=[Link("Back to all partners", f"{run.url}/partners")])
