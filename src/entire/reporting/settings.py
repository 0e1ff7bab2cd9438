"""Settings as a flat list of dotted keys, less those that had no bearing on a run."""

import json
from collections.abc import Mapping
from typing import Any

from entire.config.loading import dotted
from entire.config.schema import TRAITS
from entire.config.section import Applies
from entire.core.text import Sheet
from entire.data.partitions import is_dealt
from entire.ledger.books import Books


def applying(books: Books) -> dict[str, Any]:
    """The latest period's."""
    settings = dict(dotted(books.period.opened.settings))
    is_table, has_file = "features" in (books.opened.encoding or {}), bool(settings["data.file"])
    if settings["data.partition"] != "dirichlet":
        del settings["data.concentration"]
    holds = {
        Applies.REAL if books.is_real else Applies.SIMULATED: True,
        Applies.DESIGNED_MENU: not books.has_given_menu,
        Applies.NAMED_DATA: books.is_configured or is_table,
        Applies.BUILT_IN_DATA: books.is_configured and not has_file,
        Applies.OWN_FILES: has_file or is_table,
        Applies.TABLE: is_table,
        Applies.DEALT: books.is_configured and is_dealt(books.members.client.tolist()),
    }
    facts = Applies(sum(fact.value for fact in holds if holds[fact]))

    def applies(key: str) -> bool:
        return TRAITS[key].applies in facts if key in TRAITS else not key or applies(key.rpartition(".")[0])

    return {key: value for key, value in settings.items() if applies(key)}


def settings_sheet(title: str, values: Mapping[str, Any]) -> Sheet:
    rows = [[key, _short(value)] for key, value in dotted(values) if value not in (None, [])]
    note = f"Showing 150 of {len(rows):,}." if len(rows) > 150 else ""
    return Sheet(title, ["key", "value"], rows[:150], note, text_columns=2)


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "…"
