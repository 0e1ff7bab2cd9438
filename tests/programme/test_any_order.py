"""Any order of an operator's commands, once calmly and once with crashes, gives the same sound books."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import entire
from entire.ledger import journal as ledger
from entire.ledger import rulings
from programmes import accounts, assert_files_add_up_to_paid, assert_no_period_passes_its_budget, period

WORLD = {"rounds": 5, "availability": 0.8, "cheats": {"zero": 0.25}, "resume": True}
crashes = st.integers(1, 8)
lengths = st.sampled_from([1, 3, None, None])


class Crash(BaseException):
    """Nothing handles it, as nothing handles a kill."""


def crash_at(step, command):
    """A step is the start of a transaction, the moment after its commit, or a file's renaming."""
    steps = iter(range(1, 10**6))

    def counted(real):
        def call(*arguments, **keywords):
            if next(steps) == step:
                raise Crash
            return real(*arguments, **keywords)

        return call

    with (
        mock.patch.multiple(ledger, begin_writing=counted(ledger.begin_writing), witness=counted(ledger.witness)),
        mock.patch.object(os, "replace", counted(os.replace)),
        suppress(Crash, entire.EntireError),
    ):
        command()


class Operator(RuleBasedStateMachine):
    """She does not look before she types, so many commands are refused. Those must change nothing."""

    def __init__(self):
        super().__init__()
        self.place = Path(tempfile.mkdtemp())
        self.calm, self.rough = self.place / "calm", self.place / "rough"
        self.money, self.payouts, self.before = 0, 0, {}

    def both(self, command, crash):
        before = entire.statement(self.calm) if self.calm.exists() else None
        crash_at(crash, lambda: command(self.rough))
        with suppress(entire.EntireError):
            command(self.rough)
        try:
            command(self.calm)
        except entire.EntireError:
            assert entire.statement(self.calm) == before
            return False
        return True

    def train(self, call, length, crash):
        """With a `length`, Ctrl-C comes once so many more rounds are committed."""
        last = (entire.statement(self.calm).rounds_completed if self.calm.exists() else 0) + (length or 10**6)

        def on_round(progress):
            if progress.round == last:
                raise KeyboardInterrupt

        def command(out):
            if not (out / "ledger.sqlite").exists() or entire.statement(out).rounds_completed < last:
                with suppress(KeyboardInterrupt):
                    period(out, *call, on_round=on_round, **WORLD)

        return self.both(command, crash)

    @initialize(length=lengths, crash=crashes)
    def run(self, length, crash):
        self.call, self.money = (1, "abcd", 30), 30
        assert self.train(self.call, length, crash)

    @rule(length=lengths, crash=crashes)
    def resume(self, length, crash):
        assert self.train(self.call, length, crash)

    @rule(names=st.sets(st.sampled_from("abcdef"), min_size=3), money=st.sampled_from([0, 7, 30]), at=st.data())
    def extend(self, names, money, at):
        call, finished = (self.call[0] + 1, sorted(names), money), entire.statement(self.calm).finished
        if self.train(call, at.draw(lengths), at.draw(crashes)):
            assert finished
            self.call, self.money = call, self.money + money

    @rule(crash=crashes)
    def stop(self, crash):
        assert self.both(entire.stop, crash)
        assert entire.statement(self.calm).finished

    @rule(crash=crashes)
    def pay(self, crash):
        self.payouts += 1
        assert self.both(lambda out: entire.pay(out, f"{out}-{self.payouts}.csv"), crash)
        assert entire.statement(self.calm).due == 0

    @rule(decision=st.sampled_from(["release", "forfeit"]), crash=crashes)
    def decide(self, decision, crash):
        name = max(accounts(self.calm).values(), key=lambda account: account.held).client
        self.both(lambda out: rulings.rule(out, name, decision, "checked"), crash)

    @invariant()
    def the_books_are_the_same_and_sound(self):
        statement, now = entire.statement(self.rough), accounts(self.rough)
        assert statement == entire.statement(self.calm)
        assert (statement.budget, statement.periods) == (self.money, self.call[0])
        assert statement.spent + statement.held + statement.forfeited + statement.left == self.money
        assert all(now[name].earned >= old.earned and now[name].paid >= old.paid for name, old in self.before.items())
        assert_files_add_up_to_paid(self.rough, self.place.glob("rough-*.csv"))
        assert_no_period_passes_its_budget(self.rough)
        self.before = now

    def teardown(self):
        shutil.rmtree(self.place)


@pytest.mark.parametrize("examples", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_any_order_of_commands(examples):
    few = settings(max_examples=examples, stateful_step_count=12, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Operator, settings=few)
