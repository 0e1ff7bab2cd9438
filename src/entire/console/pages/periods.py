"""Start, resume and stop a period, and add the next. Each is a command that goes on without the console."""

from collections.abc import Callable
from contextlib import suppress

from entire.config.editing import edited
from entire.config.loading import parse_assignment
from entire.console.confirmations import Confirmation
from entire.console.forms import Field, Form
from entire.console.jobs import interrupt
from entire.console.layout import Notice, Panel
from entire.console.pages.budget import forecast_cards, in_currency, menu_part
from entire.console.pages.overview import untold
from entire.console.visits import Visit
from entire.console.workspace import Run
from entire.contracts.configured import configured_menu
from entire.contracts.money import to_units
from entire.core.errors import InputError
from entire.core.text import counted, listed
from entire.ledger.books import Books
from entire.reporting.offer_page import duration
from entire.reporting.page import Card, Part
from entire.reporting.status import standings
from entire.runs.extending import next_period
from entire.runs.known_clients import known_clients
from entire.server.budget_plan import Designs, planned_offer
from entire.server.forecast import forecast
from entire.server.offer import make_offer
from entire.server.offer_advice import offer_warnings
from entire.server.pilot_curve import pilot_curve


def period_panel(visit: Visit, books: Books | None) -> Panel | Confirmation:
    run = visit.run
    lines, choices = _choices(run, books)
    for form, review in choices:
        if visit.filled(form).is_sent:
            with form.checking():
                return review()
    return Panel(f"Period {books.period.number if books else 1}", lines, forms=[form for form, _ in choices])


def _choices(run: Run, books: Books | None) -> tuple[list[str], list[tuple[Form, Callable[[], Confirmation]]]]:
    is_served, is_invited = run.is_served, run.roster.has_partners
    pause = [(Form("pause", "Shut the server down", tone="plain"), lambda: _pause(run))] * (is_served and is_invited)
    if books and not books.period.closed:
        if run.stopper.is_running:
            return ["It is being stopped."], []
        choices = [(Form("stop", "Stop the period", tone="plain"), lambda: _stop(run, books)), *pause]
        if not is_served and (is_invited or books.is_configured):
            choices.insert(0, (Form("resume", "Resume"), lambda: _resume(run, books)))
        return [f"{len(books.period.rounds):,} of {books.period.opened.rounds:,} rounds are done."], choices
    if is_served:
        return ["The server is running." if is_invited else "The simulation is at work."], pause
    if books is None:
        if is_invited:
            return ["It has not begun."], [(Form("serve", "Start the server"), lambda: _start(run))]
        return ["It has not begun." + " Invite partners first." * run.is_real], []
    lines = [f"It has ended, and {run.money(books.left)} is left."]
    if not (is_invited or books.is_configured):
        return [*lines, "This run was made by a program, which adds any further period."], []
    form = _next_form(books)
    choices = [(form, lambda: _next(run, books, form))]
    if names := untold(books, standings(run.folder, books)[1]):
        lines.append(f"The latest receipt has not reached {listed(names, 5)}.")
        choices.insert(0, (Form("tell", "Send the receipts", tone="plain"), lambda: _tell(run, books)))
    return lines, choices


def _asked(run: Run, title: str, button: str, act: Callable[[], object], done: str, lines: list[str]) -> Confirmation:
    def basis() -> object:
        books, settings = run.books(), None
        with suppress(InputError):  # A period can be stopped without them.
            settings = run.config.model_dump()
        period = books and (books.period.number, bool(books.period.closed))
        return period, run.job.process, run.stopper.process, run.is_served, settings

    def act_and_tell() -> str:
        act()
        return done

    return Confirmation(title, button, run.url, act_and_tell, basis, panels=[Part("What happens", lines)])


def _balance(run: Run, books: Books) -> list[Card]:
    return [
        Card("Spent or held so far", run.money(books.budget - books.left), f"of {run.money(books.budget)}"),
        Card("Left", run.money(books.left)),
    ]


def _start(run: Run) -> Confirmation:
    config, invited = run.config, len(run.roster.partners())
    lines = [
        f"The server waits up to {duration(config.federation.signup_seconds)} for "
        f"{counted(config.market.clients, 'partner')} at {config.federation.address}, and then trains by itself.",
        "Partners earn their pay round by round. You can stop at any time, and keep what is left.",
    ]
    asked = _asked(run, "Start the programme?", "Start the server", run.serve, "The server was started.", lines)
    is_capped = config.contracts.budget_rule == "hard"
    asked.cards = [
        Card(
            "It spends at most" if is_capped else "It spends on average", in_currency(config.contracts.budget, config)
        ),
        Card("Rounds", f"{config.training.rounds:,}"),
        Card("Invited", f"{invited:,} of {config.market.clients:,}", bad=invited < config.market.clients),
    ]
    return asked


