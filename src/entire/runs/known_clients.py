"""The clients and sizes that a run will find, as far as that can be told before it starts."""

from dataclasses import dataclass, field

from entire.config.loading import changed
from entire.config.schema import Config
from entire.core.errors import InputError
from entire.ledger.roster import Roster
from entire.server.offer import Profile
from entire.server.vouching import expected_profiles


@dataclass(frozen=True)
class KnownClients:
    """Settings with the number of clients that a run would count, and those whose size is known."""

    config: Config
    profiles: list[Profile]
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_data(cls, config: Config, sizes: dict[str, int], roster: Roster | None = None) -> "KnownClients":
        """`sizes` are those of the clients that the data names. What is vouched comes first.

        Once partners are invited, the tables of earlier simulations say nothing about them.
        """
        if roster and roster.has_partners:
            sizes = {}
        if sizes and "clients" not in config.market.model_fields_set:
            config = changed(config, {"market.clients": len(sizes)})
        absent = set(config.population.absent)
        simulated = [Profile(name, examples=examples) for name, examples in sizes.items() if name not in absent]
        return cls(config, expected_profiles(config, roster) or simulated)


def known_clients(config: Config, roster: Roster | None = None) -> KnownClients:
    """Data that cannot be trained on yet does not keep a menu from being designed."""
    if config.data.file is None:
        return KnownClients.of_data(config, {}, roster)
    from entire.data.files import files_are_clients, has_input_files, named_clients
    from entire.runs.builders.columns import read_data

    warnings, sizes = [], dict[str, int]()
    if has_input_files(config) and (config.data.client or files_are_clients(config)) and config.contracts.by_size:
        try:
            sizes = read_data(config).clients
        except InputError as error:
            warnings.append(f"This is for clients of one size, since a run would refuse the data. {error}")
    if not sizes and "clients" not in config.market.model_fields_set:
        if names := named_clients(config):
            config = changed(config, {"market.clients": len(names)})
        elif config.data.client:
            clients = config.market.clients
            warnings.append(f"This is for {clients} clients, but a run counts those in the data. Set market.clients.")
    known = KnownClients.of_data(config, sizes, roster)
    return KnownClients(known.config, known.profiles, warnings)
