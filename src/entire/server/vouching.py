"""The sizes that the operator has vouched for: in her list of clients, and as she invited them."""

from collections.abc import Mapping

from entire.config.schema import Config
from entire.contracts.sizes import listed_sizes
from entire.ledger.keys import fingerprint
from entire.ledger.roster import Roster
from entire.server.offer import Profile


def vouched_sizes(config: Config, roster: Roster | None) -> dict[str, int]:
    """By name. An invitation overrules the list."""
    return listed_sizes(config) | {
        one.name: one.examples for one in (roster.partners() if roster else ()) if one.examples
    }


def expected_profiles(config: Config, roster: Roster | None, changes: Mapping[str, int] | None = None) -> list[Profile]:
    """Of the vouched partners who have not left, before any is asked. One that has not joined goes by its name."""
    partners, profiles = {one.name: one for one in (roster.partners() if roster else ())}, []
    for name, examples in (vouched_sizes(config, roster) | dict(changes or {})).items():
        partner = partners.get(name)
        if not (partner and partner.left) or name in (changes or {}):
            profiles.append(
                Profile(fingerprint(partner.public_key) if partner and partner.public_key else name, name, examples)
            )
    return profiles
