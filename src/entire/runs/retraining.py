"""Train a simulation's model again, in memory, on the rounds that its ledger records."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.state import Scope
from entire.core.weights import Assignment, Weights
from entire.ledger import entries
from entire.ledger.books import Books
from entire.runs.job import Job
from entire.runs.resuming import stored_settings
from entire.runs.starting import carry_model
from entire.screening.update import Update
from entire.server.coordinator import arrival_chance, signed_columns
from entire.server.draws import Draws
from entire.server.fleet import Invitation, Round
from entire.server.global_model import GlobalModel, initial_state
from entire.server.method import Method
from entire.server.period_evaluation import PeriodEvaluator
from entire.server.selection import keep_best, keep_instead, kept_weights


class _Memory(dict[str, Array]):
    def __setitem__(self, name: str, array: Array) -> None:
        super().__setitem__(name, np.array(array))

    def drop(self, prefix: str) -> None:
        for name in [name for name in self if name.startswith(prefix)]:
            del self[name]


class Retraining:
    """Every client but the one that it does `without` works in the same rounds as it did, with the same draws.

    Verdicts stand, and each period keeps the round that it kept. A client that has no data now is left out too.
    Any `luck` but 0 takes those rounds in another order, each with its own batches, and draws other splits.
    """

    def __init__(self, job: Job, history: Sequence[entries.Posted], without: str | None = None, luck: int = 0) -> None:
        self._job, self._history, self._books, self._state = job, history, Books(), _Memory()
        self._clients = {client for client in job.clients if client != without}
        self._luck, self._stand_ins = luck, dict(_shuffled_rounds(history, luck)) if luck else {}
        closes = (one.entry for one in history if isinstance(one.entry, entries.PeriodClosed))
        self._best_rounds = {closed.best_round for closed in closes}

    def weights(self) -> Weights:
        """Of the last period's close."""
        books, state = self._books, self._state
        with self._job.fleet.training(Scope(state, "fleet")):
            for posted in self._history:
                if isinstance(entry := posted.entry, entries.RoundEnded):
                    self._train(entry.round, self._stand_ins.get(entry.round, entry))
                books.add(posted)
                self._follow(entry)
        return kept_weights(state, self._job.learner.layout.buffers)

    def _follow(self, entry: entries.Entry) -> None:
        books, learner, members = self._books, self._job.learner, self._books.members
        match entry:
            case entries.SignedUp():
                self._config = config = stored_settings(books, self._job.config)
                if books.period.number == 1:
                    self._state.update(initial_state(learner.first_weights(config)))
                else:
                    carry_model(config, books, self._state, learner)
                self._take_terms()
            case entries.Left():
                self._take_terms()
            case entries.RoundEnded():
                for index in sorted(index for group in entry.unpaid for index in group.indexes):
                    if members[index].misses_in_a_row == self._config.training.forget_after:
                        self._model.forget(index)
            case entries.Suspended() | entries.Ruling() if members[entry.index].suspended and not books.period.closed:
                self._model.forget(entry.index)
            case entries.PeriodClosed() if self._config.training.personalise:
                evaluator = PeriodEvaluator(learner, self._job.fleet, self._config, books)
                kept = kept_weights(self._state, learner.layout.buffers)
                keep_instead(self._state, evaluator.centred(kept, self._clients)[0])

    def _take_terms(self) -> None:
        books, config, method = self._books, self._config, Method.of(self._config)
        examples = signed_columns(books)[2] * [member.client in self._clients for member in books.members]
        self._is_idle = not examples.any()
        self._draws = Draws(config, method.privacy, books, Randomness.from_seed(config.seed))
        learner, examples = self._job.learner, examples + self._is_idle
        self._model = GlobalModel(method, config.training, learner, examples, self._state, self._luck)
        self._model.reweigh()

    def _train(self, number: int, ended: entries.RoundEnded) -> None:
        if ended.stop_reason == "diverged" or self._is_idle:
            return
        books, model, training = self._books, self._model, self._config.training
        failed = {index for indexes in (ended.verdicts.failed if ended.verdicts else {}).values() for index in indexes}
        working = {books.members[index].client: index for index in ended.delivered}
        working = {client: index for client, index in working.items() if client in self._clients}
        invitations = (
            Invitation(client, Assignment(self._draws.local_seed(ended.round, index), model.correction(index)))
            for client, index in working.items()
        )
        current = Round(ended.round, ended.attempt, list(working), model.weights, training.local, 0)
        for reply in self._job.fleet.train(current, invitations):
            index, update = working[reply.client], reply.content
            if isinstance(update, Weights) and index not in failed and not model.flaw(update):
                own = Update(index, update, model.correction(index), books.members[index].examples).content
                model.add(index, own, arrival_chance(books.members[index], training))
        if model.advance(number, self._draws.noise):
            model.keep()
        else:
            model.take_back()
        if number in self._best_rounds:
            keep_best(self._state, model.released)


def _shuffled_rounds(history: Sequence[entries.Posted], luck: int) -> Iterator[tuple[int, entries.RoundEnded]]:
    """Each round's number, and another round of the same stretch, in which no client came or went."""
    rng, kinds = np.random.default_rng(luck), entries.SignedUp | entries.Left | entries.Suspended | entries.Ruling
    events = (one.entry for one in history if isinstance(one.entry, entries.RoundEnded | kinds))
    for _, stretch in groupby(events, type):
        rounds = [one for one in stretch if isinstance(one, entries.RoundEnded) and one.stop_reason != "diverged"]
        yield from ((one.round, rounds[place]) for one, place in zip(rounds, rng.permutation(len(rounds)), strict=True))
