"""The figures measured on one update."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from entire.core.arrays import Array
from entire.ledger.verdicts import Outcome
from entire.screening.geometry import Cone, Remainder, norm, outside

_UNMEASURED = Remainder()


class Past(NamedTuple):
    """What is remembered of a client's earlier updates."""

    passes: float = 0  # Since the last that was suspect.
    peak: float = 0  # Their largest norm.
    norm: float = 0  # Of the last that changed the model and was not suspect.
    share: float = 1  # What was left of the last that held more than rounding,
    nearest: float = 1  # and beside the vector most like it.
    texture: float = math.nan  # Of the last remainder that stood clear of rounding.
    usual_texture: float = 40  # A running geometric mean of those that were not suspect.
    fit: float = 0  # Of what they are made of: each counts by the share of it that was new.
    twin: float = -1  # The last client whose update it matched, and whose data it may share.
    copied: float = 0  # It has matched a client whose data it cannot share.


@dataclass
class Evidence:
    """What was measured on an update; NaN where nothing was. A norm within rounding errors counts as 0."""

    client: int
    examples: int
    norm: float
    past: Past
    suspicion: list[float]  # By test, from the client's last updates.
    untouched: bool = False  # Not one weight has changed.
    sampled: bool = True  # If not, only its size was measured.
    bias_share: float = math.nan  # Of its length, in the output layer's bias.
    floor: float = math.nan  # The share that rounding alone could leave.
    movement: float = math.nan  # The model's last step, as a share of its length.
    own: Remainder = _UNMEASURED  # Beside the client's earlier updates, models and corrections.
    left: Remainder = _UNMEASURED  # Beside other clients' updates too.
    twin: int | None = None  # Another client sent the same in this round, and may have the same data.
    copy: bool = False  # Another client sent the same in this round, and cannot have the same data.
    fit: float = math.nan  # Its cosine with the nearest mix of the reference's groups.
    flipped_fit: float = math.nan  # That of its negative.
    freshness: float = math.nan  # The cosine of what is new in it with what is new in the groups, net of chance.

    @property
    def peak(self) -> float:
        return max(self.norm, self.past.peak)

    @property
    def texture(self) -> float:
        """The client's latest that is not the texture of rounding errors."""
        return self.own.texture if self.own.share > 5 * self.floor else self.past.texture

    def remembered(self, outcome: Outcome, *, suspect: bool) -> Past:
        past, own, failed = self.past, self.own, outcome == "failed"
        used = self.norm > 0 and not (failed or suspect)
        textured = used and own.share > 5 * self.floor and own.texture > 1
        return Past(
            passes=0 if failed or suspect else past.passes + (outcome == "passed"),
            peak=self.peak,
            norm=self.norm if used else past.norm,
            share=own.share if used and own.share > self.floor else past.share,
            nearest=own.nearest if used and own.nearest > self.floor else past.nearest,
            texture=self.texture,
            usual_texture=past.usual_texture**0.7 * own.texture**0.3 if textured else past.usual_texture,
            fit=max(self.fit, past.fit + own.share * (self.fit - past.fit)) if used and self.fit >= 0 else past.fit,
            twin=past.twin if self.twin is None else self.twin,
            copied=past.copied or (self.copy and failed),
        )


class Outlook:
    """The sketched directions in which the reference's groups would move this round's model."""

    def __init__(self, directions: Array) -> None:
        self._directions = directions
        self._cone = Cone(directions) if np.isfinite(directions).all() else None

    def measure(self, evidence: Evidence, sketch: Array, known: Array) -> None:
        """`known` has a row for each thing that the client had without new work."""
        if self._cone is None or not sketch.any():
            return
        evidence.fit, evidence.flipped_fit = self._cone.cosine(sketch), self._cone.cosine(-sketch)
        span = known[known.any(axis=1)]
        left = outside(span, np.vstack([sketch, self._directions]))
        new, news = left[0], left[1:]
        room = len(sketch) - len(span)
        if room > 2 * len(news) and new.any():
            explained = 1 - (norm(outside(news, new)) / norm(new)) ** 2
            evidence.freshness = math.sqrt(max(0, explained - len(news) / room))  # Noise gives as much.
