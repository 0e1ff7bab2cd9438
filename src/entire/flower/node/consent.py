"""What a partner's approval covers. A message that asks for anything else is not acted on."""

from collections.abc import Mapping
from typing import Any

from entire.config.loading import dotted
from entire.config.resolved import LocalTraining, TableTask
from entire.contracts.choice import STAYS_OUT
from entire.core.errors import InputError
from entire.data.tabular.encoding import Preprocessing
from entire.data.tabular.encoding_agreement import with_codes
from entire.flower import messages
from entire.flower.node.home import Approval, Contract
from entire.flower.node.settings import NodeSettings
from entire.flower.node.signup import pick
from entire.flower.plan import Plan, Prices, Proposal
from entire.tables.options import header_key

_ROUNDING = 1 - 1e-9


def contract_for(prices: Prices, settings: Mapping[str, Any]) -> Contract | None:
    """The item that suits the node's cost, if any does."""
    if (item := pick(prices, NodeSettings.of(settings))) == STAYS_OUT:
        return None
    basis, level, reward = prices.basis, prices.participation[item], prices.reward[item]
    return Contract(
        level=level,
        reward=reward,
        price=reward / (level * basis.rounds),
        rounds=basis.rounds,
        currency=basis.currency,
        cost_exponent=basis.cost_exponent,
        epsilon=prices.epsilon[item],
        delta=prices.delta,
        by_size=prices.by_size,
        least_price=min(reward, prices.least_reward[item]) / (level * basis.rounds) if prices.least_reward else None,
    )


def changes(approval: Approval, proposal: Proposal) -> list[str]:
    """In words, all in `proposal` that the approval does not cover. Terms that the node would decline need none."""
    found = plan_changes(approval.proposal.plan, proposal.plan)
    if proposal.deadline < approval.proposal.deadline:
        found.append(f"a round must be done in {proposal.deadline:g} seconds, down from {approval.proposal.deadline:g}")
    if offered := contract_for(proposal.prices, approval.settings):
        found += _worse(offered, approval)
    return found


def plan_changes(before: Plan, now: Plan) -> list[str]:
    old, new = (dict(dotted(plan.model_dump(mode="json", exclude={"code"}))) for plan in (before, now))
    found = [
        f"{key.removeprefix('table.')} is {new.get(key)!r:.80}, and was {old.get(key)!r:.80}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
    return found + ["the model's code has changed"] * (before.code != now.code)


def _worse(offered: Contract, approval: Approval) -> list[str]:
    approved, found = approval.contract, []
    if offered.currency != approval.proposal.prices.basis.currency:
        found.append(f"the currency is {offered.currency!r:.30}")
    if offered.cost_exponent != approval.proposal.prices.basis.cost_exponent:
        found.append("confirmation changes the price in another way")
    for name, letter in (("epsilon", "ε"), ("delta", "δ")):
        most, figure = approval.settings.get(f"max_{name}") or getattr(approved, name, None), getattr(offered, name)
        if most is not None and (figure is None or figure * _ROUNDING > most):
            found.append(f"{letter} is {figure}, and was {most:g}")
    if approval.min_price is not None and offered.price >= approval.min_price * _ROUNDING:
        return found
    if approved is None:
        return [*found, "there is now a contract that covers your cost"]
    least, may_be_resized = approved.price, approved.least_price is not None and (approved.by_size or offered.by_size)
    if may_be_resized and approved.least_price:
        least = _price_at(offered.level, approved, approved.least_price)
    if offered.price < least * _ROUNDING:
        found.append(f"a round pays {offered.price:,.6g}, down from {approved.price:,.6g}")
    if offered.reward < approved.reward * _ROUNDING and not may_be_resized:
        found.append(f"the period's reward is {offered.reward:,.6g}, down from {approved.reward:,.6g}")
    return found


def _price_at(level: float, contract: Contract, price: float) -> float:
    """Where cost grows faster than the level, a lower level has a lower price."""
    return float(price * min(1, level / contract.level) ** (contract.cost_exponent - 1))


def check_table(approval: Approval, table: TableTask | None) -> None:
    """The task must be the plan's, and its encoding may read only the approved columns."""
    planned = approval.proposal.plan.table
    if table is None or table.model_dump(exclude={"encoding"}) != planned.model_dump(exclude={"encoding"}):
        raise InputError("The server asks for another task or model than the approved plan has.")
    if table.encoding is None:
        return
    encoding = Preprocessing.model_validate(table.encoding)
    if fixed := approval.proposal.encoding or planned.encoding:
        if encoding != with_codes(Preprocessing.model_validate(fixed), planned.data):
            raise InputError("The server asks for another encoding than the approved one.")
    elif not set(encoding.label.missing or ()) <= set(planned.data.codes(encoding.label.column)):
        raise InputError("The server asks to leave out rows by their label, which the plan does not.")
    allowed = set(map(header_key, approval.columns)) - set(map(header_key, approval.withheld))
    if others := [one.column for one in encoding.features if header_key(one.column) not in allowed]:
        raise InputError(f"The server asks to train on the column {others[0]!r:.80}, which was not approved.")
    if header_key(encoding.label.column) != header_key(planned.data.label or ""):
        raise InputError("The server asks to predict another column than the approved plan has.")


def check_work(approval: Approval, local: LocalTraining) -> None:
    """The rate is left to the recipe, which chooses it once it knows who has signed."""
    plan, fixed = approval.proposal.plan, {"local_epochs", "local_optimiser", "personalise"}
    if local.model_dump(include=fixed) != plan.local.model_dump(include=fixed):
        raise InputError("The server asks for other training than the approved plan has.")


def check_terms(signed: Contract, terms: messages.Confirmed | None) -> None:
    """Confirmation may lower the level. It lowers the price only if cost grows faster than the level."""
    if terms is None:
        raise InputError("The server's invitation has no terms.")
    least = _price_at(terms.participation, signed, signed.price)
    pairs = ((terms.epsilon, signed.epsilon), (terms.delta, signed.delta))
    keeps_privacy = all(most is None or (now is not None and now * _ROUNDING <= most) for now, most in pairs)
    is_as_signed = terms.basis.currency == signed.currency and terms.participation * _ROUNDING <= signed.level
    if not (terms.price >= least * _ROUNDING and keeps_privacy and is_as_signed):
        raise InputError("The invitation's terms are worse than those that this node signed, so it does no work.")
