"""Runs of formats 2 and 3 that the server optimiser `shrinkage` trained, and the two settings that served it.

Entries are hashed and stay as they were written, so their settings are migrated each time that they are read.
"""

from typing import Any

from entire.core.errors import InputError
from entire.ledger.books import Books, Period
from entire.ledger.state import StoredState

_NAME, _SUCCESSOR, _ITS_SETTINGS = "shrinkage", "muon", ("reports_fit", "travel")
_OTHER_OPTIMISER = (
    f'The run was trained with the server optimiser "{_NAME}", which this release lacks. It goes on with '
    f'"{_SUCCESSOR}", which may fit a small table less well. A new run without model.name trains boosted trees.'
)
_UNREPEATABLE = (
    f'Work under the server optimiser "{_NAME}" took local steps that this release cannot repeat, so it is not '
    "spot-checked. Settle any pay that is held for it with `entire rule`, without a check."
)


def stored_settings(period: Period) -> dict[str, Any]:
    """As today's settings would have them. The rates stay, so that clients' stored updates keep their scale."""
    training = {key: value for key, value in period.opened.settings["training"].items() if key not in _ITS_SETTINGS}
    return period.opened.settings | {"training": training | ({"server_optimiser": _SUCCESSOR} if _had(period) else {})}


def without_it(requested: dict[str, Any]) -> dict[str, Any]:
    training = dict(requested.get("training", {}))
    return requested | {"training": training} if training.pop("server_optimiser", None) == _NAME else requested


def optimiser_warnings(period: Period) -> list[str]:
    """For a run that trains on after, or within, this period."""
    is_checked = period.opened.settings.get("screening", {}).get("spot_checks")
    return [_OTHER_OPTIMISER, *([_UNREPEATABLE] if is_checked else [])] if _had(period) else []


def drop_optimiser_state(books: Books, state: StoredState) -> None:
    """Its momentum has another scale than its successor's."""
    if _had(books.periods[0]) and state.get("optimiser/squares/rows") is not None:
        state.drop("optimiser/")


def is_repeatable(period: Period) -> bool:
    return not _had(period)


def refuse_unrepeatable(period: Period) -> None:
    if _had(period):
        raise InputError(_UNREPEATABLE)


def sample_heading(heading: dict[str, Any]) -> dict[str, Any]:
    """Of a file that `entire spot-check` wrote, in whichever release."""
    local = dict(heading["local"])
    if local.pop("reports_fit", False):
        raise InputError(_UNREPEATABLE)
    return heading | {"local": local}


def _had(period: Period) -> bool:
    return bool(period.opened.settings["training"].get("server_optimiser") == _NAME)
