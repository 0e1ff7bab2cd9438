"""A new operator's first steps: her tables, and how their columns are read. Each step saves to entire.toml."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache, cached

from entire.config.editing import Edit, edited
from entire.config.loading import parse_value
from entire.config.schema import Config
from entire.console.forms import Field, Form, format_fields, typed
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.pilot import data_mark
from entire.console.visits import Answer, Go, Visit
from entire.console.workspace import Workspace
from entire.core.errors import InputError
from entire.core.text import Sheet, counted
from entire.data.files import entries, files_are_clients, training_files

if TYPE_CHECKING:
    from entire.runs.builders.columns import DataReport

_ROWS_SHOWN, _COLUMNS_SHOWN = 5, 40
_TIME = "For survival. The column to predict is then 1 for the event, and 0 for none so far."
_GROUP = "Such as a patient's id. A group's rows are tested on together, or not at all."
_DATES = {"": "Find out", "true": "3 April", "false": "4 March"}
_TASKS = {"": "Find out", "classification": "A class", "regression": "An amount"}


def next_step(workspace: Workspace) -> str:
    config = workspace.config
    if workspace.runs():
        return "/setup/trials"
    if not has_task(config):
        return "/setup/columns" if config.data.file else "/setup/tables"
    return "/setup/trials" if "budget" in config.contracts.model_fields_set else "/setup/budget"


def has_task(config: Config) -> bool:
    """A file from `entire init` names a built-in data set."""
    return config.data.label is not None or (config.data.file is None and "name" in config.data.model_fields_set)


def with_changes(workspace: Workspace, changes: Mapping[str, Any]) -> Edit:
    if notices := [one for one in standing_notices(workspace) if one.link]:
        raise InputError(notices[0].text)
    return edited(workspace.config_file, changes)


def standing_notices(workspace: Workspace) -> list[Notice]:
    """What a change of the settings would mean for a programme that uses them. One with a link rules it out."""
    for run in workspace.runs().values():
        if run.roster.launch() and run.config_file == workspace.config_file.resolve():
            if run.books() or run.is_served:
                text = "The programme has begun with these settings, so they cannot be changed here."
                return [Notice("warn", text, Link("Open the programme", run.url))]
            if run.roster.has_partners:
                return [Notice("plain", "Partners have been invited. They will be asked to approve any change.")]
    return []


def tables(visit: Visit) -> Answer:
    workspace, data = visit.workspace, visit.workspace.config.data
    known = {name: name for name in (*entries(data.file), *workspace.tables())}
    hint = "One table is dealt out among made-up partners. Of several, each stands for a partner."
    choice = Field("data.file", "Tables in this folder", "checks", entries(data.file), choices=known)
    upload = Field("upload", "Upload tables", "files", hint="CSV, Excel or Parquet.")
    options = format_fields("data.", data.model_dump(exclude_defaults=True))
    form = visit.filled(Form("tables", "Read the tables", [choice, upload, *options]))
    if form.is_sent:
        with form.checking("upload"):
            for name in map(workspace.keep, upload.value):  # They stay chosen if something else is wrong.
                known[name], choice.value = name, list(dict.fromkeys([*choice.value, name]))
        with form.checking("data.file" if known else "upload"):
            values = form.values()
            del values["upload"]
            if not (files := values["data.file"]):
                raise InputError("Choose or upload a table.")
            edit = with_changes(workspace, values | {"data.file": files[0] if len(files) == 1 else files})
            _first_rows(edit.config)
            edit.save()
            return Go("/setup/columns")
    lines = [
        "Give a table like those that your partners have: a row for each case, and a column for what is to be "
        "predicted. It serves to set up and to try the job, and stays on this machine.",
        hint,
    ]
    return Page("Choose a table", [Panel("Your tables", lines, forms=[form])], notices=standing_notices(workspace))


@cached(LRUCache(8), key=data_mark)
def _first_rows(config: Config) -> Sheet:
    from entire.tables.reader import read_table  # It loads pandas.

    path = next(iter(training_files(config).values()))
    table = read_table(path, config.data.options("data."))
    columns = [table.written(name).iloc[:_ROWS_SHOWN].tolist() for name in table.columns[:_COLUMNS_SHOWN]]
    note = f"It has {counted(len(table), 'row')} and {counted(len(table.columns), 'column')}."
    return Sheet(f"The first rows of {path.name}", table.columns, list(zip(*columns, strict=True)), note)


@cached(LRUCache(8), key=data_mark)
def data_of(config: Config) -> "DataReport":
    from entire.runs.builders.columns import read_data  # It is slow to load.

    return read_data(config)


def columns(visit: Visit) -> Answer:
    workspace, config = visit.workspace, visit.workspace.config
    if config.data.file is None:
        return Page("Pick what to predict", notices=[needs("a table", "/setup/tables")])
    rows = _first_rows(config)
    form, report = visit.filled(_columns_form(config, {name: name for name in rows.columns})), None
    with form.checking():
        if form.is_sent:
            values = form.values()
            if values.get("data.missing"):
                values["data.missing"] = [parse_value(code.rstrip(",;")) for code in values["data.missing"].split()]
            values["data.day_first"] = values["data.day_first"] and values["data.day_first"] == "true"
            if "partition" not in config.data.model_fields_set and not files_are_clients(config):
                values["data.partition"] = "iid"  # Made-up partners with one class each would be a poor likeness.
            edit = with_changes(workspace, values)
            report = data_of(edit.config)
            if not visit.is_preview:
                edit.save()
                return Go("/setup/budget")
        elif config.data.label:
            report = data_of(config)
    shown = Sheet(rows.title, rows.columns[:_COLUMNS_SHOWN], rows.rows, rows.note)
    notices, panels = standing_notices(workspace), [Panel(shown.title, sheets=[shown])]
    if report and report.sheet:
        warnings = [Notice("warn", form.with_labels(warning)) for warning in report.warnings]
        panels.insert(0, Panel(report.sheet.title, sheets=[report.sheet], notices=warnings))
    elif not form.has_errors:
        notices.append(Notice("plain", "Pick the column to predict, and see here how each column is read."))
    return Page("Pick what to predict", panels, notices=notices, aside=Panel("Columns", forms=[form]))


def _columns_form(config: Config, names: dict[str, str]) -> Form:
    data = config.data
    # The file may spell a column in another way, or name one that a new table lacks.
    names = names | {one: one for one in (*data.roles.values(), *data.ignore, *data.categorical, *data.keep)}
    optional = {"": "None"} | names
    day_first = "" if data.day_first is None else str(data.day_first).lower()

    def several(key: str, label: str, hint: str = "") -> Field:
        return Field(f"data.{key}", label, "checks", getattr(data, key), hint, names, rare=True)

    fields = [
        Field("data.label", "Column to predict", "select", data.label, "", {"": "Choose…"} | names, required=True),
        Field(
            "data.client", "Column that names the partner", "select", data.client, "If one table has several.", optional
        ),
        Field("data.time", "Column with the time to the event", "select", data.time, _TIME, optional, rare=True),
        Field("data.group", "Column that groups rows", "select", data.group, _GROUP, optional, rare=True),
        Field("data.task", "What is predicted", "select", data.task, choices=_TASKS, rare=True),
        Field(
            "data.label_threshold",
            "Yes above",
            "number",
            data.label_threshold,
            "Turns a grade into yes or no.",
            rare=True,
        ),
        Field("data.day_first", "The date 03/04 is", "select", day_first, choices=_DATES, rare=True),
        several("ignore", "Columns to leave out"),
        several("categorical", "Columns of categories", "For numbers that are only codes."),
        several("keep", "Columns that are right", "However much they look like a mistake."),
    ]
    if isinstance(data.missing, list):  # Codes by column are for the file alone.
        codes = " ".join(code if isinstance(code, str) else typed(code) for code in data.missing)
        fields.append(
            Field("data.missing", "Codes for a gap", "text", codes, "Such as -9, with spaces between.", rare=True)
        )
    return Form("columns", "Save and go on", fields, live=True)


def needs(what: str, step: str) -> Notice:
    return Notice("plain", f"This step needs {what} first.", Link("Go to that step", step))
