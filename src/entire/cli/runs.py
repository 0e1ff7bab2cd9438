"""Commands that start a run and go on with it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from entire.cli.options import ConfigFile, Force, Json, RunFolder, Settings, read_config
from entire.cli.terminal import complain, only_json, save, show, show_json, warn
from entire.config.loading import parse_assignment
from entire.config.schema import Config
from entire.contracts.market import market_of
from entire.core.errors import InputError
from entire.core.processes import loading_modules
from entire.data.images import reading_ahead
from entire.ledger.folder import has_run, require_run
from entire.ledger.result import Result, quality_regression
from entire.reporting.accounts import (
    result_document,
    summary_lines,
)
from entire.reporting.menu_charts import report_charts
from entire.reporting.menus import audit_lines, offer_sheets
from entire.reporting.painter import paint_ahead, painter_ready
from entire.server.offer import Offer

_TEMPLATES = resources.files("entire.cli") / "templates"
_FLOWER_FILES = ("pyproject.toml", "entire.toml", "app.py")


def init(
    file: Annotated[Path, Argument(help="The configuration to write.")] = Path("entire.toml"),
    flower: Annotated[Path | None, Option(metavar="DIR", help="Write a runnable Flower app here instead.")] = None,
    tables: Annotated[bool, Option("--tables", help="In that app each node names a table, with no Python.")] = False,
    force: Force = False,
) -> None:
    """Write a commented configuration, or a Flower app."""
    if tables and not flower:
        raise InputError("--tables chooses a Flower app. Add --flower DIR.")
    files = {flower / name: f"flower/{name}.txt" for name in _FLOWER_FILES} if flower else {file: "entire.toml"}
    if flower and tables:
        files |= {flower / name: f"flower/tables/{name}.txt" for name in ("app.py", "entire.toml")}
    for path in sorted(files, key=lambda path: not path.exists()):  # A refusal comes before any writing.
        text = (_TEMPLATES / files[path]).read_text(encoding="utf-8")
        if (
            flower and path.name == "pyproject.toml"
        ):  # The settings stay out of the bundle, so the server needs their path.
            text = text.replace("{config}", json.dumps(str((flower / "entire.toml").resolve()), ensure_ascii=False))
        save(path, text, force=force)


def run(
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the run.")],
    config_file: ConfigFile = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Sign simulated clients, train the model, and record their pay."""
    config = read_config(config_file, settings)
    market_of(config)  # Refuse a bad market before the seconds that PyTorch takes to load.
    with painter_ready(), reading_ahead(config):
        _go(out, as_json, config=config)


def resume(folder: RunFolder, settings: Settings = None, as_json: Json = False) -> None:
    """Go on with a run after a crash or Ctrl-C. --set may change only where and how fast it runs."""
    changes = dict(map(parse_assignment, settings or ()))
    require_run(folder)
    with painter_ready():
        _go(folder, as_json, changes=changes)


def stop(folder: RunFolder, as_json: Json = False) -> None:
    """End a run at a whole round, and settle it. It may be live or interrupted. The model and report are written."""
    from entire.runs.stopping import stop_run

    with only_json(as_json):
        result = stop_run(folder, complain)
    if as_json:
        show_json(result_document(result))
    else:
        show(*summary_lines(result, always_left=True), _where(folder))


def extend(
    folder: RunFolder,
    budget: Annotated[float, Option(min=0, help="New money. What earlier periods left is added to it.")],
    rounds: Annotated[
        int | None, Option(min=1, help="The period's rounds; by default, as many as the last had.")
    ] = None,
    period: Annotated[
        int | None, Option(min=2, help="The period's number, with which repeating the command never adds another.")
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Add a period to a run, and run it. The last one must have finished or stopped."""
    changes = dict(map(parse_assignment, settings or ()))
    for key, value in {"period.top_up": budget, "training.rounds": rounds, "period.number": period}.items():
        if value is not None and changes.setdefault(key, value) != value:
            raise InputError(f"--set {key} contradicts an option of this command. Keep one of the two.")
    require_run(folder)
    with painter_ready():
        _go(folder, as_json, changes=changes, extends=True)


def _go(
    out: Path,
    as_json: bool,
    *,
    config: Config | None = None,
    changes: Mapping[str, Any] | None = None,
    extends: bool = False,
) -> None:
    """Start a run with `config`, or else go on with one."""
    with loading_modules():
        from entire.data.rows import Corpus
        from entire.learning.choice import kind_of
        from entire.runs.builders.columns import data_report
        from entire.runs.builders.configured import ConfiguredBuilder
        from entire.runs.lifecycle import start_or_resume

        if config and config.data.label is None:  # It is no table. PyTorch loads while the images are read.
            kind_of(config.model.name).load()
    told: set[str] = set()

    def warn_once(warnings: Sequence[str]) -> None:
        warn([warning for warning in warnings if warning not in told])
        told.update(warnings)

    def on_data(corpus: Corpus) -> None:
        if config or extends:
            if corpus.columns and not as_json and (sheet := data_report(corpus).sheet):
                show(sheet)
            warn_once(corpus.warnings)

    def on_offer(offer: Offer, rounds: int) -> None:
        if not offer.agreements.cover_everyone:
            paint_ahead(report_charts(offer.menus))
        if not as_json:
            sheets = offer_sheets(offer.menus, offer.agreements, rounds, offer.calibration.epsilons)
            show(*sheets, *offer.size_notes, *audit_lines(offer.audit), "")

    with _resumable(out), only_json(as_json):
        builder = ConfiguredBuilder(config, changes, on_data, extends=extends)
        result = start_or_resume(
            builder,
            out,
            resume=config is None,
            progress=True,
            on_offer=lambda offer: on_offer(offer, builder.rounds),
            on_warnings=warn_once,
        )
    _show_result(result, out, as_json)


def _where(folder: Path) -> str:
    return f"The model, the statement and report.html are in {folder}."


@contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        advice = f" Every committed round is safe. Go on with `entire resume {folder}`." if has_run(folder) else ""
        complain(f"Interrupted.{advice}")
        raise typer.Exit(130) from None


def _show_result(result: Result, folder: Path, as_json: bool) -> None:
    warn(quality_regression(result.start_metrics, result.metrics))
    if as_json:
        show_json(result_document(result))
    else:
        show(*summary_lines(result), _where(folder))
    if result.stop_reason == "diverged":
        if as_json:
            complain(summary_lines(result)[0])
        raise typer.Exit(1)
