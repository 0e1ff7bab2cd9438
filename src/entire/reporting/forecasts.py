"""A forecast, as a table, sentences and a chart. `carried` is the part of a later period's budget that is not new."""

import math

from entire.core.text import Sheet, number, percent
from entire.reporting.charts import Chart, Series
from entire.server.forecast import SHARES, Forecast
from entire.server.selection import metric_sign

_SOURCES = {
    "trials": "It comes from trials on the configured data, and holds as far as your partners' data is like it.",
    "pilot": "It comes from the run's score and from how other jobs improve with money, so it is a rough guide.",
}


def score_text(metric: str, score: float) -> str:
    return percent(score) if metric.endswith("accuracy") else f"{score:.3f}" if metric in SHARES else number(score)


def forecast_sheet(forecast: Forecast, own_budget: float, carried: float | None = None) -> Sheet:
    metric, rows = forecast.metric, []
    for one in forecast.scores:
        money = ("* " if one.budget == own_budget else "") + number(one.budget - (carried or 0))
        row = [money, score_text(metric, one.score), f"{score_text(metric, one.low)} to {score_text(metric, one.high)}"]
        if one.change is not None and one.margin is not None:
            change = f"{'−' if one.change < 0 else '+'}{score_text(metric, abs(one.change))}"
            is_largest = abs(one.change) + abs(one.margin) <= 1e-9 * abs(one.score)
            row.append("–" if is_largest else f"{change} ± {score_text(metric, one.margin)}")
        rows.append(row)
    columns = ["budget" if carried is None else "new money", metric, "nine runs in ten"]
    note = f"* is your {columns[0]}. {_SOURCES[forecast.source]}"
    if forecast.source == "trials":
        columns.append("against the largest")
        note += " The range includes the luck of the test rows. The last column is free of that, so choose by it."
    if forecast.now is not None:
        note += f" The model now has {score_text(metric, forecast.now)}."
    if carried and carried > 0:
        note += f" The period also has {number(carried)} that was left, which the budgets below include."
    return Sheet(
        f"The {metric} that {'each budget' if carried is None else 'the next period'} buys", columns, rows, note
    )


def forecast_lines(forecast: Forecast, carried: float | None = None) -> list[str]:
    if (target := forecast.target) is None:
        return []
    aim = f"{forecast.metric} of {score_text(forecast.metric, target.score)}"

    def money(budget: float) -> str:
        if (new := budget - (carried or 0)) <= 0:
            return "no new money"
        step = 10 ** (math.floor(math.log10(new)) - 2)
        text = number(math.ceil(new / step - 1e-4) * step) + ("" if carried is None else " of new money")
        return f"at most {text}" if budget <= target.lowest_budget else text

    if forecast.now is not None and metric_sign(forecast.metric) * (forecast.now - target.score) >= 0:
        return [f"The model has already reached the {aim}."]
    if target.budget is None:
        return [f"No budget that the forecast covers is expected to reach the {aim}."]
    safe = (
        "No budget makes it safe"
        if target.safe_budget is None
        else f"For 19 runs in 20 it takes {money(target.safe_budget)}"
    )
    return [f"An even chance of the {aim} takes {money(target.budget)}. {safe}."]


def forecast_chart(forecast: Forecast, own_budget: float, carried: float | None = None) -> Chart:
    budgets, scores, lows, highs = (
        [getattr(one, name) for one in forecast.line] for name in ("budget", "score", "low", "high")
    )
    own = next(((one.budget, one.score) for one in forecast.scores if one.budget == own_budget), None)
    series = [Series("expected, and nine runs in ten", budgets, scores, band=(lows, highs), peak=own)]
    if forecast.target:
        series.append(Series("target", [budgets[0], budgets[-1]], [forecast.target.score] * 2, "guide"))
    label = "budget" if carried is None else "the next period's budget"
    return Chart("forecast", "What each budget buys (star: yours)", label, forecast.metric, series, log_x=True)
