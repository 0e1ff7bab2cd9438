"""A run's stored settings, and whether a caller may go on with it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from entire.config.loading import dotted, given_parts, validated
from entire.config.resolved import ResolvedConfig
from entire.config.schema import MOVABLE, Config
from entire.config.training import PARTS
from entire.contracts.menu import Menu
from entire.core.errors import InputError
from entire.core.plugins import source_digest
from entire.core.state import State
from entire.ledger import migrations
from entire.ledger.books import Books
from entire.runs.job import Job, JobBuilder, OtherDataError

_HOW_TO_RESUME = {
    "command": "from a configuration. Go on with `entire resume {out}`.",
    "python": "from Python. Make the same call again, as entire.train(..., out={out!r}, resume=True).",
    "flower": "with real partners. Go on with the same `entire serve`, or start the same Flower app again.",
}
_HOW_TO_EXTEND = {
    "command": "To add a period, use `entire extend`.",
    "python": "To add a period, call it with period={number} and top_up=....",
    "flower": "To add a period, give its configuration a [period] with number = {number} and a top_up.",
}


def stored_settings(books: Books, current: Config) -> ResolvedConfig:
    """The period's settings, with the movable ones, the folder and the parts that are objects taken from `current`."""
    now = dict(dotted(current.model_dump(mode="json", include={"data", "training", "federation"})))
    changes = {key: now[key] for key in MOVABLE} | given_parts(current)
    return validated(ResolvedConfig, migrations.stored_settings(books.period), current.folder, changes)


def refuse_other_door(books: Books, builder: JobBuilder, out: Path) -> None:
    if (origin := books.opened.origin) != builder.origin:
        extend = f" {_HOW_TO_EXTEND[origin].format(number=books.period.number + 1)}" if books.period.closed else ""
        raise InputError(f"This run was started {_HOW_TO_RESUME[origin].format(out=str(out))}{extend}")


def settings_to_resume(books: Books, builder: JobBuilder, out: Path) -> ResolvedConfig:
    """The stored settings. Those that the caller gave must agree with them, or be movable."""
    settings, asked, parts = migrations.stored_settings(books.period), builder.asked(), given_parts(builder.config)
    stored = dict(dotted(validated(ResolvedConfig, settings, out, {}).model_dump(mode="json")))
    for key, value in asked.items():
        if key not in MOVABLE and value is not None and stored.get(key) != value:
            raise InputError(
                f"The run in {out} has {key} = {stored.get(key)!r:.80}, not {value!r:.80}. A run keeps its settings "
                f"within a period, apart from {', '.join(MOVABLE)}. Leave it as it was, or start a new run."
            )
    for key in PARTS:
        if (name := stored[f"training.{key}"]).startswith("<") and f"training.{key}" not in parts:
            raise InputError(f"The run in {out} was started with {key}={name}. Pass that object again.")
    moved = {key: value for key, value in asked.items() if key in MOVABLE}
    return validated(ResolvedConfig, settings, builder.config.folder, moved | parts)


def module_digests(config: Config) -> dict[str, str | None]:
    """Of the user's code that the rounds run. A mechanism has done its work by then."""
    plugins = {key: name for key, name in config.plugins.items() if key != "contracts.mechanism"}
    return {key: source_digest(name, config.folder) for key, name in plugins.items()}


def module_warnings(books: Books, config: Config) -> list[str]:
    before = books.period.opened.modules
    return [
        f"The code behind {key} = {config.plugins[key]!r} has changed since the run started. "
        "Its rounds so far were trained with the earlier code."
        for key, digest in (module_digests(config) if before else {}).items()
        if digest and before.get(key) not in (None, digest)
    ]


def note_kernel(job: Job, state: State) -> list[str]:
    """Keep what trains a simulation's clients. Returns a warning if that was something else before."""
    stored, now = state.get("kernel"), job.learner.arithmetic
    if not now:
        return []
    state["kernel"] = np.frombuffer(now.encode(), np.uint8)
    if stored is None or (before := stored.tobytes().decode()) == now:
        return []
    return [
        f"The run was trained by {before}, and goes on with {now}. They round differently, so the weights will not "
        "be exactly those of a run that was never cut."
    ]


def refuse_other_menu(menu: Menu | None, books: Books, out: Path) -> None:
    if menu is None:
        return
    stored = books.period.opened.menus[0]
    if books.period.number > 1:  # Its menu was designed again, for the same costs.
        offered, given = stored.menu.market.costs, menu.market.costs
    else:
        offered, given = (np.append(one.participation, one.reward) for one in (stored.by_type, menu))
    if offered.shape != given.shape or not np.allclose(offered, given, rtol=1e-9, atol=0):
        raise InputError(f"The run in {out} was signed on another menu. Pass that one, or start a new run.")


def refuse_other_job(job: Job, books: Books, out: Path) -> None:
    remedy = "Put the original data back, or start a new run."
    if not migrations.is_same_data(books.period.opened, job.data_digest):
        changed = "reference" if books.is_real else "data"
        raise OtherDataError(f"The {changed} has changed since the run in {out} started. {remedy}")
    if books.opened.encoding is not None and (change := _difference(books.opened.encoding, job.encoding)):
        raise OtherDataError(
            f"The data has changed since the run in {out} started: its encoding has {change}. {remedy}"
        )
    refuse_other_tensors(job, books, out)


def refuse_other_tensors(job: Job, books: Books, out: Path) -> None:
    if books.opened.tensors != job.learner.tensors():
        raise InputError(
            f"The model's tensors differ from those of the run in {out}. Use the original model, or start a new run."
        )


def _difference(stored: Any, fitted: Any) -> str | None:
    """The first, in two JSON values. Another processor may sum a column's last digits differently."""
    if isinstance(stored, dict) and isinstance(fitted, dict) and stored.keys() == fitted.keys():
        found = next(filter(None, (_difference(stored[key], fitted[key]) for key in stored)), None)
        return f"{found} in the column {stored['column']!r}" if found and "column" in stored else found
    if isinstance(stored, list) and isinstance(fitted, list | tuple) and len(stored) == len(fitted):
        return next(filter(None, map(_difference, stored, fitted)), None)
    numbers = isinstance(stored, float) and isinstance(fitted, float)
    same = math.isclose(stored, fitted, rel_tol=1e-9, abs_tol=1e-15) if numbers else stored == fitted
    return None if same else f"{fitted!r:.60} for {stored!r:.60}"
