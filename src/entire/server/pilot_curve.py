"""What budgets buy, from a finished run's ledger alone.

What a model has learnt is the logarithm of a guess's error over its own. With τ turns from each of N clients, that is
L / (1 + c·τ^(−γ)·N^(−δ)). A run's score fixes L for each c, and c varies from job to job as it did in the benchmark.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.ledger.books import Books, Period
from entire.server.forecast import COVERAGE, SHARES, ScoreCurve, chosen_metric
from entire.server.offer import Offer
from entire.server.selection import metric_sign

Score = TypeVar("Score", float, Array)
_DRAWS, _POINTS = 1000, 60
_LEAST_LEARNT = 0.05
_FURTHEST = 30  # A new run is forecast down to so many times fewer turns than the pilot had.


@dataclass(frozen=True)
class Law:
    """`hunger` is the median c, and the spreads are deviations of its logarithm, by job and by run.

    `blur` is that of the error's logarithm, for 1,000 examples. It falls with their number to the power `by_examples`.
    A run counts as having learnt `unseen` more than its score shows, since a rare class shows late.
    """

    hunger: float
    by_turns: float
    by_clients: float
    job_spread: float
    run_spread: float
    blur: float
    by_examples: float
    unseen: float = 0


# For a new run and for a further period, from `benchmarks/forecast.py fit`.
LAWS = {
    "networks": (Law(23.0, 1.6, 0.93, 0.61, 0.55, 0.11, 0.34), Law(15.0, 1.6, 0.83, 0.45, 0.49, 0.12, 0.4)),
    "amounts": (Law(0.71, 1, 0.3, 0.5, 0.36, 0.072, 0.3, 0.084), Law(0.59, 1, 0.28, 0.4, 0.29, 0.06, 0.36, 0.18)),
    "chances": (Law(1, 0.73, 0, 0.32, 0.32, 0.1, 0.39, 0.1), Law(0.94, 1, 0.093, 0.47, 0.34, 0.096, 0.28, 0.14)),
    "counts": (Law(1.1, 0.98, 0.0071, 0.57, 0.51, 0.26, 0.14, 0.089), Law(0.64, 1, 0.11, 0.38, 0.48, 0.21, 0.23, 0.43)),
}


def law_name(books: Books, metric: str) -> str:
    """Trees have one for amounts, one for scores that jump when a row's class changes, and one for the rest."""
    if books.period.opened.settings["model"]["name"] != "trees":
        return "networks"
    if "rmse" in books.period.latest_metrics:
        return "amounts"
    return "counts" if metric in ("accuracy", "balanced_accuracy") else "chances"


@dataclass(frozen=True)
class Pilot:
    """A run's `error`, a guess's, the turns that its `clients` had, and the share of invitations that they met."""

    error: float
    guess: float
    turns: float
    clients: int
    examples: int
    availability: float

    @classmethod
    def of(cls, books: Books, metric: str) -> "Pilot":
        closed, signed = books.period.closed, books.period.signed
        assert closed and signed
        invited, delivered = (sum(getattr(one, key) for one in books.members) for key in ("invited", "delivered"))
        if not delivered or closed.stop_reason == "diverged":
            raise InputError("The run has not trained a model to its end, so no score is forecast from it.")
        error, turns = as_error(metric, closed.metrics[metric]), sum(map(_turns, books.periods)) * delivered / invited
        guess, examples = _guess(books, metric), max(1, sum(signed.examples))
        return cls(max(error, 1e-3 * guess), guess, turns, len(signed.clients), examples, delivered / invited)

    def errors(self, law: Law, turns: Array, clients: int) -> Array:
        """The low, the median and the high error after each number of turns."""
        job, before, after, blur = np.random.default_rng(0).standard_normal((4, _DRAWS, 1))

        def kept(turns: Array | float, clients: int, luck: Array) -> Array:
            hunger = law.hunger * np.exp(law.job_spread * job + law.run_spread * luck)
            return np.asarray(1 / (1 + hunger * turns**-law.by_turns * clients**-law.by_clients))

        learnt = max(max(math.log(self.guess / self.error), 0) + law.unseen, _LEAST_LEARNT)
        gain = learnt * (kept(turns, clients, after) / kept(self.turns, self.clients, before) - 1)
        tails = [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2]
        blur *= law.blur * math.sqrt(learnt) * (self.examples / 1000) ** -law.by_examples
        errors = self.error * np.exp(np.quantile(blur - gain, tails, axis=0))
        errors[:2] = errors[:2].clip(max=max(self.guess, self.error))  # Only bad luck does worse than a guess.
        return np.asarray(errors)


