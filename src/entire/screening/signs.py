"""The tests. Each looks for one sign of faked work, and says how much it weighs.

A test gives 0 if the update lacks the sign, or if honest updates may show it too. It gives 1 if honest ones hardly
ever do, and less if its power is weak. Comparisons with NaN are false, so a test without its figures gives 0.
An honest client's data may be unlike the reference in any way, so a poor fit alone is no sign of faked work.
"""

import math
from dataclasses import dataclass

from entire.screening.evidence import Evidence
from entire.screening.geometry import Remainder
from entire.screening.peers import Usual

NOISE_TEXTURE = 2.0
_ABOVE, _CLEAR = 8, 20  # Times the floor: more than rounding leaves, and far more.
_CRAMPED = 0.09  # The chance cosine of a model with 1,500 parameters.
_MOSTLY_OLD = 0.7  # The share of an update that is new.
_GOOD_FIT = 0.7
_HANDFUL = 16  # So few examples may all be easy ones.
_FEW_EXAMPLES = 32  # A linear model's gradients on so few can all lie in the span of earlier ones.


@dataclass(frozen=True)
class Signs:
    """The tests of one run. `chance` is the cosine that noise can reach with the reference, or NaN without one.

    A `linear` model's gradients keep their directions. If `alone`, nothing is known of other clients.
    """

    chance: float
    complete: bool
    linear: bool
    alone: bool
    regression: bool = False

    @property
    def cramped(self) -> bool:
        """Gradients have so few directions that an honest one can miss the reference's for many rounds on end."""
        return self.regression or self.chance > _CRAMPED

    def no_change(self, evidence: Evidence, usual: Usual) -> float:
        """Unless the gradient may truly have vanished: the client's own had shrunk, or other clients' have."""
        past = evidence.past
        if evidence.norm:
            return 0.5 * self._is_token(evidence, usual)
        if 0 < past.norm < max(0.1, 4 / evidence.examples) * past.peak:
            return 0
        most_done, some_done = usual.norm < 0.02 * usual.peak, usual.smallest < 1e-3 * usual.peak
        if not past.peak:
            return any(evidence.suspicion) or not (most_done or (some_done and not evidence.untouched))
        if self.alone:
            return 0.25
        return 1.5 * usual.norm / usual.peak if usual.peak > 0 and not (most_done or some_done) else 0

    def repeated(self, evidence: Evidence, usual: Usual) -> float:
        own, past = evidence.own, evidence.past
        again = own.nearest < evidence.floor and self._expected(evidence, past.nearest, usual.own_nearest)
        return again or (own.share < evidence.floor and self._expected(evidence, past.share, usual.own_share))

    def noise(self, evidence: Evidence, usual: Usual) -> float:
        own, past = evidence.own, evidence.past
        fresh = evidence.freshness > max(0.2, self.chance, 0.65 * usual.freshness)
        if fresh or evidence.left.texture > 2 * NOISE_TEXTURE or not self._is_noise(own, evidence, usual.own_share):
            return 0
        if self.alone:
            disguised = _CLEAR * evidence.floor < own.share < _MOSTLY_OLD
            never_fitted = evidence.fit < 1.5 * self.chance and past.fit < 1.5 * self.chance
            return 0.34 * (past.usual_texture > 10 and (disguised or never_fitted))
        return self._texture_power(min(usual.own_texture, past.usual_texture))

    def copied(self, evidence: Evidence, usual: Usual) -> float:
        own, left, floor = evidence.own, evidence.left, evidence.floor
        if self.alone or evidence.twin is not None:
            return 0
        if left.nearest < floor and own.nearest > _CLEAR * floor:
            return evidence.copy or self._expected(evidence, 1, usual.left_nearest)
        if left.share < floor:
            return own.share > 5 * floor and self._expected(evidence, 1, usual.left_share)
        if left.share < 0.7 * own.share and self._is_noise(left, evidence, usual.left_share):
            return self._texture_power(min(usual.left_texture, evidence.past.usual_texture))
        return 0

    def stale(self, evidence: Evidence, usual: Usual) -> float:
        """Its old part fitted the reference, so its data is alike, and yet its new part fits no better than noise."""
        if not (self._can_vouch(evidence, usual) and usual.freshness > max(0.18, 2.2 * self.chance)):
            return 0
        if not (builds_on_fitting_work(evidence) and self._beyond_rounding(evidence.own, evidence, usual.own_share)):
            return 0
        if self.cramped and evidence.own.share < 0.05:
            return 0
        if evidence.freshness < 0.12 * usual.freshness:
            return min(usual.freshness, 0.5) if _has_eased(evidence) or usual.freshness < 0.45 else 1
        return 0.25 * (evidence.freshness < 0.2 * usual.freshness and not _has_eased(evidence))

    def contrary(self, evidence: Evidence, usual: Usual) -> float:
        """Real work is a mix of the groups with weights that are not negative, and its negative need not be."""
        if self.cramped or _has_eased(evidence):
            return 0
        misfit, flipped_misfit = 1 - evidence.fit**2, 1 - evidence.flipped_fit**2
        return 0.5 * (self._can_vouch(evidence, usual) and flipped_misfit < misfit / 3)

    def is_unlike(self, evidence: Evidence, usual: Usual) -> bool:
        """It fits the reference far worse than others do. Its data may be made up, or only from elsewhere."""
        can_tell = self._can_vouch(evidence, usual) and usual.fit > max(0.35, 2 * self.chance)
        return can_tell and not (self.cramped or _has_eased(evidence)) and evidence.fit < 0.5 * usual.fit

    def is_multiplied(self, evidence: Evidence, usual: Usual, size: float) -> bool:
        """Its output bias is outsize too. In a classifier, large inputs enlarge only the weights' gradients."""
        kept = evidence.bias_share / usual.bias_share if usual.bias_share else math.nan
        return not self.regression and kept > 0.25 and kept * size > 12

    def _expected(self, evidence: Evidence, own_last: float, usual: float) -> bool:
        """Whether more than rounding should be left: it was last time, it is of others, and the model has moved."""
        clear = _CLEAR * evidence.floor
        if evidence.examples < (_FEW_EXAMPLES if self.linear else 4):
            return False
        return own_last > clear and evidence.movement > 4 * evidence.floor and (self.alone or usual > clear)

    def _is_noise(self, remainder: Remainder, evidence: Evidence, usual_share: float) -> bool:
        return remainder.texture < NOISE_TEXTURE and self._beyond_rounding(remainder, evidence, usual_share)

    def _beyond_rounding(self, remainder: Remainder, evidence: Evidence, usual_share: float) -> bool:
        """Rounding errors are noise and hold no news, so they must be ruled out, or else be far too little."""
        if remainder.share > _ABOVE * evidence.floor:
            return True
        return remainder.share > evidence.floor and self._expected(evidence, evidence.past.share, usual_share)

    def _is_token(self, evidence: Evidence, usual: Usual) -> bool:
        """So small that rounding would hide a fake, from a client that never sent more while others still learn."""
        small = evidence.floor > 0.03 and evidence.peak < 0.02 * usual.norm and evidence.examples >= _HANDFUL
        return self.complete and small and usual.norm > 0.3 * usual.peak

    def _texture_power(self, usual: float) -> float:
        """Without a reference nobody asked for the screen, so it waits longer."""
        enough = 60 if math.isnan(self.chance) else 25
        return min(usual / enough, 0.5 if math.isnan(self.chance) else 1) if usual > 2 * NOISE_TEXTURE else 0

    def _can_vouch(self, evidence: Evidence, usual: Usual) -> bool:
        """Once a client's data is learnt, a few hard examples make its updates, and the reference has others.

        Where gradients have few directions, a small table's are mostly the luck of its rows, so what large ones
        reach is no measure for it.
        """
        if self.cramped and (evidence.examples <= _FEW_EXAMPLES or 2 * evidence.examples < usual.examples):
            return False
        if evidence.examples <= _FEW_EXAMPLES:  # One hard example then outweighs all the rest.
            return self.complete and evidence.norm > 0.5 * usual.peak
        learnt = evidence.norm < 0.1 * usual.peak and usual.norm < 0.5 * usual.peak
        return self.complete and not learnt


def builds_on_fitting_work(evidence: Evidence) -> bool:
    return evidence.past.fit > _GOOD_FIT and evidence.own.share < _MOSTLY_OLD


def _has_eased(evidence: Evidence) -> bool:
    """The client once fitted the reference, and its gradient has shrunk since: it is ahead of the others."""
    return evidence.past.fit > _GOOD_FIT and evidence.norm < 0.3 * evidence.peak
