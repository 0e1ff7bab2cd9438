"""The score that each budget buys, and the budget that a score needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from entire.contracts.planning import least_that
from entire.core.arrays import Array
from entire.core.errors import InputError, suggestion
from entire.server.budget_plan import Designs
from entire.server.selection import metric_sign

COVERAGE = 0.9
SHARES = ("accuracy", "balanced_accuracy", "auroc", "average_precision", "concordance")  # They lie from 0 to 1.
_USUAL = ("accuracy", "rmse", "concordance", "loss")
_DRAWN = 40


@dataclass(frozen=True)
class ScoreCurve:
    """A run's score by its rising `reach`: the level which, if everyone had it, would give the same noise.

    So one curve serves for other budgets and costs too. A run ends between `low` and `high` nine times in ten.
    `change` is against the last point on the same data, and its mean is known to within `margin`.
    `now` is the score of the model that a further period starts from.
    """

    metric: str
    source: Literal["trials", "pilot"]
    reach: list[float]
    score: list[float]
    low: list[float]
    high: list[float]
    change: list[float] | None = None
    margin: list[float] | None = None
    now: float | None = None


@dataclass(frozen=True)
class ExpectedScore:
    """A point of a `ScoreCurve`, at a budget."""

    budget: float
    score: float
    low: float
    high: float
    change: float | None
    margin: float | None


@dataclass(frozen=True)
class Target:
    """The least budget at which half of the runs reach `score`, and the least at which 19 in 20 do.

    Each is None if the curve has none. Neither lies under `lowest_budget`, where the curve begins.
    """

    score: float
    budget: float | None
    safe_budget: float | None
    lowest_budget: float


@dataclass(frozen=True)
class Forecast:
    """`scores` are for those of the budgets asked that the curve covers. `line` has more of them, to draw."""

    metric: str
    source: Literal["trials", "pilot"]
    now: float | None
    scores: list[ExpectedScore]
    line: list[ExpectedScore]
    target: Target | None


def chosen_metric(wanted: str | None, measured: Sequence[str]) -> str:
    if not measured:
        raise InputError("A forecast needs a score, and the model is not tested. Give it a test set.")
    if wanted is not None and wanted not in measured:
        raise InputError(f"--metric is {wanted!r}, which the run does not measure. {suggestion(wanted, measured)}")
    return wanted or next((name for name in _USUAL if name in measured), measured[0])


def check_target(target: float | None, metric: str) -> None:
    if target is not None and not (0 <= target <= 1 if metric in SHARES else np.isfinite(target)):
        raise InputError(f"--target is {target:g}, which {metric} cannot be. Give a share as 0.85 or 85%.")


def forecast(curve: ScoreCurve, designs: Designs, budgets: Sequence[float], target: float | None = None) -> Forecast:
    """It trains nothing, so it is quick."""
    scores = _scores(curve, designs, budgets)
    ends = (scores[0].budget, scores[-1].budget) if scores else ()
    line = _scores(curve, designs, np.geomspace(*ends, _DRAWN).tolist()) if ends else []
    reached = None if target is None else _target(curve, designs, target)
    return Forecast(curve.metric, curve.source, curve.now, scores, line, reached)


def _scores(curve: ScoreCurve, designs: Designs, budgets: Sequence[float]) -> list[ExpectedScore]:
    places, found = np.log(curve.reach), []
    for budget in budgets:
        if places[0] - 1e-6 <= (place := np.log(designs.reach(budget))) <= places[-1] + 1e-6:
            score, low, high = (float(np.interp(place, places, one)) for one in (curve.score, curve.low, curve.high))
            change, margin = (
                float(np.interp(place, places, one)) if one else None for one in (curve.change, curve.margin)
            )
            found.append(ExpectedScore(budget, score, low, high, change, margin))
    return found


def _target(curve: ScoreCurve, designs: Designs, target: float) -> Target:
    check_target(target, curve.metric)
    sign = metric_sign(curve.metric)

    def budget_for(reach: float) -> float | None:
        if designs.reach(designs.highest) < reach * (1 - 1e-9):
            return None
        return least_that(lambda budget: designs.reach(budget) >= reach * (1 - 1e-9), designs.lowest, designs.highest)

    def needed(scores: list[float]) -> float | None:
        reach = _first_crossing(np.log(curve.reach), sign * (np.array(scores) - target))
        return None if reach is None else budget_for(reach)

    worst = curve.low if sign > 0 else curve.high
    return Target(target, needed(curve.score), needed(worst), budget_for(curve.reach[0]) or designs.highest)


def _first_crossing(places: Array, lead: Array) -> float | None:
    if not (lead >= 0).any():
        return None
    first = int(np.argmax(lead >= 0))
    around = slice(max(0, first - 1), first + 1)
    return float(np.exp(np.interp(0, lead[around], places[around])))
