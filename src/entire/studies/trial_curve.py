"""What budgets buy on stand-in data, from trial runs."""

import math
from collections.abc import Sequence

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.progress import progress_bar
from entire.server.budget_plan import Designs
from entire.server.forecast import COVERAGE, SHARES, ScoreCurve, check_target, chosen_metric
from entire.server.selection import metric_sign
from entire.studies.cells import Outcome, run_cell
from entire.studies.executors import run_here
from entire.studies.grid import axis, make_grid

SEEDS = 5
_SEED_OFFSET = 1000  # So that the run that is planned is none of the trials.
_STEP, _MOST_BUDGETS, _POINTS = 3, 8, 50


def trial_curve(
    designs: Designs,
    budgets: Sequence[float],
    metric: str | None = None,
    *,
    target: float | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> ScoreCurve:
    """Simulate the configured job at a few budgets that span `budgets`, each with the same few seeds.

    A `target` that the metric cannot have is refused after the first trial.
    """
    config, agreed = _for_trials(designs.offer.config), designs.offer.agreements.reward
    tried = {round(math.log(designs.reach(budget)), 9): budget for budget in _ladder(designs, budgets)[::-1]}
    places = sorted(tried)
    cells = make_grid(config, {"budget": axis("contracts.budget", [tried[place] + agreed for place in places])}, SEEDS)
    outcomes: dict[str, Outcome] = {}
    with progress_bar("Trial", len(cells), shown=progress) as advance:
        for cell, outcome in ((one, run_cell(one)) for one in cells) if jobs == 1 else run_here(cells, jobs):
            if "error" in outcome:
                raise InputError(
                    f"A trial with a budget of {cell.config.contracts.budget:g} failed. {outcome['error']}"
                )
            metric, outcomes[cell.key] = chosen_metric(metric, outcome["metrics"]), outcome
            check_target(target, metric)
            advance()
    assert metric
    scores = np.array([outcomes[cell.key]["values"][metric] for cell in cells]).reshape(len(places), SEEDS)
    return fitted_curve(metric, np.array(places), scores)


def _for_trials(config: Config) -> Config:
    """Without what takes time and leaves the score as it is."""
    if config.data.label and config.data.file is None:
        raise InputError(
            "A forecast trains on stand-in data. Name a table like your partners' with --set data.file=FILE."
        )
    changes = {"seed": (config.seed + _SEED_OFFSET) % 2**62, "contracts.menu": None, "contracts.sizes": None}
    if not any(config.population.cheats.values()):
        changes |= {"screening.enabled": False, "screening.spot_checks": 0}
    if not config.training.selects:
        changes["training.evaluate_every"] = config.training.rounds
    return changed(config, changes | {"federation.round_every": 0})


def _ladder(designs: Designs, budgets: Sequence[float]) -> list[float]:
    high = min(max(budgets), designs.highest)
    low = max(designs.lowest, min(*budgets, high / _STEP))
    steps = math.ceil(math.log(high / low, _STEP) - 0.25)
    return list(np.geomspace(low, high, min(max(3, steps + 1), _MOST_BUDGETS)).tolist())


def fitted_curve(metric: str, places: Array, scores: Array) -> ScoreCurve:
    """`scores` has a row for each rising logarithm of a reach in `places`, and a column for each seed.

    The range is Student's for one more run. A seed decides the test rows, which blur every budget's score alike, and
    so cancel in the change.
    """
    from scipy.interpolate import PchipInterpolator
    from scipy.stats import t

    fine = np.union1d(places, np.linspace(places[0], places[-1], _POINTS))

    def smooth(values: Array) -> Array:
        return np.asarray(PchipInterpolator(places, values)(fine)) if len(places) > 1 else values

    seeds, changes = scores.shape[1], scores - scores[-1]
    quantile, deviations = t.ppf((1 + COVERAGE) / 2, seeds - 1), scores.std(axis=1, ddof=1)
    # So few seeds can agree by luck, and a smaller budget is no steadier than a larger.
    deviations = np.maximum(deviations, np.append(deviations[1:], deviations[-2:].mean()))
    mean, half = smooth(scores.mean(axis=1)), smooth(quantile * math.sqrt(1 + 1 / seeds) * deviations)
    sign = metric_sign(metric)  # Bad luck has a long tail, but good luck gives no more than a larger budget can.
    lucky = sign * np.minimum.accumulate((sign * mean + half)[::-1])[::-1]
    unlucky = np.maximum(sign * mean - half, (sign * scores).min() - half.min())  # A failed trial shows the worst.
    low, high = np.sort([sign * unlucky, sign * np.maximum(sign * lucky, sign * mean + half.min())], axis=0)
    limits = (0, 1) if metric in SHARES else (0 if scores.min() > 0 and metric != "r2" else -np.inf, np.inf)
    return ScoreCurve(
        metric,
        "trials",
        np.exp(fine).tolist(),
        mean.tolist(),
        np.clip(low, *limits).tolist(),
        np.clip(high, *limits).tolist(),
        change=smooth(changes.mean(axis=1)).tolist(),
        margin=smooth(quantile * changes.std(axis=1, ddof=1) / math.sqrt(seeds)).tolist(),
    )
