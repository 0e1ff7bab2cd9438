"""A real partner's size counts as the smaller of its report and the operator's word."""

import json
from pathlib import Path

import pytest

import entire
from entire.contracts.size_menus import design_by_size
from entire.contracts.sizes import Sizes
from entire.flower.node.home import Home
from hospitals import patients
from support import posted


def signed(folder="run"):
    """Each name's examples and level, in the last period."""
    entry = posted(folder, "signed up")[-1]
    rows = zip(entry["clients"], entry["examples"], entry["picks"], strict=True)
    return {entry["payees"][client]["name"]: (examples, entry["ceilings"][pick]) for client, examples, pick in rows}


def level_for(size, sizes, market, budget):
    menus = design_by_size(entire.design(market, budget), Sizes.of(dict(enumerate(sizes))))
    return pytest.approx(menus.participation[menus.place(size), 0])


def test_partners_invited_one_by_one_sign_their_own_menus_without_approving_again(programme, cli):
    """The first invitation knows one size, and its cheap item is at level 1. A table's held-out rows do not count."""
    programme.changes = {"market__costs": "[10, 20]", "contracts__budget": 100}
    patients(400, 1).to_csv("b.csv", index=False)
    for name, examples in (("a", 80), ("b", 200)):
        programme.invite(name, "--examples", examples)
        shown = programme.join(name, "--yes").out
    assert "made for your size" in shown
    assert cli("offer", "job.toml", "--run", "run", "--out", "offer.html", **programme.changes).code == 0
    assert "200 examples" in Path("offer-b.html").read_text()
    assert programme.serve().code == 0
    rows, market = signed()["a"][0], entire.Market([30, 60], 2)
    assert 50 < rows < 80
    assert signed() == {
        name: (size, level_for(size, [rows, 200], market, 100)) for name, size in (("a", rows), ("b", 200))
    }
    assert [Home(Path(name)).state.signed.contract.level for name in "ab"] == [signed()[name][1] for name in "ab"]


@pytest.mark.slow
def test_a_grown_table_counts_once_it_is_vouched_for_again_beside_a_latecomer(programme):
    programme.changes = {"contracts__budget": 30}
    for name in "ab":
        programme.invite(name, "--examples", 30)
        programme.join(name, "--yes")
    assert programme.serve().code == 0
    programme.changes |= {"period__number": 2, "period__top_up": 40, "market__clients": 3}
    for name in "ab":
        patients(200, ord(name)).to_csv(f"{name}.csv", index=False)
    assert "too many" in programme.invite("b", "--examples", 10**24).err
    programme.invite("b", "--examples", 120)
    programme.invite("c", "--examples", 50)
    programme.join("c", "--yes")
    assert programme.serve().code == 0
    sizes, levels = zip(*(signed()[name] for name in "acb"), strict=True)
    assert (sizes, levels) == ((30, 50, 120), tuple(sorted(set(levels))))


def test_a_menu_by_size_is_no_cover_for_a_lower_price(programme):
    for name, examples in (("a", 30), ("b", 60)):
        programme.invite(name, "--examples", examples)
        programme.join(name, "--yes", cost=5)
    assert programme.serve(market__costs="[9]").code == 2
    assert "a round pays 9, down from 10" in programme.told[-1]


def test_no_claim_raises_a_nodes_level_or_weight(grid):
    (grid.folder / "sizes.csv").write_text("Partner;Rows\na;30\nb;10\nc;\n")
    grid.configs["a"]["examples"], grid.configs["b"]["examples"] = 30, 3000
    grid.join("c", examples=3000)
    grid.serve('contracts = { budget = 3, sizes = "sizes.csv" }', set={"market.clients": 3})
    wanted = {"a": 30, "b": 10, "c": 20}
    assert signed(grid.folder / "run") == {
        name: (size, level_for(size, [30, 10], entire.Market([3], 3), 3)) for name, size in wanted.items()
    }


def test_a_misspelt_name_in_the_list_of_sizes_is_told(grid):
    (grid.folder / "sizes.csv").write_text("client,examples\na,9\nB,90\n")
    grid.serve('contracts = { budget = 3, sizes = "sizes.csv" }', rounds=1)
    (opened,) = posted(grid.folder / "run", "period opened")
    assert any("has B, which did not come, and no size for b" in warning for warning in opened["warnings"])


def test_a_node_that_reports_less_each_time_signs_no_larger_menu(grid):
    (grid.folder / "sizes.csv").write_text("client,examples\na,9\nb,90\n")
    reports = iter([80, 9])

    def shrink(name, message, reply):
        if name == "b" and message.metadata.message_type.endswith("menu"):
            body = json.loads(reply.content["body"]["json"]) | {"examples": next(reports)}
            reply.content["body"]["json"] = json.dumps(body)
        return reply

    grid.tamper = shrink
    grid.serve('contracts = { budget = 3, sizes = "sizes.csv" }')
    assert list(signed(grid.folder / "run")) == ["a"]
