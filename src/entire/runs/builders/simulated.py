"""Put a simulated fleet together, as a job."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.text import listed
from entire.learning.simulation import Simulation
from entire.runs.job import Job
from entire.simulation.cheaters import Cast, Cheaters
from entire.simulation.fleet import Dropouts, Population, SimulatedFleet
from entire.simulation.population import Roster, cheats_of, per_client


def simulated_job(
    simulation: Simulation, costs: Array, earlier: Sequence[Roster], encoding: dict[str, Any] | None = None
) -> Job:
    """`costs` are for the whole run, in the order of the clients' names."""
    config, learner, names = simulation.config, simulation.learner, list(simulation.examples)
    population, randomness = config.population, Randomness.from_seed(config.seed)
    availability = per_client("population.availability", population.availability, names, earlier)
    cast = Cast(cheats_of(config, names, earlier), population.faked_share, randomness)
    gone = {name for roster in earlier for name in roster.names} - set(names)
    sizes, absent = list(simulation.examples.values()), set(population.absent) - gone
    fleet = SimulatedFleet(
        Population(names, costs, sizes, simulation.commitments, absent, set(simulation.unable)),
        learner,
        Dropouts(availability, population.outage_rounds, randomness),
        Cheaters(cast, simulation) if cast.kinds else None,
    )
    warnings = [*_naming_cheats(cast, names), *simulation.warnings]
    return Job(config, learner, fleet, simulation.data_digest, encoding, warnings, names)


def _naming_cheats(cast: Cast, names: Sequence[str]) -> list[str]:
    cheats = defaultdict(list)
    for place, kind in cast.kinds.items():
        cheats[kind].append(names[place])
    return [f"These simulated clients cheat by {kind}: {listed(own, 100)}." for kind, own in cheats.items()]
