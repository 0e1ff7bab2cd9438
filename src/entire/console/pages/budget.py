"""The budget and the costs, beside the menu and the forecast that they give."""

from dataclasses import replace
from typing import Any

import numpy as np

from entire.config.schema import Config
from entire.console.forms import Field, Form, number_in, typed
from entire.console.layout import Notice, Page, Panel
from entire.console.pages.setup import data_of, has_task, needs, standing_notices, with_changes
from entire.console.pilot import pilot_for
from entire.console.visits import Answer, Go, Visit
from entire.console.workspace import Run
from entire.contracts.estimation import estimate
from entire.contracts.size_menus import SizeMenus, typical_menu
from entire.core.errors import InputError
from entire.core.text import Sheet, counted, number, percent, spread
from entire.ledger.payouts import payable_decimals
from entire.reporting.forecasts import forecast_chart, score_text
from entire.reporting.menus import audit_lines, offer_sheets
from entire.reporting.page import Card, Part
from entire.reporting.plans import plan_lines
from entire.runs.known_clients import KnownClients
from entire.server.budget_plan import Designs, make_plan, plan_warnings, planned_offer
from entire.server.forecast import ExpectedScore, Forecast, forecast
from entire.server.offer import Offer
from entire.server.pilot_curve import pilot_curve

_USUAL_PARTNERS, _MOST_ITEMS, _MOST_ROWS = 4, 5, 12
_PENDING = "The score is forecast here in a moment, when a pilot has trained on your tables."
_ROUGH = (
    "The forecast rests on one pilot with your tables, and on how other jobs improve with money. It is a rough guide."
)
_PER = {"round": "One round", "run": "All the rounds"}


def budget(visit: Visit) -> Answer:
    workspace, config = visit.workspace, visit.workspace.config
    if not has_task(config):
        return Page("Set the budget", notices=[needs("a column to predict", "/setup/columns")])
    form = _form(config)
    shown_costs = form["market.costs"].value
    has_data = config.data.file is not None or config.data.label is None
    pilot = pilot_for(workspace, int(form["market.clients"].value)) if has_data and not config.privacy else None
    page = Page("Set the budget", notices=standing_notices(workspace), aside=Panel("Money", forms=[visit.filled(form)]))
    with form.checking():
        if form.is_sent:
            edit = with_changes(workspace, _settings(form, config, shown_costs))
            config = edit.config
            if not visit.is_preview:
                planned_offer(config)
                edit.save()
                return Go("/setup/trials")
        if "budget" in config.contracts.model_fields_set:
            return _with_outlook(page, config, pilot)
    if visit.is_preview:  # A field that is still to come is no mistake yet.
        for field in form.fields:
            field.error = field.error if field.value else ""
    return replace(
        page, notices=[*page.notices, Notice("plain", "Enter a budget and costs, and see here what they buy.")]
    )


def _form(config: Config) -> Form:
    market, contracts = config.market, config.contracts
    given = market.model_fields_set | contracts.model_fields_set
    clients = market.clients if "clients" in given else len(data_of(config).clients) or _USUAL_PARTNERS
    costs = " ".join(map(typed, market.costs)) if "costs" in given else ""
    costs_hint = "Quotes or guesses, with spaces between. A partner that is dearer than the highest will decline."
    rounds_hint = "In a round, the invited partners each improve the model once."
    fields = [
        Field("contracts.budget", "Budget", "number", contracts.budget if "budget" in given else "", required=True),
        Field("contracts.currency", "Currency", "text", contracts.currency, "Such as EUR.", required=True),
        Field("market.clients", "Partners", "number", clients, "How many you expect.", required=True),
        Field("market.costs", "What partners' work costs them", "text", costs, costs_hint, required=True),
        Field("market.costs_per", "Each cost is for", "select", market.costs_per if costs else "round", choices=_PER),
        Field("training.rounds", "Rounds", "number", config.training.rounds, rounds_hint, required=True),
    ]
    return Form("budget", "Save and go on", fields, live=True)


def _settings(form: Form, before: Config, shown_costs: str) -> dict[str, Any]:
    """Costs are grouped as `entire estimate` does. If they were left as shown, the file's shares stay."""
    with form.checking("market.costs"):
        costs = [number_in(cost.rstrip(",;")) for cost in form["market.costs"].value.split()]
        if costs and min(costs) <= 0:
            raise InputError("Each cost must be above 0.")
    values = form.values()
    if values.pop("market.costs") != shown_costs:
        found = estimate(np.array(costs, float), _MOST_ITEMS)
        values |= {"market.costs": found.costs, "market.shares": found.shares}
    if values["contracts.currency"] != before.contracts.currency:
        usual = Config().contracts.currency_decimals
        values["contracts.currency_decimals"] = payable_decimals(values["contracts.currency"], usual)
    return values


