"""Compare settings over seeds."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from entire.config.loading import ConfigSource, as_toml, config_from
from entire.config.schema import Config
from entire.contracts.configured import configured_menu
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.reporting.comparisons import Trial, comparison_sheet, failure_lines, tidy_rows
from entire.reporting.menu_charts import menu_charts
from entire.reporting.page import Part
from entire.reporting.study_page import BAND_NOTE, learning_charts, write_study
from entire.studies.grid import Axes, Cell, axis, make_grid
from entire.studies.running import Runner

if TYPE_CHECKING:
    import pandas as pd

_MOST_MENUS = 7


def compare(
    config: ConfigSource = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    out: str | os.PathLike[str],
    set: Mapping[str, Any] | None = None,
    train: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> "pd.DataFrame":
    """Do what `entire compare` does, and return the rows of its `results.csv`: one for each run.

    `vary` maps dotted keys to their values, as in `{"contracts.budget": [30, 100]}`. `config` and `set` are as for
    `entire.run`. A run that failed has its `error`, and gives a warning.
    """
    import pandas as pd

    vary = as_toml(vary or {})
    if not isinstance(vary, dict) or not all(isinstance(values, list) and values for values in vary.values()):
        raise InputError('vary must give a list of values for each key, as {"contracts.budget": [30, 100]} does.')
    try:
        json.dumps([vary, as_toml(set)])
    except TypeError as error:
        raise InputError(f'A study takes no objects ({error}). Name your own part as "my_module:name".') from None
    axes, runner = (
        {key: axis(key, values) for key, values in vary.items()},
        Runner(given_path(out), jobs, scheduler, progress),
    )
    trials = run_comparison(config_from(config, set), axes, seeds, runner, train=train)
    for line in failure_lines(trials):
        warnings.warn(line, stacklevel=2)
    values = {key: dict(zip(axes[key], (change[key] for change in axes[key].values()), strict=True)) for key in axes}
    return pd.DataFrame([row | {key: values[key][row[key]] for key in axes} for row in tidy_rows(trials)])


def run_comparison(config: Config, axes: Axes, seeds: int, runner: Runner, *, train: bool = True) -> list[Trial]:
    if config.contracts.menu and "contracts.mechanism" in axes:
        raise InputError("--vary contracts.mechanism changes nothing while contracts.menu names a file. Remove one.")
    cells = make_grid(config, axes, seeds, train=train)
    trials = runner.run(cells)
    parts = [Part("Comparison", sheets=[comparison_sheet(trials)]), _menus(cells)]
    if charts := learning_charts(trials, "learning"):
        parts.append(Part("Training", [BAND_NOTE], charts))
    write_study(runner.out, "Comparison", trials, parts, config.model_dump(mode="json", exclude={"federation"}))
    return trials


def _menus(cells: list[Cell]) -> Part:
    distinct, menus = set(), {}
    for label, cell in {", ".join(cell.labels.values()): cell for cell in cells}.items():
        try:
            with cell.with_its_code():
                menu = configured_menu(cell.config)[0]
        except (Exception, SystemExit):  # The cell's own failure says why.
            continue
        if (items := menu.participation.tobytes() + menu.reward.tobytes()) not in distinct:
            distinct.add(items)
            menus[label] = menu
        if len(menus) == _MOST_MENUS:
            break
    return Part("Menus", [f"Up to {_MOST_MENUS} different menus; equal ones are drawn once."], menu_charts(menus))
