"""From a client's assessment to its scores with the shared model and alone, each with a 95% interval."""

import math

from entire.evaluation.assessment import Assessment
from entire.evaluation.differences import Z
from entire.evaluation.metrics import Units, binned_metrics, finite, summed_metrics
from entire.evaluation.tally import Numbers, Tally
from entire.ledger.entries import ClientScores, Estimate


def client_scores(client: str, name: str | None, assessment: Assessment, units: Units) -> ClientScores:
    shared, alone = assessment.shared, assessment.alone
    assert shared is not None
    ours, own = estimate_of(shared, units), estimate_of(alone, units) if alone else None
    return ClientScores(
        client=client,
        name=name,
        examples=shared.examples,
        metric="accuracy"
        if shared.classes
        else "rmse"
        if shared.numbers
        else "concordance"
        if shared.pairs
        else "loss",
        shared=ours,
        alone=own,
        gain=gain_of(shared, ours.value, own.value, assessment.gain_squares, units) if own else None,
        shared_metrics=finite(summed_metrics(shared, units) | assessment.shared_ranking),
        alone_metrics=finite(summed_metrics(alone, units) | assessment.alone_ranking) if alone else {},
    )


def tally_metrics(tally: Tally, units: Units) -> dict[str, float]:
    return finite(
        (binned_metrics(tally.classes, tally.examples) if tally.classes else {}) | summed_metrics(tally, units)
    )


def estimate_of(tally: Tally, units: Units) -> Estimate:
    if tally.classes:
        return _wilson(tally.classes.right, tally.examples)
    if tally.numbers:
        return _root_mean_square(tally.numbers, tally.examples, units.deviation)
    if pairs := tally.pairs:
        return _normal(pairs.concordant / pairs.comparable, pairs.variance, lowest=0)
    return Estimate(value=tally.loss / tally.examples)


def _normal(value: float, variance: float, *, lowest: float) -> Estimate:
    reach = Z * math.sqrt(variance)
    return Estimate(value=value, low=max(lowest, value - reach), high=min(1, value + reach))


def _wilson(right: int, examples: int) -> Estimate:
    centre = (right + Z**2 / 2) / (examples + Z**2)
    reach = Z * math.sqrt(right * (examples - right) / examples + Z**2 / 4) / (examples + Z**2)
    share = right / examples
    return Estimate(value=share, low=min(share, max(0, centre - reach)), high=max(share, min(1, centre + reach)))


def _root_mean_square(numbers: Numbers, examples: int, scale: float) -> Estimate:
    """Student's interval for the mean square, taken in the logarithm, since that is skewed."""
    mean = numbers.squares / examples
    value = scale * math.sqrt(mean)
    if examples < 2 or not mean:
        return Estimate(value=value)
    factor = math.exp(min(50, _reach(mean, numbers.fourths, examples) / mean / 2))
    return Estimate(value=value, low=value / factor, high=value * factor)


def gain_of(tally: Tally, shared: float, alone: float, squares: float, units: Units) -> Estimate:
    """Both models saw the same examples, so the interval is for paired differences."""
    examples = tally.examples
    if tally.classes:  # Agresti and Min (2005), which holds for few examples and for none that differ.
        padded, lead = examples + 2, (shared - alone) * examples
        reach = Z * math.sqrt(max(0, min(squares, examples) + 1 - lead**2 / padded)) / padded
        return Estimate(value=shared - alone, low=max(-1, lead / padded - reach), high=min(1, lead / padded + reach))
    if tally.pairs:
        return _normal(shared - alone, squares, lowest=-1)
    if not tally.numbers or examples < 2 or not shared + alone:
        return Estimate(value=alone - shared)
    variance = units.deviation**2
    reach = variance * _reach((alone**2 - shared**2) / variance, squares, examples) / (alone + shared)
    return Estimate(value=alone - shared, low=alone - shared - reach, high=alone - shared + reach)


def _reach(mean: float, squares: float, count: int) -> float:
    """Half of Student's interval for a mean, from the sum of its terms' squares."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975)) * math.sqrt(max(0, squares / count - mean**2) / (count - 1))
