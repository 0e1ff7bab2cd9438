"""From the evidence on an update, and what is usual, to a verdict."""

import math
from dataclasses import dataclass

from entire.ledger import verdicts as reasons
from entire.ledger.verdicts import Outcome, Verdict
from entire.screening.evidence import Evidence
from entire.screening.peers import Usual
from entire.screening.signs import NOISE_TEXTURE, Signs, builds_on_fitting_work

TESTS = {
    reasons.NO_CHANGE: Signs.no_change,
    reasons.REPEATED: Signs.repeated,
    reasons.COPIED: Signs.copied,
    reasons.NOISE: Signs.noise,
    reasons.STALE: Signs.stale,
    reasons.CONTRARY: Signs.contrary,
}
_CONTRARY_SIZE, _SCALED_SIZE, _OUTSIZE, _OUTSIZE_SPIKE = 2.0, 3.0, 15.0, 50.0
_BATCH, _HANDFUL = 30, 10
_MOST_SUSPICION, _FADING = 2.0, 0.3  # So an update without the sign never fails by it.


@dataclass(frozen=True)
class Finding:
    """A verdict, and the suspicion by test that the client's next update starts from."""

    verdict: Verdict
    suspicion: list[float]
    suspect: bool

    @property
    def in_order(self) -> bool:
        """Its size is known and usual, and no test has anything against it."""
        verdict = self.verdict
        return verdict.size is not None and verdict.size <= _CONTRARY_SIZE and not self.suspect


def judge(signs: Signs, evidence: Evidence, usual: Usual) -> Finding:
    """Each test's weights add up while its sign lasts, and at 1 it counts. So a weak test needs a streak."""
    weights = [float(test(signs, evidence, usual)) for test in TESTS.values()]
    suspicion = [
        min(_MOST_SUSPICION, before + weight) if weight else _FADING * before
        for before, weight in zip(evidence.suspicion, weights, strict=True)
    ]
    found = next((reason for reason, total in zip(TESTS, suspicion, strict=True) if total >= 1), None)
    room = _room(signs, evidence, usual)
    size = evidence.norm / room
    # Batch statistics of two or three examples can make one honest update many times the last.
    outsize = size > (_OUTSIZE_SPIKE if 0 < evidence.past.norm < 2 * room else _OUTSIZE)
    pulls_away = size > _CONTRARY_SIZE and _leans_away(evidence, usual) and not signs.cramped

    outcome: Outcome
    reason: str | None
    if outsize and signs.is_multiplied(evidence, usual, size):
        outcome, reason, scale = "failed", reasons.TOO_LARGE, 1.0
    elif found and found != reasons.CONTRARY:
        outcome, reason, scale = "failed", found, 1.0
    elif outsize or found or pulls_away:  # It would harm the model, but honest work can look the same.
        outcome, reason, scale = "abstained", reasons.TOO_LARGE if outsize else reasons.CONTRARY, 0.0
    elif size > _SCALED_SIZE and signs.is_unlike(evidence, usual):  # An aggregator might keep it for many rounds.
        outcome, reason, scale = "abstained", reasons.NO_FIT, 0.0
    else:
        outcome = "passed" if _vouched(signs, evidence, usual) else "abstained"
        reason = reasons.NO_FIT if signs.is_unlike(evidence, usual) else None
        scale = _SCALED_SIZE / size if size > _SCALED_SIZE and signs.chance > 0 else 1.0
    scores = (score if math.isfinite(score) else None for score in (size, evidence.fit, evidence.freshness))
    return Finding(Verdict(outcome, reason, scale, *scores), suspicion, any(weights) or not scale)


def _room(signs: Signs, evidence: Evidence, usual: Usual) -> float:
    """The norm that counts as usual for this client.

    Its own loop may go further with more examples, or with fewer at a higher rate. A handful may all be outliers.
    In a regression one client of N may hold nearly all the error, and so √N times the usual gradient.
    """
    ratio = max(evidence.examples, _BATCH) / max(usual.examples, _BATCH)
    tail = max(1, math.sqrt(usual.clients) / 1.5) if signs.regression else 1
    return tail * usual.peak * max(ratio, 1 / ratio, _HANDFUL / evidence.examples) if usual.peak > 0 else math.nan


def _leans_away(evidence: Evidence, usual: Usual) -> bool:
    """Its negative fits the reference better than it does, and not far worse than others' updates do."""
    return evidence.flipped_fit > max(evidence.fit + 0.1, 0.6 * usual.fit)


def _vouched(signs: Signs, evidence: Evidence, usual: Usual) -> bool:
    """Whether it shows work, as far as this run can tell. The order of arrival has no part in that."""
    own = evidence.own
    if not (evidence.norm and evidence.sampled) or own.share < evidence.floor:
        return False
    if _leans_away(evidence, usual):
        return False
    fresh = max(0.15, signs.chance, 0.5 * usual.freshness)
    if builds_on_fitting_work(evidence) and evidence.freshness < fresh:
        return False
    return evidence.freshness > fresh or not own.texture < NOISE_TEXTURE
