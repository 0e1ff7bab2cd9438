"""The last steps of a set-up: try the job as a simulation, and begin the real programme."""

import itertools

from entire.config.schema import Config
from entire.console.forms import Field, Form
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.pages.overview import health
from entire.console.pages.setup import has_task, needs, standing_notices, with_changes
from entire.console.visits import Answer, Go, Visit
from entire.console.workspace import CONFIG, PROGRAMME, Run, Workspace
from entire.core.files import make_folder
from entire.core.text import Sheet
from entire.ledger.folder import PARTNERS, has_run
from entire.reporting.learning import score_card

_USUAL_WAIT_HOURS = 14 * 24  # As long as an invitation lasts.


def _lacking(config: Config, *, is_real: bool) -> Notice | None:
    if not (config.data.label if is_real else has_task(config)):
        return needs("a column to predict", "/setup/columns")
    if not is_real and config.data.label and config.data.file is None:
        return needs("a table", "/setup/tables")
    return None if "budget" in config.contracts.model_fields_set else needs("a budget", "/setup/budget")


def _free_name(workspace: Workspace, stem: str) -> str:
    return next(name for n in itertools.count(1) if not (workspace.folder / (name := f"{stem}-{n}")).exists())


def trials(visit: Visit) -> Answer:
    workspace, config = visit.workspace, visit.workspace.config
    runs = [run for run in workspace.runs().values() if not run.is_real]
    lack = _lacking(config, is_real=False)
    # The form is named for its folder, so that sending it twice starts one simulation.
    form = visit.filled(Form(name := _free_name(workspace, "trial"), "Run a simulation"))
    if form.is_sent and not lack:
        run = Run(workspace, workspace.folder / name)
        run.job.start("run", workspace.config_file, "--out", run.folder)
        return Go(run.url)
    if begun := next((run for run in runs if [run.folder.name] == visit.sent.get("form")), None):
        return Go(begun.url)
    lines = [
        "A simulation trains on your tables here, with made-up partners and no real money. Try as many as you like."
    ]
    real = Link("Start the real programme", "/setup/start")
    panels = [Panel("A simulation", lines, notices=[lack] if lack else [], forms=[] if lack else [form], links=[real])]
    if runs:
        shown, pager = visit.page_of("trials", runs[::-1], lambda run: run.folder.name)
        sheet = Sheet("Your trials", ["trial", "state", "score", "spent"], list(map(_trial_row, shown)), text_columns=3)
        panels.append(Panel(sheet.title, sheets=[sheet], pager=pager))
    return Page("Try it", panels, live=any(run.job.is_running for run in runs))


def _trial_row(run: Run) -> list[str]:
    row = [Link(run.folder.name, run.url), health(run).title]
    if (books := run.books()) is None:
        return [*row, "–", "–"]
    score = score_card(books)
    return [*row, f"{score.label} {score.value}", run.money(sum(one.earned for one in books.members))]


def start(visit: Visit) -> Answer:
    workspace, config = visit.workspace, visit.workspace.config
    if lack := _lacking(config, is_real=True):
        return Page("Start the real programme", notices=[lack])
    form = visit.filled(_start_form(config, workspace.tables()))
    if form.is_sent:
        with form.checking():
            from entire.flower.plan import Plan

            values = form.values()
            values["federation.signup_seconds"] *= 3600
            values["federation.round_seconds"] *= 60
            reference = values.pop("--reference", None)
            # These two describe the tables of a simulation. A real partner's table is all its own.
            edit = with_changes(workspace, values | {"data.client": None, "data.reference": None})
            Plan.of(edit.config)
            edit.save()
            run = next((run for run in workspace.runs().values() if run.is_real), None)
            if run is None or has_run(run.folder):
                is_free = not (workspace.folder / PROGRAMME).exists()
                run = Run(workspace, workspace.folder / (PROGRAMME if is_free else _free_name(workspace, PROGRAMME)))
            make_folder(run.folder)
            make_folder(run.folder / PARTNERS)
            run.roster.note_launch(workspace.config_file, (), {"reference": reference and workspace.folder / reference})
            return Go(f"{run.url}/partners")
    lines = [
        "Partners run the work on their own machines, and reach yours at one address. Nothing is spent yet: you "
        "first invite them, and then start the server.",
        f"All these settings are in {CONFIG}, so the commands in a terminal work on the same programme.",
    ]
    panel = Panel("Where partners reach you", lines, forms=[form])
    return Page("Start the real programme", [panel], notices=standing_notices(workspace))


def _start_form(config: Config, tables: list[str]) -> Form:
    own = config.federation
    hours = own.signup_seconds / 3600 if "signup_seconds" in own.model_fields_set else _USUAL_WAIT_HOURS
    address_hint = "This machine's name and a port that is open to them, such as fl.example.org:8443."
    wait_hint = "Training begins when all have come, or after this time. At most 720."
    fields = [
        Field("federation.address", "Address", "text", own.address, address_hint, required=True),
        Field("federation.signup_seconds", "Hours to wait for partners", "number", hours, wait_hint, required=True),
        Field(
            "federation.round_seconds",
            "Minutes for a round",
            "number",
            own.round_seconds / 60,
            "Later work is not paid.",
            required=True,
        ),
        Field(
            "federation.listen",
            "Address to listen at",
            "text",
            own.listen,
            "If it differs, as behind a router.",
            rare=True,
        ),
    ]
    choices, test = {"": "None"} | {name: name for name in tables}, config.data.test_file
    if tables:
        hint = "A few hundred rows of your own let it tell real work from fake."
        fields.append(Field("--reference", "Table for the screen", "select", hint=hint, choices=choices))
    if tables and test in (None, *tables):
        hint = "It gives a score after every round. Partners then keep no rows back to measure their own gain."
        fields.append(Field("data.test_file", "Table to score on", "select", test, hint, choices, rare=True))
    return Form("start", "Go on to invite partners", fields)
