"""Settings as a flat list of dotted keys, less those that had no bearing on a run."""

import json
from collections.abc import Mapping
from typing import Any

from entire.reporting.text import Sheet
from entire.settings.loading import dotted
from entire.store.entries import Origin


def applying(settings: Mapping[str, Any], origin: Origin, *, has_table: bool, is_dealt: bool) -> dict[str, Any]:
    """`is_dealt` says that the clients were made up, and not named by the data."""
    values = dict(dotted(settings))
    given, is_configured, is_real = values.get, origin == "command", origin == "flower"
    # The longest of these that a key starts with decides.
    applies = {
        "market": origin != "python",
        "population": not is_real,
        "data": has_table,
        **dict.fromkeys(("data.class_weights", "data.min_count"), True),
        **dict.fromkeys(("data.name", "data.path"), is_configured and not given("data.file")),
        **dict.fromkeys(("data.file", "data.reference"), is_configured),
        **dict.fromkeys(("data.test_file", "data.validation_share"), is_configured or has_table),
        "data.test_share": (has_table or (is_configured and bool(given("data.file")))) and not given("data.test_file"),
        "data.task": has_table or is_configured,
        "data.partition": is_configured and is_dealt,
        "data.concentration": is_configured and is_dealt and given("data.partition") == "dirichlet",
        "model.name": is_configured or has_table,
        "training.workers": not is_real,
        "federation": is_real,
        "federation.round_every": is_real or bool(given("federation.round_every")),
        "federation.signing_key": True,
    }

    def is_used(key: str) -> bool:
        return applies[key] if key in applies else not key or is_used(key.rpartition(".")[0])

    return {key: value for key, value in values.items() if is_used(key)}


def settings_sheet(title: str, values: Mapping[str, Any]) -> Sheet:
    rows = [[key, _short(value)] for key, value in dotted(values) if value not in (None, [])]
    note = f"Showing 150 of {len(rows):,}." if len(rows) > 150 else ""
    return Sheet(title, ["key", "value"], rows[:150], note, text_columns=2)


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else text[:200] + "…"
