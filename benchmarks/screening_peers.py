"""FLTrust and RFFL, in the screen's place. They are for the benchmark only.

Each turns a round's updates into weights with a mean of 1, for updates of one length. With the aggregator `average`
that is exactly its weighted mean; the rest of the learner stays the same. Neither rule pays anyone, so an update
counts as unpaid if the rule gives it no weight.
"""

import numpy as np

from entire.core.weights import Assignment
from entire.ledger.verdicts import Verdict
from entire.screening.update import UpdateScreen
from entire.server.learner import Turn
from entire.torch.fast.trainer_selection import choose_trainer


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


class Weighing(UpdateScreen):
    """A rule that weighs a round's updates. `weigh` gives the weights, and the length that every update is given."""

    unchecked = ()

    def review(self, weights, updates):
        updates = list(updates)
        if not updates:
            return
        changes = [update.content.parameters.astype(np.float64) for update in updates]
        trust, length = self.weigh(weights, [update.client for update in updates], np.array([*map(unit, changes)]))
        for update, change, own in zip(updates, changes, trust, strict=True):
            if own > 0:
                scale = own / trust[trust > 0].mean() * length / (np.linalg.norm(change) or 1)
                yield update, Verdict("passed", scale=float(scale))
            else:
                yield update, Verdict("failed", "it has no weight")


class FLTrust(Weighing):
    """Cao, Fang, Liu and Gong (2021): trust is the clipped cosine with the server's own update on the reference."""

    def __init__(self, learner, config):
        self._trainer = choose_trainer(learner.network, [learner.reference], learner.evaluator.loss, None)
        self._config, self._round = config, 0

    def weigh(self, weights, clients, units):
        self._round += 1
        (root,) = self._trainer.train(weights, self._config.training.local, [Turn(0, Assignment(self._round, None))])
        return np.maximum(0, units @ unit(root.parameters)), np.linalg.norm(root.parameters)


class RFFL(Weighing):
    """Xu and Lyu (2021): a reputation follows the cosine with the aggregate, and a third of the mean removes for good.

    It assumes that everyone takes part in every round, so here a round's cohort plays the federation. Its reward is
    a better or worse model, which has no place where clients are paid, and is left out.
    """

    memory, least = 0.95, 1 / 3
    length = 0.1  # Its γ. The server optimiser normalises the step, so it has no effect.

    def __init__(self, learner, config):
        self._reputations = np.ones(config.market.clients)  # As multiples of the mean.

    def weigh(self, weights, clients, units):
        before = self._reputations[clients]
        present = before > 0
        if present.any():
            cosines = units @ unit(before @ units)
            after = present * np.maximum(0, self.memory * before + (1 - self.memory) * present.sum() * cosines)
            after *= before.sum() / (after.sum() or 1)
            self._reputations[clients] = np.where(after < self.least * after[present].mean(), 0, after)
        return before, self.length


PEERS = {"FLTrust": FLTrust, "RFFL": RFFL}
