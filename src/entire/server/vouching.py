"""The sizes that the operator has vouched for: in her list of clients, and as she invited them."""

from collections.abc import Mapping, Sequence

from entire.config.schema import Config
from entire.contracts.sizes import listed_sizes
from entire.core.text import listed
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


def misspelling_warnings(config: Config, profiles: Sequence[Profile]) -> list[str]:
    """A listed name that nobody has is a latecomer's, unless someone came without a size."""
    came = {name for one in profiles for name in (one.client, one.name)}
    unsized = sorted(one.name or one.client for one in profiles if not one.examples)
    if not unsized or not (absent := sorted(listed_sizes(config).keys() - came)):
        return []
    return [
        f"contracts.sizes has {listed(absent)}, which did not come, and no size for {listed(unsized)}, which did. "
        "A client without one counts as typical. Check the names."
    ]
