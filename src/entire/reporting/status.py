"""How a run and each of its partners stand, also before anyone has signed."""

import functools
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from entire.contracts.money import amount
from entire.core.text import Sheet, money, number
from entire.ledger.bookkeeper import read_books
from entire.ledger.books import Books
from entire.ledger.folder import has_run, require_run
from entire.ledger.members import Member
from entire.ledger.roster import Partner, Presence, Roster

_MOST_LINES = 200


class Standing(NamedTuple):
    """A partner's state, with its account once it has signed, and its entry in the roster if it was invited."""

    name: str
    state: str
    member: Member | None
    invited: Partner | None


def standings(folder: Path, books: Books | None) -> tuple[bool | None, list[Standing]]:
    """With whether the server is live: None if `entire serve` did not start the run, since nothing then tells."""
    roster = Roster(folder)
    invited, presence = {one.name: one for one in roster.partners()}, roster.presence()
    live = bool(presence.process and presence.process.is_alive) if invited else None
    if not live:
        presence = presence.model_copy(update={"online": []})
    members = dict(zip(books.members.shown_names(), books.members, strict=True)) if books else {}

    def standing(name: str, member: Member | None, partner: Partner | None) -> Standing:
        is_gone = partner and partner.left and not (member and member.suspended)
        return Standing(name, "left" if is_gone else _state(name, member, presence, books, live), member, partner)

    return live, [standing(name, members.get(name), invited.get(name)) for name in sorted(members | invited)]


def run_status(folder: Path) -> dict[str, Any]:
    books = read_books(folder) if has_run(folder) else None
    live, everyone = standings(folder, books)
    if not everyone:
        require_run(folder)

    @functools.cache
    def money_of(units: int) -> Decimal:
        return amount(units, books.opened.decimals if books else 0)

    def line(one: Standing) -> dict[str, Any]:
        delivered, earned, held = (own.delivered, own.earned, own.held) if (own := one.member) else (0, 0, 0)
        return {
            "name": one.name,
            "state": one.state,
            "delivered": delivered,
            "earned": money_of(earned),
            "held": money_of(held),
        }

    partners, sums = list(map(line, everyone)), {"spent": 0, "held": 0}
    if books:
        members = books.members
        sums = {"spent": members.earned.sum(), "held": members.held.sum(), "budget": books.budget, "left": books.left}
    return {
        "live": live,
        **_progress(books),
        "partners": partners,
        **{name: money_of(units) for name, units in sums.items()},
        **{f"{name}_exact": f"{money_of(units):f}" for name, units in sums.items()},
    }


def _progress(books: Books | None) -> dict[str, Any]:
    if books is None:
        return {"period": 1, "round": 0, "last_round": None, "stop_reason": None, "metrics": {}, "currency": None}
    period = books.period
    return {
        "period": period.number,
        "round": books.rounds_completed,
        "last_round": period.last_round,
        "stop_reason": period.closed.stop_reason if period.closed else None,
        "metrics": period.latest_metrics,
        "currency": books.opened.currency,
    }


def _state(name: str, member: Member | None, presence: Presence, books: Books | None, live: bool | None) -> str:
    if member and member.suspended:
        return "suspended"
    if name in presence.absent:
        return presence.absent[name]
    is_open = bool(books and not books.period.closed)
    if member and member.left and (is_open or name not in presence.online):
        return "left"
    if member and is_open and (member.misses_in_a_row or (live and name not in presence.online)):
        return "late"
    if name in presence.online and (member or not is_open):
        return "online"
    return "waiting" if member is None else "offline" if live is not None else "active"


def status_blocks(status: dict[str, Any]) -> list[Sheet | str]:
    currency, partners = status["currency"], status["partners"]
    if status["last_round"] is None:
        lines = ["Nobody has signed yet."]
    else:
        ending = f"It has ended ({status['stop_reason']})." if status["stop_reason"] else "It is open."
        score = ", ".join(f"{name} {number(value)}" for name, value in status["metrics"].items())
        lines = [
            f"Period {status['period']}: {status['round']:,} of {status['last_round']:,} rounds are done. {ending}",
            f"Spent {money(status['spent'])} of {money(status['budget'], currency)}. Held: {money(status['held'])}.",
            f"Latest score: {score}." if score else "No score yet: without a test set, it comes at the period's close.",
        ]
    if status["live"] is not None:
        lines.append("The server is running." if status["live"] else "The server is not running.")
    rows = [
        [one["name"], one["state"], f"{one['delivered']:,}", money(one["earned"]), money(one["held"])]
        for one in partners[:_MOST_LINES]
    ]
    note = f"Showing {_MOST_LINES} of {len(partners):,}." if len(partners) > _MOST_LINES else ""
    return [*lines, Sheet("Partners", ["partner", "state", "delivered", "earned", "held"], rows, note, text_columns=2)]


def home_blocks(status: dict[str, Any]) -> list[Sheet | str]:
    """A partner's own side."""
    currency, contract, scores = status["currency"], status["contract"], status["scores"]
    lines: list[Sheet | str] = [f"{status['name']} at {status['address']}: {status['state']}."]
    if status["awaits_approval"]:
        lines.append("A change waits for your approval. Run `entire join` again to see it.")
    if contract:
        lines.append(f"A round pays {number(contract['price'])}, at a level of up to {number(contract['level'])}.")
    lines.append(
        f"Earned {money(status['earned'], currency)}, of which {money(status['paid'])} is paid. "
        f"Held: {money(status['held'])}."
    )
    lines += [own_scores_sheet(scores)] if scores else []
    return [*lines, *(["`entire predict` works on this folder."] if status["has_model"] else [])]


def own_scores_sheet(scores: dict[str, Any]) -> Sheet:
    named = {"shared": "the shared model", "alone": "yours alone", "gain": "gain"}
    rows = [
        [name, *(number(scores[key][end]) for end in ("value", "low", "high"))]
        for key, name in named.items()
        if scores[key]
    ]
    title = f"On your {scores['examples']:,} held-out rows"
    return Sheet(title, ["model", scores["metric"], "from", "to (95%)"], rows, text_columns=1)
