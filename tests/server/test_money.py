from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binom

from entire import Market, design, statement
from entire.config.loading import build_config
from entire.contracts.mechanisms import MECHANISMS
from entire.contracts.money import budget_units
from entire.core.weights import Weights
from entire.ledger.paymaster import Failure
from entire.server.fleet import Answer, Reply
from entire.server.offer import make_offer
from entire.server.signup import Registrar
from entire.simulation.fleet import Population, SimulatedFleet
from support import ScriptedFleet, coordinate, posted, random_market, simple_config, simple_terms


class UnrulyFleet(ScriptedFleet):
    """Replies come late, twice, shuffled, and from clients that were not invited or never signed."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.held, self.in_time, self.strays = rng, [], [], 0

    def train(self, current, invitations):
        replies = list(super().train(current, invitations))
        late, punctual = self.held, [reply for reply in replies if self.rng.random() < 0.8]
        self.held = [reply for reply in replies if not any(reply is other for other in punctual)]
        others = ["stranger", *(client for client in list(self.confirmed)[:3] if client not in current.clients)]
        uninvited = [Reply(client, current.number, current.attempt, Weights(np.ones(2))) for client in others]
        strays = [*late, *punctual[:2], *uninvited]
        self.in_time += [reply.client for reply in punctual]
        self.strays += len(strays)
        sent = [*punctual, *strays]
        return (sent[index] for index in self.rng.permutation(len(sent)))


@pytest.mark.slow
@pytest.mark.parametrize("unruly", [False, True])
def test_money_is_right_over_five_hundred_random_markets(tmp_path, unruly):
    rng, mechanisms = np.random.default_rng(unruly), sorted(MECHANISMS.keys() - {"full"})
    runs = capped = 0
    while runs < 500:
        market = random_market(rng, 5, clients=int(rng.integers(2, 25)))
        budget, rounds = market.full_budget * rng.uniform(0.02, 1.1), int(rng.integers(2, 12))
        menu = design(market, budget, mechanisms[runs % 6])
        costs = rng.choice(market.costs, market.clients, p=market.shares)
        population = Population([str(n) for n in range(market.clients)], costs, [1] * market.clients)
        schedule = ["independent", "systematic"][runs // 6 % 2]
        config = build_config(
            {"contracts": {"budget": budget}, "training": {"rounds": rounds, "schedule": schedule}}, tmp_path
        )
        asked = SimulatedFleet(population, None)
        offer = make_offer(config, menu, menu).addressed_to(asked.profiles())
        answers = list(asked.offer(offer))
        if not any(answer.participation for answer in answers):
            continue
        runs += 1
        signed = Registrar(config, menu).sign_up(answers, offer).signed
        fleet = UnrulyFleet(rng) if unruly else ScriptedFleet()
        plan = simple_config(rounds, seed=runs, schedule=schedule)
        result, _ = coordinate(tmp_path, signed, plan, fleet, cap=budget_units(budget, 6))
        (tmp_path / "ledger.sqlite").unlink()

        capped += result.stop_reason == "budget"
        assert Fraction(result.spent) <= Fraction(budget)
        assert sum(account.earned for account in result.statement.clients) == result.spent
        assert result.refused == (fleet.strays if unruly else 0)
        in_time = fleet.in_time if unruly else [invitation.client for invitation in fleet.told]
        for account in result.statement.clients:
            level, done = account.participation, account.delivered
            assert done == in_time.count(account.client)
            assert -1e-9 <= done * account.reward / (level * rounds) - float(account.earned) <= 1e-6
            borne = done * costs[int(account.client)] * level ** (market.cost_exponent - 1) / rounds
            assert market.sensitivity * (float(account.earned) + 1e-6) >= borne * (1 - 1e-8)
    assert capped <= binom.ppf(0.999, runs, 0.01)


def test_the_cap_ends_a_run_before_the_round_that_would_not_fit(tmp_path):
    result, weights = coordinate(tmp_path, simple_terms([1, 1]), simple_config(10), ScriptedFleet(), cap=25)
    assert (result.stop_reason, result.rounds_completed, result.spent * 10**6) == ("budget", 3, 20)
    assert weights.parameters == pytest.approx([3, 3])


@pytest.mark.parametrize(
    "bad", [[np.nan, 0], [np.inf, 0], [1, 2, 3], Weights(np.ones(2, int)), Weights(np.ones(2), {"x": np.ones(1)})]
)
def test_a_malformed_update_is_rejected_unpaid_and_counted(tmp_path, bad):
    fleet = ScriptedFleet(lambda client, _: bad if client == "0" else [1, 1])
    result, weights = coordinate(tmp_path, simple_terms([1, 1]), simple_config(6), fleet)
    assert [(one.rejected, one.earned * 10**6) for one in result.statement.clients] == [(6, 0), (0, 20)]
    assert (result.stop_reason, result.rejected, result.unspent_by_dropouts * 10**6) == ("completed", 6, 20)
    assert weights.parameters == pytest.approx([3, 3])


def test_a_round_cut_short_is_repeated_and_its_first_attempt_is_void(tmp_path):
    class Crashing(ScriptedFleet):
        def train(self, current, invitations):
            for reply in super().train(current, invitations):
                yield reply
                if current.number == 3:
                    raise KeyboardInterrupt

    class Echoing(ScriptedFleet):
        def train(self, current, invitations):
            for reply in super().train(current, invitations):
                if current.attempt > 1:
                    yield replace(reply, attempt=1, content=Weights(np.full(2, 99.0)))
                yield reply

    terms, plan = simple_terms([1, 0.6, 1]), simple_config(5, "memory")
    first, second = Crashing(), Echoing()
    with pytest.raises(KeyboardInterrupt):
        coordinate(tmp_path / "cut", terms, plan, first)
    assert (statement(tmp_path / "cut").rounds_completed, statement(tmp_path / "cut").finished) == (2, False)
    resumed, weights = coordinate(tmp_path / "cut", terms, plan, second)
    whole, expected = coordinate(tmp_path / "whole", terms, plan, ScriptedFleet())
    assert (second.rounds[0].attempt, second.rounds[0].clients) == (2, first.rounds[-1].clients)
    assert (resumed.statement, weights.parameters.tolist()) == (whole.statement, expected.parameters.tolist())
    ended = posted(tmp_path / "cut", "round ended")
    assert [(one["round"], one["attempt"]) for one in ended] == [(1, 1), (2, 1), (3, 2), (4, 1), (5, 1)]
    assert {(one["round"], no["reason"]) for one in ended for no in one.get("refusals", [])} == {(3, "void")}
    assert [one["attempt"] for one in posted(tmp_path / "cut", "invited") if one["round"] == 3] == [1, 2]


def test_a_failure_cannot_be_followed_by_a_paid_reply(tmp_path):
    class Fickle(ScriptedFleet):
        def train(self, current, invitations):
            yield Reply("0", current.number, current.attempt, Failure("rejected", "unreadable"))
            yield from super().train(current, invitations)

    result, _ = coordinate(tmp_path, simple_terms([1]), simple_config(2), Fickle())
    assert (result.spent, result.rejected, result.refused) == (0, 2, 2)


def test_an_exactly_funded_run_can_pay_for_every_round_at_any_number_of_decimals(tmp_path):
    for reward in np.random.default_rng(0).uniform(0.1, 0.5, 50).tolist():
        settings = {"contracts": {"budget": 7 * reward, "currency_decimals": 18}, "training": {"rounds": 9}}
        config, menu = build_config(settings, tmp_path), design(Market([reward], 7), 7 * reward)
        answers = [Answer(str(client), 1, reward, 1) for client in range(7)]
        signed = Registrar(config, menu).sign_up(answers, make_offer(config, menu, menu)).signed
        assert signed.scale == 1
        assert 7 * signed.terms[0].earned(9) <= budget_units(7 * reward, 18)
