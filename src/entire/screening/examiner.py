"""Measure updates, and remember what the next ones must be measured against."""

import math
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.state import State
from entire.core.weights import Shapes, Weights
from entire.screening.evidence import Evidence, Outlook, Past
from entire.screening.geometry import Trail, norm, remainders
from entire.screening.recent import RecentUpdates, Sent
from entire.screening.rules import TESTS, Finding
from entire.screening.sketch import GRID_CELLS, Grid, Sketch
from entire.screening.update import OVERFLOWING, Reference, Update

FEWEST_CELLS = 64
_ANGLES = 1531  # A prime.
_STEPS_KEPT = 6
_OTHERS = 40  # At most, and they never take up more than an eighth of the grid.
_ROUNDING = 4  # Times the weights' precision: what the local steps' rounding can add up to.
_STORED_PRECISION = 3e-4  # What 16-bit sketches lose.
_PROBATION, _REFERENCE_PROBATION = 4, 2  # Passes in a row.


def bytes_a_client(parameters: int, *, has_reference: bool) -> int:
    """About what the ledger keeps of each client that delivers."""
    return Trail(min(parameters, GRID_CELLS) + has_reference * min(parameters, _ANGLES)).block.nbytes


@dataclass(frozen=True)
class Case:
    """An update under review. If it was measured in full, its sketch is still to join its client's trail."""

    update: Update
    evidence: Evidence
    trail: Trail | None = None
    sketch: Array | None = None


class Examiner:
    """Sketches each update, as a grid followed by a CountSketch if there is a reference, and fills in its evidence."""

    def __init__(
        self, shapes: Shapes, state: State, secret: Randomness, reference: Reference | None, *, alone: bool
    ) -> None:
        self._state, self.grid = state, Grid(shapes, secret)
        usable = reference and reference.groups and self.grid.width >= FEWEST_CELLS
        self._reference = reference if usable else None
        self._angles = Sketch(sum(map(math.prod, shapes.values())), _ANGLES, secret) if usable else None
        self.angles = self._angles.width if self._angles else 0
        self._recent = None if alone else RecentUpdates(self.grid.width, state)
        self._models = state.get("screen/models")
        *_, last = shapes.values()
        self._biases = last[0] if len(last) == 1 < len(shapes) else 0

    def open_round(self, weights: Weights, *, everyone: bool) -> None:
        """Unless `everyone` is examined, a client past its probation has only its size measured."""
        parameters = weights.parameters.astype(np.float64)
        self._weights, self._everyone, self._failed = weights, everyone, set[int]()
        self._model, earlier = self._sketch(parameters), self._models
        models = np.array([self._model]) if earlier is None else np.vstack([self._model, earlier[:_STEPS_KEPT]])
        self._models = self._state["screen/models"] = models
        self._common = np.vstack([self._model, models[:-1] - models[1:]])
        self._movement = norm(self._common[1]) / (norm(self._model) or 1) if earlier is not None else math.inf
        self._precision = float(np.finfo(weights.parameters.dtype).eps) * norm(parameters)
        self._outlook: Outlook | None = None

    def prepare(self, update: Update) -> None:
        if update.sketch is None and self.grid.width >= FEWEST_CELLS and update.norm < 1e100:
            update.sketch = self.grid(_summable(update))

    def examine(self, update: Update) -> Case:
        self.prepare(update)
        length = 0 if update.untouched or update.norm <= _ROUNDING * self._precision else update.norm
        evidence = self._opened(update, length)
        evidence.untouched = update.untouched
        if self._biases and length:
            evidence.bias_share = norm(update.content.parameters[-self._biases :].astype(np.float64)) / length
        if not length or update.sketch is None or not update.sketch.any():
            return Case(update, evidence)
        sent = Sent(update.client, update.examples, update.commitment, update.sketch, update.steer)
        evidence.sampled = self._everyone or evidence.past.passes < _PROBATION
        case = self._measured(update, evidence, sent) if evidence.sampled else Case(update, evidence)
        if self._recent:
            self._recent.add(sent)
        return case

    def record(self, case: Case, finding: Finding) -> None:
        client, verdict = case.update.client, finding.verdict
        past = case.evidence.remembered(verdict.outcome, suspect=finding.suspect)
        self._state[f"screen/pasts/{client}"] = np.array([*past, *finding.suspicion], dtype=float)
        if verdict.failed:
            self._failed.add(client)
        if case.trail and case.sketch is not None:
            case.trail.note_update(case.sketch, failed=verdict.failed)
            self._state[f"screen/trails/{client}"] = case.trail.block

    def close_round(self) -> set[int]:
        """Returns whose updates failed."""
        if self._recent:
            self._recent.close_round(self._failed)
        return self._failed

    def _opened(self, update: Update, length: float) -> Evidence:
        stored, tests = self._state.get(f"screen/pasts/{update.client}"), len(TESTS)
        numbers = [*Past(), *[0.0] * tests] if stored is None else stored.tolist()
        return Evidence(update.client, update.examples, length, Past(*numbers[:-tests]), numbers[-tests:])

    def _measured(self, update: Update, evidence: Evidence, sent: Sent) -> Case:
        cells, trail = self.grid.width, Trail(len(self._model), self._state.get(f"screen/trails/{update.client}"))
        evidence.floor = _STORED_PRECISION + _ROUNDING * self._precision / evidence.norm
        evidence.movement = self._movement
        trail.note_round(self._model, None if update.correction is None else self._sketch(update.correction))
        known = np.concatenate([self._common, trail.rows[trail.rows.any(axis=1)]])

        if self._recent is None:
            (evidence.own,) = remainders(sent.grid, self.grid.shape, known[:, :cells])
        else:
            others, likest = self._recent.sources(sent.grid, min(_OTHERS, cells // 8))
            evidence.own, evidence.left = remainders(sent.grid, self.grid.shape, known[:, :cells], others)
            if likest and sent.matches(likest, evidence.floor):
                evidence.copy = self._recent.cannot_be_twins(sent, likest, evidence.past, self._precision)
                evidence.twin = None if evidence.copy else likest.client

        if not (self._reference and self._angles):
            return Case(update, evidence, trail, sent.grid)
        angles = self._angles(_summable(update))
        if self._everyone or evidence.past.passes < _REFERENCE_PROBATION:
            self._outlook = self._outlook or Outlook(self._reference.directions(self._weights, self._angles))
            self._outlook.measure(evidence, angles, known[:, cells:])
        return Case(update, evidence, trail, np.append(sent.grid, angles))

    def _sketch(self, vector: Array) -> Array:
        return np.append(self.grid(vector), self._angles(vector)) if self._angles else self.grid(vector)


def _summable(update: Update) -> Array:
    return update.content.parameters if update.norm < OVERFLOWING else update.content.parameters.astype(np.float64)
