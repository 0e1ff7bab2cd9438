"""The settings that a run's next period would have, for its offer. It writes nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entire.accounts.books import Books
from entire.errors import InputError
from entire.runs.extending import PeriodSettings, check_next_period, period_settings
from entire.runs.inheriting import anchored, inherited
from entire.runs.project import find_project
from entire.settings.loading import changed, load_config


def next_period(books: Books, out: Path, config_file: Path | None, changes: Mapping[str, Any]) -> PeriodSettings:
    """As the run's own door would make them: from the last period's, or on Flower from the file."""
    origin, warnings = books.opened.origin, list[str]()
    if origin == "python":
        raise InputError(f"The run in {out} gets its menus from Python, so no file or ledger says what it will offer.")
    if origin == "flower":
        if config_file is None:
            raise InputError(f"The run in {out} is on Flower. Name the configuration that its next period will have.")
        requested = changed(load_config(config_file), changes)
    elif config_file:
        raise InputError(f"`entire extend` reads no {config_file}. Leave it out, and give the same --set as to that.")
    else:
        requested, warnings = inherited(books, anchored(changes))
        requested, moved = find_project(books.opened.project, requested, out)
        warnings += moved
    given = requested.period.number > 1 if origin == "flower" else "period.number" in changes
    check_next_period(books, requested.period.number if given else books.period.number + 1, out)
    if origin == "command" and "period.top_up" not in changes:
        raise InputError("Give the next period's new money, as --set period.top_up=50. With 0 it spends what is left.")
    settings = period_settings(books, requested, out)
    return PeriodSettings(settings.config, settings.added, [*warnings, *settings.warnings])
