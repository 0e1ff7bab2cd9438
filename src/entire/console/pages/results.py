"""What a run has achieved, its files, and predictions by its model."""

from collections.abc import Mapping
from pathlib import Path

from starlette.exceptions import HTTPException

from entire.console.forms import Field, Form, format_fields, keywords
from entire.console.jobs import OWN_FOLDER
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.visits import Answer, Download, Go, Visit
from entire.core.files import write_whole
from entire.core.text import Sheet, money, number
from entire.inference.files import predict_file
from entire.ledger.books import Books
from entire.ledger.folder import CLIENTS, METRICS, MODEL, PERSONAL, PREPROCESSING, REPORT, STATEMENT, TRAINED
from entire.ledger.result import history_of, result_of
from entire.reporting.forecasts import score_text
from entire.reporting.learning import learning_charts, main_score, score_card
from entire.reporting.page import Card, Part
from entire.reporting.quality import quality_parts

_INITIALS = ("auroc", "rmse", "mae")
PREDICTIONS = "predictions.csv"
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
        if isinstance(answer := predictions_panel(visit, run.folder, f"{run.url}/results/file"), Go):
            return answer
        panels += [answer, files_panel(run.folder, _FILES, f"{run.url}/results/file")]
    return Page("Results", [*panels, _rounds(visit, books)], cards, notices, live=not closed or run.is_served)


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
    path = folder / OWN_FOLDER / name if name == PREDICTIONS else folder / name
    if name not in (*files, PREDICTIONS) or not path.is_file() or path.is_symlink():
        raise HTTPException(404)
    return Download(name, path.read_bytes())


def file(visit: Visit) -> Answer:
    return download(visit.run.folder, _FILES, visit.query.get("name", ""))
