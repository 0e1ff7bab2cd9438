"""Run or resume the simulation that a configuration describes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from entire.learning.network import device_named
from entire.runs.config import Config
from entire.runs.configured import build_simulation
from entire.runs.offering import Offering, configured_menu, make_offering
from entire.runs.stored import config_to_resume
from entire.store.folder import refuse_if_used
from entire.store.result import Result


def run(
    config: Config,
    out: Path,
    *,
    progress: bool = False,
    report: bool = True,
    on_start: Callable[[Offering], None] = lambda _: None,
) -> Result:
    refuse_if_used(out)
    device_named(config.training.device)
    config, simulation = build_simulation(config)
    offering = make_offering(config, *configured_menu(config), progress=progress)
    return simulation.run(config, out, offering, progress=progress, report=report, on_start=lambda: on_start(offering))


def resume(out: Path, changes: Mapping[str, Any], *, progress: bool = False) -> Result:
    config, simulation = build_simulation(config_to_resume(out, "command", changes))
    return simulation.run(config, out, None, progress=progress)
