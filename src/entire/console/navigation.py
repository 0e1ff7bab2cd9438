"""Which page answers at which address, in which kind of folder, and the tabs that lead there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from starlette.exceptions import HTTPException

from entire.console.layout import Badge, Link
from entire.console.pages import budget, decisions, home, joining, overview, partners, results, rulings, setup, starting
from entire.console.visits import Answer, Go, Visit
from entire.console.workspace import Workspace
from entire.ledger.folder import is_home

View: TypeAlias = Callable[[Visit], Answer]
# By address: the page, and the name of its tab if it has one.
_SETUP: dict[str, tuple[View, str]] = {
    "/setup/tables": (setup.tables, "1. Tables"),
    "/setup/columns": (setup.columns, "2. Columns"),
    "/setup/budget": (budget.budget, "3. Budget"),
    "/setup/trials": (starting.trials, "4. Try it"),
    "/setup/start": (starting.start, "5. Start"),
}
_RUN: dict[str, tuple[View, str]] = {
    "": (overview.overview, "Overview"),
    "/partners": (partners.partners, "Partners"),
    "/partners/one": (partners.partner, ""),
    "/decisions": (decisions.decisions, "Decisions"),
    "/decisions/ruling": (rulings.ruling, ""),
    "/decisions/payout": (decisions.payout_file, ""),
    "/results": (results.results, "Results"),
    "/results/file": (results.file, ""),
}
_HOME: dict[str, tuple[View, str]] = {
    "/home": (home.overview, "Overview"),
    "/home/receipts": (home.receipts, "Receipts"),
    "/home/sent": (home.sent, "Sent"),
    "/home/model": (home.model, "Model"),
    "/home/file": (home.file, ""),
    "/join": (joining.join, "Terms"),
}


def _entrance(visit: Visit) -> Answer:
    workspace = visit.workspace
    if workspace.is_partners:
        return Go("/home" if is_home(workspace.folder) else "/join")
    if workspace.is_blank:
        return joining.welcome(visit)
    main = next((run for run in workspace.runs().values() if workspace.is_run or run.is_real), None)
    return Go(main.url if main else setup.next_step(workspace))


def _only_where(holds: Callable[[Workspace], bool], view: View) -> View:
    def guarded(visit: Visit) -> Answer:
        if not holds(visit.workspace):
            raise HTTPException(404)
        return view(visit)

    return guarded


ROUTES: dict[str, View] = {
    "/": _entrance,
    **{path: _only_where(lambda space: space.is_project, view) for path, (view, _) in _SETUP.items()},
    **{f"/runs/{{run}}{path}": view for path, (view, _) in _RUN.items()},
    **{path: _only_where(lambda space: is_home(space.folder), view) for path, (view, _) in _HOME.items()},
    "/join": _only_where(lambda space: space.is_partners, joining.join),
}


@dataclass(frozen=True)
class Navigation:
    """The `places` of a project, and the `tabs` of the one that is shown. `kind` says whether its money is real."""

    places: Sequence[Link]
    tabs: Sequence[Link]
    current: str
    kind: Badge | None = None


def navigation(visit: Visit) -> Navigation:
    workspace, prefix, kind, places = visit.workspace, "", None, []
    if workspace.is_project and not workspace.is_blank:
        real = [run for run in workspace.runs().values() if run.is_real]
        places = [Link("Set-up", "/setup/tables"), Link("Trials", "/setup/trials")]
        places += [Link("Programme" if len(real) == 1 else run.folder.name, run.url) for run in real]
    if visit.run_name:
        pages, prefix = _RUN, visit.run.url
        kind = Badge("Real partners", "good") if visit.run.is_real else Badge(f"Simulation: {visit.run_name}", "warn")
    else:
        pages = _SETUP if visit.path in _SETUP else _HOME if visit.path in _HOME and is_home(workspace.folder) else {}
    tabs = [Link(name, prefix + path) for path, (_, name) in pages.items() if name]
    current = max((tab.href for tab in tabs if visit.path.startswith(tab.href)), key=len, default="")
    return Navigation(places, tabs, current, kind)
