"""The trees' screen: do a client's sums add up, are they new and its own, and do its labels run with everyone's?"""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from entire.core.arrays import Array
from entire.core.state import State
from entire.core.weights import Weights
from entire.ledger import verdicts as reasons
from entire.ledger.verdicts import Verdict
from entire.screening.update import Update, UpdateScreen
from entire.trees.client import Client
from entire.trees.forest import Forest, read_forest
from entire.trees.identities import adds_up
from entire.trees.message import AGREEMENT, ERRORS, LINE_LOSS, PEOPLE, Message
from entire.trees.scorer import Scorer
from entire.trees.shape import GRADIENT, Shape

_CLEAR, _CERTAIN = 2.0, 3.5  # Standard deviations of an agreement by chance.
_STRONG = 0.25  # Of the witnesses' correlation. Many rows make certain what is far too slight to matter.
_TIMES_USUAL = 10
_MAY_COINCIDE = 20  # So few rows can give the same sums as others.
_FELT = 1e-3  # A step of the model that must show in the next gradients.
_REMEMBERED = 4096  # Messages.


class Figures(NamedTuple):
    """Of a client's last message."""

    agreement: float
    correlation: float
    error: float


class TreeScreen(UpdateScreen):
    """`reference` has rows that only the server holds. `weight` is the largest class weight."""

    def __init__(self, shape: Shape, state: State, reference: Client | None, weight: float) -> None:
        self._shape, self._state, self._reference, self._weight = shape, state, reference, weight
        self._probe = Scorer((shape.scales[:, 0] + shape.scales[:, 1] * (shape.categories == 0))[None])

    def review(self, weights: Weights, updates: Iterable[Update]) -> Iterator[tuple[Update, Verdict]]:
        """One that seems to run against the others waits until this round's are known."""
        forest, stored = read_forest(self._shape, weights.parameters), self._state.get("screen/trees")
        before = {int(row[0]): Figures(*row[1:]) for row in ([] if stored is None else stored.tolist())}
        held_out = self._held_out(forest)
        usual = _witnessed(before.values()) if held_out is None else held_out
        usual_error = float(np.median([own.error for own in before.values()] or 0))
        # Gradients seen before are stale only if the model has moved since, which its output on one row shows.
        position, seen = float(self._probe.outputs(forest)[0, 0]), self._state.get("screen/marks")
        seen = np.zeros((0, 2)) if seen is None else seen
        stale, marks = set(seen[np.abs(seen[:, 1] - position) > _FELT, 0].tolist()), list[tuple[float, float]]()
        now, senders, waiting = dict[int, Figures](), dict[int, str | None](), list[Update]()
        for update in updates:
            message, sums = Message.of(update.content.parameters, forest), update.content.parameters
            fault = self._fault(message, forest, stale, usual_error)
            is_copy = senders.setdefault(zlib.crc32(sums.data), update.commitment) != update.commitment
            if fault := fault or (reasons.COPIED if is_copy and message.rows >= _MAY_COINCIDE else None):
                yield update, Verdict("failed", fault)
                continue
            own = now[update.client] = _figures(message)
            marks += [(_mark(message), position)] * _can_move(message)
            if _opposes(own, usual):
                waiting.append(update)
            else:
                yield update, Verdict("passed" if own.agreement > 0 else "abstained", fit=own.correlation)
        for update in waiting:  # The model may have turned since the others were last heard.
            own, others = now[update.client], [told for client, told in now.items() if client != update.client]
            if held_out is not None or _opposes(own, _witnessed(others, fewest=1)):
                yield update, Verdict("failed", reasons.CONTRARY, fit=own.correlation)
            else:
                yield update, Verdict("abstained", fit=own.correlation)
        if now:
            self._state["screen/trees"] = np.array([[client, *own] for client, own in sorted((before | now).items())])
            self._state["screen/marks"] = np.vstack([seen, *marks])[-_REMEMBERED:]

    def can_go_on_from(self, state: State) -> bool:
        return True

    def _fault(self, message: Message, forest: Forest, stale: set[float], usual_error: float) -> str | None:
        if not _gradients(message).any():
            return reasons.NO_CHANGE
        if not adds_up(message, forest, self._weight):
            return reasons.IMPOSSIBLE
        if self._shape.task == "regression":
            error = max(message.heading[ERRORS], 2 * float(message.heading[LINE_LOSS])) / message.rows
            if error > max(self._shape.label_span**2, _TIMES_USUAL * usual_error):
                return reasons.TOO_LARGE
        return reasons.REPEATED if _mark(message) in stale else None

    def _held_out(self, forest: Forest) -> float | None:
        """The reference's correlation with the model: whether leaning on the model lowers its loss, or raises it."""
        if self._reference is None:
            return None
        agreement = self._reference.agreement(self._reference.scorer.outputs(forest))
        return agreement / math.sqrt(self._reference.people) if abs(agreement) > _CLEAR else None


def _gradients(message: Message) -> Array:
    """Those that do not depend on how the trees are split."""
    return np.append(message.slopes, message.histograms[-1:, :, GRADIENT:])


def _mark(message: Message) -> float:
    return float(int.from_bytes(hashlib.blake2b(_gradients(message).data, digest_size=6).digest()))


def _can_move(message: Message) -> bool:
    """A site's survival gradients stay as they are while all its rows move alike."""
    gradients, curvatures = np.split(message.leaves[:-1, 1:], 2, axis=1)
    return bool((np.abs(gradients) > _FELT * (curvatures + 1)).any() or (np.abs(message.slopes) > _FELT).any())


def _figures(message: Message) -> Figures:
    agreement, people, errors = message.heading[[AGREEMENT, PEOPLE, ERRORS]].tolist()
    return Figures(agreement, float(np.clip(agreement / math.sqrt(max(1, people)), -1, 1)), errors / message.rows)


def _witnessed(told: Iterable[Figures], fewest: int = 2) -> float:
    """The usual correlation, if over half of the clients that can tell have it on one side. Otherwise 0."""
    clear = np.array([own.correlation for own in told if abs(own.agreement) > _CLEAR])
    sides = (
        side for side in (clear[clear > 0], clear[clear < 0]) if len(side) >= fewest and 2 * len(side) > len(clear)
    )
    return float(np.median(next(sides, 0)))


def _opposes(own: Figures, usual: float) -> bool:
    return abs(own.agreement) > _CERTAIN and own.correlation * usual < -_STRONG * min(1, abs(usual)) * abs(usual)
