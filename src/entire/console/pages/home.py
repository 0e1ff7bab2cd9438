"""A partner's own side: its earnings and receipts, what it has sent, and what it gains."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entire.console.confirmations import Confirmation
from entire.console.forms import Form
from entire.console.jobs import Job, interrupt
from entire.console.layout import Link, Notice, Page, Panel, Tone
from entire.console.pages import results
from entire.console.pages.joining import home_of, reviewed, start_node
from entire.console.visits import Answer, Go, Visit
from entire.core.text import Sheet, counted, money, number, percent
from entire.ledger.folder import PUBLIC_KEY
from entire.ledger.keys import fingerprint, read_public_key
from entire.ledger.receipt_checks import Receipts, read_receipts
from entire.reporting.page import Card, Part
from entire.reporting.status import own_scores_sheet

if TYPE_CHECKING:
    from entire.flower.node.home import Home

_RECEIPTS, _SENT = "receipts.jsonl", "sent.jsonl"
_FILES = results.MODEL_FILES | {
    _RECEIPTS: "Your signed receipts",
    _SENT: "All that was sent",
    PUBLIC_KEY: "The operator's key",
}
_STATES: dict[str, tuple[Tone, str, str]] = {
    "waiting": ("plain", "Waiting", "Your node waits for the server, and for the other partners."),
    "online": ("good", "Taking part", "Your node has signed, and trains when it is invited to a round."),
    "offline": ("bad", "Offline", "You miss rounds, and their pay."),
    "finished": (
        "good",
        "The period is over",
        "While your node runs, it fetches new receipts and joins further periods.",
    ),
    "declined": ("plain", "Declined", "No contract covers your cost within your limits."),
    "refused": ("warn", "Not in this period", "The server has turned your node away. The log says why."),
    "unable": ("bad", "Unable to work", "Your node cannot do the work. The log says why."),
    "suspended": ("bad", "Suspended", "Your work failed the operator's screen. Held pay waits for her ruling."),
    "left": ("plain", "You have left", "What you have earned stays yours."),
}


def overview(visit: Visit) -> Answer:
    home = home_of(visit.workspace)
    status, job = home.status(), Job(home.folder, "node")
    is_running = status["live"] or job.is_running
    change = visit.filled(Form("change", "Review the change"))
    start = visit.filled(Form("start", "Join again" if status["state"] == "left" else "Start the node"))
    pause = visit.filled(Form("pause", "Shut the node down", tone="plain"))
    leave = visit.filled(Form("leave", "Leave the programme", tone="plain"))
    if change.is_sent and (approval := home.approval):
        with change.checking():
            own = approval.settings
            return reviewed(visit.workspace, home.invitation, Path(own["data"]), own["cost_per_round"], {}, None)
    if start.is_sent:
        start_node(home)
        return Go("/home")
    if pause.is_sent or leave.is_sent:
        return _leaving(home, status) if leave.is_sent else _pausing(home, job)

    tone, title, text = _STATES[status["state"]]
    if status["awaits_approval"]:
        tone, title, text = "warn", "Your approval is needed", "Review the change below."
    if not is_running and status["state"] != "left":
        tone, text = "bad" if job.failure() else "warn", f"Your node is not running. {job.failure() or ''}"
    panels: list[Part] = []
    if status["awaits_approval"]:
        lines = ["The operator proposes something that you have not approved. Until you do, nothing is signed or sent."]
        panels.append(Panel("A change waits for you", lines, forms=[change]))
    forms = [pause if is_running else start, *([leave] if home.state.enrolled else [])]
    log = {"The latest lines of the log": job.last_lines} if job.last_lines else {}
    lines = [
        f"The node is the program that works for you, as {status['name']} at {status['address']}.",
        "Back up this folder, since the operator pays its key.",
    ]
    panels += [_contract(status), Panel("Your node", lines, texts=log, forms=forms)]
    return Page(
        "Overview", panels, _cards(status), [Notice(tone, text, title=title), *_problems(_receipts(home))], live=True
    )


def _cards(status: dict[str, Any]) -> list[Card]:
    earned, paid, held, currency = (status[key] for key in ("earned", "paid", "held", "currency"))
    return [
        Card("Earned", money(earned, currency), "by the latest signed receipt"),
        Card("Paid to you", money(paid, currency)),
        Card("Due", money(earned - paid, currency)),
        Card("Held", money(held, currency), "until it is decided" if held else "", bad=held > 0),
    ]


def _contract(status: dict[str, Any]) -> Panel:
    line = "Your node signs one when the period begins."
    if own := status["contract"]:
        price = f"{number(own['price'])} {status['currency'] or ''}".rstrip()
        share = f"{percent(own['level'])} of {counted(own['rounds'], 'round')}"
        line = f"A round pays {price}. You are invited to up to {share}."
    return Panel("Your contract", [line], links=[Link("Change your table or cost", "/join")])


def _pausing(home: "Home", job: Job) -> Confirmation:
    def act() -> str:
        interrupt(job.process if job.is_running else home.state.process)
        return "The node was told to shut down."

    lines = ["You miss the rounds until you start it again, and their pay. If that takes long, you leave the period."]
    return Confirmation(
        "Shut the node down?", "Shut it down", "/home", act, lambda: job.process, panels=[Part("What happens", lines)]
    )


def _leaving(home: "Home", status: dict[str, Any]) -> Confirmation:
    def act() -> str:
        from entire.flower.node.joining import leave

        leave(home)
        return "You have left, and the server has been told. Your receipts stay here."

    lines = [
        "Your node stops, and the server is told. You keep all that you have earned.",
        "You earn no more in this period, and do not get its model. You may join a later one.",
    ]
    return Confirmation(
        "Leave the programme?",
        "Leave",
        "/home",
        act,
        basis=lambda: (home.state.stage == "left", home.state.process),
        cards=_cards(status),
        panels=[Part("What happens", lines)],
        is_grave=True,
    )


def _receipts(home: "Home") -> Receipts | None:
    path = home.folder / _RECEIPTS
    return _verified(path, path.stat().st_mtime_ns) if path.exists() else None


@functools.lru_cache(maxsize=1)
def _verified(path: Path, changed: int) -> Receipts:
    return read_receipts(path, read_public_key(str(path.with_name(PUBLIC_KEY))))


def _problems(found: Receipts | None) -> list[Notice]:
    return [Notice("bad", found.problem, title="A receipt does not hold")] if found and found.problem else []


def receipts(visit: Visit) -> Answer:
    home = home_of(visit.workspace)
    if (found := _receipts(home)) is None:
        return Page("Receipts", notices=[Notice("plain", "The first comes when your node has signed.")], live=True)
    status, key = home.status(), fingerprint(home.invitation.key)
    text = f"The operator's key {key} signed all {len(found.signed):,}, and none contradicts another."
    notices = _problems(found) or [Notice("good", text, title="Verified")]
    rows = [
        [
            (one.time or "–")[:19].replace("T", " "),
            str(one.period),
            *(money(sum_, status["currency"]) for sum_ in (one.earned, one.held, one.paid)),
        ]
        for one in reversed(found.signed.values())
    ]
    sheet = Sheet("Signed receipts", ["time (UTC)", "period", "earned", "held", "paid"], rows, text_columns=1)
    lines = [
        "Each is the operator's signed word on your account at one moment. Keep them: they prove what you are owed."
    ]
    panel = Panel(
        sheet.title, lines, sheets=[sheet], links=[Link("Download the receipts", f"/home/file?name={_RECEIPTS}")]
    )
    notices += [Notice("warn", note) for note in found.notes]
    return Page("Receipts", [visit.paged("receipts", panel)], _cards(status), notices, live=True)


def sent(visit: Visit) -> Answer:
    from entire.flower.node.sent_log import sent_from

    if not (messages := list(enumerate(sent_from(visit.workspace.folder), 1))):
        return Page("What was sent", notices=[Notice("plain", "Nothing has left this machine.")], live=True)
    shown, pager = visit.page_of("sent", messages[::-1], lambda pair: f"{pair[1].time:%Y-%m-%d} {pair[1].what}")
    rows = [
        [
            f"{one.time:%Y-%m-%d %H:%M:%S}",
            Link(one.what, f"/home/sent?message={place}"),
            f"{len(one.text.encode()) + sum(one.arrays.values()):,}" if one.text else "–",
        ]
        for place, one in shown
    ]
    sheet = Sheet("All messages", ["time (UTC)", "message", "bytes"], rows, text_columns=2)
    lines = ["Besides these, your node only tells the server that it is online. Open one to see what it held."]
    panels = [
        Panel(
            sheet.title,
            lines,
            sheets=[sheet],
            pager=pager,
            links=[Link("Download the log", f"/home/file?name={_SENT}")],
        )
    ]
    for one in (one for place, one in messages if str(place) == visit.query.get("message")):
        lines = [f"Sent on {one.time:%Y-%m-%d at %H:%M:%S} UTC."]
        lines += [f"It held the array {name}, of {size:,} bytes." for name, size in one.arrays.items()]
        panels.insert(
            0, Panel(one.what, lines, texts={"Its text, whole": [one.text]} if one.text else {}, texts_open=True)
        )
    return Page("What was sent", panels, live=True)


def model(visit: Visit) -> Answer:
    home = home_of(visit.workspace)
    status, panels = home.status(), list[Part]()
    if status["scores"]:
        lines = ["The shared model beside one that was trained on your rows alone. A gain above 0 favours sharing."]
        panels.append(Part("Your gain", lines, sheets=[own_scores_sheet(status["scores"])]))
    if not status["has_model"]:
        text = "The model and your gain come when a period ends."
        text = text if home.invitation.proposal.plan.shares_model else "By the plan, you do not get the model."
        return Page("Model", panels, notices=[Notice("plain", text)], live=True)
    if isinstance(answer := results.predictions_panel(visit, home.folder, "/home/file"), Go):
        return answer
    return Page("Model", [*panels, answer, results.files_panel(home.folder, results.MODEL_FILES, "/home/file")])


def file(visit: Visit) -> Answer:
    return results.download(visit.workspace.folder, _FILES, visit.query.get("name", ""))
