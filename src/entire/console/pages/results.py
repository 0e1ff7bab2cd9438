"""What a run has achieved, its files, and predictions by its model."""

from collections.abc import Mapping
from pathlib import Path

from starlette.exceptions import HTTPException

from entire.console.forms import Field, Form, format_fields, keywords
from entire.console.jobs import OWN_FOLDER
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.visits import Answer, Download, Go, Visit
from entire.core.errors import InputError
from entire.core.files import write_whole
from entire.core.text import Sheet, money, number
from entire.inference.files import export_file, predict_file
from entire.ledger.books import Books
from entire.ledger.folder import CLIENTS, METRICS, MODEL, PERSONAL, PREPROCESSING, REPORT, STATEMENT, TRAINED
from entire.ledger.result import history_of, result_of
from entire.ledger.values import needs_working_out, refuse_values
from entire.reporting.forecasts import score_text
from entire.reporting.learning import learning_charts, main_score, score_card
from entire.reporting.page import Card, Part
from entire.reporting.quality import quality_parts
from entire.reporting.values import values_part

_INITIALS = ("auroc", "rmse", "mae")
PREDICTIONS, EXPORTED = "predictions.csv", "xgboost.json"
MODEL_FILES = {MODEL: "The model", PREPROCESSING: "How the model reads a table"}
_FILES = MODEL_FILES | {
    TRAINED: "The model's trained part",
    PERSONAL: "Each partner's personal part",
    REPORT: "A report that works offline",
    STATEMENT: "Who is owed what",
    METRICS: "Figures by round",
    CLIENTS: "Each partner's gain",
}


def results(visit: Visit) -> Answer:
    run, books = visit.run, visit.run.books()
    if books is None:
        return Page("Results", notices=[Notice("plain", "There are none before the first round.")], live=True)
    cards, panels, notices = [score_card(books)], list[Part](), []
    if charts := learning_charts(books):
        panels.append(Part("Training", charts=charts))
    if closed := books.period.closed:
        others = [name for name in closed.metrics if name != main_score(books)]
        cards += [
            Card(
                name.upper() if name in _INITIALS else name.replace("_", " ").capitalize(), number(closed.metrics[name])
            )
            for name in others
        ]
        parts = quality_parts(books, result_of(books))
        panels += [visit.paged(f"list{place}", part) for place, part in enumerate(parts)]
    else:
        notices = [Notice("plain", "The period is open. Its model and its full results come when it ends.")]
    if books.periods[0].closed:
        files, has_trees = f"{run.url}/results/file", books.period.opened.settings["model"]["name"] == "trees"
        answers = [_values(visit, books), predictions_panel(visit, run.folder, files)]
        answers += [files_panel(run.folder, _FILES, files), *([_export_panel(visit, files)] if has_trees else [])]
        for answer in answers:
            if isinstance(answer, Go):
                return answer
            panels.append(answer)
    return Page("Results", [*panels, _rounds(visit, books)], cards, notices, live=not closed or run.is_served)


def _values(visit: Visit, books: Books) -> Part | Go:
    run, title = visit.run, "What each client adds"
    try:
        refuse_values(books)
    except InputError as error:
        return Part(title, [str(error)])
    if not needs_working_out(books) and (part := values_part(books)):
        return visit.paged("values", part)
    if run.job.is_running:
        return Part(title, ["This page follows by itself when the work is done."])
    form = visit.filled(Form("value", "Work out the values", tone="plain"))
    if form.is_sent:
        run.job.start("value", run.folder)
        return Go(visit.path)
    return Panel(title, ["In a large simulation, the values are worked out when you ask for them."], forms=[form])


def _export_panel(visit: Visit, files_address: str) -> Panel | Go:
    form, folder = visit.filled(Form("export", "Export the model", tone="plain")), visit.run.folder
    if form.is_sent:
        with form.checking():
            content, warnings = export_file(folder)
            write_whole(folder / OWN_FOLDER / EXPORTED, content)
            link = Link("Download it", f"{files_address}?name={EXPORTED}")
            ready = Notice("good", "The model is ready in XGBoost's format.", link)
            return Go(visit.path, [ready, *(Notice("warn", warning) for warning in warnings)])
    return Panel("For XGBoost", ["In that format, the model can be served without this library."], forms=[form])


def _rounds(visit: Visit, books: Books) -> Part:
    score = main_score(books)
    rows = [
        [
            f"{row.round:,}",
            f"{row.accepted:,} of {row.invited:,}",
            money(row.spent, books.opened.currency),
            score_text(score, row.metrics[score]) if score in row.metrics else "–",
        ]
        for row in reversed(history_of(books))
    ]
    sheet = Sheet("Rounds", ["round", "delivered", "pay so far", score], rows)
    return visit.paged("rounds", Part("Rounds", sheets=[sheet]) if rows else Part("Rounds", ["None is done yet."]))


def predictions_panel(visit: Visit, folder: Path, files_address: str) -> Panel | Go:
    table = Field("table", "A table of new rows", "file", hint="With the columns that the model reads.", required=True)
    client = Field("--client", "Partner", hint="To add its personal part of the model.", rare=True)
    personal = [client] if (folder / PERSONAL).exists() else []
    form = visit.filled(Form("predict", "Predict", [table, *personal, *format_fields("--", {})]))
    if form.is_sent:
        with form.checking("table"):
            options = keywords(values := form.values())
            with values["table"].lying_in(folder) as path:
                content, warnings = predict_file(folder, path, options.pop("client", None), options)
            write_whole(folder / OWN_FOLDER / PREDICTIONS, content)
            download = Link("Download the predictions", f"{files_address}?name={PREDICTIONS}")
            ready = Notice("good", f"The predictions for {path.name} are ready.", download)
            return Go(visit.path, [ready, *(Notice("warn", warning) for warning in warnings)])
    return Panel("Predictions", ["You get your table back, with a prediction for each row."], forms=[form])


def files_panel(folder: Path, files: Mapping[str, str], address: str) -> Panel:
    rows = [[Link(name, f"{address}?name={name}"), what] for name, what in files.items() if (folder / name).is_file()]
    return Panel("Downloads", sheets=[Sheet("Downloads", ["file", "what it is"], rows, text_columns=2)])


def download(folder: Path, files: Mapping[str, str], name: str) -> Download:
    path = folder / OWN_FOLDER / name if name in (PREDICTIONS, EXPORTED) else folder / name
    if name not in (*files, PREDICTIONS, EXPORTED) or not path.is_file() or path.is_symlink():
        raise HTTPException(404)
    return Download(name, path.read_bytes())


def file(visit: Visit) -> Answer:
    return download(visit.run.folder, _FILES, visit.query.get("name", ""))
