"""The report's parts on a table's model: how it does beside other models, and which columns matter to it."""

from entire.core.text import Sheet, counted, listed, number, percent
from entire.ledger.books import Books
from entire.ledger.entries import Baseline
from entire.ledger.result import Result
from entire.reporting.estimates import brief, ranked_chart, sign_of, with_interval
from entire.reporting.page import Part

_KINDS = {
    "constant": "a constant",
    "alone": "each client alone",
    "largest": "the largest client alone",
    "pooled": "the pooled model",
}
_METRICS = {"loss": "loss", "rmse": "RMSE", "concordance": "concordance", "auroc": "AUROC", "r2": "R²"}
_MEANINGS = {
    "constant": "A constant gives every row the same prediction, the best one for these rows.",
    "alone": "Alone, each client trains on its own rows, and is scored on its own held-out ones.",
    "pooled": "The pooled model is the same learner with all clients' training rows in one place.",
}
_MOST_DRAWN, _MOST_LISTED = 15, 40


def baseline_lines(result: Result) -> list[str]:
    """One sentence, which claims no more than the intervals show."""
    claims = {1: "does better than", -1: "does worse than", 0: "cannot be told from"}
    kinds = {sign: [_KINDS[one.kind] for one in result.baselines if sign_of(one.gain) == sign] for sign in claims}
    found = [f"{claims[sign]} {' and '.join(names)}" for sign, names in kinds.items() if names]
    return [f"By its {_METRICS[result.baselines[0].metric]}, the model {', and '.join(found)}."] if found else []


def baselines_part(books: Books, result: Result) -> Part | None:
    if not (baselines := result.baselines):
        return None
    metric, kinds = _METRICS[baselines[0].metric], {one.kind for one in baselines}
    lines = [*baseline_lines(result), " ".join(text for kind, text in _MEANINGS.items() if kind in kinds)]
    if "constant" not in kinds:
        lines.append("There is no constant, since too many held-out rows are of classes that are too rare to count.")
    if "pooled" not in kinds and not books.is_real:
        why = "it would have no noise" if books.period.opened.settings.get("privacy") else "the table is too large"
        lines.append(f"There is no pooled model, since {why}, or else since it diverged.")
    gains = [(_KINDS[one.kind], one.gain) for one in baselines]
    chart = ranked_chart("baselines", "The model's gain over", f"gain in {metric}", "other model", gains)
    return Part("Beside other models", lines, [chart], [_baselines_sheet(baselines)])


def _baselines_sheet(baselines: tuple[Baseline, ...]) -> Sheet:
    metric = baselines[0].metric
    extras = [name for name in ("accuracy", "auroc", "r2") if any(name in one.model_metrics for one in baselines)]

    def both(one: Baseline, name: str) -> str:
        show = percent if name == "accuracy" else number
        return f"{show(one.model_metrics.get(name))} against {show(one.metrics.get(name))}"

    rows = [
        [_KINDS[one.kind], f"{one.examples:,}", both(one, metric), with_interval(one.gain, brief)]
        + [both(one, name) for name in extras]
        for one in baselines
    ]
    columns = [
        "the model against",
        "held-out rows",
        _METRICS[metric],
        "gain",
        *(_METRICS.get(one, one) for one in extras),
    ]
    note = "Both models are scored on the same rows. Brackets hold 95% intervals; a gain above 0 favours the model."
    return Sheet("Beside other models", columns, rows, note, text_columns=1)


def columns_part(result: Result) -> Part | None:
    if not result.columns:
        return None
    rises, loss = [(one.column, one.rise) for one in result.columns], result.metrics.get("loss", 0)
    clear = [name for name, rise in rises if sign_of(rise) > 0]
    lines = [
        f"Of {counted(len(rises), 'column')}, these matter by more than chance: {listed(clear)}."
        if clear
        else "The held-out rows do not show that any one column matters.",
        "A column matters if the held-out loss rises when its values are shuffled among the rows. That shows what "
        "the model relies on, and not what causes the label. Columns that say the same share their credit.",
    ]
    chart = ranked_chart("columns", "Columns that matter", "rise in loss when shuffled", "column", rises[:_MOST_DRAWN])
    rows = [
        [name, with_interval(rise, brief), percent(rise.value / loss if loss > 0 else None)] for name, rise in rises
    ]
    note = f"Showing the first {_MOST_LISTED}. " * (len(rows) > _MOST_LISTED) + "Brackets hold 95% intervals."
    sheet = Sheet("Which columns matter", ["column", "rise in loss", "of the loss"], rows[:_MOST_LISTED], note, 1)
    return Part(sheet.title, lines, [chart], [sheet])
