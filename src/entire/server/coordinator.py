"""The round loop: invite, train, screen, aggregate, pay. It sees terms and updates, never a cost or any data."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from entire.config.resolved import ResolvedConfig, ResolvedTraining
from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.weights import Assignment, Weights
from entire.evaluation.metrics import finite
from entire.ledger.bookkeeper import Bookkeeper
from entire.ledger.books import Books
from entire.ledger.entries import Invited, Refusal, RefusalReason, RoundEnded, StopAsked, StopReason
from entire.ledger.members import Member
from entire.ledger.paymaster import Failure, Paymaster, RoundRecord
from entire.screening.samples import Reservoir, Sample
from entire.screening.update import Update, UpdateScreen
from entire.server.departures import departure
from entire.server.draws import Draws, wait_for_turn
from entire.server.fleet import Fleet, Invitation, Reply, Round
from entire.server.global_model import GlobalModel
from entire.server.intake import Intake
from entire.server.learner import NOT_FINITE, Learner
from entire.server.method import Method
from entire.server.period_evaluation import PeriodEvaluator
from entire.server.selection import PREFIX, Selection

_SILENT = Failure("missed", "no reply in time")
# A model has diverged when this many clients, over this many rounds, return nothing but NaN.
_CLIENTS, _ROUNDS = 10, 3


@dataclass(frozen=True)
class UpdateChecks:
    """How updates are checked for real work: a screen, and a sample of them kept for spot checks."""

    screen: UpdateScreen | None = None
    reservoir: Reservoir | None = None


@dataclass
class _Ahead:
    """The next round as it looks before this one is committed. The fleet may have begun on it."""

    drawn: list[int]
    likely: Invited
    intake: Intake
    replies: Iterator[Reply] | None = None


class Coordinator:
    """Runs the rounds that the open period still lacks. All that it holds is rebuilt from the ledger.

    `secret` decides the draws that nobody may foresee.
    """

    def __init__(
        self,
        config: ResolvedConfig,
        keeper: Bookkeeper,
        fleet: Fleet,
        learner: Learner,
        checks: UpdateChecks,
        secret: Randomness,
    ) -> None:
        self._screen, self._reservoir = checks.screen, checks.reservoir
        self._config, self._training, self._local = config, config.training, config.training.local
        self._keeper, self._books, self._fleet = keeper, keeper.books, fleet
        self._evaluator = PeriodEvaluator(learner, fleet, config, keeper.books)
        self._method = method = Method.of(config, keeper.books.period.opened.noise)
        self._draws = Draws(config, method.privacy, keeper.books, secret)
        self._paymaster = Paymaster(
            keeper, config.screening, charges_invitations=not method.privacy.may_react_to_replies
        )
        self._learner, self._selection, self._forfeits_seen = learner, Selection(config, keeper.ledger.state), 0
        self._take_terms()

    def _take_terms(self) -> None:
        levels, rewards, examples = signed_columns(self._books)
        self._method.schedule.start(levels, rewards)
        self.model = GlobalModel(self._method, self._training, self._learner, examples, self._keeper.ledger.state)
        self._signed = int(np.count_nonzero(levels))
        self._ahead: _Ahead | None = None

    def _let_go(self) -> None:
        """Under privacy, weights and levels are fixed with the noise. There a leaver is one more dropout."""
        departed = self._fleet.departed() if self._method.privacy.may_react_to_replies else ()
        indexes = sorted(self._books.indexes[client] for client in departed)
        if not indexes:
            return
        with self._keeper.transaction() as books:
            self._keeper.post(departure(books, indexes, self._config, self._method.schedule))
            if all(member.left for member in books.members):
                self._keeper.post(StopAsked())
            else:
                self._take_terms()
                self.model.reweigh()

    def run(self, on_round: Callable[[RoundEnded], None] = lambda _: None) -> StopReason:
        """`on_round` is called after each commit."""
        books, period = self._books, self._books.period
        self._clock = time.perf_counter()
        if not (period.stop_reason or period.stop_asked):
            self._fleet.confirm({member.client: member.terms for member in books.members if not member.left})
        while not period.stop_reason and books.rounds_completed < period.last_round:
            self._clock += wait_for_turn(self._keeper, self._config.federation.round_every)
            self._let_go()
            drawn = self._ahead.drawn if self._ahead else self._draw(books.rounds_completed + 1)
            record = self._paymaster.open_round(drawn)
            if not isinstance(record, RoundRecord):
                return record
            advanced = self._train(record)
            try:
                if advanced and record.invited.round < period.last_round:
                    self._look_ahead(record.invited.round + 1)
            finally:  # The work is done, whatever becomes of the next round.
                self._conclude(record, advanced=advanced)
                self._commit(record)
            on_round(period.rounds[-1])
        return period.stop_reason or "completed"

    def _draw(self, round_number: int) -> list[int]:
        return list(self._method.invite(self._draws.invitations(self.model.weights), round_number).tolist())

    def _look_ahead(self, round_number: int) -> None:
        """So that simulated clients need not wait for the evaluation and the commit."""
        drawn = self._draw(round_number)
        likely = Invited(round=round_number, attempt=1, indexes=self._paymaster.invitable(drawn))
        intake = Intake(self.model, self._screen, self._books)
        replies = self._fleet.train_ahead(self._round(likely), self._invitations(likely, intake))
        self._ahead = _Ahead(drawn, likely, intake, replies)

    def _replies(self, invited: Invited) -> tuple[Iterator[Reply], Intake]:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.replies and ahead.likely == invited:
            return ahead.replies, ahead.intake
        intake = Intake(self.model, self._screen, self._books)
        return self._fleet.train(self._round(invited), self._invitations(invited, intake)), intake

    def _round(self, invited: Invited) -> Round:
        clients = [self._books.members[index].client for index in invited.indexes]
        deadline = self._config.federation.round_seconds
        return Round(invited.round, invited.attempt, clients, self.model.weights, self._local, deadline)

    def _train(self, record: RoundRecord) -> bool:
        """Says whether the model has advanced."""
        invited = record.invited
        chances = {index: arrival_chance(self._books.members[index], self._training) for index in invited.indexes}
        updates = self._well_formed(*self._replies(invited), record, chances)
        for update, scale in self._screened(updates, record):
            self.model.add(update.client, update.content, chances[update.client], scale)
        for index in chances.keys() - record.delivered:
            record.failures.setdefault(index, _SILENT)
        return self.model.advance(invited.round, self._draws.noise, by_step=self._draws.are_keyed)

    def _conclude(self, record: RoundRecord, *, advanced: bool) -> None:
        """Keep the step unless the model has diverged by it."""
        if not (advanced and self._measure(record)):
            self.model.take_back()
            record.stop_reason = "diverged"
            return
        self.model.keep()
        reacts = self._method.privacy.may_react_to_replies
        if reacts and nothing_but_nan(record, self._books.period.rounds, self._signed):
            record.stop_reason = "diverged"
        elif self._training.selects and self._is_due(record.invited.round):
            self._select(self._evaluator.validate(self.model.released), record)

    def _select(self, metrics: Mapping[str, float], record: RoundRecord) -> None:
        number = record.invited.round
        record.metrics = {PREFIX + name: value for name, value in finite(metrics).items()} | record.metrics
        if self._selection.consider(number, self.model.released, metrics) and number < self._books.period.last_round:
            record.stop_reason = "converged"

    def _is_due(self, round_number: int) -> bool:
        in_period = round_number - self._books.period.rounds_before
        return not in_period % self._training.evaluate_every or round_number == self._books.period.last_round

    def _commit(self, record: RoundRecord) -> None:
        with self._keeper.transaction() as books:
            before, self._clock = self._clock, time.perf_counter()
            record.seconds = self._clock - before
            suspended = self._paymaster.end_round(record)
            for index in sorted(record.failures):
                if books.members[index].misses_in_a_row == self._training.forget_after:
                    self._forget(index)
            # A forfeit comes from another process, and suspends too.
            ruled = [index for index in books.forfeits[self._forfeits_seen :] if books.members[index].suspended]
            self._forfeits_seen = len(books.forfeits)
            for index in [*suspended, *ruled]:
                self._forget(index)
        if suspended:
            self._fleet.notify("suspended", [books.members[index].client for index in suspended])
        if self._fleet.is_real and self._method.privacy.may_react_to_replies:  # Its timing tells the cohort's size.
            # The next invitation brings a receipt too.
            soon = self._ahead.likely.indexes if self._ahead and not self._config.federation.round_every else ()
            waiting = sorted(record.delivered.difference(soon))
            self._fleet.notify("committed", [books.members[index].client for index in waiting])

    def _forget(self, index: int) -> None:
        self.model.forget(index)
        if self._ahead:
            self._ahead.replies = None  # Their corrections are out of date.

    def _invitations(self, invited: Invited, intake: Intake) -> Iterator[Invitation]:
        """Made one at a time, since each may carry a correction as large as the model."""
        for index in invited.indexes:
            member, correction = self._books.members[index], self.model.correction(index)
            assignment = Assignment(self._draws.local_seed(invited.round, index), correction)
            digest = intake.commitments.get(member.client) if self._config.screening.spot_checks else None
            checked_on = (digest, member.examples) if digest else None
            yield Invitation(member.client, assignment, checked_on, intake.early(index, correction))

    def _well_formed(
        self, replies: Iterable[Reply], intake: Intake, record: RoundRecord, chances: Mapping[int, float]
    ) -> Iterator[Update]:
        for reply in replies:
            index = self._books.indexes.get(reply.client, -1)
            if reason := _refusal(reply, record, index, chances):
                record.refusals.append(Refusal(client=reply.client, reason=reason))
            elif isinstance(reply.content, Failure):
                record.failures[index] = reply.content
            elif isinstance(taken := intake.take(index, reply.content), Failure):
                record.failures[index] = taken
            else:
                record.delivered.add(index)
                self._sample(record.invited.round, taken, reply.content)
                yield taken

    def _sample(self, round_number: int, update: Update, sent: Weights) -> None:
        if self._reservoir:
            assignment = Assignment(self._draws.local_seed(round_number, update.client), update.correction)
            sample = Sample(round_number, self.model.weights, assignment, sent)
            self._reservoir.consider(update.client, len(self._books.members[update.client].rulings), sample)

    def _screened(self, updates: Iterable[Update], record: RoundRecord) -> Iterator[tuple[Update, float]]:
        """Those that enter the model, each with its scale."""
        if self._screen is None:
            yield from ((update, 1.0) for update in updates)
            return
        for update, verdict in self._screen.review(self.model.weights, updates):
            record.verdicts[update.client] = verdict
            if not verdict.failed:
                yield update, verdict.scale

    def _measure(self, record: RoundRecord) -> bool:
        """Evaluate if it is due, and say whether the model still gives a finite loss."""
        if not self._is_due(record.invited.round):
            return True
        metrics = self._evaluator.measure(self.model.released)
        record.metrics = finite(metrics)
        return math.isfinite(metrics.get("loss", 0))


def arrival_chance(member: Member, training: ResolvedTraining) -> float:
    """That this invitee's update is here. The floor bounds the weight of a client that returns."""
    availability = (member.delivered + 1) / (member.invited + 1)
    return member.terms.participation * max(availability, training.availability_floor)


