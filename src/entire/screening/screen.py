"""The one object that the coordinator asks whether updates are real work."""

import itertools
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from entire.core.randomness import Randomness
from entire.core.state import State
from entire.core.weights import Shapes, Weights
from entire.ledger.verdicts import Verdict
from entire.screening.examiner import FEWEST_CELLS, Case, Examiner
from entire.screening.peers import MOST_HEARD, Peers, figures, thinned
from entire.screening.rules import Finding, judge
from entire.screening.signs import Signs
from entire.screening.sketch import Grid
from entire.screening.update import Reference, Update

_CHANCE = 3.5  # Standard deviations of the cosine of noise.
_FEWEST_ROWS = 8
_ALWAYS_SAMPLED, _LEAST_SAMPLED = 20, 1 / 6  # So many clients, and this share of the rounds.
_SPOOLED_BYTES = 2**26


class Screen:
    """Judges updates by their size, by what is new in them, and by their fit to the reference.

    All that outlives a round is in `state`, and every secret comes from `secret`. If `private`, no verdict
    depends on another client's updates. `unchecked` says, in sentences, what the screen cannot see.
    In a `regression`, whose gradients have no bound, the limits of size are wider.
    """

    def __init__(
        self,
        shapes: Shapes,
        state: State,
        secret: Randomness,
        reference: Reference | None = None,
        *,
        private: bool = False,
        regression: bool = False,
    ) -> None:
        self._state, self._secret, self._private = state, secret, private
        self._examiner = examiner = Examiner(shapes, state, secret, reference, alone=private)
        self._signs = Signs(
            chance=_CHANCE / math.sqrt(examiner.angles) if examiner.angles else math.nan,
            complete=bool(examiner.angles and reference and reference.complete),
            linear=sum(len(shape) > 1 for shape in shapes.values()) < 2,
            alone=private,
            regression=regression,
        )
        self._peers = Peers(state.get("screen/usual"))
        self.unchecked = _unchecked(examiner.grid, reference, private=private)

    def prepare(self, update: Update) -> None:
        self._examiner.prepare(update)

    def review(self, weights: Weights, updates: Iterable[Update]) -> Iterator[tuple[Update, Verdict]]:
        """Judge a round's updates, at most one a client, which were trained from `weights`. Run it to its end.

        An update that is in order by the earlier rounds is given back at once. Any other waits
        for what is usual in this round. So the order of arrival only decides which of two is the copy.
        """
        updates = iter(updates)
        first = list(itertools.islice(updates, 1))  # Until one comes, nothing is written and the ledger stays free.
        self._examiner.open_round(weights, everyone=self._examines_everyone())
        heard, norms, waiting = list[tuple[float, ...]](), list[float](), 0
        with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as backlog:
            for update in itertools.chain(first, updates):
                case = self._examiner.examine(update)
                norms.append(case.evidence.norm)  # Everyone's, since those examined in full may all be cheats.
                if case.evidence.sampled and not self._private:
                    heard.append(figures(case.evidence))
                    heard = thinned(heard) if len(heard) > 2 * MOST_HEARD else heard
                finding = judge(self._signs, case.evidence, self._peers.usual)
                if self._private or finding.in_order:
                    yield self._decided(case, finding)
                else:
                    pickle.dump(case, backlog, pickle.HIGHEST_PROTOCOL)
                    waiting += 1
            self._peers = self._peers.joined_by(heard)
            usual = self._peers.usual.grown_to(norms)
            backlog.seek(0)
            for _ in range(waiting):
                case = pickle.load(backlog)
                yield self._decided(case, judge(self._signs, case.evidence, usual))
        self._peers = self._peers.without(self._examiner.close_round())
        self._state["screen/usual"] = self._peers.table

    def can_go_on_from(self, state: State) -> bool:
        """Sketches are wider with a usable reference than without one."""
        models = state.get("screen/models")
        return models is None or models.shape[1] == self._examiner.grid.width + self._examiner.angles

    def _examines_everyone(self) -> bool:
        """A secret draw for each round. It saves time where there are many clients."""
        rounds = self._state.get("screen/rounds")
        self._state["screen/rounds"] = rounds = np.ones(1, np.int64) if rounds is None else rounds + 1
        chance = max(_LEAST_SAMPLED, (_ALWAYS_SAMPLED / max(1, self._peers.usual.clients)) ** 2)
        return bool(self._secret.uniform(1, "examined", int(rounds[0]))[0] < chance)

    def _decided(self, case: Case, finding: Finding) -> tuple[Update, Verdict]:
        self._examiner.record(case, finding)
        return case.update, finding.verdict


def _unchecked(grid: Grid, reference: Reference | None, *, private: bool) -> list[str]:
    sentences = []
    if grid.width < FEWEST_CELLS:
        sentences.append(
            f"The model has too few weights (under {FEWEST_CELLS}) for the screen to tell real updates from made-up "
            "ones, so it checks only their size. Use screening.spot_checks."
        )
    elif reference is None:
        sentences.append(
            "There is no reference, so the screen cannot tell whether an update comes from real data. It looks for "
            "zeros, outsize updates, repeats, copies and plain noise. Set data.reference, or pass reference=."
        )
    else:
        sentences += reference.gaps
    if grid.width >= FEWEST_CELLS and grid.shape[0] < _FEWEST_ROWS:
        sentences.append(
            "The model's layers are too narrow for the screen to tell a gradient from noise, so an old update "
            "with noise added may pass. Use screening.spot_checks."
        )
    if private:
        sentences.append(
            "Under [privacy] no update is compared with another client's, so copies and outsize updates (which are "
            "clipped) go unchecked, and the other tests are more lenient."
        )
    return sentences