def pilot_curve(books: Books, offer: Offer, metric: str | None = None, *, goes_on: bool) -> ScoreCurve:
    """For a new run on like data, or for the next period of this one if it `goes_on`."""
    if books.period.closed is None:
        raise InputError("The pilot has not finished. Resume it, or end it with `entire stop`.")
    if offer.config.privacy or books.period.opened.settings.get("privacy"):
        raise InputError("Under [privacy] the noise decides the score, so only --forecast can tell it, for a new run.")
    model, planned = books.period.opened.settings["model"]["name"], offer.config.model
    if "name" in planned.model_fields_set and planned.name != model:
        raise InputError(f"The run trained {model!r}, so it tells nothing of {planned.name!r}. Use --forecast.")
    scores = books.period.closed.metrics
    metric = chosen_metric(metric, [name for name in scores if name in (*SHARES, "r2") or metric_sign(name) < 0])
    law = LAWS[law_name(books, metric)][goes_on]
    pilot, clients = Pilot.of(books, metric), offer.menu.market.clients + len(offer.agreements.deals)
    most = offer.config.training.rounds * pilot.availability
    reach = np.geomspace(min(1, pilot.turns / most) / _FURTHEST ** (1 + goes_on), 1, _POINTS)
    errors = pilot.errors(law, pilot.turns * goes_on + most * reach, clients)
    if metric in SHARES:  # A model that makes no mistake on a few test rows can still make three.
        diagnostics = books.period.closed.diagnostics
        row = 1 / (np.sum(diagnostics.confusion) if diagnostics and diagnostics.confusion else pilot.examples / 4)
        errors[0], errors[2] = (
            np.minimum(errors[0], errors[1] - row).clip(0),
            np.maximum(errors[2], errors[1] + 3 * row),
        )
    low, middle, high = np.sort(
        as_error(metric, np.minimum(errors, 1) if metric in SHARES else errors), axis=0
    ).tolist()
    return ScoreCurve(metric, "pilot", reach.tolist(), middle, low, high, now=scores[metric] if goes_on else None)


def as_error(metric: str, score: Score) -> Score:
    """It also turns an error back into a score."""
    return score if metric_sign(metric) < 0 else 1 - score


def _turns(period: Period) -> float:
    """As many as would give the same noise if every client had them."""
    signed = period.signed
    assert signed
    levels = np.array([terms.participation for terms in signed.terms])[signed.picks]
    return float(len(period.rounds) / np.average(1 / levels, weights=np.maximum(signed.examples, 1.0) ** 2))


def _guess(books: Books, metric: str) -> float:
    """The error of a model that knows only how common each label is."""
    closed, label = books.period.closed, (books.opened.encoding or {}).get("label", {})
    confusion = closed.diagnostics.confusion if closed and closed.diagnostics else None
    known = {"auroc": 0.5, "concordance": 0.5, "r2": 1.0}
    if (
        counts := [sum(row) for row in confusion or ()]
        or label.get("shares")
        or [1] * len(label.get("categories") or ())
    ):
        shares = np.array([count / sum(counts) for count in counts if count])
        known |= {"accuracy": 1 - shares.max(), "loss": -shares @ np.log(shares)}
        known["balanced_accuracy"] = 1 - 1 / len(shares)
        known["average_precision"] = shares[0] if len(counts) == 2 else known["balanced_accuracy"]
    elif deviation := label.get("deviation"):
        known |= {"loss": 1.0, "rmse": deviation, "mae": 0.8 * deviation}
    start = books.periods[0].opened.start_metrics.get(metric)
    if guess := known.get(metric) or (start is not None and as_error(metric, start)):
        return float(guess)
    raise InputError(f"The run did not measure {metric} before it trained, so that score is not forecast.")
