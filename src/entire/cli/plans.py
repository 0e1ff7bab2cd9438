"""The command that says what a budget buys."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from entire.cli.menus import market_config
from entire.cli.options import Force, Json, Settings
from entire.cli.terminal import only_json, save, show, show_json, warn
from entire.config.loading import parse_assignment
from entire.core.arrays import positive_numbers
from entire.core.errors import InputError
from entire.core.text import counted
from entire.ledger.bookkeeper import checked_books
from entire.ledger.books import Books
from entire.reporting.charts import render
from entire.reporting.forecasts import forecast_chart, forecast_lines, forecast_sheet
from entire.reporting.plans import plan_chart, plan_lines, plan_sheet
from entire.server.budget_plan import Designs, make_plan, plan_warnings, planned_offer
from entire.server.forecast import forecast
from entire.server.offer import Offer
from entire.server.pilot_curve import pilot_curve

_HINT = "For the score that each budget buys, add --forecast, which trains trials, or --pilot with a finished run."


def plan(
    source: Annotated[
        Path | None, Argument(metavar="[CONFIG]", help="A TOML file, or a run's folder for its next period.")
    ] = None,
    settings: Settings = None,
    budgets: Annotated[str | None, Option(metavar="A,B", help="Budgets to show; by default, around yours.")] = None,
    variance_factor: Annotated[float | None, Option(help="Find the least budget that gives this.")] = None,
    with_trials: Annotated[
        bool, Option("--forecast", help="Forecast scores from trials on the configured data.")
    ] = False,
    pilot: Annotated[
        Path | None, Option(metavar="DIR", help="Forecast scores from this run, with no training.")
    ] = None,
    target: Annotated[str | None, Option(metavar="SCORE", help="Find the budget for this, as 0.85 or 85%.")] = None,
    metric: Annotated[str | None, Option(help="The score; by default accuracy, RMSE or concordance.")] = None,
    jobs: Annotated[int | None, Option(min=1, max=256, help="Trials at once; by default, one a core.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the plan: .svg, .png or .pdf.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Show what each budget buys, and what could go wrong. On a run's folder, it is for the next period."""
    if plot and plot.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InputError(f"--plot is {str(plot)!r}. Name an .svg, .png or .pdf file.")
    if plot and plot.exists() and not force:
        save(plot, b"", force=False)  # It refuses, before any trial is run.
    wanted, listed, goes_on = _score(target), _amounts(budgets), bool(source and source.is_dir())
    if goes_on + with_trials + bool(pilot) > 1:
        raise InputError("A forecast has one source: a run's folder, --pilot or --forecast. Keep one.")
    is_asked = with_trials or wanted is not None or metric is not None
    with only_json(as_json):
        books = checked_books(source) if source and goes_on else checked_books(pilot) if pilot else None
        offer, carried = _offer(source, settings, books if goes_on else None)
        if listed and carried is not None:
            listed = (positive_numbers("--budgets", listed, zero_allowed=True) + carried).tolist()
        made = make_plan(offer.config, offer, listed, variance_factor, least=carried or 0)
        warnings, designs, notes = plan_warnings(offer.config, offer), Designs(offer), offer.size_notes
        shown, curve = [row.budget for row in made.budgets], None
        if books:
            try:
                curve = pilot_curve(books, offer, metric, goes_on=goes_on)
            except InputError as error:
                if is_asked or pilot:
                    raise
                notes.append(str(error))
        elif is_asked:
            from entire.studies.trial_curve import trial_curve

            curve = trial_curve(designs, shown, metric, target=wanted, jobs=jobs, progress=True)
        expected = curve and forecast(curve, designs, shown, wanted)
        if expected and (beyond := len(shown) - len(expected.scores)):
            notes.append(f"The forecast leaves out {counted(beyond, 'budget')}, too small to tell from its source.")
    if plot:
        drawn = forecast_chart(expected, made.budget, carried) if expected and expected.line else None
        chart = drawn or plan_chart(made, designs.pooled(shown))
        save(plot, render(chart, plot.suffix.lower()[1:]), force=force)
    if as_json:
        document = expected and {key: value for key, value in asdict(expected).items() if key != "line"}
        show_json(asdict(made) | {"carried": carried, "forecast": document, "notes": notes, "warnings": warnings})
    else:
        if expected:
            table = [forecast_sheet(expected, made.budget, carried)] if expected.scores else []
            show(*table, *forecast_lines(expected, carried))
        show(plan_sheet(made), "", *plan_lines(made), *notes, *([] if expected or books else [_HINT]))
    warn(warnings)


def _offer(source: Path | None, settings: list[str] | None, books: Books | None) -> tuple[Offer, float | None]:
    """With the part of a later period's menu that needs no new money."""
    if not (source and books):
        return planned_offer(*market_config(source, settings)), None
    from entire.runs.coming_period import coming_period

    coming = coming_period(books, source, dict(map(parse_assignment, settings or ())))
    warn(coming.warnings)
    return coming.offer, coming.carried - coming.offer.agreements.reward


def _amounts(budgets: str | None) -> list[float] | None:
    try:
        return None if budgets is None else [float(budget) for budget in budgets.split(",")]
    except ValueError:
        raise InputError(f"--budgets is {budgets!r}. Give numbers with commas between, such as 50,100.") from None


def _score(target: str | None) -> float | None:
    try:
        return None if target is None else float(target.strip().removesuffix("%")) / (100 if "%" in target else 1)
    except ValueError:
        raise InputError(f"--target is {target!r}. Give a score, such as 0.85 or 85%.") from None
