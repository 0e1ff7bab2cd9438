"""Held pay under any verdicts and rulings, against a plain count of who did what."""

import tempfile
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import entire
from entire.config.loading import changed
from entire.core.weights import Weights
from entire.ledger import entries
from entire.ledger.bookkeeper import keeping_books
from entire.ledger.holds import Holds
from entire.ledger.journal import create_ledger
from entire.ledger.rulings import rule
from entire.ledger.verdicts import Verdict
from entire.ledger.verification import verify
from entire.screening.update import UpdateScreen
from entire.server.coordinator import Coordinator, UpdateChecks
from entire.server.global_model import initial_state
from support import ScriptedFleet, VectorLearner, opening, simple_config, simple_terms

OUTCOMES = {"p": "passed", "f": "failed", "a": "abstained"}


class ScriptedScreen(UpdateScreen):
    """Each client's verdicts as letters, of which the last repeats."""

    def __init__(self, scripts):
        self.scripts, self.given = scripts, defaultdict(str)

    def review(self, weights, updates):
        for update in updates:
            script, so_far = self.scripts[update.client], len(self.given[update.client])
            letter = script[min(so_far, len(script) - 1)]
            self.given[update.client] += letter
            yield update, Verdict(OUTCOMES[letter], "it is scripted" if letter == "f" else None)


def play(folder, scripts, rounds, *, cap=None, price=Fraction(10**6), rulings=None, aggregator="unbiased", **screening):
    """`rulings` are made from outside after the given rounds, as `entire rule` would."""
    config = changed(simple_config(rounds, aggregator), {"screening": screening})
    signed, screen = simple_terms([1] * len(scripts), price=price), ScriptedScreen(scripts)
    fleet, statements = ScriptedFleet(lambda client, current: np.eye(len(scripts))[int(client)]), []
    create_ledger(folder, [*opening(rounds, cap), signed], initial_state(Weights(np.zeros(len(scripts)))))

    def after(ended):
        for client, decision in (rulings or {}).get(ended.round, []):
            if entire.statement(folder).clients[client].held:
                rule(folder, str(client), decision, "a test")
        statements.append(entire.statement(folder))

    with keeping_books(folder) as keeper:
        keeper.ledger._connection.execute("PRAGMA synchronous = OFF")
        learner = VectorLearner({"w": (len(scripts),)})
        coordinator = Coordinator(config, keeper, fleet, learner, UpdateChecks(screen), None)
        stop_reason = coordinator.run(after)
        with keeper.transaction():
            Holds(keeper, config.screening).at_close(None)
            keeper.post(entries.PeriodClosed(stop_reason=stop_reason, metrics={}))
    return [*statements, entire.statement(folder)], screen, fleet, coordinator.model.weights.parameters


def money(statement):
    return [(one.earned, one.held, one.forfeited, one.status) for one in statement.clients]


def test_passes_release_what_failures_hold_and_repeated_failure_suspends(tmp_path):
    statements, _, fleet, model = play(tmp_path, ["p", "pffpp", "f", "pppppppppf"], 10)
    assert [(one.clients[1].earned, one.clients[1].held) for one in statements[:5]] == [
        (1, 0),
        (1, 1),
        (1, 2),
        (1, 3),
        (5, 0),
    ]
    assert money(statements[-2])[3] == (9, 1, 0, "active")
    suspended = statements[-1].clients[2]
    assert money(statements[-1]) == [
        (10, 0, 0, "active"),
        (10, 0, 0, "active"),
        (0, suspended.invited, 0, "suspended"),
        (10, 0, 0, "active"),
    ]
    assert (suspended.invited < 10, "it is scripted" in suspended.held_for) == (True, True)
    assert fleet.notices == [("suspended", ["2"])]
    # Failed updates are missing from the model, and do not raise the weight of the later ones.
    np.testing.assert_allclose(4 * model, [10, 8, 0, 9])


def test_a_client_whose_every_update_failed_is_not_paid_at_the_close(tmp_path):
    statements, *_, model = play(tmp_path, ["f", "f"], 4)
    assert (money(statements[-1]), model.tolist()) == ([(0, 4, 0, "active")] * 2, [0, 0])


def test_a_suspension_drops_the_stored_update(tmp_path):
    *_, short = play(tmp_path, ["p", "pf"], 12, aggregator="memory")
    (tmp_path / "longer").mkdir()
    *_, long = play(tmp_path / "longer", ["p", "pf"], 15, aggregator="memory")
    np.testing.assert_allclose(long - short, [1.5, 0])


def test_a_release_during_the_run_lets_a_client_back_in_and_a_forfeit_does_not(tmp_path):
    statements, *_ = play(tmp_path, ["ffffffp"] * 2, 10, rulings={8: [(0, "release"), (1, "forfeit")]})
    before = statements[6].clients[0].held
    assert money(statements[-1]) == [(before + 2, 0, 0, "active"), (0, 0, before, "suspended")]


@pytest.mark.slow
@given(
    scripts=st.lists(st.text("ppfffa", min_size=1, max_size=14), min_size=1, max_size=4),
    rulings=st.dictionaries(
        st.integers(1, 14), st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["release", "forfeit"])), max_size=2)
    ),
    cap=st.integers(1, 200),
    spot_checks=st.integers(0, 1),
)
def test_earned_held_and_forfeited_add_up_to_the_work_and_never_pass_the_budget(scripts, rulings, cap, spot_checks):
    rulings = {at: [(client % len(scripts), decision) for client, decision in own] for at, own in rulings.items()}
    with tempfile.TemporaryDirectory() as folder:
        arguments = {"cap": cap, "price": Fraction(10, 3), "rulings": rulings, "spot_checks": spot_checks}
        statements, screen, *_ = play(Path(folder), scripts, 14, **arguments)
        assert verify(Path(folder)).holds
    for before, after in zip(statements[:1] + statements, statements, strict=False):
        assert after.spent + after.held + after.forfeited <= after.budget
        assert all(early.earned <= late.earned for early, late in zip(before.clients, after.clients, strict=True))
    ruled = {(client, decision) for own in rulings.values() for client, decision in own}
    for index, account in enumerate(statements[-1].clients):
        assert (account.earned + account.held + account.forfeited) * 10**6 == len(screen.given[index]) * 10 // 3
        assert not account.forfeited or (index, "forfeit") in ruled
        if spot_checks:
            assert not account.earned or (index, "release") in ruled
        elif "f" not in screen.given[index]:
            assert not account.held
