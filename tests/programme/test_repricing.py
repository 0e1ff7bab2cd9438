"""Later menus from what the other clients picked."""

import itertools
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import entire
from entire.config.loading import build_config
from entire.contracts.configured import configured_menu
from entire.contracts.repricing import Census
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.journal import now
from entire.runs.signup import _offered_menu
from entire.server.fleet import Answer
from entire.server.offer import make_offer
from entire.server.signup import Registrar
from programmes import period
from support import opening, posted

COSTS, ROUNDS = (1.0, 2.0, 4.0), 100


class Market:
    """Real menus and sign-ups without training. Client 0 is the one that may lie."""

    def __init__(self, clients, budget_rule):
        self.money = 0.5 * clients
        self.settings = {"market": {"clients": clients, "costs": COSTS}, "training": {"rounds": ROUNDS}}
        self.settings["contracts"] = {"reprice": True, "budget_rule": budget_rule}
        self.carries = budget_rule == "hard"

    def sign(self, types, budget, books=None):
        config = build_config(self.settings, Path.cwd(), {"contracts.budget": budget})
        offer, answers = make_offer(config, *configured_menu(config), books=books), []
        for client, cost in enumerate(types):
            items = offer.listing_for(str(client)).items
            best = np.argmax(items.reward - cost * items.participation + 1e-9 * items.participation)
            answers.append(Answer(str(client), items.participation[best], items.reward[best], 1))
        return offer, Registrar(config, offer.menu).sign_up(answers, offer).signed

    def utilities(self, parts, others):
        """Of each true cost over both periods, if it poses so in the first and picks what suits it in the second."""
        offer, first = self.sign([parts, *others], self.money)
        opened, period = opening(ROUNDS)
        history = [opened, period.model_copy(update={"menus": [_offered_menu(offer)]}), first]
        books = Books().read(entries.Posted(number, now(), entry, "") for number, entry in enumerate(history, 1))
        left = (self.money - sum(first.terms[pick].reward for pick in first.picks)) * self.carries
        seconds = [self.sign([cost, *others], self.money + left, books)[1] for cost in COSTS]
        return np.array(
            [_utility(first, cost) + _utility(last, cost) for cost, last in zip(COSTS, seconds, strict=True)]
        )

    def gains(self):
        """The most that posing as dearer brings, where a client's money is 1 in all: on average, and at worst."""
        clients = self.settings["market"]["clients"]
        profiles = Counter(tuple(sorted(one)) for one in itertools.product(COSTS, repeat=clients - 1))
        tables = np.array([[self.utilities(parts, others) for parts in COSTS] for others in profiles])
        gains = np.array([tables[:, parts, true] - tables[:, true, true] for true, parts in ((0, 1), (0, 2), (1, 2))])
        return np.average(gains, 1, list(profiles.values())).max(), gains.max()


def _utility(signed, cost):
    terms = signed.terms[signed.picks[0]]
    return terms.reward - cost * terms.participation


@pytest.mark.slow
def test_posing_as_dearer_never_pays_though_it_would_if_a_clients_own_pick_counted(monkeypatch):
    assert Market(4, "expected").gains()[1] < 1e-9
    with_own = Census.market
    monkeypatch.setattr(Census, "market", lambda census, _=None: with_own(census))
    assert Market(4, "expected").gains()[0] > 0.01


@pytest.mark.slow
def test_confirmation_and_leftover_money_give_a_liar_at_most_a_share_that_falls_as_one_over_n():
    for clients in (3, 6, 12):
        on_average, at_worst = Market(clients, "hard").gains()
        assert (on_average < 0.01 / clients, at_worst < 0.15 / clients) == (True, True)


def test_each_client_signs_a_menu_designed_from_the_others_counts(tmp_path):
    period(tmp_path, 1, "abcg", 12, reprice=True)
    period(tmp_path, 2, "abcde", 12, reprice=True)
    (_, opened), (_, signed) = posted(tmp_path, "period opened"), posted(tmp_path, "signed up")
    cheap = {"a": 2.5 / 4, "b": 3.5 / 4, "c": 2.5 / 4, "d": 3.5 / 5, "e": 3.5 / 5}
    for client, shown, pick in zip(signed["clients"], signed["shown"], signed["picks"], strict=True):
        market = entire.Market([6, 12], 5, shares=[cheap[client], 1 - cheap[client]])
        wanted = entire.design(market, opened["menus"][0]["budget"])
        assert opened["menus"][shown]["by_type"]["reward"] == pytest.approx(wanted.reward)
        level = wanted.participation[1 - ord(client) % 2] * signed.get("scale", 1)
        assert signed["terms"][pick]["participation"] == pytest.approx(level)


def test_estimate_reads_a_run_folder(cli):
    period("run", 1, "abcg", 12)
    done = cli("estimate", "run")
    market = tomllib.loads(done.out[done.out.index("[market]") :])["market"]
    assert (market["costs"], market["shares"], market["costs_per"]) == ([1, 2], [0.75, 0.25], "round")


def test_a_menu_that_no_mechanism_designs_cannot_be_repriced(cli):
    Path("menu.csv").write_text("level,total\n0.1,1\n")
    done = cli("run", "--out", "run", contracts__menu="menu.csv", contracts__reprice="true")
    assert (done.code, "contracts.reprice" in done.err, Path("run").exists()) == (2, True, False)