def signed_columns(books: Books) -> Array:
    """Each client's level, reward and examples in the latest period, which are 0 if it has left."""
    rows = [
        (0, 0, 0) if member.left else (member.terms.participation, member.terms.reward, member.examples)
        for member in books.members
    ]
    return np.array(rows, dtype=float).T.copy()


def _refusal(reply: Reply, record: RoundRecord, index: int, chances: Mapping[int, float]) -> RefusalReason | None:
    invited = record.invited
    if reply.round < invited.round:
        return "late"
    if reply.round > invited.round or reply.attempt > invited.attempt or index not in chances:
        return "uninvited"
    if reply.attempt < invited.attempt:
        return "void"
    return "duplicate" if index in record.delivered or index in record.failures else None


def nothing_but_nan(record: RoundRecord, earlier: Sequence[RoundEnded], clients: int) -> bool:
    """Finite weights can be so large that no client can train them. One faulty client is not that."""
    failed = {index for index, failure in record.failures.items() if failure.reason == NOT_FINITE}
    if record.delivered or not failed:
        return False
    rounds = 1
    for ended in reversed(earlier):
        if ended.delivered or (rounds >= _ROUNDS and len(failed) >= _CLIENTS):
            break
        then = {index for group in ended.unpaid if group.reason == NOT_FINITE for index in group.indexes}
        failed, rounds = failed | then, rounds + bool(then)
    return rounds >= _ROUNDS and len(failed) >= min(_CLIENTS, clients)
