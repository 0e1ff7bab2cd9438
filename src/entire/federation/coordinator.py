"""The round loop: invite, train, aggregate, pay. It sees terms and updates, never a cost or any data."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from entire.aggregation.attendance import Attendance
from entire.aggregation.schedules import Schedule
from entire.aggregation.server import NOT_FINITE, Server, StepRule
from entire.arrays import Array
from entire.federation.fleet import Failure, Fleet, Invitation, Reply, Round
from entire.local_work import Assignment, LocalTraining
from entire.randomness import Randomness
from entire.store.ledger import Ledger, RoundRecord
from entire.weights import Shapes, Weights

Evaluator: TypeAlias = Callable[[Weights], Mapping[str, float]]
# Called after each commit with the round, the spend so far in minor units, and any new metrics.
OnRound: TypeAlias = Callable[[int, int, Mapping[str, float]], None]

# A model has diverged when this many clients, over this many rounds, return nothing but NaN.
_DIVERGED_CLIENTS, _DIVERGED_ROUNDS = 10, 3


@dataclass(frozen=True)
class Plan:
    """`cap` is the most that may be paid, in minor units. `draws` decides invitations and noise."""

    rounds: int
    schedule: str
    step: StepRule
    local: LocalTraining
    cap: int | None
    seeds: Randomness
    draws: Randomness
    availability_floor: float = 0.2
    forget_after: int = 5
    evaluate_every: int = 1
    deadline: float = math.inf

    @property
    def private(self) -> bool:
        return self.step.noise > 0


class Coordinator:
    """Runs the rounds that the ledger still lacks. All that it holds is rebuilt from the ledger."""

    def __init__(
        self, plan: Plan, ledger: Ledger, fleet: Fleet, shapes: Shapes, like: Weights, evaluate: Evaluator
    ) -> None:
        self._plan, self._ledger, self._fleet, self._evaluate = plan, ledger, fleet, evaluate
        self._terms = terms = ledger.terms()
        self._positions = {signed.client: position for position, signed in enumerate(terms)}
        self._levels = np.array([signed.participation for signed in terms])
        rewards = np.array([signed.reward for signed in terms])
        self._schedule = Schedule(plan.schedule, self._levels, rewards, plan.draws)
        sizes = np.array([1 if plan.private else signed.examples for signed in terms], dtype=float)
        self.server = Server(plan.step, shapes, like, sizes / sizes.sum(), ledger.state, plan.draws)

        self._attendance = Attendance(len(terms))
        for invited, accepted in ledger.attendance():
            self._attendance.record(invited, accepted)
        # Under privacy the cap counts invitations, so that when it falls depends on the draws alone.
        self._charged_updates = self._attendance.invited if plan.private else self._attendance.accepted
        self._charged = sum(self._earnings(self._charged_updates).values())
        self._spent = sum(self._earnings(self._attendance.accepted).values())

    def run(self, on_round: OnRound = lambda *_: None) -> None:
        ledger = self._ledger
        stop_reason = ledger.fact("stop_reason")
        self._clock = time.perf_counter()
        number = ledger.rounds_completed()
        if not stop_reason:
            self._fleet.confirm(self._terms, dict((ledger.fact("privacy") or {}).get("epsilons", [])))
        while not stop_reason and number < self._plan.rounds:
            number += 1
            invited = self._schedule.invite(number)
            claim = sum(self._instalment(position, self._charged_updates) for position in invited.tolist())
            if self._plan.cap is not None and self._charged + claim > self._plan.cap:
                stop_reason = "budget"
                break
            record = self._run_round(number, invited)
            self._spent += record.pay
            self._charged += claim if self._plan.private else record.pay
            stop_reason = record.stop_reason
            on_round(number, self._spent, record.metrics)
        metrics = self._evaluate(self.server.released) if ledger.fact("metrics") is None else ledger.fact("metrics")
        ledger.finish(stop_reason or "completed", _finite(metrics))
        self._fleet.settle(self._earnings(self._attendance.accepted))

    def _run_round(self, number: int, invited: Array) -> RoundRecord:
        plan, server, attendance = self._plan, self.server, self._attendance
        availability = 1 if plan.private else attendance.availability(invited, plan.availability_floor)
        chances = dict(zip(invited.tolist(), (self._levels[invited] * availability).tolist(), strict=True))

        with self._ledger.round(number, list(chances)) as record:
            clients = [self._terms[position].client for position in chances]
            current = Round(number, record.attempt, clients, server.weights, plan.local, plan.deadline)
            for reply in self._fleet.train(current, self._invitations(number, list(chances))):
                self._receive(reply, record, chances)
            for position in chances.keys() - record.outcomes.keys():
                record.outcomes[position] = ("missed", "no reply in time", 0)

            advanced = server.advance(number, lambda weights: self._measure(weights, record))
            if not advanced or self._nothing_but_nan(record):
                record.stop_reason = "diverged"
            attendance.record(invited, np.array(record.accepted, dtype=int))
            for position in invited[attendance.misses_in_a_row[invited] == plan.forget_after].tolist():
                server.aggregator.forget(position)
            before, self._clock = self._clock, time.perf_counter()
            record.seconds = self._clock - before
        return record

    def _invitations(self, number: int, invited: list[int]) -> Iterator[Invitation]:
        """Made one at a time, since each may carry a correction as large as the model."""
        for position in invited:
            terms = self._terms[position]
            seed = self._plan.seeds.seed("local training", number, position)
            earned = terms.earned(int(self._attendance.accepted[position]))
            yield Invitation(terms.client, earned, Assignment(seed, self.server.aggregator.correction(position)))

    def _receive(self, reply: Reply, record: RoundRecord, chances: Mapping[int, float]) -> None:
        position = self._positions.get(reply.client, -1)
        if reply.round < record.number:
            record.refusals.append((reply.client, "late"))
        elif reply.round > record.number or reply.attempt > record.attempt or position not in chances:
            record.refusals.append((reply.client, "uninvited"))
        elif reply.attempt < record.attempt:
            record.refusals.append((reply.client, "void"))
        elif position in record.outcomes:
            record.refusals.append((reply.client, "duplicate"))
        elif isinstance(reply.content, Failure):
            record.outcomes[position] = (reply.content.outcome, reply.content.reason, 0)
        elif flaw := self.server.flaw(reply.content):
            record.outcomes[position] = ("rejected", flaw, 0)
        else:
            self.server.add(position, reply.content, chances[position])
            record.outcomes[position] = (
                "accepted",
                None,
                self._instalment(position, self._attendance.accepted),
            )

    def _measure(self, weights: Weights, record: RoundRecord) -> bool:
        """Evaluate if it is due, and say whether the model still gives a finite loss."""
        if record.number % self._plan.evaluate_every and record.number < self._plan.rounds:
            return True
        metrics = self._evaluate(weights)
        record.metrics = _finite(metrics)
        return math.isfinite(metrics.get("loss", 0))

    def _nothing_but_nan(self, record: RoundRecord) -> bool:
        """Finite weights can be so large that no client can train them. One faulty client is not that."""
        if self._plan.private:
            return False  # Stopping on what clients return would leak it.
        streak = self._ledger.fact("nan_streak")
        failed = [position for position, (_, reason, _) in record.outcomes.items() if reason == NOT_FINITE]
        if streak and record.accepted:
            self._ledger.set_fact("nan_streak", None)
        if record.accepted or not failed:
            return False
        clients, rounds = streak or ([], 0)
        clients, rounds = sorted({*clients, *failed})[:_DIVERGED_CLIENTS], rounds + 1
        self._ledger.set_fact("nan_streak", [clients, rounds])
        return bool(rounds >= _DIVERGED_ROUNDS and len(clients) >= min(_DIVERGED_CLIENTS, len(self._terms)))

    def _instalment(self, position: int, updates: Array) -> int:
        terms, done = self._terms[position], int(updates[position])
        return terms.earned(done + 1) - terms.earned(done)

    def _earnings(self, updates: Array) -> dict[str, int]:
        return {terms.client: terms.earned(done) for terms, done in zip(self._terms, updates.tolist(), strict=True)}


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
