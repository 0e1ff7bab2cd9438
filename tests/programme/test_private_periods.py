"""ε over several periods, against the accountant used directly."""

import dp_accounting
import pytest

import entire
from programmes import accounts, period
from support import posted

PRIVATE = {"epsilon": 2, "delta": 1e-5, "clip": 1}


def composed(folder, client):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for opened, signed in zip(posted(folder, "period opened"), posted(folder, "signed up"), strict=True):
        if client in signed["clients"]:
            level = signed["terms"][signed["picks"][signed["clients"].index(client)]]["participation"]
            noise = dp_accounting.GaussianDpEvent(opened["noise"] * level * len(signed["clients"]))
            accountant.compose(dp_accounting.PoissonSampledDpEvent(level, noise), opened["rounds"])
    return accountant.get_epsilon(PRIVATE["delta"])


@pytest.mark.slow
def test_epsilon_composes_over_the_periods_that_a_client_signed_for(tmp_path):
    first = period(tmp_path, 1, "abc", 20, privacy=PRIVATE).statement.clients
    period(tmp_path, 2, "bcd", 20, rounds=4)
    period(tmp_path, 3, "acd", 20, privacy=PRIVATE | {"epsilon": 1})
    for name, account in accounts(tmp_path).items():
        assert composed(tmp_path, name) <= account.epsilon <= 1.03 * composed(tmp_path, name)
    assert all(accounts(tmp_path)[one.client].epsilon > one.epsilon for one in first)


def test_a_period_that_would_pass_the_limit_is_refused_for_those_clients_alone(tmp_path):
    limited = PRIVATE | {"max_epsilon": 2.1}
    period(tmp_path, 1, "ab", 24, privacy=limited)
    second = period(tmp_path, 2, "abc", 36, privacy=limited)
    assert second.declined == ("a", "b")
    assert [warning for warning in second.warnings if "max_epsilon" in warning]
    assert max(account.epsilon for account in second.statement.clients) <= 2.1
    with pytest.raises(entire.EntireError, match="may sign"):
        period(tmp_path, 3, "abc", 36, privacy=limited)


@pytest.mark.slow
def test_a_later_menu_does_not_depend_on_who_was_invited(tmp_path):
    spent = set()
    for seed in range(3):
        spent.add(
            period(tmp_path / str(seed), money=20, privacy=PRIVATE | {"insecure_repeatable": True}, seed=seed).spent
        )
        period(tmp_path / str(seed), 2, money=20)
    menus = [posted(tmp_path / str(seed), "period opened")[1]["menus"] for seed in range(3)]
    assert (len(spent) > 1, menus[0] == menus[1] == menus[2]) == (True, True)


def test_a_node_with_a_limit_of_its_own_sees_its_composed_epsilon_and_declines(grid):
    settings = "contracts.budget = 6\nprivacy.epsilon = 2\nfederation.pad_private_rounds = false\n"
    grid.configs["a"]["max_epsilon"] = 2.1
    grid.serve(settings)
    result = grid.serve(settings + "period = { number = 2, top_up = 6 }")
    assert {one.name: (one.status, one.epsilon > 2.1) for one in result.statement.clients} == {
        "a": ("left", False),
        "b": ("active", True),
    }
