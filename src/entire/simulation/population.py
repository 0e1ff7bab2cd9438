"""Simulated clients' costs and cheats. One that stays keeps both from period to period, while their settings do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from entire.config.schema import Config
from entire.contracts.configured import agreements_of
from entire.contracts.market import market_of
from entire.contracts.sizes import Sizes
from entire.core.arrays import Array
from entire.core.errors import InputError, suggestion
from entire.core.randomness import Randomness
from entire.data.corpus import generator, labels_of
from entire.data.partitions import is_dealt
from entire.data.rows import Rows
from entire.ledger.books import Books
from entire.ledger.past_periods import settings_of
from entire.simulation.cheats import cast_cheats

_Trait = TypeVar("_Trait")


@dataclass(frozen=True)
class Roster:
    """A period's settings, and the clients that had data in it, in their order."""

    config: Config
    names: Sequence[str]


def earlier_rosters(books: Books | None, config: Config) -> list[Roster]:
    rosters = []
    for period in books.periods[: config.period.number - 1] if books else ():
        settings, signed = settings_of(period), period.signed
        assert signed
        names = sorted({*signed.clients, *signed.declined, *settings.population.absent})
        rosters.append(Roster(settings, sorted(names, key=len) if is_dealt(names) else names))
    return rosters


def true_costs(config: Config, datasets: Mapping[str, Rows], earlier: Sequence[Roster] = ()) -> Array:
    """For the whole period. A type's cost is that of a client of the typical size."""
    if (given := config.population.costs) is not None:
        return per_client("population.costs", given, list(datasets), earlier) * config.cost_unit
    if config.population.types == "by-label":
        ranks = np.argsort(np.argsort([labels_of(own).mean() for own in datasets.values()], kind="stable"))
        types = _balanced(config, len(datasets), generator(config, "types"))[ranks].tolist()
    else:
        types = _carried([*earlier, Roster(config, list(map(str, datasets)))], _types, _market_as_drawn)
    return np.asarray(market_of(config).costs[types] * _cost_factors(config, datasets))


def _cost_factors(config: Config, datasets: Mapping[str, Rows]) -> Array | float:
    if not config.market.size_exponent or config.privacy:
        return 1
    apart = {*config.population.absent, *agreements_of(config, config.clients_asked).deals}
    sizes = Sizes.of({name: len(own) for name, own in datasets.items() if name not in apart})
    counted = np.array([sizes.counted.get(name, len(own)) for name, own in datasets.items()])
    return np.asarray((counted / sizes.typical) ** config.market.size_exponent) if sizes.counted else 1


def cheats_of(config: Config, names: Sequence[str], earlier: Sequence[Roster]) -> dict[int, str]:
    """By the clients' places."""

    def cast(roster: Roster) -> list[str | None]:
        kinds = cast_cheats(roster.config.population.cheats, len(roster.names), Randomness.from_seed(config.seed))
        return list(map(kinds.get, range(len(roster.names))))

    if not config.population.cheats:
        return {}
    kinds = _carried([*earlier, Roster(config, names)], cast, lambda settings: settings.population.cheats)
    return dict(sorted(((place, kind) for place, kind in enumerate(kinds) if kind), key=lambda pair: pair[::-1]))


def _carried(
    rosters: Sequence[Roster], draw: Callable[[Roster], Sequence[_Trait]], basis: Callable[[Config], object]
) -> list[_Trait]:
    """The last roster's traits. Each client has its first draw since the `basis` last changed."""
    traits: dict[str, _Trait] = {}
    for roster in reversed(rosters):
        if basis(roster.config) != basis(rosters[-1].config):
            break
        traits |= zip(roster.names, draw(roster), strict=True)
    return [traits[name] for name in rosters[-1].names]


def _market_as_drawn(config: Config) -> object:
    market, population = market_of(config), config.population
    relative = np.round(market.costs / market.costs[0], 9)
    return relative.tolist(), market.shares.round(9).tolist(), population.types, population.costs


def _types(roster: Roster) -> list[int]:
    config, clients = roster.config, len(roster.names)
    shares, rng = market_of(config).shares, generator(config, "types")
    if config.population.types == "sampled":
        return list(rng.choice(len(shares), clients, p=shares).tolist())
    return list(_balanced(config, clients, rng)[rng.permutation(clients)].tolist())


def _balanced(config: Config, clients: int, rng: np.random.Generator) -> Array:
    shares = market_of(config).shares
    counts = np.floor(shares * clients + 1e-9).astype(int)
    remainders = shares * clients - counts
    # Equal remainders are drawn by lot, or a small federation would hold the cheapest types alone.
    counts[np.lexsort((rng.random(len(counts)), -remainders.round(9)))[: clients - counts.sum()]] += 1
    return np.repeat(np.arange(len(shares)), counts)


def per_client(
    key: str, given: float | Sequence[float] | Mapping[str, float], names: Sequence[str], earlier: Sequence[Roster] = ()
) -> Array:
    """One number for all, a list in the order of the names, or a table by name, which may keep those who have left."""
    if isinstance(given, Mapping):
        if unknown := sorted(given.keys() - set(names).union(*(roster.names for roster in earlier))):
            raise InputError(
                f"{key} names the client {unknown[0]!r}, which has no data. {suggestion(unknown[0], names[:20])}"
            )
        if missing := [name for name in names if name not in given]:
            raise InputError(f"{key} lacks the client {missing[0]!r}. Give a value for every client.")
        return np.array([given[name] for name in names])
    if isinstance(given, Sequence) and len(given) != len(names):
        raise InputError(f"{key} has {len(given):,} entries for {len(names):,} clients. Give one for each.")
    return np.broadcast_to(np.asarray(given, dtype=float), len(names))
