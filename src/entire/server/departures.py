"""Clients who leave within a period, and what their money then buys of the others."""

from collections.abc import Sequence

from entire.config.resolved import ResolvedConfig
from entire.contracts.confirmation import Confirmation, SignedItems
from entire.ledger.books import Books
from entire.ledger.entries import Left
from entire.server.schedules import Schedule


def departure(books: Books, indexes: Sequence[int], config: ResolvedConfig, schedule: Schedule) -> Left:
    """Confirmation is done again for the money and the rounds that are left. Levels only rise, and prices stay.

    Nobody is taken past the level that it signed for. If cost grows faster than the level, a higher level would need a
    higher price, so the money waits for the next period.
    """
    period, gone = books.period, set(indexes)
    staying = {index: one for index, one in enumerate(books.members) if one.invitable and index not in gone}
    rounds, money = period.last_round - books.rounds_completed, period.budget - period.committed
    if not (staying and rounds and money > 0 and period.opened.capped and config.market.cost_exponent == 1):
        return Left(indexes=list(indexes))
    ceilings = {index: member.ceiling for index, member in staying.items()}
    rewards = [float(staying[index].terms.price) * level * rounds for index, level in ceilings.items()]
    rule = Confirmation(money, rounds, 1, schedule.spend, config.contracts.overrun_risk)
    scale = rule.scales(SignedItems.of(list(ceilings.values()), rewards)).menu
    levels = {index: scale * level for index, level in ceilings.items()}
    all_rise = all(level >= staying[index].terms.participation for index, level in levels.items())
    return Left(indexes=list(indexes), levels=levels if all_rise else {})
