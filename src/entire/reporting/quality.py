"""The report's parts on how good the model is: overall, and for each client beside a model of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from entire.core.text import Sheet, counted, listed, number, percent
from entire.ledger.books import Books
from entire.ledger.entries import ClientScores, Curve, Diagnostics
from entire.ledger.folder import CLIENTS
from entire.ledger.result import Result
from entire.reporting.baselines import baselines_part, columns_part
from entire.reporting.charts import Chart, Series
from entire.reporting.estimates import ends_of, with_interval
from entire.reporting.page import Part

_MOST_CLASSES, _MOST_CLIENTS = 30, 200
_COLUMNS = ("loss", "accuracy", "balanced_accuracy", "auroc", "average_precision", "rmse", "mae", "r2", "concordance")
_NAMES = {"rmse": "RMSE"}
_NO_CONFUSION = "There is no confusion matrix, since a cell of it would count fewer of a client's rows than min_count."


def quality_parts(books: Books, result: Result) -> list[Part]:
    closed, encoding = books.period.closed, books.opened.encoding or {}
    parts = [part for part in (baselines_part(books, result), columns_part(result)) if part]
    if closed and closed.diagnostics:
        parts.append(_model_part(closed.diagnostics, encoding.get("label", {})))
    if result.by_client:
        parts.append(
            Part("Is it better for each client?", gain_lines(result), _gain_charts(result), [gains_sheet(result)])
        )
    return parts


def _model_part(found: Diagnostics, label: Mapping[str, Any]) -> Part:
    charts, sheets, classes, is_timed = [], [], label.get("categories") or [], "time" in label

    def class_name(place: int) -> str:
        return str(classes[place] if place < len(classes) else place)

    if found.roc:
        series = [
            Series("all classes" if curve.of_class is None else f"class {class_name(curve.of_class)}", curve.x, curve.y)
            for curve in found.roc
        ]
        chance = Series("chance", [0.0, 1.0], [0.0, 1.0], "guide")
        charts.append(Chart("roc", "ROC curve", "false positive rate", "true positive rate", [*series, chance]))
    if found.residuals:
        charts.append(_residuals_chart(found.residuals))
    if curve := found.calibration:
        ends = [min(*curve.x, *curve.y), max(*curve.x, *curve.y)]
        labels = ("mean prediction", "mean label") if found.residuals else ("predicted probability", "observed share")
        labels = ("predicted hazard ratio", "observed hazard ratio") if is_timed else labels
        series = [Series("groups of examples", curve.x, curve.y, "marked"), Series("calibrated", ends, ends, "guide")]
        charts.append(Chart("calibration", "Calibration", *labels, series))
    if found.confusion and len(found.confusion) <= _MOST_CLASSES:
        names = [class_name(place) for place in range(len(found.confusion))]
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, found.confusion, strict=True)]
        note = "A row is a true class, and a column a predicted one."
        sheets.append(Sheet("Confusion matrix", ["true class", *names], rows, note, text_columns=1))
    is_withheld = not (found.confusion or found.residuals or is_timed)
    return Part("The saved model", [_NO_CONFUSION] if is_withheld else [], charts=charts, sheets=sheets)


def _residuals_chart(curve: Curve) -> Chart:
    mean, spread = np.array(curve.y), np.array(curve.spread)
    series = [
        Series("mean ± deviation", curve.x, mean, "marked", band=(mean - spread, mean + spread)),
        Series("no error", [min(curve.x), max(curve.x)], [0.0, 0.0], "guide"),
    ]
    return Chart("residuals", "Residuals", "prediction", "label − prediction", series)


def gain_lines(result: Result) -> list[str]:
    gains = {name: one.gain for name, one in _named(result) if one.gain}
    if not gains:
        return []
    winners = [name for name, gain in gains.items() if gain.low is not None and gain.low > 0]
    losers = [name for name, gain in gains.items() if gain.high is not None and gain.high < 0]
    unclear, whole = len(gains) - len(winners) - len(losers), counted(len(gains), "client")
    start = "Against a model trained on its own rows alone, the shared one"
    if not winners and not losers:
        return [f"{start} is not shown to be better or worse for any of {whole}."]
    claims = [f"better for {len(winners):,}"] if winners else []
    claims += [f"worse for {len(losers):,} ({listed(losers)})"] if losers else []
    rest = f" For {unclear:,}, the held-out rows cannot tell." if unclear else ""
    return [f"{start} does {' and '.join(claims)} of {whole}, by more than chance.{rest}"]


def gains_sheet(result: Result) -> Sheet:
    scores, metric = _named(result), result.by_client[0].metric
    show = percent if metric == "accuracy" else number
    extra = next((name for name in ("auroc", "r2") if any(name in one.shared_metrics for _, one in scores)), None)
    rows = [
        [name, f"{one.examples:,}", *(with_interval(estimate, show) for estimate in (one.shared, one.alone, one.gain))]
        + ([number(metrics.get(extra)) for metrics in (one.shared_metrics, one.alone_metrics)] if extra else [])
        for name, one in scores[:_MOST_CLIENTS]
    ]
    name = _NAMES.get(metric, metric)
    columns = ["client", "held-out rows", f"shared {name}", f"{name} alone", "gain"]
    if extra:
        columns += ["shared AUROC", "AUROC alone"] if extra == "auroc" else ["shared R²", "R² alone"]
    note = "Each client measured both on its own held-out rows. Brackets hold 95% intervals; a gain above 0 favours "
    note += "the shared model."
    if len(rows) < len(scores):
        note += f" Showing the first {len(rows)} of {len(scores):,} clients; {CLIENTS} has all."
    return Sheet("Shared against alone", columns, rows, note, text_columns=1)


def client_rows(result: Result) -> list[dict[str, object]]:
    """One flat record for each client, for a CSV file."""
    rows, names = [], [name for name in _COLUMNS if any(name in one.shared_metrics for one in result.by_client)]
    for one in result.by_client:
        row: dict[str, object] = one.model_dump(include={"client", "name", "examples", "metric"})
        for name, estimate in {"shared": one.shared, "alone": one.alone, "gain": one.gain}.items():
            figures = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
            row |= zip((name, f"{name}_low", f"{name}_high"), figures, strict=True)
        for side, metrics in {"shared": one.shared_metrics, "alone": one.alone_metrics}.items():
            row |= {f"{side}_{name}": metrics.get(name) for name in names} if metrics else {}
        rows.append(row)
    return rows


def _gain_charts(result: Result) -> list[Chart]:
    metric = result.by_client[0].metric
    label, factor = ("accuracy (%)", 100) if metric == "accuracy" else (_NAMES.get(metric, metric), 1)
    compared = [
        (one.name or one.client, one.alone.value, one.shared.value, one.gain)
        for one in result.by_client
        if one.alone and one.gain
    ]
    if not compared:
        return []
    names, alone, shared, gains = zip(*compared, strict=True)
    x, y = factor * np.array([alone, shared])
    # Whiskers are the gain's interval, laid around the shared figure: they cross the diagonal if that has 0 in it.
    whiskers = x + (-factor if metric in ("rmse", "loss") else factor) * np.array(ends_of(gains))
    ends = [min(*x, *y), max(*x, *y)]
    points = Series("clients, with the gain's 95% interval", x, y, "points", names=names, y_range=tuple(whiskers))
    series = [points, Series("no gain", ends, ends, "guide")]
    return [Chart("shared-against-alone", "Shared against alone", f"{label} alone", f"shared {label}", series)]


def _named(result: Result) -> Sequence[tuple[str, ClientScores]]:
    return [(f"{one.name} ({one.client})" if one.name else one.client, one) for one in result.by_client]