def _with_outlook(page: Page, config: Config, pilot: Run | None) -> Page:
    sizes, warnings = data_of(config).clients, []
    if len(sizes) > config.market.clients:  # Menus for them all would promise more than the budget.
        warnings.append(f"Your data stands for {len(sizes):,} partners, and a simulation takes all of them.")
        sizes = {}
    offer = planned_offer(config, KnownClients.of_data(config, sizes).profiles)
    plan = make_plan(config, offer, None, None)
    own = next(row for row in plan.budgets if row.budget == plan.budget)
    is_pending, expected, lines = bool(pilot and pilot.job.is_running), None, []
    if pilot and (books := pilot.books()) and books.period.closed:
        try:
            curve, is_pending = pilot_curve(books, offer, goes_on=False), False
            expected = forecast(curve, Designs(offer), [row.budget for row in plan.budgets])
        except InputError as error:
            lines = [str(error)]
    elif pilot:
        lines = [
            _PENDING if is_pending else f"No score is forecast, since its pilot failed. {pilot.job.failure() or ''}"
        ]
    scores = {one.budget: one for one in expected.scores} if expected else {}
    rows = [
        [
            in_currency(row.budget, config) + " (yours)" * (row is own),
            f"{row.expected_cohort:,.1f}",
            *(_score_cells(expected.metric, scores.get(row.budget)) if expected else ()),
        ]
        for row in plan.budgets
    ]
    columns = ["budget", "partners a round", *([expected.metric, "nine runs in ten"] if expected else [])]
    others = Panel(
        "What each budget buys",
        lines,
        [forecast_chart(expected, plan.budget)] if expected and expected.line else [],
        [Sheet("What each budget buys", columns, rows, _ROUGH if expected else "")],
        texts={"What could turn out otherwise": plan_lines(plan)},
    )
    cards = [
        *forecast_cards(expected, plan.budget),
        Card("Expected spend", in_currency(own.expected_spend, config), f"of {in_currency(plan.budget, config)}"),
        Card("Partners a round", f"{own.expected_cohort:,.1f}", f"of {config.market.clients:,}, on average"),
    ]
    warnings += map(page.forms[0].with_labels, plan_warnings(config, offer))
    notices = [*page.notices, *(Notice("warn", one) for one in warnings)]
    return replace(page, panels=[menu_part(config, offer), others], cards=cards, notices=notices, is_pending=is_pending)


def _score_cells(metric: str, one: ExpectedScore | None) -> tuple[str, str]:
    if one is None:
        return "–", "–"
    return score_text(metric, one.score), f"{score_text(metric, one.low)} to {score_text(metric, one.high)}"


def forecast_cards(expected: Forecast | None, budget: float) -> list[Card]:
    """One, if the forecast covers this budget."""
    return [
        Card(f"Forecast {expected.metric}", *_score_cells(expected.metric, one))
        for one in (expected.scores if expected else ())
        if expected and one.budget == budget
    ]


def in_currency(amount: float, config: Config) -> str:
    """An amount that is expected, and so is no exact sum of coins."""
    figure = f"{amount:,.{min(2, config.contracts.currency_decimals)}f}" if amount >= 1 else number(amount)
    return f"{figure} {config.contracts.currency or ''}".rstrip()


def menu_part(config: Config, offer: Offer) -> Part:
    """The commands' tables stand in where the plain one would leave something out."""
    menu, rounds = typical_menu(offer.menus), config.training.rounds
    notes = [*offer.size_notes, *([] if offer.audit.passed else audit_lines(offer.audit))]
    if offer.agreements.deals or config.privacy:
        sheets = offer_sheets(offer.menus, offer.agreements, rounds, offer.calibration.epsilons)
        return Part("The menu", notes, sheets=sheets)
    choice = f"Each partner picks one line for {counted(rounds, 'round')}, and does best with that of its true cost."
    columns = ["if a round costs it", "share of the rounds", "pay for a round", "expected earnings"]
    rows = [
        [
            in_currency(menu.market.costs[item] / rounds, config),
            percent(level := menu.participation[item]),
            in_currency(menu.reward[item] / (level * rounds or 1), config),
            in_currency(menu.reward[item], config),
        ]
        for item in spread(len(menu.reward), _MOST_ROWS)
    ]
    sheets = [Sheet("The menu", columns, rows)]
    if isinstance(menus := offer.menus, SizeMenus):
        notes.append(f"This is for a partner of {counted(round(menus.typical), 'row')}. Each size has its own menu.")
        sheets.append(_sizes_sheet(config, menus))
    return Part("The menu", [choice, *notes], sheets=sheets)


def _sizes_sheet(config: Config, menus: SizeMenus) -> Sheet:
    places = np.flatnonzero(menus.clients)
    rows = [
        [
            f"{menus.examples[place]:,.0f}",
            f"{menus.clients[place]:,}",
            percent((own := menus.menus[place]).market.shares @ own.participation),
            in_currency(own.market.shares @ own.reward, config),
        ]
        for place in places[spread(len(places), _MOST_ROWS)]
    ]
    return Sheet("By size, on average", ["rows", "partners", "share of the rounds", "expected earnings"], rows)