def _resume(run: Run, books: Books) -> Confirmation:
    lines = [f"It goes on after round {books.rounds_completed:,}, and spends from what is left. No money is added."]
    act = run.serve if books.is_real else lambda: run.job.start("resume", run.folder)
    asked = _asked(run, f"Resume period {books.period.number}?", "Resume", act, "It was started again.", lines)
    asked.cards = _balance(run, books)
    return asked


def _stop(run: Run, books: Books) -> Confirmation:
    lines = [
        "An open round is finished and paid. The period then ends for good, and its model is saved.",
        "Partners keep all that they have earned. What is left stays yours, to keep or to spend on a further period.",
    ]
    title, act = f"Stop period {books.period.number}?", lambda: run.stopper.start("stop", run.folder)
    asked = _asked(run, title, "Stop the period", act, "The period was asked to stop.", lines)
    asked.cards, asked.is_grave = _balance(run, books), True
    return asked


def _pause(run: Run) -> Confirmation:
    def act() -> None:
        interrupt(run.job.process if run.job.is_running else run.roster.presence().process)

    lines = ["Nothing is spent while it is down. An open round is void and unpaid, and is repeated when you resume."]
    return _asked(run, "Shut the server down?", "Shut it down", act, "The server was told to shut down.", lines)


def _tell(run: Run, books: Books) -> Confirmation:
    if (number := run.config.period.number) != books.period.number:
        raise InputError(f"The settings are those of period {number}. Receipts go out when that begins.")
    lines = ["The server runs for up to a minute, and sends each partner its receipt. Nothing is trained or spent."]
    return _asked(run, "Send the receipts?", "Send them", run.serve, "The server was started to send them.", lines)


def _next_form(books: Books) -> Form:
    label = f"New money ({books.opened.currency})" if books.opened.currency else "New money"
    fields = [
        Field("period.top_up", label, "number", hint="What is left is added to it. It may be 0.", required=True),
        Field("training.rounds", "Rounds", "number", books.period.opened.rounds, required=True),
    ]
    if books.is_real:
        expected = books.period.opened.settings["market"]["clients"]
        fields.append(Field("market.clients", "Partners", "number", expected, "How many to wait for.", required=True))
    number = books.period.number + 1
    return Form(f"period-{number}", f"Review period {number}", fields, title=f"Top up, and go on with period {number}")


def _next(run: Run, books: Books, form: Form) -> Confirmation:
    number = books.period.number + 1
    changes = form.values() | {"period.number": number}
    if books.is_real:
        kept = [one for one in run.launch.settings if parse_assignment(one)[0] not in changes]
        file = run.config_file
        period = next_period(books, run.folder, file, dict(map(parse_assignment, kept)) | changes)

        def act() -> None:
            assert file
            edited(file, changes).save()
            run.roster.note_launch(file, kept)
            run.serve()
    else:
        period = next_period(books, run.folder, None, changes)

        def act() -> None:
            options = [f"--set={key}={value!r}" for key, value in changes.items()]
            run.job.start("extend", run.folder, f"--budget={changes['period.top_up']!r}", *options)

    known, added = known_clients(period.config, run.roster), run.money(period.added)
    config, profiles = known.config, known.profiles
    offer = make_offer(config, *configured_menu(config), books=books).for_sizes(profiles)
    lines = ["The model goes on from where it is."]
    if books.is_real:
        lines.append("Partners sign again by themselves, unless their terms are worse: then they must approve first.")
    title = f"Add {added} and start period {number}"
    asked = _asked(run, f"Start period {number}?", title, act, f"Period {number} was started.", lines)
    asked.cards = [
        Card("New money", added, f"{run.money(books.budget + period.added)} over all periods"),
        Card("Left from before", run.money(books.left)),
        Card(
            "The period's budget",
            run.money(to_units(config.contracts.budget, books.opened.decimals)),
            f"for {counted(config.training.rounds, 'round')}",
        ),
    ]
    with suppress(InputError):  # Not every run has a forecast.
        planned = planned_offer(config, profiles, books)
        expected = forecast(pilot_curve(books, planned, goes_on=True), Designs(planned), [planned.menu.budget])
        asked.cards += forecast_cards(expected, planned.menu.budget)
    asked.panels = [*asked.panels, menu_part(config, offer)]
    asked.notices = [
        Notice("warn", form.with_labels(one)) for one in (*period.warnings, *offer_warnings(config, offer))
    ]
    return asked
